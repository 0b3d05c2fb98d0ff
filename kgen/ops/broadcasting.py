"""What ops of two broadcast operands share, and what their gradients do. An absent operand is a run-time number."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kgen.errors import ArgumentError
from kgen.ir.dtype import DType
from kgen.ir.index import Size, as_index
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Point, Row, Stage
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Scalar, Value
from kgen.ops.checks import FLOATS, broadcast, require_dtype
from kgen.ops.elements import NUMBERS, each_element, promoted
from kgen.ops.rows import Rows, like, require_shape


@dataclass(frozen=True, kw_only=True)
class Broadcasting(Op):
    a: Tensor | None = None
    b: Tensor | None = None
    integer: bool = False  # whether the numbers that stand for absent operands are whole

    @property
    def title(self) -> str:
        """The name of the library call, for errors."""
        return self.name

    @property
    def operands(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in (("a", self.a), ("b", self.b)) if tensor}

    @property
    def shapers(self) -> list[Tensor]:
        """The tensors that broadcast to the result's shape."""
        return list(self.operands.values())

    @cached_property
    def shape(self) -> tuple[Size, ...]:
        if not self.shapers:
            raise ArgumentError(f"{self.title}: a and b are both numbers; make one of them an array")
        require_dtype(self.title, (*NUMBERS, DType.BOOL), self.a, self.b)
        return broadcast(f"{self.title}: shapes", *(tensor.shape for tensor in self.shapers))

    @property
    def common(self) -> DType:
        number = None if self.a and self.b else DType.S64 if self.integer else DType.F32
        return promoted(list(self.operands.values()), number)

    def result(self, dtype: DType) -> Tensor:
        """It lies in memory as the first operand of its shape does."""
        shape = self.shape
        models = (t for t in self.shapers if t.shape == shape and not t.layout.may_repeat)
        return replace(like(next(models, Tensor.dense(shape))), dtype=dtype)

    @property
    def register(self) -> DType:
        return DType.S32 if self.common is DType.BOOL else self.common.compute

    @property
    def number_types(self) -> dict[str, DType]:
        """The type that each number must be given in."""
        return {name: self.register for name in "ab" if name not in self.operands}

    def pair(self, at: Point) -> tuple[Value, Value]:
        a, b = (
            tensor.broadcast_load(*at).cast(self.register) if tensor else Scalar(self.register, name)
            for name, tensor in (("a", self.a), ("b", self.b))
        )
        return a, b

    def host_pair(self, data: Mapping[str, Any]) -> tuple[HostArray, HostArray]:
        wide = np.float64 if self.register.is_float else np.int64
        return np.asarray(data["a"], wide), np.asarray(data["b"], wide)

    def example_scalars(self) -> dict[str, float]:
        return dict.fromkeys(self.number_types, 2 if self.integer else 1.5)


@dataclass(frozen=True, kw_only=True)
class BroadcastingBackward(Broadcasting):
    """The gradient of each float operand in `wrt`, summed over the axes along which it was broadcast."""

    dy: Tensor
    da: Tensor = RESULT
    db: Tensor = RESULT
    wrt: str = "ab"

    @abstractmethod
    def gradients(self, dy: Value, at: Point) -> tuple[Value, Value]:
        """Those of a and b from one element of the result."""

    @abstractmethod
    def slopes(self, data: Mapping[str, Any]) -> tuple[Any, Any]:
        """The reference's derivatives by a and b."""

    def results(self) -> dict[str, Tensor]:
        require_shape(self.title, self.shape, "an array of the result's shape", self.dy)
        require_dtype(self.title, FLOATS, self.dy)
        if self.wrt not in ("a", "b", "ab"):
            raise ArgumentError(f"{self.title}: wrt={self.wrt!r} must be 'a', 'b' or 'ab'")
        wanted = {f"d{name}": like(t) for name, t in self.operands.items() if name in self.wrt and t.dtype.is_float}
        if not wanted:
            raise ArgumentError(f"{self.title}: only a float array has a gradient, and wrt={self.wrt!r} names none")
        if unwanted := [name for name in ("da", "db") if name not in wanted and getattr(self, name) is not RESULT]:
            raise ArgumentError(f"{self.title}: there is no gradient {unwanted[0]} here; pass None in its place")
        return wanted

    def _rows(self, gradient: Tensor) -> Rows:
        own = (1,) * (len(self.shape) - gradient.rank) + gradient.shape
        return Rows(self.shape, tuple(axis for axis, extent in enumerate(self.shape) if own[axis] != extent))

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def store(gradient: Tensor, at: Point, row: Row | None = None) -> Store:
            value = self.gradients(self.dy.load(*at), at)[gradient.name == "db"]
            own = zip(at[len(at) - gradient.rank :], gradient.shape, strict=True)
            return gradient.store(*(c * (extent != 1) for c, extent in own), value=row.sums(value)[0] if row else value)

        whole = [t for t in self.outputs.values() if not self._rows(t).axes]
        # The sums go first, so that a whole gradient can take dy's place.
        stages = [self._rows(t).sweep(partial(store, t)) for t in self.outputs.values() if t not in whole]
        if whole:
            lead = (0,) * (len(self.shape) - whole[0].rank)
            stages.append(each_element(whole[0], lambda at: [store(t, (*map(as_index, lead), *at)) for t in whole]))
        return {"direct": stages}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        slopes = dict(zip(("da", "db"), self.slopes(data), strict=True))
        return {
            name: np.sum(data["dy"] * slopes[name], self._rows(t).axes).reshape(tuple(map(int, t.shape)))
            for name, t in self.outputs.items()
        }

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        return noise / self.depth**0.5 if name == "dy" and not (whole and self.is_exact) else noise

    @property
    def depth(self) -> int:
        return max(self._rows(gradient).longest for gradient in self.outputs.values())
