"""Scaled dot-product attention and its gradients, as products around a softmax."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.errors import ShapeError
from kgen.ir.dtype import DType
from kgen.ir.index import Size, upper
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Layout
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Contraction, Point, Row, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Scalar, apply, where
from kgen.ops.checks import FLOATS, broadcast, require_dtype, require_same_dtype
from kgen.ops.rows import like, require_shape

_SCALE = Scalar(DType.F32, "scale")


@dataclass(frozen=True, kw_only=True)
class _Attending(Op):
    """Arrays are (batch, heads, length, width). Neighbouring query heads may share one of key and value."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None = None
    causal: bool = False

    def _check(self) -> tuple[Size, ...]:
        """Returns the shape of the attention's result."""
        q, k, v = self.query, self.key, self.value
        require_dtype(self.name, FLOATS, q)
        require_dtype(self.name, (*FLOATS, DType.BOOL), self.mask)
        for other in (k, v):
            require_same_dtype(self.name, q, other)
        fits = q.rank == k.rank == v.rank == 4 and k.shape[:3] == v.shape[:3] and q.shape[::3] == k.shape[::3]
        if not fits or k.shape[1] == 0 or int(q.shape[1]) % int(k.shape[1]):
            raise ShapeError(
                f"{self.name}: query {q.shape}, key {k.shape} and value {v.shape} don't fit; pass each as "
                "(batch, heads, length, width), with the query's heads a multiple of the others'"
            )
        pairs = self._scratch("pairs").shape
        if self.mask and broadcast(f"{self.name}: mask and scores", self.mask.shape, pairs) != pairs:
            raise ShapeError(f"{self.name}: mask {self.mask.shape} must broadcast to the scores, {pairs}")
        return (*q.shape[:3], v.shape[3])

    @property
    def _group(self) -> int:
        return int(self.query.shape[1]) // int(self.key.shape[1])

    def _scratch(self, name: str) -> Tensor:
        """A number for each pair of a query and a key."""
        return Tensor.dense((*self.query.shape[:3], self.key.shape[2]), name=name)

    def _row(self, g: Point, row: Point) -> Point:
        return g[0], g[1] * self._group + row[0], row[1]

    def _per_row(self, out: Tensor, a: Tensor, b: Tensor, transposed: bool) -> Contraction:
        """out = a @ b, where `a` and `out` have a row for each query."""
        return Contraction.of(
            g=b.shape[:2],
            m=[self._group, a.shape[2]],
            n=out.shape[3:],
            k=a.shape[3:],
            a=lambda g, m, k: a.load(*self._row(g, m), *k),
            b=lambda g, k, n: b.load(*g, *n, *k) if transposed else b.load(*g, *k, *n),
            store=lambda g, m, n, total: out.store(*self._row(g, m), *n, value=total),
        )

    def _weigh(self, weights: Tensor) -> list[Stage]:
        scores = self._scratch("scores")

        def softmax(query: Point, row: Row) -> Store:
            at = (*query, *row.position)
            x = scores.load(*at) * _SCALE
            if self.mask:
                given = self.mask.broadcast_load(*at)
                x = x + (where(given, 0.0, -math.inf) if self.mask.dtype is DType.BOOL else given)
            x = where(at[3] <= at[2], x, -math.inf) if self.causal else x
            peak = row.fold(x, -math.inf, lambda mine, theirs: where(mine < theirs, theirs, mine))
            term = apply("exp", x - where(apply("eq", peak, -math.inf), 0, peak))
            (total,) = row.sums(term)
            return weights.store(*at, value=term * where(apply("eq", total, 0), 0, 1 / total))

        product = self._per_row(scores, self.query, self.key, True)
        return [product, Sweep.reduce(scores.shape[:3], scores.shape[3:], softmax)]

    def _shared(self, array: HostArray) -> HostArray:
        return np.repeat(array, self._group, 1)

    def _host_weights(self, data: Mapping[str, Any]) -> HostArray:
        x = data["scale"] * data["query"] @ self._shared(data["key"]).mT
        if self.mask:
            x = x + (np.where(data["mask"], 0, -np.inf) if self.mask.dtype is DType.BOOL else data["mask"])
        x = np.where(np.tri(*x.shape[2:], dtype=np.bool_), x, -np.inf) if self.causal else x
        terms = np.exp(x - x.max(-1, keepdims=True, initial=-np.finfo(float).max))
        return np.asarray(terms / np.maximum(terms.sum(-1, keepdims=True), 1))

    def example_scalars(self) -> dict[str, float]:
        return {"scale": max(upper(self.query.shape[3]), 1) ** -0.5}

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        return noise / 2 if whole and name != "mask" else noise

    @property
    def depth(self) -> int:
        return upper(self.query.shape[3]) + max(upper(self.key.shape[2]), upper(self.query.shape[2]) * self._group)


