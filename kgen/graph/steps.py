"""A graph's nodes with their kernels, and running those one by one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from kgen.api.dispatch import require_in_range
from kgen.api.late import Late
from kgen.api.operands import Operands
from kgen.api.prepared import Prepared, needs_a_build_per_shape, prepared_op
from kgen.api.tracing import observers
from kgen.graph.given import Memory
from kgen.graph.nodes import Check, Node, Storage, View
from kgen.ir.tensor import ALIGNMENT, Tensor
from kgen.ops.reorder import Reorder
from kgen.runtime.array import Array
from kgen.runtime.executable import Executable
from kgen.runtime.stream import Stream


@dataclass(frozen=True, eq=False)
class Step:
    node: Node
    ready: Prepared
    executable: Executable
    extents: Mapping[str, int]


def without_rebuilds(nodes: Sequence[Node | Check], stream: Stream) -> list[Node | Check]:
    """A fused node that would need a build for each new shape is taken apart again."""
    is_costly = cache(lambda op: needs_a_build_per_shape(op, stream.device))

    def parts_of(node: Node | Check) -> list[Node | Check]:
        if isinstance(node, Node) and node.parts and is_costly(node.op):
            return [part for half in node.parts for part in parts_of(half)]
        return [node]

    return [part for node in nodes for part in parts_of(node)]


def steps_of(node: Node | Check, stream: Stream, may_tune: bool) -> Iterator[Step | Check]:
    """An input that the node would overwrite too early is copied first."""
    if isinstance(node, Check):
        yield node
        return
    ready = prepared_op(node.op, node.config, stream, may_tune)
    extents, executable, views = ready.extents, ready.kernels.executable, dict(node.views)
    if overwritten := node.overwritten:
        executable, in_place = ready.kernels.overwriting(overwritten)
        for name in (name for name in overwritten if name not in in_place):
            copy, views[name] = _copied(views[name])
            yield from steps_of(copy, stream, may_tune)
    yield Step(Node(node.op, views, node.scalars), ready, executable, extents)


def _copied(view: View) -> tuple[Node, View]:
    """A copy of the whole span, and the same tensor there, as well aligned as it was."""
    (start, end), dtype = view.extent, view.tensor.dtype
    lead = start % ALIGNMENT
    span = Tensor(dtype, Tensor.dense([(end - start) // dtype.size]).layout, lead == 0)
    storage = Storage(lead + end - start)
    views = {"x": View(view.storage, start, span), "out": View(storage, lead, span)}
    return Node(Reorder(x=span, out=span), views), View(storage, lead + view.origin - start, view.tensor)


def array_of(view: View, memory: Mapping[Storage, Memory], stream: Stream) -> Array:
    buffer, base, events = memory[view.storage]
    return Array(stream, buffer, (base + view.origin) // view.tensor.dtype.size, view.tensor, events)


def check(step: Check, memory: Mapping[Storage, Memory], stream: Stream) -> None:
    operands = Operands(step.op, {step.name: array_of(step.view, memory, stream)}, None, None)
    require_in_range(operands, step.name, step.allowed)


def run_steps(
    steps: Sequence[Step | Check], stream: Stream, given: Mapping[Storage, Memory], numbers: Sequence[Any]
) -> None:
    """Temporaries that are not `given` come from the pool, and go back after their last use."""
    memory = dict(given)
    used = [[v.storage for v in (step.node.views.values() if isinstance(step, Step) else step.reads)] for step in steps]
    last_use = {storage: step for step, storages in zip(steps, used, strict=True) for storage in storages}
    for step, storages in zip(steps, used, strict=True):
        for storage in storages:
            if storage not in memory:
                memory[storage] = Memory(stream.allocate(storage.size), 0, [])
        if isinstance(step, Check):
            check(step, memory, stream)
        else:
            _run(step, memory, stream, numbers)
        for storage in storages:
            if last_use[storage] is step:
                memory.pop(storage, None)


def _run(step: Step, memory: Mapping[Storage, Memory], stream: Stream, numbers: Sequence[Any]) -> None:
    node = step.node
    arrays = {name: array_of(view, memory, stream) for name, view in node.views.items()}
    scalars = {name: numbers[n.slot] if isinstance(n, Late) else n for name, n in node.scalars.items()}
    step.executable.run(stream, arrays, {**scalars, **step.extents}, [arrays[name] for name in node.op.outputs])
    for observe in (*observers,):
        observe(node.op, arrays, scalars)
