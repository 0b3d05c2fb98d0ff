"""An array in a device's memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kgen.errors import ArgumentError, DTypeError, RangeError, ShapeError
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Digit, Layout
from kgen.ir.notation import spell_layout
from kgen.ir.tensor import ALIGNMENT, Tensor
from kgen.runtime import host
from kgen.runtime.device import Device
from kgen.runtime.driver import cl
from kgen.runtime.stream import Buffer, Event, Queue, Stream
from kgen.runtime.tracer import require_no_tracer, tracer

# Equal views share these objects, so what they work out about themselves is worked out once.
_strided, _tensor = lru_cache(maxsize=4096)(Layout.strided), lru_cache(maxsize=4096)(Tensor)


class Array:
    """Axes are in logical order, whatever the layout. `offset` and `strides` count elements.

    `events` lists the commands that must end before the contents are read. Views share it.
    """

    __slots__ = ("__weakref__", "buffer", "events", "offset", "stream", "tensor")

    def __init__(self, stream: Stream, buffer: Buffer, offset: int, tensor: Tensor, events: list[Event]) -> None:
        self.stream, self.buffer, self.offset, self.tensor, self.events = stream, buffer, offset, tensor, events

    @staticmethod
    def empty(stream: Stream, tensor: Tensor) -> Array:
        if trace := tracer.get():
            return trace.empty(tensor)
        # On an out-of-order queue, a caller's own commands may still read an array that it has dropped.
        buffer = stream.allocate(int(tensor.bytes), pooled=stream.in_order)
        return Array(stream, buffer, -int(tensor.layout.bounds[0]), tensor, [])

    @staticmethod
    def uploaded(stream: Stream, tensor: Tensor, span: HostArray) -> Array:
        """A copy of the flat array over a tensor's span. The source is free to change once this returns."""
        require_no_tracer("uploaded")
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
            raise ArgumentError(
                f"an array in the blocked layout {self.layout} has no strides; use kgen.reorder(x, 'plain') first"
            )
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
        require_no_tracer("read")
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
        self.stream.wait([*self.events])

    def copy_from(self, source: Array) -> None:
        """Copy the whole span of an array that has the same tensor."""
        require_no_tracer("copied")
        origin, start, size = source.first_byte, self.first_byte, int(self.tensor.bytes)

        def enqueue(after: list[Event]) -> Event:
            return cl.enqueue_copy(
                self.queue,
                self.buffer,
                source.buffer,
                src_offset=origin,
                dst_offset=start,
                byte_count=size,
                wait_for=after,
            )

        if size:
            self.stream.submit(enqueue, [source], [self])

    def fill_bytes(self, byte: int) -> None:
        require_no_tracer("filled")
        pattern, size = np.array([byte], np.uint8), int(self.tensor.bytes)

        def enqueue(after: list[Event]) -> Event:
            return cl.enqueue_fill_buffer(self.queue, self.buffer, pattern, self.first_byte, size, wait_for=after)

        if size:
            self.stream.submit(enqueue, written=[self])

    def view(self, layout: Layout, shift: int = 0) -> Array:
        """The same memory under another layout, whose origin is `shift` elements further on."""
        offset = self.offset + shift
        tensor = _tensor(self.tensor.dtype, layout, offset * self.tensor.dtype.size % ALIGNMENT == 0)
        return Array(self.stream, self.buffer, offset, tensor, self.events)

    def __getitem__(self, key: Any) -> Array:
        parts = key if isinstance(key, tuple) else (key,)
        if not all(
            p is None or p is ... or (isinstance(p, Integral | slice) and not isinstance(p, bool)) for p in parts
        ):
            raise DTypeError(f"a kgen.Array takes integers, slices, None and ... as indices, not {key!r}")
        if isinstance(key, slice) and key.step in (None, 1) and self.tensor.layout.strides is None:
            return self._blocked_items(key)
        return self._viewed_like(lambda model: model[parts if ... in parts else (*parts, ...)])

    def _blocked_items(self, items: slice) -> Array:
        """Part of a blocked batch is in the same layout, if its items lie one after another."""
        layout, (first, *others) = self.tensor.layout, self.tensor.layout.digits
        stride, left = divmod(int(layout.span), len(self))
        if left or first not in ((), ((len(self), stride),)):
            raise ArgumentError(
                f"the blocked layout {self.layout} interleaves the first axis; use kgen.reorder(x, 'plain') first"
            )
        kept = range(len(self))[items]
        part = Layout.of((len(kept), *self.shape[1:]), [[Digit(len(kept), stride)], *others])
        return self.view(part, kept.start * stride)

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
        except (IndexError, TypeError, ValueError) as error:
            kind = RangeError if isinstance(error, IndexError) else ShapeError
            raise kind(f"no such view of an array of shape {self.shape} in layout {self.layout}: {error}") from None
        return self.view(_strided(changed.shape, changed.strides), changed.ctypes.data - model.ctypes.data)

    def item(self) -> Any:
        """Wait for an array of one element, and return that as a Python number."""
        if self.size != 1:
            raise ShapeError(f"an array of {self.size} elements is not one number; use .numpy() to get them all")
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __eq__(self, other: object) -> bool:
        """Python's own answer, by identity, would pass for a comparison of the elements."""
        raise DTypeError("a kgen.Array has no == or !=; use kgen.equal(a, b), or compare a.numpy()")

    __hash__ = object.__hash__

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("an array with no axes has no len()")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ArgumentError("a kgen.Array is in a device's memory, so NumPy can only get a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"kgen.Array(shape={self.shape}, dtype={self.dtype}, layout={self.layout}, device={self.device})"


def require_writable(array: Array, writer: str) -> None:
    """A driver needn't notice."""
    if type(array.buffer) is cl.Buffer and array.buffer.flags & cl.mem_flags.READ_ONLY:
        raise ArgumentError(f"'{writer}' would write to a READ_ONLY buffer; make it READ_WRITE")


def private_copy(array: Array, stream: Stream) -> Array:
    """The same tensor in fresh memory, which is at least as well aligned as the tensor promises."""
    lead = -int(array.tensor.layout.bounds[0])
    offset = lead + -lead % ALIGNMENT
    buffer = stream.allocate(int(array.tensor.bytes) + ALIGNMENT * array.tensor.dtype.size)
    copy = Array(stream, buffer, offset, array.tensor, [])
    copy.copy_from(array)
    return copy
