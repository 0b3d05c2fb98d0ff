"""Short sums written out in full, for a cell of neighbouring outputs at a time, which then share their loads."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce

import numpy as np

from kgen.ir.index import ceil_div
from kgen.ir.stage import Point, Stage, Sweep
from kgen.ir.tensor import Store
from kgen.ir.value import Const, Value
from kgen.ops.epilogue import Epilogue

_MOST_TERMS = 100  # in one cell, which bounds the kernel's size and its registers
_HEIGHTS = (4, 7, 5, 3, 2, 1)


def stencil(
    epilogue: Epilogue, unit: Sequence[int], terms_per_unit: int, terms: Callable[[Point], Iterable[Value]]
) -> dict[str, Sequence[Stage]]:
    """The lowering `stencil`, unless the sums are too long. A cell is a column of boxes of `unit` pixels."""
    out, cell = epilogue.out, list(unit)
    size = max(terms_per_unit, math.prod(unit))
    if size > _MOST_TERMS:
        return {}
    if len(cell) > 1 and isinstance(rows := out.shape[-2], int):  # the last axis is left for vectors
        fitting = (height for height in _HEIGHTS if height * size <= _MOST_TERMS)
        cell[-2] *= next((height for height in fitting if rows % (height * unit[-2]) == 0), 1)

    def stores(point: Point) -> Iterator[Store]:
        for offset in np.ndindex(*cell):
            at = (*point[:2], *(place * side + step for place, side, step in zip(point[2:], cell, offset, strict=True)))
            products = list(terms(at)) or [Const(out.dtype.compute, 0)]
            yield epilogue.store(at, reduce(Value.__add__, products), out.contains(*at))

    cells = (*out.shape[:2], *map(ceil_div, out.shape[2:], cell))
    return {"stencil": [Sweep.map(cells, lambda point: list(stores(point)))]}
