"""NumPy arrays seen as tensors, and tensors' memory seen as NumPy arrays."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kgen.errors import ArgumentError
from kgen.ir.dtype import as_dtype
from kgen.ir.interpret import HostArray, offsets
from kgen.ir.layout import Layout
from kgen.ir.tensor import Tensor


@lru_cache(maxsize=4096)
def describe(dtype: Any, shape: tuple[int, ...], byte_strides: tuple[int, ...], aligned: bool = True) -> Tensor:
    element = as_dtype(dtype)
    if any(stride % element.size for stride in byte_strides):
        raise ArgumentError(f"strides {byte_strides} are not whole {element.value} elements; copy the array first")
    return Tensor(element, Layout.strided(shape, [stride // element.size for stride in byte_strides]), aligned)


def compact(array: HostArray) -> HostArray:
    """The array itself if its elements fill a block of memory from the first on, else such a copy in the same order.

    A broadcast stays one.
    """
    is_readable = array.flags.aligned and array.dtype.isnative
    if is_readable and array.flags.forc:
        return array
    core = array[(..., *(slice(None) if stride else slice(1) for stride in array.strides))]
    if is_readable and core.transpose(np.argsort(core.strides)[::-1]).flags.c_contiguous:
        return array
    copy = np.array(core, array.dtype.newbyteorder("="), order="K")
    return copy if copy.shape == array.shape else np.broadcast_to(copy, array.shape)


def span_of(array: HostArray, tensor: Tensor) -> HostArray:
    """The bytes that a compact array covers."""
    bits = array.view(f"u{array.itemsize}")
    if bits.flags.forc:
        return bits.ravel("K")
    return np.asarray(as_strided(bits, (int(tensor.layout.span),), (array.itemsize,)))


def elements(span: HostArray, tensor: Tensor) -> HostArray:
    """A tensor's elements, from a flat array over its span. It is a view unless the layout is blocked."""
    layout = tensor.layout
    if layout.strides is None:
        return np.asarray(span[offsets(tensor)])
    strides = [int(stride) * span.itemsize for stride in layout.strides]
    return np.ndarray(tuple(map(int, layout.shape)), span.dtype, span, -int(layout.bounds[0]) * span.itemsize, strides)


def place(span: HostArray, tensor: Tensor, values: HostArray) -> None:
    """Write a tensor's elements into a flat array over its span."""
    if tensor.layout.strides is None:
        span[offsets(tensor)] = values
    else:
        elements(span, tensor)[...] = values
