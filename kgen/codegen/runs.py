"""Find the single elements that several loads read side by side, so that one vector load can serve them all."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from kgen.ir.access import LANE, is_aligned
from kgen.ir.dtype import DType
from kgen.ir.tensor import ALIGNMENT
from kgen.ir.value import Load, Value


class Run(NamedTuple):
    """`length` adjacent elements from `first` on, all under its guard."""

    first: Load
    length: int


def find_runs(loads: Iterable[Load], width: int, is_cpu: bool) -> dict[Value, tuple[Run, int]]:
    """For each element that lies in a run, that run and its place there.

    This serves a transposed tile, and on a GPU the overlapping windows of a filter too. Both ends of a run are
    elements that some load reads, so it can't stray.
    """
    affine = [(load, step) for load in loads if (step := load.offset.stride(LANE)) is not None]
    if is_cpu:
        chosen = [load for load, step in affine if step not in (0, 1, 2) and LANE not in load.guard.variables]
    else:
        apart = {load.tensor for load, step in affine if step != 1 or not _is_whole(load, width)}
        chosen = [load for load, _ in affine if load.tensor in apart]
    lines: defaultdict[Load, dict[int, Load]] = defaultdict(dict)
    for load in (load for load in chosen if load.stored is not DType.BOOL):
        for element in (load.substitute({LANE: lane}) for lane in range(width)):
            if isinstance(element, Load):
                lines[replace(element, offset=element.offset - element.offset.constant)][element.offset.constant] = (
                    element
                )
    found: dict[Value, tuple[Run, int]] = {}
    for origin, line in lines.items():
        widest = 16 if is_cpu else ALIGNMENT // origin.stored.size
        for length in (size for size in (16, 8, 4, 2) if size <= widest):
            for start in sorted(line):
                is_free = (
                    start + length - 1 in line and line[start] not in found and line[start + length - 1] not in found
                )
                if is_free and (is_cpu or is_aligned(origin, origin.offset + start, length)):
                    run = Run(line[start], length)
                    found |= {line[start + at]: (run, at) for at in range(length) if start + at in line}
    return found


def _is_whole(load: Load, width: int) -> bool:
    first = load.offset.substitute({LANE: 0})
    return is_aligned(load, first, width)
