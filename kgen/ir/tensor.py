"""A typed, laid-out block of memory, and the loads and stores that reach it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kgen.ir.dtype import DType
from kgen.ir.index import ALWAYS, Index, Size, as_index, product
from kgen.ir.layout import Layout
from kgen.ir.value import Const, Load, Value

ALIGNMENT = 16  # bytes, the widest vector access that needs an aligned address
LINE_BYTES = 64  # of a CPU's cache


@dataclass(frozen=True)
class Tensor:
    """The tensor's offset in its buffer is a kernel argument; `aligned` promises that it is a multiple of 16 bytes."""

    dtype: DType
    layout: Layout
    aligned: bool = True
    name: str = ""

    @staticmethod
    def dense(shape: Sequence[Size], dtype: DType = DType.F32, name: str = "") -> Tensor:
        return Tensor(dtype, Layout.dense(shape), name=name)

    @cached_property
    def _hash(self) -> int:
        return hash((self.layout, self.dtype.size, self.aligned))

    def __hash__(self) -> int:
        return self._hash

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.layout.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def bytes(self) -> Size:
        return self.layout.span * self.dtype.size

    def contains(self, *coordinates: Size) -> Index:
        """The condition that coordinates lie inside the shape."""
        inside = Index() if 0 in self.shape else ALWAYS
        for coordinate, extent in zip(map(as_index, coordinates), self.shape, strict=True):
            inside &= (coordinate >= 0) & (coordinate < extent)
        return inside

    def load(self, *coordinates: Size, outside: float | None = None) -> Value:
        """One element. With `outside`, coordinates may leave the shape and then give that number."""
        guard = ALWAYS if outside is None and 0 not in self.shape else self.contains(*coordinates)
        compute = self.dtype.compute
        anywhere = Load(compute, self, self.dtype, Index(), ALWAYS, Const(compute, outside or 0))
        return anywhere.at(self.layout.offset(coordinates), guard)

    def broadcast_load(self, *coordinates: Size) -> Value:
        """One element of this tensor broadcast, by NumPy's rule, to the shape that `coordinates` run over."""
        own = coordinates[len(coordinates) - self.rank :]
        return self.load(*(0 if extent == 1 else c for c, extent in zip(own, self.shape, strict=True)))

    def store(self, *coordinates: Size, value: Value, guard: Index = ALWAYS, atomic: bool = False) -> Store:
        return Store(self, self.layout.offset(coordinates), value.cast(self.dtype.compute), guard, atomic)


@dataclass(frozen=True)
class Store:
    """Write `value` where `guard` holds, rounding or saturating it to the tensor's type. `atomic` adds it instead.

    If the address comes from data, points that differ in an axis which it uses outside its look-ups never collide.
    """

    tensor: Tensor
    offset: Index
    value: Value
    guard: Index = ALWAYS
    atomic: bool = False
    summed: bool = False
    exclusive: bool = False  # no other work-item adds to this address, so a plain addition will do
    bypasses: bool = False  # whole cache lines go straight to memory

    def over_points(self) -> Store:
        """In a sweep, write the sum of the values at all points. The address may depend only on the row."""
        return replace(self, summed=True)

    @property
    def variables(self) -> frozenset[str]:
        return self.offset.variables | self.value.variables | self.guard.variables

    def substitute(self, values: Mapping[str, Size]) -> Store:
        offset, guard = self.offset.substitute(values), self.guard.substitute(values)
        return replace(self, offset=offset, value=self.value.substitute(values), guard=guard)

    def guarded(self, condition: Index) -> Store:
        return replace(self, guard=self.guard & condition)

    def replacing(self, leaves: Mapping[Value, Value]) -> Store:
        return replace(self, value=self.value.replacing(leaves))
