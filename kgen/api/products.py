"""Arguments that the products and their gradients share."""

from collections.abc import Iterable, Mapping
from numbers import Real
from operator import index
from typing import Any

import numpy as np

from kgen.api.dispatch import Options, call, named_outputs, number
from kgen.api.flags import flag
from kgen.errors import ArgumentError, ShapeError
from kgen.ir.dtype import as_dtype
from kgen.ir.op import Op
from kgen.ops.wish import Wish


def call_forward(
    op_type: type[Op],
    inputs: Mapping[str, Any],
    scale: Any,
    dtype: Any,
    out: Any,
    attributes: Mapping[str, Any],
    options: Options,
    scalars: Mapping[str, float] | None = None,
) -> Any:
    if scale is not None:
        is_number = isinstance(scale, Real)
        inputs = {**inputs, "scale": np.float32(number(op_type.name, "scale", scale)) if is_number else scale}
    if dtype is not None:
        attributes = {**attributes, "wish": Wish(dtype=as_dtype(dtype))}
    return call(op_type, inputs, {"out": out}, attributes, scalars or {}, options)[0]


def call_gradient(
    op_type: type[Op],
    inputs: Mapping[str, Any],
    accumulate: bool,
    outputs: Mapping[str, Any],
    attributes: Mapping[str, Any],
    options: Options,
) -> list[Any]:
    accumulate = flag(op_type.name, "accumulate", accumulate)
    if accumulate and (missing := [name for name, array in outputs.items() if array is None]):
        raise ArgumentError(f"{op_type.name}: accumulate=True adds to the old {missing[0]}; pass it in out=")
    return call(op_type, inputs, outputs, {**attributes, "accumulate": accumulate}, {}, options)


def call_weights_gradient(
    op_type: type[Op],
    x: Any,
    dy: Any,
    bias: bool,
    accumulate: bool,
    out: Any,
    attributes: Mapping[str, Any],
    options: Options,
) -> tuple[Any, Any]:
    bias = flag(op_type.name, "bias", bias)
    outputs = named_outputs(op_type.name, ("dw", "dbias"), out)
    if not bias and outputs["dbias"] is None:
        del outputs["dbias"]
    results = call_gradient(op_type, {"x": x, "dy": dy}, accumulate, outputs, {**attributes, "bias": bias}, options)
    return results[0], results[1] if bias else None


def shaped(op_type: type[Op], name: str, given: Iterable[int], field: str) -> dict[str, Any]:
    """Attributes that ask for a result's shape: its spatial axes under `field`, and a check of the rest."""
    try:
        shape = tuple(map(index, given))
    except TypeError:
        shape = ()
    if not 3 <= len(shape) <= 5:
        raise ShapeError(f"{op_type.name}: {name} is {given!r}; pass the whole shape, as 3 to 5 whole numbers")
    return {field: shape[2:], "wish": Wish(shape)}
