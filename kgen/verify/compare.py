"""The comparison itself, as an op, so that results needn't leave the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from kgen.ir.dtype import DType
from kgen.ir.index import runtime_extent
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Point, Row, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Scalar, apply, where
from kgen.runtime.array import Array
from kgen.runtime.executable import Executable
from kgen.runtime.fallback import Resilient, simpler_plans
from kgen.runtime.stream import Stream
from kgen.verify.cases import GUARD, Expected


@dataclass(frozen=True, kw_only=True)
class Compare(Op):
    """counts[i] = the number of j at which got[i, j] is not within tolerance of expected[i, j]"""

    name = "compare"
    got: Tensor
    expected: Tensor
    counts: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        return {"counts": Tensor.dense(self.got.shape[:1], DType.S32)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point, row: Row) -> Store:
            got, expected = self.got.load(*at, *row.position), self.expected.load(*at, *row.position)
            passes = apply("eq", got, expected)
            if expected.dtype.is_float:
                allowed = Scalar(DType.F32, "absolute") + Scalar(DType.F32, "relative") * apply("abs", expected)
                passes |= (apply("abs", got - expected) <= allowed) & (allowed < np.inf)
            return self.counts.store(*at, value=row.sums(where(passes, 0, 1))[0])

        return {"direct": [Sweep.reduce(self.got.shape[:1], self.got.shape[1:], formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"counts": failing(data["got"], data["expected"], data["absolute"], data["relative"]).sum(axis=1)}

    def example_scalars(self) -> dict[str, float]:
        return {"absolute": 0.5, "relative": 0.25}


def failing(got: HostArray, expected: HostArray, absolute: float, relative: float) -> HostArray:
    return np.asarray(~np.isclose(got.astype(np.float64), expected.astype(np.float64), relative, absolute))


def count_mismatches(got: Array, wanted: Array, expected: Expected) -> int:
    stream, rows = got.stream, got.size // GUARD
    counts = Array.empty(stream, Tensor.dense((rows,), DType.S32))
    counts.fill_bytes(1)  # a comparison that never ran must not pass
    scalars = {"absolute": expected.absolute, "relative": expected.relative, "extent_rows": rows}
    _comparer(stream, got.tensor.dtype, wanted.tensor.dtype).run(
        stream, {"got": got, "expected": wanted, "counts": counts}, scalars, [counts]
    )
    return int(counts.numpy().sum())


@lru_cache(maxsize=32)
def _comparer(stream: Stream, *dtypes: DType) -> Executable:
    """The length is a run-time extent, so one build serves every problem."""
    got, expected = (Tensor.dense((runtime_extent("extent_rows", 2**28), GUARD), dtype) for dtype in dtypes)
    op = Compare(got=got, expected=expected)
    return Resilient(op, stream, simpler_plans(op, stream.device.target))
