"""A copy into another layout or element type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.ir.dtype import DType
from kgen.ir.index import Size
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT
from kgen.ir.stage import Point, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ops.conversion import converted
from kgen.ops.flattening import Step, Walk
from kgen.ops.wish import GrantsWishes


@dataclass(frozen=True, kw_only=True)
class Reorder(GrantsWishes):
    """out = x, rounded to the nearest value of out's type. Integers saturate, and padding is zeroed."""

    name = "reorder"
    writes_padding = True
    x: Tensor
    out: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        return {"out": Tensor.dense(self.x.shape, self.x.dtype)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        """Each block of either layout is an axis of its own, so a schedule can follow either's memory."""
        steps = tuple(Step(axis, extent) for axis in range(self.x.rank) for extent in self._digits(axis))

        def copy(places: Point) -> Store:
            at = Walk(self.x.shape, steps).at(places)
            return self.out.store(*at, value=converted(self.x.load(*at, outside=0), self.out.dtype))

        return {"direct": [Sweep.map([step.extent for step in steps], copy)]}

    def _digits(self, axis: int) -> list[Size]:
        theirs, own = self.x.layout, self.out.layout
        same_size = theirs.padded_shape[axis] == own.padded_shape[axis]
        finer = max([own, theirs] if same_size else [own], key=lambda layout: len(layout.digits[axis]))
        return [digit.extent for digit in finer.digits[axis]]

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"out": data["x"] != 0 if self.out.dtype is DType.BOOL else data["x"].astype(np.float64)}

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        return noise * 100 if self.x.dtype.is_float and not (whole or self.out.dtype.is_float) else noise

    def example_range(self, name: str, whole: bool) -> tuple[int, int] | None:
        if whole or self.x.dtype.numpy.kind not in "iu":
            return None
        limits = np.iinfo(self.x.dtype.numpy)
        return max(limits.min, -1000), min(limits.max, 1000) + 1

    @property
    def is_exact(self) -> bool:
        return True

    @property
    def converts(self) -> bool:
        return True
