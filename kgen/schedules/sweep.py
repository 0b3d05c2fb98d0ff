"""The sweep family: vector loads along the points or the row, teams that share a row, and rows split over groups."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from kgen.codegen.module import Module
from kgen.errors import ConfigError
from kgen.ir.config import Settings
from kgen.ir.index import upper
from kgen.ir.stage import Axes, Axis, Reduction, Sweep, stage_nodes
from kgen.ir.target import Target
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Load, Slot, Value, where
from kgen.schedules.family import Family, Space, powers_of_two, require, require_group_size, require_local_bytes
from kgen.schedules.sweep_axes import arrangement, in_memory_order, with_owners
from kgen.schedules.sweep_guess import MOST_PARTS, UNROLLS, Guess
from kgen.schedules.sweep_passes import Passes
from kgen.schedules.sweep_walk import SweepParams, Walk

_PRIVATE_BYTES = 640 * 1024  # per work-group; PoCL dies without a word at a few times this
_WRITTEN_OUT = 512  # elements that one visit may spell out


class SweepFamily(Family[Sweep]):
    name = "sweep"
    priority = 0

    def __init__(self, stage: Sweep, target: Target, *options: Any) -> None:
        super().__init__(with_owners(stage) if target.is_cpu else stage, target, *options)

    def space(self) -> Space:
        has_row = bool(self.stage.row)
        has_teams = has_row and not any(store.exclusive for store in self.stage.stores)
        hints: Space = {"prefetch": (0, 1, 2, 4, 8, 16), "bypass": (0, 1)} if self.target.prefetches else {}
        return {
            "along": ("point", "row") if has_row else ("point",),
            "width": powers_of_two(1, 16),
            "team": powers_of_two(1, 1024 if has_teams else 1),
            "points": powers_of_two(1, 1024),
            "chunk": powers_of_two(1, 4096),
            "unroll": UNROLLS,
            "order": ("store", "load", "given"),
            "tile": ("flat", "lines", "across"),
            "keep": (0, 1) if has_row else (0,),
            "split": powers_of_two(1, MOST_PARTS if has_row and self.stage.reductions else 1),
            **hints,
        }

    def proposals(self) -> Iterator[Settings]:
        keys = self.space()
        return ({key: getattr(params, key) for key in keys} for params in self._guesses())

    def _guesses(self) -> Iterator[SweepParams]:
        guess = Guess(self.stage, self.target)
        for along in dict.fromkeys([guess.likely_direction, *map(str, self.space()["along"])]):
            yield (params := guess.params(along))
            if params.unroll > 1 or params.keep:
                yield replace(params, unroll=1, keep=0)
        yield SweepParams()

    def check(self, settings: Settings) -> None:
        stage, params = self.stage, _params(settings)
        require_group_size(params.team * params.points, self.target, "lower team or points")
        walk = Walk(stage, params)
        require(upper(walk.groups) < 2**31, "it needs 2**31 work-groups or more; raise points or chunk")
        require(params.split <= upper(walk.vectors), "the row has fewer vectors than parts; lower split")
        require(params.split == 1 or not params.keep, "a split row can't stay in registers; use keep=0")
        states = [slot.dtype.size for reduction in stage.reductions for slot in reduction.state]
        terms = walk.turns if walk.is_window else max(2 * len(states), 1)
        require(
            params.unroll == 1 or params.unroll * params.width * terms <= _WRITTEN_OUT * (2 if stage.row else 1),
            "a visit is too long to write out; lower unroll or width",
        )
        if walk.team > 1:
            needed = sum(max(size, 4) for size in states) * params.unroll * walk.point_width * walk.group_size
            require_local_bytes(needed, self.target.local_bytes, self.target, "lower team, points, unroll or width")
        arrays = sum(isinstance(node, Load) for node in stage_nodes(stage)) + len(stage.stores) if params.keep else 0
        private = 4 * params.width * params.unroll * walk.group_size * (min(arrays, 4) * walk.turns + len(states) + 1)
        require(private <= _PRIVATE_BYTES, "it needs too much private memory; use keep=0 or a smaller group")

    def emit(self, settings: Settings, module: Module, purpose: str = "sweep") -> None:
        params = _params(settings)
        sweep = self.stage
        if not any(store.summed for store in sweep.stores):
            (_emit_kernel if params.split == 1 else _emit_in_steps)(sweep, params, module, purpose)
        elif params.along == "row" and params.keep and params.unroll == 1:
            _emit_with_sums(sweep, params, module, purpose)
        else:
            _emit_in_steps(sweep, params, module, purpose)


def emit_auxiliary(sweep: Sweep, module: Module, purpose: str, **pinned: Any) -> None:
    """Schedule a sweep that serves another kernel, such as packing. It isn't tuned by itself."""
    family = SweepFamily(sweep, module.target)
    if pinned.get("order") == "given":
        pinned = {"tile": "flat", "unroll": 1, **pinned}
    fitting = sorted(family.proposals(), key=lambda guess: guess["along"] != pinned.get("along", guess["along"]))
    for settings in ({**guess, **pinned} for guess in fitting):
        try:
            family.check(settings)
        except ConfigError:
            continue
        return family.emit(settings, module, purpose)
    raise ConfigError(f"no sweep can serve as its {purpose} kernel; use another config")


