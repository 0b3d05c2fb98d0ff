"""Convolution, forward, as an implicit matrix product."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from kgen.errors import ArgumentError, ShapeError
from kgen.ir.index import upper
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Layout
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Contraction, Point, Stage
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Value
from kgen.ops.activation import ACTIVATIONS, activation_name
from kgen.ops.checks import FLOATS, require_dtype, require_same_dtype
from kgen.ops.window import Padding, PerAxis, Window


@dataclass(frozen=True, kw_only=True)
class Conv(Op):
    """out[b, f, p] = activation(bias[f] + sum over c, r of x[b, c, p*stride + r*dilation - padding] * w[f, c, r])

    p and r have one to three axes, and c runs over the channels of f's group.
    """

    name = "conv"
    x: Tensor
    w: Tensor
    bias: Tensor | None = None
    out: Tensor = RESULT
    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    activation: str = "identity"

    @cached_property
    def window(self) -> Window:
        return Window.of(self.name, self.w.shape[2:], self.stride, self.padding, self.dilation)

    def results(self) -> dict[str, Tensor]:
        x, w, groups = self.x, self.w, self.groups
        self.settle("activation", activation_name(self.name, self.activation))
        require_dtype(self.name, FLOATS, x, w, self.bias)
        require_same_dtype(self.name, x, w)
        if not 3 <= x.rank <= 5 or w.rank != x.rank:
            raise ShapeError(
                f"conv: x {x.shape} and w {w.shape} must both have 3, 4 or 5 axes; "
                "pass x as (batch, channels, *image) and w as (features, channels / groups, *window)"
            )
        if not isinstance(groups, Integral) or groups < 1 or w.shape[0] % int(groups) != 0:
            raise ArgumentError(
                f"conv: groups={groups!r} must be a whole number that divides w's {w.shape[0]} features"
            )
        self.settle("groups", int(groups))
        if x.shape[1] != w.shape[1] * self.groups:
            raise ShapeError(
                f"conv: x {x.shape} has {x.shape[1]} channels but w {w.shape} with groups={groups} expects "
                f"{w.shape[1] * self.groups}; pass x as (batch, channels, *image), as a transposed view if it is channels-last"
            )
        if self.bias and self.bias.shape != w.shape[:1]:
            raise ShapeError(f"conv: bias has shape {self.bias.shape}; pass one value per feature, {w.shape[:1]}")
        for name, value in self.window.canonical().items():
            self.settle(name, value)
        shape = (x.shape[0], w.shape[0], *self.window.output_shape(self.name, x.shape[2:]))
        return {"out": Tensor(x.dtype, Layout.tagged(shape, "channels_last" if is_channels_last(x) else "plain"))}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        batch, _, *image = self.out.shape
        features, channels = self.w.shape[0] // self.groups, self.w.shape[1]

        def pixel(g: Point, m: Point, k: Point) -> Value:
            return self.x.load(m[0], g[0] * channels + k[0], *self.window.source(m[1:], k[1:]), outside=0)

        def store(g: Point, m: Point, n: Point, total: Value) -> Store:
            feature = g[0] * features + n[0]
            value = total + self.bias.load(feature) if self.bias else total
            return self.out.store(m[0], feature, *m[1:], value=ACTIVATIONS[self.activation].formula(value))

        product = Contraction.of(
            g=[self.groups],
            m=[batch, *image],
            n=[features],
            k=self.w.shape[1:],
            a=pixel,
            b=lambda g, k, n: self.w.load(g[0] * features + n[0], *k),
            store=store,
        )
        return {"direct": [product]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        out = np.empty([int(size) for size in self.out.shape])
        spatial, pixels = out.ndim - 2, math.prod(out.shape[2:])
        filters = data["w"].reshape(self.groups, out.shape[1] // self.groups, self.depth)
        for image, result in zip(data["x"], out, strict=True):
            patches = np.moveaxis(self.window.patches(image[None])[0], range(1, spatial + 1), range(-spatial, 0))
            sums = (filters @ patches.reshape(self.groups, self.depth, pixels)).reshape(len(result), pixels)
            sums = sums + data["bias"][:, None] if self.bias else sums
            result[...] = ACTIVATIONS[self.activation].reference(sums).reshape(result.shape)
        return {"out": out}

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        return noise / max(self.depth, 1) ** 0.5 if name == "w" and not whole else noise

    @property
    def depth(self) -> int:
        return math.prod(map(upper, self.w.shape[1:]))

    @property
    def is_exact(self) -> bool:
        return ACTIVATIONS[self.activation].is_exact

    @property
    def sums_are_exact(self) -> bool:
        return True


def is_channels_last(images: Tensor) -> bool:
    """Whether channels lie closer together than pixels do."""
    channels, *pixels = ([abs(upper(digit.stride)) for digit in digits] for digits in images.layout.digits[1:])
    steps = [step for axis in pixels for step in axis]
    return bool(channels and steps) and 0 < max(channels) < min(steps)