@dataclass(frozen=True, kw_only=True)
class Attention(_Attending):
    """out = softmax(scale * query @ key.T + mask) @ value

    A false in a bool mask hides a key, and `causal` hides those after the query. A query that sees none gives zeros.
    """

    name = "attention"
    out: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        return {"out": Tensor(self.query.dtype, Layout.dense(self._check(), like(self.query).layout.order))}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        weights = self._scratch("weights")
        return {"direct": [*self._weigh(weights), self._per_row(self.out, weights, self.value, False)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"out": self._host_weights(data) @ self._shared(data["value"])}


@dataclass(frozen=True, kw_only=True)
class AttentionBackward(_Attending):
    """The gradients of `attention` by query, key and value. The softmax is worked out again."""

    name = "attention_backward"
    dy: Tensor
    dquery: Tensor = RESULT
    dkey: Tensor = RESULT
    dvalue: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        require_shape(self.name, self._check(), "an array of the result's shape", self.dy)
        require_same_dtype(self.name, self.query, self.dy)
        return {"dquery": like(self.query), "dkey": like(self.key), "dvalue": like(self.value)}

    def _per_key(self, out: Tensor, pairs: Tensor, b: Tensor) -> Contraction:
        """out = pairs.T @ b, summed over the heads that share a key."""
        return Contraction.of(
            g=out.shape[:2],
            m=out.shape[2:3],
            n=out.shape[3:],
            k=[self._group, b.shape[2]],
            a=lambda g, m, k: pairs.load(*self._row(g, k), *m),
            b=lambda g, k, n: b.load(*self._row(g, k), *n),
            store=lambda g, m, n, total: out.store(*g, *m, *n, value=total),
        )

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        weights, dweights, dscores = map(self._scratch, ("weights", "dweights", "dscores"))

        def through_softmax(query: Point, row: Row) -> Store:
            weight, slope = (tensor.load(*query, *row.position) for tensor in (weights, dweights))
            return dscores.store(*query, *row.position, value=_SCALE * weight * (slope - row.sums(weight * slope)[0]))

        stages = [
            *self._weigh(weights),
            self._per_row(dweights, self.dy, self.value, True),
            Sweep.reduce(weights.shape[:3], weights.shape[3:], through_softmax),
            self._per_row(self.dquery, dscores, self.key, False),
            self._per_key(self.dkey, dscores, self.query),
            self._per_key(self.dvalue, weights, self.dy),
        ]
        return {"direct": stages}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        def pooled(x: HostArray) -> HostArray:
            return np.asarray(x.reshape(len(x), int(self.key.shape[1]), self._group, *x.shape[2:]).sum(2))

        weights, slopes = self._host_weights(data), data["dy"] @ self._shared(data["value"]).mT
        dscores = data["scale"] * weights * (slopes - (weights * slopes).sum(-1, keepdims=True))
        dq, dk, dv = dscores @ self._shared(data["key"]), dscores.mT @ data["query"], weights.mT @ data["dy"]
        return {"dquery": dq, "dkey": pooled(dk), "dvalue": pooled(dv)}
