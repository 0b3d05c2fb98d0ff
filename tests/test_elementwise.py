"""Functions of one and two elements, select and concat, against PyTorch."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from autograd import assert_close, channels_last, differentiated, noise, ones
from torch.nn import functional
from using import assert_same

import kgen
from kgen.api import prepared
from kgen.ops.operators import OPERATORS
from kgen.ops.unary import FUNCTIONS

SPECIAL = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 6, 0.5, -0.5, 1.5, 2.5, 30, -30, 100, -100, 1e-6]
IN_TORCH = {
    "identity": torch.clone,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "power": torch.pow,
    "swiglu": lambda a, b: functional.silu(a) * b,
    "equal": torch.eq,
}


def in_torch(name):
    return IN_TORCH.get(name) or getattr(functional, name, None) or getattr(torch, name)


def as_torch(x):
    if not isinstance(x, np.ndarray):
        return x
    return torch.tensor(x.astype("f")).bfloat16() if x.dtype == ml_dtypes.bfloat16 else torch.tensor(x)


def assert_as_torch(got, wanted):
    torch.testing.assert_close(as_torch(got), wanted, equal_nan=True)


def in_float32(wide):
    with np.errstate(over="ignore"):
        return wide.astype("f")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_and_gradient_match_pytorch_on_special_values_too(name):
    x = np.concatenate([SPECIAL, 3 * noise(300 - len(SPECIAL))], dtype="f")
    y, dy, dx = differentiated(in_torch(name), x)
    assert_close(getattr(kgen, name)(x), in_float32(y))
    assert_close(getattr(kgen, f"{name}_backward")(dy, x), in_float32(dx))


@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_and_its_gradients_match_pytorch_on_special_values_too(name):
    values = np.array([np.nan, np.inf, -np.inf, 0, 1, -1, 2, -3, 0.5, 2.5], "f")
    a, b = (np.concatenate([grid.ravel(), noise(200 + i)[:200]]) for i, grid in enumerate(np.meshgrid(values, values)))
    assert_as_torch(getattr(kgen, name)(a, b), in_torch(name)(as_torch(a), as_torch(b)))
    if OPERATORS[name].gradients:
        _, dy, *wanted = differentiated(in_torch(name), a, b)
        for got, expected in zip(getattr(kgen, f"{name}_backward")(dy, a, b), wanted, strict=True):
            assert_close(got, expected)


@pytest.mark.parametrize(
    ("first", "second"),
    [((4, 1, 33), (5, 1)), ((6, 7), (7,)), ((), (3, 2)), ((), ()), ((0, 3), (3,)), ((1, 5), (5,))],
)
def test_gradients_are_summed_over_broadcast_axes(first, second):
    a, b = np.asarray(noise(*first)), np.asarray(noise(*second) + 4)
    y, dy, *wanted = differentiated(torch.div, a, b)
    for got, expected in zip([kgen.divide(a, b), *kgen.divide_backward(dy, a, b)], [y, *wanted], strict=True):
        assert got.shape == expected.shape
        assert_close(got, expected)


def test_only_float_arrays_in_wrt_get_gradients():
    x, dy = noise(4, 5), noise(5, 4).T
    for (da, db), slope in [
        (kgen.multiply_backward(dy, x, 3), 3),
        (kgen.multiply_backward(dy, x, x, wrt="a"), x),
        (kgen.multiply_backward(dy, x, x > 0), x > 0),
    ]:
        assert db is None
        assert_close(da, dy * slope)


def typed(kind, shape=(9,)):
    if not isinstance(kind, str):
        return kind
    return np.asarray(np.abs(noise(*shape)) * 60 % 127).astype(ml_dtypes.bfloat16 if kind == "bf16" else kind)


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        ("add", typed("f2"), typed("bf16")),
        ("add", typed("f2"), typed("f4", ())),
        ("multiply", typed("bf16"), 0.5),
        ("multiply", typed("i1"), typed("i1")),
        ("subtract", 3, typed("u1")),
        ("add", typed("i4"), 0.5),
        ("add", typed("i8") + 2**53, 2**40 + 1),
        ("maximum", typed("i4"), typed("i8")[::-1].copy()),
        ("divide", typed("i4"), 7),
        ("multiply", typed("?"), typed("f2")),
        ("equal", np.array([0.1, 0.2], "f2"), 0.1),
        ("less", typed("i4"), 30.5),
        ("equal", np.array([True, False]), np.array([True, True])),
    ],
)
def test_types_meet_as_in_pytorch(name, a, b):
    assert_as_torch(getattr(kgen, name)(a, b), in_torch(name)(as_torch(a), as_torch(b)))


@pytest.mark.parametrize(
    ("name", "kind"), [("abs", "i1"), ("square", "u1"), ("relu", "i8"), ("sqrt", "i4"), ("gelu", "f2"), ("exp", "bf16")]
)
def test_functions_take_other_types_as_in_pytorch(name, kind):
    x = np.array([-128, -3, 0, 2, 20]).astype(typed(kind).dtype)
    assert_as_torch(getattr(kgen, name)(x), in_torch(name)(as_torch(x)))


def test_a_new_number_builds_nothing(monkeypatch):
    x = noise(13)
    kgen.multiply(x, 2.0)
    monkeypatch.delattr(prepared, "prepare")
    assert_same(kgen.multiply(x, np.float32(0.25)), x / 4)


def test_where_and_its_gradients_match_pytorch():
    condition, a, b = noise(5, 1, 9) > 0, noise(4, 9), noise(5, 4, 9)
    b[np.broadcast_to(condition, b.shape)] = np.nan
    y, dy, *wanted = differentiated(lambda a, b: torch.where(torch.tensor(condition), a, b), a, b)
    assert_same(kgen.where(condition, a, b), y)
    for got, expected in zip(kgen.where_backward(dy, condition, a, b), wanted, strict=True):
        assert_close(got, expected)
    assert_same(kgen.where(condition, 0, -np.inf), np.where(condition, 0, -np.inf))


@pytest.mark.parametrize("layout", ["nhwc", "nChw8c"])
def test_results_follow_the_input_layout_and_may_replace_it(layout):
    x, bias = noise(2, 11, 3, 4), noise(11, 1, 1)
    on_device = kgen.asarray(x, layout)
    y = kgen.add(bias, on_device)
    assert y.layout == on_device.layout
    assert kgen.relu(y, out=y) is y
    assert_same(y, np.maximum(x + bias, 0))


def test_any_strides_and_empty_and_0d_arrays():
    x = noise(6, 9)
    assert_same(kgen.negative(x[::-1, ::-2]), -x[::-1, ::-2])
    assert_same(kgen.negative(kgen.asarray(x)[::-1, 1::2]), -x[::-1, 1::2])
    assert_same(kgen.negative(np.broadcast_to(x[0], (4, 9))), np.broadcast_to(-x[0], (4, 9)))
    assert_same(kgen.relu(x[:0]), x[:0])
    assert_same(kgen.relu(np.float32(-2)), 0)


def test_a_broadcast_operand_inside_out_is_read_before_it_changes():
    x = noise(40, 33)
    on_device = kgen.asarray(x)
    kgen.subtract(on_device, on_device[0], out=on_device)
    assert_same(on_device, x - x[0])


def test_a_gradient_may_replace_dy():
    _, dy, da, db = differentiated(torch.mul, a := noise(20, 7), b := noise(7))
    got = kgen.multiply_backward(dy, a, b, out=dy)
    assert got[0] is dy
    assert_close(dy, da)
    assert_close(got[1], db)


def test_calls_from_tables_are_ordinary_functions():
    assert pickle.loads(pickle.dumps(kgen.gelu_backward)) is kgen.gelu_backward


@pytest.mark.parametrize("make", [np.asarray, kgen.asarray])
def test_concat_joins_mixed_arrays_and_its_gradient_splits(make):
    parts = [channels_last(noise(2, 3, 4, 5)), noise(2, 0, 4, 5), noise(2, 6, 4, 5).astype("f2")]
    joined = kgen.concat([make(part) for part in parts], -3)
    assert_as_torch(np.asarray(joined), torch.cat([as_torch(part) for part in parts], 1))
    assert kgen.asarray(joined).layout == "nhwc"
    for got, part in zip(kgen.concat_backward(joined, [3, 0, 6], 1), parts, strict=True):
        assert_same(got, part)


@pytest.mark.parametrize("make", [np.array, kgen.asarray])
def test_concat_into_its_own_inputs(make):
    x = make(noise(40))
    assert kgen.concat([x[10:], x[:10]], out=x) is x
    assert_same(x, np.roll(noise(40), -10))


def test_concat_takes_blocked_arrays():
    x = noise(2, 5, 3, 3)
    blocked = kgen.asarray(x, "nChw8c")
    assert_same(kgen.concat([blocked, blocked], 1), np.concatenate([x, x], 1))
    assert_same(kgen.concat_backward(blocked, [2, 3], 1)[1], x[:, 2:])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: kgen.add(ones(2, 3), ones(2)), r"add: shapes \(2, 3\) and \(2,\) don't broadcast"),
        (lambda: kgen.add(1, 2), "both numbers"),
        (lambda: kgen.add(ones(2), None), "b must be a real number"),
        (lambda: kgen.add(ones(2), "1"), "b is a str"),
        (lambda: kgen.add(ones(2), 1e39), "doesn't fit in float32"),
        (lambda: kgen.add(ones(2, dtype="i4"), 2**31), "whole number from -2147483648 to 2147483647"),
        (lambda: kgen.add(ones(2, dtype="?"), ones(2, dtype="?")), "operands are bool"),
        (lambda: kgen.power(ones(2, dtype="i4"), 2), "operands are int32"),
        (lambda: kgen.add(ones(2), 1, out=ones(2, dtype="i4")), "out is int32"),
        (lambda: kgen.exp(np.ones(2)), "float64"),
        (lambda: kgen.exp(None), "x is None"),
        (lambda: kgen.exp(ones(2, dtype="?")), "exp: x is bool"),
        (lambda: kgen.exp_backward(ones(3), ones(2)), r"exp_backward: dy has shape \(3,\)"),
        (lambda: kgen.add_backward(ones(3), ones(2), 1), r"add_backward: dy has shape \(3,\)"),
        (lambda: kgen.add_backward(ones(2), ones(2), 1, wrt="b"), "only a float array has a gradient"),
        (lambda: kgen.add_backward(ones(2), ones(2), 1, out=(None, ones(2))), "no gradient db"),
        (lambda: kgen.where(ones(2), 1, 0), "condition is float32"),
        (lambda: kgen.where(ones(2, dtype="?"), ones(2, dtype="i1"), 128), "from -128 to 127"),
        (lambda: kgen.concat([]), "at least one"),
        (lambda: kgen.concat([ones(2, 3), ones(2, 4)]), "may differ only along axis 0"),
        (lambda: kgen.concat([ones(2)], 1), "axis=1"),
        (lambda: kgen.concat([ones()]), "0-d"),
        (lambda: kgen.concat([ones(2)], out=ones(3)), r"must have the shape \(2,\)"),
        (lambda: kgen.concat_backward(ones(5), [2, 2]), "add up to 5"),
    ],
)
def test_bad_input_is_refused_in_words(attempt, message):
    with pytest.raises(kgen.Error, match=message):
        attempt()


@pytest.mark.parametrize(("name", "last_places"), [("exp", 3), ("gelu", 8)])
def test_exp_and_erf_are_accurate_over_all_floats(device, name, last_places):
    anywhere = np.random.default_rng(0).integers(0, 2**32, 2**17, np.uint32).view(np.float32)
    x = np.concatenate([anywhere, np.linspace(-110, 95, 2**17), [0, np.inf, np.nan, 88.72, 88.73]], dtype=np.float32)
    wanted = getattr(torch.nn.functional if name == "gelu" else torch, name)(torch.from_numpy(x).double())
    got, finite = getattr(kgen, name)(x, device=device), wanted.float().isfinite().numpy()
    np.testing.assert_array_equal(got[~finite], wanted.float().numpy()[~finite])
    scale = np.abs(x if name == "gelu" else wanted.numpy())[finite]
    assert (np.abs(got[finite] - wanted.numpy()[finite]) <= last_places * 2.0**-23 * scale + 2.0**-126).all()
