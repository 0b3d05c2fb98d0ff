"""Softmax and log-softmax, forward and backward."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from kgen.ir.dtype import DType
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Point, Row, Stage
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Const, Value, apply, where
from kgen.ops.checks import FLOATS, require_dtype
from kgen.ops.rows import Rows, like, require_shape

Measure: TypeAlias = Callable[[Value, Row], tuple[Value, Value]]
_LONG_ROW = 2**15  # elements, from which reading a row once more costs more than rescaling a running sum


def _in_two_passes(x: Value, row: Row) -> tuple[Value, Value]:
    """A row's peak, and the sum of exp(x - peak)."""
    peak = row.fold(x, -math.inf, lambda mine, theirs: where(mine < theirs, theirs, mine))
    return peak, row.sums(apply("exp", x - peak))[0]


def _in_one_pass(x: Value, row: Row) -> tuple[Value, Value]:
    """The same, by rescaling the sum whenever the peak rises."""

    def combine(mine: Sequence[Value], theirs: Sequence[Value]) -> list[Value]:
        rises = mine[0] < theirs[0]
        ratio = apply("exp", where(apply("eq", mine[0], theirs[0]), 0, -apply("abs", mine[0] - theirs[0])))
        total = where(rises, mine[1] * ratio + theirs[1], theirs[1] * ratio + mine[1])
        return [where(rises, theirs[0], mine[0]), total]

    peak, total = row.reduce([x, Const(DType.F32, 1)], [-math.inf, 0], combine)
    return peak, total + (peak - peak)  # an infinite peak makes the whole row NaN


def measures(rows: Rows, long_row: int = _LONG_ROW) -> dict[str, Measure]:
    """The two ways by the names of their lowerings, the likely better one first."""
    ways = [("direct", _in_two_passes), ("online", _in_one_pass)]
    return dict(ways[::-1] if rows.longest > long_row else ways)


def log_probabilities(x: HostArray, axes: tuple[int, ...]) -> HostArray:
    lowered = x - x.max(axes, keepdims=True, initial=-np.inf)
    return np.asarray(lowered - np.log(np.exp(lowered).sum(axes, keepdims=True)))


@dataclass(frozen=True, kw_only=True)
class _AlongAxis(Op):
    axis: int | Sequence[int] = -1
    log: bool = False

    def _settle_axis(self, tensor: Tensor) -> None:
        axes = Rows.of(self.name, tensor, self.axis).axes
        self.settle("axis", -1 if axes == (tensor.rank - 1,) else axes)

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.name, next(iter(self.tensors.values())), self.axis)

    @property
    def depth(self) -> int:
        return self.rows.longest


@dataclass(frozen=True, kw_only=True)
class Softmax(_AlongAxis):
    """out = exp(x) / sum over `axis` of exp(x), or with `log` its logarithm"""

    name = "softmax"
    x: Tensor
    out: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        require_dtype(self.name, FLOATS, self.x)
        self._settle_axis(self.x)
        return {"out": like(self.x)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(measure: Measure, at: Point, row: Row) -> Store:
            x = self.x.load(*at)
            peak, total = measure(x, row)
            value = x - peak - apply("log", total) if self.log else apply("exp", x - peak) * (1 / total)
            return self.out.store(*at, value=value)

        return {name: [self.rows.sweep(partial(formula, measure))] for name, measure in measures(self.rows).items()}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        logs = log_probabilities(data["x"], self.rows.axes)
        return {"out": logs if self.log else np.exp(logs)}


@dataclass(frozen=True, kw_only=True)
class SoftmaxBackward(_AlongAxis):
    """dx = y * (dy - sum of dy * y), or with `log` dy - exp(y) * sum of dy, from the forward result y"""

    name = "softmax_backward"
    dy: Tensor
    y: Tensor
    dx: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        require_dtype(self.name, FLOATS, self.dy, self.y)
        require_shape(self.name, self.dy.shape, "the shape of dy", self.y)
        self._settle_axis(self.y)
        return {"dx": like(self.y)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point, row: Row) -> Store:
            dy, y = self.dy.load(*at), self.y.load(*at)
            dx = dy - apply("exp", y) * row.sums(dy)[0] if self.log else y * (dy - row.sums(dy * y)[0])
            return self.dx.store(*at, value=dx)

        return {"direct": [self.rows.sweep(formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        dy, y = data["dy"], data["y"]
        total = (dy if self.log else dy * y).sum(self.rows.axes, keepdims=True)
        return {"dx": dy - np.exp(y) * total if self.log else y * (dy - total)}

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        """Probabilities this large don't add up to 1, but they make every result of order one."""
        if name == "dy":
            return np.asarray(noise / self.depth ** (0.5 if self.log else 0.25))
        return -abs(noise) if self.log else abs(noise) / (2 * self.depth**0.25)
