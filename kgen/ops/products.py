"""What matmul, convolution and inner product share, in every pass: element types, and the data to check them on."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kgen.errors import ArgumentError, DTypeError, ShapeError
from kgen.ir.dtype import DType
from kgen.ir.index import Size, upper
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Layout
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Point, Row, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ops.checks import FLOATS, require_dtype, require_same_dtype
from kgen.ops.epilogue import Epilogue, epilogue_text
from kgen.ops.wish import GrantsWishes, Wish

BYTES = (DType.U8, DType.S8)
_BYTE_PRODUCT = 8000  # the typical size of a product of two random bytes
_MOST_EXACT_TERMS = {DType.U8: 2**31 // (255 * 128), DType.S8: (2**31 - 1) // (128 * 128)}


class ProductOp(GrantsWishes):
    @property
    @abstractmethod
    def factors(self) -> tuple[Tensor, Tensor]: ...

    @property
    @abstractmethod
    def terms(self) -> int:
        """The most products in one sum."""

    @property
    @abstractmethod
    def epilogue(self) -> Epilogue: ...

    @property
    def is_8_bit(self) -> bool:
        return self.factors[0].dtype in BYTES

    @property
    def accumulates(self) -> bool:
        return self.epilogue.accumulate

    def require_floats(self) -> None:
        require_dtype(self.name, FLOATS, *self.factors)
        require_same_dtype(self.name, *self.factors)

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        spread = math.sqrt(max(self.terms, 1))
        if name == "scale" and whole:
            return np.asarray(2.0 ** (noise - 2))
        if name == "scale":  # some 8-bit results saturate, and most don't
            wanted = 100 if self.epilogue.out.dtype in BYTES else 1
            return np.asarray(np.exp(noise / 4) * (wanted / spread / _BYTE_PRODUCT if self.is_8_bit else 1))
        if name == self.factors[1].name and not (whole or self.is_8_bit):
            return noise / (spread * self.example_scalars().get("alpha", 1))
        return noise

    def example_range(self, name: str, whole: bool) -> tuple[int, int] | None:
        return None if whole else {DType.U8: (0, 256), DType.S8: (-128, 128)}.get(self.tensors[name].dtype)

    def error_scale(self, name: str, expected: HostArray) -> float:
        return self.epilogue.gain

    @property
    def depth(self) -> int:
        return 1 if self.is_8_bit else self.terms  # integer sums don't round

    @property
    def is_exact(self) -> bool:
        return self.epilogue.function.is_exact

    @property
    def sums_are_exact(self) -> bool:
        return True


class ForwardProduct(ProductOp):
    """A product with a scale, a bias and an activation, on floats or on bytes."""

    @property
    def plainer(self) -> Op | None:
        bare = self if self.is_8_bit else replace(self, bias=None, activation="identity")  # type: ignore[call-arg]
        return None if bare == self else bare

    def __post_init__(self, wish: Wish | None) -> None:
        self.settle("activation", epilogue_text(self.name, self.epilogue.activation))
        super().__post_init__(wish)
        require_dtype(self.name, (*FLOATS, *BYTES, DType.S32), self.epilogue.out)

    def result_dtype(self) -> DType:
        """Check the inputs' types. Bytes give int32, or float32 if the epilogue needs floats."""
        (first, second), epilogue = self.factors, self.epilogue
        require_dtype(self.name, (*FLOATS, *BYTES), first)
        require_dtype(self.name, FLOATS, epilogue.scale)
        require_dtype(self.name, (*FLOATS, DType.S32) if self.is_8_bit else FLOATS, epilogue.bias)
        if not self.is_8_bit:
            self.require_floats()
            return first.dtype
        if second.dtype is not DType.S8:
            raise DTypeError(
                f"{self.name}: {first.name} is {first.dtype.value} and {second.name} is {second.dtype.value}; "
                f"an 8-bit product takes {second.name} as int8"
            )
        if self.terms > (most := _MOST_EXACT_TERMS[first.dtype]):
            raise ShapeError(
                f"{self.name}: a sum of {self.terms} products of {first.dtype.value} and int8 could overflow int32; "
                f"the limit is {most}, so split the sum, or use floats"
            )
        has_floats = any(tensor.dtype.is_float for tensor in (epilogue.scale, epilogue.bias) if tensor)
        return DType.S32 if self.is_exact and not has_floats else DType.F32

    def require_per_feature(self) -> None:
        features, scale, bias = self.factors[1].shape[:1], self.epilogue.scale, self.epilogue.bias
        if bias and bias.shape != features:
            raise ShapeError(f"{self.name}: bias has shape {bias.shape}; pass one value per feature, {features}")
        if scale and scale.shape not in ((), (1,), features):
            raise ShapeError(
                f"{self.name}: scale has shape {scale.shape}; pass one value, or one per feature, {features}"
            )

    @property
    def converts(self) -> bool:
        return self.is_8_bit


class WeightsGradient(ProductOp):
    """A sum over the batch and the pixels. A subclass declares these as fields."""

    x: Tensor
    dy: Tensor
    dw: Tensor
    dbias: Tensor
    bias: bool
    accumulate: bool

    @abstractmethod
    def weight_sums(self, data: Mapping[str, Any]) -> HostArray:
        """The reference for dw, before its epilogue."""

    @property
    def factors(self) -> tuple[Tensor, Tensor]:
        return self.x, self.dy

    @property
    def samples(self) -> tuple[Size, ...]:
        """The axes that the sums run over."""
        return self.dy.shape[0], *self.dy.shape[2:]

    @property
    def terms(self) -> int:
        return math.prod(map(upper, self.samples))

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue(self.dw, accumulate=self.accumulate)

    @property
    def bias_epilogue(self) -> Epilogue:
        return Epilogue(self.dbias, accumulate=self.accumulate)

    def gradients(self, layout: Layout) -> dict[str, Tensor]:
        dw = Tensor(self.x.dtype, layout)
        if self.bias:
            return {"dw": dw, "dbias": Tensor.dense(dw.shape[:1], dw.dtype)}
        if self.dbias is not RESULT:
            raise ArgumentError(f"{self.name}: dbias is given, but bias is off; leave one of them out")
        return {"dw": dw}

    def bias_stages(self) -> list[Sweep]:
        def formula(at: Point, row: Row) -> Store:
            image, *pixel = row.position
            return self.bias_epilogue.store(at, row.sums(self.dy.load(image, *at, *pixel))[0])

        return [Sweep.reduce(self.dbias.shape, self.samples, formula)] if self.bias else []

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        results = self.epilogue.reference(self.weight_sums(data), data)
        if self.bias:
            results |= self.bias_epilogue.reference(data["dy"].sum(axis=(0, *range(2, self.dy.rank))), data)
        return results