def _params(settings: dict[str, Any]) -> SweepParams:
    return SweepParams(**settings)


def _emit_kernel(sweep: Sweep, params: SweepParams, module: Module, purpose: str) -> None:
    walk = Walk(sweep, params, may_overlap=module.target.is_cpu)
    module.kernel(purpose, "sweep.cl.j2", walk.groups, walk.group_size, s=Passes(walk, module.target), w=walk)


def _emit_with_sums(sweep: Sweep, params: SweepParams, module: Module, purpose: str) -> None:
    """Each team sums the rows that it visits, and a second kernel adds up the teams."""
    holder, stores, totals = Axis("holder", Walk(sweep, params).holders), [], []
    axes = (holder, *sweep.row)
    for store in sweep.stores:
        if store.summed:
            shares = _scratch(module, f"{store.tensor.name}_shares", axes, store.value)
            totals.append(Store(store.tensor, store.offset, _load(shares, axes)))
            store = replace(store, tensor=shares, offset=shares.layout.offset([axis.position for axis in axes]))
        stores.append(store)
    _emit_kernel(replace(sweep, stores=tuple(stores)), params, module, purpose)
    emit_auxiliary(_summed(totals, sweep.row, (holder,)), module, "total")


def _emit_in_steps(sweep: Sweep, params: SweepParams, module: Module, purpose: str) -> None:
    """One reduction at a time, with the results in scratch memory, and then the stores."""
    along_row = [store for store in sweep.stores if sweep.runs_along_row(store)]
    once = [store for store in sweep.stores if not sweep.runs_along_row(store)]
    axes = sweep.axes
    saved: dict[Value, Value] = {}
    for reduction in sweep.reductions:
        if along_row or reduction is not sweep.reductions[-1]:
            results = [_scratch(module, f"{slot.name}_result", axes, slot) for slot in reduction.state]
            stores = _stores(results, axes, reduction.state)
        else:
            results, stores, once = [], tuple(once), []
        step = Sweep(axes, sweep.row, (reduction,), stores).replacing(saved)
        (_emit_kernel if params.split == 1 else _emit_split)(step, params, module, purpose)
        saved |= {slot: _load(tensor, axes) for slot, tensor in zip(reduction.state, results, strict=False)}
    along_row, once = ([store.replacing(saved) for store in stores] for stores in (along_row, once))
    # The sums go first, since the other stores may overwrite what they read.
    if summed := [store for store in along_row if store.summed]:
        emit_auxiliary(_summed(summed, sweep.row, axes), module, "total")
    for visited, rest in ((axes, once), (axes + sweep.row, [store for store in along_row if not store.summed])):
        if rest:
            emit_auxiliary(Sweep(visited, (), (), tuple(rest)), module, "store")


def _emit_split(sweep: Sweep, params: SweepParams, module: Module, purpose: str) -> None:
    """A sweep of one reduction. The parts merge in a fixed order, so the result is the same in every run."""
    (reduction,), part = sweep.reductions, Axis("part", params.split)
    main = arrangement(sweep, "load").main_load
    points = in_memory_order(sweep.axes, main)
    axes = (*points, part) if params.along == "row" else (part, *points)
    shares = [_scratch(module, f"{slot.name}_shares", axes, slot) for slot in reduction.state]
    _emit_kernel(replace(sweep, stores=_stores(shares, axes, reduction.state)), params, module, purpose)
    share = Axis("share", params.split)  # the merge may be split too, and then has a `part` of its own
    items = (_load(tensor, axes).substitute({part.name: share.position}) for tensor in shares)
    merge = replace(reduction, items=tuple(items))
    emit_auxiliary(Sweep(sweep.axes, (share,), (merge,), sweep.stores), module, "finish")


def _summed(stores: Sequence[Store], kept: Axes, over: Axes) -> Sweep:
    """The sweep that writes the sum of each store's values over some axes."""
    totals = [Slot(store.value.dtype, f"total{number}") for number, store in enumerate(stores)]
    sums = (Reduction.sum(total, where(s.guard, s.value, 0)) for total, s in zip(totals, stores, strict=True))
    results = tuple(Store(store.tensor, store.offset, total) for total, store in zip(totals, stores, strict=True))
    return Sweep(kept, over, (Reduction.joined(sums),), results)


def _scratch(module: Module, purpose: str, axes: Axes, like: Value) -> Tensor:
    return module.scratch(purpose, [axis.extent for axis in axes], like.dtype)


def _load(tensor: Tensor, axes: Axes) -> Value:
    return tensor.load(*(axis.position for axis in axes))


def _stores(tensors: Sequence[Tensor], axes: Axes, values: Sequence[Value]) -> tuple[Store, ...]:
    point = [axis.position for axis in axes]
    return tuple(tensor.store(*point, value=value) for tensor, value in zip(tensors, values, strict=True))
