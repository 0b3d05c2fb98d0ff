"""Batch normalisation, forward and backward."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kgen.errors import ArgumentError, ShapeError
from kgen.ir.dtype import DType
from kgen.ir.index import Index, as_index
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Point, Row, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Const, Scalar, Value, apply, where
from kgen.ops.activation import ACTIVATIONS, activation_name
from kgen.ops.checks import FLOATS, require_dtype
from kgen.ops.rows import Rows, like, require_shape

_EPS, _MOMENTUM = Scalar(DType.F32, "eps"), Scalar(DType.F32, "momentum")


@dataclass(frozen=True, kw_only=True)
class _OverChannels(Op):
    x: Tensor

    @cached_property
    def rows(self) -> Rows:
        """One row per channel."""
        if self.x.rank < 2:
            raise ShapeError(f"{self.name}: x has shape {self.x.shape}; pass it as (batch, channels, ...)")
        return Rows(self.x.shape, (1,)).across

    def _per_channel(self, *vectors: Tensor | None) -> Tensor:
        """Check these vectors, and give the form of a statistic."""
        require_dtype(self.name, FLOATS, *vectors)
        require_shape(self.name, self.rows.points, "one value per channel", *vectors)
        return Tensor.dense(self.rows.points)

    def _spread(self, vector: HostArray) -> HostArray:
        return vector.reshape(len(vector), *[1] * (len(self.rows.shape) - 2))

    def example_scalars(self) -> dict[str, float]:
        return {"eps": 0.25}

    @property
    def depth(self) -> int:
        return self.rows.longest


@dataclass(frozen=True, kw_only=True)
class BatchNorm(_OverChannels):
    """out = activation((x - mean[c]) / sqrt(variance[c] + eps) * scale[c] + shift[c] + residual)

    Unless `mean` and `variance` are given, they are the batch's own, and come out as `batch_mean` and
    `batch_variance`. `running` moves `running_mean` and `running_variance` toward them by `momentum`.
    """

    name = "batch_norm"
    scale: Tensor | None = None
    shift: Tensor | None = None
    mean: Tensor | None = None
    variance: Tensor | None = None
    residual: Tensor | None = None
    out: Tensor = RESULT
    batch_mean: Tensor = RESULT
    batch_variance: Tensor = RESULT
    running_mean: Tensor = RESULT
    running_variance: Tensor = RESULT
    running: bool = False
    activation: str = "identity"

    def results(self) -> dict[str, Tensor]:
        self.settle("activation", activation_name(self.name, self.activation))
        statistic = self._per_channel(self.scale, self.shift, self.mean, self.variance)
        require_dtype(self.name, FLOATS, self.x, self.residual)
        require_dtype(self.name, [DType.F32], self.batch_mean, self.batch_variance)
        require_shape(self.name, self.x.shape, "the shape of x", self.residual)
        if (self.mean is None) != (self.variance is None):
            raise ArgumentError("batch_norm: only one of mean and variance is given; pass both, or neither to train")
        if self.mean and self.running:
            raise ArgumentError(
                "batch_norm: running statistics follow the batch's own, but mean and variance are given; "
                "leave those out to train, or pass the running statistics as mean and variance to infer"
            )
        if not self.mean and self.rows.length == 1:
            raise ShapeError(
                f"batch_norm: x {self.x.shape} has one value per channel, which has no variance; "
                "train on a larger batch, or pass mean and variance"
            )
        names = [] if self.mean else ["batch_mean", "batch_variance"]
        names += ["running_mean", "running_variance"] if self.running else []
        return {"out": like(self.x), **dict.fromkeys(names, statistic)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        normalise = Sweep.map(self.x.shape, self._normalised)
        return {"direct": [normalise] if self.mean else [self.rows.sweep(self._statistics), normalise]}

    def _statistics(self, at: Point, row: Row) -> list[Store]:
        """One pass, by Welford's method. Measuring from the channel's first value keeps a large mean's low bits."""
        channel, count = at[1], self.rows.count
        origin = self.x.load(Index(), channel, *[Index()] * (self.x.rank - 2))
        items = [Const(DType.F32, 1), self.x.load(*at) - origin, Const(DType.F32, 0)]
        _, offset, squares = row.reduce(items, [0, 0, 0], _pooled)
        mean, is_empty = origin + offset, as_index(self.rows.length) < 1
        stores = [
            self.batch_mean.store(channel, value=mean),
            self.batch_variance.store(channel, value=where(is_empty, 0.0, squares / count)),
        ]
        for tensor, new in ((self.running_mean, mean), (self.running_variance, squares / (count - 1))):
            if self.running:
                old = tensor.load(channel)
                stores.append(
                    tensor.store(channel, value=where(is_empty, old, (1 - _MOMENTUM) * old + _MOMENTUM * new))
                )
        return stores

    def _normalised(self, at: Point) -> Store:
        mean, variance = (t.load(at[1]) for t in (self.mean or self.batch_mean, self.variance or self.batch_variance))
        gain = apply("rsqrt", variance + _EPS)
        value = (self.x.load(*at) - mean) * (gain * self.scale.load(at[1]) if self.scale else gain)
        value = value + self.shift.load(at[1]) if self.shift else value
        value = value + self.residual.load(*at) if self.residual else value
        return self.out.store(*at, value=ACTIVATIONS[self.activation].formula(value))

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        x, axes, count = data["x"], self.rows.axes, self.rows.longest
        mean = data["mean"] if self.mean else x.sum(axes) / count
        centred = x - self._spread(mean)
        variance = data["variance"] if self.variance else np.square(centred).sum(axes) / count
        out = centred * self._spread(data.get("scale", 1) / np.sqrt(variance + data["eps"]))
        out += (self._spread(data["shift"]) if self.shift else 0) + data.get("residual", 0)
        results = {"out": ACTIVATIONS[self.activation].reference(out), "batch_mean": mean, "batch_variance": variance}
        if self.running:
            for name, new in (("running_mean", mean), ("running_variance", variance * count / max(count - 1, 1))):
                results[name] = data[name] + (data["momentum"] if x.size else 0) * (new - data[name])
        return {name: results[name] for name in self.outputs}

    def example_scalars(self) -> dict[str, float]:
        return super().example_scalars() | ({"momentum": 0.125} if self.running else {})

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        return 0.5 + abs(noise) if "variance" in name else noise / 2 if name == "scale" else noise


