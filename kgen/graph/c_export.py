"""`kgen.export_c`"""

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kgen.autotune.choice import choose
from kgen.errors import ArgumentError, DTypeError
from kgen.export.library import write_library
from kgen.export.routine import Place, Port, Role, Routine, Step
from kgen.graph.buffers import sharing
from kgen.graph.given import is_array
from kgen.graph.nests import flatten, mapped
from kgen.graph.nodes import Graph, Node, Storage, View
from kgen.graph.optimise import optimised
from kgen.graph.steps import Step as BuiltStep
from kgen.graph.steps import steps_of
from kgen.graph.trace import Trace
from kgen.ir.in_place import in_place
from kgen.ir.plan import Plan
from kgen.ir.target import Target
from kgen.ir.target_file import find_target
from kgen.runtime.array import Array
from kgen.runtime.device import DeviceChoice
from kgen.runtime.interop import from_pyopencl, is_pyopencl_array
from kgen.runtime.stream import Stream, choose_stream
from kgen.runtime.tracer import tracer
from kgen.schedules.planner import planner

__all__ = ["export_c"]


def export_c(
    function: Callable[..., Any],
    *arguments: Any,
    folder: str | os.PathLike[str],
    name: str = "graph",
    prefix: str = "kgen",
    target: str | os.PathLike[str] | None = None,
    device: DeviceChoice = None,
) -> list[Path]:
    """Trace a function as `kgen.jit` does, and write it as `kgen emit --host c` does. Returns the files.

    The arrays among `arguments` give shapes and layouts. Any other argument keeps its value.
    """
    if not callable(function):
        raise DTypeError(f"export_c: got a {type(function).__name__}; pass a function, then example arguments")
    try:
        bound = inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise DTypeError(f"export_c: the arguments don't fit the function: {error}") from None
    given = {key: mapped(_as_ours, nest) for key, nest in bound.arguments.items()}
    stream = choose_stream(device, None, [leaf for leaf in _leaves(given) if isinstance(leaf, Array)])
    goal, identity = find_target(os.fspath(target)) if target else (stream.device.target, stream.device.identity)

    trace, ports = Trace(stream), dict[str, View]()
    for key, nest in given.items():
        bound.arguments[key] = _stand_ins(trace, f"arg_{re.sub('[^A-Za-z0-9_]', '_', key)}", nest, ports)
    token = tracer.set(trace)
    try:
        returned = filter(is_array, _leaves(function(*bound.args, **bound.kwargs)))
        results = [trace.view(trace.stand_in(array)) for array in returned]
    finally:
        tracer.reset(token)
    trace.require_constants_unwritten()
    if trace.kept.keys() - trace.arguments.keys():
        raise ArgumentError("export_c: the function uses an array that is not one of its arguments; pass it as one")
    graph = optimised(Graph(trace.nodes, results, trace.constants), goal)
    ports |= _result_ports(graph, ports)
    planned = [pair for node in graph.nodes if isinstance(node, Node) for pair in _plans(node, stream, goal, identity)]
    return write_library(Path(folder), prefix, [_in_turns(_routine(name, graph, ports, planned))], goal)


def _as_ours(leaf: Any) -> Any:
    return from_pyopencl(leaf, None) if is_pyopencl_array(leaf) else leaf


def _leaves(nest: Any) -> list[Any]:
    leaves: list[Any] = []
    flatten(nest, leaves)
    return leaves


def _stand_ins(trace: Trace, name: str, nest: Any, ports: dict[str, View]) -> Any:
    """Each array also becomes a port. Those in a tuple, list or dict are numbered."""

    def stand_in(leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        view = trace.view(array := trace.argument(len(ports), leaf))
        if len(trace.arguments[view.storage]) > 1 or not view.tensor.aligned:
            raise ArgumentError(f"export_c: an array in {name} is unaligned, or shares another's memory; pass a copy")
        ports[name if leaf is nest and name not in ports else _numbered(name, ports)] = view
        return array

    return mapped(stand_in, nest)


def _numbered(name: str, taken: Mapping[str, object]) -> str:
    return next(f"{name}_{number}" for number in range(len(taken) + 1) if f"{name}_{number}" not in taken)


def _result_ports(graph: Graph, arguments: Mapping[str, View]) -> dict[str, View]:
    ports: dict[str, View] = {}
    for number, view in enumerate(graph.results):
        if view not in arguments.values():
            is_whole = not view.storage.given and view.extent == (0, view.storage.size)
            if not is_whole or any(view.storage is other.storage for other in ports.values()):
                raise ArgumentError(
                    f"export_c: result {number} is a view of an argument, of a larger array or of another result; "
                    "return a copy from kgen.reorder"
                )
            ports[f"result_{number}"] = view
    return ports


def _plans(node: Node, stream: Stream, target: Target, identity: str | None) -> Iterator[tuple[Node, Plan]]:
    """A node that overwrites an input gets the copies and the lowering that it has on this machine."""
    if not node.overwritten:
        yield node, planner(node.op, target).plan(choose(node.op, target, identity, node.config).config)
        return
    for step in steps_of(node, stream, may_tune=True):
        assert isinstance(step, BuiltStep)
        op, lowering = step.node.op, step.executable.plan.config.get("lowering")
        config = choose(op, target, identity, node.config if op is node.op else None).config
        twin = in_place(op, {name: result for name, result in step.node.overwritten.items() if result})
        yield (
            step.node,
            planner(twin, target).plan(config if config.get("lowering") == lowering else {"lowering": lowering}),
        )


def _routine(name: str, graph: Graph, ports: Mapping[str, View], planned: list[tuple[Node, Plan]]) -> Routine:
    origins = {view.storage: (key, view.origin) for key, view in ports.items()}
    memory: dict[str, int] = {}

    def place(view: View) -> Place:
        if view.storage not in origins:
            origins[view.storage] = f"buffer_{len(memory)}", 0
            memory[f"buffer_{len(memory)}"] = view.storage.size
        key, origin = origins[view.storage]
        return Place(key, (view.origin - origin) // view.tensor.dtype.size)

    steps = []
    for node, plan in planned:
        views = node.views | {tensor.name: View.fresh(tensor) for tensor in plan.scratch}
        places = {key: place(view) for key, view in views.items()}
        steps += [Step(plan, launch, places, node.scalars) for launch in plan.launches]
    written = {view.storage for node, _ in planned for view in node.writes}

    def role(view: View) -> Role:
        if not view.storage.given:
            return "output"
        return "updated" if view.storage in written else "constant" if graph.is_constant(view) else "input"

    plans = list({plan.source: plan for _, plan in planned}.values())
    return Routine(name, plans, {key: Port(view.tensor, role(view)) for key, view in ports.items()}, memory, steps)


def _in_turns(routine: Routine) -> Routine:
    """Temporaries whose lives don't overlap share a buffer."""
    passing = {key: Storage(size) for key, size in routine.memory.items() if key not in routine.packed}
    keys = {storage: key for key, storage in passing.items()}
    groups = sharing([[passing[key] for key in step.used if key in passing] for step in routine.running])
    renamed = {keys[storage]: keys[group[0]] for group in groups for storage in group}
    steps = [
        replace(
            step, places={key: Place(renamed.get(at.memory, at.memory), at.offset) for key, at in step.places.items()}
        )
        for step in routine.steps
    ]
    needed = {*routine.packed, *renamed.values()}
    return replace(routine, steps=steps, memory={key: size for key, size in routine.memory.items() if key in needed})
