"""Pooling and its gradients against PyTorch."""

import numpy as np
import pytest
import torch.nn.functional as F
from autograd import assert_close, channels_last, differentiated, noise, ones

import kgen

GEOMETRIES = [
    ((2, 3, 20), 4, 3, 2, np.asarray),
    ((2, 5, 9, 8), 3, 2, 1, channels_last),
    ((1, 4, 7, 9), (2, 3), None, 0, np.asarray),
    ((2, 3, 5, 6, 4), (3, 2, 2), (1, 3, 2), (1, 0, 1), np.asarray),
]


@pytest.mark.parametrize(("shape", "window", "stride", "padding", "arrange"), GEOMETRIES)
def test_max_pool_agrees_with_pytorch_on_ties_infinities_and_nan(shape, window, stride, padding, arrange):
    values = np.float32([0, 1, 2, -np.inf, np.nan])
    x = arrange(np.random.default_rng(0).choice(values, shape, p=[0.2, 0.1, 0.1, 0.5, 0.1]))
    x[0, 0] = -np.inf
    pool = getattr(F, f"max_pool{x.ndim - 2}d")
    y, dy, dx = differentiated(lambda x: pool(x.contiguous(), window, stride, padding), x)
    np.testing.assert_array_equal(kgen.max_pool(x, window, stride=stride, padding=padding), y)
    assert_close(kgen.max_pool_backward(dy, x, window, stride=stride, padding=padding), dx)


@pytest.mark.parametrize("include", [True, False])
@pytest.mark.parametrize(("shape", "window", "stride", "padding", "arrange"), GEOMETRIES)
def test_avg_pool_agrees_with_pytorch(shape, window, stride, padding, arrange, include):
    x, pool = arrange(noise(*shape)), getattr(F, f"avg_pool{len(shape) - 2}d")
    keywords = {"stride": stride, "padding": padding, "count_include_pad": include}
    y, dy, dx = differentiated(lambda x: pool(x, window, **keywords), x)
    assert_close(kgen.avg_pool(x, window, **keywords), y)
    assert_close(kgen.avg_pool_backward(arrange(dy), shape, window, **keywords), dx)


def test_no_window_pools_the_whole_image():
    x = noise(2, 3, 17, 19)
    y, dy, dx = differentiated(lambda x: F.adaptive_avg_pool2d(x, 1), x)
    assert_close(kgen.avg_pool(x, None), y)
    assert_close(kgen.avg_pool_backward(dy, x.shape, None), dx)
    y, dy, dx = differentiated(lambda x: F.adaptive_max_pool2d(x, 1), x)
    assert_close(kgen.max_pool(x, None), y)
    assert_close(kgen.max_pool_backward(dy, x, None), dx)


def test_max_does_not_hide_nan():
    assert np.isnan(kgen.max_pool(np.float32([[[1, np.nan, 3, 2]]]), 4)).all()


def test_a_window_wholly_in_the_padding_has_no_elements():
    x, padding = np.float32([[[5, 7, 9]]]), [(2, -1)]
    assert kgen.max_pool(x, 2, padding=padding).tolist() == [[[-np.inf, 7]]]
    assert kgen.avg_pool(x, 2, padding=padding, count_include_pad=False).tolist() == [[[0, 6]]]
    assert kgen.max_pool_backward(ones(1, 1, 2), x, 2, padding=padding).tolist() == [[[0, 1, 0]]]


def test_an_empty_batch_gives_an_empty_result():
    assert kgen.max_pool(ones(0, 3, 4, 4), 2).shape == (0, 3, 2, 2)
    assert kgen.max_pool_backward(ones(0, 3, 2, 2), ones(0, 3, 4, 4), 2).shape == (0, 3, 4, 4)


X = ones(2, 3, 4, 4)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: kgen.max_pool(X[0, 0], 2), "3 to 5 axes"),
        (lambda: kgen.max_pool(X, 5), r"spans \(5, 5\) but the padded input is only \(4, 4\)"),
        (lambda: kgen.max_pool(X, 2**20, padding=2**19), "larger than the image .* over the limit"),
        (lambda: kgen.max_pool(X, 0), "window is 0"),
        (lambda: kgen.max_pool(X, (2, 2, 2)), "needs 2 entries"),
        (lambda: kgen.max_pool(X[..., :0], None), "at least 1"),
        (lambda: kgen.avg_pool(X, 2, stride=1.5), "stride is 1.5"),
        (lambda: kgen.avg_pool(X.astype(np.int32), 2), "x is int32"),
        (lambda: kgen.max_pool_backward(X, X, 2), r"pooling \(2, 3, 4, 4\) gives \(2, 3, 2, 2\)"),
        (lambda: kgen.avg_pool_backward(X, (2, 5, 8, 8), 2), "doesn't fit"),
    ],
)
def test_bad_input_is_refused_with_the_values_and_the_fix(call, complaint):
    with pytest.raises(kgen.Error, match=complaint):
        call()
