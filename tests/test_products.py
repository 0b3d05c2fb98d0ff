"""Convolution, inner product and matmul: their gradients against PyTorch, 8-bit sums, and bad input."""

import numpy as np
import pytest
import torch.nn.functional as F
from autograd import assert_close, channels_last, differentiated, noise, ones

import kgen
from kgen.ir.stage import Contraction
from kgen.problems.text import parse_problem


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "stride", "padding", "dilation", "groups", "arrange"),
    [
        ((2, 6, 21), (4, 3, 4), 3, [(2, -1)], 2, 2, np.asarray),
        ((2, 5, 10, 9), (7, 5, 3, 3), 2, [(1, 1), (0, 1)], 1, 1, channels_last),
        ((2, 3, 11, 12), (4, 3, 2, 3), (4, 2), [(-1, 2), (3, 0)], (1, 2), 1, np.asarray),
        ((3, 8, 9, 9), (8, 1, 3, 3), 2, [(1, 1), (1, 1)], 1, 8, np.asarray),
        ((2, 8, 7, 6), (16, 1, 3, 3), 1, [(1, 1), (1, 1)], 1, 8, channels_last),
        ((2, 8, 7, 6), (8, 1, 5, 5), 1, [(2, 2), (2, 2)], 1, 8, channels_last),
        ((1, 4, 5, 6, 4), (6, 2, 2, 3, 1), (2, 1, 2), [(0, 1), (1, 1), (0, 0)], 1, 2, channels_last),
    ],
)
def test_conv_agrees_with_pytorch_in_every_pass(x_shape, w_shape, stride, padding, dilation, groups, arrange):
    def forward(x, w, bias):
        padded = F.pad(x, [side for pair in padding[::-1] for side in pair])
        return getattr(F, f"conv{x.ndim - 2}d")(padded, w, bias, stride, 0, dilation, groups)

    x, w, bias = arrange(noise(*x_shape)), noise(*w_shape), noise(w_shape[0])
    y, dy, dx, dw, dbias = differentiated(forward, x, w, bias)
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    assert_close(kgen.conv(x, w, bias, **geometry), y)
    assert_close(kgen.conv_backward_data(arrange(dy), w, x.shape, **geometry), dx)
    for got, wanted in zip(kgen.conv_backward_weights(x, arrange(dy), w.shape, **geometry), (dw, dbias), strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize(
    ("row", "x_layout", "w_layout"),
    [
        ((19,), "plain", "oi"),
        ((6, 5), "nwc", "oiw"),
        ((20, 3, 2), "nChw16c", "OIhw8i8o"),
        ((4, 2, 3, 2), "ncdhw", "dhwio"),
    ],
)
def test_inner_product_agrees_with_pytorch_in_every_pass(row, x_layout, w_layout):
    x, w, bias = noise(5, *row), noise(9, *row), noise(9)
    y, dy, dx, dw, dbias = differentiated(lambda x, w, b: F.linear(x.flatten(1), w.flatten(1), b), x, w, bias)
    x, w = kgen.asarray(x, x_layout), kgen.asarray(w, w_layout)
    assert_close(kgen.inner_product(x, w, bias, activation="relu"), np.maximum(y, 0))
    assert_close(kgen.inner_product_backward_data(dy, w), dx)
    for got, wanted in zip(kgen.inner_product_backward_weights(x, dy), (dw, dbias), strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("lowering", ["follow_x", "follow_w", "reorder_x", "reorder_w"])
def test_layouts_that_disagree_are_indexed_through_or_reordered(lowering):
    x, w = channels_last(noise(4, 8, 3, 3)), noise(6, 8, 3, 3)
    assert_close(kgen.inner_product(x, w, config={"lowering": lowering}), np.tensordot(x, w, [(1, 2, 3)] * 2))


@pytest.mark.parametrize("layout", ["plain", "nhwc", "nChw16c"])
def test_layouts_that_agree_are_one_contiguous_sum(layout):
    op = parse_problem(f"inner_product x=4x32x3x3:{layout} w=6x32x3x3:{layout}")
    (product,) = op.stages()
    assert op.lowering_names == ["direct"]
    assert [factor.offset.stride(product.k[0].name) for factor in product.values] == [1, 1]


def test_a_strided_gradient_leaves_no_holes():
    out = np.full((1, 1, 2, 2), np.nan, np.float32)
    kgen.conv_backward_data(ones(1, 1, 1, 1), 3 * ones(1, 1, 1, 1), out.shape, stride=2, out=out)
    assert out.tolist() == [[[[3, 0], [0, 0]]]]


@pytest.mark.parametrize(("size", "stride"), [(1, 2), (2, 2), (3, 2), (3, 3), (16, 16)])
def test_a_strided_gradient_multiplies_no_more_than_the_forward_pass(size, stride):
    op = parse_problem(
        f"conv_backward_data dy=1x4x8x8 w=4x2x{size}x{size} image={8 * stride} stride={stride} "
        f"padding=0:{size - stride},0:{size - stride}"
    )
    products = [stage for stage in op.stages() if isinstance(stage, Contraction)]
    assert len(products) <= 4
    assert sum(np.prod(product.extents) for product in products) == 8 * 8 * 4 * 2 * size * size


def test_a_window_as_large_as_the_image_has_one_product_per_weight_in_its_gradient():
    (product,) = parse_problem("conv_backward_data dy=1x4x1x1 w=4x2x30x30 image=30").stages()
    assert np.prod(product.extents) == 4 * 2 * 30 * 30


def test_gradients_accumulate_into_out():
    x, w, dy = ones(2, 3, 4), ones(5, 3, 1), ones(2, 5, 2)
    dx, dw, dbias = 10 * x, 10 * w, 10 * ones(5)
    assert kgen.conv_backward_data(dy, w, x.shape, stride=2, accumulate=True, out=dx) is dx
    kgen.conv_backward_weights(x, dy, w.shape, stride=2, accumulate=True, out=(dw, dbias))
    assert (dx == [15, 10, 15, 10]).all() and (dw == 14).all() and (dbias == 14).all()
    kgen.inner_product_backward_weights(ones(2, 3, 1), ones(2, 5), accumulate=True, out=(dw, dbias))
    assert (dw == 16).all() and (dbias == 16).all()


def test_accumulating_keeps_pixels_that_no_window_meets():
    dx = kgen.asarray(7 * ones(1, 1, 1))
    kgen.conv_backward_data(ones(1, 1, 2), ones(1, 1, 1), dx.shape, stride=2, padding=1, accumulate=True, out=dx)
    assert dx.numpy().item() == 7


def test_the_bias_gradient_can_be_left_out():
    dw, dbias = kgen.inner_product_backward_weights(ones(2, 3), ones(2, 5), bias=False)
    assert (dw == 2).all() and dbias is None


def test_an_empty_batch_has_zero_weight_gradients():
    out = np.full((4, 3, 3, 3), np.nan, np.float32), np.full(4, np.nan, np.float32)
    kgen.conv_backward_weights(ones(0, 3, 5, 5), ones(0, 4, 3, 3), (4, 3, 3, 3), out=out)
    assert not out[0].any() and not out[1].any()
    assert kgen.conv_backward_data(ones(0, 4, 3, 3), out[0], (0, 3, 5, 5)).shape == (0, 3, 5, 5)
    assert kgen.inner_product(ones(0, 3, 2), ones(4, 3, 2)).shape == (0, 4)
    assert kgen.inner_product(ones(1, 0, 2), ones(2, 0, 2), ones(2)).tolist() == [[1, 1]]


def test_junk_in_a_blocked_layouts_padding_stays_out_of_the_sums():
    junk = kgen.asarray(np.full(16 * 16, np.nan, np.float32))
    x = junk.view(kgen.asarray(ones(1, 3, 4, 4), "nChw16c").tensor.layout)
    kgen.reorder(ones(1, 3, 4, 4), "nChw16c", out=x)
    assert np.count_nonzero(junk.numpy()) == 3 * 16
    y = kgen.conv(x, ones(5, 3, 1, 1))
    assert y.layout == "nChw16c" and (y.numpy() == 3).all()


def test_a_deterministic_weight_gradient_refuses_atomics():
    x, dy, config = noise(4, 8, 9, 9), noise(4, 8, 7, 7), "split_k=4 split_by=atomic"
    with pytest.raises(kgen.ConfigError, match="split_by=scratch"):
        kgen.conv_backward_weights(x, dy, (8, 8, 3, 3), deterministic=True, config=config)


@pytest.mark.parametrize(
    "product",
    [
        kgen.inner_product,
        lambda x, w, **keywords: kgen.matmul(x, w.T, **keywords),
        lambda x, w, **keywords: kgen.conv(x[..., None], w[..., None], **keywords)[..., 0],
    ],
    ids=["inner_product", "matmul", "conv"],
)
class TestEightBits:
    def test_sums_are_exact_beyond_float32(self, product):
        x, w = np.full((3, 4099), 255, np.uint8), np.full((5, 4099), -127, np.int8)
        y = product(x, w)
        assert y.dtype == np.int32 and (y == -255 * 127 * 4099).all()

    def test_scaled_results_round_to_even_and_saturate(self, product):
        x, w = np.int8([[1, 4], [-100, -100]]), np.int8([[1, 1], [3, 1], [100, 100]])
        assert product(x, w, scale=0.5, dtype="s8").tolist() == [[2, 4, 127], [-100, -128, -128]]
        y = product(x, w, scale=np.float32([2, -1, 0.25]), bias=np.float32([1, 0, 0]), dtype="u8")
        assert y.tolist() == [[11, 0, 125], [0, 255, 0]]


X, W, DY = ones(2, 4, 8, 8), ones(6, 4, 3, 3), ones(2, 6, 6, 6)
BYTES = ones(2, 2, dtype=np.int8)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: kgen.conv(ones(1, 8, 8, 4), W), "has 8 channels .* expects 4"),
        (lambda: kgen.conv(X, W, scale=ones(4)), r"scale has shape \(4,\)"),
        (lambda: kgen.conv(X, W, dtype="s8"), "out is int8, but the result is float32"),
        (lambda: kgen.conv(X, W, dtype="f16", out=DY.copy()), "out is f32, but dtype is f16"),
        (lambda: kgen.conv(X, W, dtype=[1]), "unknown dtype"),
        (lambda: kgen.conv_backward_data(DY, W, (2, 4, 9, 9)), r"dy has shape \(2, 6, 6, 6\), .* give \(2, 6, 7, 7\)"),
        (lambda: kgen.conv_backward_data(DY, W, (3, 4, 8, 8)), r"shape \(3, 4, 8, 8\) doesn't fit"),
        (lambda: kgen.conv_backward_data(DY, W, (8, 8)), "pass the whole shape"),
        (lambda: kgen.conv_backward_data(DY, W, (2, 4, 8.0, 8)), "whole numbers"),
        (lambda: kgen.conv_backward_data(DY, W, X.shape, groups=4), "groups=4 must"),
        (lambda: kgen.conv_backward_data(DY, W, X.shape, stride=0), "stride is 0"),
        (lambda: kgen.conv_backward_data(DY, W[0], X.shape), "must have as many axes"),
        (lambda: kgen.conv_backward_data(DY, W, X.shape, accumulate=True), "out="),
        (lambda: kgen.conv_backward_data(DY, W.astype(np.float16), X.shape), "dy is float32 but w is float16"),
        (lambda: kgen.conv_backward_weights(X, DY, (6, 2, 3, 3)), r"give dw \(6, 4, 3, 3\)"),
        (lambda: kgen.conv_backward_weights(X, DY, W.shape, groups=3), "must divide the 4 channels"),
        (lambda: kgen.conv_backward_weights(X, DY, W.shape, out=(W.copy(),)), "out has 1 entries"),
        (lambda: kgen.conv_backward_weights(X, DY, W.shape, accumulate=True, out=(W.copy(), None)), "old dbias"),
        (lambda: kgen.conv_backward_weights(X, DY, W.shape, bias=ones(6)), "pass True or False"),
        (lambda: kgen.conv_backward_weights(X, DY, W.shape, bias=False, out=(None, ones(6))), "bias is off"),
        (lambda: kgen.inner_product(X, W), "must agree after their first axes"),
        (lambda: kgen.inner_product(ones(4), ones(4)), "2 to 5 axes"),
        (lambda: kgen.inner_product(W, W, ones(4)), "one value per feature"),
        (lambda: kgen.inner_product(BYTES, BYTES.view(np.uint8)), "takes w as int8"),
        (lambda: kgen.inner_product(BYTES, BYTES, dtype="bool"), "out is bool"),
        (lambda: kgen.inner_product_backward_data(ones(2, 5), W), r"needs \(batch, 6\)"),
        (lambda: kgen.inner_product_backward_data(BYTES, BYTES), "dy is int8"),
        (lambda: kgen.inner_product_backward_weights(X, ones(3, 5)), r"needs \(2, features\)"),
        (lambda: kgen.matmul(BYTES, BYTES, alpha=2), "pass scale=2"),
        (lambda: kgen.matmul(BYTES, BYTES, beta=1, out=ones(2, 2)), "takes no beta"),
    ],
)
def test_bad_input_is_refused_with_the_values_and_the_fix(call, complaint):
    with pytest.raises(kgen.Error, match=complaint):
        call()


@pytest.mark.parametrize(
    "problem",
    [
        "conv x=2x16x8x8 w=16x1x3x3",
        "conv_backward_data dy=2x16x4x4 w=16x1x3x3 image=8 stride=2",
        "conv_backward_weights x=2x16x8x8 dy=2x16x8x8 window=3",
    ],
)
def test_a_depthwise_pass_is_one_stage_that_shares_its_loads(problem):
    op = parse_problem(f"{problem} padding=1 groups=16")
    (stage,) = op.stages()
    assert op.lowering_names == ["stencil", "direct"] and len(stage.stores) > 1


@pytest.mark.parametrize(("byte", "most"), [(np.uint8(255), 65793), (np.int8(-128), 131071)])
def test_an_8_bit_sum_is_exact_up_to_its_limit_and_refused_past_it(byte, most):
    x, w = np.full((1, most + 1), byte), np.full((1, most + 1), -128, np.int8)
    assert kgen.inner_product(x[:, 1:], w[:, 1:]).item() == most * int(byte) * -128
    with pytest.raises(kgen.ShapeError, match=f"could overflow int32; the limit is {most}"):
        kgen.inner_product(x, w)
