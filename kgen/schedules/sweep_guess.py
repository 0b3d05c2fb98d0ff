"""The settings that a sweep runs with until it is tuned. They aim at the device's memory bandwidth."""

from dataclasses import replace
from functools import cached_property

from kgen.ir.access import FAR, run_length
from kgen.ir.index import upper, variable
from kgen.ir.stage import Axes, Sweep, spread, volume
from kgen.ir.target import Target
from kgen.ir.tensor import ALIGNMENT, Store
from kgen.ir.value import Load
from kgen.schedules.family import power_at_least, power_at_most
from kgen.schedules.sweep_axes import arrangement, steps
from kgen.schedules.sweep_walk import FEW_TURNS, IN_FLIGHT, WARP, SweepParams, Walk, is_window

UNROLLS = (1, 2, 3, 4, 5, 7, 8, 9, 16)
MOST_PARTS = 1024
_CPU_LANES = 16  # a cache line of floats
_CPU_STREAM = 2**16  # elements that a work-item reads in one go
_CPU_KEPT = 2**14  # elements of a row that stay in a core's cache
_PAST_OWN_CACHE, _PAST_SHARED_CACHE = 4 << 20, 16 << 20  # bytes
_GROUP = 256
_KEPT = 32  # elements of a row that fit in a GPU's work-item
_WORTH_A_LAUNCH = 2**18  # elements, below which a second kernel costs more than it saves


