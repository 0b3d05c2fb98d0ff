"""A command queue with its memory pool, and the order of kgen's work on it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, Protocol, TypeAlias, cast

from kgen.errors import ArgumentError, DeviceError, DTypeError, OutOfMemoryError
from kgen.runtime.device import DeviceChoice, find_device, wrap
from kgen.runtime.driver import cl, cl_tools, claim_process

Queue: TypeAlias = cl.CommandQueue
Event: TypeAlias = cl.Event
Buffer: TypeAlias = cl.Buffer
_IDLE_SHARE = 8  # the pool gives idle memory back once it is this fraction of the device's
_BACKLOG = 2048  # a caller runs at most twice this many commands ahead, since each takes the driver's memory


class Resident(Protocol):
    """Memory with a home stream, and the events that its next reader must wait for."""

    stream: Stream
    events: list[Event]


class Stream:
    """kgen's commands on one stream run in order, even on an out-of-order queue.

    That is what makes it safe to hand pooled memory to the next command while the last is still running.
    """

    def __init__(self, queue: Queue) -> None:
        self.queue, self.context, self.device = queue, queue.context, wrap(queue.device)
        self.in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self._pool = cl_tools.MemoryPool(cl_tools.ImmediateAllocator(queue))
        self._lock = threading.RLock()
        self._last: list[Event] = []
        self._borrowers: dict[int, Event] = {}  # other streams' latest commands on this one's memory
        self._submitted = 0
        self._milestone: list[Event] = []

    def require_room(self, size: int) -> None:
        if size > self.device.max_buffer_bytes:
            raise OutOfMemoryError(
                f"a buffer of {size} bytes is over the limit of {self.device.max_buffer_bytes} on {self.device}; "
                "split the problem, for example by batch"
            )

    def allocate(self, size: int, pooled: bool = True) -> Buffer:
        device, pool = self.device, self._pool
        self.require_room(size)
        try:
            if pool.managed_bytes - pool.active_bytes > max(device.memory_bytes // _IDLE_SHARE, 4 * size):
                pool.free_held()
            if pooled and size < device.max_buffer_bytes * 0.9:  # the pool rounds sizes up, maybe past the limit
                return cast("Buffer", pool.allocate(size or 1))
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size or 1)
        except (cl.Error, MemoryError) as error:
            raise self.no_room(size) from error

    def no_room(self, size: int) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"{self.device} has no room for {size} bytes: kgen holds {self._pool.active_bytes} of its "
            f"{self.device.memory_bytes}; drop some arrays, or use a smaller batch"
        )

    def submit(
        self, enqueue: Callable[[list[Event]], Event], read: Sequence[Resident] = (), written: Sequence[Resident] = ()
    ) -> Event:
        """Call `enqueue` with the events to wait for, and record the one that it returns."""
        claim_process()
        with self._lock:
            wait_for = [] if self.in_order else [*self._last]
            while self._borrowers:
                wait_for.append(self._borrowers.popitem()[1])
            lenders = set()
            for resident in (*read, *written):
                wait_for += resident.events
                if resident.stream is not self:
                    lenders.add(resident.stream)
            for lender in lenders:
                wait_for += [*lender._last, *lender._borrowers.values()]
                lender.queue.flush()  # OpenCL's condition for waiting on another queue's events
            try:
                event = enqueue(wait_for)
            except cl.Error as error:
                raise DeviceError(f"{self.device} refused a command: {error}") from error
            self._last = [event]
            for resident in written:
                resident.events[:] = self._last
            for lender in lenders:
                lender._borrowers[id(self)] = event
                self.queue.flush()
            self._submitted += 1
            if self._submitted % _BACKLOG == 0:
                earlier, self._milestone = self._milestone, self._last
                self.wait(earlier)
            return event

    def wait(self, events: Sequence[Event]) -> None:
        if events:
            self._block(lambda: cl.wait_for_events(events))

    def finish(self) -> None:
        self._block(self.queue.finish)

    def _block(self, wait: Callable[[], None]) -> None:
        claim_process()
        try:
            wait()
        except cl.Error as error:
            raise DeviceError(f"a command failed on {self.device}: {error}") from error


@lru_cache(maxsize=64)
def stream_of(queue: Queue) -> Stream:
    return Stream(queue)


def given_stream(queue: object) -> Stream:
    claim_process()
    if not isinstance(queue, cl.CommandQueue):
        raise DTypeError(f"queue must be a pyopencl.CommandQueue, not {type(queue).__name__}")
    return stream_of(queue)


def choose_stream(device: DeviceChoice = None, queue: Any = None, residents: Iterable[Resident] = ()) -> Stream:
    """The given queue's; else that of the first array that is on a device; else the device's own."""
    claim_process()
    stream = None if queue is None else given_stream(queue)
    for resident in residents:
        stream = stream or resident.stream
        if resident.stream is not stream and resident.stream.context != stream.context:
            raise ArgumentError(
                f"the arrays and the queue are in different OpenCL contexts, on {resident.stream.device} and "
                f"{stream.device}; move them to one with kgen.asarray(x.numpy(), queue=...)"
            )
    if stream is None:
        return stream_of(find_device(device).queue)
    if device is not None and find_device(device) is not stream.device:
        raise ArgumentError(
            f"device={device!r} is {find_device(device)}, but the arrays or queue are on {stream.device}"
        )
    return stream
