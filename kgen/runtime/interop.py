"""A caller's own pyopencl buffers and arrays as kgen's arrays, and back, without copying."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from kgen.errors import ArgumentError, DTypeError, ShapeError
from kgen.ir.dtype import as_dtype
from kgen.ir.layout import Layout
from kgen.ir.tensor import ALIGNMENT, Tensor
from kgen.runtime import host
from kgen.runtime.array import Array
from kgen.runtime.driver import cl, cl_array, cl_tools
from kgen.runtime.stream import Buffer, Queue, given_stream

_BUFFERS: tuple[type, ...] = (cl.Buffer, cl_tools.PooledBuffer)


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
    stream, element = given_stream(queue), as_dtype(dtype)
    if not isinstance(buffer, _BUFFERS):
        raise DTypeError(f"from_buffer: buffer must be a pyopencl.Buffer, not {type(buffer).__name__}")
    if buffer.context != stream.context:
        raise ArgumentError(
            "from_buffer: the buffer and the queue are in different OpenCL contexts; pass the buffer's queue"
        )
    sizes, (origin,) = _whole("shape", shape), _whole("offset", [offset])
    if min(sizes, default=0) < 0:
        raise ShapeError(f"from_buffer: shape {shape} has a negative size; give each axis its length")
    if strides is None:
        layout = Layout.dense(sizes)
    elif len(steps := _whole("strides", strides)) == len(sizes):
        layout = Layout.strided(sizes, steps)
    else:
        raise ShapeError(f"from_buffer: shape {shape} has {len(sizes)} axes, but there are {len(steps)} strides")
    array = Array(stream, buffer, 0, Tensor(element, layout), []).view(layout, origin)
    start, end = array.first_byte, array.first_byte + int(array.tensor.bytes)
    if array.size and (start < 0 or end > buffer.size):
        raise ShapeError(
            f"from_buffer: shape {shape} at offset {offset} with strides {array.strides} covers bytes {start} to "
            f"{end}, but the buffer has {buffer.size}; offset and strides count elements, not bytes"
        )
    return array


def _whole(name: str, given: Any) -> list[int]:
    numbers = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(number, Integral) for number in numbers):
        raise ShapeError(f"from_buffer: {name} takes whole numbers, not {given!r}")
    return list(map(int, numbers))


def is_pyopencl_array(given: object) -> bool:
    return isinstance(given, cl_array.Array)


def from_pyopencl(given: Any, queue: Queue | None) -> Array:
    """`queue` serves an array that has none of its own."""
    size = given.dtype.itemsize
    if given.queue is None and queue is None:
        raise ArgumentError("a pyopencl array without a queue needs queue=")
    stream = given_stream(given.queue or queue)
    if given.context != stream.context:
        raise ArgumentError("a pyopencl array and queue= are in different OpenCL contexts; pass a queue of the array's")
    buffer: Any = given.base_data or stream.allocate(0)
    if not issubclass(type(buffer), _BUFFERS) or given.offset % size:
        raise DTypeError("a pyopencl array must lie in a buffer, not in SVM, and start on a whole element")
    tensor = host.describe(given.dtype, given.shape, given.strides, given.offset % ALIGNMENT == 0)
    return Array(stream, buffer, given.offset // size, tensor, given.events)


def to_pyopencl(array: Array) -> Any:
    size = array.dtype.itemsize
    return cl_array.Array(
        array.queue,
        array.shape,
        array.dtype,
        strides=tuple(stride * size or size for stride in array.strides) if array.size else None,
        data=array.buffer,
        offset=array.offset * size,
        events=array.events,
    )
