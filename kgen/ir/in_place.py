"""When an output may be the very memory of an input, and the op that then runs."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

from kgen.ir.access import looks_up
from kgen.ir.fused import Fused
from kgen.ir.index import ALWAYS
from kgen.ir.op import Op
from kgen.ir.stage import Stage, Sweep, stage_nodes
from kgen.ir.tensor import Store
from kgen.ir.value import Load


def may_overwrite(stages: Sequence[Stage], source: str, result: str) -> bool:
    """Whether each element of `source` is last read by the work-item that writes that element of `result`."""
    is_overwritten = False
    for stage in stages:
        reads = [node for node in stage_nodes(stage) if isinstance(node, Load) and node.tensor.name == source]
        writes = [store for store in stage.stores if store.tensor.name == result]
        if reads and is_overwritten:
            return False
        if writes and not all(any(_is_private(stage, read, write) for write in writes) for read in reads):
            return False
        is_overwritten |= bool(writes)
    return True


def _is_private(stage: Stage, read: Load, write: Store) -> bool:
    # A split contraction starts its output before its epilogue reads anything.
    if not isinstance(stage, Sweep) or write.atomic or write.summed or read.stored is not read.tensor.dtype:
        return False
    axes = [axis.name for axis in stage.axes + stage.row]
    has_one_writer = all(name in write.offset.variables and not looks_up(write.offset, name) for name in axes)
    return has_one_writer and read.offset == write.offset and write.guard in (ALWAYS, read.guard)


def in_place(op: Op, results: Mapping[str, str]) -> Op:
    """The op with each of these inputs read through its result's pointer, so that `restrict` stays true."""
    if isinstance(op, Fused):
        return replace(op, aliases=tuple(results.items()))
    twin = object.__new__(type(op))  # the constructor would name each tensor after its field again
    for field in fields(op):
        value = getattr(op, field.name)
        twin.settle(field.name, replace(value, name=results[field.name]) if field.name in results else value)
    return twin
