"""An array in a device's memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kgen.errors import ArgumentError, DTypeError, ShapeError
from kgen.ir.dtype import as_dtype
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Layout
from kgen.ir.notation import spell_layout
from kgen.ir.tensor import ALIGNMENT, Tensor
from kgen.runtime import host
from kgen.runtime.device import Device
from kgen.runtime.driver import cl, cl_array
from kgen.runtime.stream import Buffer, Event, Queue, Stream, choose_stream, stream_of


class Array:
    """Axes are in logical order, whatever the layout. `offset` and `strides` count elements.

    `events` lists the commands that must end before the contents are read. Views share it.
    """

    __slots__ = ("__weakref__", "buffer", "events", "offset", "stream", "tensor")

    def __init__(self, stream: Stream, buffer: Buffer, offset: int, tensor: Tensor, events: list[Event]) -> None:
        self.stream, self.buffer, self.offset, self.tensor, self.events = stream, buffer, offset, tensor, events

    @staticmethod
    def empty(stream: Stream, tensor: Tensor) -> Array:
        return Array(stream, stream.allocate(int(tensor.bytes)), -int(tensor.layout.bounds[0]), tensor, [])

    @staticmethod
    def uploaded(stream: Stream, tensor: Tensor, span: HostArray) -> Array:
        """A copy of the flat array over a tensor's span. The source is free to change once this returns."""
        array = Array.empty(stream, tensor)
        if span.size:
            data = span.view(np.uint8)
            stream.submit(
                lambda after: cl.enqueue_copy(stream.queue, array.buffer, data, wait_for=after), written=[array]
            )
        return array

    @staticmethod
    def over_host(stream: Stream, tensor: Tensor, span: HostArray, writable: bool) -> Array:
        """An array in the host's own memory, for a CPU device. `download` makes writes to it visible."""
        if not span.size:
            return Array.empty(stream, tensor)
        access = cl.mem_flags.READ_WRITE if writable else cl.mem_flags.READ_ONLY
        return Array(stream, cl.Buffer(stream.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=span), 0, tensor, [])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.tensor.shape))

    @property
    def ndim(self) -> int:
        return self.tensor.rank

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tensor.dtype.numpy

    @property
    def layout(self) -> str:
        return spell_layout(self.tensor.layout)

    @property
    def strides(self) -> tuple[int, ...]:
        if self.tensor.layout.strides is None:
            raise ArgumentError(f"an array in the blocked layout {self.layout} has no strides; make it plain first")
        return tuple(map(int, self.tensor.layout.strides))

    @property
    def queue(self) -> Queue:
        return self.stream.queue

    @property
    def device(self) -> Device:
        return self.stream.device

    @property
    def first_byte(self) -> int:
        return (self.offset + int(self.tensor.layout.bounds[0])) * self.tensor.dtype.size

    def download(self, span: HostArray) -> None:
        """Wait for the contents, and copy the tensor's span into a flat array."""
        if span.size:
            data, start = span.view(np.uint8), self.first_byte
            self.stream.submit(
                lambda after: cl.enqueue_copy(self.queue, data, self.buffer, src_offset=start, wait_for=after), [self]
            )

    def numpy(self) -> HostArray:
        """Wait for the contents, and return a copy in the host's memory."""
        span = np.empty(int(self.tensor.layout.span), self.dtype)
        self.download(span)
        return host.compact(host.elements(span, self.tensor))

    def wait(self) -> None:
        """Wait until the contents are ready."""
        if self.events:
            cl.wait_for_events(self.events)

    def copy_from(self, source: Array) -> None:
        """Copy the whole span of an array that has the same tensor."""
        places = {"src_offset": source.first_byte, "dst_offset": self.first_byte, "byte_count": int(self.tensor.bytes)}
        self.stream.submit(
            lambda after: cl.enqueue_copy(self.queue, self.buffer, source.buffer, wait_for=after, **places),
            [source],
            [self],
        )

    def fill_bytes(self, byte: int) -> None:
        pattern, size = np.uint8(byte), int(self.tensor.bytes)
        self.stream.submit(
            lambda after: cl.enqueue_fill_buffer(
                self.queue, self.buffer, pattern, self.first_byte, size, wait_for=after
            ),
            written=[self],
        )

    def overlaps(self, other: Array) -> bool:
        """Whether the two spans share a byte, through sub-buffers too."""
        (mine, start), (theirs, other_start) = self._origin(), other._origin()
        return mine == theirs and max(start, other_start) < min(
            start + self.tensor.bytes, other_start + other.tensor.bytes
        )

    def _origin(self) -> tuple[int, int]:
        parent = self.buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
        if parent is None:
            return self.buffer.int_ptr, self.first_byte
        return parent.int_ptr, self.buffer.get_info(cl.mem_info.OFFSET) + self.first_byte

    def view(self, layout: Layout, shift: int = 0) -> Array:
        """The same memory under another layout, whose origin is `shift` elements further on."""
        offset = self.offset + shift
        tensor = Tensor(self.tensor.dtype, layout, offset * self.tensor.dtype.size % ALIGNMENT == 0)
        return Array(self.stream, self.buffer, offset, tensor, self.events)

    def __getitem__(self, key: Any) -> Array:
        parts = key if isinstance(key, tuple) else (key,)
        if not all(
            p is None or p is ... or (isinstance(p, Integral | slice) and not isinstance(p, bool)) for p in parts
        ):
            raise DTypeError(f"a kgen.Array takes integers, slices, None and ... as indices, not {key!r}")
        return self._viewed_like(lambda model: model[parts if ... in parts else (*parts, ...)])

    def transpose(self, *axes: Any) -> Array:
        return self._viewed_like(lambda model: model.transpose(*axes))

    @property
    def T(self) -> Array:
        return self.transpose()

    def reshape(self, *shape: Any) -> Array:
        return self._viewed_like(lambda model: model.reshape(*shape, copy=False))

    def _viewed_like(self, change: Callable[[HostArray], HostArray]) -> Array:
        """NumPy works out the view, on a model array whose memory is never touched."""
        model = as_strided(np.empty(1, np.uint8), self.shape, self.strides, writeable=False)
        try:
            changed = change(model)
        except ValueError as error:
            raise ShapeError(
                f"no such view of an array of shape {self.shape} in layout {self.layout}: {error}"
            ) from None
        return self.view(Layout.strided(changed.shape, changed.strides), changed.ctypes.data - model.ctypes.data)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ArgumentError("a kgen.Array is in a device's memory, so NumPy can only get a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"kgen.Array(shape={self.shape}, dtype={self.dtype}, layout={self.layout}, device={self.device})"


def from_buffer(
    queue: Queue,
    buffer: Buffer,
    shape: Sequence[int] | int,
    dtype: Any,
    *,
    offset: int = 0,
    strides: Sequence[int] | None = None,
) -> Array:
    """Wrap a `pyopencl.Buffer` without copying. `offset` and `strides` count elements, not bytes."""
    stream, element = choose_stream(queue=queue), as_dtype(dtype)
    if not isinstance(buffer, cl.MemoryObjectHolder):
        raise DTypeError(f"from_buffer: buffer must be a pyopencl.Buffer, not {type(buffer).__name__}")
    if buffer.get_info(cl.mem_info.CONTEXT) != stream.context:
        raise ArgumentError(
            "from_buffer: the buffer and the queue are in different OpenCL contexts; pass the buffer's queue"
        )
    extents = list(shape) if isinstance(shape, Sequence) else [shape]
    if not all(isinstance(x, Integral) for x in (*extents, offset, *(strides or ()))) or min(extents, default=0) < 0:
        raise ShapeError(
            f"from_buffer: shape {shape}, offset {offset} and strides {strides} must be whole, and no size negative"
        )
    if strides is not None and len(strides) != len(extents):
        raise ShapeError(f"from_buffer: shape {shape} has {len(extents)} axes, but there are {len(strides)} strides")
    sizes = list(map(int, extents))
    layout = Layout.dense(sizes) if strides is None else Layout.strided(sizes, list(map(int, strides)))
    array = Array(stream, buffer, 0, Tensor(element, layout), []).view(layout, int(offset))
    start, end, size = array.first_byte, array.first_byte + int(array.tensor.bytes), buffer.get_info(cl.mem_info.SIZE)
    if array.size and (start < 0 or end > size):
        raise ShapeError(
            f"from_buffer: shape {shape} at offset {offset} with strides {array.strides} covers bytes {start} to {end}, "
            f"but the buffer has {size}; offset and strides count elements, not bytes"
        )
    return array


def is_pyopencl_array(given: object) -> bool:
    return isinstance(given, cl_array.Array)


def from_pyopencl(given: Any, queue: Queue | None) -> Array:
    home, size = given.queue or queue, given.dtype.itemsize
    if home is None:
        raise ArgumentError("a pyopencl array without a queue needs queue=")
    if not isinstance(given.base_data, cl.MemoryObjectHolder | None) or given.offset % size:
        raise DTypeError("a pyopencl array must lie in a buffer, not in SVM, and start on a whole element")
    tensor, stream = (
        host.describe(given.dtype, given.shape, given.strides, given.offset % ALIGNMENT == 0),
        stream_of(home),
    )
    return Array(stream, given.base_data or stream.allocate(0), given.offset // size, tensor, given.events)


def to_pyopencl(array: Array) -> Any:
    size = array.dtype.itemsize
    strides = tuple(stride * size or size for stride in array.strides) if array.size else None
    where = {"strides": strides, "data": array.buffer, "offset": array.offset * size, "events": array.events}
    return cl_array.Array(array.queue, array.shape, array.dtype, **where)


def private_copy(array: Array, stream: Stream) -> Array:
    """The same tensor in fresh memory, which is at least as well aligned as the tensor promises."""
    lead = -int(array.tensor.layout.bounds[0])
    offset = lead + -lead % ALIGNMENT
    buffer = stream.allocate(int(array.tensor.bytes) + ALIGNMENT * array.tensor.dtype.size)
    copy = Array(stream, buffer, offset, array.tensor, [])
    copy.copy_from(array)
    return copy
