"""What a device must offer to run a routine's kernels."""

import math
import re
from typing import NamedTuple

from kgen.export.routine import Routine

_LOCAL_ARRAY = re.compile(r"^\s*__local u?(char|int|long|float)(\d*) \w+\[([\d +\[\]]+)\]", re.MULTILINE)
_BYTES = {"char": 1, "int": 4, "float": 4, "long": 8}
_SIGNS = {"nvidia_ptx": r"\basm\b", "hopper_wgmma": r"sm_90a", "clang_builtins": r"\b__(builtin|sync)_"}


class Needs(NamedTuple):
    work_group_size: int
    local_bytes: int
    features: list[str]  # beyond OpenCL C 1.2


def needs_of(routine: Routine) -> Needs:
    code = "".join(plan.code for plan in routine.plans)
    return Needs(
        max((step.launch.group_size for step in routine.steps), default=1),
        max(map(_local_bytes, code.split("__kernel"))),
        [feature for feature, sign in _SIGNS.items() if re.search(sign, code)],
    )


def _local_bytes(kernel: str) -> int:
    return sum(
        _BYTES[element] * int(width or 1) * math.prod(sum(map(int, axis.split("+"))) for axis in axes.split("]["))
        for element, width, axes in _LOCAL_ARRAY.findall(kernel)
    )
