"""Evenly spaced numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.errors import ShapeError
from kgen.ir.dtype import DType
from kgen.ir.index import Size
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Point, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Scalar, from_index
from kgen.ops.looking_up import whole_shape


@dataclass(frozen=True, kw_only=True)
class Arange(Op):
    """out[i] = start + step * i, in float32, or in int64 if `integer`"""

    name = "arange"
    shape: tuple[Size, ...]
    out: Tensor = RESULT
    integer: bool = False

    @property
    def dtype(self) -> DType:
        return DType.F32  # the text form's type is that of the inputs, and there are none

    @property
    def shape_attributes(self) -> dict[str, tuple[Size, ...]]:
        return {"shape": self.shape}

    @property
    def _register(self) -> DType:
        return DType.S64 if self.integer else DType.F32

    def results(self) -> dict[str, Tensor]:
        self.settle("shape", whole_shape(self.name, "shape", self.shape))
        if len(self.shape) != 1:
            raise ShapeError(f"arange: shape={self.shape} must have one axis")
        return {"out": Tensor.dense(self.shape, self._register)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point) -> Store:
            start, step = (Scalar(self._register, name) for name in ("start", "spacing"))
            return self.out.store(*at, value=start + step * from_index(at[0], self._register))

        return {"direct": [Sweep.map(self.shape, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"out": data["start"] + data["spacing"] * np.arange(int(self.shape[0]), dtype=np.float64)}

    def example_scalars(self) -> dict[str, float]:
        return {"start": -3, "spacing": 2} if self.integer else {"start": -0.5, "spacing": 2.0**-20}
