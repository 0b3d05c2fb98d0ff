"""Arithmetic, comparisons and select. Operands broadcast, and a Python number is a kernel argument."""

from numbers import Integral, Real
from typing import Any, Protocol, Unpack

from kgen.api.dispatch import Options, call, named_outputs
from kgen.api.naming import named
from kgen.ir.op import Op
from kgen.ops.binary import Binary, BinaryBackward
from kgen.ops.where import Where, WhereBackward

__all__ = [
    "add",
    "add_backward",
    "divide",
    "divide_backward",
    "equal",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "logical_and",
    "logical_or",
    "maximum",
    "maximum_backward",
    "minimum",
    "minimum_backward",
    "multiply",
    "multiply_backward",
    "not_equal",
    "power",
    "power_backward",
    "subtract",
    "subtract_backward",
    "swiglu",
    "swiglu_backward",
    "where",
    "where_backward",
]


class _Forward(Protocol):
    def __call__(self, a: Any, b: Any, *, out: Any = None, **options: Unpack[Options]) -> Any: ...


class _Backward(Protocol):
    def __call__(
        self, dy: Any, a: Any, b: Any, *, wrt: str = "ab", out: Any = None, **options: Unpack[Options]
    ) -> tuple[Any, ...]: ...


def _run(
    op: type[Op], inputs: dict[str, Any], outputs: dict[str, Any], attributes: dict[str, Any], options: Options
) -> tuple[Any, ...]:
    """Numbers among the operands `a` and `b` travel as scalars."""
    scalars = {name: inputs.pop(name) for name in "ab" if isinstance(inputs[name], Real | None)}
    if scalars:
        attributes = {**attributes, "integer": all(isinstance(value, Integral) for value in scalars.values())}
    return tuple(call(op, inputs, outputs, attributes, scalars, options))


def where(condition: Any, a: Any, b: Any, *, out: Any = None, **options: Unpack[Options]) -> Any:
    """`a` where the bool array `condition` holds, and `b` elsewhere."""
    return _run(Where, {"a": a, "b": b, "condition": condition}, {"out": out}, {}, options)[0]


def where_backward(
    dy: Any, condition: Any, a: Any, b: Any, *, wrt: str = "ab", out: Any = None, **options: Unpack[Options]
) -> tuple[Any, ...]:
    """`da, db` for `where(condition, a, b)`, as `add_backward` gives them."""
    inputs = {"dy": dy, "a": a, "b": b, "condition": condition}
    return _run(WhereBackward, inputs, named_outputs("where_backward", ("da", "db"), out), {"wrt": wrt}, options)


def _forward(function: str, meaning: str) -> _Forward:
    @named(function, f"`{meaning}`. The operands broadcast, and one may be a number.")
    def forward(a: Any, b: Any, *, out: Any = None, **options: Unpack[Options]) -> Any:
        return _run(Binary, {"a": a, "b": b}, {"out": out}, {"function": function}, options)[0]

    return forward


def _with_gradient(function: str, meaning: str) -> tuple[_Forward, _Backward]:
    name = f"{function}_backward"

    @named(name, f"`da, db` for `{meaning}`, in the operands' shapes. Only float arrays in `wrt` get one; others None.")
    def backward(
        dy: Any, a: Any, b: Any, *, wrt: str = "ab", out: Any = None, **options: Unpack[Options]
    ) -> tuple[Any, ...]:
        outputs, attributes = named_outputs(name, ("da", "db"), out), {"function": function, "wrt": wrt}
        return _run(BinaryBackward, {"dy": dy, "a": a, "b": b}, outputs, attributes, options)

    return _forward(function, meaning), backward


add, add_backward = _with_gradient("add", "a + b")
subtract, subtract_backward = _with_gradient("subtract", "a - b")
multiply, multiply_backward = _with_gradient("multiply", "a * b")
divide, divide_backward = _with_gradient("divide", "a / b")
power, power_backward = _with_gradient("power", "a ** b")
maximum, maximum_backward = _with_gradient("maximum", "max(a, b)")
minimum, minimum_backward = _with_gradient("minimum", "min(a, b)")
swiglu, swiglu_backward = _with_gradient("swiglu", "silu(a) * b")
equal = _forward("equal", "a == b")
not_equal = _forward("not_equal", "a != b")
less = _forward("less", "a < b")
less_equal = _forward("less_equal", "a <= b")
greater = _forward("greater", "a > b")
greater_equal = _forward("greater_equal", "a >= b")
logical_and = _forward("logical_and", "a and b")
logical_or = _forward("logical_or", "a or b")
