"""The gradient of a convolution's input, by stride phase, so that no product is of a zero between samples."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kgen.ir.dtype import DType
from kgen.ir.index import Index, Size, as_size, maximum, upper
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT
from kgen.ir.stage import Contraction, Point, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Const, Value
from kgen.ops.conv import ConvPass, Shape
from kgen.ops.epilogue import Epilogue
from kgen.ops.stencil import stencil
from kgen.ops.window import Padding, PerAxis, image_shape, laid_out_like, shortest


@dataclass(frozen=True)
class Comb:
    """One axis of a convolution, seen from its input. Only every `period`th tap meets a given pixel.

    A pixel's phase is the first tap that meets it. Pixels of one phase lie a stride apart.
    """

    pixels: Size
    size: int
    stride: int
    dilation: int
    begin: int

    @property
    def period(self) -> int:
        return self.stride // math.gcd(self.stride, self.dilation)

    def classes(self) -> list["Phases"]:
        """The first phases get one tap more than the others do."""
        taps, longer = divmod(self.size, self.period)
        both = (Phases(self, range(longer), taps + 1), Phases(self, range(longer, self.period), taps))
        return [phases for phases in both if phases.which and phases.taps]

    @property
    def has_holes(self) -> bool:
        """Whether some pixels have no phase at all."""
        return min(self.size, self.period) < self.stride


@dataclass(frozen=True)
class Phases:
    """Phases with as many taps each. They read the same elements of dy, so they are columns of one product."""

    comb: Comb
    which: range
    taps: int

    @property
    def start(self) -> int:
        """The first position in dy from which some phase's first tap is inside the image."""
        comb = self.comb
        return -((self.which[-1] * comb.dilation - comb.begin) // comb.stride)

    @property
    def samples(self) -> Size:
        """How many such positions there are."""
        comb = self.comb
        last = (comb.pixels - 1 - self.which[0] * comb.dilation + comb.begin) // comb.stride
        return as_size(maximum(last + 1 - self.start, 0))

    def pixel(self, sample: Index, phase: Index) -> Index:
        comb = self.comb
        return (sample + self.start) * comb.stride + (phase + self.which.start) * comb.dilation - comb.begin

    def tap(self, phase: Index, turn: Index) -> Index:
        return phase + self.which.start + turn * self.comb.period

    def source(self, sample: Index, turn: Index) -> Index:
        return sample + self.start - turn * (self.comb.period * self.comb.dilation // self.comb.stride)


@dataclass(frozen=True, kw_only=True)
class ConvBackwardData(ConvPass):
    """dx[b, c, q] = sum of dy[b, f, p] * w[f, c, r] over all f, p and r with q = p*stride + r*dilation - padding

    `image` is the size of dx's image, which a stride leaves open.
    """

    name = "conv_backward_data"
    dy: Tensor
    w: Tensor
    image: PerAxis
    dx: Tensor = RESULT
    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    accumulate: bool = False

    @property
    def factors(self) -> tuple[Tensor, Tensor]:
        return self.dy, self.w

    @property
    def shapes(self) -> tuple[Shape, Shape]:
        image = image_shape(self.name, self.image, self.dy.rank - 2)
        return (self.dy.shape[0], self.w.shape[1] * self.groups, *image), self.w.shape

    @property
    def shape_attributes(self) -> dict[str, Shape]:
        return {"image": self.shapes[0][2:]}

    @cached_property
    def combs(self) -> list[Comb]:
        """A lone window fits any stride. One past its end gives each pixel only the tap that meets it."""
        window, combs = self.sliding, []
        for axis, (size, gap) in enumerate(zip(window.size, window.dilation, strict=True)):
            stride = size * gap if self.dy.shape[2 + axis] == 1 else window.stride[axis]
            combs.append(Comb(self.shapes[0][2 + axis], size, stride, gap, window.padding[axis][0]))
        return combs

    @property
    def terms(self) -> int:
        return upper(self.per_group[0]) * math.prod(comb.classes()[0].taps for comb in self.combs)

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue(self.dx, accumulate=self.accumulate)

    def results(self) -> dict[str, Tensor]:
        self.require_floats()
        self.check_geometry(self.w.shape[0] if self.w.rank else 0)
        x_shape = self.shapes[0]
        self.settle("image", shortest(x_shape[2:]))
        self.require_gradient(self.dy)
        return {"dx": Tensor(self.dy.dtype, laid_out_like(self.dy, x_shape))}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        stages: list[Stage] = []
        if not self.accumulate and any(comb.has_holes for comb in self.combs):  # whole lines are the quickest to clear
            stages.append(Sweep.map(self.dx.shape, lambda at: self.dx.store(*at, value=Const(DType.F32, 0))))
        stages += map(self._product, itertools.product(*(comb.classes() for comb in self.combs)))
        if not self.is_depthwise:
            return {"direct": stages}
        terms = int(self.per_group[0]) * math.prod(self.sliding.size)
        return {**stencil(self.epilogue, self.sliding.stride, terms, self._depthwise_terms), "direct": stages}

    def _depthwise_terms(self, at: Point) -> Iterator[Value]:
        (image, channel, *pixel), features = at, int(self.per_group[0])
        for position, tap in self.sliding.covering(pixel):
            for feature in (channel * features + own for own in range(features)):
                yield self.dy.load(image, feature, *position, outside=0) * self.w.load(feature, 0, *tap)

    def _product(self, axes: Sequence[Phases]) -> Contraction:
        features, channels = self.per_group

        def gradient(g: Point, m: Point, k: Point) -> Value:
            return self.dy.load(m[0], g[0] * features + k[0], *map(Phases.source, axes, m[1:], k[1:]), outside=0)

        def weight(g: Point, k: Point, n: Point) -> Value:
            return self.w.load(g[0] * features + k[0], n[-1], *map(Phases.tap, axes, n[:-1], k[1:]))

        def store(g: Point, m: Point, n: Point, total: Value) -> Store:
            at = (m[0], g[0] * channels + n[-1], *map(Phases.pixel, axes, m[1:], n[:-1]))
            return self.epilogue.store(at, total, self.dx.contains(*at))

        return Contraction.of(
            g=[self.groups],
            m=[self.dy.shape[0], *(phases.samples for phases in axes)],
            n=[*(len(phases.which) for phases in axes), channels],
            k=[features, *(phases.taps for phases in axes)],
            a=gradient,
            b=weight,
            store=store,
        )

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        sums, rank = np.empty([int(size) for size in self.dx.shape]), self.dy.rank - 2
        filters = self.by_group(data["w"], rank + 1).transpose(0, 2, 1)
        for dx, dy in zip(sums, data["dy"], strict=True):
            inside, patches = self.sliding.canvas(dx.shape)
            for unfolded, band in self.bands(patches, dy):
                self.sliding.scatter((filters @ self.by_group(band, rank)).reshape(unfolded.shape), unfolded)
            dx[...] = inside
        return self.epilogue.reference(sums, data)
