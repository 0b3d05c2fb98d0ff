"""OpenCL C's names for types, constants and functions."""

import math
import re

import numpy as np

from kgen.ir.dtype import DType

C_TYPES = {
    DType.F32: "float",
    DType.F16: "ushort",
    DType.BF16: "ushort",
    DType.S8: "char",
    DType.U8: "uchar",
    DType.U16: "ushort",
    DType.S32: "int",
    DType.U32: "uint",
    DType.S64: "long",
    DType.BOOL: "uchar",
}
INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "shr": ">>",
}
TIGHTNESS = {"mul": 3, "div": 3, "add": 2, "sub": 2, "lt": 1, "le": 1, "eq": 1, "ne": 1}
PREFIX = {"neg": "-", "not": "~"}


def suffix(width: int) -> str:
    return str(width) if width > 1 else ""


def register_type(dtype: DType, width: int = 1) -> str:
    """The type of a value in a kernel. A truth is an int: 1 in a scalar, but -1 in a vector's lane."""
    return ("int" if dtype is DType.BOOL else C_TYPES[dtype.compute]) + suffix(width)


def component(vector: str, lane: int) -> str:
    return f"{operand(vector)}.s{lane:x}"


def constant(number: float, dtype: DType) -> str:
    if not dtype.is_float:
        whole = int(number)
        if dtype is DType.U32:
            return f"{whole:#x}u" if whole > 255 else f"{whole}u"
        if whole in (-(2**31), -(2**63)):
            return "INT_MIN" if dtype is DType.S32 else "LONG_MIN" if whole < -(2**31) else f"{whole}L"
        return f"{whole}L" if dtype is DType.S64 else str(whole)
    single = np.float32(number)
    if not math.isfinite(single):
        return "NAN" if math.isnan(single) else "INFINITY" if single > 0 else "-INFINITY"
    return f"{single!s}f"


def operand(expression: str) -> str:
    """The expression, in parentheses unless it binds tighter than any operator."""
    outline = _outline(expression)
    is_cast = expression.startswith("(") and outline != "_"
    return expression if re.fullmatch(r"[\w.]+", outline) and not is_cast else f"({expression})"


def term(expression: str) -> str:
    """The expression as a side of a binary operator, where a vector literal needs no parentheses."""
    is_literal = re.fullmatch(r"\(\w+\)\(.*\)", expression) and _outline(expression) == "__"
    return expression if is_literal else operand(expression)


def _outline(expression: str) -> str:
    outline, previous = expression, ""
    while outline != previous:
        outline, previous = re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "_", outline), outline
    return outline


def mentions(code: str, name: str) -> bool:
    """Whether code uses a variable, outside its comments."""
    return re.search(rf"(?<![\w.]){re.escape(name)}(?!\w)", re.sub(r"//.*", "", code)) is not None


def indented(code: str) -> str:
    """Indent by braces, so that templates and hooks needn't agree on depth."""
    lines: list[str] = []
    depth, continues = 0, False
    for line in map(str.strip, code.splitlines()):
        bare = re.sub(r'"(?:\\.|[^"\\])*"|//.*', "", line).strip() or line[:1].replace("/", "")
        if not line:
            if lines and lines[-1] and not lines[-1].endswith("{"):
                lines.append("")
            continue
        if bare.startswith("}") and not lines[-1]:
            lines.pop()
        lines.append("    " * (depth - bare.startswith("}") + continues) + line)
        depth += bare.count("{") - bare.count("}")
        if bare and not bare.startswith(("#", "__kernel")):
            continues = not bare.endswith((";", "{", "}"))
    return "\n".join(lines).strip() + "\n"
