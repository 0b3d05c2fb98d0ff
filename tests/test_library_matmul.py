"""`kgen.matmul` on NumPy arrays, as a user calls it."""

import numpy as np
import pytest
import torch
from using import FLOATS, assert_same, every_family, ones, pinned, whole

import kgen


def shifted(array, nbytes):
    """A copy that starts `nbytes` past a 64-byte boundary."""
    memory = np.empty(array.nbytes + 128, np.uint8)
    start = -memory.ctypes.data % 64 + nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def as_field(array):
    """Strides that are not whole elements."""
    records = np.zeros(array.shape, [("tag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


PLACEMENTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": lambda x: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "one element off": lambda x: shifted(x, x.itemsize),
    "one byte off": lambda x: shifted(x, 1),
    "field": as_field,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
}


@pytest.mark.parametrize("place", PLACEMENTS.values(), ids=PLACEMENTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_operands_and_out_may_lie_anywhere(device, place, dtype):
    a, b, out = (whole(32, 32, dtype=dtype, seed=seed) for seed in range(3))
    expected = a @ b + out
    out = place(out)
    assert kgen.matmul(place(a), place(b), beta=1, out=out, device=device) is out
    assert_same(out, expected)


@every_family
def test_no_family_assumes_that_host_memory_is_aligned(family):
    a, b, out = (shifted(whole(64, 64, seed=seed), 4) for seed in range(3))
    assert_same(kgen.matmul(a, b, out=out, config=pinned(family)), a @ b)


def test_inputs_may_be_broadcast_or_read_only():
    a, b = np.broadcast_to(whole(1, 7), (5, 7)), read_only(whole(7, 6))
    assert_same(kgen.matmul(a, b, bias=np.broadcast_to(np.float32(2), (6,))), a @ b + 2)


def test_a_strided_out_keeps_its_gaps():
    a, b, memory = whole(5, 7), whole(7, 6), np.full((10, 8), 99, np.float32)
    expected = memory.copy()
    expected[::2, 1:7] = a @ b
    kgen.matmul(a, b, out=memory[::2, 1:7])
    assert_same(memory, expected)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((7,), (7,)),
        ((7,), (7, 5)),
        ((4, 7), (7,)),
        ((7,), (2, 7, 5)),
        ((2, 4, 7), (7,)),
        ((2, 1, 4, 7), (3, 7, 5)),
        ((1, 1), (1, 1)),
        ((0, 7), (7, 5)),
        ((4, 7), (7, 0)),
        ((0, 4, 7), (7, 5)),
        ((4, 0), (0, 5)),
        ((0,), (0,)),
    ],
    ids=str,
)
@pytest.mark.parametrize("put", [np.asarray, kgen.asarray], ids=["numpy", "kgen"])
def test_shapes_follow_numpy(a, b, put):
    a, b = whole(*a), whole(*b, seed=1)
    assert_same(kgen.matmul(put(a), put(b)), a @ b)
    out = put(np.full((a @ b).shape, np.nan, np.float32))
    assert kgen.matmul(put(a), put(b), out=out) is out
    assert_same(out, a @ b)


def test_a_sum_of_no_terms_still_gets_its_epilogue():
    bias, out = whole(5), whole(4, 5)
    expected = np.maximum(2 * out + bias, 0)
    assert_same(kgen.matmul(ones(4, 0), ones(0, 5), bias=bias, beta=2, out=out, activation="relu"), expected)


@pytest.mark.parametrize("shape", [(), (6,), (5, 1), (5, 6), (2, 1, 6)], ids=str)
def test_bias_broadcasts_as_in_numpy(shape):
    a, b, bias = whole(2, 5, 7), whole(7, 6), whole(*shape, seed=3)
    assert_same(kgen.matmul(a, b, bias=bias), a @ b + bias)


@pytest.mark.parametrize("activation", ["relu", "relu6", "tanh", "sigmoid", "gelu", "silu"])
def test_activations_agree_with_pytorch(activation):
    values = np.array([[-1e4, -90, -7, -1.5, -1e-3, 0, 1e-3, 0.4, 5.9, 6.1, 90, 1e4, np.nan]], np.float32).T
    expected = getattr(torch.nn.functional, activation)(torch.from_numpy(values).double()).numpy()
    np.testing.assert_allclose(kgen.matmul(values, ones(1, 1), activation=activation), expected, 1e-6, 1e-7)


def test_alpha_and_beta_change_from_call_to_call():
    a, b, out = whole(5, 7), whole(7, 6), whole(5, 6)
    for alpha, beta in [(2, 1), (-0.5, np.float32(3)), (0, 0.25), (np.int64(3), 0)]:
        expected = alpha * (a @ b) + beta * out
        assert_same(kgen.matmul(a, b, alpha=alpha, beta=beta, out=out), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_float_type_sums_in_float32_and_rounds_once(dtype):
    a, b = np.abs(whole(9, 1000)), np.abs(whole(1000, 10))
    result = kgen.matmul(a.astype(dtype), b.astype(dtype))
    assert result.dtype == dtype
    assert_same(result, (a @ b).astype(dtype))


def test_out_may_be_wider_than_the_operands():
    a, b = np.abs(whole(9, 1000)), np.abs(whole(1000, 10))
    assert_same(kgen.matmul(a.astype("f2"), b.astype("f2"), out=np.empty((9, 10), "f4")), a @ b)


@pytest.mark.parametrize("put", [np.array, kgen.asarray], ids=["numpy", "kgen"])
@pytest.mark.parametrize("rows", [slice(0, 40), slice(40, 80), slice(20, 60), slice(60, 20, -1)], ids=str)
def test_out_may_overlap_the_inputs(put, rows):
    expected = whole(80, 40)
    memory = put(expected)
    expected[rows] = expected[:40] @ expected[40:] + expected[30] + expected[rows]
    kgen.matmul(memory[:40], memory[40:], bias=memory[30], beta=1, out=memory[rows])
    assert_same(memory, expected)


def test_a_write_to_an_operand_shows_in_the_next_call():
    a, b = whole(5, 7), whole(7, 6)
    first = kgen.matmul(a, b)
    b[...] *= 2
    assert_same(kgen.matmul(a, b), 2 * first)


@pytest.mark.parametrize("config", ["family=vector split_k=2", "FAMILY = sweep, swap=1", {"split_k": 3}], ids=str)
def test_a_pinned_config_is_text_or_a_dict_and_may_leave_keys_out(config):
    a, b = whole(9, 100), whole(100, 10)
    assert_same(kgen.matmul(a, b, config=config), a @ b)
