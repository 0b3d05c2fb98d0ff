"""Max pooling and its gradient."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.ir.dtype import DType
from kgen.ir.index import Index, Size, maximum, minimum
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Layout
from kgen.ir.op import RESULT
from kgen.ir.stage import Point, Row, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Const, Value, apply, from_index, where
from kgen.ops.pool import Pool, PoolGradient
from kgen.ops.window import Padding, PerAxis

_MOST_SCANNED = 16  # taps that are written out one by one


@dataclass(frozen=True, kw_only=True)
class MaxPool(Pool):
    """out[b, c, p] = the largest x[b, c, p*stride + r - padding] inside the image, or NaN if any is"""

    name = "max_pool"
    x: Tensor
    out: Tensor = RESULT
    window: PerAxis | None = None
    stride: PerAxis | None = None
    padding: Padding = 0

    @property
    def x_shape(self) -> tuple[Size, ...]:
        return self.x.shape

    def results(self) -> dict[str, Tensor]:
        return {"out": self.pooled(self.x)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point, row: Row) -> Store:
            pixel = self.x.load(*self.under(at, row), outside=-math.inf)
            return self.out.store(
                *at, value=row.fold(pixel, -math.inf, lambda a, b: where((a >= b) | _is_nan(a), a, b))
            )

        return {"direct": [Sweep.reduce(self.out.shape, self.sliding.size, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"out": self.reduced(data["x"], -math.inf, np.maximum)}

    @property
    def is_exact(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class MaxPoolBackward(PoolGradient):
    """Each dy goes to its window's winner: the last NaN, or else the first of the largest pixels."""

    name = "max_pool_backward"
    dy: Tensor
    x: Tensor
    dx: Tensor = RESULT
    window: PerAxis | None = None
    stride: PerAxis | None = None
    padding: Padding = 0
    accumulate: bool = False

    @property
    def x_shape(self) -> tuple[Size, ...]:
        return self.x.shape

    def results(self) -> dict[str, Tensor]:
        return self.gradient(self.x)

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        dtype = DType.U8 if self.taps < 256 else DType.S32
        winners = Tensor(dtype, Layout.dense(self.dy.shape, self.x.layout.order), name="winners")
        sizes = self.sliding.size
        number = Layout.dense(sizes).offset

        def find(at: Point, row: Row) -> Store:
            pixel = self.under(at, row)
            tap = where(self.x.contains(*pixel), from_index(number(row.position), DType.S32), self.taps)
            _, winner = row.reduce([self.x.load(*pixel, outside=-math.inf), tap], [-math.inf, self.taps], _better)
            return winners.store(*at, value=winner)

        def scan(at: Point) -> Store:
            """Taps in a fixed order need far fewer comparisons than a reduction in any order."""
            corner = self.sliding.source(at[2:], [0] * len(at[2:]))
            first = number([minimum(maximum(-start, 0), size - 1) for start, size in zip(corner, sizes, strict=True)])
            best: Value = Const(DType.F32, -math.inf)
            winner = from_index(first, DType.S32)
            for tap in np.ndindex(*sizes):
                pixel = self.x.load(*at[:2], *self.sliding.source(at[2:], tap), outside=-math.inf)
                wins = (pixel > best) | _is_nan(pixel)
                best, winner = where(wins, pixel, best), where(wins, int(number(tap)), winner)
            return winners.store(*at, value=winner)

        def share(output: Point, tap: Sequence[Size], is_over: Index) -> Value:
            has_won = apply("eq", winners.load(*output).guarded(is_over), number(tap))
            return where(has_won, self.dy.load(*output).masked(is_over), 0)

        is_small = self.taps <= _MOST_SCANNED
        search = Sweep.map(self.dy.shape, scan) if is_small else Sweep.reduce(self.dy.shape, sizes, find)
        return {name: [search, *stages] for name, stages in self.gathered(share).items()}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        inside, patches = self.sliding.canvas(self.x.shape[1:], -math.inf)
        outputs = data["dy"].shape[2:]
        numbers = np.arange(self.taps).reshape(-1, *[1] * len(outputs))

        def shares(image: int) -> HostArray:
            inside[...] = data["x"][image]
            winners = patches.reshape(len(patches), self.taps, *outputs).argmax(axis=1, keepdims=True)
            return np.where(numbers == winners, data["dy"][image, :, None], 0).reshape(patches.shape)

        return self.epilogue.reference(self.scattered(shares), data)

    @property
    def is_exact(self) -> bool:
        return True


def _is_nan(value: Value) -> Value:
    return apply("ne", value, value)


def _better(mine: Sequence[Value], theirs: Sequence[Value]) -> list[Value]:
    """Of two (pixel, tap) pairs, the one that a scan in tap order keeps."""
    (pixel, tap), (rival, rival_tap) = mine, theirs
    is_later_nan = _is_nan(rival) & (~_is_nan(pixel) | (rival_tap > tap))
    yields = is_later_nan | (rival > pixel) | (apply("eq", rival, pixel) & (rival_tap < tap))
    return [where(yields, rival, pixel), where(yields, rival_tap, tap)]
