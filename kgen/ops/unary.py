"""Functions of one element, and their gradients."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import pi, sqrt
from typing import Any

import numpy as np

from kgen.ir.dtype import DType
from kgen.ir.interpret import HostArray, erf
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Point, Stage
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Const, Value, apply, where
from kgen.ops.activation import ACTIVATIONS, Function, logistic, sigmoid
from kgen.ops.checks import FLOATS, require_dtype
from kgen.ops.elements import NUMBERS, each_element, function_name, wrapped
from kgen.ops.rows import like, require_shape

_CUBIC = 0.044715
_SOFTPLUS_IS_LINEAR = 20  # from here on, to float32's precision


def _builtin(name: str) -> Callable[[Value], Value]:
    return lambda x: apply(name, x)


_exp, _sin, _cos, _sqrt, _rsqrt = map(_builtin, ("exp", "sin", "cos", "sqrt", "rsqrt"))


def _sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, Const(x.dtype, 0)))


def _staircase(formula: Callable[[Value], Value], reference: Callable[[HostArray], HostArray]) -> Function:
    return Function(
        lambda x: formula(x) if x.dtype.is_float else x,
        lambda dy, x: Const(DType.F32, 0),
        lambda x: reference(x.astype(np.float64)),
        np.zeros_like,
        is_exact=True,
    )


def _tanh_gate(x: Value) -> Value:
    """(1 + tanh) / 2 as a sigmoid. That doesn't cancel, and some drivers' tanh never quite reaches -1."""
    return sigmoid(sqrt(8 / pi) * (x + _CUBIC * x * x * x))


def _gelu_tanh_gradient(dy: Value, x: Value) -> Value:
    gate = _tanh_gate(x)
    return dy * (gate + x * gate * (1 - gate) * sqrt(8 / pi) * (1 + 3 * _CUBIC * x * x))


def _gelu_tanh(x: HostArray) -> HostArray:
    return np.asarray(x * (1 + np.tanh(sqrt(2 / pi) * (x + _CUBIC * x**3))) / 2)


FUNCTIONS = {
    **ACTIVATIONS,
    "gelu_tanh": Function(
        lambda x: x * _tanh_gate(x),
        _gelu_tanh_gradient,
        _gelu_tanh,
        lambda x: _gelu_tanh(x + 1e-20j).imag * 1e20,  # a complex step, which is exact to rounding
    ),
    "softplus": Function(
        lambda x: where(x > _SOFTPLUS_IS_LINEAR, x, apply("log1p", _exp(x))),
        lambda dy, x: dy * sigmoid(x),
        lambda x: np.logaddexp(0, x),
        logistic,
    ),
    "negative": Function(lambda x: -x, lambda dy, x: -dy, np.negative, lambda x: -np.ones_like(x), is_exact=True),
    "abs": Function(_builtin("abs"), lambda dy, x: dy * _sign(x), np.abs, np.sign, is_exact=True),
    "sign": Function(_sign, lambda dy, x: Const(DType.F32, 0), np.sign, np.zeros_like, is_exact=True),
    "square": Function(lambda x: x * x, lambda dy, x: dy * (2 * x), np.square, lambda x: 2 * x, is_exact=True),
    "floor": _staircase(_builtin("floor"), np.floor),
    "ceil": _staircase(lambda x: -apply("floor", -x), np.ceil),
    "round": _staircase(_builtin("rint"), np.rint),
    "reciprocal": Function(
        lambda x: 1 / x,
        lambda dy, x: -dy * ((1 / x) * (1 / x)),
        np.reciprocal,
        lambda x: -(x**-2),
        needs_positive=True,
    ),
    "sqrt": Function(_sqrt, lambda dy, x: dy / (2 * _sqrt(x)), np.sqrt, lambda x: x**-0.5 / 2, needs_positive=True),
    "rsqrt": Function(
        _rsqrt,
        lambda dy, x: -0.5 * dy * (_rsqrt(x) * _rsqrt(x) * _rsqrt(x)),
        lambda x: x**-0.5,
        lambda x: -(x**-1.5) / 2,
        needs_positive=True,
    ),
    "exp": Function(_exp, lambda dy, x: dy * _exp(x), np.exp, np.exp),
    "expm1": Function(_builtin("expm1"), lambda dy, x: dy * _exp(x), np.expm1, np.exp),
    "log": Function(_builtin("log"), lambda dy, x: dy / x, np.log, np.reciprocal, needs_positive=True),
    "log1p": Function(
        _builtin("log1p"), lambda dy, x: dy / (1 + x), np.log1p, lambda x: 1 / (1 + x), needs_positive=True
    ),
    "sin": Function(_sin, lambda dy, x: dy * _cos(x), np.sin, np.cos),
    "cos": Function(_cos, lambda dy, x: -dy * _sin(x), np.cos, lambda x: -np.sin(x)),
    "erf": Function(
        _builtin("erf"),
        lambda dy, x: dy * (2 / sqrt(pi)) * _exp(-x * x),
        erf,
        lambda x: 2 / sqrt(pi) * np.exp(-(x**2)),
    ),
}


@dataclass(frozen=True, kw_only=True)
class _OfOneElement(Op):
    x: Tensor
    function: str = "identity"

    @property
    def entry(self) -> Function:
        return FUNCTIONS[function_name(self.name, self.function, FUNCTIONS)]

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        return np.abs(noise) + 1 if name == "x" and self.entry.needs_positive else noise

    @property
    def is_exact(self) -> bool:
        return self.entry.is_exact


@dataclass(frozen=True, kw_only=True)
class Unary(_OfOneElement):
    """out = function(x). Integers give float32, unless the function keeps them whole."""

    name = "unary"
    out: Tensor = RESULT

    @property
    def result_type(self) -> DType:
        return self.x.dtype if self.x.dtype.is_float or self.entry.is_exact else DType.F32

    def results(self) -> dict[str, Tensor]:
        if self.entry is not FUNCTIONS["identity"]:
            require_dtype(self.function, NUMBERS, self.x)
        return {"out": replace(like(self.x), dtype=self.result_type)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point) -> Store:
            value = self.entry.formula(self.x.load(*at).cast(self.result_type.compute))
            return self.out.store(*at, value=wrapped(value, self.result_type))

        return {"direct": [each_element(self.out, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"out": self.entry.reference(data["x"].astype(np.float64) if self.result_type.is_float else data["x"])}


@dataclass(frozen=True, kw_only=True)
class UnaryBackward(_OfOneElement):
    """dx = dy * function'(x)"""

    name = "unary_backward"
    dy: Tensor
    dx: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        call = f"{function_name(self.name, self.function, FUNCTIONS)}_backward"
        require_dtype(call, FLOATS, self.dy, self.x)
        require_shape(call, self.x.shape, "an array of x's shape", self.dy)
        return {"dx": like(self.x)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point) -> Store:
            return self.dx.store(*at, value=self.entry.gradient(self.dy.load(*at), self.x.load(*at)))

        return {"direct": [each_element(self.dx, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"dx": data["dy"] * self.entry.slope(data["x"])}
