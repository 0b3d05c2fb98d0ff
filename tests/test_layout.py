"""Layouts place elements where NumPy would, and their names mean what they say."""

from string import ascii_lowercase

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from using import seeded

from kgen.ir.dtype import DType
from kgen.ir.index import variable
from kgen.ir.interpret import Interpreter, offsets
from kgen.ir.layout import Layout
from kgen.ir.notation import spell_layout
from kgen.ir.tensor import Tensor

shapes = st.lists(st.integers(1, 6), min_size=1, max_size=4)


def addresses(layout):
    """Every element's offset, from the expression that kernels use."""
    grid = dict(zip(ascii_lowercase, np.indices(layout.shape), strict=False))
    offset = layout.offset([variable(name, extent) for name, extent in zip(grid, layout.shape, strict=True)])
    return np.broadcast_to(Interpreter({}, grid).index(offset), layout.shape)


@st.composite
def strided(draw):
    shape = draw(shapes)
    return shape, [draw(st.integers(-40, 40)) for _ in shape]


@st.composite
def blocked(draw):
    shape = draw(shapes)
    block = st.tuples(st.integers(0, len(shape) - 1), st.sampled_from([2, 3, 4, 8]))
    return shape, draw(st.permutations(range(len(shape)))), draw(st.lists(block, max_size=2, unique_by=lambda b: b[0]))


def tag_of(order, blocks):
    return "".join([*(ascii_lowercase[a] for a in order), *(f"{size}{ascii_lowercase[a]}" for a, size in blocks)])


@seeded(150)
@given(strided())
def test_a_strided_layout_knows_its_offsets_bounds_and_overlap(drawn):
    shape, strides = drawn
    layout, expected = Layout.strided(shape, strides), np.tensordot(strides, np.indices(shape), 1)
    assert np.array_equal(addresses(layout), expected)
    assert np.array_equal(offsets(Tensor(DType.F32, layout)), expected - expected.min())
    assert layout.bounds == (expected.min(), expected.max() + 1)
    assert layout.may_repeat or len(np.unique(expected)) == expected.size


@seeded(150)
@given(blocked())
def test_a_blocked_layout_is_a_pad_a_reshape_and_a_transpose(drawn):
    shape, order, blocks = drawn
    sizes = [dict(blocks).get(axis, 1) for axis in range(len(shape))]
    split = [part for extent, size in zip(shape, sizes, strict=True) for part in (-(-extent // size), size)]
    inner = [*(axis for axis, _ in blocks), *(axis for axis in order if axis not in dict(blocks))]
    in_memory = [*(2 * axis for axis in order), *(2 * axis + 1 for axis in inner)]
    memory = np.arange(np.prod(split)).reshape([split[digit] for digit in in_memory])
    padded = memory.transpose(np.argsort(in_memory)).reshape(np.multiply(split[::2], split[1::2]))
    layout = Layout.tagged(shape, tag_of(order, blocks))
    assert np.array_equal(addresses(layout), padded[tuple(map(slice, shape))])
    assert layout.span == memory.size and not layout.may_repeat


@seeded(150)
@given(blocked())
def test_a_layouts_name_reads_back_as_that_layout(drawn):
    shape, order, blocks = drawn
    layout = Layout.tagged(shape, tag_of(order, blocks))
    assert Layout.tagged(shape, spell_layout(layout)) == layout
