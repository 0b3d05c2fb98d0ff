"""Max and average pooling, and their gradients. A gradient gathers from the windows over a pixel, with no atomics."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kgen.errors import ShapeError
from kgen.ir.dtype import DType
from kgen.ir.index import ALWAYS, Index, Size, maximum, minimum, upper
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Layout
from kgen.ir.op import RESULT
from kgen.ir.stage import Point, Row, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Value, apply, from_index, where
from kgen.ops.checks import FLOATS, require_dtype
from kgen.ops.epilogue import Epilogue
from kgen.ops.window import Padding, PerAxis, Window, laid_out_like, per_axis, require_images, shortest
from kgen.ops.wish import GrantsWishes


class Pool(GrantsWishes):
    """A subclass declares these as fields. No window means the whole image, and no stride means the window."""

    window: PerAxis | None
    stride: PerAxis | None
    padding: Padding

    @property
    @abstractmethod
    def x_shape(self) -> tuple[Size, ...]: ...

    @cached_property
    def sliding(self) -> Window:
        image = self.x_shape[2:]
        size = image if self.window is None else per_axis(self.name, "window", self.window, len(image))
        stride: Any = size if self.stride is None else self.stride
        return Window.of(self.name, size, stride, self.padding, 1)

    @property
    def taps(self) -> int:
        return math.prod(self.sliding.size)

    def pooled(self, images: Tensor) -> Tensor:
        """Check the geometry, and give the forward result, laid out like `images`."""
        require_dtype(self.name, FLOATS, images)
        require_images(self.name, images)
        sliding, shape = self.sliding, self.x_shape
        self.settle("window", shortest(sliding.size))
        self.settle("stride", None if sliding.stride == sliding.size else shortest(sliding.stride))
        self.settle("padding", shortest(sliding.padding))
        return Tensor(images.dtype, laid_out_like(images, (*shape[:2], *sliding.output_shape(self.name, shape[2:]))))

    def gradient(self, dy: Tensor, like: Tensor) -> dict[str, Tensor]:
        require_dtype(self.name, FLOATS, dy)
        if dy.shape != (wanted := self.pooled(like).shape):
            raise ShapeError(
                f"{self.name}: dy has shape {dy.shape}, but pooling {self.x_shape} gives {wanted}; "
                "pass the forward call's window, stride and padding"
            )
        return {"dx": Tensor(dy.dtype, laid_out_like(like, self.x_shape))}

    def under(self, at: Point, row: Row) -> tuple[Index, ...]:
        """The pixel that an output's window has under one tap."""
        return (*at[:2], *self.sliding.source(at[2:], row.position))

    def gathered(self, dy: Tensor, epilogue: Epilogue, share: Callable[[Point, Point, Index], Value]) -> Sweep:
        """Each pixel's sum of `share(output, tap, is_over)`, over the windows that may cover it."""
        sliding = self.sliding
        most = [-(-size // stride) for size, stride in zip(sliding.size, sliding.stride, strict=True)]
        tries_all = [upper(outputs) <= count for outputs, count in zip(dy.shape[2:], most, strict=True)]

        def formula(at: Point, row: Row) -> Store:
            outputs, taps, is_over = [], [], ALWAYS
            for axis, turn in enumerate(row.position):
                place, stride = at[2 + axis] + sliding.padding[axis][0], sliding.stride[axis]
                outputs.append(turn if tries_all[axis] else place // stride - turn)
                taps.append(place - turn * stride if tries_all[axis] else place % stride + turn * stride)
                is_over &= (taps[-1] >= 0) & (taps[-1] < sliding.size[axis])
            output = (*at[:2], *outputs)
            return epilogue.store(at, row.sums(share(output, tuple(taps), is_over & dy.contains(*output)))[0])

        turns = [outputs if all_ else count for outputs, count, all_ in zip(dy.shape[2:], most, tries_all, strict=True)]
        return Sweep.reduce(self.x_shape, turns, formula)

    def reduced(self, images: HostArray, fill: float, fold: np.ufunc) -> HostArray:
        """For references: every window of every image, folded."""
        inside, patches = self.sliding.canvas(images.shape[1:], fill)
        results = np.empty((*images.shape[:2], *patches.shape[images.ndim - 1 :]))
        for image, result in zip(images, results, strict=True):
            inside[...] = image
            fold.reduce(patches, tuple(range(1, image.ndim)), out=result)
        return results

    def scattered(self, shares: Callable[[int], HostArray]) -> HostArray:
        """For references: the sum at each pixel of each image's (channels, *taps, *output) shares."""
        sums = np.empty([int(size) for size in self.x_shape])
        for number, dx in enumerate(sums):
            inside, patches = self.sliding.canvas(dx.shape)
            self.sliding.scatter(np.broadcast_to(shares(number), patches.shape), patches)
            dx[...] = inside
        return sums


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
class MaxPoolBackward(Pool):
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
        return self.gradient(self.dy, self.x)

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        dtype = DType.U8 if self.taps < 256 else DType.S32
        winners = Tensor(dtype, Layout.dense(self.dy.shape, self.x.layout.order), name="winners")
        number = Layout.dense(self.sliding.size).offset

        def find(at: Point, row: Row) -> Store:
            pixel = self.under(at, row)
            tap = where(self.x.contains(*pixel), from_index(number(row.position), DType.S32), self.taps)
            _, winner = row.reduce([self.x.load(*pixel, outside=-math.inf), tap], [-math.inf, self.taps], _better)
            return winners.store(*at, value=winner)

        def share(output: Point, tap: Point, is_over: Index) -> Value:
            has_won = apply("eq", winners.load(*output).guarded(is_over), number(tap))
            return where(has_won, self.dy.load(*output).masked(is_over), 0)

        gather = self.gathered(self.dy, Epilogue(self.dx, accumulate=self.accumulate), share)
        return {"direct": [Sweep.reduce(self.dy.shape, self.sliding.size, find), gather]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        inside, patches = self.sliding.canvas(self.x.shape[1:], -math.inf)
        outputs = data["dy"].shape[2:]
        numbers = np.arange(self.taps).reshape(-1, *[1] * len(outputs))

        def shares(image: int) -> HostArray:
            inside[...] = data["x"][image]
            winners = patches.reshape(len(patches), self.taps, *outputs).argmax(axis=1, keepdims=True)
            return np.where(numbers == winners, data["dy"][image, :, None], 0).reshape(patches.shape)

        return Epilogue(self.dx, accumulate=self.accumulate).reference(self.scattered(shares), data)

    @property
    def is_exact(self) -> bool:
        return True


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
class AvgPoolBackward(Average):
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
        return (*self.dy.shape[:2], *per_axis(self.name, "image", self.image, self.dy.rank - 2, least=0))

    def results(self) -> dict[str, Tensor]:
        results = self.gradient(self.dy, self.dy)
        self.settle("image", shortest(self.x_shape[2:]))
        return results

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def share(output: Point, tap: Point, is_over: Index) -> Value:
            return self.dy.load(*output).masked(is_over) / self.divisor(output)

        return {"direct": [self.gathered(self.dy, Epilogue(self.dx, accumulate=self.accumulate), share)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        shares = np.expand_dims(data["dy"] / self.divisors(), tuple(range(2, self.dy.rank)))
        return Epilogue(self.dx, accumulate=self.accumulate).reference(self.scattered(shares.__getitem__), data)


def _is_nan(value: Value) -> Value:
    return apply("ne", value, value)


def _better(mine: Sequence[Value], theirs: Sequence[Value]) -> list[Value]:
    """Of two (pixel, tap) pairs, the one that a scan in tap order keeps."""
    (pixel, tap), (rival, rival_tap) = mine, theirs
    is_later_nan = _is_nan(rival) & (~_is_nan(pixel) | (rival_tap > tap))
    yields = is_later_nan | (rival > pixel) | (apply("eq", rival, pixel) & (rival_tap < tap))
    return [where(yields, rival, pixel), where(yields, rival_tap, tap)]
