"""Elementwise ops, masks and reductions."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from kgen.runtime.array import Array
from kgen.torch.library import along, cast, in_float32, lib, truncated
from kgen.torch.table import floats, lowers

_SAME_NAMES = "relu tanh sigmoid silu abs sign floor ceil round reciprocal sqrt rsqrt exp expm1 log log1p sin cos erf"
_POWERS = {2: "square", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _call(name: str, *operands: Any) -> Any:
    return getattr(lib, name)(*map(in_float32, operands))


def _truths(*operands: Any) -> bool:
    return all(isinstance(x, bool) or getattr(x, "dtype", None) in (torch.bool, bool) for x in operands)


def _arithmetic(name: str, of_truths: str, a: Any, b: Any, alpha: float = 1) -> Any:
    if _truths(a, b):
        return _call(of_truths, a, b if alpha else False)
    if alpha != 1:
        b = _call("multiply", b, alpha) if isinstance(b, Array) else b * alpha
    return _call(name, a, b)


def _promoted(a: Any, b: Any) -> tuple[Any, Any]:
    """Beside a tensor with axes, PyTorch narrows one without to its type, if both or neither are floats."""

    def narrowed(x: Any, other: Any) -> Any:
        if not (isinstance(x, Array) and isinstance(other, Array)) or x.ndim or not other.ndim or _truths(other):
            return x
        return cast(x, other.dtype) if x.tensor.dtype.is_float == other.tensor.dtype.is_float else x

    return narrowed(a, b), narrowed(b, a)


def _compared(name: str, a: Array, b: Any) -> Any:
    """PyTorch wraps a whole number into the tensor's type, so -1 is 255 beside bytes."""
    if type(b) is int and a.dtype.kind in "iu":
        b = int(np.int64(b).astype(a.dtype))
    return _call(name, *_promoted(a, b))


for _name in _SAME_NAMES.split():
    lowers(_name, when=lambda x: not _truths(x))(partial(_call, _name))
for _short, _name in _COMPARISONS.items():
    lowers(f"{_short}.Tensor {_short}.Scalar")(partial(_compared, _name))

lowers("neg")(partial(_call, "negative"))
lowers("trunc")(truncated)
lowers("log2")(lambda x: lib.multiply(lib.log(cast(x, "f32")), 1 / math.log(2)))
lowers("gelu")(lambda x, approximate: _call(_GELUS[approximate], x))
lowers("gelu_backward")(lambda dy, x, approximate: _call(f"{_GELUS[approximate]}_backward", dy, x))
lowers("silu_backward", floats)(partial(_call, "silu_backward"))
lowers("leaky_relu")(lambda x, slope: lib.where(lib.greater(x, 0), x, lib.multiply(x, slope)))
lowers("add.Tensor add.Scalar")(partial(_arithmetic, "add", "logical_or"))
lowers("sub.Tensor sub.Scalar")(partial(_arithmetic, "subtract", "not_equal"))
lowers("mul.Tensor mul.Scalar")(partial(_arithmetic, "multiply", "logical_and"))
lowers("maximum")(lambda a, b: _arithmetic("maximum", "logical_or", *_promoted(a, b)))
lowers("minimum")(lambda a, b: _arithmetic("minimum", "logical_and", *_promoted(a, b)))
lowers("div.Tensor div.Scalar")(partial(_call, "divide"))
lowers("pow.Tensor_Tensor pow.Scalar", floats)(partial(_call, "power"))
lowers("logical_and")(partial(_call, "logical_and"))
lowers("logical_or")(partial(_call, "logical_or"))
lowers("logical_xor")(lambda a, b: lib.not_equal(cast(a, bool), cast(b, bool)))
lowers("logical_not")(lambda x: lib.equal(x, 0))
lowers("bitwise_and.Tensor bitwise_and.Scalar", _truths)(partial(_call, "logical_and"))
lowers("bitwise_or.Tensor bitwise_or.Scalar", _truths)(partial(_call, "logical_or"))
lowers("bitwise_xor.Tensor bitwise_xor.Scalar", _truths)(partial(_call, "not_equal"))
lowers("bitwise_not")(lambda x: lib.equal(x, 0) if _truths(x) else lib.subtract(-1, x))
lowers("isnan")(lambda x: lib.not_equal(x, x))
lowers("isinf")(lambda x: lib.equal(lib.abs(cast(x, "f32")), math.inf))
lowers("where.self")(lambda condition, a, b: lib.where(cast(condition, bool), *_promoted(a, b)))


