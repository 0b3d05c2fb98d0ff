"""The two loop nests that every op lowers to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, TypeAlias

from kgen.ir.index import Index, Size, product, unflatten, variable
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Const, Load, Operand, Slot, Value, nodes

Point: TypeAlias = tuple[Index, ...]
Stores: TypeAlias = Store | Sequence[Store]


class Axis(NamedTuple):
    name: str
    extent: Size

    @property
    def position(self) -> Index:
        return variable(self.name, self.extent)


Axes: TypeAlias = tuple[Axis, ...]


def volume(axes: Axes) -> Size:
    return product(axis.extent for axis in axes)


def spread(axes: Axes, flat: Size) -> dict[str, Index]:
    """The substitution that walks `axes` in row-major order as `flat` counts up."""
    return dict(zip((axis.name for axis in axes), unflatten(flat, (axis.extent for axis in axes)), strict=True))


def _axes(prefix: str, extents: Sequence[Size]) -> tuple[Axes, Point]:
    axes = tuple(Axis(f"{prefix}{number}", extent) for number, extent in enumerate(extents))
    return tuple(axis for axis in axes if axis.extent != 1), tuple(axis.position for axis in axes)


def _stores(stores: Stores) -> tuple[Store, ...]:
    return tuple(store for store in ([stores] if isinstance(stores, Store) else stores) if 0 not in store.tensor.shape)


@dataclass(frozen=True)
class Contraction:
    """`stores(g, m, n, total)`, where `total` is the sum over k of `a(g, m, k) * b(g, k, n)`."""

    g: Axes
    m: Axes
    n: Axes
    k: Axes
    a: Value
    b: Value
    stores: tuple[Store, ...]

    @staticmethod
    def of(
        *,
        g: Sequence[Size] = (),
        m: Sequence[Size],
        n: Sequence[Size],
        k: Sequence[Size],
        a: Callable[[Point, Point, Point], Value],
        b: Callable[[Point, Point, Point], Value],
        store: Callable[[Point, Point, Point, Value], Stores],
    ) -> Contraction:
        """Run the index functions once. A group axis that only one operand uses joins that operand's side."""
        (gs, gi), (ms, mi), (ns, ni), (ks, ki) = _axes("g", g), _axes("m", m), _axes("n", n), _axes("k", k)
        left, right = a(gi, mi, ki), b(gi, ki, ni)
        rows = tuple(axis for axis in gs if axis.name not in right.variables)
        columns = tuple(axis for axis in gs if axis.name not in left.variables and axis not in rows)
        groups = tuple(axis for axis in gs if axis not in rows + columns)
        stores = _stores(store(gi, mi, ni, Slot(left.dtype, "total")))
        return Contraction(groups, rows + ms, columns + ns, ks, left, right, stores)

    @property
    def total(self) -> Slot:
        return Slot(self.a.dtype, "total")

    @property
    def extents(self) -> tuple[Size, Size, Size, Size]:
        """G, M, N and K."""
        return volume(self.g), volume(self.m), volume(self.n), volume(self.k)

    @property
    def values(self) -> tuple[Value, ...]:
        return self.a, self.b

    def substitute(self, values: Mapping[str, Size]) -> Contraction:
        stores = tuple(store.substitute(values) for store in self.stores)
        return replace(self, a=self.a.substitute(values), b=self.b.substitute(values), stores=stores)

    def as_sweep(self) -> Sweep:
        """The same sums, one output at a time."""
        sums = (Reduction.sum(self.total, self.a * self.b),)
        return Sweep(self.g + self.m + self.n, self.k, sums, self.stores)._without_empty_loops()


@dataclass(frozen=True)
class Reduction:
    """Folds `items` along a row into `state`. `combine` merges `state` with `incoming`, in any grouping."""

    state: tuple[Slot, ...]
    identity: tuple[Const, ...]
    items: tuple[Value, ...]
    combine: tuple[Value, ...]

    @staticmethod
    def of(
        state: Sequence[Slot],
        identity: Sequence[float],
        items: Sequence[Value],
        combine: Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]],
    ) -> Reduction:
        start = tuple(Const(slot.dtype, number) for slot, number in zip(state, identity, strict=True))
        return Reduction(tuple(state), start, tuple(items), tuple(combine(state, _incoming(state))))

    @staticmethod
    def sum(total: Slot, item: Value) -> Reduction:
        return Reduction.of([total], [0], [item], lambda mine, theirs: [mine[0] + theirs[0]])

    @staticmethod
    def joined(reductions: Iterable[Reduction]) -> Reduction:
        """Independent reductions as one, which takes a single pass."""
        parts = [(r.state, r.identity, r.items, r.combine) for r in reductions]
        return Reduction(*(tuple(chain.from_iterable(column)) for column in zip(*parts, strict=True)))

    def merged(self, mine: Sequence[Value], theirs: Sequence[Value]) -> tuple[Value, ...]:
        bound: dict[Value, Value] = dict(zip(self.state + self.incoming, (*mine, *theirs), strict=True))
        return tuple(value.replacing(bound) for value in self.combine)

    @property
    def incoming(self) -> tuple[Slot, ...]:
        return _incoming(self.state)


