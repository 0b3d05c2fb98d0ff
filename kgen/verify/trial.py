"""One problem's test data on a device, against which any number of plans are checked and timed."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from kgen.errors import CheckError, OutOfMemoryError
from kgen.ir.dtype import as_dtype
from kgen.ir.interpret import HostArray, offsets
from kgen.ir.op import Op
from kgen.ir.plan import Plan
from kgen.ir.tensor import Tensor
from kgen.runtime import host
from kgen.runtime.array import Array
from kgen.runtime.device import Device
from kgen.runtime.executable import Executable
from kgen.runtime.stream import Stream
from kgen.verify.cases import Case, Expected, lead, make_case, span
from kgen.verify.compare import count_mismatches, failing

_SHOWN = 5


def bound(op: Op, extents: Mapping[str, int] | None = None) -> tuple[Op, dict[str, int]]:
    """The op with numbers for its run-time extents, by default their limits, and those numbers."""
    numbers = {name: var.high for name, var in op.runtime_extents.items()} | dict(extents or {})
    return op.bind(numbers) if numbers else op, numbers


def bytes_needed(op: Op) -> int:
    """Both cases' tensors, the outputs that they expect, and one set of outputs to write."""
    return sum(int(tensor.bytes) * (5 if name in op.outputs else 2) for name, tensor in bound(op)[0].tensors.items())


def require_room(op: Op, device: Device) -> None:
    """Refuse at once a problem whose test data can't fit, before the host makes them."""
    op = bound(op)[0]
    largest, needed = max(op.tensors.values(), key=lambda tensor: int(tensor.bytes)), bytes_needed(op)
    if int(largest.bytes) > device.max_buffer_bytes or needed > device.memory_bytes:
        raise OutOfMemoryError(
            f"checking '{op}' takes {needed} bytes, {largest.bytes} of them in {largest.name}, but {device} has "
            f"{device.memory_bytes} and allows {device.max_buffer_bytes} per buffer; use a smaller batch"
        )


def make_cases(op: Op, extents: Mapping[str, int] | None = None, seed: int = 0) -> list[Case]:
    """The slow part of a trial, which needs no device."""
    return [make_case(bound(op, extents)[0], whole, seed) for whole in (True, False)]


class Trial:
    """It owns all of its buffers, so it never touches a caller's data."""

    def __init__(
        self, op: Op, stream: Stream, extents: Mapping[str, int] | None = None, cases: Sequence[Case] | None = None
    ) -> None:
        self.op, numbers = bound(op, extents)
        require_room(self.op, stream.device)
        self.stream, self.scalars = stream, {**self.op.example_scalars(), **numbers}
        self.cases = cases or make_cases(self.op)
        self._initial = [{name: self._upload(memory) for name, memory in c.memory.items()} for c in self.cases]
        self._wanted = [{name: self._upload(e.memory) for name, e in c.expected.items()} for c in self.cases]
        self._outputs = {name: Array.empty(stream, self._initial[0][name].tensor) for name in self.op.outputs}
        self._arguments = [
            {n: self._inside(n, a) for n, a in (memory | self._outputs).items()} for memory in self._initial
        ]
        self._written = list(self._outputs.values())

    def check(self, executable: Executable) -> None:
        """Raise a CheckError that shows the first mismatches, if there are any."""
        for case, initial, wanted, arguments in zip(
            self.cases, self._initial, self._wanted, self._arguments, strict=True
        ):
            for name, output in self._outputs.items():
                output.copy_from(initial[name])
            scratch = executable.scratch(self.stream, self.scalars)
            for array in scratch.values():  # what an earlier candidate left there could hide a gap
                array.tensor = replace(array.tensor, layout=array.tensor.layout.bind(self._extents))
                array.fill_bytes(0xFF)
            executable.run(self.stream, arguments, self.scalars, self._written, scratch)
            for name, output in self._outputs.items():
                if count := count_mismatches(output, wanted[name], case.expected[name]):
                    raise wrong_result(self.op, executable.plan, case, name, output.numpy(), count)

    def time(self, executable: Executable, runs: int) -> float:
        """Seconds per run of the whole plan, back to back on the normal noise, by the wall clock."""
        self.stream.finish()
        start = time.perf_counter()
        for _ in range(runs):
            executable.run(self.stream, self._arguments[-1], self.scalars, self._written)
        self.stream.finish()
        return (time.perf_counter() - start) / runs

    def results(self) -> dict[str, HostArray]:
        """The outputs of the last run."""
        return {n: host.elements(span(self._outputs[n].numpy(), t), t) for n, t in self.op.outputs.items()}

    @property
    def _extents(self) -> dict[str, int]:
        return {name: number for name, number in self.scalars.items() if isinstance(number, int)}

    def _upload(self, memory: HostArray) -> Array:
        return Array.uploaded(self.stream, Tensor.dense(memory.shape, as_dtype(memory.dtype)), memory)

    def _inside(self, name: str, memory: Array) -> Array:
        tensor = self.op.tensors[name]
        return memory.view(tensor.layout, lead(tensor) - int(tensor.layout.bounds[0]))


def wrong_result(op: Op, plan: Plan, case: Case, name: str, got: HostArray, count: int) -> CheckError:
    details = _mismatches(op.tensors[name], got, case.expected[name])
    return CheckError(
        f"'{op}' with config '{plan.config}' got {count} elements of {name} wrong, on {case.name}:\n{details}"
    )


def _mismatches(tensor: Tensor, got: HostArray, expected: Expected) -> str:
    wrong = failing(got, expected.memory, expected.absolute, expected.relative)
    lines = []
    for at in np.argwhere(host.elements(span(wrong, tensor), tensor))[:_SHOWN]:
        mine, theirs = (host.elements(span(memory, tensor), tensor)[tuple(at)] for memory in (got, expected.memory))
        allowed = expected.absolute + expected.relative * abs(float(theirs))
        lines.append(f"  {tensor.name}{at.tolist()} is {mine!s}, not {theirs!s} within {allowed:.2g}")
    span(wrong, tensor)[offsets(tensor)] = False
    with_padding = offsets(replace(tensor, layout=tensor.layout.with_padding))
    if count := np.count_nonzero(span(wrong, tensor)[with_padding]):
        lines.append(f"  {count} elements in the padding of {tensor.name} are not zero")
    span(wrong, tensor)[with_padding] = False
    origin = lead(tensor) - int(tensor.layout.bounds[0])
    lines += [
        f"  a stray write at offset {at - origin}, outside {tensor.name}" for at in np.flatnonzero(wrong)[:_SHOWN]
    ]
    return "\n".join(lines)
