"""Sums, means, extremes and their positions, over any axes, and their gradients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from kgen.errors import ArgumentError, ShapeError, unknown
from kgen.ir.dtype import DType
from kgen.ir.index import Index, Size
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Layout
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Point, Row, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Value, apply, from_index, where
from kgen.ops.checks import FLOATS, require_dtype
from kgen.ops.rows import AxisChoice, Rows, like, require_shape

_SUMS = ("sum", "mean")


@dataclass(frozen=True, kw_only=True)
class _OverAxes(Op):
    kinds: ClassVar[tuple[str, ...]]
    kind: str = "sum"
    axis: AxisChoice = None
    keepdims: bool = False

    def _rows_of(self, x: Tensor) -> Rows:
        if self.kind not in self.kinds:
            raise ArgumentError(f"{self.name}: {unknown('kind', self.kind, self.kinds)}")
        rows = Rows.of(self.kind, x, self.axis)
        if rows.length == 0 and self.kind not in _SUMS:
            raise ShapeError(f"{self.kind}: x {x.shape} has no elements along axes {rows.axes}; pass at least one")
        self.settle("axis", rows.axes if rows.points else None)
        return rows

    def _reduced(self, rows: Rows, each: Sequence[Any], filler: int) -> tuple[Any, ...]:
        """A shape or coordinates, without the reduced axes or with `filler` in their place."""
        kept = (axis for axis in range(len(each)) if self.keepdims or axis not in rows.axes)
        return tuple(filler if axis in rows.axes else each[axis] for axis in kept)

    def _beats(self, challenger: Value, holder: Value) -> Value:
        """NaN beats every number."""
        wins = challenger > holder if self.kind.endswith("max") else challenger < holder
        return wins | apply("ne", challenger, challenger) if holder.dtype.is_float else wins

    def _worst(self, dtype: DType) -> float:
        limits = (-math.inf, math.inf) if dtype.is_float else (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
        return limits[self.kind.endswith("min")]

    def _extreme(self, x: Value, row: Row) -> Value:
        def combine(mine: Sequence[Value], theirs: Sequence[Value]) -> list[Value]:
            return [where(self._beats(theirs[0], mine[0]), theirs[0], mine[0])]

        return row.reduce([x], [self._worst(x.dtype)], combine)[0]


@dataclass(frozen=True, kw_only=True)
class Reduce(_OverAxes):
    """out = the `kind` of x over `axis`, by default over all axes. A position is the first, counted row-major."""

    name = "reduce"
    kinds = (*_SUMS, "max", "min", "argmax", "argmin")
    x: Tensor
    out: Tensor = RESULT

    @cached_property
    def rows(self) -> Rows:
        return self._rows_of(self.x)

    def results(self) -> dict[str, Tensor]:
        shape, dtype = self._reduced(self.rows, self.x.shape, 1), self.x.dtype
        require_dtype(self.kind, FLOATS if self.kind == "mean" else list(DType), self.x)
        is_whole = self.kind.startswith("arg") or (self.kind == "sum" and not dtype.is_float)
        return {"out": Tensor.dense(shape, DType.S64 if is_whole else dtype)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point, row: Row) -> Store:
            x = self.x.load(*at)
            x = x.cast(DType.S32) if x.dtype is DType.BOOL else x
            if self.kind in _SUMS:
                (total,) = row.sums(x if x.dtype.is_float else x.cast(DType.S64))
                value = total / self.rows.count if self.kind == "mean" else total
            else:
                value = self._position(x, row) if self.kind.startswith("arg") else self._extreme(x, row)
            return self.out.store(*self._reduced(self.rows, at, 0), value=value)

        return {"direct": [self.rows.sweep(formula)]}

    def _position(self, x: Value, row: Row) -> Value:
        def combine(mine: Sequence[Value], theirs: Sequence[Value]) -> list[Value]:
            wins, loses = self._beats(theirs[0], mine[0]), self._beats(mine[0], theirs[0])
            takes = where(wins ^ loses, wins, theirs[1] < mine[1])
            return [where(takes, new, old) for old, new in zip(mine, theirs, strict=True)]

        place = from_index(Layout.dense(self.rows.across.points).offset(row.position))
        return row.reduce([x, place], [self._worst(x.dtype), np.iinfo(place.dtype.numpy).max], combine)[1]

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        rows = self.rows
        flat = data["x"].transpose(rows.across.axes + rows.axes).reshape(*map(int, rows.points), int(rows.length))
        out = flat.sum(-1) / flat.shape[-1] if self.kind == "mean" else getattr(flat, self.kind)(-1)
        return {"out": np.reshape(out, [int(size) for size in self.out.shape])}

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        return noise / self.depth**0.5 if self.kind == "sum" and self.x.dtype.is_float and not whole else noise

    @property
    def depth(self) -> int:
        return self.rows.longest if self.kind in _SUMS else 1

    @property
    def is_exact(self) -> bool:
        return self.kind != "mean"

    @property
    def sums_are_exact(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class ReduceBackward(_OverAxes):
    """dx = dy, spread over the reduced axes of `x_shape`. A max or min needs `x`, and its ties share dy equally."""

    name = "reduce_backward"
    kinds = (*_SUMS, "max", "min")
    dy: Tensor
    x: Tensor | None = None
    dx: Tensor = RESULT
    x_shape: int | Sequence[int] = ()

    @cached_property
    def rows(self) -> Rows:
        given: Sequence[Any] = self.x_shape if isinstance(self.x_shape, tuple | list) else [self.x_shape]
        if not all(isinstance(size, Index) or (isinstance(size, Integral) and int(size) >= 0) for size in given):
            raise ShapeError(f"{self.name}: x_shape={self.x_shape!r} is not a shape; pass whole numbers such as (8, 3)")
        shape: list[Size] = [size if isinstance(size, Index) else int(size) for size in given]
        self.settle("x_shape", () if self.x else tuple(shape))
        return self._rows_of(self.x or Tensor.dense(shape, name="x"))

    @property
    def shape_attributes(self) -> dict[str, tuple[Size, ...]]:
        return {} if self.x else {"x_shape": self.rows.shape}

    def results(self) -> dict[str, Tensor]:
        reduced = self._reduced(self.rows, self.rows.shape, 1)
        require_dtype(self.name, FLOATS, self.dy, self.x)
        require_shape(self.name, reduced, f"the shape of the {self.kind}", self.dy)
        if not self.x and self.kind not in _SUMS:
            raise ArgumentError(f"{self.name}: the gradient of a {self.kind} depends on x; pass x")
        return {"dx": like(self.x) if self.x else Tensor.dense(self.rows.shape, self.dy.dtype)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def incoming(at: Point) -> Value:
            return self.dy.load(*self._reduced(self.rows, at, 0))

        def to_all(at: Point) -> Store:
            return self.dx.store(*at, value=incoming(at) / self.rows.count if self.kind == "mean" else incoming(at))

        def to_ties(at: Point, row: Row) -> Store:
            assert self.x
            ties = apply("eq", self.x.load(*at), self._extreme(self.x.load(*at), row)).cast(DType.F32)
            return self.dx.store(*at, value=incoming(at) / row.sums(ties)[0] * ties)

        return {"direct": [Sweep.map(self.rows.shape, to_all) if self.kind in _SUMS else self.rows.sweep(to_ties)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        axes, dy = self.rows.axes, data["dy"] if self.keepdims else np.expand_dims(data["dy"], self.rows.axes)
        if self.kind in _SUMS:
            takes = np.ones([int(size) for size in self.rows.shape])
        else:
            takes = data["x"] == getattr(data["x"], self.kind)(axes, keepdims=True)
        return {"dx": dy * takes / (1 if self.kind == "sum" else takes.sum(axes, keepdims=True))}
