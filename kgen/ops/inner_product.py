"""Inner product (a fully connected layer) in its three passes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.errors import ShapeError
from kgen.ir.index import upper
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT
from kgen.ir.stage import Contraction, Stage
from kgen.ir.tensor import Tensor
from kgen.ops.epilogue import Epilogue
from kgen.ops.flattening import Matrix, Walk, matched
from kgen.ops.products import ForwardProduct, ProductOp, WeightsGradient


@dataclass(frozen=True, kw_only=True)
class InnerProduct(ForwardProduct):
    """out[b, f] = activation(bias[f] + scale[f] * sum over c of x[b, c] * w[f, c]), where c has one to four axes"""

    name = "inner_product"
    x: Tensor
    w: Tensor
    bias: Tensor | None = None
    scale: Tensor | None = None
    out: Tensor = RESULT
    activation: str = "identity"

    @property
    def factors(self) -> tuple[Tensor, Tensor]:
        return self.x, self.w

    @property
    def terms(self) -> int:
        return math.prod(map(upper, self.w.shape[1:]))

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue(self.out, self.scale, self.bias, self.activation)

    def results(self) -> dict[str, Tensor]:
        x, w, dtype = self.x, self.w, self.result_dtype()
        _require_rows(self.name, x, "batch")
        if x.shape[1:] != w.shape[1:]:
            raise ShapeError(
                f"inner_product: x {x.shape} and w {w.shape} must agree after their first axes; "
                "pass x as (batch, channels, *image) and w as (features, channels, *image)"
            )
        self.require_per_feature()
        return {"out": Tensor.dense((x.shape[0], w.shape[0]), dtype)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def product(x: Matrix, w: Matrix) -> Contraction:
            return Contraction.of(
                m=self.x.shape[:1],
                n=self.w.shape[:1],
                k=[x.columns],
                a=lambda g, m, k: x.load(m[0], k[0]),
                b=lambda g, k, n: w.load(n[0], k[0]),
                store=lambda g, m, n, total: self.epilogue.store((*m, *n), total),
            )

        return matched(self.x, self.w, product)

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return self.epilogue.reference(_flat(data["x"]) @ _flat(data["w"]).T, data)


@dataclass(frozen=True, kw_only=True)
class InnerProductBackwardData(ProductOp):
    """dx[b, c] = sum over f of dy[b, f] * w[f, c]"""

    name = "inner_product_backward_data"
    dy: Tensor
    w: Tensor
    dx: Tensor = RESULT
    accumulate: bool = False

    @property
    def factors(self) -> tuple[Tensor, Tensor]:
        return self.dy, self.w

    @property
    def terms(self) -> int:
        return upper(self.w.shape[0])

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue(self.dx, accumulate=self.accumulate)

    def results(self) -> dict[str, Tensor]:
        dy, w = self.factors
        self.require_floats()
        _require_rows(self.name, w, "features")
        if dy.shape[1:] != w.shape[:1]:
            raise ShapeError(f"{self.name}: dy has shape {dy.shape}, but w {w.shape} needs (batch, {w.shape[0]})")
        return {"dx": Tensor(dy.dtype, Walk.of(w).layout(dy.shape[0]))}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def product(w: Matrix, dx: Matrix) -> Contraction:
            return Contraction.of(
                m=self.dy.shape[:1],
                n=[w.columns],
                k=self.w.shape[:1],
                a=lambda g, m, k: self.dy.load(*m, *k),
                b=lambda g, k, n: w.load(k[0], n[0]),
                store=lambda g, m, n, total: dx.store(m[0], n[0], total),
            )

        return matched(self.w, self.epilogue, product)

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return self.epilogue.reference(np.tensordot(data["dy"], data["w"], 1), data)


@dataclass(frozen=True, kw_only=True)
class InnerProductBackwardWeights(WeightsGradient):
    """dw[f, c] = sum over b of dy[b, f] * x[b, c], and dbias[f] = sum over b of dy[b, f] if `bias` is set"""

    name = "inner_product_backward_weights"
    x: Tensor
    dy: Tensor
    dw: Tensor = RESULT
    dbias: Tensor = RESULT
    bias: bool = True
    accumulate: bool = False

    def results(self) -> dict[str, Tensor]:
        x, dy = self.factors
        self.require_floats()
        _require_rows(self.name, x, "batch")
        if dy.shape[:-1] != x.shape[:1]:
            raise ShapeError(f"{self.name}: dy has shape {dy.shape}, but x {x.shape} needs ({x.shape[0]}, features)")
        return self.gradients(Walk.of(x).layout(dy.shape[1]))

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def product(x: Matrix, dw: Matrix) -> Contraction:
            return Contraction.of(
                m=self.dy.shape[1:],
                n=[x.columns],
                k=self.dy.shape[:1],
                a=lambda g, m, k: self.dy.load(*k, *m),
                b=lambda g, k, n: x.load(k[0], n[0]),
                store=lambda g, m, n, total: dw.store(m[0], n[0], total),
            )

        found = matched(self.x, self.epilogue, product)
        return {name: [*stages, *self.bias_stages()] for name, stages in found.items()}

    def weight_sums(self, data: Mapping[str, Any]) -> HostArray:
        return np.tensordot(data["dy"].T, data["x"], 1)


def _require_rows(op: str, tensor: Tensor, rows: str) -> None:
    if not 2 <= tensor.rank <= 5:
        raise ShapeError(
            f"{op}: {tensor.name} has shape {tensor.shape}; pass it as ({rows}, channels, *image), in 2 to 5 axes"
        )


def _flat(array: HostArray) -> HostArray:
    return array.astype(np.float64, copy=False).reshape(len(array), math.prod(array.shape[1:]))
