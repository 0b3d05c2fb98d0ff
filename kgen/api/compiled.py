"""`kgen.compile`"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kgen.api.dispatch import number, whole_number
from kgen.api.tuning import session
from kgen.autotune.prepare import prepare
from kgen.errors import ArgumentError, DTypeError, Error, unknown
from kgen.export.routine import routine_of
from kgen.ir.config import Config
from kgen.ir.dtype import DType
from kgen.ir.index import NotLiteralError
from kgen.ir.op import Op
from kgen.ir.plan import Launch
from kgen.ir.tensor import ALIGNMENT, Tensor
from kgen.problems.text import parse_problem
from kgen.runtime.array import Array
from kgen.runtime.device import DeviceChoice
from kgen.runtime.interop import from_buffer
from kgen.runtime.launches import mark
from kgen.runtime.overlap import Overlap, overlap, place_of
from kgen.runtime.stream import Event, Queue, Stream, choose_stream, given_stream
from kgen.schedules.planner import Pins

__all__ = ["Compiled", "compile"]


class Compiled:
    """A problem's built plan. It is the one that `kgen emit` writes."""

    def __init__(self, op: Op, stream: Stream, config: Pins) -> None:
        self._op, self._stream, self.problem = op, stream, op.text
        self._executable, _ = prepare(op, stream, config)
        routine = routine_of(op.name, op, self._executable.plan)
        self._scalars, self._extents = routine.scalars, {f"size_{e.name}": e for e in routine.extents}
        self.parameters = (*op.tensors, *self._scalars, *self._extents)

    @property
    def source(self) -> str:
        return self._executable.plan.source

    @property
    def config(self) -> Config:
        return self._executable.plan.config

    @property
    def launches(self) -> tuple[Launch, ...]:
        return self._executable.plan.launches

    def __call__(self, queue: Queue, *, wait_for: Iterable[Event] | None = None, **given: Any) -> Event:
        """Enqueue the launches after `wait_for`, and return the last one's event.

        Each of `parameters` is a keyword. A tensor is a `pyopencl.Buffer`, or one paired with an offset in elements.
        """
        name, stream = self._op.name, given_stream(queue)
        if stream.context != self._stream.context or stream.device is not self._stream.device:
            raise ArgumentError(f"{name}: the plan is for another context or device; pass kgen.compile this queue=")
        if strange := given.keys() - set(self.parameters):
            raise DTypeError(f"{name}: {unknown('parameter', min(strange), self.parameters)}")
        if missing := [key for key in self.parameters if key not in given and key != "alpha"]:
            raise DTypeError(f"{name}: {missing[0]} is missing; this plan takes {', '.join(self.parameters)}")
        events = list(wait_for) if isinstance(wait_for, Iterable) else []
        if not isinstance(wait_for, Iterable | None) or not all(isinstance(event, Event) for event in events):
            raise DTypeError(f"{name}: wait_for must be a list of pyopencl events")
        scalars = {key: _scalar(name, key, given.get(key, 1.0), dtype) for key, dtype in self._scalars.items()}
        extents = self._extent_values(given)
        op = self._op.bind(extents) if extents else self._op
        arrays = {key: _array(name, stream, tensor, given[key], events) for key, tensor in op.tensors.items()}
        for result in op.outputs:
            for key in arrays.keys() - {result}:
                if overlap(place_of(arrays[key]), place_of(arrays[result])) is not Overlap.NONE:
                    raise ArgumentError(f"{name}: {result} overlaps {key}; give it memory of its own")
        written = [arrays[key] for key in op.outputs]
        if not self._executable.run(stream, arrays, {**scalars, **extents}, written):
            mark(stream, [*arrays.values()], written)
        return written[0].events[0]

    def _extent_values(self, given: Mapping[str, Any]) -> dict[str, int]:
        values = {}
        for key, extent in self._extents.items():
            size = whole_number(self._op.name, key, given[key], 1, extent.limit)
            if size % extent.multiple:
                raise ArgumentError(f"{self._op.name}: {key}={size} must be a multiple of {extent.multiple}")
            values[extent.variable] = size // extent.multiple
        return values


def _scalar(op: str, name: str, given: Any, dtype: DType) -> float:
    if dtype.is_float:
        return number(op, name, given)
    low, high = (0, 1) if dtype is DType.BOOL else ((limits := np.iinfo(dtype.numpy)).min, limits.max)
    return whole_number(op, name, given, low, high)


def _array(op: str, stream: Stream, tensor: Tensor, given: Any, events: list[Event]) -> Array:
    buffer, offset = given if isinstance(given, tuple) and len(given) == 2 else (given, 0)
    offset = whole_number(op, f"the offset of {tensor.name}", offset, 0, 2**63 - 1)
    try:
        low, span = int(tensor.layout.bounds[0]), int(tensor.layout.span)
        from_buffer(stream.queue, buffer, span, tensor.dtype, offset=offset + low)
    except Error as error:
        raise type(error)(f"{op}: {tensor.name}: {str(error).removeprefix('from_buffer: ')}") from None
    if tensor.aligned and offset * tensor.dtype.size % ALIGNMENT:
        raise ArgumentError(
            f"{op}: the offset of {tensor.name} must be a multiple of {ALIGNMENT // tensor.dtype.size} elements, "
            f"unless the problem marks that tensor as unaligned"
        )
    return Array(stream, buffer, offset, tensor, [*events])


def compile(problem: str, *, config: Pins = None, device: DeviceChoice = None, queue: Queue | None = None) -> Compiled:
    """Build a problem such as `"matmul m=512 n=256 k=128"`, for the context and device of `queue`."""
    if not isinstance(problem, str):
        raise DTypeError(
            f"compile: got a {type(problem).__name__}; pass a problem's text, or use kgen.jit on a function"
        )
    op, stream = parse_problem(problem), choose_stream(device, queue)
    try:
        if (tuner := session.get()) and not config and any(tensor.size != 0 for tensor in op.outputs.values()):
            tuner.meet(op, stream)
        return Compiled(op, stream, config)
    except NotLiteralError:
        raise ArgumentError(f"'{op}' can't take that extent at run time; give it as a number") from None
