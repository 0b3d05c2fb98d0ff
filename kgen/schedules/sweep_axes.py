"""A sweep's axes as memory sees them: split at the blocks of layouts, ordered, and grouped into straight runs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache

from kgen.ir.access import FAR, atoms, looks_up, step
from kgen.ir.index import ALWAYS, Call, Index, Var, ceil_div, upper, variable
from kgen.ir.stage import Axes, Axis, Sweep, spread, stage_nodes, volume
from kgen.ir.tensor import Store
from kgen.ir.value import FromIndex, Load, Value

_LARGEST_PADDED_BLOCK = 64


def moved(sweep: Sweep, places: Mapping[str, Index], limits: Mapping[str, Index]) -> Sweep:
    """Substitute for variables that may overrun. A load is guarded by the limits of only those that it uses."""

    def leaf(node: Value) -> Value:
        placed = node.substitute(places)
        for name in limits.keys() & node.variables if isinstance(node, Load) else ():
            placed = placed.guarded(limits[name])
        return placed

    stores = (replace(s, offset=s.offset.substitute(places), guard=s.guard.substitute(places)) for s in sweep.stores)
    return replace(sweep, stores=tuple(stores)).mapped(lambda value: value.rewrite(leaf))


def with_owners(sweep: Sweep) -> Sweep:
    """A scatter in which one work-item adds all the terms that may collide, since a CPU's atomics are slow."""
    if sweep.row or len(sweep.stores) != 1 or not (store := sweep.stores[0]).atomic:
        return sweep
    direct = {atom.name for atom in atoms(store.offset) if isinstance(atom, Var)}
    row = tuple(axis for axis in sweep.axes if axis.name not in direct)
    if not any(looks_up(store.offset, axis.name) for axis in row):
        return sweep
    return Sweep(tuple(axis for axis in sweep.axes if axis not in row), row, (), (replace(store, exclusive=True),))


def steps(access: Load | Store, axes: Axes) -> list[int]:
    """How far each axis moves an access. One that doesn't move it counts as the farthest."""
    return [step(access.offset, axis.name) or FAR for axis in axes]


def elements(access: Load | Store) -> int:
    return upper(access.tensor.layout.span)


class Arrangement:
    """The points are `outer`, `cross` and `inner` axes, and a row is `far` and `near` ones.

    Along `inner`, `cross` and `near` every address moves by a fixed step. If a large load runs along other axes than
    the leading access does, those are `cross`.
    """

    def __init__(self, sweep: Sweep, order: str) -> None:
        sweep = replace(sweep, stores=tuple(replace(s, value=s.value.guarded(s.guard)) for s in sweep.stores))
        sweep = sweep if order == "given" else _split_at_blocks(sweep)
        self.loads = [node for node in stage_nodes(sweep) if isinstance(node, Load)]
        names = {axis.name for axis in sweep.axes + sweep.row}
        self.main_load = max(self.loads, key=lambda v: (elements(v), len(names & v.variables)), default=None)
        leader = {"store": max(sweep.stores, key=elements), "load": self.main_load, "given": None}[order]
        self.sweep = replace(
            sweep, axes=in_memory_order(sweep.axes, leader), row=in_memory_order(sweep.row, self.main_load)
        )

        rest, self.inner = self._straight_run(self.sweep.axes)
        crossing = [v for v in self.large if rest and min(steps(v, rest)) == 1 < min(steps(v, self.inner)) < FAR]
        self.transposes = bool(crossing)
        self.outer, self.cross = self._straight_run(in_memory_order(rest, crossing[0]) if crossing else rest)
        self.far, self.near = self._straight_run(self.sweep.row)

    @cached_property
    def large(self) -> list[Load | Store]:
        """The accesses that make up most of the memory traffic."""
        accesses: list[Load | Store] = [*self.loads, *self.sweep.stores]
        largest = max(map(elements, accesses))
        return [access for access in accesses if elements(access) * 10 > largest]

    def _straight_run(self, axes: Axes) -> tuple[Axes, Axes]:
        """The axes, cut before the last few that can count as one without any division."""
        for first in range(len(axes) - 1):
            run = axes[first:]
            flat = spread(run, variable("run", volume(run)))
            indices = (index.substitute(flat) for index in _indices(self.sweep))
            if not any("run" in atom.variables for index in indices for atom in _divisions(index)):
                return axes[:first], run
        return axes[:-1], axes[-1:]


@lru_cache(maxsize=256)
def arrangement(sweep: Sweep, order: str) -> Arrangement:
    return Arrangement(sweep, order)


def in_memory_order(axes: Axes, access: Load | Store | None) -> Axes:
    if access is None:
        return axes
    distance = dict(zip(axes, steps(access, axes), strict=True))
    return tuple(sorted(axes, key=lambda axis: -distance[axis]))


def _indices(sweep: Sweep) -> Iterator[Index]:
    for node in stage_nodes(sweep):
        yield from node.indices if isinstance(node, Load | FromIndex) else ()
    for store in sweep.stores:
        yield from (store.offset, store.guard)


def _divisions(index: Index) -> Iterator[Call]:
    return (atom for atom in atoms(index) if isinstance(atom, Call) and atom.function in ("//", "%"))


def _split_at_blocks(sweep: Sweep) -> Sweep:
    """Turn each axis that addresses divide by a number into two axes, until none is left."""
    divisions = {atom.arguments for index in _indices(sweep) for atom in _divisions(index)}
    for axis in sweep.axes + sweep.row:
        for block in sorted(by.constant for number, by in divisions if number == axis.position and not by.terms):
            high, low = Axis(f"{axis.name}h", ceil_div(axis.extent, block)), Axis(f"{axis.name}l", block)
            place = high.position * block + low.position
            limit = ALWAYS if axis.extent % block == 0 else place < axis.extent
            if limit == ALWAYS or (axis in sweep.axes and block <= _LARGEST_PADDED_BLOCK):
                split = moved(sweep, {axis.name: place}, {axis.name: limit})
                axes, row = (
                    tuple(new for old in side for new in ((high, low) if old == axis else (old,)))
                    for side in (sweep.axes, sweep.row)
                )
                stores = tuple(store.guarded(limit) for store in split.stores)
                return _split_at_blocks(Sweep(axes, row, split.reductions, stores))
    return sweep
