"""Cross-entropy of logits against class numbers, forward and backward."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from kgen.errors import ArgumentError, ShapeError, unknown
from kgen.ir.dtype import DType
from kgen.ir.index import Size
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT
from kgen.ir.stage import Point, Row, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Value, apply, from_index, lookup, where
from kgen.ops.checks import FLOATS, require_dtype
from kgen.ops.indexed import INDEX_TYPES, Indexed, IndexRange
from kgen.ops.rows import Rows, like, require_shape
from kgen.ops.softmax import Measure, log_probabilities, measures

_REDUCTIONS = ("mean", "sum", "none")
_LONG_ROW = 2**13  # classes, from which a loss streams its rows: unlike a softmax, it never needs them again


@dataclass(frozen=True, kw_only=True)
class _OverClasses(Indexed):
    logits: Tensor
    target: Tensor
    reduction: str = "mean"
    ignore_index: int = -100

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.name, self.logits, 1 if self.logits.rank > 1 else 0)

    def _loss_shape(self) -> tuple[Size, ...]:
        """Check the fields that both passes have."""
        require_dtype(self.name, FLOATS, self.logits)
        require_dtype(self.name, INDEX_TYPES, self.target)
        require_shape(self.name, self.rows.points, "one class number for each row of logits", self.target)
        if self.rows.length == 0:
            raise ShapeError(
                f"{self.name}: logits {self.logits.shape} has no classes; pass it as (batch, classes, ...)"
            )
        if self.reduction not in _REDUCTIONS:
            raise ArgumentError(f"{self.name}: {unknown('reduction', self.reduction, _REDUCTIONS)}")
        if not isinstance(self.ignore_index, Integral) or abs(int(self.ignore_index)) >= 2**31:
            raise ArgumentError(f"{self.name}: ignore_index={self.ignore_index!r} must be a 32-bit whole number")
        return self.rows.points if self.reduction == "none" else ()

    def index_ranges(self) -> dict[str, IndexRange]:
        return {"target": IndexRange(int(self.rows.length), self.ignore_index)}

    def _counts(self, point: Point) -> Value:
        return apply("ne", self.target.load(*point), int(self.ignore_index))

    def _parts(self, data: Mapping[str, Any]) -> tuple[HostArray, HostArray, HostArray]:
        """The log-probabilities, where the targets lie among them, and each row's weight in the loss."""
        (axis,) = self.rows.axes
        logs, target = log_probabilities(data["logits"], (axis,)), np.expand_dims(data["target"], axis)
        counts = target != self.ignore_index
        weights = np.where(counts, 1 / np.float64(counts.sum() if self.reduction == "mean" else 1), 0)
        return logs, np.indices(logs.shape, sparse=True)[axis] == target, weights

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        if name != "target":
            return noise
        classes = np.random.default_rng(whole).integers(self.rows.longest, size=noise.shape)
        is_first = np.arange(noise.size).reshape(noise.shape) == 0
        return np.where((noise == 2) & ~is_first, self.ignore_index, classes)

    @property
    def depth(self) -> int:
        return max(self.rows.longest, 1 if self.reduction == "none" else self.rows.across.longest)


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(_OverClasses):
    """loss = -log_softmax(logits)[target] along axis 1, reduced over the rows whose target isn't `ignore_index`"""

    name = "cross_entropy"
    loss: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        return {"loss": Tensor.dense(self._loss_shape(), self.logits.dtype)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        return {name: self._stages(measure) for name, measure in measures(self.rows, _LONG_ROW).items()}

    def _stages(self, measure: Measure) -> list[Stage]:
        rows, (axis,) = self.rows, self.rows.axes
        losses = self.loss if self.reduction == "none" else Tensor.dense(rows.points, name="losses")

        def each(at: Point, row: Row) -> Store:
            point, (peak, total) = rows.point_of(at), measure(self.logits.load(*at), row)
            chosen = self.logits.load(*at[:axis], lookup(self.target.load(*point), rows.length), *at[axis + 1 :])
            return losses.store(*point, value=where(self._counts(point), peak - chosen + apply("log", total), 0))

        def together(_: Point, row: Row) -> Store:
            total, count = row.sums(losses.load(*row.position), self._counts(row.position).cast(DType.S32))
            return self.loss.store(value=total / count if self.reduction == "mean" else total)

        return [rows.sweep(each), *([] if losses is self.loss else [Sweep.reduce((), rows.points, together)])]

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        logs, is_target, weights = self._parts(data)
        losses = (np.where(is_target, -logs, 0) * weights).sum(self.rows.axes)
        is_undefined = self.reduction == "mean" and not weights.any()
        return {"loss": losses if self.reduction == "none" else np.asarray(np.nan if is_undefined else losses.sum())}


@dataclass(frozen=True, kw_only=True)
class CrossEntropyBackward(_OverClasses):
    """dlogits = (softmax(logits) - one_hot(target)) * dloss, weighted as in the loss. `dloss` defaults to 1."""

    name = "cross_entropy_backward"
    dloss: Tensor | None = None
    dlogits: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        require_dtype(self.name, FLOATS, self.dloss)
        require_shape(self.name, self._loss_shape(), "the shape of the loss", self.dloss)
        return {"dlogits": like(self.logits)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        return {name: self._stages(measure) for name, measure in measures(self.rows).items()}

    def _stages(self, measure: Measure) -> list[Stage]:
        rows, counted = self.rows, Tensor.dense((), DType.S32, "counted")

        def count(_: Point, row: Row) -> Store:
            return counted.store(value=row.sums(self._counts(row.position).cast(DType.S32))[0])

        def each(at: Point, row: Row) -> Store:
            point, x = rows.point_of(at), self.logits.load(*at)
            peak, total = measure(x, row)
            is_target = apply("eq", from_index(at[rows.axes[0]]), self.target.load(*point).cast(DType.S32))
            value = apply("exp", x - peak) * (1 / total) - is_target.cast(DType.F32)
            weight = self.dloss.broadcast_load(*point) if self.dloss else from_index(1, DType.F32)
            weight = weight / counted.load() if self.reduction == "mean" else weight
            return self.dlogits.store(*at, value=value * where(self._counts(point), weight, 0))

        return [*([Sweep.reduce((), rows.points, count)] if self.reduction == "mean" else []), rows.sweep(each)]

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        logs, is_target, weights = self._parts(data)
        dloss = np.expand_dims(np.broadcast_to(data.get("dloss", 1), data["target"].shape), self.rows.axes)
        return {"dlogits": (np.exp(logs) - is_target) * weights * dloss}

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        if name == "dloss" and self.reduction == "mean":
            return np.asarray(min(self.rows.across.longest, 2**15))
        return super().example(name, noise, whole)
