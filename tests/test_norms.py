"""Batch norm, RMSNorm and layer norm as library calls, against PyTorch."""

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from autograd import assert_close, channels_last, differentiated, noise, ones

import kgen


@pytest.mark.parametrize(("layout", "gradient_layout"), [("nchw", "nhwc"), ("nhwc", "nhwc"), ("nChw8c", "nchw")])
def test_batch_norm_with_add_and_relu_trains_as_pytorch_does(layout, gradient_layout):
    x, residual, scale, shift = noise(3, 11, 5, 6) + 2, noise(3, 11, 6, 5).swapaxes(2, 3), noise(11), noise(1, 11)[0]

    def layer(x, scale, shift, residual):
        return F.relu(F.batch_norm(x, None, None, scale, shift, training=True) + residual)

    wanted, dy, *gradients = differentiated(layer, x, scale, shift, residual)
    x, dy = kgen.asarray(x, layout), kgen.asarray(dy, gradient_layout)
    y, mean, variance = kgen.batch_norm(x, scale, shift, activation="relu", residual=residual)
    assert y.tensor.layout == x.tensor.layout
    assert_close(y, wanted)
    got = kgen.batch_norm_backward(dy, x, mean, variance, scale, activation="relu", y=y, residual=True)
    for mine, theirs in zip(got, gradients, strict=True):
        assert_close(mine, theirs)


def test_batch_norm_infers_from_given_statistics():
    x, scale, mean, variance = noise(6, 5, 3), noise(5), noise(1, 5)[0], abs(noise(2, 5)[0]) + 0.5
    statistics = [torch.tensor(vector, dtype=torch.float64) for vector in (mean, variance)]
    wanted, dy, dx, dscale = differentiated(lambda x, scale: F.batch_norm(x, *statistics, scale), x, scale)
    y, *same = kgen.batch_norm(x, scale, mean=mean, variance=variance)
    assert same[0] is mean and same[1] is variance
    assert_close(y, wanted)
    got = kgen.batch_norm_backward(dy, x, mean, variance, scale, training=False)
    for mine, theirs in zip(got, (dx, dscale, dy.sum((0, 2))), strict=True):
        assert_close(mine, theirs)


def test_inference_takes_the_same_out_as_training():
    x, out, given = noise(2, 3, 4), ones(2, 3, 4), {"mean": noise(3), "variance": ones(3)}
    assert kgen.batch_norm(x, **given, out=(out, None, None))[0] is out
    assert_close(out, x - noise(3)[:, None])
    with pytest.raises(kgen.ArgumentError, match="measures none"):
        kgen.batch_norm(x, **given, out=(out, ones(3), None))


def test_running_statistics_move_toward_the_mean_and_the_unbiased_variance():
    x, mean, variance = noise(7, 3), noise(3), ones(3)
    theirs = torch.tensor(mean), torch.tensor(variance)
    F.batch_norm(torch.tensor(x), *theirs, training=True, momentum=0.25)
    biased = kgen.batch_norm(x, running_mean=mean, running_variance=variance, momentum=0.25)[2]
    assert_close(biased, x.var(0))
    assert_close([mean, variance], np.stack(theirs))


@pytest.mark.parametrize("config", [None, "along=row split=4", "along=point width=2"])
def test_a_large_mean_does_not_cancel_the_variance(config):
    x = np.resize(np.float32([9999, 10001]), (4, 2, 50, 50))
    y, mean, variance = kgen.batch_norm(x, config=config)
    assert_close([mean, variance], [[10000, 10000], [1, 1]])
    assert_close(y, x - 10000)


def test_one_value_per_channel_cannot_train_but_can_infer():
    with pytest.raises(kgen.ShapeError, match="one value per channel"):
        kgen.batch_norm(ones(1, 3, 1, 1))
    assert_close(kgen.batch_norm(ones(1, 3, 1, 1), mean=ones(3) - 3, variance=ones(3) * 9)[0], ones(1, 3, 1, 1))


@pytest.mark.parametrize("place", [np.copy, channels_last, kgen.asarray])
def test_batch_norm_in_place_equals_out_of_place(place):
    x = place(noise(5, 3, 7, 7))
    wanted = np.asarray(kgen.batch_norm(x, activation="relu")[0])
    assert kgen.batch_norm(x, activation="relu", out=x)[0] is x
    np.testing.assert_array_equal(x, wanted)


def test_an_empty_batch_gives_zero_gradients_and_leaves_running_statistics():
    x, mean, variance = ones(0, 3), ones(3), ones(3)
    assert kgen.batch_norm(x, running_mean=mean, running_variance=variance)[0].shape == (0, 3)
    assert_close([mean, variance], ones(2, 3))
    assert_close(kgen.batch_norm_backward(x, x, mean, variance)[1:], np.zeros((2, 3)))
    assert_close(kgen.layer_norm_backward(x, x)[1:], np.zeros((2, 3)))
    assert kgen.rms_norm(x.T).shape == (3, 0)


