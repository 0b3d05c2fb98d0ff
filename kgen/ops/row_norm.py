"""RMSNorm and layer norm over the last axis, forward and backward. They differ in whether a row is centred first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from kgen.ir.dtype import DType
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Point, Row, Stage
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Scalar, Value, apply
from kgen.ops.checks import FLOATS, require_dtype
from kgen.ops.rows import Rows, like, require_shape

_EPS = Scalar(DType.F32, "eps")


@dataclass(frozen=True, kw_only=True)
class _RowNorm(Op):
    centres: ClassVar[bool]
    x: Tensor

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.name, self.x, -1)

    def _check(self, whole: Sequence[Tensor | None], vectors: Sequence[Tensor | None]) -> None:
        require_dtype(self.name, FLOATS, *whole, *vectors)
        require_shape(self.name, self.rows.shape, "the shape of x", *whole)
        require_shape(self.name, self.rows.shape[-1:], "one value for each position on x's last axis", *vectors)

    def _centred(self, x: Value, row: Row) -> Value:
        return x - row.sums(x)[0] / self.rows.count if self.centres else x

    def _gain(self, squares: Value) -> Value:
        return apply("rsqrt", squares / self.rows.count + _EPS)

    def _mean(self, data: HostArray) -> HostArray:
        return np.asarray(data.sum(-1, keepdims=True) / self.rows.longest)

    def _standardised(self, x: HostArray, eps: float) -> tuple[HostArray, HostArray]:
        centred = x - self._mean(x) if self.centres else x
        deviation = np.sqrt(self._mean(centred * centred) + eps)
        return centred / deviation, deviation

    def example_scalars(self) -> dict[str, float]:
        return {"eps": 0.5}


@dataclass(frozen=True, kw_only=True)
class _Forward(_RowNorm):
    weight: Tensor | None = None
    bias: Tensor | None = None
    residual: Tensor | None = None
    out: Tensor = RESULT
    summed: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        self._check([self.x, self.residual], [self.weight, self.bias])
        return dict.fromkeys(["out", "summed"] if self.residual else ["out"], like(self.x))

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point, row: Row) -> list[Store]:
            x = self.x.load(*at) + self.residual.load(*at) if self.residual else self.x.load(*at)
            centred = self._centred(x, row)
            value = centred * self._gain(row.sums(centred * centred)[0])
            value = value * self.weight.load(at[-1]) if self.weight else value
            value = value + self.bias.load(at[-1]) if self.bias else value
            return [self.out.store(*at, value=value), *([self.summed.store(*at, value=x)] if self.residual else [])]

        return {"direct": [self.rows.sweep(formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        x = data["x"] + data.get("residual", 0)
        out = self._standardised(x, data["eps"])[0] * data.get("weight", 1) + data.get("bias", 0)
        return {"out": out, "summed": x} if self.residual else {"out": out}

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        return noise / 2 if name == "weight" else noise

    @property
    def depth(self) -> int:
        return self.rows.longest


@dataclass(frozen=True, kw_only=True)
class _Backward(_RowNorm):
    dy: Tensor
    weight: Tensor | None = None
    dsummed: Tensor | None = None
    dx: Tensor = RESULT
    dweight: Tensor = RESULT
    dbias: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        self._check([self.dy, self.x, self.dsummed], [self.weight])
        vector = Tensor.dense(self.x.shape[-1:], (self.weight or self.x).dtype)
        return {"dx": like(self.x), "dweight": vector} | ({"dbias": vector} if self.centres else {})

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point, row: Row) -> list[Store]:
            x, dy, count = self.x.load(*at), self.dy.load(*at), self.rows.count
            pull = dy * self.weight.load(at[-1]) if self.weight else dy
            centred, own_pull = x, pull
            if self.centres:
                total, total_pull = row.sums(x, pull)
                centred, own_pull = x - total / count, pull - total_pull / count
            squares, overlap = row.sums(centred * centred, centred * own_pull)
            gain = self._gain(squares)
            dx = (own_pull - centred * (overlap / count * gain * gain)) * gain
            return [
                self.dx.store(*at, value=dx + self.dsummed.load(*at) if self.dsummed else dx),
                self.dweight.store(at[-1], value=dy * centred * gain).over_points(),
                *([self.dbias.store(at[-1], value=dy).over_points()] if self.centres else []),
            ]

        return {"direct": [self.rows.sweep(formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        dy, others = data["dy"], self.rows.across.axes
        normal, deviation = self._standardised(data["x"], data["eps"])
        pull = dy * data.get("weight", 1)
        dx = (pull - self._mean(pull) * self.centres - normal * self._mean(pull * normal)) / deviation
        results = {"dx": dx + data.get("dsummed", 0), "dweight": (dy * normal).sum(others)}
        return results | ({"dbias": dy.sum(others)} if self.centres else {})

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        spread = self.rows.across.longest**0.5
        return noise / (2 * spread) if name == "dy" else noise * (spread / 2) if name == "weight" else noise

    @property
    def depth(self) -> int:
        return max(self.rows.longest, self.rows.across.longest)


class RmsNorm(_Forward):
    """out = s / sqrt(mean(s * s) + eps) * weight + bias, where s = x + residual also comes out as `summed`"""

    name = "rms_norm"
    centres = False


class LayerNorm(_Forward):
    """out = (s - mean(s)) / sqrt(variance(s) + eps) * weight + bias, where s = x + residual is also `summed`"""

    name = "layer_norm"
    centres = True


class RmsNormBackward(_Backward):
    """The gradients of `rms_norm`. After a fused add, x is `summed`, and that output's gradient `dsummed` joins dx."""

    name = "rms_norm_backward"
    centres = False


class LayerNormBackward(_Backward):
    """The gradients of `layer_norm`, with `dsummed` as for `rms_norm_backward`."""

    name = "layer_norm_backward"
    centres = True
