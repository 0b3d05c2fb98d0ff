"""Moving arrays to a device."""

from typing import Any

import numpy as np

from kgen.errors import DTypeError
from kgen.ir.layout import Layout
from kgen.ir.tensor import Tensor
from kgen.runtime import host
from kgen.runtime.array import Array, from_pyopencl, is_pyopencl_array
from kgen.runtime.device import DeviceChoice
from kgen.runtime.stream import Queue, choose_stream

__all__ = ["asarray"]


def asarray(x: Any, layout: str | None = None, device: DeviceChoice = None, *, queue: Queue | None = None) -> Array:
    """`x` as a `kgen.Array`. A layout such as `nhwc` orders the memory; the axes stay as they are.

    An array that is already on that device, in that layout, is not copied.
    """
    x = from_pyopencl(x, queue) if is_pyopencl_array(x) else x
    stays = isinstance(x, Array) and device is None and queue is None
    stream = x.stream if stays else choose_stream(device, queue)
    if isinstance(x, Array):
        is_there = x.device is stream.device and (queue is None or x.stream.context == stream.context)
        if is_there and (layout is None or Layout.tagged(x.shape, layout) == x.tensor.layout):
            return x
    try:
        data = host.compact(np.asarray(x))
    except ValueError as error:
        raise DTypeError(f"asarray: NumPy can't make an array of this {type(x).__name__}: {error}") from None
    tensor = host.describe(data.dtype, data.shape, data.strides)
    if layout is None:
        return Array.uploaded(stream, tensor, host.span_of(data, tensor))
    tensor = Tensor(tensor.dtype, Layout.tagged(data.shape, layout))
    span = np.zeros(int(tensor.layout.span), data.dtype)
    host.place(span, tensor, data)
    return Array.uploaded(stream, tensor, span)
