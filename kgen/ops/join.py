"""Two arrays, one after the other along an axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.errors import ShapeError
from kgen.ir.index import as_size
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Layout
from kgen.ir.op import RESULT
from kgen.ir.stage import Point, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import where
from kgen.ops.conversion import converted
from kgen.ops.elements import promoted
from kgen.ops.wish import GrantsWishes


@dataclass(frozen=True, kw_only=True)
class Join(GrantsWishes):
    """out = a, followed along `axis` by b. As one formula, it can be fused into whatever reads it."""

    name = "join"
    a: Tensor
    b: Tensor
    out: Tensor = RESULT
    axis: int = 0

    def results(self) -> dict[str, Tensor]:
        a, b, axis = self.a, self.b, self.axis
        if axis not in range(a.rank) or (a.rank, a.shape[:axis], a.shape[axis + 1 :]) != (
            b.rank,
            b.shape[:axis],
            b.shape[axis + 1 :],
        ):
            raise ShapeError(f"join: shapes {a.shape} and {b.shape} must have axis {axis}, and differ only along it")
        shape = (*a.shape[:axis], as_size(a.shape[axis] + b.shape[axis]), *a.shape[axis + 1 :])
        return {"out": Tensor(promoted([a, b]), Layout.dense(shape, None if a.layout.may_repeat else a.layout.order))}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        axis, dtype = self.axis, self.out.dtype

        def formula(at: Point) -> Store:
            beyond = at[axis] - self.a.shape[axis]
            loads = self.a.load(*at, outside=0), self.b.load(*at[:axis], beyond, *at[axis + 1 :], outside=0)
            first, second = (converted(load, dtype).cast(dtype.compute) for load in loads)
            return self.out.store(*at, value=where(beyond < 0, first, second))

        return {"direct": [Sweep.map(self.out.shape, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"out": np.concatenate([data["a"], data["b"]], self.axis)}

    @property
    def is_exact(self) -> bool:
        return True