def _pooled(mine: Sequence[Value], theirs: Sequence[Value]) -> list[Value]:
    """The count, the mean and the sum of squared deviations of two samples together."""
    count, gap = mine[0] + theirs[0], theirs[1] - mine[1]
    move = gap * (theirs[0] / where(count < 1, 1, count))
    return [count, mine[1] + move, mine[2] + theirs[2] + move * mine[0] * gap]


@dataclass(frozen=True, kw_only=True)
class BatchNormBackward(_OverChannels):
    """The gradients of `batch_norm`. With `training`, mean and variance are x's own, so dx flows through them too.

    A fused ReLU needs the forward result `y`. `residual` adds the output `dresidual`.
    """

    name = "batch_norm_backward"
    dy: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor | None = None
    y: Tensor | None = None
    dx: Tensor = RESULT
    dscale: Tensor = RESULT
    dshift: Tensor = RESULT
    dresidual: Tensor = RESULT
    training: bool = True
    residual: bool = False
    activation: str = "identity"

    def results(self) -> dict[str, Tensor]:
        self.settle("activation", activation_name(self.name, self.activation))
        vector = self._per_channel(self.mean, self.variance, self.scale)
        require_dtype(self.name, FLOATS, self.dy, self.x, self.y)
        require_dtype(self.name, [DType.F32], self.dscale, self.dshift)
        require_shape(self.name, self.x.shape, "the shape of x", self.dy, self.y)
        if self.activation != ("relu" if self.y else "identity"):
            raise ArgumentError(
                f"{self.name}: got activation={self.activation} with{'' if self.y else 'out'} y; pass activation=relu "
                "together with the forward result y, or neither, with any other activation's gradient applied to dy"
            )
        results = {"dx": like(self.x), "dscale": vector, "dshift": vector}
        return results | ({"dresidual": like(self.x)} if self.residual else {})

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def terms(at: Point) -> tuple[Value, Value, Value]:
            dy = where(self.y.load(*at) <= 0, 0, self.dy.load(*at)) if self.y else self.dy.load(*at)
            return dy, self.x.load(*at) - self.mean.load(at[1]), apply("rsqrt", self.variance.load(at[1]) + _EPS)

        def sums(at: Point, row: Row) -> list[Store]:
            dy, centred, gain = terms(at)
            plain, weighted = row.sums(dy, dy * centred)
            return [self.dscale.store(at[1], value=weighted * gain), self.dshift.store(at[1], value=plain)]

        def gradient(at: Point) -> list[Store]:
            dy, centred, gain = terms(at)
            share, dx = 1 / self.rows.count, dy
            if self.training:
                dx = dy - self.dshift.load(at[1]) * share - centred * (self.dscale.load(at[1]) * share * gain)
            stores = [self.dx.store(*at, value=dx * (gain * self.scale.load(at[1]) if self.scale else gain))]
            return stores + ([self.dresidual.store(*at, value=dy)] if self.residual else [])

        return {"direct": [self.rows.sweep(sums), Sweep.map(self.x.shape, gradient)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        dy = np.where(data["y"] <= 0, 0, data["dy"]) if self.y else data["dy"]
        deviation = np.sqrt(data["variance"] + data["eps"])
        normal = (data["x"] - self._spread(data["mean"])) / self._spread(deviation)
        dscale, dshift = (dy * normal).sum(self.rows.axes), dy.sum(self.rows.axes)
        through = (self._spread(dshift) + normal * self._spread(dscale)) / self.rows.longest if self.training else 0
        dx = (dy - through) * self._spread(data.get("scale", 1) / deviation)
        return {"dx": dx, "dscale": dscale, "dshift": dshift} | ({"dresidual": dy} if self.residual else {})

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        if name == "variance":
            return 2.0 + abs(noise) if whole else 1 + abs(noise)
        if name == "mean":
            return noise // 2 if whole else noise / 4
        spread = 1 if whole else self.depth**0.5
        return noise / spread if name == "dy" else noise * (spread / 4) if name == "scale" else noise

    @property
    def sums_are_exact(self) -> bool:
        return True
