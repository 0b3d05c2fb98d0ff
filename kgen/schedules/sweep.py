"""The sweep family: vector loads along the points or the row, and teams that share a row."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from kgen.codegen.module import Module
from kgen.codegen.spelling import register_type
from kgen.ir.access import FAR, lanes, step
from kgen.ir.config import Settings
from kgen.ir.index import Index, Size, ceil_div, minimum, upper, variable
from kgen.ir.stage import Axes, Reduction, Sweep, spread, stage_nodes, volume
from kgen.ir.tensor import ALIGNMENT, Store
from kgen.ir.value import Load, Slot, Value
from kgen.schedules.family import (
    Family,
    Space,
    power_at_least,
    power_at_most,
    powers_of_two,
    require,
    require_group_size,
    require_local_bytes,
)

Assignments = list[tuple[str, Value]]
_UNROLLED_TURNS = 32


@dataclass(frozen=True)
class SweepParams:
    along: str  # what a vector's lanes and neighbouring work-items run along: point or row
    width: int
    team: int  # work-items that share one point's row
    points: int  # teams in a work-group
    chunk: int  # points that a team visits in turn
    order: str  # whose memory order the points follow: the store's, the largest load's, or as given


class SweepFamily(Family[Sweep]):
    name = "sweep"
    priority = 0

    def space(self) -> Space:
        has_row = bool(self.stage.row)
        return {
            "along": ("point", "row") if has_row else ("point",),
            "width": powers_of_two(1, 16),
            "team": powers_of_two(1, 1024 if has_row else 1),
            "points": powers_of_two(1, 1024),
            "chunk": powers_of_two(1, 4096),
            "order": ("store", "load", "given"),
        }

    def proposals(self) -> Iterator[Settings]:
        stage = self.stage
        largest = _largest_load(stage)
        row_step, point_step = (
            min((step(largest.offset, axis.name) or FAR for axis in axes), default=FAR) if largest is not None else FAR
            for axes in (stage.row, stage.axes)
        )
        is_long = upper(volume(stage.row)) >= 16 or not stage.axes
        likely = "row" if stage.row and row_step <= point_step and is_long else "point"
        for along in dict.fromkeys([likely, *map(str, self.space()["along"])]):
            yield asdict(self._guess(along))
        yield asdict(SweepParams("point", 1, 1, 1, 1, "store"))

    def _guess(self, along: str) -> SweepParams:
        target, points, row = self.target, upper(volume(self.stage.axes)), upper(volume(self.stage.row))
        accesses = [node.stored for node in stage_nodes(self.stage) if isinstance(node, Load)]
        smallest = min(dtype.size for dtype in [*accesses, *(store.tensor.dtype for store in self.stage.stores)])
        widest = target.vector_width if target.is_cpu else min(8, ALIGNMENT // smallest)
        width = min(widest, power_at_least(row if along == "row" else points))
        slots, turns = (points, -(-row // width)) if along == "row" else (-(-points // width), row)
        order = "load" if self.stage.reductions else "store"
        if target.is_cpu:
            chunk = min(4096 // max(turns, 1), slots // (4 * target.compute_units))
            return SweepParams(along, width, 1, 1, power_at_most(chunk), order)
        group = min(256, power_at_most(target.max_group_size))
        wanted = power_at_most(target.compute_units * 1024 // slots)  # the team that would fill the device
        if along == "row":
            team = min(group, power_at_least(turns), max(wanted, 32, power_at_most(turns // 8)))
        else:
            team = min(max(group // 8, 1), wanted, power_at_most(turns // 4))
        return SweepParams(along, width, team, min(group // team, power_at_least(slots)), 1, order)

    def check(self, settings: Settings) -> None:
        walk = Walk(self.stage, _params(settings))
        require_group_size(walk.group_size, self.target, "lower team or points")
        require(upper(walk.groups) < 2**31, "it needs 2**31 work-groups or more; raise points or chunk")
        if walk.team > 1:
            state = sum(max(slot.dtype.size, 4) for reduction in self.stage.reductions for slot in reduction.state)
            needed = state * walk.point_width * walk.group_size
            require_local_bytes(needed, self.target.local_bytes, self.target, "lower team, points or width")

    def emit(self, settings: Settings, module: Module, purpose: str = "sweep") -> None:
        walk = Walk(self.stage, _params(settings))
        module.kernel(purpose, "sweep.cl.j2", walk.groups, walk.group_size, s=walk)


def emit_auxiliary(sweep: Sweep, module: Module, purpose: str, **pinned: Any) -> None:
    """Schedule a sweep that serves another kernel, such as packing. It isn't tuned by itself."""
    family = SweepFamily(sweep, module.target)
    family.emit({**next(family.proposals()), "team": 1, **pinned}, module, purpose)


def _params(settings: dict[str, Any]) -> SweepParams:
    return SweepParams(**settings)


def _largest_load(sweep: Sweep) -> Load | None:
    found = [node for node in stage_nodes(sweep) if isinstance(node, Load)]
    return max(found, key=lambda load: upper(load.tensor.layout.span), default=None)


