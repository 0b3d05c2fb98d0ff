"""Reads and writes of adjacent elements, with their conversions."""

from kgen.codegen.signature import Signature
from kgen.codegen.spelling import C_TYPES, component, operand, register_type, suffix
from kgen.ir.dtype import DType
from kgen.ir.tensor import ALIGNMENT


def read(
    signature: Signature, pointer: str, at: str, stored: DType, width: int = 1, aligned: bool = False, when: str = ""
) -> str:
    """`width` elements from `pointer[at]` on, widened to their compute type, or zeros unless `when` holds.

    Widening stays outside the condition, so that a GPU needn't wait for one load before it starts the next.
    """
    if aligned and width * stored.size > ALIGNMENT:
        halves = (
            read(signature, pointer, place, stored, width // 2, True, when) for place in (at, f"{at} + {width // 2}")
        )
        return f"({register_type(stored, width)})({', '.join(halves)})"
    if signature.element_type(stored) == "half":
        widened = f"vload{'a' if aligned and width > 1 else ''}_half{suffix(width)}(0, {_moved(pointer, at)})"
        return _or_zero(when, widened, "float", width)
    if width == 1:
        raw = f"{pointer}[{at}]"
    elif aligned:
        raw = f"*(__global const {C_TYPES[stored]}{width} *){operand(_moved(pointer, at))}"
    else:
        raw = f"vload{width}(0, {_moved(pointer, at)})"
    raw = _or_zero(when, raw, C_TYPES[stored], width)
    if stored is DType.F16:
        return f"{signature.helper('widen_f16', width)}({raw})"
    if stored is DType.BF16:
        return f"as_float{suffix(width)}({_converted(raw, 'uint', width)} << 16)"
    if stored is DType.BOOL:
        return f"{_converted(raw, 'int', width)} != 0"
    return raw if stored is stored.compute else _converted(raw, C_TYPES[stored.compute], width)


def write(
    signature: Signature, pointer: str, at: str, value: str, stored: DType, width: int = 1, aligned: bool = False
) -> str:
    """A statement that narrows `value` and puts it at `pointer[at]`."""
    if aligned and width * stored.size > ALIGNMENT:
        halves = ((at, "lo"), (f"{at} + {width // 2}", "hi"))
        return "\n".join(
            write(signature, pointer, place, f"{operand(value)}.{half}", stored, width // 2, True)
            for place, half in halves
        )
    if signature.element_type(stored) == "half":
        return (
            f"vstore{'a' if aligned and width > 1 else ''}_half{suffix(width)}_rte({value}, 0, {_moved(pointer, at)});"
        )
    if stored in (DType.F16, DType.BF16):
        value = f"{signature.helper(f'round_{stored}', width)}({value})"
    elif stored is DType.BOOL:
        value = _converted(f"{operand(value)} & 1", "uchar", width)
    elif stored is not stored.compute:
        value = f"convert_{C_TYPES[stored]}{suffix(width)}_sat({value})"
    if width == 1:
        return f"{pointer}[{at}] = {value};"
    if aligned:
        return f"*(__global {C_TYPES[stored]}{width} *){operand(_moved(pointer, at))} = {value};"
    return f"vstore{width}({value}, 0, {_moved(pointer, at)});"


def write_line(signature: Signature, pointer: str, at: str, value: str, stored: DType, width: int) -> str:
    return f"{signature.helper('store_line', C_TYPES[stored], width)}({value}, {_moved(pointer, at)});"


def add(signature: Signature, pointer: str, at: str, value: str, stored: DType, width: int = 1) -> str:
    total = f"{read(signature, pointer, at, stored, width)} + {operand(value)}"
    return write(signature, pointer, at, total, stored, width)


def gather(signature: Signature, pointer: str, places: str, stored: DType, width: int) -> str:
    """One element from each lane of the vector `places`."""
    elements = ", ".join(read(signature, pointer, component(places, lane), stored) for lane in range(width))
    return f"{'-' if stored is DType.BOOL else ''}({register_type(stored, width)})({elements})"


def read_some(signature: Signature, pointer: str, at: str, step: int, mask: str, stored: DType, width: int) -> str:
    """The lanes that `mask` picks, of a vector whose elements lie `step` apart."""
    details = (
        signature.element_type(stored),
        register_type(stored),
        read(signature, "x", "first + lane * step", stored),
    )
    return f"{signature.helper('read_some', stored, width, details=details)}({pointer}, {at}, {step}, {mask})"


def add_atomically(signature: Signature, pointer: str, at: str, value: str, stored: DType) -> str:
    if stored is not DType.F32:
        return f"atomic_add({_moved(pointer, at)}, {value});"
    return (
        f"{signature.helper('add_float_ptx' if signature.target.ptx else 'add_float')}({_moved(pointer, at)}, {value});"
    )


def _or_zero(when: str, value: str, element: str, width: int) -> str:
    return f"{when} ? {value} : {'0' if width == 1 else f'({element}{width})(0)'}" if when else value


def _moved(pointer: str, at: str) -> str:
    return pointer if at == "0" else f"{pointer} + {operand(at)}"


def _converted(value: str, element: str, width: int) -> str:
    return f"convert_{element}{width}({value})" if width > 1 else f"({element}){operand(value)}"
