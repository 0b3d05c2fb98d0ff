"""Reorders, and the names of layouts."""

from random import Random

import numpy as np
import pyopencl.array
import pytest
from drawing_layers import blocked_tag

import kgen
from kgen.ir.dtype import DType
from kgen.ir.layout import Layout
from kgen.ir.notation import parse_tensor, spell_layout, spell_shape, spell_tensor
from kgen.ir.tensor import Tensor
from kgen.runtime.array import Array

X = np.arange(1, 1 + 18 * 20 * 2 * 3, dtype=np.float32).reshape(18, 20, 2, 3)


def memory(array):
    return array.view(Layout.dense([array.tensor.layout.span])).numpy()


def padded(*sizes):
    return np.pad(X, [(0, size - own) for size, own in zip((*sizes, 2, 3), X.shape, strict=True)])


@pytest.mark.parametrize(
    ("tag", "wanted"),
    [
        ("nhwc", X.transpose(0, 2, 3, 1)),
        ("hwio", X.transpose(2, 3, 1, 0)),
        ("nChw8c", padded(18, 24).reshape(18, 3, 8, 2, 3).transpose(0, 1, 3, 4, 2)),
        ("OIhw16i16o", padded(32, 32).reshape(2, 16, 2, 16, 2, 3).transpose(0, 2, 4, 5, 3, 1)),
        ("ABcd4b16a4b", padded(32, 32).reshape(2, 16, 2, 4, 4, 2, 3).transpose(0, 2, 5, 6, 3, 1, 4)),
    ],
)
def test_a_tag_places_elements_as_onednn_does_and_zeroes_the_padding(tag, wanted):
    out = kgen.asarray(X, tag)
    out.fill_bytes(0xFF)
    assert kgen.reorder(kgen.asarray(X, "nChw16c"), tag, out=out) is out
    np.testing.assert_array_equal(memory(out), wanted.ravel())


def test_numpy_gives_numpy_unless_the_layout_is_blocked():
    y = kgen.reorder(X[::-1], "acdb", "f16")
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous
    np.testing.assert_array_equal(y, X[::-1].astype(np.float16), strict=True)
    for source in (X, pyopencl.array.to_device(kgen.asarray(X).queue, X)):
        blocked = kgen.reorder(source, "nChw16c")
        assert blocked.layout == "nChw16c" and (blocked.numpy() == X).all()


def test_asarray_changes_a_layout_on_the_device(monkeypatch):
    x = kgen.asarray(X)
    with monkeypatch.context() as patch:
        patch.setattr(Array, "download", lambda *_: pytest.fail("the array went through the host"))
        y = kgen.asarray(x, "nChw8c")
    assert y.layout == "nChw8c" and (y.numpy() == X).all()
    assert kgen.asarray(y, "aBcd8b") is y


def test_a_transpose_onto_itself_gives_the_out_of_place_result():
    x = kgen.asarray(X[:, :18, 0, 0])
    kgen.reorder(x.T, None, out=x)
    np.testing.assert_array_equal(x, X[:, :18, 0, 0].T)


@pytest.mark.parametrize(
    ("x", "dtype", "wanted"),
    [
        (np.float32([0.5, 1.5, -2.5, 1.7, 300, -np.inf, np.nan]), "s8", [0, 2, -2, 2, 127, -128, 0]),
        (np.float32([-1, 3e9, 1e10]), "u32", [0, 3e9, 2**32 - 1]),
        (np.int32([-5, 70000, 9]), "u16", [0, 65535, 9]),
        (np.uint32([2**32 - 1, 9]), "s8", [127, 9]),
        (np.int64([2**40, -(2**40), 2**24 + 1]), "s32", [2**31 - 1, -(2**31), 2**24 + 1]),
        (np.int64([2**40, -1, 2**31]), "u32", [2**32 - 1, 0, 2**31]),
        (np.float32([1 + 2**-8, 1 + 3 * 2**-8, np.inf]), "bf16", [1, 1 + 2**-6, np.inf]),
        (np.float32([0, 0.25, np.nan]), "bool", [False, True, True]),
    ],
)
def test_values_round_to_nearest_even_and_integers_saturate(x, dtype, wanted):
    assert kgen.reorder(x, "plain", dtype).tolist() == wanted


def test_a_layout_too_large_for_the_device_is_refused():
    with pytest.raises(kgen.DeviceError, match="bytes"):
        kgen.asarray(np.broadcast_to(np.float32(1), (2**20, 2**20)), "transposed")


def test_scalars_and_empty_arrays_reorder():
    assert kgen.reorder(np.float32(2.5), "plain", "s32") == 2
    assert kgen.reorder(X[:0], "nChw16c").numpy().shape == (0, 20, 2, 3)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"layout": "nwc"}, "unknown layout 'nwc' for 4 axes"),
        ({"layout": "nchw0c"}, "unknown layout"),
        ({"layout": "nchw16x"}, "unknown layout"),
        ({"layout": "nchw99999999999999c"}, "limit of 2\\*\\*48"),
        ({"layout": "nhwc", "dtype": "f8"}, "unknown dtype"),
        ({"layout": "nhwc", "out": X.copy()}, "out is not in the layout nhwc"),
        ({"layout": None, "out": X[1:].copy()}, "out has shape"),
    ],
)
def test_bad_input_is_refused_with_the_values_and_the_fix(arguments, complaint):
    with pytest.raises(kgen.Error, match=complaint):
        kgen.reorder(X, **arguments)


@pytest.mark.parametrize("tag", ["plain", "nhwc", "transposed", "cdba", "nChw8c", "OIhw16i16o", "ABcd4b16a4b"])
def test_a_familiar_layout_keeps_its_name(tag):
    assert spell_layout(Layout.tagged((40, 40, 3, 2), tag)) == tag


def test_any_blocked_tensor_reads_back_from_its_text(seed):
    random = Random(seed)
    for _ in range(50):
        shape = [random.choice([0, 1, 1, 1, 2, 3, 8, 16, 20, 10001]) for _ in range(random.randint(1, 6))]
        layout = Layout.tagged(shape, blocked_tag(random, len(shape)))
        tensor = Tensor(random.choice(list(DType)), layout, random.random() < 0.5)
        text = f"{spell_shape(shape)}:{spell_tensor(tensor, Tensor.dense(shape))}".rstrip(":")
        assert parse_tensor(text.lower(), DType.F32) == tensor, text


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("2x3:4x5", "two shapes"),
        ("nhwc", "has no shape"),
        ("2x-3", "not a shape"),
        ("2x3:strides[1]", "one stride"),
        ("?m%16<=8", "allows no size"),
        ("x".join("1" * 17), "at most 16 axes"),
    ],
)
def test_a_malformed_tensor_is_refused(text, complaint):
    with pytest.raises(kgen.ArgumentError, match=complaint):
        parse_tensor(text, DType.F32)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "int32", "uint32", "int64"])
def test_nan_becomes_zero_in_every_integer_type(device, dtype):
    data = np.resize(np.float32([np.nan, 3, -np.nan]), 67)
    assert kgen.reorder(data, None, dtype, device=device).tolist() == np.nan_to_num(data).tolist()
