"""`kgen.matmul`"""

from typing import Any, Unpack

from kgen.api.dispatch import Options, call, number
from kgen.errors import ArgumentError
from kgen.ops.matmul import Matmul

__all__ = ["matmul"]


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """`activation(alpha * a @ b + beta * out + bias)`, with NumPy's rules for batches, vectors and the bias.

    With `beta=0`, `out` is never read.
    """
    scalars = {"alpha": number("matmul", "alpha", alpha), "beta": number("matmul", "beta", beta)}
    if beta and out is None:
        raise ArgumentError(f"matmul: beta={beta} scales the old contents of out; pass out=, or leave beta at 0")
    attributes = {"beta": bool(beta), "activation": activation}
    a_is_vector, b_is_vector = getattr(a, "ndim", 2) == 1, getattr(b, "ndim", 2) == 1
    if not (a_is_vector or b_is_vector):
        return call(Matmul, {"a": a, "b": b, "bias": bias}, {"out": out}, attributes, scalars, options)[0]

    def with_both_axes(array: Any) -> Any:
        if not hasattr(array, "ndim"):
            return array
        array = array[..., None] if b_is_vector else array
        return array[..., None, :] if a_is_vector and array.ndim else array

    inputs = {"a": a[None] if a_is_vector else a, "b": b[:, None] if b_is_vector else b, "bias": with_both_axes(bias)}
    (result,) = call(Matmul, inputs, {"out": with_both_axes(out)}, attributes, scalars, options)
    return out if out is not None else result[..., 0 if a_is_vector else slice(None), 0 if b_is_vector else slice(None)]
