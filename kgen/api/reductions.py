"""Reductions over axes. `axis` is one axis, several, or None for all of them."""

from collections.abc import Sequence
from typing import Any, Unpack

from kgen.api.dispatch import Options, call
from kgen.api.flags import flag
from kgen.ops.reduction import Reduce, ReduceBackward
from kgen.ops.rows import AxisChoice

__all__ = [
    "argmax",
    "argmin",
    "max",
    "max_backward",
    "mean",
    "mean_backward",
    "min",
    "min_backward",
    "sum",
    "sum_backward",
]


def sum(x: Any, axis: AxisChoice = None, *, keepdims: bool = False, out: Any = None, **options: Unpack[Options]) -> Any:
    """The sum, accumulated in float32, or in int64 for integers and truths."""
    return _reduce("sum", x, axis, keepdims, out, options)


def mean(
    x: Any, axis: AxisChoice = None, *, keepdims: bool = False, out: Any = None, **options: Unpack[Options]
) -> Any:
    """The mean, accumulated in float32."""
    return _reduce("mean", x, axis, keepdims, out, options)


def max(x: Any, axis: AxisChoice = None, *, keepdims: bool = False, out: Any = None, **options: Unpack[Options]) -> Any:
    """The largest element, or NaN if there is one."""
    return _reduce("max", x, axis, keepdims, out, options)


def min(x: Any, axis: AxisChoice = None, *, keepdims: bool = False, out: Any = None, **options: Unpack[Options]) -> Any:
    """The smallest element, or NaN if there is one."""
    return _reduce("min", x, axis, keepdims, out, options)


def argmax(
    x: Any, axis: AxisChoice = None, *, keepdims: bool = False, out: Any = None, **options: Unpack[Options]
) -> Any:
    """The position of the first NaN or else the first largest element, as int64."""
    return _reduce("argmax", x, axis, keepdims, out, options)


def argmin(
    x: Any, axis: AxisChoice = None, *, keepdims: bool = False, out: Any = None, **options: Unpack[Options]
) -> Any:
    """The position of the first NaN or else the first smallest element, as int64."""
    return _reduce("argmin", x, axis, keepdims, out, options)


def sum_backward(
    dy: Any,
    x_shape: Sequence[int],
    axis: AxisChoice = None,
    *,
    keepdims: bool = False,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """The gradient of x, from that of its sum."""
    return _spread("sum", dy, None, x_shape, axis, keepdims, out, options)


def mean_backward(
    dy: Any,
    x_shape: Sequence[int],
    axis: AxisChoice = None,
    *,
    keepdims: bool = False,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """The gradient of x, from that of its mean."""
    return _spread("mean", dy, None, x_shape, axis, keepdims, out, options)


def max_backward(
    dy: Any, x: Any, axis: AxisChoice = None, *, keepdims: bool = False, out: Any = None, **options: Unpack[Options]
) -> Any:
    """The gradient of x. Ties share dy equally, as in `torch.amax`."""
    return _spread("max", dy, x, (), axis, keepdims, out, options)


def min_backward(
    dy: Any, x: Any, axis: AxisChoice = None, *, keepdims: bool = False, out: Any = None, **options: Unpack[Options]
) -> Any:
    """The gradient of x. Ties share dy equally, as in `torch.amin`."""
    return _spread("min", dy, x, (), axis, keepdims, out, options)


def _reduce(kind: str, x: Any, axis: AxisChoice, keepdims: bool, out: Any, options: Options) -> Any:
    attributes = {"kind": kind, "axis": axis, "keepdims": flag(kind, "keepdims", keepdims)}
    return call(Reduce, {"x": x}, {"out": out}, attributes, {}, options)[0]


def _spread(
    kind: str, dy: Any, x: Any, x_shape: Sequence[int], axis: AxisChoice, keepdims: bool, out: Any, options: Options
) -> Any:
    attributes = {"kind": kind, "axis": axis, "keepdims": flag(kind, "keepdims", keepdims), "x_shape": x_shape}
    return call(ReduceBackward, {"dy": dy, "x": x}, {"dx": out}, attributes, {}, options)[0]
