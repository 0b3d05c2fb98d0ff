"""Max and average pooling, and their gradients."""

from collections.abc import Sequence
from typing import Any, Unpack

from kgen.api.dispatch import Options, call
from kgen.api.flags import flag
from kgen.api.products import call_gradient, shaped
from kgen.ops.pool_average import AvgPool, AvgPoolBackward
from kgen.ops.pool_max import MaxPool, MaxPoolBackward
from kgen.ops.window import Padding, PerAxis

__all__ = ["avg_pool", "avg_pool_backward", "max_pool", "max_pool_backward"]


def max_pool(
    x: Any,
    window: PerAxis | None,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """The largest element under each window of `x` (batch, channels, *image), or NaN if there is one.

    A `window` of None is the whole image, and the stride defaults to the window.
    """
    attributes = {"window": window, "stride": stride, "padding": padding}
    return call(MaxPool, {"x": x}, {"out": out}, attributes, {}, options)[0]


def max_pool_backward(
    dy: Any,
    x: Any,
    window: PerAxis | None,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    accumulate: bool = False,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """The gradient of `max_pool`'s x. Of equal elements the first gets it, as in PyTorch."""
    attributes = {"window": window, "stride": stride, "padding": padding}
    return call_gradient(MaxPoolBackward, {"dy": dy, "x": x}, accumulate, {"dx": out}, attributes, options)[0]


def avg_pool(
    x: Any,
    window: PerAxis | None,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    count_include_pad: bool = True,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """The mean under each window, placed as in `max_pool`. With `count_include_pad`, padding counts as zeros."""
    counts = flag("avg_pool", "count_include_pad", count_include_pad)
    attributes = {"window": window, "stride": stride, "padding": padding, "count_include_pad": counts}
    return call(AvgPool, {"x": x}, {"out": out}, attributes, {}, options)[0]


def avg_pool_backward(
    dy: Any,
    x_shape: Sequence[int],
    window: PerAxis | None,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    count_include_pad: bool = True,
    accumulate: bool = False,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """The gradient of `avg_pool`'s x, laid out like `dy`."""
    attributes = shaped(AvgPoolBackward, "x_shape", x_shape, "image")
    counts = flag("avg_pool_backward", "count_include_pad", count_include_pad)
    attributes.update(window=window, stride=stride, padding=padding, count_include_pad=counts)
    return call_gradient(AvgPoolBackward, {"dy": dy}, accumulate, {"dx": out}, attributes, options)[0]
