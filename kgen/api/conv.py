"""`kgen.conv`"""

from typing import Any, Unpack

from kgen.api.dispatch import Options, call
from kgen.ops.conv import Conv
from kgen.ops.window import Padding, PerAxis

__all__ = ["conv"]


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
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """Convolve `x` (batch, channels, *image) with `w` (features, channels / groups, *window), as PyTorch does.

    `padding` is an int, or for each axis an int or a (begin, end) pair. The result is channels-last if `x` is.
    """
    attributes = {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": groups,
        "activation": activation,
    }
    return call(Conv, {"x": x, "w": w, "bias": bias}, {"out": out}, attributes, {}, options)[0]
