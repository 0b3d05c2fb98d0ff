"""Softmax, cross-entropy and reductions as library calls, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from autograd import assert_close, differentiated, noise, ones

import kgen

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_and_its_gradient_match_pytorch(name, axis):
    x = noise(5, 3, 40) * 3
    y, dy, dx = differentiated(lambda x: getattr(F, name)(x, axis), x)
    got = getattr(kgen, name)(x, axis)
    assert_close(got, y)
    assert_close(getattr(kgen, f"{name}_backward")(dy, got, axis), dx)


@pytest.mark.parametrize("config", ["lowering=direct", "lowering=online", "lowering=online along=row width=4"])
def test_softmax_of_huge_infinite_and_nan_values_matches_pytorch(config):
    x = np.float32([[1e4, 1e4, -1e4], [-INF, -INF, 0], [-INF, -INF, -INF], [0, INF, 1], [0, NAN, 1], [3e38, -3e38, 0]])
    assert_close(kgen.softmax(x, config=config), torch.tensor(x).softmax(-1))


@pytest.mark.parametrize(("shape", "reduction"), [((9, 10), "mean"), ((3, 10, 7), "none"), ((3, 10, 7), "sum")])
def test_cross_entropy_and_its_gradient_match_pytorch(shape, reduction):
    logits, target = noise(*shape), np.random.default_rng(0).integers(10, size=shape[:1] + shape[2:])
    target[1] = -100
    loss, dloss, dlogits = differentiated(
        lambda x: F.cross_entropy(x, torch.tensor(target), reduction=reduction), logits
    )
    assert_close(kgen.cross_entropy(logits, target, reduction=reduction), loss)
    assert_close(kgen.cross_entropy_backward(dloss, logits, target, reduction=reduction), dlogits)


def test_cross_entropy_of_only_ignored_rows_is_nan_with_no_gradient():
    logits, target = noise(2, 3), np.int32([7, 7])
    assert np.isnan(kgen.cross_entropy(logits, target, ignore_index=7))
    assert not kgen.cross_entropy_backward(None, logits, target, ignore_index=7).any()


@pytest.mark.parametrize("stray", [-1, 3, 2**32])
def test_a_target_out_of_range_is_an_error(stray):
    with pytest.raises(kgen.ArgumentError, match=rf"target\[1\] is {stray}"):
        kgen.cross_entropy(noise(2, 3), np.int64([0, stray]))


@pytest.mark.parametrize(("axis", "keepdims"), [((0, 1, 2), False), ((0, -1), True)])
@pytest.mark.parametrize(("name", "theirs"), [("sum", "sum"), ("mean", "mean"), ("max", "amax"), ("min", "amin")])
def test_reductions_and_their_gradients_match_pytorch(name, theirs, axis, keepdims):
    x = np.round(noise(4, 5, 18))  # with ties
    y, dy, dx = differentiated(lambda x: getattr(x, theirs)(axis, keepdims), x)
    got = getattr(kgen, name)(x, axis, keepdims=keepdims)
    assert got.shape == y.shape
    assert_close(got, y)
    assert_close(getattr(kgen, f"{name}_backward")(dy, x.shape if name == theirs else x, axis, keepdims=keepdims), dx)


@pytest.mark.parametrize(("name", "theirs"), [("max", "amax"), ("argmax", "argmax"), ("argmin", "argmin")])
def test_nan_wins_and_a_tie_goes_to_the_first(name, theirs):
    x = np.tile(np.float32([[1, NAN, 3, NAN], [2, 5, 5, 2], [-INF] * 4, [INF] * 4]), 10)
    wanted = getattr(torch.tensor(x), theirs)(1).numpy()
    np.testing.assert_array_equal(getattr(kgen, name)(x, 1), wanted, strict=True)


def test_integers_and_truths_add_up_in_64_bits():
    assert kgen.sum(np.full(5, 2**31 - 1, np.int32)) == 5 * (2**31 - 1)
    assert kgen.sum(np.arange(300) % 3 == 0) == 100


def test_a_sum_of_nothing_is_zero_and_a_mean_is_nan():
    assert_close([kgen.sum(ones(2, 0), 1), kgen.mean(ones(2, 0), 1)], [[0, 0], [NAN, NAN]])


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda x: kgen.softmax(x, 2), "from -2 to 1"),
        (lambda x: kgen.softmax_backward(x, x.T), "shape of dy"),
        (lambda x: kgen.sum(x, (0, -2)), "each once"),
        (lambda x: kgen.max(x[:0], 0), "no elements"),
        (lambda x: kgen.mean(x.astype(np.int32)), "convert it"),
        (lambda x: kgen.sum_backward(x, (4, 3), 0), "shape of the sum"),
        (lambda x: kgen.sum_backward(x, (4, -3), 0), "not a shape"),
        (lambda x: kgen.cross_entropy(x, x[:, 0]), "int64"),
        (lambda x: kgen.cross_entropy(x, np.int64([0])), "each row"),
        (lambda x: kgen.cross_entropy(x, np.zeros(4, int), reduction="avg"), "mean, sum, none"),
    ],
)
def test_misuse_is_refused_with_the_fix(misuse, complaint):
    with pytest.raises(kgen.Error, match=complaint):
        misuse(ones(4, 3))
