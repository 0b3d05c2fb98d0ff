"""The two loop nests that every op lowers to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
        item = Const(self.total.dtype, 0) if volume(self.k) == 0 else self.a * self.b
        return Sweep(self.g + self.m + self.n, self.k, (Reduction.sum(self.total, item),), self.stores)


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

    @property
    def incoming(self) -> tuple[Slot, ...]:
        return _incoming(self.state)


def _incoming(state: Sequence[Slot]) -> tuple[Slot, ...]:
    return tuple(Slot(slot.dtype, f"{slot.name}_in") for slot in state)


class Row:
    """What a sweep's formula gets to reduce with. Each call returns results that later calls and stores may use."""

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
        return Sweep(axes, row_axes, tuple(along.reductions), stores)

    @property
    def values(self) -> tuple[Value, ...]:
        return tuple(value for reduction in self.reductions for value in (*reduction.items, *reduction.combine))

    def runs_along_row(self, store: Store) -> bool:
        return any(axis.name in store.offset.variables for axis in self.row)

    def substitute(self, values: Mapping[str, Size]) -> Sweep:
        reductions = tuple(replace(r, items=tuple(i.substitute(values) for i in r.items)) for r in self.reductions)
        return replace(self, reductions=reductions, stores=tuple(store.substitute(values) for store in self.stores))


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
