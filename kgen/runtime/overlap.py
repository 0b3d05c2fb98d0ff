"""Whether two arrays have elements in common. Interleaved ones, such as column blocks of a matrix, have none."""

from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kgen.ir.interpret import HostArray
from kgen.ir.tensor import Tensor
from kgen.runtime.array import Array
from kgen.runtime.driver import cl

_MAX_WORK = 100_000  # the exact question is NP-complete; past this effort the answer is yes


class Overlap(Enum):
    NONE = auto()
    PARTIAL = auto()
    SAME = auto()


class Place(NamedTuple):
    """A tensor whose span starts `start` bytes into some memory."""

    memory: int | None  # a buffer's handle, or None for the host's memory
    start: int
    tensor: Tensor


def root_of(buffer: Any) -> tuple[Any, int]:
    """A sub-buffer's parent and its first byte there. Any other buffer is its own."""
    if type(buffer) is cl.Buffer and (parent := buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)) is not None:
        return parent, cast("int", buffer.get_info(cl.mem_info.OFFSET))
    return buffer, 0


def place_of(array: Array) -> Place:
    root, start = root_of(array.buffer)
    return Place(root.int_ptr, start + array.offset * array.tensor.dtype.size + _reach(array.tensor)[0], array.tensor)


def overlap(first: Place, second: Place) -> Overlap:
    if first.memory != second.memory:
        return Overlap.NONE
    distance = second.start - first.start
    if not -_reach(second.tensor)[1] < distance < _reach(first.tensor)[1]:
        return Overlap.NONE
    return _overlap(first.tensor, second.tensor, distance)


def share_elements(first: HostArray, second: HostArray) -> bool:
    try:
        return np.shares_memory(first, second, max_work=_MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


@lru_cache(maxsize=4096)
def _reach(tensor: Tensor) -> tuple[int, int]:
    """Where the span starts from the origin, and its length, in bytes."""
    return int(tensor.layout.bounds[0]) * tensor.dtype.size, int(tensor.bytes)


@lru_cache(maxsize=4096)
def _overlap(first: Tensor, second: Tensor, distance: int) -> Overlap:
    if 0 in first.shape + second.shape:
        return Overlap.NONE
    if distance == 0 and first == second:
        return Overlap.SAME
    anchor = np.empty(1, np.uint8)
    shared = share_elements(_model(anchor, first, 0), _model(anchor, second, distance))
    return Overlap.PARTIAL if shared else Overlap.NONE


def _model(anchor: HostArray, tensor: Tensor, start: int) -> HostArray:
    """An array of the tensor's bytes, `start` bytes from `anchor`. Its memory is never touched."""
    size, digits = tensor.dtype.size, [digit for axis in tensor.layout.digits for digit in axis]
    shape, strides = [int(d.extent) for d in digits], [abs(int(d.stride)) * size for d in digits]
    return np.asarray(as_strided(anchor, (2, *shape, size), (start, *strides, 1), writeable=False)[1])
