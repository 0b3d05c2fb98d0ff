"""While `kgen.jit` traces a function, that thread's library calls and new arrays go to the tracer."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

from kgen.errors import ArgumentError

if TYPE_CHECKING:
    from kgen.ir.op import Op
    from kgen.ir.tensor import Tensor
    from kgen.runtime.array import Array


class Tracer(Protocol):
    def empty(self, tensor: Tensor) -> Array:
        """An array that exists only while the trace runs."""

    def stand_in(self, given: Any, copy: bool = False) -> Any:
        """The traced form of any kind of array. With `copy`, a NumPy array's is one that may be written."""

    def record(
        self, op: Op, arrays: Mapping[str, Array], scalars: Mapping[str, Any], config: Any, check_indices: bool
    ) -> None: ...


tracer: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


def require_no_tracer(action: str) -> None:
    if tracer.get():
        raise ArgumentError(
            f"jit: an array can't be {action} while the function is traced, since later calls would not repeat that; "
            "use library calls such as kgen.where, or return the array and do it outside"
        )
