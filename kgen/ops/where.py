"""Select, and its gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.ir.dtype import DType
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT
from kgen.ir.stage import Point, Stage
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Value, where
from kgen.ops.broadcasting import Broadcasting, BroadcastingBackward
from kgen.ops.checks import require_dtype
from kgen.ops.elements import each_element


@dataclass(frozen=True, kw_only=True)
class _Conditional(Broadcasting):
    condition: Tensor

    @property
    def shapers(self) -> list[Tensor]:
        require_dtype(self.name, [DType.BOOL], self.condition)
        return [*super().shapers, self.condition]

    @property
    def is_exact(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class Where(_Conditional):
    """out = a where condition holds, and b elsewhere"""

    name = "where"
    out: Tensor = RESULT

    @property
    def number_types(self) -> dict[str, DType]:
        """A number is stored as it is, so it must fit the result."""
        return dict.fromkeys(super().number_types, self.common)

    def results(self) -> dict[str, Tensor]:
        return {"out": self.result(self.common)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point) -> Store:
            return self.out.store(*at, value=where(self.condition.broadcast_load(*at), *self.pair(at)))

        return {"direct": [each_element(self.out, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"out": np.where(data["condition"], *self.host_pair(data))}


@dataclass(frozen=True, kw_only=True)
class WhereBackward(_Conditional, BroadcastingBackward):
    """da = dy where condition holds, and db = dy elsewhere, summed to the operand's shape"""

    name = "where_backward"

    def gradients(self, dy: Value, at: Point) -> tuple[Value, Value]:
        condition = self.condition.broadcast_load(*at)
        return where(condition, dy, 0), where(condition, 0, dy)

    def slopes(self, data: Mapping[str, Any]) -> tuple[Any, Any]:
        return data["condition"], ~data["condition"]
