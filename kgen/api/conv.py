"""Convolution and its gradients."""

from collections.abc import Sequence
from typing import Any, Unpack

from kgen.api.dispatch import Options
from kgen.api.products import call_forward, call_gradient, call_weights_gradient, shaped
from kgen.ops.conv import Conv
from kgen.ops.conv_backward_data import ConvBackwardData
from kgen.ops.conv_backward_weights import ConvBackwardWeights
from kgen.ops.window import Padding, PerAxis

__all__ = ["conv", "conv_backward_data", "conv_backward_weights"]


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: str | None = None,
    scale: Any = None,
    dtype: Any = None,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """Convolve `x` (batch, channels, *image) with `w` (features, channels / groups, *window), as PyTorch does.

    `padding` is an int, or for each axis an int or a (begin, end) pair. The result is channels-last if `x` is.
    `scale`, `dtype` and 8-bit inputs are as in `inner_product`.
    """
    attributes = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    inputs = {"x": x, "w": w, "bias": bias}
    return call_forward(Conv, inputs, scale, dtype, out, {**attributes, "activation": activation}, options)


def conv_backward_data(
    dy: Any,
    w: Any,
    x_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    accumulate: bool = False,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """The gradient of `conv`'s x, laid out like `dy`. With `accumulate`, it is added to `out`."""
    attributes = shaped(ConvBackwardData, "x_shape", x_shape, "image")
    attributes.update(stride=stride, padding=padding, dilation=dilation, groups=groups)
    return call_gradient(ConvBackwardData, {"dy": dy, "w": w}, accumulate, {"dx": out}, attributes, options)[0]


def conv_backward_weights(
    x: Any,
    dy: Any,
    w_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias: bool = True,
    accumulate: bool = False,
    out: Any = None,
    **options: Unpack[Options],
) -> tuple[Any, Any]:
    """The gradients `(dw, dbias)` of `conv`; dbias is None without `bias`. `accumulate` adds them to `out`."""
    attributes = shaped(ConvBackwardWeights, "w_shape", w_shape, "window")
    attributes.update(stride=stride, padding=padding, dilation=dilation, groups=groups)
    return call_weights_gradient(ConvBackwardWeights, x, dy, bias, accumulate, out, attributes, options)
