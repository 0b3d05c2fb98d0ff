"""kgen's calls under the running graph's settings, and the few steps that many lowerings share."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import kgen
from kgen.ir.dtype import DType, as_dtype
from kgen.ir.layout import Layout
from kgen.ir.tensor import Tensor
from kgen.ops.rows import like
from kgen.runtime.array import Array
from kgen.runtime.stream import Stream

DTYPES = {getattr(torch, dtype.value): dtype for dtype in DType if dtype not in (DType.U16, DType.U32)}
_FEW_INDICES = 4096


class Settings(NamedTuple):
    deterministic: bool
    matmul_precision: str
    conv_precision: str


class Scope(NamedTuple):
    """`checks` collects arrays of indices, each with the `low <= index < high` that it must keep to."""

    stream: Stream
    settings: Settings
    checks: list[tuple[Array, int, int]]


scope: ContextVar[Scope] = ContextVar("scope")


class _Library:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        stream, settings, _ = scope.get()
        options = {"queue": stream.queue, "deterministic": settings.deterministic, "check_indices": False}
        if name.startswith(("conv", "matmul", "attention")):
            options["precision"] = settings.conv_precision if name.startswith("conv") else settings.matmul_precision
        return partial(getattr(kgen, name), **options)


lib = _Library()


def empty(shape: Sequence[int], dtype: DType) -> Array:
    return Array.empty(scope.get().stream, Tensor.dense(shape, dtype))


def in_float32(number: Any) -> Any:
    """A float that is too large becomes infinite, as in PyTorch. Anything else stays as it is."""
    is_huge = isinstance(number, float) and abs(number) >= 2.0**128 - 2.0**103
    return math.copysign(math.inf, number) if is_huge else number


def full(shape: Sequence[int], value: float, dtype: Any) -> Array:
    """One element, broadcast."""
    goal = element_type(dtype)
    if goal.is_float:
        one = lib.arange(1, start=in_float32(float(value)), step=-0.0)  # adding +0 would lose a zero's sign
    else:
        one = lib.arange(1, start=int(bool(value) if goal is DType.BOOL else value), step=0)
    return expanded(cast(one, goal).reshape(()), shape)


def element_type(dtype: Any) -> DType:
    return DTYPES[dtype] if isinstance(dtype, torch.dtype) else as_dtype(dtype)


def cast(x: Any, dtype: Any) -> Any:
    """PyTorch's conversion: floats are truncated, and integers wrap."""
    own, goal = x.tensor.dtype, element_type(dtype)
    if own is goal:
        return x
    if goal.is_float or DType.BOOL in (own, goal):
        return lib.reorder(x, None, out=Array.empty(x.stream, replace(like(x.tensor), dtype=goal)))
    if own.is_float:
        return cast(lib.reorder(truncated(x), None, DType.S64), goal)
    return lib.add(x, 0, out=Array.empty(x.stream, replace(like(x.tensor), dtype=goal)))


def truncated(x: Array) -> Any:
    return lib.where(lib.less(x, 0), lib.ceil(x), lib.floor(x))


def copied(x: Array) -> Any:
    return lib.reorder(x, "plain")


class Writable(NamedTuple):
    """An input whose old contents nothing else needs, given to a lowering that `updates` it."""

    array: Array


def writable(x: Array | Writable) -> Any:
    return x.array if isinstance(x, Writable) else copied(x)


def expanded(x: Array, shape: Sequence[int]) -> Array:
    extra = len(shape) - x.ndim
    own, strides = (1,) * extra + x.shape, (0,) * extra + x.strides
    sizes = [mine if size == -1 else size for mine, size in zip(own, shape, strict=True)]
    steps = [stride * (mine == size) for mine, size, stride in zip(own, sizes, strides, strict=True)]
    return x.view(Layout.strided(sizes, steps))


def reshaped(x: Array, shape: Sequence[int]) -> Array:
    """Arrays needn't lie in memory as PyTorch's would, so its view may be a copy here."""
    try:
        return x.reshape(tuple(shape))
    except kgen.ShapeError:
        return copied(x).reshape(tuple(shape))  # type: ignore[no-any-return]


def along(x: Array, axis: int, part: int | slice) -> Array:
    return x[(*[slice(None)] * (axis % x.ndim), part)]


def checked(index: Array, low: int, high: int) -> Array:
    """Have the indices' range checked once the graph has run, so that nothing waits now."""
    if index.size:
        ends = [index] if index.size <= _FEW_INDICES else [lib.min(index), lib.max(index)]
        scope.get().checks.extend((end, low, high) for end in ends)
    return index


def require_within(indices: np.ndarray[Any, Any], low: int, high: int) -> None:
    for index in (indices.item(),) if indices.size == 1 else (indices.min(), indices.max()):
        if not low <= index < high:
            raise kgen.RangeError(f"the index {index} is out of range; use {low} <= index < {high}")
