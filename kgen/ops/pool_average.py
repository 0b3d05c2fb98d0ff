"""Average pooling and its gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.ir.index import ALWAYS, Index, Size, maximum, minimum
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT
from kgen.ir.stage import Point, Row, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Value, from_index
from kgen.ops.pool import Pool, PoolGradient
from kgen.ops.window import Padding, PerAxis, image_shape, shortest


class Average(Pool):
    count_include_pad: bool

    def divisor(self, output: Point) -> Value | int:
        """A window that lies wholly in the padding averages to zero."""
        if self.count_include_pad:
            return self.taps
        count, starts = ALWAYS, self.sliding.source(output[2:], [0] * len(output[2:]))
        for start, size, extent in zip(starts, self.sliding.size, self.x_shape[2:], strict=True):
            count *= maximum(minimum(start + size, extent) - maximum(start, 0), 1)
        return from_index(count)

    def divisors(self) -> HostArray | int:
        """For references: `divisor` at each output position."""
        if self.count_include_pad:
            return self.taps
        return np.asarray(np.maximum(self.reduced(np.ones([1, 1, *map(int, self.x_shape[2:])]), 0, np.add), 1))

    @property
    def sums_are_exact(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class AvgPool(Average):
    """out[b, c, p] = the mean over r of x[b, c, p*stride + r - padding]"""

    name = "avg_pool"
    x: Tensor
    out: Tensor = RESULT
    window: PerAxis | None = None
    stride: PerAxis | None = None
    padding: Padding = 0
    count_include_pad: bool = True

    @property
    def x_shape(self) -> tuple[Size, ...]:
        return self.x.shape

    def results(self) -> dict[str, Tensor]:
        return {"out": self.pooled(self.x)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point, row: Row) -> Store:
            (total,) = row.sums(self.x.load(*self.under(at, row), outside=0))
            return self.out.store(*at, value=total / self.divisor(at))

        return {"direct": [Sweep.reduce(self.out.shape, self.sliding.size, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"out": self.reduced(data["x"], 0, np.add) / self.divisors()}


@dataclass(frozen=True, kw_only=True)
class AvgPoolBackward(Average, PoolGradient):
    """Each dy is shared equally among its window. `image` is the size of dx's image."""

    name = "avg_pool_backward"
    dy: Tensor
    image: PerAxis
    dx: Tensor = RESULT
    window: PerAxis | None = None
    stride: PerAxis | None = None
    padding: Padding = 0
    count_include_pad: bool = True
    accumulate: bool = False

    @property
    def x_shape(self) -> tuple[Size, ...]:
        return (*self.dy.shape[:2], *image_shape(self.name, self.image, self.dy.rank - 2))

    @property
    def shape_attributes(self) -> dict[str, tuple[Size, ...]]:
        return {"image": self.x_shape[2:]}

    def results(self) -> dict[str, Tensor]:
        results = self.gradient(self.dy)
        self.settle("image", shortest(self.x_shape[2:]))
        return results

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def share(output: Point, tap: Sequence[Size], is_over: Index) -> Value:
            return self.dy.load(*output).masked(is_over) / self.divisor(output)

        return self.gathered(share)

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        shares = np.expand_dims(data["dy"] / self.divisors(), tuple(range(2, self.dy.rank)))
        return self.epilogue.reference(self.scattered(shares.__getitem__), data)