@pytest.mark.parametrize("shape", [(1, 5), (2, 9, 130)])
def test_rms_norm_and_its_gradients_match_pytorch(shape):
    x, weight = noise(*shape), noise(shape[-1])
    y, dy, *gradients = differentiated(lambda x, weight: F.rms_norm(x, shape[-1:], weight, 1e-6), x, weight)
    assert_close(kgen.rms_norm(x, weight), y)
    for mine, theirs in zip(kgen.rms_norm_backward(dy, x, weight), gradients, strict=True):
        assert_close(mine, theirs)


def test_layer_norm_and_its_gradients_match_pytorch():
    x, (weight, bias) = noise(3, 7, 50) + 3, noise(2, 50)
    y, dy, *gradients = differentiated(lambda x, *affine: F.layer_norm(x, [50], *affine), x, weight, bias)
    assert_close(kgen.layer_norm(x, weight, bias), y)
    for mine, theirs in zip(kgen.layer_norm_backward(dy, x, weight, out=dy), gradients, strict=True):
        assert_close(mine, theirs)


def test_layer_norms_gradient_survives_large_means_in_x_and_dy():
    x, dy = noise(4, 1000) + 1e4, noise(1000, 4).T + 100
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    torch.layer_norm(leaf, [1000]).backward(torch.tensor(dy))
    np.testing.assert_allclose(kgen.layer_norm_backward(dy, x)[0], leaf.grad.numpy(), atol=1e-3)


def test_a_fused_residual_add_can_update_the_residual_in_place():
    x, residual, dsummed = noise(3, 4, 33)
    total = x + residual
    y, dy, dx = differentiated(lambda total: F.rms_norm(total, [33], eps=1e-6), total)
    got, summed = kgen.rms_norm(x, residual=residual, out=(None, residual))
    assert summed is residual
    assert_close([got, summed], [y, total])
    assert_close(kgen.rms_norm_backward(dy, summed, dsummed=dsummed)[0], dx + dsummed)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_squares_do_not_overflow(dtype):
    y = kgen.rms_norm(np.full(4096, 300, dtype))
    assert y.dtype == dtype
    assert (y == 1).all()


def test_the_weight_runs_along_the_last_axis():
    weight = np.float32([1, 2, 3, 4, 5])
    assert_close(kgen.rms_norm(ones(2, 3, 4, 5), weight), np.broadcast_to(weight, (2, 3, 4, 5)))


def test_a_slice_of_rows_is_normalised_in_place_in_a_larger_buffer():
    wanted = noise(2, 6, 37)
    buffer = kgen.asarray(wanted)
    kgen.rms_norm(buffer[:, 3:4], out=buffer[:, 3:4])
    wanted[:, 3:4] = F.rms_norm(torch.tensor(wanted[:, 3:4]), [37], eps=1e-6)
    assert_close(buffer, wanted)


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda x: kgen.batch_norm(x[0]), r"\(batch, channels"),
        (lambda x: kgen.batch_norm(x, ones(4)), "one value per channel"),
        (lambda x: kgen.batch_norm(x, mean=x[0]), "pass both"),
        (lambda x: kgen.batch_norm(x, running_mean=x[0]), "pass both"),
        (lambda x: kgen.batch_norm(x, residual=x[:1]), "shape of x"),
        (lambda x: kgen.batch_norm(x, eps=-1), "eps=-1 must be at least 0"),
        (lambda x: kgen.batch_norm(x, momentum=90), "momentum=90 must be from 0 to 1"),
        (lambda x: kgen.sum(x, keepdims="no"), "keepdims is a str; pass True or False"),
        (lambda x: kgen.batch_norm_backward(x, x, x[0], x[0], activation="relu"), "forward result y"),
        (lambda x: kgen.rms_norm(x, ones(4)), "last axis"),
        (lambda x: kgen.rms_norm(x[0, 0]), "has an axis"),
        (lambda x: kgen.rms_norm(x.astype(np.int32)), "convert it"),
        (lambda x: kgen.layer_norm_backward(x, x, out=(None, None)), "2 entries"),
    ],
)
def test_misuse_is_refused_with_the_fix(misuse, complaint):
    with pytest.raises(kgen.Error, match=complaint):
        misuse(ones(4, 3))


def test_a_weight_gradient_may_overwrite_the_weight():
    dy, x, weight = np.random.default_rng(0).standard_normal((3, 1, 16), np.float32)
    wanted, kept = kgen.rms_norm_backward(dy, x, weight[0]), kgen.asarray(weight[0])
    got = kgen.rms_norm_backward(dy, x, kept, out=(None, kept), config="split=4 width=1 keep=0 team=1")
    for mine, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-5)
