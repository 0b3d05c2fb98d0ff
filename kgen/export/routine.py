"""What one exported C function does: the caller's tensors and numbers, its own memory, and its launches."""

import re
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from kgen.errors import ArgumentError, Error
from kgen.ir.dtype import DType
from kgen.ir.extents import Extent, extents_of
from kgen.ir.index import upper
from kgen.ir.op import Op
from kgen.ir.plan import Launch, Plan
from kgen.ir.tensor import Tensor

Role: TypeAlias = Literal["input", "output", "updated", "constant"]


class Port(NamedTuple):
    """A tensor that the caller supplies."""

    tensor: Tensor
    role: Role

    @property
    def is_written(self) -> bool:
        return self.role in ("output", "updated")


class Place(NamedTuple):
    memory: str  # a port, or a buffer of the routine's own
    offset: int = 0  # elements from that one's origin


@dataclass(frozen=True, eq=False)
class Step:
    plan: Plan
    launch: Launch
    places: Mapping[str, Place]  # by the kernel's name for the tensor
    numbers: Mapping[str, float] = field(default_factory=dict)  # the scalars that the caller doesn't give

    @property
    def used(self) -> list[str]:
        return [self.places[name].memory for kind, name, _ in self.launch.arguments if kind == "buffer"]

    @property
    def written(self) -> set[str]:
        return {self.places[name].memory for name in self.launch.written}

    @property
    def scalars(self) -> dict[str, DType]:
        """Those that the caller gives, extents included."""
        arguments = self.launch.arguments
        return {name: dtype for kind, name, dtype in arguments if kind == "scalar" and name not in self.numbers}


@dataclass(frozen=True)
class Routine:
    name: str
    plans: Sequence[Plan]
    ports: Mapping[str, Port]
    memory: Mapping[str, int]  # the bytes in each buffer of its own
    steps: Sequence[Step]
    extents: Sequence[Extent] = ()
    least: Mapping[str, int] = field(default_factory=dict)  # each extent's smallest size, by its name

    def __post_init__(self) -> None:
        require_identifier("name", self.name)

    @property
    def scalars(self) -> dict[str, DType]:
        extents = {extent.variable for extent in self.extents}
        return dict(sorted(pair for step in self.steps for pair in step.scalars.items() if pair[0] not in extents))

    @property
    def constants(self) -> list[str]:
        return [name for name, port in self.ports.items() if port.role == "constant"]

    @cached_property
    def packing(self) -> list[Step]:
        """The steps that depend only on constants, and write only what no other step writes or has yet read."""
        changing = self.ports.keys() - self.constants
        while True:
            once, known, in_use = [], len(changing), set[str]()
            for step in self.steps:
                is_fixed = isinstance(step.launch.groups, int) and not step.scalars
                if self.constants and is_fixed and changing.isdisjoint(step.used) and in_use.isdisjoint(step.written):
                    once.append(step)
                else:
                    changing |= step.written
                    in_use.update(step.used)
            if len(changing) == known:
                return once

    @cached_property
    def running(self) -> list[Step]:
        return [step for step in self.steps if step not in self.packing]

    @cached_property
    def packed(self) -> set[str]:
        """The buffers whose contents last from one run to the next."""
        return {name for step in self.packing for name in step.written}


def routine_of(name: str, op: Op, plan: Plan, constants: Collection[str] = ()) -> Routine:
    ports = {}
    for key, tensor in op.tensors.items():
        if key in constants and (key in op.outputs or not isinstance(tensor.size, int)):
            raise ArgumentError(f"{key} of '{op}' is written, or has a run-time extent, so it can't be constant")
        if key in op.outputs:
            ports[key] = Port(tensor, "updated" if key in op.inputs else "output")
        else:
            ports[key] = Port(tensor, "constant" if key in constants else "input")
    memory = {tensor.name: upper(tensor.bytes) for tensor in plan.scratch}
    places = {key: Place(key) for key in (*ports, *memory)}
    steps, extents = [Step(plan, each, places) for each in plan.launches], extents_of(op)
    return Routine(name, [plan], ports, memory, steps, extents, {extent.name: _least(op, extent) for extent in extents})


def _least(op: Op, extent: Extent) -> int:
    """The smallest size that the op accepts while the other extents are at their limits."""
    limits = {name: variable.high for name, variable in op.runtime_extents.items()}

    def is_accepted(size: int) -> bool:
        try:
            op.bind(limits | {extent.variable: size // extent.multiple})
        except Error:
            return False
        return True

    sizes = range(extent.multiple, extent.limit + 1, extent.multiple)
    return extent.multiple * (1 + bisect_left(sizes, True, key=is_accepted))


def require_identifier(what: str, name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,47}", name):
        raise ArgumentError(
            f"the {what} {name!r} can't be part of a C identifier; use a letter, then up to 47 letters, digits or _"
        )
