"""The caller's arrays, of whatever kind: whose memory they are, and where in it they lie."""

from typing import Any, NamedTuple

import numpy as np

from kgen.ir.tensor import ALIGNMENT, Tensor
from kgen.runtime import host
from kgen.runtime.array import Array
from kgen.runtime.interop import is_pyopencl_array
from kgen.runtime.overlap import root_of
from kgen.runtime.stream import Buffer


def is_array(given: object) -> bool:
    return isinstance(given, Array) or type(given) in (np.ndarray, np.memmap) or is_pyopencl_array(given)


class Location(NamedTuple):
    memory: int  # a buffer's handle, or a NumPy array's id
    origin: int  # in bytes
    tensor: Tensor

    @staticmethod
    def of(array: Any) -> "Location":
        """It is a `kgen.Array` or NumPy's."""
        if isinstance(array, Array):
            buffer, start = root_of(array.buffer)
            return Location(buffer.int_ptr, start + array.offset * array.tensor.dtype.size, array.tensor)
        data = host.compact(np.asarray(array))
        return Location(id(array), 0, host.describe(data.dtype, data.shape, data.strides))

    @property
    def base(self) -> int:
        """Where a storage that is first met through this array starts. Views of it then keep their alignment."""
        return self.origin - self.origin % ALIGNMENT


class Memory(NamedTuple):
    """Where a storage is during one call."""

    buffer: Buffer
    base: int
    events: list[Any]

    @staticmethod
    def of(array: Array) -> "Memory":
        return Memory(root_of(array.buffer)[0], Location.of(array).base, array.events)
