"""Broadcasting arithmetic, comparisons and SwiGLU, and their gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.errors import ArgumentError, DTypeError
from kgen.ir.dtype import DType
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT
from kgen.ir.stage import Point, Stage
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Value
from kgen.ops.broadcasting import Broadcasting, BroadcastingBackward
from kgen.ops.elements import each_element, function_name, wrapped
from kgen.ops.operators import OPERATORS, Operator


@dataclass(frozen=True, kw_only=True)
class _OfTwoElements(Broadcasting):
    function: str

    @property
    def entry(self) -> Operator:
        return OPERATORS[function_name(self.name, self.function, OPERATORS)]

    @property
    def title(self) -> str:
        return self.name.replace("binary", self.function)

    @property
    def register(self) -> DType:
        return DType.F32 if self.entry.kind == "real" else super().register

    @property
    def number_types(self) -> dict[str, DType]:
        """A comparison rounds a number as the array's elements were, so that float16's 0.1 equals 0.1."""
        usual = super().number_types
        return dict.fromkeys(usual, self.common) if self.entry.kind == "truth" and self.common.is_float else usual

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        return np.abs(noise) + 1 if name == self.entry.positive else super().example(name, noise, whole)

    @property
    def is_exact(self) -> bool:
        return self.entry.kind in ("whole", "truth")


@dataclass(frozen=True, kw_only=True)
class Binary(_OfTwoElements):
    """out = function(a, b)"""

    name = "binary"
    out: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        kind, dtype = self.entry.kind, self.common
        result = self.result(
            DType.BOOL if kind == "truth" else dtype if kind != "real" or dtype.is_float else DType.F32
        )
        if (kind == "floats only" and not dtype.is_float) or (kind == "whole" and dtype is DType.BOOL):
            raise DTypeError(f"{self.title}: the operands are {dtype.value}; convert one to float32")
        return {"out": result}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point) -> Store:
            value = self.entry.formula(*self.pair(at))
            return self.out.store(*at, value=wrapped(value, self.out.dtype) if self.entry.kind == "whole" else value)

        return {"direct": [each_element(self.out, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"out": self.entry.reference(*self.host_pair(data))}


@dataclass(frozen=True, kw_only=True)
class BinaryBackward(_OfTwoElements, BroadcastingBackward):
    """da, db = dy times each derivative of function(a, b), summed to the operand's shape"""

    name = "binary_backward"

    def results(self) -> dict[str, Tensor]:
        if not self.entry.gradients:
            raise ArgumentError(f"{self.name}: {self.function} gives truths, which have no gradient")
        return super().results()

    def gradients(self, dy: Value, at: Point) -> tuple[Value, Value]:
        assert self.entry.gradients
        return self.entry.gradients(dy, *self.pair(at))

    def slopes(self, data: Mapping[str, Any]) -> tuple[Any, Any]:
        assert self.entry.slopes
        return self.entry.slopes(*self.host_pair(data))
