"""What max and average pooling share. A gradient gathers from the windows over a pixel, with no atomics."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from kgen.errors import ShapeError
from kgen.ir.index import ALWAYS, Index, Size, upper
from kgen.ir.interpret import HostArray
from kgen.ir.stage import Point, Row, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Value
from kgen.ops.checks import FLOATS, require_dtype
from kgen.ops.epilogue import Epilogue
from kgen.ops.stencil import stencil
from kgen.ops.window import Padding, PerAxis, Window, is_output_shape, laid_out_like, per_axis, require_images, shortest
from kgen.ops.wish import GrantsWishes

Share: TypeAlias = Callable[[Point, Sequence[Size], Index], Value]
_MOST_PADDED_TAPS = 2**20  # a kernel visits every tap, even in the padding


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
        if self.taps > max(math.prod(map(upper, shape[2:])), _MOST_PADDED_TAPS):
            raise ShapeError(
                f"{self.name}: the window {sliding.size} is larger than the image {shape[2:]}, and over the limit of "
                f"{_MOST_PADDED_TAPS} elements for such a window; use a smaller window and less padding"
            )
        self.settle("window", shortest(sliding.size))
        self.settle("stride", None if sliding.stride == sliding.size else shortest(sliding.stride))
        self.settle("padding", shortest(sliding.padding))
        return Tensor(images.dtype, laid_out_like(images, (*shape[:2], *sliding.output_shape(self.name, shape[2:]))))

    def under(self, at: Point, row: Row) -> tuple[Index, ...]:
        """The pixel that an output's window has under one tap."""
        return (*at[:2], *self.sliding.source(at[2:], row.position))

    def reduced(self, images: HostArray, fill: float, fold: np.ufunc) -> HostArray:
        """For references: every window of every image, folded."""
        inside, patches = self.sliding.canvas(images.shape[1:], fill)
        results = np.empty((*images.shape[:2], *patches.shape[images.ndim - 1 :]))
        for image, result in zip(images, results, strict=True):
            inside[...] = image
            fold.reduce(patches, tuple(range(1, image.ndim)), out=result)
        return results


class PoolGradient(Pool):
    """A subclass declares these as fields too."""

    dy: Tensor
    dx: Tensor
    accumulate: bool

    @property
    def accumulates(self) -> bool:
        return self.accumulate

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue(self.dx, accumulate=self.accumulate)

    def gradient(self, like: Tensor) -> dict[str, Tensor]:
        dy = self.dy
        require_dtype(self.name, FLOATS, dy)
        if not is_output_shape(dy.shape, wanted := self.pooled(like).shape):
            raise ShapeError(
                f"{self.name}: dy has shape {dy.shape}, but pooling {self.x_shape} gives {wanted}; "
                "pass the forward call's window, stride and padding"
            )
        return {"dx": Tensor(dy.dtype, laid_out_like(like, self.x_shape))}

    def gathered(self, share: Share) -> dict[str, Sequence[Stage]]:
        """The lowerings of each pixel's sum of `share(output, tap, is_over)`, over the windows that may cover it."""

        def terms(at: Point) -> Iterator[Value]:
            for position, tap in self.sliding.covering(at[2:]):
                yield share((*at[:2], *position), tap, self.dy.contains(*at[:2], *position))

        is_global = all(outputs == 1 for outputs in self.dy.shape[2:])
        unrolled = {} if is_global else stencil(self.epilogue, self.sliding.stride, self.taps, terms)
        return {**unrolled, "direct": [self._looped(share)]}

    def _looped(self, share: Share) -> Sweep:
        sliding, dy = self.sliding, self.dy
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
            return self.epilogue.store(at, row.sums(share(output, tuple(taps), is_over & dy.contains(*output)))[0])

        turns = [outputs if all_ else count for outputs, count, all_ in zip(dy.shape[2:], most, tries_all, strict=True)]
        return Sweep.reduce(self.x_shape, turns, formula)

    def scattered(self, shares: Callable[[int], HostArray]) -> HostArray:
        """For references: the sum at each pixel of each image's (channels, *taps, *output) shares."""
        sums = np.empty([int(size) for size in self.x_shape])
        for number, dx in enumerate(sums):
            inside, patches = self.sliding.canvas(dx.shape)
            self.sliding.scatter(np.broadcast_to(shares(number), patches.shape), patches)
            dx[...] = inside
        return sums
