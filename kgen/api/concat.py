"""`kgen.concat` and its gradient"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from kgen.api.dispatch import Options, call, whole_number
from kgen.api.operands import Operands
from kgen.errors import ArgumentError, DTypeError, ShapeError
from kgen.ir.layout import Layout
from kgen.ir.tensor import Tensor
from kgen.ops.elements import promoted
from kgen.ops.join import Join
from kgen.ops.reorder import Reorder
from kgen.ops.wish import Wish
from kgen.runtime.array import Array
from kgen.runtime.tracer import tracer

__all__ = ["concat", "concat_backward"]


def concat(arrays: Sequence[Any], axis: int = 0, *, out: Any = None, **options: Unpack[Options]) -> Any:
    """Join arrays along an axis that they have. The result's axes lie in memory in the first array's order."""
    if not isinstance(arrays, list | tuple) or not arrays:
        raise ArgumentError("concat: arrays must be a list or tuple of at least one array")
    if trace := tracer.get():
        arrays, out = [trace.stand_in(array) for array in arrays], trace.stand_in(out)
    given = {f"arrays[{number}]": array for number, array in enumerate(arrays)}
    operands = Operands(
        "concat", given if out is None else {**given, "out": out}, options.get("device"), options.get("queue")
    )
    parts = [operands.tensors[name] for name in given]
    axis = _axis("concat", axis, parts[0].shape)
    results = {"out": _joined(parts, axis, operands.tensors.get("out"))}
    operands.stream.require_room(int(results["out"].bytes))
    if trace:
        out = Array.empty(operands.stream, results["out"]) if out is None else out
        return _in_pairs(arrays, axis, out, Wish(dtype=out.tensor.dtype), options)
    for name in operands.overwritten(results):
        operands.set_aside(name)
    operands.send(results, given)
    places = _split(operands.arrays["out"], [int(part.shape[axis]) for part in parts], axis)
    for name, place in zip(given, places, strict=True):
        call(Reorder, {"x": operands.arrays[name]}, {"out": place}, {}, {}, {**options, "queue": operands.stream.queue})
    return operands.receive("out", results["out"])


def _in_pairs(arrays: Sequence[Any], axis: int, out: Any, wish: Wish, options: Options) -> Any:
    """A tree of joins, which a graph fuses into one formula."""
    if len(arrays) == 1:
        return arrays[0] if out is None else call(Reorder, {"x": arrays[0]}, {"out": out}, {}, {}, options)[0]
    half = len(arrays) // 2
    a, b = (_in_pairs(part, axis, None, wish, options) for part in (arrays[:half], arrays[half:]))
    return call(Join, {"a": a, "b": b}, {"out": out}, {"axis": axis, "wish": wish}, {}, options)[0]


def concat_backward(dy: Any, sizes: Sequence[int], axis: int = 0) -> tuple[Any, ...]:
    """The gradient of each array, whose extents along `axis` were `sizes`: views of `dy`, unless it is blocked."""
    if not hasattr(dy, "shape"):
        raise DTypeError(f"concat_backward: dy is a {type(dy).__name__}; pass an array")
    axis = _axis("concat_backward", axis, dy.shape)
    sizes = sizes.tolist() if isinstance(sizes, np.ndarray) else sizes
    is_whole = isinstance(sizes, Sequence) and all(isinstance(size, Integral) and size >= 0 for size in sizes)
    if not is_whole or sum(sizes) != dy.shape[axis]:
        raise ShapeError(
            f"concat_backward: sizes={sizes!r} must be whole numbers that add up to {dy.shape[axis]}, "
            f"the extent of dy {dy.shape} along axis {axis}"
        )
    if isinstance(dy, Array) and dy.tensor.layout.strides is None:
        (dy,) = call(Reorder, {"x": dy}, {"out": None}, {}, {}, {})
    return _split(dy, sizes, axis)


def _axis(op: str, axis: Any, shape: Sequence[Any]) -> int:
    if not shape:
        raise ShapeError(f"{op}: a 0-d array has no axis to join along; reshape it to (1,)")
    return whole_number(op, "axis", axis, -len(shape), len(shape) - 1) % len(shape)


def _joined(parts: Sequence[Tensor], axis: int, out: Tensor | None) -> Tensor:
    first, dtype = parts[0], promoted(parts)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        if part.rank != first.rank or (part.shape[:axis], part.shape[axis + 1 :]) != (before, after):
            raise ShapeError(f"concat: shapes {first.shape} and {part.shape} may differ only along axis {axis}")
    shape = (*before, sum(int(part.shape[axis]) for part in parts), *after)
    if out is None:
        return Tensor(dtype, Layout.dense(shape, None if first.layout.may_repeat else first.layout.order))
    if out.shape != shape or out.layout.strides is None or out.layout.may_repeat:
        raise ShapeError(f"concat: out {out.shape} must have the shape {shape}, without blocks or repeated elements")
    if out.dtype.is_float != dtype.is_float:
        raise DTypeError(f"concat: out is {out.dtype.value}, but the result is {dtype.value}")
    return out


def _split(array: Any, sizes: Sequence[int], axis: int) -> tuple[Any, ...]:
    return tuple(array[(*[slice(None)] * axis, slice(*ends))] for ends in pairwise(accumulate(sizes, initial=0)))