class Guess:
    def __init__(self, sweep: Sweep, target: Target) -> None:
        self._sweep, self._target = sweep, target
        self._order = "load" if sweep.reductions and not is_window(sweep) else "store"
        self._axes = arrangement(sweep, self._order)
        self._points, self._row = upper(volume(self._axes.sweep.axes)), upper(volume(sweep.row))
        self._rereads = len(sweep.reductions) + any(map(sweep.runs_along_row, sweep.stores)) > 1
        self._sums_columns = any(store.summed for store in sweep.stores)
        self._largest_group = min(1024, power_at_most(target.max_group_size))
        self._group = min(_GROUP, self._largest_group)

    @property
    def likely_direction(self) -> str:
        sweep, load = self._axes.sweep, self._axes.main_load
        main = sweep.stores[0] if load is None else load
        row_step, point_step = (min(steps(main, axes), default=FAR) for axes in (sweep.row, sweep.axes))
        is_long = self._row >= 128 or (self._row >= 8 and point_step >= 8)
        return "row" if sweep.row and row_step <= point_step and is_long else "point"

    def params(self, along: str) -> SweepParams:
        start = SweepParams(along, order=self._order)
        if along == "row":
            start = replace(start, unroll=self._sharing_points)
            return self._cpu_rows(start) if self._target.is_cpu else self._gpu_rows(start)
        if not self._sweep.row or (is_window(self._sweep) and (self._target.is_cpu or self._row <= 9 or self._is_wide)):
            start = replace(start, keep=int(bool(self._sweep.row)))
            return self._cpu_points(start) if self._target.is_cpu else self._gpu_points(start)
        return self._cpu_columns(start) if self._target.is_cpu else self._gpu_columns(start)

    @property
    def _is_wide(self) -> bool:
        return self._points >= self._target.compute_units * _GROUP

    @cached_property
    def _element_bytes(self) -> int:
        return max(min(_stored_size(access), 4) for access in self._axes.large)

    @cached_property
    def _sharing_points(self) -> int:
        """How many neighbouring points read the same elements of a large tensor, as a filter's taps do."""
        axes, count = self._axes.sweep.axes, 1
        loads = [access for access in self._axes.large if isinstance(access, Load)]
        for axis in reversed(axes):
            loads = [load for load in loads if axis.name not in load.variables]
            if not loads or count * axis.extent not in UNROLLS[:-1]:
                break
            count *= upper(axis.extent)
        return count

    def _transposed(self, start: SweepParams, width: int) -> SweepParams | None:
        """A square of vectors per visit, where loads and stores run along different axes."""
        inner, cross = upper(volume(self._axes.inner)), upper(volume(self._axes.cross))
        if not self._axes.transposes or self._sweep.row or min(inner, cross) < 8:
            return None
        return replace(
            start, tile="across", width=min(width, power_at_most(inner)), unroll=min(width, power_at_most(cross))
        )

    def _cpu_vectors(self, start: SweepParams, line: Axes, total: int) -> SweepParams:
        length = upper(volume(line))
        if length < 4:
            return replace(start, width=min(_CPU_LANES, power_at_least(total)))
        return replace(start, width=min(_CPU_LANES, power_at_least(length)), tile="lines")

    def _cpu_points(self, start: SweepParams) -> SweepParams:
        params = self._transposed(start, _CPU_LANES) or self._cpu_vectors(start, self._axes.inner, self._points)
        return self._cpu_shared_out(params)

    def _cpu_rows(self, start: SweepParams) -> SweepParams:
        keep = (
            self._rereads
            and self._row <= _CPU_KEPT
            and (self._sums_columns or isinstance(volume(self._sweep.row), int))
        )
        return self._cpu_shared_out(self._cpu_vectors(replace(start, keep=int(keep)), self._axes.near, self._row))

    def _cpu_columns(self, start: SweepParams) -> SweepParams:
        """Several vectors side by side, so that each row gives a run long enough for the prefetcher."""
        params = self._cpu_vectors(start, self._axes.inner, self._points)
        vectors = -(-upper(volume(self._axes.inner)) // params.width)
        states = sum(len(reduction.state) for reduction in self._sweep.reductions)
        fitting = [unroll for unroll in UNROLLS if unroll == 1 or (unroll * states <= 32 and unroll <= vectors)]
        unroll = max(fitting, key=lambda unroll: unroll * (1 if vectors % unroll else 3))
        return self._cpu_shared_out(replace(params, unroll=unroll if self._row >= 128 else 1))

    def _cpu_shared_out(self, params: SweepParams) -> SweepParams:
        walk, wanted = Walk(self._sweep, params), 4 * self._target.compute_units
        visits = upper(walk.groups)
        if self._sweep.reductions and not params.keep:
            # Short parts also keep a float32 sum from outgrowing its terms.
            parts = max(self._parts(visits, wanted, walk.turns // 64), min(power_at_most(walk.turns >> 14), MOST_PARTS))
            params = replace(params, split=parts)
        stream = _CPU_STREAM * (64 if self._sums_columns else 1) // (walk.turns * params.width * params.unroll)
        params = replace(params, chunk=min(power_at_most(min(stream, visits // wanted)), 4096))
        if not self._target.prefetches:
            return params
        largest = max(upper(access.tensor.bytes) for access in self._axes.large)
        return replace(params, prefetch=8 * (largest >= _PAST_OWN_CACHE), bypass=int(largest >= _PAST_SHARED_CACHE))

    def _parts(self, groups: int, wanted: int, most: int) -> int:
        if self._points * self._row < _WORTH_A_LAUNCH or groups * 2 > wanted:
            return 1
        return power_at_most(min(wanted // groups, most, MOST_PARTS))

    def _gpu_width(self, axes: Axes) -> int:
        """The widest vector that some large access can load or store in one aligned piece."""
        flat = spread(axes, variable("flat", volume(axes)))
        placed = (access.substitute(flat) for access in self._axes.large)
        widest = min(ALIGNMENT // self._element_bytes, power_at_least(upper(volume(axes))))
        return max((run_length(a, "flat", widest) for a in placed if isinstance(a, Load | Store)), default=1)

    @property
    def _weave(self) -> int:
        """How many stores take turns in memory. Together they should make one vector, which coalesces."""
        stores, last = self._axes.sweep.stores, self._axes.sweep.axes[-1:]
        apart = min(steps(stores[0], last), default=1)
        return power_at_most(apart) if apart <= len(stores) else 1

    def _gpu_points(self, start: SweepParams) -> SweepParams:
        width = max(self._gpu_width(self._axes.sweep.axes) // self._weave, 1)
        spare = power_at_most(self._points // (width * self._target.compute_units * 4 * _GROUP))
        if transposed := self._transposed(start, min(ALIGNMENT // self._element_bytes, FEW_TURNS)):
            params = replace(transposed, width=min(transposed.width, width))
        elif self._sweep.row:
            unroll = min(spare, 2 if width > 1 else 4) if self._row <= 9 and not self._rereads else 1
            width = width if volume(self._axes.inner) % width == 0 else 1
            params = replace(start, width=width, unroll=unroll, tile="across")
        else:
            loads = max(sum(isinstance(access, Load) for access in self._axes.large), 1)
            unroll = min(spare, power_at_most(IN_FLIGHT // (2 * width * self._element_bytes * loads)), FEW_TURNS)
            # Points that lie above one another share what is broadcast down the lines, such as a channel's scale.
            line = volume(self._axes.inner)
            stacks = self._axes.cross and line % width == 0 and 16 <= upper(line) // width <= 4 * _GROUP
            is_tall = upper(volume(self._axes.cross)) >= 16 * unroll
            params = replace(start, width=width, unroll=unroll, tile="across" if stacks and is_tall else "flat")
        return replace(params, points=min(self._group, power_at_least(upper(Walk(self._sweep, params).groups))))

    def _gpu_rows(self, start: SweepParams) -> SweepParams:
        units, width = self._target.compute_units, self._gpu_width(self._axes.sweep.row)
        vectors, points, size = -(-self._row // width), -(-self._points // start.unroll), width * self._element_bytes
        turns = min(IN_FLIGHT // size, FEW_TURNS, max(16 // width, 1))
        filling = power_at_most(units * 1024 // points)
        team = max(power_at_least(-(-vectors // turns)), min(max(filling, IN_FLIGHT // size), power_at_least(vectors)))
        is_lone = points * self._row < _WORTH_A_LAUNCH
        team = min(team, self._largest_group if self._rereads or is_lone else self._group)
        team = min(team, 2 * _GROUP) if self._sums_columns else team  # a larger one leaves too few registers for sums
        keep = self._rereads and vectors * width <= team * _KEPT
        params = replace(start, width=width, team=team, keep=int(keep))
        group = min(2 * WARP, self._group) if self._sums_columns else self._group
        params = replace(params, points=min(max(group // team, 1), power_at_least(points)))
        groups = -(-points // params.points)
        if keep:
            return replace(params, chunk=min(power_at_most(groups // (4 * units)), 64) if self._sums_columns else 1)
        return replace(params, split=self._gpu_parts(groups, 16 * units, vectors // team))

    def _gpu_columns(self, start: SweepParams) -> SweepParams:
        units, width = self._target.compute_units, min(self._gpu_width(self._axes.sweep.axes), 8)
        is_small = self._points * self._row < 16 * _WORTH_A_LAUNCH
        width = min(width, 4) if is_small or any(len(r.state) > 2 for r in self._sweep.reductions) else width
        is_tiny = self._points * self._row < _WORTH_A_LAUNCH  # latency counts, so the more work-items the better
        width = min(width, power_at_most(self._points // (8 * units))) if is_tiny else width
        group = self._largest_group if is_tiny and self._row >= 512 else self._group
        vectors = -(-self._points // width)
        seats = min(8 if is_small or self._rereads else WARP, power_at_least(vectors), self._group)
        wanted = power_at_least(-(-self._row * width // 16)) if self._rereads else units * 2048 // vectors
        team = power_at_most(min(group // seats, wanted, self._row // 4))
        params = replace(
            start, width=width, team=team, points=min(max(self._group // team, seats), power_at_least(vectors))
        )
        if self._rereads and self._row * width <= team * _KEPT:
            return replace(params, keep=1)
        return replace(params, split=self._gpu_parts(-(-vectors // params.points), 8 * units, self._row // team))

    def _gpu_parts(self, groups: int, wanted: int, turns: int) -> int:
        """Each pass of a split sweep takes two launches, so one with several passes is slower to split."""
        units = self._target.compute_units
        if not self._sweep.reductions or turns < 32 or (self._rereads and groups * 2 > units):
            return 1
        return self._parts(groups, wanted, turns // FEW_TURNS)


def _stored_size(access: Load | Store) -> int:
    return (access.stored if isinstance(access, Load) else access.tensor.dtype).size
