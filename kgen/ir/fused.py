"""Two ops as one. Either may be fused itself, so a fused op is a tree whose leaves are its members."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from kgen.ir.interpret import HostArray, offsets
from kgen.ir.op import Op
from kgen.ir.splice import Source, pulled, pushed, relabelled, require
from kgen.ir.stage import Stage, Sweep, is_empty, tensors_read
from kgen.ir.tensor import Tensor

WAYS = ("push", "pull")
_TERMS_PER_MEMBER = 16  # a member rounds about as much as a sum this long


class Link(NamedTuple):
    """An input of the second op starts `shift` elements into an output of the first, or is one of its inputs."""

    name: str
    source: str
    shift: int = 0

    def __str__(self) -> str:
        return f"{self.name}={self.source}" + (f"{self.shift:+}" if self.shift else "")


@dataclass(frozen=True, kw_only=True)
class Fused(Op):
    """`second` after `first`. A tensor or scalar of the n-th member is named `<its own name>_<n>`.

    With `way="push"` it has the first's loops, and with `"pull"` the second's. `dropped` outputs of the first are
    never stored. Values between the members stay in float32.
    """

    name = "fused"
    writes_padding = True  # its members' stages do
    first: Op
    second: Op
    way: str
    links: tuple[Link, ...]
    dropped: tuple[str, ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()  # inputs that are read through a result's pointer

    def __post_init__(self) -> None:
        first, second = self.first, self.second
        self.settle("precision", self._host.precision)
        self.settle("deterministic", first.deterministic or second.deterministic)
        require(self.way in WAYS and set(self.dropped) <= first.outputs.keys(), "the way or an output is unknown")
        for name, source, shift in self.links:
            require(name in second.inputs.keys() - second.outputs.keys(), f"the second has no input {name}")
            require(
                source in first.tensors and _lies_in(second.tensors[name], first.tensors[source], shift),
                f"{name} doesn't lie in {source}",
            )
            if source in first.outputs:
                require(source not in first.inputs, "the first updates what the second reads")
            else:
                require(
                    replace(second.tensors[name], name=source) == first.tensors[source] and not shift,
                    f"{name} is not {source}",
                )
        require(self._sources, "the second reads no output of the first")
        guest = second if self.way == "push" else first
        require(guest.inputs.keys().isdisjoint(guest.outputs), "an update must keep its own loops")
        require(self.way == "push" or set(self.dropped) == first.outputs.keys(), "a pulled output is never stored")
        lost = {self.first_name(name) for name in self.dropped}
        read = {tensor.name for stages in self._lowered.values() for stage in stages for tensor in tensors_read(stage)}
        require(lost.isdisjoint(read) and first.inputs.keys().isdisjoint(self.dropped), "a dropped output is needed")

    @property
    def _host(self) -> Op:
        return self.first if self.way == "push" else self.second

    @property
    def anchor(self) -> Op:
        """The member whose loops it has."""
        return self._host.anchor if isinstance(self._host, Fused) else self._host

    @property
    def plainer(self) -> Op | None:
        return self.anchor if self.anchor.flops else None

    @cached_property
    def members(self) -> list[Op]:
        return [*members_of(self.first), *members_of(self.second)]

    def with_members(self, members: Iterator[Op]) -> Self:
        first, second = (
            part.with_members(members) if isinstance(part, Fused) else next(members)
            for part in (self.first, self.second)
        )
        return replace(self, first=first, second=second)

    def first_name(self, name: str) -> str:
        """What one of the first op's tensors or scalars is called here."""
        return _numbered(name, self.first, 0)

    def second_name(self, name: str) -> str:
        return _numbered(name, self.second, len(members_of(self.first)))

    @cached_property
    def _parts(self) -> dict[str, tuple[Op, str]]:
        """For each tensor, the op that has it and its name there."""
        linked = {link.name for link in self.links}
        firsts = {self.first_name(n): (self.first, n) for n in self.first.tensors if n not in self.dropped}
        return firsts | {self.second_name(n): (self.second, n) for n in self.second.tensors if n not in linked}

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        aliases = dict(self.aliases)
        return {name: replace(op.tensors[own], name=aliases.get(name, name)) for name, (op, own) in self._parts.items()}

    @cached_property
    def inputs(self) -> dict[str, Tensor]:
        return {name: self.tensors[name] for name, (op, own) in self._parts.items() if own in op.inputs}

    def results(self) -> dict[str, Tensor]:
        return {name: self.tensors[name] for name, (op, own) in self._parts.items() if own in op.outputs}

    @cached_property
    def _sources(self) -> dict[str, Source]:
        outputs = self.first.outputs
        return {
            self.second_name(name): Source(replace(outputs[source], name=self.first_name(source)), shift)
            for name, source, shift in self.links
            if source in outputs
        }

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        lost = {self.first_name(name) for name in self.dropped}
        return {
            name: [
                replace(s, stores=tuple(x for x in s.stores if x.tensor.name not in lost)) for s in self._joined(name)
            ]
            for name in self._host.lowering_names
        }

    def _joined(self, lowering: str) -> list[Stage]:
        shared = {name: self.first_name(source) for name, source, _ in self.links if source not in self.first.outputs}
        firsts = self._stages_of(self.first, lowering if self.way == "push" else None, self.first_name, {})
        seconds = self._stages_of(self.second, lowering if self.way == "pull" else None, self.second_name, shared)
        guests = [stage for stage in (seconds if self.way == "push" else firsts) if not is_empty(stage)]
        require(len(guests) == 1, "only one of them may have several stages")
        if self.way == "pull":
            return pulled(guests[0], seconds, self._sources)
        suffix = f"_{len(members_of(self.first))}"
        return pushed(firsts, guests[0].renamed(suffix) if isinstance(guests[0], Sweep) else guests[0], self._sources)

    def _stages_of(
        self, op: Op, lowering: str | None, named: Callable[[str], str], shared: dict[str, str]
    ) -> list[Stage]:
        def tensor(own: str) -> str:
            name = shared.get(own) or named(own)
            return dict(self.aliases).get(name, name)

        return [relabelled(stage, tensor, named) for stage in op.stages(lowering)]

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        given = _own(self.first, self.first_name, data)
        made = self.first.reference(given)
        passed = {
            name: _seen_as(made[source], self.first.tensors[source], self.second.tensors[name], shift)
            if source in self.first.outputs
            else given[source]
            for name, source, shift in self.links
        }
        results = {self.first_name(name): result for name, result in made.items()}
        later = self.second.reference(_own(self.second, self.second_name, data) | passed)
        results |= {self.second_name(name): result for name, result in later.items()}
        return {name: results[name] for name in self.outputs}

    def example_scalars(self) -> dict[str, float]:
        firsts = {self.first_name(name): number for name, number in self.first.example_scalars().items()}
        return firsts | {self.second_name(name): number for name, number in self.second.example_scalars().items()}

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        op, own = self._parts[name]
        for link in self.links:
            if op is self.first and link.source == own:
                noise = self.second.example(link.name, noise, whole)
        return op.example(own, noise, whole)

    def example_range(self, name: str, whole: bool) -> tuple[int, int] | None:
        op, own = self._parts[name]
        return op.example_range(own, whole)

    def error_scale(self, name: str, expected: HostArray) -> float:
        """Only the first member's inputs are chosen to give results of order one."""
        op, own = self._parts[name]
        return max(op.error_scale(own, expected), float(np.abs(expected[np.isfinite(expected)]).max(initial=1)))

    @property
    def depth(self) -> int:
        return self.first.depth + self.second.depth + _TERMS_PER_MEMBER

    @property
    def flops(self) -> int:
        return self._host.flops

    def bind(self, extents: dict[str, int]) -> Self:
        return self.with_members(member.bind(extents) for member in self.members)

    @cached_property
    def text(self) -> str:
        """The two ops, then how they are joined: a postfix expression."""
        joint = [self.way, *map(str, self.links), *(f"drop={name}" for name in self.dropped)]
        first, second = (part.text.removeprefix(f"{self.name} ") for part in (self.first, self.second))
        return f"{self.name} {first} | {second} | {' '.join(joint)}"


