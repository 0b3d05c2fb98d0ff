"""Functions of two elements, each as IR expressions and as float64 references."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kgen.ir.dtype import DType
from kgen.ir.interpret import HostArray
from kgen.ir.value import Value, apply, where
from kgen.ops.activation import ACTIVATIONS


@dataclass(frozen=True)
class Operator:
    """`gradients` takes dy, a and b, and `slopes` are the reference's two derivatives.

    `kind` says what integers give: integers, float32, a refusal, or, like floats, a truth.
    """

    kind: Literal["whole", "real", "floats only", "truth"]
    formula: Callable[[Value, Value], Value]
    reference: Callable[[HostArray, HostArray], HostArray]
    gradients: Callable[[Value, Value, Value], tuple[Value, Value]] | None = None
    slopes: Callable[[HostArray, HostArray], tuple[Any, Any]] | None = None
    positive: str = ""  # the operand whose test data must keep away from zero


def _extreme(beats: Callable[[Any, Any], Any], reference: Callable[[HostArray, HostArray], HostArray]) -> Operator:
    """A NaN wins, and a tie splits the gradient."""

    def gradients(dy: Value, a: Value, b: Value) -> tuple[Value, Value]:
        share = where(apply("eq", a, b), 0.5 * dy, dy)
        return where(beats(b, a), 0, share), where(beats(a, b), 0, share)

    return Operator(
        "whole",
        lambda a, b: where(beats(a, b) | apply("ne", a, a) if a.dtype.is_float else beats(a, b), a, b),
        reference,
        gradients,
        lambda a, b: (beats(a, b) + (a == b) / 2, beats(b, a) + (a == b) / 2),
    )


def _power_gradients(dy: Value, a: Value, b: Value) -> tuple[Value, Value]:
    by_base = where(apply("eq", b, 0), 0, dy * (b * apply("pow", a, b - 1)))
    return by_base, dy * where(apply("eq", a, 0) & (b >= 0), 0, apply("pow", a, b) * apply("log", a))


_SILU = ACTIVATIONS["silu"]
OPERATORS = {
    "add": Operator("whole", operator.add, np.add, lambda dy, a, b: (dy, dy), lambda a, b: (1, 1)),
    "subtract": Operator("whole", operator.sub, np.subtract, lambda dy, a, b: (dy, -dy), lambda a, b: (1, -1)),
    "multiply": Operator("whole", operator.mul, np.multiply, lambda dy, a, b: (dy * b, dy * a), lambda a, b: (b, a)),
    "divide": Operator(
        "real",
        operator.truediv,
        np.divide,
        lambda dy, a, b: (dy / b, -dy * (a / b / b)),
        lambda a, b: (1 / b, -a / b**2),
        positive="b",
    ),
    "power": Operator(
        "floats only",
        lambda a, b: apply("pow", a, b),
        np.power,
        _power_gradients,
        lambda a, b: (b * a**b / a, a**b * np.log(a)),
        positive="a",
    ),
    "maximum": _extreme(operator.gt, np.maximum),
    "minimum": _extreme(operator.lt, np.minimum),
    "swiglu": Operator(
        "floats only",
        lambda a, b: _SILU.formula(a) * b,
        lambda a, b: _SILU.reference(a) * b,
        lambda dy, a, b: (_SILU.gradient(dy * b, a), dy * _SILU.formula(a)),
        lambda a, b: (_SILU.slope(a) * b, _SILU.reference(a)),
    ),
    "equal": Operator("truth", lambda a, b: apply("eq", a, b), np.equal),
    "not_equal": Operator("truth", lambda a, b: apply("ne", a, b), np.not_equal),
    "less": Operator("truth", operator.lt, np.less),
    "less_equal": Operator("truth", operator.le, np.less_equal),
    "greater": Operator("truth", operator.gt, np.greater),
    "greater_equal": Operator("truth", operator.ge, np.greater_equal),
    "logical_and": Operator("truth", lambda a, b: a.cast(DType.BOOL) & b.cast(DType.BOOL), np.logical_and),
    "logical_or": Operator("truth", lambda a, b: a.cast(DType.BOOL) | b.cast(DType.BOOL), np.logical_or),
}