@lowers("threshold_backward", floats)
def _threshold_backward(dy: Array, x: Array, threshold: float) -> Any:
    return lib.relu_backward(dy, x) if threshold == 0 else lib.where(lib.less_equal(x, threshold), 0.0, dy)


@lowers("pow.Tensor_Scalar", floats)
def _power(x: Array, exponent: float) -> Any:
    if exponent in (1, 3):
        return x if exponent == 1 else lib.multiply(lib.square(x), x)
    return _call(_POWERS[exponent], x) if exponent in _POWERS else _call("power", x, exponent)


@lowers("clamp clamp.Tensor hardtanh", when=lambda x, *_: not _truths(x))
def _clamp(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else _call("maximum", x, low)
    return x if high is None else _call("minimum", x, high)


def _reduced(name: str, x: Array, axes: int | Sequence[int] | None = None, keep: bool = False) -> Any:
    """For PyTorch, no axes means all, and a tensor without axes has an axis 0."""
    return getattr(lib, name)(x, None if not x.ndim or axes in ([], ()) else axes, keepdims=keep)


def _total(name: str, x: Array, axes: Any = None, keep: bool = False, *, dtype: torch.dtype) -> Any:
    return _reduced(name, cast(x, dtype), axes, keep)


def _extreme_and_place(name: str, x: Array, axis: int, keep: bool) -> tuple[Any, Any]:
    return _reduced(name, x, axis, keep), _reduced(f"arg{name}", x, axis, keep)


lowers("sum.dim_IntList")(partial(_total, "sum"))
lowers("mean mean.dim")(partial(_total, "mean"))
for _name in ("max", "min"):
    lowers(f"{_name} a{_name}")(partial(_reduced, _name))
    lowers(f"arg{_name}")(partial(_reduced, f"arg{_name}"))
    lowers(f"{_name}.dim")(partial(_extreme_and_place, _name))


@lowers("any any.dim any.dims", when=lambda x, axes=None, *_: axes != [])
def _any(x: Array, axes: Any = None, keep: bool = False) -> Any:
    return lib.greater(_reduced("sum", cast(x, bool), axes, keep), 0)


@lowers("var_mean.correction")
def _variance_and_mean(x: Array, axes: Any, correction: float | None, keepdim: bool) -> tuple[Any, Any]:
    x = cast(x, "f32")
    mean = _reduced("mean", x, axes, True)
    squares = _reduced("sum", lib.square(lib.subtract(x, mean)), axes, keepdim)
    freedom = x.size // max(mean.size, 1) - (1 if correction is None else correction)
    return lib.divide(squares, max(freedom, 0)), mean.reshape(squares.shape)


lowers("var.correction")(lambda *given, **named: _variance_and_mean(*given, **named)[0])


@lowers("cumsum", when=lambda x, axis, dtype: x.ndim and dtype != torch.bool)
def _cumsum(x: Any, axis: int, dtype: torch.dtype) -> Any:
    """Each pass doubles the run of elements that a place has summed."""
    x = cast(cast(x, dtype), "f32" if dtype.is_floating_point else dtype)
    for level in range(max(x.shape[axis] - 1, 0).bit_length()):
        done, rest, earlier = (along(x, axis, part) for part in _parts(2**level))
        x = lib.concat([done, lib.add(rest, earlier)], axis)
    return x


def _parts(reach: int) -> tuple[slice, ...]:
    return slice(reach), slice(reach, None), slice(-reach)
