"""Gather, scatter and scatter-add along an axis, as PyTorch's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from kgen.errors import ArgumentError, ShapeError
from kgen.ir.index import Size, upper
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT
from kgen.ir.stage import Point, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import lookup
from kgen.ops.checks import FLOATS, require_dtype, require_same_dtype
from kgen.ops.elements import NUMBERS, each_element
from kgen.ops.indexed import INDEX_TYPES
from kgen.ops.looking_up import Accumulating, LookingUp, whole_shape
from kgen.ops.rows import Rows, like, require_shape
from kgen.ops.scattering import Scattering


@dataclass(frozen=True, kw_only=True)
class _AlongAxis(LookingUp):
    axis: int = 0

    @property
    def rivals(self) -> Size:
        return self.index.shape[self.axis]

    def _check(self, shape: Sequence[Size]) -> None:
        """`shape` is that of the array which the indices point into."""
        require_dtype(self.name, INDEX_TYPES, self.index)
        if not isinstance(self.axis, Integral):
            raise ArgumentError(f"{self.name}: axis={self.axis!r} must be one whole number")
        self.settle("axis", Rows.of(self.name, self.index, self.axis).axes[0])
        others = (axis for axis in range(len(shape)) if axis != self.axis)
        if len(shape) != self.index.rank or any(upper(self.index.shape[axis] - shape[axis]) > 0 for axis in others):
            raise ShapeError(
                f"{self.name}: index {self.index.shape} must have as many axes as x {tuple(shape)}, "
                f"and be no longer on any but axis {self.axis}"
            )

    def _target(self, at: Point) -> Point:
        return (*at[: self.axis], lookup(self.index.load(*at), self.extent), *at[self.axis + 1 :])

    def _host_targets(self, index: HostArray) -> tuple[HostArray, ...]:
        own = np.ix_(*map(range, index.shape))
        return (*own[: self.axis], index, *own[self.axis + 1 :])

    def _scattering(self, out: Tensor, base: Tensor | None, terms: Tensor) -> dict[str, Sequence[Stage]]:
        scattering = Scattering(out, base, self.index.shape, 0, self._target, lambda item, _: terms.load(*item))
        return scattering.lowerings(self.deterministic)


@dataclass(frozen=True, kw_only=True)
class Gather(_AlongAxis):
    """out[i, j] = x[index[i, j], j], for axis 0 of two"""

    name = "gather"
    x: Tensor
    out: Tensor = RESULT

    @property
    def extent(self) -> Size:
        return self.x.shape[self.axis]

    def results(self) -> dict[str, Tensor]:
        self._check(self.x.shape)
        return {"out": replace(like(self.index), dtype=self.x.dtype)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point) -> Store:
            return self.out.store(*at, value=self.x.load(*self._target(at)))

        return {"direct": [each_element(self.out, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"out": data["x"][self._host_targets(data["index"])]}


@dataclass(frozen=True, kw_only=True)
class GatherBackward(_AlongAxis, Accumulating):
    """dx = 0; dx[index[i, j], j] += dy[i, j], for axis 0 of two"""

    name = "gather_backward"
    dy: Tensor
    x_shape: tuple[Size, ...]
    dx: Tensor = RESULT

    @property
    def extent(self) -> Size:
        return self.x_shape[self.axis]

    @property
    def shape_attributes(self) -> dict[str, tuple[Size, ...]]:
        return {"x_shape": self.x_shape}

    def results(self) -> dict[str, Tensor]:
        self.settle("x_shape", whole_shape(self.name, "x_shape", self.x_shape))
        self._check(self.x_shape)
        require_dtype(self.name, FLOATS, self.dy)
        require_shape(self.name, self.index.shape, "an array of index's shape", self.dy)
        return {"dx": Tensor.dense(self.x_shape, self.dy.dtype)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        return self._scattering(self.dx, None, self.dy)

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        dx = np.zeros([int(size) for size in self.x_shape])
        np.add.at(dx, self._host_targets(data["index"]), data["dy"])
        return {"dx": dx}


@dataclass(frozen=True, kw_only=True)
class ScatterAdd(_AlongAxis, Accumulating):
    """out = x; out[index[i, j], j] += source[i, j], for axis 0 of two"""

    name = "scatter_add"
    x: Tensor
    source: Tensor
    out: Tensor = RESULT

    @property
    def extent(self) -> Size:
        return self.x.shape[self.axis]

    def results(self) -> dict[str, Tensor]:
        self._check(self.x.shape)
        require_dtype(self.name, NUMBERS, self.x)
        require_same_dtype(self.name, self.x, self.source)
        require_shape(self.name, self.index.shape, "an array of index's shape", self.source)
        return {"out": like(self.x)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        return self._scattering(self.out, self.x, self.source)

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        out = data["x"].copy()
        np.add.at(out, self._host_targets(data["index"]), data["source"])
        return {"out": out}


@dataclass(frozen=True, kw_only=True)
class Scatter(_AlongAxis):
    """x[index[i, j], j] = source[i, j] in place, for axis 0 of two. Of items with one index, any may stay."""

    name = "scatter"
    source: Tensor
    x_shape: tuple[Size, ...]
    x: Tensor = RESULT

    @property
    def extent(self) -> Size:
        return self.x_shape[self.axis]

    @property
    def shape_attributes(self) -> dict[str, tuple[Size, ...]]:
        return {"x_shape": self.x_shape}

    @property
    def accumulates(self) -> bool:
        return True

    def results(self) -> dict[str, Tensor]:
        self.settle("x_shape", whole_shape(self.name, "x_shape", self.x_shape))
        self._check(self.x_shape)
        require_shape(self.name, self.index.shape, "an array of index's shape", self.source)
        if self.x is not RESULT:
            require_same_dtype(self.name, self.x, self.source)
        return {"x": Tensor.dense(self.x_shape, self.source.dtype)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point) -> Store:
            return self.x.store(*self._target(at), value=self.source.load(*at))

        return {"direct": [Sweep.map(self.index.shape, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        x = data["x"].copy()
        x[self._host_targets(data["index"])] = data["source"]
        return {"x": x}

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        """Only items that differ get different indices, so that there is one right result."""
        if name == "index":
            return noise.argsort(self.axis) % max(upper(self.extent), 1)
        must_collide = name == "source" and upper(self.rivals) > upper(self.extent)
        return np.broadcast_to(noise.take([0], self.axis), noise.shape) if must_collide else noise
