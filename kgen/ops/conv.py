"""Convolution, forward, as an implicit matrix product, and what its three passes share."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from kgen.errors import ArgumentError, ShapeError
from kgen.ir.index import Size, upper
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT
from kgen.ir.stage import Contraction, Point, Stage
from kgen.ir.tensor import Tensor
from kgen.ir.value import Value
from kgen.ops.epilogue import Epilogue
from kgen.ops.products import ForwardProduct, ProductOp
from kgen.ops.stencil import stencil
from kgen.ops.window import Padding, PerAxis, Window, is_output_shape, laid_out_like, require_images

Shape = tuple[Size, ...]
_DEPTHWISE_GROUPS = 8
_BAND_ELEMENTS = 2**21  # of unfolded patches at a time, in a reference


class ConvPass(ProductOp):
    """A subclass declares these as fields, after its tensors."""

    stride: PerAxis
    padding: Padding
    dilation: PerAxis
    groups: int

    @property
    @abstractmethod
    def shapes(self) -> tuple[Shape, Shape]:
        """Those of the forward pass's x and w."""

    @cached_property
    def sliding(self) -> Window:
        return Window.of(self.name, self.shapes[1][2:], self.stride, self.padding, self.dilation)

    @cached_property
    def y_shape(self) -> Shape:
        x, w = self.shapes
        return (x[0], w[0], *self.sliding.output_shape(self.name, x[2:]))

    @property
    def per_group(self) -> tuple[Size, Size]:
        """Features and channels."""
        w = self.shapes[1]
        return w[0] // self.groups, w[1]

    @property
    def is_depthwise(self) -> bool:
        return self.per_group[1] == 1 and self.groups >= _DEPTHWISE_GROUPS and self.per_group[0] in range(1, 5)

    @property
    def flops(self) -> int:
        return 2 * math.prod(map(upper, (*self.y_shape, *self.shapes[1][1:])))

    def check_geometry(self, features: Size) -> None:
        first, second = self.factors
        require_images(self.name, first)
        if second.rank != first.rank:
            raise ShapeError(
                f"{self.name}: {first.name} {first.shape} and {second.name} {second.shape} must have as many axes; "
                "pass images as (batch, channels, *image) and w as (features, channels / groups, *window)"
            )
        if not isinstance(self.groups, Integral) or self.groups < 1 or features % int(self.groups) != 0:
            raise ArgumentError(
                f"{self.name}: groups={self.groups!r} must be a whole number that divides the {features} features"
            )
        self.settle("groups", int(self.groups))
        for name, value in self.sliding.canonical().items():
            self.settle(name, value)

    def require_gradient(self, dy: Tensor) -> None:
        if not is_output_shape(dy.shape, self.y_shape):
            x, w = self.shapes
            raise ShapeError(
                f"{self.name}: dy has shape {dy.shape}, but x {x} and w {w} give {self.y_shape}; "
                "pass the forward call's shapes, stride, padding, dilation and groups"
            )

    def bands(self, patches: HostArray, y: HostArray) -> Iterator[tuple[HostArray, HostArray]]:
        """For references: views of one image's patches and output, a few rows at a time to save memory."""
        rows, others = y.shape[1], [slice(None)] * (y.ndim - 2)
        height = max(1, _BAND_ELEMENTS * rows // max(patches.size, 1))
        for top in range(0, rows if patches.size and y.size else 0, height):
            band: Any = (..., slice(top, top + height), *others)
            yield patches[band], y[band]

    def by_group(self, array: HostArray, trailing: int) -> HostArray:
        """For references: one matrix per group, with the last `trailing` axes as its columns."""
        rows, columns = math.prod(array.shape[:-trailing]), math.prod(array.shape[-trailing:])
        return array.reshape(self.groups, rows // self.groups, columns)


@dataclass(frozen=True, kw_only=True)
class Conv(ConvPass, ForwardProduct):
    """out[b, f, p] = activation(bias[f] + scale[f] * sum over c, r of x[b, c, q] * w[f, c, r])

    q is p*stride + r*dilation - padding. p and r have one to three axes, and c runs over the channels of f's group.
    """

    name = "conv"
    x: Tensor
    w: Tensor
    bias: Tensor | None = None
    scale: Tensor | None = None
    out: Tensor = RESULT
    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    activation: str = "identity"

    @property
    def factors(self) -> tuple[Tensor, Tensor]:
        return self.x, self.w

    @property
    def shapes(self) -> tuple[Shape, Shape]:
        return self.x.shape, self.w.shape

    @property
    def terms(self) -> int:
        return math.prod(map(upper, self.w.shape[1:]))

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue(self.out, self.scale, self.bias, self.activation, image_axes=self.x.rank - 2)

    def results(self) -> dict[str, Tensor]:
        x, w, dtype = self.x, self.w, self.result_dtype()
        self.check_geometry(w.shape[0] if w.rank else 0)
        if x.shape[1] != w.shape[1] * self.groups:
            raise ShapeError(
                f"conv: x {x.shape} has {x.shape[1]} channels but w {w.shape} with groups={self.groups} expects "
                f"{w.shape[1] * self.groups}; pass x as (batch, channels, *image), "
                "as a transposed view if it is channels-last"
            )
        self.require_per_feature()
        return {"out": Tensor(dtype, laid_out_like(x, self.y_shape))}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        batch, _, *image = self.out.shape
        features, channels = self.per_group

        def pixel(g: Point, m: Point, k: Point) -> Value:
            return self.x.load(m[0], g[0] * channels + k[0], *self.sliding.source(m[1:], k[1:]), outside=0)

        product = Contraction.of(
            g=[self.groups],
            m=[batch, *image],
            n=[features],
            k=self.w.shape[1:],
            a=pixel,
            b=lambda g, k, n: self.w.load(g[0] * features + n[0], *k),
            store=lambda g, m, n, total: self.epilogue.store((m[0], g[0] * features + n[0], *m[1:]), total),
        )
        unit = [1] * len(image)
        unrolled = stencil(self.epilogue, unit, self.terms, self._depthwise_terms) if self.is_depthwise else {}
        return {**unrolled, "direct": [product]}

    def _depthwise_terms(self, at: Point) -> Iterator[Value]:
        image, feature, *position = at
        for tap in np.ndindex(self.sliding.size):
            pixel = self.x.load(image, feature // self.per_group[0], *self.sliding.source(position, tap), outside=0)
            yield pixel * self.w.load(feature, 0, *tap)

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        sums, rank = np.zeros([int(size) for size in self.out.shape]), self.x.rank - 2
        filters = self.by_group(data["w"].astype(np.float64, copy=False), rank + 1)
        inside, patches = self.sliding.canvas(self.x.shape[1:])
        for image, y in zip(data["x"], sums, strict=True):
            inside[...] = image
            for unfolded, band in self.bands(patches, y):
                band[...] = (filters @ self.by_group(unfolded, rank)).reshape(band.shape)
        return self.epilogue.reference(sums, data)
