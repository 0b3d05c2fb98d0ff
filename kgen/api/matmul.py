"""`kgen.matmul`"""

from typing import Any, Unpack

import numpy as np

from kgen.api.dispatch import Options, number
from kgen.api.products import call_forward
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
    scale: Any = None,
    dtype: Any = None,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """`activation(alpha * scale * a @ b + beta * out + bias)`, with NumPy's rules for batches, vectors and the bias.

    With `beta=0`, `out` is never read. `scale` broadcasts as the bias does; it, `dtype` and 8-bit inputs are
    otherwise as in `inner_product`.
    """
    scalars = {"alpha": number("matmul", "alpha", alpha), "beta": number("matmul", "beta", beta)}
    if beta and out is None:
        raise ArgumentError(f"matmul: beta={beta} scales the old contents of out; pass out=, or leave beta at 0")
    if alpha != 1 and getattr(a, "dtype", None) in (np.uint8, np.int8):
        raise ArgumentError(f"matmul: an 8-bit product takes no alpha; pass scale={alpha}")
    attributes = {"beta": bool(beta), "activation": activation}
    a_is_vector, b_is_vector = getattr(a, "ndim", 2) == 1, getattr(b, "ndim", 2) == 1
    if not (a_is_vector or b_is_vector):
        return call_forward(Matmul, {"a": a, "b": b, "bias": bias}, scale, dtype, out, attributes, options, scalars)

    def with_both_axes(array: Any) -> Any:
        if not hasattr(array, "ndim") or isinstance(array, np.generic):  # indexing a NumPy scalar would copy it
            return array
        array = array[..., None] if b_is_vector else array
        return array[..., None, :] if a_is_vector and array.ndim else array

    inputs = {"a": a[None] if a_is_vector else a, "b": b[:, None] if b_is_vector else b, "bias": with_both_axes(bias)}
    result = call_forward(
        Matmul, inputs, with_both_axes(scale), dtype, with_both_axes(out), attributes, options, scalars
    )
    return out if out is not None else result[..., 0 if a_is_vector else slice(None), 0 if b_is_vector else slice(None)]