def members_of(op: Op) -> list[Op]:
    return op.members if isinstance(op, Fused) else [op]


def _numbered(name: str, op: Op, before: int) -> str:
    own, _, number = name.rpartition("_") if isinstance(op, Fused) else (name, "", "1")
    return f"{own}_{int(number) + before}"


def _own(op: Op, named: Callable[[str], str], data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: data[named(name)] for name in (*op.tensors, *op.example_scalars()) if named(name) in data}


def _lies_in(tensor: Tensor, source: Tensor, shift: int) -> bool:
    """Whether each of its elements is one of the source's. With run-time extents, the caller must know."""
    if tensor.dtype is not source.dtype:
        return False
    if not all(isinstance(size, int) for size in tensor.shape + source.shape):
        return True
    if tensor.layout == source.layout and not shift:
        return tensor.layout.padded_shape == tensor.shape
    (low, high), (start, end) = source.layout.bounds, tensor.layout.bounds
    return source.size == source.layout.span and int(low) <= int(start) + shift and int(end) + shift <= int(high)


def _seen_as(result: HostArray, source: Tensor, tensor: Tensor, shift: int) -> HostArray:
    """A reference's result as the tensor that reads it. One for an integer type may still need rounding."""
    if source.dtype.numpy.kind in "iu" and result.dtype.kind == "f":
        limits = np.iinfo(source.dtype.numpy)
        result = np.clip(np.rint(np.nan_to_num(result)), limits.min, limits.max)
    span = np.zeros(int(source.layout.span), np.float64 if source.dtype.is_float else source.dtype.numpy)
    span[offsets(source)] = result
    return np.asarray(span[offsets(tensor) + (int(tensor.layout.bounds[0]) + shift - int(source.layout.bounds[0]))])
