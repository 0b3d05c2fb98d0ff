"""Moving arrays to a device, and between layouts."""

from typing import Any, Unpack

import numpy as np

from kgen.api.dispatch import Options, call
from kgen.errors import DTypeError
from kgen.ir.dtype import as_dtype
from kgen.ir.layout import Layout
from kgen.ir.tensor import Tensor
from kgen.ops.reorder import Reorder
from kgen.ops.wish import Wish
from kgen.runtime import host
from kgen.runtime.array import Array
from kgen.runtime.device import DeviceChoice
from kgen.runtime.interop import from_pyopencl, is_pyopencl_array
from kgen.runtime.stream import Queue, choose_stream
from kgen.runtime.tracer import tracer

__all__ = ["asarray", "reorder"]


def asarray(x: Any, layout: str | None = None, device: DeviceChoice = None, *, queue: Queue | None = None) -> Array:
    """`x` as a `kgen.Array`. A layout such as `nhwc` orders the memory; the axes stay as they are.

    An array that is already on that device, in that layout, is not copied.
    """
    if trace := tracer.get():
        x, device, queue = trace.stand_in(x if hasattr(x, "shape") else np.asarray(x), copy=True), None, None
    x = from_pyopencl(x, queue) if is_pyopencl_array(x) else x
    stays = isinstance(x, Array) and device is None and queue is None
    stream = x.stream if stays else choose_stream(device, queue)
    if isinstance(x, Array):
        is_there = x.device is stream.device and (queue is None or x.stream.context == stream.context)
        if is_there and (layout is None or Layout.tagged(x.shape, layout) == x.tensor.layout):
            return x
        if is_there:
            reordered: Array = reorder(x, layout, queue=queue)
            return reordered
    if isinstance(x, np.ma.MaskedArray):
        raise DTypeError("asarray: x is a MaskedArray, whose mask would be lost; pass x.filled(0)")
    try:
        data = host.compact(np.asarray(x))
    except (RuntimeError, TypeError, ValueError) as error:
        raise DTypeError(f"asarray: NumPy can't make an array of this {type(x).__name__}: {error}") from None
    tensor = host.describe(data.dtype, data.shape, data.strides)
    if layout is None:
        return Array.uploaded(stream, tensor, host.span_of(data, tensor))
    tensor = Tensor(tensor.dtype, Layout.tagged(data.shape, layout))
    stream.require_room(int(tensor.bytes))
    span = np.zeros(int(tensor.layout.span), data.dtype)
    host.place(span, tensor, data)
    return Array.uploaded(stream, tensor, span)


def reorder(x: Any, layout: str | None, dtype: Any = None, *, out: Any = None, **options: Unpack[Options]) -> Any:
    """A copy of `x` in a layout such as `nhwc`, `acdb` or `nChw16c`, with zeroed padding. None means `out`'s, or plain.

    Values round to the nearest of `dtype`, and integers saturate. A blocked layout always gives a `kgen.Array`.
    """
    tag = None if layout is None else str(layout)
    is_blocked = tag is not None and any(map(str.isdigit, tag))
    if is_blocked and out is None and (isinstance(x, np.ndarray) or is_pyopencl_array(x)):
        x = asarray(x, device=options.get("device"), queue=options.get("queue"))
    wish = Wish(dtype=None if dtype is None else as_dtype(dtype), layout=tag)
    return call(Reorder, {"x": x}, {"out": out}, {"wish": wish}, {}, options)[0]
