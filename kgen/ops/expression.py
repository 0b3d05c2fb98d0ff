"""Custom epilogues: a Python expression of `x`, read by `ast` and never executed."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from kgen.errors import ArgumentError, unknown
from kgen.ir.dtype import DType
from kgen.ir.interpret import FUNCTIONS, HostArray
from kgen.ir.value import Const, Value, apply, where
from kgen.ops.activation import ACTIVATIONS

_MAX_LENGTH = 256
_MAX_DEPTH = 64  # the code generator recurses through the expression
_PRIMITIVES = ("abs", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "erf", "sin", "cos")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
}
_COMPARISONS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_ARITY = {"min": 2, "max": 2}
_IN_KERNELS: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in _PRIMITIVES},
    **{name: function.formula for name, function in ACTIVATIONS.items()},
    "min": lambda a, b: where((a < b) | apply("ne", a, a), a, b),
    "max": lambda a, b: where((a > b) | apply("ne", a, a), a, b),
    "where": where,
}
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: FUNCTIONS[name] for name in _PRIMITIVES},
    **{name: function.reference for name, function in ACTIVATIONS.items()},
    "min": np.minimum,
    "max": np.maximum,
    "where": np.where,
}
_TYPICAL_SUMS = np.linspace(-6, 6, 1200)  # those of the test data


@dataclass(frozen=True)
class Expression:
    tree: ast.expr
    is_exact = False

    @property
    def text(self) -> str:
        return ast.unparse(self.tree).replace(" ", "")

    def formula(self, x: Value) -> Value:
        value: Value = _evaluated(self.tree, x, partial(Const, DType.F32), _IN_KERNELS)
        return value

    def reference(self, x: HostArray) -> HostArray:
        with np.errstate(all="ignore"):
            return np.array(np.broadcast_to(_evaluated(self.tree, x, np.float64, _IN_NUMPY), np.shape(x)))

    @cached_property
    def gain(self) -> float:
        """By how much it magnifies the rounding error of a sum."""
        with np.errstate(all="ignore"):
            results = self.reference(_TYPICAL_SUMS)
            slopes = np.abs(np.diff(results) / np.diff(_TYPICAL_SUMS))
        return float(slopes[np.isfinite(slopes)].max(initial=1))


@lru_cache(maxsize=256)
def parse_expression(text: str) -> Expression:
    if len(text) > _MAX_LENGTH:
        raise ArgumentError(f"an activation has at most {_MAX_LENGTH} characters, but this one has {len(text)}")
    try:
        expression = Expression(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ArgumentError(f"the activation {text!r} is not an expression; write one such as x*sigmoid(2*x)") from None
    if _depth(expression.tree) > _MAX_DEPTH:
        raise ArgumentError(f"an activation's operations may be nested at most {_MAX_DEPTH} deep; simplify it")
    expression.reference(np.zeros(1))
    return expression if len(expression.text) <= _MAX_LENGTH else parse_expression(expression.text)


def _depth(node: ast.AST) -> int:
    return max((1 + _depth(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)), default=0)


def _evaluated(tree: ast.expr, x: Any, number: Callable[[float], Any], functions: Mapping[str, Any]) -> Any:
    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name("x"):
                return x
            case ast.Constant(bool()):
                pass  # a problem's text is in lower case, so it couldn't be read back
            case ast.Constant(int() | float() as given) if abs(given) <= float(np.finfo(np.float32).max):
                return number(float(np.float32(given)))
            case ast.UnaryOp(kind, operand) if type(kind) in _OPERATORS:
                return _OPERATORS[type(kind)](value(operand))
            case ast.BinOp(left, kind, right) if type(kind) in _OPERATORS:
                return _OPERATORS[type(kind)](value(left), value(right))
            case ast.Call(ast.Name("where"), [ast.Compare(left, [kind], [right]), chosen, otherwise], []):
                if type(kind) in _COMPARISONS:
                    test = _COMPARISONS[type(kind)](value(left), value(right))
                    return functions["where"](test, value(chosen), value(otherwise))
            case ast.Call(ast.Name(name), arguments, []) if name != "where":
                if name not in functions:
                    raise ArgumentError(f"the activation has an {unknown('function', name, functions)}")
                if len(arguments) == _ARITY.get(name, 1):
                    return functions[name](*map(value, arguments))
        raise ArgumentError(
            f"an activation can't have {ast.unparse(node)!r}; use x, float32 numbers, + - * /, min(a, b), max(a, b), "
            "where(a < b, c, d) and functions of one value such as exp(x)"
        )

    return value(tree)
