"""Routines as plain data, for a build system or for host code in another language."""

from collections.abc import Mapping
from typing import Any

from kgen.export.needs import needs_of
from kgen.export.routine import Port, Routine, Step
from kgen.export.sizes import scratch_bytes, spell_size
from kgen.ir.index import Size, upper
from kgen.ir.notation import spell_layout
from kgen.ir.tensor import ALIGNMENT


def describe(routine: Routine, files: Mapping[str, str]) -> dict[str, Any]:
    """`files` names the file that holds each plan's source."""
    return {
        "name": routine.name,
        "problems": [{"problem": plan.problem, "config": str(plan.config)} for plan in routine.plans],
        "tensors": [{"name": name, **describe_port(port)} for name, port in routine.ports.items()],
        "scalars": [{"name": name, "dtype": str(dtype)} for name, dtype in routine.scalars.items()],
        "extents": [{**e._asdict(), "least": routine.least[e.name], "variable": e.variable} for e in routine.extents],
        "scratch_bytes": scratch_bytes(routine),
        "buffers": [{"name": n, "bytes": size, "packed": n in routine.packed} for n, size in routine.memory.items()],
        "needs": needs_of(routine)._asdict(),
        "launches": [_launch(step, files[step.plan.source], step in routine.packing) for step in routine.steps],
    }


def describe_port(port: Port) -> dict[str, Any]:
    tensor = port.tensor
    return {
        "role": port.role,
        "dtype": str(tensor.dtype),
        "shape": list(map(_size, tensor.shape)),
        "layout": spell_layout(tensor.layout),
        "max_bytes": upper(tensor.bytes),
        "offset_multiple": ALIGNMENT // tensor.dtype.size if tensor.aligned else 1,
    }


def _launch(step: Step, file: str, once: bool) -> dict[str, Any]:
    launch, arguments = step.launch, []
    for kind, name, dtype in launch.arguments:
        argument: dict[str, Any] = {"kind": kind, "dtype": str(dtype), "name": name}
        if kind != "scalar":
            argument["name"] = step.places[name].memory
        if kind == "offset":
            argument["plus"] = step.places[name].offset
        if kind == "scalar" and name in step.numbers:
            argument["value"] = str(step.numbers[name])  # JSON has no infinities
        arguments.append(argument)
    sizes = {"global_size": _size(launch.groups * launch.group_size), "local_size": launch.group_size}
    return {"file": file, "kernel": launch.kernel, "once": once, **sizes, "arguments": arguments}


def _size(size: Size) -> int | str:
    return size if isinstance(size, int) else spell_size(size)
