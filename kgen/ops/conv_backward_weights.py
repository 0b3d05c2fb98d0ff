"""The gradients of a convolution's weights and bias."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.errors import ShapeError
from kgen.ir.index import Index, as_size, product, unflatten
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Layout
from kgen.ir.op import RESULT
from kgen.ir.stage import Contraction, Point, Row, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Value
from kgen.ops.conv import ConvPass, Shape
from kgen.ops.products import WeightsGradient
from kgen.ops.window import Padding, PerAxis, is_channels_last, per_axis, shortest

_MOST_TAPS = 9  # whose sums one work-item keeps in registers


@dataclass(frozen=True, kw_only=True)
class ConvBackwardWeights(ConvPass, WeightsGradient):
    """dw[f, c, r] = sum over b, p of dy[b, f, p] * x[b, c, p*stride + r*dilation - padding]

    dbias[f] = sum over b, p of dy[b, f, p], if `bias` is set. `window` is the size of dw's last axes.
    """

    name = "conv_backward_weights"
    x: Tensor
    dy: Tensor
    window: PerAxis
    dw: Tensor = RESULT
    dbias: Tensor = RESULT
    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    bias: bool = True
    accumulate: bool = False

    @property
    def shapes(self) -> tuple[Shape, Shape]:
        window = per_axis(self.name, "window", self.window, self.x.rank - 2)
        return self.x.shape, (self.dy.shape[1], as_size(self.x.shape[1] // self.groups), *window)

    def results(self) -> dict[str, Tensor]:
        x = self.x
        self.require_floats()
        self.check_geometry(self.dy.shape[1] if self.dy.rank > 1 else 0)
        if x.shape[1] % self.groups != 0:
            raise ShapeError(f"{self.name}: groups={self.groups} must divide the {x.shape[1]} channels of x {x.shape}")
        self.settle("window", shortest(self.sliding.size))
        self.require_gradient(self.dy)
        return self.gradients(Layout.tagged(self.shapes[1], "channels_last" if is_channels_last(x) else "plain"))

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        found: dict[str, Sequence[Stage]] = {"direct": [self._product(), *self.bias_stages()]}
        return {"stencil": [self._stencil()], **found} if self.is_depthwise else found

    def _pixel(self, channel: Index, tap: Sequence[Any], sample: Sequence[Index]) -> Value:
        return self.x.load(sample[0], channel, *self.sliding.source(sample[1:], tap), outside=0)

    def _product(self) -> Contraction:
        """The sum is one flat axis, so that no schedule takes the batch for the channels and moves it inside."""
        (features, channels), size = self.per_group, self.sliding.size
        last = is_channels_last(self.x)

        def channel_first(n: Point) -> Point:
            return (n[-1], *n[:-1]) if last else n

        def gradient(g: Point, m: Point, k: Point) -> Value:
            image, *position = unflatten(k[0], self.samples)
            return self.dy.load(image, g[0] * features + m[0], *position)

        def pixel(g: Point, k: Point, n: Point) -> Value:
            channel, *tap = channel_first(n)
            return self._pixel(g[0] * channels + channel, tap, unflatten(k[0], self.samples))

        return Contraction.of(
            g=[self.groups],
            m=[features],
            n=[*size, channels] if last else [channels, *size],
            k=[product(self.samples)],
            a=gradient,
            b=pixel,
            store=lambda g, m, n, total: self.epilogue.store((g[0] * features + m[0], *channel_first(n)), total),
        )

    def _stencil(self) -> Sweep:
        """One pass over a feature's dy gives the sums of several taps, and the bias's too."""
        size = self.sliding.size
        cut = next(cut for cut in range(len(size) + 1) if math.prod(size[cut:]) <= _MOST_TAPS)

        def formula(at: Point, row: Row) -> list[Store]:
            (feature, *outer), (image, *position) = at, row.position
            taps = [(*outer, *inner) for inner in np.ndindex(size[cut:])]
            gradient, channel = self.dy.load(image, feature, *position), feature // self.per_group[0]
            products = [gradient * self._pixel(channel, tap, row.position) for tap in taps]
            sums = row.sums(*products, *[gradient] * self.bias)
            stores = [self.epilogue.store((feature, 0, *tap), total) for tap, total in zip(taps, sums, strict=False)]
            if self.bias:
                stores.append(self.bias_epilogue.store([feature], sums[-1], guard=sum(outer, Index()) < 1))
            return stores

        return Sweep.reduce((self.dy.shape[1], *size[:cut]), self.samples, formula)

    def weight_sums(self, data: Mapping[str, Any]) -> HostArray:
        sums, rank = np.zeros([int(size) for size in self.dw.shape]), self.x.rank - 2
        matrices = self.by_group(sums, rank + 1)
        inside, patches = self.sliding.canvas(self.x.shape[1:])
        for image, dy in zip(data["x"], data["dy"], strict=True):
            inside[...] = image
            for unfolded, band in self.bands(patches, dy):
                matrices += self.by_group(band, rank) @ self.by_group(unfolded, rank).transpose(0, 2, 1)
        return sums
