"""Moving data between PyTorch's tensors and a device's arrays."""

import ctypes
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from kgen.ir.dtype import DType
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Layout
from kgen.ir.tensor import ALIGNMENT, LINE_BYTES, Tensor
from kgen.runtime import host
from kgen.runtime.array import Array
from kgen.runtime.stream import Stream
from kgen.torch.library import DTYPES, empty, lib

_SMALL_BYTES = 2**16  # up to here, waiting for a download costs more than the copy


def _torch_type(dtype: DType) -> Any:
    return getattr(torch, dtype.value)


def _described(tensor: torch.Tensor) -> Tensor:
    dtype = DTYPES[tensor.dtype]
    return host.describe(dtype, tuple(tensor.shape), tuple(stride * dtype.size for stride in tensor.stride()))


def _bytes_of(tensor: torch.Tensor, count: Any) -> HostArray:
    """Unlike `Tensor.numpy`, this takes bfloat16, and leaves the storage resizable."""
    if not count:
        return np.empty(0, np.uint8)
    memory: Any = (ctypes.c_uint8 * int(count)).from_address(tensor.data_ptr())
    memory.owner = tensor
    return np.frombuffer(memory, np.uint8)


def upload(tensor: torch.Tensor, stream: Stream, borrow: bool = False) -> Array:
    """With `borrow`, a CPU device may read the tensor's own memory, which must not change until it has finished."""
    if isinstance(tensor, OnDevice):
        return tensor.array
    tensor = tensor.resolve_neg()
    if int((form := _described(tensor)).layout.span) > tensor.numel():
        form = _described(tensor := tensor.contiguous())
    span = _bytes_of(tensor, form.bytes)
    if borrow and stream.device.is_cpu and tensor.data_ptr() % LINE_BYTES == 0:
        return Array.over_host(stream, form, span, writable=False)
    return Array.uploaded(stream, form, span)


def _strides_of(array: Array) -> list[int]:
    """Any stride will do for an axis of one element, but PyTorch reads the memory format from it."""
    strides, inner = list(array.strides), 1
    for axis in reversed(array.tensor.layout.order):
        strides[axis] = strides[axis] if array.shape[axis] > 1 and array.size else inner
        inner *= max(array.shape[axis], 1)
    return strides


def download(array: Array) -> torch.Tensor:
    """A tensor with the array's strides, which can't be negative."""
    tensor = torch.empty_strided(array.shape, _strides_of(array), dtype=_torch_type(array.tensor.dtype), device="cpu")
    array.download(_bytes_of(tensor, array.tensor.bytes))
    return tensor


def download_any(array: Array) -> torch.Tensor:
    if min(array.strides, default=0) >= 0:
        return download(array)
    return torch.from_numpy(array.numpy().view(f"i{array.dtype.itemsize}")).view(_torch_type(array.tensor.dtype))


class OnDevice(torch.Tensor):
    """Carries an array through autograd, from the forward graph to the backward one."""

    array: Array
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, array: Array) -> "OnDevice":
        dtype, place = _torch_type(array.tensor.dtype), torch.device("cpu")
        carrier = cls._make_wrapper_subclass(cls, array.shape, dtype=dtype, device=place)
        carrier.array = array
        return carrier

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Anything else that reaches it, such as a hook on saved tensors, gets the contents."""
        if op is torch.ops.aten.detach.default:
            return cls(args[0].array)
        args, kwargs = tree_map_only(cls, lambda x: download_any(x.array).contiguous(), (args, kwargs or {}))
        return op(*args, **kwargs)


@dataclass(frozen=True)
class Manifest:
    """For each tensor: its parcel and, if it shares that, its shape, strides and offset there."""

    entries: tuple[tuple[int, tuple[Any, ...] | None], ...]

    def unpack(self, parcels: Sequence[Array], apart: Iterable[int]) -> list[torch.Tensor]:
        """The tensors at the places `apart` get memory of their own."""
        fetched = list(map(download, parcels))
        tensors = [fetched[n] if place is None else fetched[n].as_strided(*place) for n, place in self.entries]
        for number in apart:
            tensors[number] = tensors[number].clone() if self.entries[number][1] else tensors[number]
        return tensors


def pack(wanted: Sequence[tuple[Array, Sequence[int] | None]]) -> tuple[list[Array], Manifest]:
    """Lay arrays out for the host, each with its axes in the given order. Small ones of a type share a parcel."""
    layouts = [Layout.dense(array.shape, order) for array, order in wanted]
    offsets: dict[int, int] = {}
    ends: dict[DType, int] = {}
    for number, (array, _) in enumerate(wanted):
        if len(wanted) > 1 and 0 < array.size * array.dtype.itemsize <= _SMALL_BYTES:
            offsets[number] = ends.get(array.tensor.dtype, 0)
            ends[array.tensor.dtype] = offsets[number] + array.size + -array.size % ALIGNMENT
    parcels = [empty([end], dtype) for dtype, end in ends.items()]
    entries: list[tuple[int, tuple[Any, ...] | None]] = []
    for number, ((array, _), layout) in enumerate(zip(wanted, layouts, strict=True)):
        if number in offsets:
            parcel = list(ends).index(array.tensor.dtype)
            place = lib.reorder(array, None, out=parcels[parcel].view(layout, offsets[number]))
            entries.append((parcel, (place.shape, _strides_of(place), offsets[number])))
        else:
            if array.tensor.layout != layout:
                array = lib.reorder(array, None, out=Array.empty(array.stream, Tensor(array.tensor.dtype, layout)))
            entries.append((len(parcels), None))
            parcels.append(array)
    return parcels, Manifest(tuple(entries))
