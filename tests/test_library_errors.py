"""Bad input raises a `kgen.Error` that names the values and the fix, and changes nothing."""

import numpy as np
import pytest
from using import assert_same, ones

import kgen

A, B, X, W = ones(4, 7), ones(7, 5), ones(1, 4, 8, 8), ones(6, 4, 3, 3)
HUGE = np.broadcast_to(np.float32(1), (2**22, 1))


def refusals(cases):
    return pytest.mark.parametrize(("changes", "error", "words"), cases, ids=[case[-1] for case in cases])


@refusals(
    [
        ({"b": A}, kgen.ShapeError, r"7 columns .* 4 rows; pass"),
        ({"a": ones(2, 4, 7), "b": ones(3, 7, 5), "out": None}, kgen.ShapeError, r"batch.*2.*3"),
        ({"a": np.float32(1)}, kgen.ShapeError, r"a \(\)"),
        ({"bias": ones(4)}, kgen.ShapeError, r"bias \(4,\).*pass \(5,\)"),
        ({"out": ones(5, 4)}, kgen.ShapeError, r"out has shape \(5, 4\).*\(4, 5\)"),
        ({"a": A.astype("f8")}, kgen.DTypeError, r"float64.*float32"),
        ({"a": A.astype("c8")}, kgen.DTypeError, r"complex64"),
        ({"a": A.astype("O")}, kgen.DTypeError, r"object"),
        ({"b": B.astype("f2")}, kgen.DTypeError, r"(f|float)16"),
        ({"a": A.tolist()}, kgen.DTypeError, r"a is a list; pass"),
        ({"a": None}, kgen.DTypeError, r"a is None; pass"),
        ({"a": np.ma.masked_array(A)}, kgen.DTypeError, r"MaskedArray"),
        ({"out": np.frombuffer(bytes(80), "f4").reshape(4, 5)}, kgen.ArgumentError, r"out is read-only"),
        ({"activation": "rleu"}, kgen.ArgumentError, r"'rleu' \(did you mean 'relu'"),
        ({"alpha": "2"}, kgen.DTypeError, r"alpha must be a real number"),
        ({"alpha": 1e300}, kgen.ArgumentError, r"alpha=1e\+300"),
        ({"beta": 1, "out": None}, kgen.ArgumentError, r"beta=1.*pass out="),
        ({"precision": "tf16"}, kgen.ArgumentError, r"precision 'tf16'"),
        ({"devcie": 0}, kgen.DTypeError, r"did you mean 'device'"),
        ({"device": "abacus"}, kgen.DeviceError, r"'abacus'.*0: "),
        ({"device": 99}, kgen.DeviceError, r"'99'.*0: "),
        ({"queue": 0}, kgen.DTypeError, r"CommandQueue, not int"),
        ({"config": "splitk=2"}, kgen.ConfigError, r"did you mean 'split_k'"),
        ({"config": "split_k"}, kgen.ConfigError, r"not key=value"),
        ({"config": "split_k=11"}, kgen.ConfigError, r"split_k=11 is not one of"),
        ({"config": "family=abacus"}, kgen.ConfigError, r"family 'abacus'"),
        ({"config": ["split_k=2"]}, kgen.ConfigError, r"text .* or a dict"),
        ({"config": "split_k=2 split_by=atomic", "deterministic": True}, kgen.ConfigError, r"use split_by=scratch"),
        ({"a": HUGE, "b": HUGE.T, "out": None}, kgen.DeviceError, r"over the limit of \d+"),
    ]
)
def test_matmul_refuses(changes, error, words):
    out = ones(4, 5)
    with pytest.raises(error, match=words):
        kgen.matmul(**{"a": A, "b": B, "out": out, **changes})
    assert_same(out, ones(4, 5))


@refusals(
    [
        ({"x": ones(1, 8, 8, 4)}, kgen.ShapeError, r"has 8 channels .* expects 4"),
        ({"x": ones(4, 8, 8)}, kgen.ShapeError, r"as many axes; pass"),
        ({"x": ones(1, 4, 2, 2)}, kgen.ShapeError, r"conv: .*2.*3|conv: .*3.*2"),
        ({"bias": ones(4)}, kgen.ShapeError, r"one value per feature"),
        ({"groups": 4}, kgen.ArgumentError, r"groups=4"),
        ({"groups": 0}, kgen.ArgumentError, r"groups=0"),
        ({"stride": 0}, kgen.ArgumentError, r"stride.*0"),
        ({"stride": 1.5}, kgen.ArgumentError, r"stride.*1\.5"),
        ({"stride": (1, 1, 1)}, kgen.ArgumentError, r"stride=1,1,1 needs 2"),
        ({"padding": "wrap"}, kgen.ArgumentError, r"padding.*wrap"),
        ({"dilation": 2**70}, kgen.ArgumentError, r"dilation is \d+; the limit"),
        ({"x": X[:, :, 0], "w": W[:, :, 0], "padding": (1, 2)}, kgen.ArgumentError, r"as in \[\(1, 2\)\]"),
        ({"dilation": None}, kgen.ArgumentError, r"dilation.*None"),
    ]
)
def test_conv_refuses(changes, error, words):
    with pytest.raises(error, match=words):
        kgen.conv(**{"x": X, "w": W, **changes})


@refusals(
    [
        ({"x": np.ones(3)}, kgen.DTypeError, r"float64.*float32"),
        ({"x": [[1], [2, 3]]}, kgen.DTypeError, r"list"),
        ({"x": np.ma.masked_array(A)}, kgen.DTypeError, r"mask would be lost"),
        ({"layout": "nhwc"}, kgen.ArgumentError, r"'nhwc' for 2 axes"),
    ]
)
def test_asarray_refuses(changes, error, words):
    with pytest.raises(error, match=words):
        kgen.asarray(**{"x": A, **changes})


def test_a_numpy_scalar_cannot_take_a_dot_product():
    with pytest.raises(kgen.Error, match="out"):
        kgen.matmul(ones(3), ones(3), out=np.float32(0))


@pytest.mark.parametrize("call", [kgen.relu, lambda x: kgen.concat([x, x])], ids=["relu", "concat"])
def test_a_huge_broadcast_is_refused_before_any_copy(call):
    with pytest.raises(kgen.DeviceError, match="over the limit"):
        call(np.broadcast_to(ones(12)[::2], (2**40, 6)))


def test_a_family_that_the_device_lacks_is_refused_with_the_others(monkeypatch):
    monkeypatch.setenv("KGEN_PTX", "0")
    with pytest.raises(kgen.ConfigError, match=r"tensor family declines: .*PTX.*; use .*vector"):
        kgen.matmul(A, B, config="family=tensor")


@pytest.mark.parametrize("budget", [-1, float("nan"), "60"])
def test_tuning_refuses_a_budget_that_is_no_time(budget):
    with pytest.raises(kgen.ArgumentError, match="number of seconds"), kgen.tuning(budget):
        pass


def test_errors_are_also_the_usual_python_ones():
    with pytest.raises(ValueError, match="columns"):
        kgen.matmul(A, A)
    with pytest.raises(TypeError, match="float64"):
        kgen.matmul(A.astype("f8"), B)
