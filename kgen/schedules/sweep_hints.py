"""Cache hints for a CPU's sweep: which loads to ask for early, and which stores to send past the cache."""

from collections.abc import Sequence
from dataclasses import replace

from kgen.ir.access import LANE, atoms, looks_up
from kgen.ir.index import Index, Var, upper
from kgen.ir.tensor import LINE_BYTES, Store, Tensor
from kgen.ir.value import Load, Value, nodes
from kgen.schedules.sweep_walk import Walk

_SMALL_BYTES = 256 << 10  # a tensor that stays in a core's own cache


def prefetches(values: Sequence[Value], stores: Sequence[Store], walk: Walk) -> list[tuple[Tensor, Index]]:
    """One address for each cache line that the large vector loads will read some KiB from now."""
    found: dict[tuple[Tensor, Index], Index] = {}
    for load in nodes(values, [store.offset for store in stores]) if walk.params.prefetch else ():
        if not isinstance(load, Load) or upper(load.tensor.bytes) <= _SMALL_BYTES:
            continue
        step, per_line = load.offset.stride(LANE), LINE_BYTES // load.stored.size
        if step in (1, 2) or (step is not None and walk.transposes):
            later = _later(load.offset, walk.params.prefetch * 1024 // load.stored.size, walk)
            for lane in range(0, walk.width, per_line // int(step) if step in (1, 2) else 1):
                at = later.substitute({LANE: lane})
                found.setdefault((load.tensor, at - at.constant + at.constant // per_line), at)
    return [(tensor, at) for (tensor, _), at in found.items()]


def _later(address: Index, elements: int, walk: Walk) -> Index:
    """Most loads go straight through memory. One that goes by columns, tiles or data follows its loop."""
    loops = {atom.name: atom for atom in atoms(address) if isinstance(atom, Var)}
    if walk.params.along == "point" and "turn" in loops:
        loop = loops["turn"]
    elif (walk.transposes or looks_up(address, "visit")) and "visit" in loops:
        loop = loops["visit"]
    else:
        return address + elements
    return address.substitute({loop.name: Index.of(loop) + -(-elements // (walk.width * walk.params.unroll))})


def bypassing(store: Store, walk: Walk) -> Store:
    """Only a store of whole lines gains, and only if its tensor isn't in the cache already for having been read."""
    tensor = store.tensor
    is_whole = walk.width * tensor.dtype.size == LINE_BYTES and tensor.dtype is tensor.dtype.compute
    is_cold = upper(tensor.bytes) > _SMALL_BYTES and tensor.name not in walk.tensors_read
    return replace(store, bypasses=is_whole and is_cold and not (store.atomic or store.summed))