def _incoming(state: Sequence[Slot]) -> tuple[Slot, ...]:
    return tuple(Slot(slot.dtype, f"{slot.name}_in") for slot in state)


class Row:
    """What a sweep's formula gets to reduce with. Each call returns results that later calls and stores may use.

    A result can't become an address through `lookup`: store it, and look it up in the next stage.
    """

    def __init__(self, position: Point) -> None:
        self.position = position
        self.reductions: list[Reduction] = []

    def reduce(
        self,
        items: Sequence[Value],
        identity: Sequence[float],
        combine: Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]],
    ) -> Sequence[Value]:
        first = sum(len(reduction.state) for reduction in self.reductions)
        state = [Slot(item.dtype, f"fold{first + number}") for number, item in enumerate(items)]
        self.reductions.append(Reduction.of(state, identity, items, combine))
        return state

    def sums(self, *items: Value) -> Sequence[Value]:
        """Several sums in one pass over the row."""
        return self.reduce(items, [0] * len(items), lambda xs, ys: [x + y for x, y in zip(xs, ys, strict=True)])

    def fold(self, item: Value, identity: float, combine: Callable[[Value, Operand], Value]) -> Value:
        return self.reduce([item], [identity], lambda mine, theirs: [combine(mine[0], theirs[0])])[0]


@dataclass(frozen=True)
class Sweep:
    """At each point of `axes`: the reductions along `row`, in order, then the stores.

    A store whose address depends on the row runs all along it; any other runs once per point.
    One that is `summed` runs once along the row, with the sum of its values at all points.
    """

    axes: Axes
    row: Axes
    reductions: tuple[Reduction, ...]
    stores: tuple[Store, ...]

    @staticmethod
    def map(shape: Sequence[Size], formula: Callable[[Point], Stores]) -> Sweep:
        axes, point = _axes("p", shape)
        return Sweep(axes, (), (), _stores(formula(point)))

    @staticmethod
    def reduce(shape: Sequence[Size], row: Sequence[Size], formula: Callable[[Point, Row], Stores]) -> Sweep:
        (axes, point), (row_axes, position) = _axes("p", shape), _axes("r", row)
        along = Row(position)
        stores = _stores(formula(point, along))
        return Sweep(axes, row_axes, tuple(along.reductions), stores)._without_empty_loops()

    @property
    def values(self) -> tuple[Value, ...]:
        return tuple(value for reduction in self.reductions for value in (*reduction.items, *reduction.combine))

    def runs_along_row(self, store: Store) -> bool:
        return store.summed or any(axis.name in store.offset.variables for axis in self.row)

    def substitute(self, values: Mapping[str, Size]) -> Sweep:
        reductions = tuple(replace(r, items=tuple(i.substitute(values) for i in r.items)) for r in self.reductions)
        return replace(self, reductions=reductions, stores=tuple(store.substitute(values) for store in self.stores))

    def mapped(self, change: Callable[[Value], Value]) -> Sweep:
        """The sweep with each reduction's items and each store's value changed."""
        reductions = tuple(replace(r, items=tuple(map(change, r.items))) for r in self.reductions)
        return replace(
            self, reductions=reductions, stores=tuple(replace(s, value=change(s.value)) for s in self.stores)
        )

    def replacing(self, swaps: Mapping[Value, Value]) -> Sweep:
        return self.mapped(lambda value: value.replacing(swaps))

    def renamed(self, suffix: str) -> Sweep:
        """The sweep with other names for its reductions' states."""
        names = {slot: replace(slot, name=slot.name + suffix) for r in self.reductions for slot in r.state}
        states = [tuple(names[slot] for slot in r.state) for r in self.reductions]
        reductions = tuple(
            replace(r, state=state, combine=r.merged(state, _incoming(state)))
            for r, state in zip(self.reductions, states, strict=True)
        )
        swaps = dict[Value, Value](names.items())
        return replace(self, reductions=reductions).replacing(swaps)

    def _without_empty_loops(self) -> Sweep:
        """A reduction of nothing is its identity, and a sum over no points is zero."""
        if volume(self.axes) == 0:
            zeros = tuple(Store(s.tensor, s.offset, Const(s.value.dtype, 0)) for s in self.stores if s.summed)
            return Sweep(self.row, (), (), zeros)
        if volume(self.row) == 0:
            results: dict[Value, Value] = {
                s: i for r in self.reductions for s, i in zip(r.state, r.identity, strict=True)
            }
            return Sweep(self.axes, (), (), tuple(store.replacing(results) for store in self.stores))
        return self


Stage: TypeAlias = Contraction | Sweep


def stage_nodes(stage: Stage) -> Iterator[Value]:
    """Every node of every expression in a stage."""
    addresses = (index for store in stage.stores for index in (store.offset, store.guard))
    return nodes([*stage.values, *(store.value for store in stage.stores)], addresses)


def tensors_read(stage: Stage) -> list[Tensor]:
    return list(dict.fromkeys(node.tensor for node in stage_nodes(stage) if isinstance(node, Load)))


def is_empty(stage: Stage) -> bool:
    """Whether the stage stores nothing."""
    return not stage.stores or volume(stage.axes if isinstance(stage, Sweep) else stage.g + stage.m + stage.n) == 0
