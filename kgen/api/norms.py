"""Batch norm, RMSNorm and layer norm."""

from typing import Any, Unpack

from kgen.api.dispatch import Options, call, named_outputs, number_within
from kgen.api.flags import flag
from kgen.errors import ArgumentError
from kgen.ir.op import Op
from kgen.ops.batch_norm import BatchNorm, BatchNormBackward
from kgen.ops.row_norm import LayerNorm, LayerNormBackward, RmsNorm, RmsNormBackward

__all__ = ["batch_norm", "batch_norm_backward", "layer_norm", "layer_norm_backward", "rms_norm", "rms_norm_backward"]


def batch_norm(
    x: Any,
    scale: Any = None,
    shift: Any = None,
    *,
    mean: Any = None,
    variance: Any = None,
    eps: float = 1e-5,
    activation: str | None = None,
    residual: Any = None,
    running_mean: Any = None,
    running_variance: Any = None,
    momentum: float = 0.1,
    out: Any = None,
    **options: Unpack[Options],
) -> tuple[Any, Any, Any]:
    """Normalise each channel of `x` (batch, channels, ...), add `residual`, and apply `activation`.

    Returns the result, the mean and the biased variance: those given, or else the batch's own, in float32.
    The running statistics are updated in place, as PyTorch does it.
    """
    if (running_mean is None) != (running_variance is None):
        raise ArgumentError("batch_norm: only one of running_mean and running_variance is given; pass both or neither")
    inputs = {"x": x, "scale": scale, "shift": shift, "mean": mean, "variance": variance, "residual": residual}
    inputs |= {"running_mean": running_mean, "running_variance": running_variance}
    outputs = named_outputs("batch_norm", ["out", "batch_mean", "batch_variance"], out)
    if mean is not None and not (outputs["batch_mean"] is None and outputs["batch_variance"] is None):
        raise ArgumentError("batch_norm: mean and variance are given, so it measures none; pass out=(y, None, None)")
    scalars = {"eps": _eps(BatchNorm, eps), "momentum": number_within("batch_norm", "momentum", momentum, 0, 1)}
    attributes = {"activation": activation, "running": running_mean is not None}
    y, batch_mean, batch_variance = call(BatchNorm, inputs, outputs, attributes, scalars, options)
    return (y, batch_mean, batch_variance) if mean is None else (y, mean, variance)


def batch_norm_backward(
    dy: Any,
    x: Any,
    mean: Any,
    variance: Any,
    scale: Any = None,
    *,
    eps: float = 1e-5,
    training: bool = True,
    activation: str | None = None,
    y: Any = None,
    residual: bool = False,
    out: Any = None,
    **options: Unpack[Options],
) -> tuple[Any, ...]:
    """Returns dx, dscale and dshift, and with `residual=True` also the residual's gradient.

    `training` says that the statistics are x's own. For `activation="relu"` pass the forward result as `y`.
    """
    training, residual = (
        flag("batch_norm_backward", "training", training),
        flag("batch_norm_backward", "residual", residual),
    )
    inputs = {"dy": dy, "x": x, "mean": mean, "variance": variance, "scale": scale, "y": y}
    outputs = named_outputs("batch_norm_backward", ["dx", "dscale", "dshift", *["dresidual"] * residual], out)
    attributes = {"training": training, "activation": activation, "residual": residual}
    return tuple(call(BatchNormBackward, inputs, outputs, attributes, {"eps": _eps(BatchNormBackward, eps)}, options))


def rms_norm(
    x: Any, weight: Any = None, *, eps: float = 1e-6, residual: Any = None, out: Any = None, **options: Unpack[Options]
) -> Any:
    """Scale each row along the last axis to a root mean square of 1, then multiply by `weight`.

    With `residual`, it normalises `x + residual`, and returns the result and that sum.
    """
    return _forward(RmsNorm, {"x": x, "weight": weight, "residual": residual}, eps, out, options)


def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-5,
    residual: Any = None,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """Bring each row along the last axis to mean 0 and variance 1, then apply `weight` and `bias`.

    With `residual`, it normalises `x + residual`, and returns the result and that sum.
    """
    return _forward(LayerNorm, {"x": x, "weight": weight, "bias": bias, "residual": residual}, eps, out, options)


def rms_norm_backward(
    dy: Any,
    x: Any,
    weight: Any = None,
    *,
    eps: float = 1e-6,
    dsummed: Any = None,
    out: Any = None,
    **options: Unpack[Options],
) -> tuple[Any, ...]:
    """Returns dx and dweight. After a fused add, pass the sum as `x` and the sum's own gradient as `dsummed`."""
    inputs = {"dy": dy, "x": x, "weight": weight, "dsummed": dsummed}
    return _run(RmsNormBackward, inputs, ["dx", "dweight"], eps, out, options)


def layer_norm_backward(
    dy: Any,
    x: Any,
    weight: Any = None,
    *,
    eps: float = 1e-5,
    dsummed: Any = None,
    out: Any = None,
    **options: Unpack[Options],
) -> tuple[Any, ...]:
    """Returns dx, dweight and dbias. After a fused add, pass the sum as `x` and its own gradient as `dsummed`."""
    inputs = {"dy": dy, "x": x, "weight": weight, "dsummed": dsummed}
    return _run(LayerNormBackward, inputs, ["dx", "dweight", "dbias"], eps, out, options)


def _forward(op: type[Op], inputs: dict[str, Any], eps: float, out: Any, options: Options) -> Any:
    if inputs["residual"] is None:
        return _run(op, inputs, ["out"], eps, out, options)[0]
    return _run(op, inputs, ["out", "summed"], eps, out, options)


def _run(
    op: type[Op], inputs: dict[str, Any], names: list[str], eps: float, out: Any, options: Options
) -> tuple[Any, ...]:
    return tuple(call(op, inputs, named_outputs(op.name, names, out), {}, {"eps": _eps(op, eps)}, options))


def _eps(op: type[Op], given: Any) -> float:
    return number_within(op.name, "eps", given, 0)
