"""Inner product and its gradients."""

from typing import Any, Unpack

from kgen.api.dispatch import Options
from kgen.api.products import call_forward, call_gradient, call_weights_gradient
from kgen.ops.inner_product import InnerProduct, InnerProductBackwardData, InnerProductBackwardWeights

__all__ = ["inner_product", "inner_product_backward_data", "inner_product_backward_weights"]


def inner_product(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    activation: str | None = None,
    scale: Any = None,
    dtype: Any = None,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """`activation(scale * x @ w.T + bias)` for `x` (batch, channels, *image) and `w` (features, channels, *image).

    `scale` is one number, or one per feature. A uint8 or int8 `x` takes an int8 `w`, and gives int32, or float32
    if a float scales or shifts the sum. `dtype` picks another type: integers round to nearest and saturate.
    """
    inputs = {"x": x, "w": w, "bias": bias}
    return call_forward(InnerProduct, inputs, scale, dtype, out, {"activation": activation}, options)


def inner_product_backward_data(
    dy: Any, w: Any, *, accumulate: bool = False, out: Any = None, **options: Unpack[Options]
) -> Any:
    """The gradient of `inner_product`'s x, with its axes in `w`'s order. With `accumulate`, it is added to `out`."""
    return call_gradient(InnerProductBackwardData, {"dy": dy, "w": w}, accumulate, {"dx": out}, {}, options)[0]


def inner_product_backward_weights(
    x: Any, dy: Any, *, bias: bool = True, accumulate: bool = False, out: Any = None, **options: Unpack[Options]
) -> tuple[Any, Any]:
    """The gradients `(dw, dbias)`; dbias is None without `bias`. With `accumulate`, they are added to `out`."""
    return call_weights_gradient(InnerProductBackwardWeights, x, dy, bias, accumulate, out, {}, options)
