"""Launches that keep their arguments, so that repeating one costs a single enqueue."""

from collections.abc import Mapping, Sequence
from typing import Any

from kgen.errors import OutOfMemoryError
from kgen.ir.interpret import evaluate
from kgen.ir.plan import Launch
from kgen.runtime.driver import cl
from kgen.runtime.executable import host_type
from kgen.runtime.stream import Event, Resident, Stream


class BoundLaunch:
    """It has a kernel object of its own, since that is where OpenCL keeps arguments."""

    def __init__(self, kernel: cl.Kernel, launch: Launch, extents: Mapping[str, int]) -> None:
        self.kernel = cl.Kernel(kernel.program, launch.kernel)
        self.sizes = (evaluate(launch.groups, extents) * launch.group_size,), (launch.group_size,)
        self._types = [host_type(argument) for argument in launch.arguments]

    def set(self, place: int, value: Any) -> None:
        """The kernel doesn't keep a buffer alive."""
        kind = self._types[place]
        self.kernel.set_arg(place, value if kind is None else kind.type(value))


def mark(stream: Stream, read: Sequence[Resident], written: Sequence[Resident]) -> None:
    """An empty command, which orders the stream's work as one that used these arrays would."""
    stream.submit(lambda after: cl.enqueue_marker(stream.queue, wait_for=after), read, written)


def enqueue_all(stream: Stream, launches: Sequence[BoundLaunch], after: list[Event]) -> Event:
    """There must be at least one."""
    enqueue, queue, in_order = cl.enqueue_nd_range_kernel, stream.queue, stream.in_order
    wait_for: list[Event] | None = after
    try:
        for launch in launches:
            total, size = launch.sizes
            event = enqueue(queue, launch.kernel, total, size, None, wait_for)
            wait_for = None if in_order else [event]
    except cl.MemoryError as error:
        raise OutOfMemoryError(f"{stream.device} has no room for a graph's arrays; use a smaller batch") from error
    return event
