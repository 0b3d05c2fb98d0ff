"""Views, copies, conversions and new tensors. Arrays never change once made, so a clone is the array itself."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from kgen.ir.layout import Layout
from kgen.runtime.array import Array
from kgen.torch.library import along, cast, copied, expanded, full, lib, reshaped
from kgen.torch.table import lowers

lowers("alias detach clone lift_fresh_copy")(lambda x: x)
lowers("_to_copy prims::convert_element_type")(cast)
lowers("copy")(lambda x, source, _: expanded(source, x.shape))
lowers("view _unsafe_view")(reshaped)
lowers("expand")(expanded)
lowers("permute")(lambda x, axes: x.transpose(tuple(axes)))
lowers("t")(lambda x: x.T)
lowers("select.int")(along)
lowers("slice.Tensor")(lambda x, axis, *ends: along(x, axis, slice(*ends)))
lowers("full")(full)
lowers("full_like")(lambda x, value, dtype: full(x.shape, value, dtype))
lowers("scalar_tensor")(lambda value, dtype: full((), value, dtype))
lowers("empty.memory_format empty_permuted empty_strided")(lambda shape, *_, dtype: full(shape, 0, dtype))
lowers("new_empty_strided")(lambda x, shape, _, dtype: full(shape, 0, dtype))
lowers("prims::iota")(lambda count, start, step, dtype: lib.arange(count, start=start, step=step))


@lowers("transpose.int")
def _transpose(x: Array, first: int, second: int) -> Array:
    axes = list(range(max(x.ndim, 1)))
    axes[first], axes[second] = axes[second], axes[first]
    return x.transpose(axes[: x.ndim])


@lowers("unsqueeze")
def _unsqueeze(x: Array, axis: int) -> Array:
    return x[(*[slice(None)] * (axis % (x.ndim + 1)), None)]


@lowers("squeeze.dims")
def _squeeze(x: Array, axes: Sequence[int]) -> Array:
    named = {axis % max(x.ndim, 1) for axis in axes}
    return x[tuple(0 if size == 1 and axis in named else slice(None) for axis, size in enumerate(x.shape))]


@lowers("prims::broadcast_in_dim")
def _broadcast(x: Array, shape: Sequence[int], axes: Sequence[int]) -> Array:
    return expanded(x[tuple(slice(None) if axis in axes else None for axis in range(len(shape)))], shape)


def _stays_inside(x: torch.Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None) -> bool:
    last = (offset or 0) + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return all(map(statically_known_true, (x.storage_offset() == 0, last < x.numel()))) and x.is_contiguous()


@lowers("as_strided", _stays_inside)
def _as_strided(x: Array, shape: Sequence[int], strides: Sequence[int], offset: int | None) -> Array:
    return reshaped(copied(x), [-1]).view(Layout.strided(shape, strides), offset or 0)


@lowers("as_strided_scatter", when=lambda x, source, *place: _stays_inside(x, *place))
def _as_strided_scatter(x: Array, source: Array, shape: Sequence[int], strides: Sequence[int], offset: Any) -> Any:
    out = copied(x)
    lib.reorder(cast(source, x.dtype), None, out=out.view(Layout.strided(shape, strides), offset or 0))
    return out


@lowers("flip")
def _flip(x: Array, axes: Sequence[int]) -> Array:
    for axis in axes if x.ndim else ():
        x = along(x, axis, slice(None, None, -1))
    return x


@lowers("split_with_sizes")
def _split(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    return [along(x, axis, slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


@lowers("repeat")
def _repeat(x: Array, counts: Sequence[int]) -> Array:
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    spaced = reshaped(x, [size for _, own in pairs for size in (1, own)])
    return reshaped(expanded(spaced, [size for pair in pairs for size in pair]), list(map(math.prod, pairs)))


@lowers("cat")
def _cat(parts: Sequence[Array], axis: int) -> Any:
    """PyTorch lets a tensor of shape (0,) stand beside any others."""
    kept = [part for part in parts if part.shape != (0,)] or parts
    return kept[0] if len(kept) == 1 else lib.concat(kept, axis)


@lowers("slice_scatter")
def _slice_scatter(x: Array, source: Array, axis: int, *ends: int | None) -> Any:
    out = copied(x)
    lib.reorder(cast(source, x.dtype), None, out=along(out, axis, slice(*ends)))
    return out


@lowers("constant_pad_nd")
def _pad(x: Array, widths: Sequence[int], value: float) -> Any:
    """The widths come in pairs, from the last axis backwards. Negative ones crop."""
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[-2::-2], widths[::-2], strict=True))
    out = copied(full([size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)], value, x.dtype))

    def inner(array: Array, sign: int) -> Array:
        ends = zip(array.shape, pairs, strict=True)
        return array[tuple(slice(max(sign * a, 0), max(size - max(sign * b, 0), 0)) for size, (a, b) in ends)]

    lib.reorder(inner(x, -1), None, out=inner(out, 1))
    return out


@lowers("arange.start_step", when=lambda *ends, dtype: dtype.is_floating_point or all(map(_is_whole, ends)))
def _arange(start: float, end: float, step: float, dtype: torch.dtype) -> Any:
    return lib.arange(math.ceil((end - start) / step), start=start, step=step)


def _is_whole(number: Any) -> bool:
    return isinstance(number, int | torch.SymInt)
