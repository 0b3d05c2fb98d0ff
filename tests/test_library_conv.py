"""`kgen.conv` against PyTorch."""

import numpy as np
import pytest
import torch
from using import FLOATS, assert_same, whole

import kgen


def torch_conv(x, w, bias=None, **window):
    tensors = (None if t is None else torch.tensor(t.astype(np.float64)) for t in (x, w, bias))
    return getattr(torch.nn.functional, f"conv{x.ndim - 2}d")(*tensors, **window).numpy()


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


@pytest.mark.parametrize(
    ("x", "w", "window"),
    [
        ((2, 3, 17), (5, 3, 4), {"stride": 3, "padding": 2}),
        ((2, 4, 9, 8), (6, 2, 3, 2), {"stride": (2, 1), "padding": [1, 0], "dilation": (1, 3), "groups": 2}),
        ((1, 6, 7, 7), (12, 1, 3, 3), {"padding": 1, "groups": 6}),
        ((1, 2, 2, 3), (3, 2, 1, 1), {"padding": 2}),
        ((2, 3, 5, 4, 6), (4, 3, 2, 3, 1), {"stride": (1, 1, 2), "padding": (1, 1, 0), "dilation": (2, 1, 1)}),
    ],
    ids=["1-D", "grouped", "depthwise", "windows all in the padding", "3-D"],
)
@pytest.mark.parametrize("place", [np.asarray, channels_last])
def test_conv_agrees_with_pytorch(x, w, window, place):
    x, w, bias = whole(*x), whole(*w), whole(w[0])
    assert_same(kgen.conv(place(x), w, bias, **window), torch_conv(x, w, bias, **window))


@pytest.mark.parametrize("dtype", FLOATS)
def test_padding_may_differ_at_each_end(dtype):
    x, w = whole(1, 3, 6, 5, dtype=dtype), whole(4, 3, 3, 3, dtype=dtype)
    result = kgen.conv(x, w, padding=((0, 2), 1), activation="relu")
    assert result.dtype == dtype
    assert_same(result, np.maximum(torch_conv(np.pad(x, [(0, 0), (0, 0), (0, 2), (1, 1)]), w), 0))


def test_negative_padding_crops():
    x, w = whole(1, 2, 9), whole(3, 2, 3)
    assert_same(kgen.conv(x, w, padding=[(-2, -1)]), torch_conv(x[..., 2:-1], w))


def test_a_channels_last_image_gives_a_channels_last_result():
    x, w = whole(2, 3, 6, 5), whole(4, 3, 3, 3)
    on_host, on_device = kgen.conv(channels_last(x), w), kgen.conv(kgen.asarray(x, "nhwc"), w)
    assert np.moveaxis(on_host, 1, -1).flags.c_contiguous
    assert on_device.layout == "nhwc"
    assert_same(on_device, torch_conv(x, w))


def test_conv_reads_blocked_layouts():
    x, w = whole(2, 19, 6, 5), whole(4, 19, 3, 3)
    assert_same(kgen.conv(kgen.asarray(x, "nChw16c"), kgen.asarray(w, "OIhw16i16o")), torch_conv(x, w))


@pytest.mark.parametrize("put", [np.array, kgen.asarray], ids=["numpy", "kgen"])
def test_conv_works_in_place_and_on_a_flipped_filter(put):
    x, w = whole(2, 4, 9, 9), whole(4, 4, 3, 3)
    image = put(x)
    kgen.conv(image, put(w)[..., ::-1, ::-1], padding=1, out=image)
    assert_same(image, torch_conv(x, w[..., ::-1, ::-1], padding=1))
