"""The statements of a sweep's kernel: its passes along the row, what they keep, and how a team pools its results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from kgen.codegen.spelling import register_type
from kgen.ir.access import LANE, lanes
from kgen.ir.index import Index, variable
from kgen.ir.stage import Reduction
from kgen.ir.target import Target
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Apply, Load, Slot, Value, loads, nodes, where
from kgen.schedules.family import power_at_most
from kgen.schedules.sweep_hints import bypassing, prefetches
from kgen.schedules.sweep_walk import FEW_TURNS, IN_FLIGHT, WARP, Walk

Assignments = list[tuple[str, Value]]
_UNROLLED_TURNS = 32


@dataclass
class Pass:
    """One loop along the row. `before` is computed ahead of it, and `kept` in each turn, for later passes.

    Turns go in batches of `batch`, whose loads all start `ahead` of any arithmetic, into `arrays`.
    """

    values: list[Value]
    before: dict[Value, Slot] = field(default_factory=dict)
    kept: dict[Value, Slot] = field(default_factory=dict)
    batch: int = 1
    ahead: dict[Value, Slot] = field(default_factory=dict)
    arrays: list[str] = field(default_factory=list)
    prefetches: list[tuple[Tensor, Index]] = field(default_factory=list)


class Passes:
    """What sweep.cl.j2 gets as `s`."""

    def __init__(self, walk: Walk, target: Target) -> None:
        self.walk, self._target = walk, target
        sweep, along_row = walk.placed
        states = (slot for reduction in sweep.reductions for slot in reduction.state)
        finished: dict[Value, Value] = {slot: _held(slot, "", walk.point_width) for slot in states}
        sweep = sweep.replacing(finished)
        if walk.params.bypass:
            sweep = replace(sweep, stores=tuple(bypassing(store, walk) for store in sweep.stores))
        self.bypasses = any(store.bypasses for store in sweep.stores)
        stores = [store for store, runs in zip(sweep.stores, along_row, strict=True) if runs]
        self.point_stores = [store for store, runs in zip(sweep.stores, along_row, strict=True) if not runs]
        self.reductions = sweep.reductions

        self.arrays: list[str] = []
        self.passes = [Pass(list(reduction.items)) for reduction in self.reductions]
        self.passes += [Pass([where(s.guard, s.value, 0) if s.summed else s.value for s in stores])] if stores else []
        self.point_prefetches = prefetches([store.value for store in self.point_stores], self.point_stores, walk)
        for number, current in enumerate(self.passes):
            earlier = {place for before in self.passes[:number] for place in before.prefetches}
            wanted = prefetches(current.values, stores if current is self.passes[-1] else (), walk)
            current.prefetches = [place for place in wanted if place not in earlier]
        self._share_values()
        for current in self.passes if not (walk.counts_turns or target.is_cpu) else ():
            self._load_ahead(current)
        values = self.passes[-1].values if stores else []
        stores = [replace(store, value=value) for store, value in zip(stores, values, strict=True)]
        self.row_stores = [store for store in stores if not store.summed]
        self.sums = {f"{store.tensor.name}_own": store for store in stores if store.summed}

    def _share_values(self) -> None:
        """Compute once what the turns of a pass have in common, and what the passes have."""
        walk, first_use, wanted = self.walk, dict[Value, int](), dict[Value, int]()

        def is_shared(node: Value) -> bool:
            if "turn" in node.variables:
                return bool(walk.params.keep and walk.counts_turns and node in first_use and loads(node))
            return isinstance(node, Apply | Load) and (node in first_use or walk.turns > 1)

        for number, current in enumerate(self.passes):
            for node in _outermost(current.values, is_shared):
                wanted.setdefault(node, first_use.get(node, number))
            first_use.update(dict.fromkeys(nodes(current.values), number) | first_use)
        slots: dict[Value, Value] = {}
        for number, current in enumerate(self.passes):
            own = {node: self._slot(node, count) for count, (node, at) in enumerate(wanted.items()) if at == number}
            for held, varies in ((current.before, False), (current.kept, True)):
                chosen = {node: slot for node, slot in own.items() if ("turn" in node.variables) == varies}
                held.update({node.replacing(slots): slot for node, slot in chosen.items()})
                slots |= chosen
            current.values = [value.replacing(slots) for value in current.values]

    def _slot(self, node: Value, count: int) -> Slot:
        width = self.walk.width if LANE in node.variables else 1
        slot = Slot(node.dtype, f"{node.tensor.name}_kept{count}" if isinstance(node, Load) else f"kept{count}")
        if "turn" not in node.variables:
            return _held(slot, "", width)
        self.arrays.append(f"{register_type(node.dtype, width)} {slot.name}[{self.walk.turns}]")
        return _held(slot, "[turn]", width)

    def _load_ahead(self, current: Pass) -> None:
        """A GPU reaches its bandwidth only with several loads in flight, which compilers don't arrange."""
        walk = self.walk
        found = _outermost(current.values, lambda node: isinstance(node, Load) and "turn" in node.variables)
        widths = {load: walk.width if LANE in load.variables else 1 for load in found if isinstance(load, Load)}
        size = sum(load.stored.size * width for load, width in widths.items())
        current.batch = power_at_most(min(IN_FLIGHT // size, FEW_TURNS, walk.turns)) if size else 1
        for load, width in widths.items() if current.batch > 1 else ():
            slot = Slot(load.dtype, f"{load.tensor.name}_ahead{len(current.ahead)}")
            current.arrays.append(f"{register_type(load.dtype, width)} {slot.name}[{current.batch}]")
            current.ahead[load] = _held(slot, "[ahead]", width)
        current.values = [value.replacing(current.ahead) for value in current.values]

    @property
    def unrolls(self) -> bool:
        """A GPU keeps an array in registers only if its loop is unrolled."""
        return self.walk.turns <= (FEW_TURNS // 2 if self._target.is_cpu else _UNROLLED_TURNS)

    def add_to_sums(self) -> Assignments:
        return [(self._sum(name).name, self._sum(name) + store.value) for name, store in self.sums.items()]

    def store_sums(self) -> list[Store]:
        return [Store(s.tensor, s.offset, self._sum(name), self.walk.in_row) for name, s in self.sums.items()]

    def _sum(self, name: str) -> Slot:
        return _held(
            Slot(self.sums[name].value.dtype, name), "[turn]" if self.walk.turns > 1 else "[0]", self.walk.width
        )

    def start(self, reduction: Reduction, suffix: str) -> Assignments:
        return list(zip(_declared(reduction, suffix, self.walk.width), reduction.identity, strict=True))

    def absorb(self, reduction: Reduction, suffix: str, items: Sequence[Value]) -> Assignments:
        state = [_held(slot, suffix, self.walk.width) for slot in reduction.state]
        return list(zip((slot.name for slot in state), reduction.merged(state, items), strict=True))

    def fold_lanes(self, reduction: Reduction, suffix: str) -> Iterator[tuple[int, Assignments]]:
        """Halve a vector of partial states until one is left, under the state's own name."""
        width = self.walk.row_width
        while width > 1:
            width //= 2
            halves = [[_held(slot, f"{suffix}.{half}", width) for slot in reduction.state] for half in ("lo", "hi")]
            suffix = f"_by{width}" if width > 1 else ""
            yield width, list(zip(_declared(reduction, suffix, width), reduction.merged(*halves), strict=True))

    def merge(self, reduction: Reduction, suffix: str) -> Assignments:
        mine, theirs = ([_held(slot, end, self.walk.point_width) for slot in reduction.state] for end in ("", suffix))
        return list(zip((slot.name for slot in mine), reduction.merged(mine, theirs), strict=True))

    @property
    def in_warp(self) -> int:
        """How many members of a team lie in one warp."""
        return max(min(self.walk.team, WARP // self.walk.member_step), 1)

    @property
    def shuffles(self) -> bool:
        return self._target.ptx and self.walk.group_size % WARP == 0

    @property
    def uses_local_memory(self) -> bool:
        return self.walk.team > (self.in_warp if self.shuffles else 1)

    @property
    def warp_leader(self) -> Index:
        """The `t` of this team's first member in its `warp`-th warp."""
        walk = self.walk
        t, warp = variable("t", walk.group_size), variable("warp", walk.team // self.in_warp, 2)
        first = t // walk.team * walk.team if walk.member_step == 1 else t % walk.member_step
        return first + warp * self.in_warp * walk.member_step


def _outermost(values: Iterable[Value], wanted: Callable[[Value], bool]) -> list[Value]:
    """The wanted nodes that some path reaches without passing another."""
    seen: set[Value] = set()
    found, pending = [], list(values)[::-1]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if wanted(node):
                found.append(node)
            else:
                pending += node.operands[::-1]
    return found


def _declared(reduction: Reduction, suffix: str, width: int) -> list[str]:
    return [f"{register_type(slot.dtype, width)} {slot.name}{suffix}" for slot in reduction.state]


def _held(slot: Slot, suffix: str, width: int) -> Slot:
    return replace(slot, name=slot.name + suffix, lane=lanes(width) if width > 1 else None)
