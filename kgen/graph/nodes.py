"""What a trace consists of: ops in order, over views of blocks of memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from kgen.api.late import Late
from kgen.ir.op import Op
from kgen.ir.tensor import Tensor
from kgen.ops.indexed import IndexRange
from kgen.runtime.overlap import Overlap, Place, overlap
from kgen.schedules.planner import Pins


@dataclass(eq=False)
class Storage:
    """A temporary of `size` bytes, or memory that is `given` by the caller."""

    size: int = 0
    given: bool = False

    @property
    def int_ptr(self) -> int:
        """It is the buffer of a traced array, and this tells it from the others."""
        return id(self)


class View(NamedTuple):
    """A tensor without a name, whose origin is `origin` bytes into a storage."""

    storage: Storage
    origin: int
    tensor: Tensor

    @staticmethod
    def fresh(tensor: Tensor) -> View:
        low, high = _reach(tensor)
        return View(Storage(high - low), -low, replace(tensor, name=""))

    @property
    def extent(self) -> tuple[int, int]:
        """The first byte, and one past the last."""
        low, high = _reach(self.tensor)
        return self.origin + low, self.origin + high

    @property
    def is_dense(self) -> bool:
        return _is_dense(self.tensor)

    @property
    def is_whole(self) -> bool:
        """Whether it has every byte of a temporary."""
        return not self.storage.given and self.is_dense and self.extent == (0, self.storage.size)

    def overlap(self, other: View) -> Overlap:
        if self.storage is not other.storage:
            return Overlap.NONE
        return overlap(*(Place(0, view.extent[0], view.tensor) for view in (self, other)))

    def meets(self, other: View) -> bool:
        return self.overlap(other) is not Overlap.NONE

    def covers(self, other: View) -> bool:
        """Whether it surely has each of the other's elements."""
        if self.storage is not other.storage or self.tensor.dtype is not other.tensor.dtype:
            return False
        (low, high), (start, end) = self.extent, other.extent
        return self == other or (self.is_dense and low <= start and end <= high)


@lru_cache(maxsize=4096)
def _reach(tensor: Tensor) -> tuple[int, int]:
    low, high = tensor.layout.bounds
    return int(low) * tensor.dtype.size, int(high) * tensor.dtype.size


@lru_cache(maxsize=4096)
def _is_dense(tensor: Tensor) -> bool:
    return tensor.size == tensor.layout.span and not tensor.layout.may_repeat


@dataclass(frozen=True, eq=False)
class Node:
    """One call, or several that are fused."""

    op: Op
    views: dict[str, View]
    scalars: dict[str, Any] = field(default_factory=dict)
    config: Pins = None
    parts: tuple[Node, ...] = ()  # the two that were fused

    @cached_property
    def reads(self) -> list[View]:
        return [self.views[name] for name in self.op.inputs]

    @cached_property
    def writes(self) -> list[View]:
        return [self.views[name] for name in self.op.outputs]

    @property
    def overwritten(self) -> dict[str, str | None]:
        """Each input that a result would overwrite, with the name of the result if the two are the same array."""
        found: dict[str, str | None] = {}
        for result in self.op.outputs:
            for name, view in self.views.items():
                if name not in self.op.outputs and (kind := view.overlap(self.views[result])) is not Overlap.NONE:
                    found[name] = result if kind is Overlap.SAME else None
        return found

    def with_views(self, views: dict[str, View]) -> Node:
        """The same call on other arrays."""
        op = _with_tensors(self.op, *((name, view.tensor) for name, view in views.items()))
        return replace(self, op=op, views=self.views | views)

    def moved(self, change: Callable[[View], View]) -> Node:
        return replace(self, views={name: change(view) for name, view in self.views.items()})


@lru_cache(maxsize=4096)
def _with_tensors(op: Op, *tensors: tuple[str, Any]) -> Op:
    return replace(op, **dict(tensors))


@dataclass(frozen=True, eq=False)
class Check:
    """A wait for some indices, which raises if one is out of range."""

    op: str
    name: str
    allowed: IndexRange
    view: View

    @property
    def reads(self) -> list[View]:
        return [self.view]

    @property
    def writes(self) -> list[View]:
        return []

    def moved(self, change: Callable[[View], View]) -> Check:
        return replace(self, view=change(self.view))


@dataclass(frozen=True)
class Graph:
    nodes: list[Node | Check]
    results: list[View]
    constants: dict[Storage, list[View]]

    def is_constant(self, view: View) -> bool:
        """Whether the caller has declared it so."""
        return any(declared.covers(view) for declared in self.constants.get(view.storage, ()))

    def steady_nodes(self) -> set[Node | Check]:
        """Those that give the same results in every call, if nothing else writes there."""
        steady: set[Node | Check] = set()
        changing: set[Storage] = set()
        for node in self.nodes:
            is_late = isinstance(node, Node) and any(isinstance(number, Late) for number in node.scalars.values())
            reads = (self.is_constant(v) if v.storage.given else v.storage not in changing for v in node.reads)
            if all(reads) and not is_late:
                steady.add(node)
            else:
                changing.update(view.storage for view in node.writes)
        return steady

    @cached_property
    def returned(self) -> set[Storage]:
        return {view.storage for view in self.results}

    def is_private(self, storage: Storage) -> bool:
        """Whether the caller never sees it."""
        return not storage.given and storage not in self.returned
