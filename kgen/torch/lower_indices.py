"""Reading and writing through indices. Each form becomes a gather or a scatter along one axis."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from kgen.runtime.array import Array
from kgen.torch.library import Writable, cast, checked, copied, expanded, full, lib, reshaped, writable
from kgen.torch.table import lowers


def _has_axes(x: torch.Tensor, axis: int, index: torch.Tensor, *_: Any, **__: Any) -> bool:
    return bool(x.ndim and index.ndim) and _by_numbers(x, [index])


def _spread(index: Array, axis: int, shape: Sequence[int]) -> Array:
    """One index for each slice along an axis, as one for each element."""
    sizes = [index.size if place == axis % len(shape) else 1 for place in range(len(shape))]
    return expanded(reshaped(index, sizes), [*shape[: axis % len(shape)], index.size, *shape[axis % len(shape) + 1 :]])


@lowers("embedding")
def _embedding(table: Array, index: Array, *_: Any) -> Any:
    return lib.embedding(table, checked(index, 0, len(table)))


@lowers("embedding_dense_backward", when=lambda dy, index, rows, padding, by_frequency: not by_frequency)
def _embedding_backward(dy: Array, index: Array, rows: int, padding: int, _: bool) -> Any:
    return lib.embedding_backward(dy, index, (rows, dy.shape[-1]), padding_index=None if padding < 0 else padding)


@lowers("gather", _has_axes)
def _gather(x: Array, axis: int, index: Array, **_: Any) -> Any:
    return lib.gather(x, checked(index, 0, x.shape[axis]), axis)


@lowers("index_select", when=lambda x, *_: x.ndim)
def _index_select(x: Array, axis: int, index: Array) -> Any:
    return lib.gather(x, _spread(checked(index, 0, x.shape[axis]), axis, x.shape), axis)


@lowers("scatter_add", _has_axes)
def _scatter_add(x: Array, axis: int, index: Array, source: Array) -> Any:
    return lib.scatter_add(x, checked(index, 0, x.shape[axis]), source[tuple(map(slice, index.shape))], axis)


@lowers(
    "scatter.src scatter.value", _has_axes, updates=(0,), races=lambda x, axis, index, source: torch.is_tensor(source)
)
def _scatter(x: Any, axis: int, index: Array, source: Any) -> Any:
    x = writable(x)
    items = source[tuple(map(slice, index.shape))] if isinstance(source, Array) else full(index.shape, source, x.dtype)
    return lib.scatter(x, checked(index, 0, x.shape[axis]), items, axis)


@lowers("index_copy", when=lambda x, axis, index, source: x.ndim and source.ndim, updates=(0,), races=lambda *_: True)
def _index_copy(x: Any, axis: int, index: Array, source: Array) -> Any:
    x = writable(x)
    return lib.scatter(x, _spread(checked(index, 0, x.shape[axis]), axis, x.shape), source, axis)


class _Selection:
    """`x[indices]`, seen with the indexed axes merged into one, which comes after `before` others."""

    def __init__(self, x: Array, indices: Sequence[Array | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        others = [axis for axis in range(x.ndim) if axis not in given]
        self.before = min(given) if max(given) - min(given) < len(given) else 0
        self.order = [*others[: self.before], *given, *others[self.before :]]
        lead, trail = ([x.shape[axis] for axis in axes] for axes in (others[: self.before], others[self.before :]))
        self.merged = (*lead, math.prod(x.shape[axis] for axis in given), *trail)
        common = np.broadcast_shapes(*(index.shape for index in given.values()))
        self.shape, place = (*lead, *common, *trail), None
        for axis, index in given.items():
            extent = x.shape[axis]
            index = cast(checked(index, -extent, extent), "s64")
            index = lib.where(lib.less(index, 0), lib.add(index, extent), index)
            place = index if place is None else lib.add(lib.multiply(place, extent), index)
        assert place is not None
        self.index = _spread(place, self.before, self.merged)


def _by_numbers(x: torch.Tensor, indices: Sequence[torch.Tensor | None], *_: Any) -> bool:
    return all(index is None or index.dtype in (torch.int64, torch.int32) for index in indices)


@lowers("index.Tensor _unsafe_index.Tensor", _by_numbers)
def _index(x: Array, indices: Sequence[Array | None]) -> Array:
    chosen = _Selection(x, indices)
    merged = reshaped(x.transpose(chosen.order), chosen.merged)
    return reshaped(lib.gather(merged, chosen.index, chosen.before), chosen.shape)


def _can_put(x: torch.Tensor, indices: Sequence[Any], values: torch.Tensor, accumulate: bool) -> bool:
    if _by_numbers(x, indices):
        return not accumulate or x.dtype != torch.bool
    return len(indices) == 1 and not values.ndim


@lowers(
    "index_put _unsafe_index_put",
    _can_put,
    updates=(0,),
    races=lambda x, indices, values, adds: values.ndim and not adds,
)
def _index_put(x: Any, indices: Sequence[Any], values: Array, accumulate: bool) -> Any:
    array = x.array if isinstance(x, Writable) else x
    values = cast(values, array.dtype)
    if getattr(indices[0], "dtype", None) in (np.bool_, np.uint8):
        mask = cast(indices[0], bool)[(..., *[None] * (array.ndim - indices[0].ndim))]
        return lib.where(mask, lib.add(array, values) if accumulate else values, array)
    chosen = _Selection(array, indices)
    surplus = max(values.ndim - len(chosen.shape), 0)
    items = reshaped(expanded(values[(0,) * surplus], chosen.shape), chosen.index.shape)
    turned = array.transpose(chosen.order)
    merged = reshaped(turned, chosen.merged)
    if accumulate:
        merged = lib.scatter_add(merged, chosen.index, items, chosen.before)
    else:
        merged = lib.scatter(merged if array is not x else copied(merged), chosen.index, items, chosen.before)
    return reshaped(merged, turned.shape).transpose(np.argsort(chosen.order).tolist())