def _in_memory_order(axes: Axes, access: Load | Store | None) -> Axes:
    if access is None:
        return axes
    return tuple(sorted(axes, key=lambda axis: -(step(access.offset, axis.name) or FAR)))


class Walk:
    """Which points and row positions each work-item visits."""

    def __init__(self, sweep: Sweep, params: SweepParams) -> None:
        self.width, self.team, self.chunk = params.width, params.team, params.chunk
        along_row = params.along == "row"
        self.row_width, self.point_width = (params.width, 1) if along_row else (1, params.width)
        self.group_size = params.team * params.points
        points, row = volume(sweep.axes), volume(sweep.row)
        rounds = ceil_div(points, self.point_width * params.points)
        self.groups = ceil_div(rounds, params.chunk)
        self.turns = ceil_div(row, self.row_width * params.team)
        self.unrolls = upper(self.turns) <= _UNROLLED_TURNS and isinstance(self.turns, int)

        t, group = variable("t", self.group_size), variable("group", self.groups)
        self.member, seat = (t % self.team, t // self.team) if along_row else (t // params.points, t % params.points)
        self.member_step = 1 if along_row else params.points
        self.visits: Size = minimum(params.chunk, rounds - group * params.chunk)
        slot = (group * params.chunk + variable("visit", params.chunk, 1)) * params.points + seat
        point = slot * self.point_width + lanes(self.point_width)
        position = (variable("turn", self.turns, 2) * self.team + self.member) * self.row_width + lanes(self.row_width)
        self._has_point, self._in_row = point < points, position < row

        largest = _largest_load(sweep)
        leader = {"store": sweep.stores[0], "load": largest, "given": None}[params.order]
        flat = spread(_in_memory_order(sweep.axes, leader), variable("point", points))
        flat |= spread(_in_memory_order(sweep.row, largest), variable("position", row))
        self._along_row = [sweep.runs_along_row(store) for store in sweep.stores]
        # In two steps, so that digits which are contiguous rejoin before the lanes split them.
        self.sweep = sweep.substitute(flat).substitute({"point": point, "position": position})
        states = (slot for reduction in sweep.reductions for slot in reduction.state)
        self._finished: dict[Value, Value] = {s: _held(s, "", self.point_width) for s in states}

    @cached_property
    def row_stores(self) -> list[Store]:
        return self._stores(True, self._in_row)

    @cached_property
    def point_stores(self) -> list[Store]:
        return self._stores(False, self.member < 1)

    def _stores(self, along_row: bool, condition: Index) -> list[Store]:
        chosen = (s for s, runs in zip(self.sweep.stores, self._along_row, strict=True) if runs == along_row)
        return [store.replacing(self._finished).guarded(self._has_point & condition) for store in chosen]

    def shares_result(self, reduction: Reduction) -> bool:
        """Whether the whole team needs the result, and not only its first member."""
        return bool(self.row_stores) or reduction is not self.sweep.reductions[-1]

    def start(self, reduction: Reduction, suffix: str) -> Assignments:
        pairs = zip(reduction.state, reduction.identity, strict=True)
        return [(f"{register_type(slot.dtype, self.width)} {slot.name}{suffix}", start) for slot, start in pairs]

    def absorb(self, reduction: Reduction, suffix: str) -> Assignments:
        items = [
            item.replacing(self._finished).masked(self._in_row, start.number).guarded(self._has_point)
            for item, start in zip(reduction.items, reduction.identity, strict=True)
        ]
        state = [_held(slot, suffix, self.width) for slot in reduction.state]
        return self._combine(reduction, [slot.name for slot in state], state, items)

    def fold_lanes(self, reduction: Reduction, suffix: str) -> Iterator[tuple[int, Assignments]]:
        """Halve a vector of partial states until one is left, under the state's own name."""
        width = self.row_width
        while width > 1:
            width //= 2
            halves = [[_held(slot, f"{suffix}.{half}", width) for slot in reduction.state] for half in ("lo", "hi")]
            suffix = f"_by{width}" if width > 1 else ""
            targets = [f"{register_type(slot.dtype, width)} {slot.name}{suffix}" for slot in reduction.state]
            yield width, self._combine(reduction, targets, *halves)

    def merge(self, reduction: Reduction, suffix: str) -> Assignments:
        mine, theirs = ([_held(slot, end, self.point_width) for slot in reduction.state] for end in ("", suffix))
        return self._combine(reduction, [slot.name for slot in reduction.state], mine, theirs)

    def _combine(self, reduction: Reduction, targets: list[str], mine: list[Any], theirs: list[Any]) -> Assignments:
        bound = self._finished | dict(zip(reduction.state + reduction.incoming, mine + theirs, strict=True))
        return [(target, value.replacing(bound)) for target, value in zip(targets, reduction.combine, strict=True)]


def _held(slot: Slot, suffix: str, width: int) -> Slot:
    return replace(slot, name=slot.name + suffix, lane=lanes(width) if width > 1 else None)
