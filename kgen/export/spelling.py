"""Text, numbers and kernel arguments as the host's C."""

import math
import re
from typing import NamedTuple

from kgen.codegen.spelling import register_type
from kgen.export.routine import Routine, Step
from kgen.ir.dtype import DType


def comment(text: object) -> str:
    """For a `//` comment, which a line break, a backslash or a trigraph could end or extend."""
    return re.sub(r"[^ -\[\]-~]|\?(?=\?)", "_", str(text))


def string(text: str) -> str:
    escaped = re.sub(rb"[^ -~]|[\"\\]|\?(?=\?)|(?<=\?)\?", _escape, text.encode())
    return f'"{escaped.decode()}"'


def _escape(match: re.Match[bytes]) -> bytes:
    return {b"\n": rb"\n", b'"': rb"\"", b"\\": rb"\\"}.get(match[0], b"\\%03o" % ord(match[0]))


def host_type(dtype: DType) -> str:
    return f"cl_{register_type(dtype)}"


class KernelArgument(NamedTuple):
    variable: str
    declaration: str = ""  # if the variable is not there already


def kernel_arguments(routine: Routine, step: Step) -> list[KernelArgument]:
    spelt, extents = [], {extent.variable for extent in routine.extents}
    for position, (kind, name, dtype) in enumerate(step.launch.arguments):
        if kind == "scalar":
            value = _number(step.numbers[name], dtype) if name in step.numbers else name
            is_variable = name not in step.numbers and name not in extents
        elif (place := step.places[name]).memory not in routine.ports:
            is_variable = kind == "buffer"
            value = f"plan->memory[{[*routine.memory].index(place.memory)}]" if is_variable else str(place.offset)
        else:
            is_variable = kind == "buffer" or not place.offset
            value = f"{place.memory}.{kind}{'' if is_variable else f' + {place.offset}'}"
        variable, c_type = f"value_{position}", host_type(dtype)
        declared = KernelArgument(variable, f"const {c_type} {variable} = ({c_type})({value});")
        spelt.append(KernelArgument(value) if is_variable else declared)
    return spelt


def _number(number: float, dtype: DType) -> str:
    if not dtype.is_float:
        return f"{int(number) + 1}LL - 1" if number == -(2**63) else f"{int(number)}LL"
    return repr(float(number)) if math.isfinite(number) else str(number).upper().replace("INF", "INFINITY")
