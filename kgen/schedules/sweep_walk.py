"""Which points and row positions each work-item of a sweep visits."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

from kgen.ir.access import LANE, all_of, conjuncts, lanes
from kgen.ir.index import ALWAYS, Index, Size, as_index, ceil_div, minimum, product, unflatten, upper, variable
from kgen.ir.stage import Axes, Reduction, Sweep, spread, stage_nodes, volume
from kgen.ir.value import Const, Load, Value, where
from kgen.schedules.sweep_axes import arrangement, moved

WARP = 32
FEW_TURNS = 8
IN_FLIGHT = 64  # bytes that a GPU's work-item asks for before it waits
LARGEST_WINDOW = 32  # the longest row that is written out term by term
_TILE = 8  # vectors along each side of a transposed tile


@dataclass(frozen=True)
class SweepParams:
    along: str = "point"  # what a vector's lanes and neighbouring work-items run along: point or row
    width: int = 1
    team: int = 1  # work-items that share one point's row
    points: int = 1  # teams in a work-group
    chunk: int = 1  # visits that a team makes in turn
    unroll: int = 1  # points, or vectors of them, in one visit
    order: str = "store"  # whose memory order the points follow: the store's, the largest load's, or as given
    tile: str = "flat"  # vectors run on over the ends of lines, stop at them, or stop and unroll across lines
    keep: int = 0  # whether a row stays in registers between passes
    split: int = 1  # work-groups that share one point's row
    prefetch: int = 0  # how many KiB ahead of its large loads a CPU asks for memory
    bypass: int = 0  # whether a CPU's large stores skip the cache


class Walk:
    """A sweep in terms of `group`, `t`, `visit`, `turn` and the lane.

    Its stores may use two more variables: `part`, of a split row, and `holder`, which numbers the teams.
    """

    def __init__(self, sweep: Sweep, params: SweepParams, may_overlap: bool = False) -> None:
        self.params, self._axes = params, arrangement(sweep, params.order)
        self.width, self.team, self.chunk = params.width, params.team, params.chunk
        along_row, axes = params.along == "row", self._axes
        self.row_width, self.point_width = (params.width, 1) if along_row else (1, params.width)
        self.group_size = params.team * params.points
        self.tensors_read = {load.tensor.name for load in axes.loads}
        self._runs = self._group_axes()
        self._extents = {name: volume(run) for name, run in self._runs.items()}

        self._stacks = params.tile == "across" and not along_row
        self.transposes = self._stacks and axes.transposes
        self._overlaps = may_overlap and self._can_redo_points(sweep)
        down, along = (
            ceil_div(self._extents["cross"], params.unroll),
            ceil_div(self._extents["inner"], self.point_width),
        )
        tile = [min(_TILE, upper(size)) if self.transposes else 1 for size in (down, along)]
        self._digits = [self._extents["outer"], ceil_div(down, tile[0]), ceil_div(along, tile[1]), *tile]
        self._rounds = ceil_div(product(self._digits), params.points * (1 if self._stacks else params.unroll))
        self._point_groups = ceil_div(self._rounds, params.chunk)
        self.groups = self._point_groups * params.split

        t, group = variable("t", self.group_size), variable("group", self.groups)
        self.member, self._seat = (
            (t % self.team, t // self.team) if along_row else (t // params.points, t % params.points)
        )
        self.member_step = 1 if along_row else params.points
        self._part, self._group = (
            unflatten(group, [params.split, self._point_groups]) if params.split > 1 else (Index(), group)
        )
        is_even = self._rounds % params.chunk == 0
        self.visits: Size = (
            params.chunk if is_even else minimum(params.chunk, self._rounds - self._group * params.chunk)
        )

        self.vectors = self._extents["far"] * ceil_div(self._extents["near"], self.row_width)
        self.turns = upper(ceil_div(self.vectors, self.team * params.split))
        is_short = isinstance(self.vectors, int) and self.turns <= FEW_TURNS
        self.counts_turns = params.split == 1 and bool(params.keep or is_short)
        self.is_window = (
            bool(params.keep) and self.team == 1 and not along_row and is_window(sweep) and params.split == 1
        )

    def _can_redo_points(self, sweep: Sweep) -> bool:
        """Whether a line's last vector may start early, so that it needs no mask."""
        length, params = self._extents["inner"], self.params
        is_ragged = isinstance(length, int) and length > self.point_width and length % self.point_width != 0
        is_same_code = self._stacks or (params.tile == "lines" and params.unroll == 1)  # and so the same rounding
        accumulates = any(s.atomic or s.summed or s.tensor.name in self.tensors_read for s in sweep.stores)
        return is_ragged and is_same_code and not accumulates

    def _group_axes(self) -> dict[str, Axes]:
        axes, tile, along_row = self._axes, self.params.tile, self.params.along == "row"
        runs: dict[str, Axes] = {"outer": (), "cross": (), "inner": axes.sweep.axes, "far": (), "near": axes.sweep.row}
        if tile == "flat":
            return runs
        if along_row:
            return runs | {"far": axes.far, "near": axes.near}
        if tile == "across":
            return runs | {"outer": axes.outer, "cross": axes.cross, "inner": axes.inner}
        return runs | {"outer": axes.sweep.axes[: -len(axes.inner)], "inner": axes.inner}

    @property
    def stretch(self) -> tuple[Index, Size]:
        """A work-item's first vector of the row, and the end of its part, where the loop runs over vectors."""
        length = ceil_div(self.vectors, self.team * self.params.split) * self.team
        first = self._part * length
        fits = self.params.split == 1 or length * self.params.split == self.vectors
        end = self.vectors if self.params.split == 1 else first + length
        return first + self.member, end if fits else minimum(end, self.vectors)

    def fills_batches(self, batch: int) -> bool:
        """Whether every work-item's turns come to a whole number of batches."""
        return bool(self.vectors % (batch * self.team * self.params.split) == 0)

    @property
    def holders(self) -> Size:
        return self.groups * self.params.points

    def _point(self, copy: int) -> tuple[dict[str, Index], dict[str, Index]]:
        """Where one of a visit's unrolled points lies, and the conditions on which it exists."""
        params, turn = self.params, self._group * self.chunk + variable("visit", self.chunk, 1)
        if self._stacks:
            slot = turn * params.points + self._seat
        elif params.along == "row":
            slot = (turn * params.points + self._seat) * params.unroll + copy
        else:
            slot = (turn * params.unroll + copy) * params.points + self._seat
        outer, down, along, tile_down, tile_along = _digits(slot, self._digits)
        first = (along * self._digits[4] + tile_along) * self.point_width
        first = minimum(first, self._extents["inner"] - self.point_width) if self._overlaps else first
        places = {
            "outer": outer,
            "cross": (down * self._digits[3] + tile_down) * params.unroll + copy if self._stacks else Index(),
            "inner": first + lanes(self.point_width),
        }
        return places, self._limits(places)

    @cached_property
    def _position(self) -> tuple[dict[str, Index], dict[str, Index]]:
        vector = variable("turn", self.vectors, 2)
        if self.counts_turns:
            vector = variable("turn", self.turns, 2) * self.team + self.member
        far, near = _digits(vector, [self._extents["far"], ceil_div(self._extents["near"], self.row_width)])
        places = {"far": far, "near": near * self.row_width + lanes(self.row_width)}
        limits = self._limits(places)
        if not self.counts_turns:  # the loop's own end keeps whole vectors in the row
            limits = {} if self._extents["near"] % self.row_width == 0 else {"near": limits["near"]}
        return places, limits

    def _limits(self, places: dict[str, Index]) -> dict[str, Index]:
        return {name: place < self._extents[name] for name, place in places.items()}

    @property
    def in_row(self) -> Index:
        return all_of(self._position[1].values())

    @cached_property
    def _points(self) -> list[tuple[dict[str, Index], dict[str, Index]]]:
        points = [self._point(copy) for copy in range(self.params.unroll)]
        return [(places, limits) for places, limits in points if all_of(limits.values()) != 0]

    @cached_property
    def has_work(self) -> Index:
        """A condition on a whole visit. There is none where a barrier or a store of sums comes after it."""
        first, *others = (conjuncts(all_of(limits.values())) for _, limits in self._points)
        common = (part for part in first if LANE not in part.variables and all(part in parts for parts in others))
        return all_of(common) if self.team == 1 and not any(s.summed for s in self._axes.sweep.stores) else ALWAYS

    @cached_property
    def placed(self) -> tuple[Sweep, list[bool]]:
        """The sweep with a visit's points side by side, and for each of its stores whether it runs along the row."""
        sweep = self._axes.sweep
        sweep = _written_out(sweep) if self.is_window else sweep
        along_row = [sweep.runs_along_row(store) for store in sweep.stores]
        flat = {"part": self._part, "holder": variable("group", self.groups) * self.params.points + self._seat}
        assert all(axis.name != "part" for axis in sweep.axes + sweep.row)
        for name, run in self._runs.items():
            flat |= spread(run, variable(name, self._extents[name]))
        # In two steps, so that digits which are contiguous rejoin before the lanes split them.
        sweep = sweep.substitute(flat)
        copies = [self._copy(sweep, number, along_row) for number in range(len(self._points))]
        reductions = tuple(map(Reduction.joined, zip(*(copy.reductions for copy in copies), strict=True)))
        return Sweep((), (), reductions, sum((copy.stores for copy in copies), ())), along_row * len(copies)

    def _copy(self, sweep: Sweep, number: int, along_row: list[bool]) -> Sweep:
        (point, point_limits), (position, row_limits) = self._points[number], self._position
        known = conjuncts(self.has_work)
        limits = {name: all_of(p for p in conjuncts(limit) if p not in known) for name, limit in point_limits.items()}
        sweep = sweep.renamed(f"_{number}") if len(self._points) > 1 else sweep
        sweep = moved(sweep, point | position, limits | row_limits)
        # No address uses a group without axes, so an idle team would read what a busy one is writing.
        is_busy = all_of(limits[name] for name in ("outer", "cross") if not self._runs[name])
        if is_busy != ALWAYS and (updated := self.tensors_read & {store.tensor.name for store in sweep.stores}):
            racing = (load for load in stage_nodes(sweep) if isinstance(load, Load) and load.tensor.name in updated)
            sweep = sweep.replacing({load: load.guarded(is_busy) for load in racing})
        reductions = (replace(r, items=tuple(map(self._masked, r.items, r.identity))) for r in sweep.reductions)
        stores = (
            store.guarded(all_of(limits.values()) & (self.in_row if runs else self.member < 1))
            for store, runs in zip(sweep.stores, along_row, strict=True)
        )
        return Sweep((), (), tuple(reductions), tuple(stores))

    def _masked(self, item: Value, identity: Const) -> Value:
        is_masked = isinstance(item, Load) and item.fill is identity and item.guard & self.in_row == item.guard
        return item if is_masked else where(self.in_row, item, identity)


def is_window(sweep: Sweep) -> bool:
    length = volume(sweep.row)
    return isinstance(length, int) and length <= LARGEST_WINDOW and not any(store.summed for store in sweep.stores)


def _written_out(sweep: Sweep) -> Sweep:
    """The sweep with no row, so that neighbouring terms and points can share their loads."""
    positions = [spread(sweep.row, number) for number in range(upper(volume(sweep.row)))]
    results: dict[Value, Value] = {}
    for reduction in sweep.reductions:
        terms = (tuple(item.substitute(at).replacing(results) for item in reduction.items) for at in positions)
        results |= zip(reduction.state, reduce(reduction.merged, terms), strict=True)
    stores = [
        store.substitute(position).replacing(results)
        for store in sweep.stores
        for position in (positions if sweep.runs_along_row(store) else [{}])
    ]
    return Sweep(sweep.axes, (), (), tuple(stores))


def _digits(number: Index, extents: list[Size]) -> list[Index]:
    """Row-major digits. An overrun shows in the first that can vary."""
    first = next((place for place, extent in enumerate(extents) if extent != 1), 0)
    return [as_index(0)] * first + unflatten(number, extents[first:])
