"""From an op with literal extents to one that takes some of them at run time."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from itertools import islice
from typing import Any, NamedTuple

from kgen.errors import Error, ShapeError
from kgen.ir.fused import Fused
from kgen.ir.index import NotLiteralError, Size, as_index
from kgen.ir.notation import named_extent, parse_layout, spell_layout
from kgen.ir.op import RESULT, Op
from kgen.ir.tensor import Tensor

_NAMES = "abcdefghijklmnopqrstuvw"
_MULTIPLE = 8  # 16 bytes of float16, or a 256-bit register of float32
_LEAST_LIMIT, _LIMIT_STEP = 16, 4


class General(NamedTuple):
    op: Op
    extents: dict[str, int]  # the kernel arguments that make it the literal op


def sizes_of(op: Op) -> tuple[int, ...]:
    """The extents that the caller chooses, and from which the outputs' follow."""
    if isinstance(op, Fused):
        return tuple(size for member in op.members for size in sizes_of(member))
    shapes = [*(tensor.shape for tensor in _given(op).values()), *op.shape_attributes.values()]
    return tuple(int(size) for shape in shapes for size in shape)


def kind_of(op: Op) -> Hashable:
    """Everything about an op but its sizes."""
    if isinstance(op, Fused):
        return kind_of(op.first), kind_of(op.second), op.way, op.links, op.dropped
    values = (getattr(op, field.name) for field in fields(op) if field.name not in op.shape_attributes)
    return type(op), *(
        (v.dtype, v.rank, v.aligned, spell_layout(v.layout)) if isinstance(v, Tensor) else v for v in values
    )


def generalised(op: Op, groups: Sequence[Sequence[int]]) -> General | None:
    """The op with one run-time extent for each group of places in `sizes_of(op)`, or None if it can't take them."""
    return _general(op, groups, False) or (_general(op, groups, True) if isinstance(op, Fused) else None)


def _general(op: Op, groups: Sequence[Sequence[int]], in_proportion: bool) -> General | None:
    """`in_proportion` takes an extent for a multiple of a smaller one, as after a reshape between two members."""
    literal = sizes_of(op)
    sizes: list[Size] = list(literal)
    extents: dict[str, int] = {}
    named: dict[int, Size] = {}
    for name, places in zip(_NAMES, sorted(groups, key=lambda p: literal[p[0]] * in_proportion), strict=False):
        size = literal[places[0]]
        if in_proportion and (factor := next((smaller for smaller in named if size % smaller == 0), None)):
            extent = named[factor] * (size // factor)
        else:
            multiple, limit = 1 if size % _MULTIPLE else _MULTIPLE, _LEAST_LIMIT
            while limit < size:
                limit *= _LIMIT_STEP
            extent = named[size] = named_extent(name, limit, multiple)
            extents |= dict.fromkeys(as_index(extent).variables, size // multiple)
        for place in places:
            sizes[place] = extent
    try:
        general = _resized(op, iter(sizes))
        return General(general, extents) if general.text and general.bind(extents) == op else None
    except (Error, NotLiteralError):
        return None


def _given(op: Op) -> Mapping[str, Tensor]:
    return {name: tensor for name, tensor in op.tensors.items() if name not in op.outputs}


def _resized(op: Op, sizes: Iterator[Size]) -> Op:
    if isinstance(op, Fused):
        return op.with_members(_resized(member, sizes) for member in op.members)
    changes: dict[str, Any] = {name: _shaped(t, [*islice(sizes, t.rank)]) for name, t in _given(op).items()}
    changes |= {name: tuple(islice(sizes, len(shape))) for name, shape in op.shape_attributes.items()}
    usual = replace(op, **changes, **dict.fromkeys(op.outputs, RESULT))  # type: ignore[arg-type]
    changes = {name: _shaped(tensor, usual.outputs[name].shape) for name, tensor in op.outputs.items()}
    return replace(usual, **changes)


def _shaped(tensor: Tensor, shape: Sequence[Size]) -> Tensor:
    if tuple(shape) == tensor.shape:
        return tensor
    layout = parse_layout(spell_layout(tensor.layout), shape)
    if any(
        not isinstance(size, int) and size != padded for size, padded in zip(shape, layout.padded_shape, strict=True)
    ):
        raise ShapeError("the padding of a blocked axis depends on its size")
    return replace(tensor, layout=layout)
