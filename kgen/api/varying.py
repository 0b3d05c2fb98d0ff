"""Which extents keep changing from call to call, and when a shape has earned a kernel of its own."""

import math
from collections import deque
from collections.abc import Hashable
from functools import lru_cache

from kgen.ir.general import General, generalised, kind_of, sizes_of
from kgen.ir.op import Op
from kgen.ir.target import Target

_DISTINCT_VALUES = 4  # that an extent must take before it counts as changing
_REMEMBERED = 256
_MOST_CALLS = 1000
_OPERATIONS_PER_UNIT = 10**11  # about a second's work, in which a general kernel loses about what a build costs
_OPERATIONS_PER_BYTE = 8


@lru_cache(maxsize=1024)
def _history(kind: Hashable, target: Target) -> deque[tuple[int, ...]]:
    return deque(maxlen=_REMEMBERED)


def general_form(op: Op, target: Target) -> General | None:
    return generalised(op, groups) if (groups := changing_sizes(op, target)) else None


def changing_sizes(op: Op, target: Target) -> list[list[int]]:
    """Note the op's sizes, and give the places of those that keep changing, in groups of equal ones.

    Only problems within a factor of two count, so the layers of a network and a sweep over sizes stay literal.
    """
    sizes, history = sizes_of(op), _history(kind_of(op), target)
    if sizes not in (earlier := history.copy()):
        history.append(sizes)
    near = [other for other in earlier if all(a < 2 * b and b < 2 * a for a, b in zip(sizes, other, strict=True))]
    groups: dict[tuple[int, ...], list[int]] = {}  # extents that have always been equal share an argument
    for place, values in enumerate(zip(sizes, *near, strict=True)):
        if len(set(values)) >= _DISTINCT_VALUES:
            groups.setdefault(values, []).append(place)
    return list(groups.values())


def calls_before_own_kernel(op: Op, target: Target) -> int:
    work = op.flops + _OPERATIONS_PER_BYTE * sum(int(tensor.bytes) for tensor in op.tensors.values())
    return min(math.ceil(_OPERATIONS_PER_UNIT * target.compute_units / work), _MOST_CALLS)
