"""How tensors and attributes are written in a problem's one-line text.

A tensor is colon-separated parts, in any order: a shape (`64x3x224x224`), a dtype (`f16`), a layout (`nhwc` or
`strides[9,1]`) and `unaligned`. `?m%16<=4096` is an extent known only at run time: a multiple of 16 up to 4096.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from string import ascii_lowercase

from kgen.errors import ArgumentError
from kgen.ir.dtype import DTYPE_NAMES, DType, as_dtype
from kgen.ir.index import Index, Size, Var, as_size, runtime_extent, upper
from kgen.ir.layout import Layout
from kgen.ir.tensor import Tensor

MAX_RANK = 16
MAX_ELEMENTS = 2**48
_FAMILIAR = {3: ["transposed", "nwc"], 4: ["nhwc", "transposed"], 5: ["ndhwc", "transposed"]}
_EXTENT = r"(?:\d{1,15}|\?[a-w]{1,16}(?:%[1-9]\d{0,5})?<=\d{1,15})"
_EXTENT_PREFIX = "extent_"  # keeps a user's name clear of C keywords and the kernel's own names


def spell_extent(size: Size) -> str:
    if isinstance(size, int):
        return str(size)
    (((atom,), multiple),) = size.terms
    assert isinstance(atom, Var)
    return f"?{atom.name.removeprefix(_EXTENT_PREFIX)}{f'%{multiple}' if multiple > 1 else ''}<={size.high}"


def parse_extent(text: str) -> Size:
    if not re.fullmatch(_EXTENT, text, re.ASCII):
        raise ArgumentError(f"{text!r} is not a size; write a whole number such as 512")
    if text.isdigit():
        return int(text)
    name, _, multiple = text[1:].partition("<=")[0].partition("%")
    limit = int(text.partition("<=")[2])
    if limit < int(multiple or 1):
        raise ArgumentError(f"{text!r} allows no size; raise its limit to at least {multiple or 1}")
    return named_extent(name, limit, int(multiple or 1))


def named_extent(name: str, limit: int, multiple: int) -> Size:
    """What `?name%multiple<=limit` stands for."""
    return as_size(runtime_extent(_EXTENT_PREFIX + name, limit, multiple))


def spell_shape(shape: Sequence[Size]) -> str:
    return "x".join(map(spell_extent, shape)) or "scalar"


def spell_layout(layout: Layout) -> str:
    for name in _likely_tags(layout):
        if Layout.tagged(layout.shape, name) == layout:
            return name
    if layout.strides is None or not all(isinstance(stride, int) for stride in layout.strides):
        raise ArgumentError(f"the layout {layout.digits} has no name; reorder the array first")
    return f"strides[{','.join(map(str, layout.strides))}]"


def _likely_tags(layout: Layout) -> Iterator[str]:
    """Several tags can name one layout, so the familiar ones come first."""
    rank = len(layout.shape)
    yield from ["plain", *_FAMILIAR.get(rank, ["transposed"] if rank > 1 else [])]
    if rank:
        yield "".join(ascii_lowercase[axis] for axis in layout.order)
    if layout.strides is not None:
        return
    if 2 <= rank <= 5:
        image = "dhw"[5 - rank :]
        yield from (f"nC{image}{block}c" for block in (16, 8, 4))
        yield from (f"OI{image}{block}{blocks}" for block in (16, 8) for blocks in (f"i{block}o", f"o{block}i"))
    digits = [(upper(d.stride), axis, upper(d.extent)) for axis, own in enumerate(layout.digits) for d in own]
    digits.sort(reverse=True)
    for outer in reversed(range(len(digits))):  # the fewer inner blocks, the better
        order = dict.fromkeys([*(axis for _, axis, _ in digits[:outer]), *range(rank)])
        blocks = "".join(f"{extent}{ascii_lowercase[axis]}" for _, axis, extent in digits[outer:])
        letters = (ascii_lowercase[axis] for axis in order)
        yield "".join(letter.upper() if letter in blocks else letter for letter in letters) + blocks


def spell_tensor(tensor: Tensor, usual: Tensor) -> str:
    """The parts in which `tensor` differs from what a reader would assume; empty if there are none."""
    parts = [] if tensor.shape == usual.shape else [spell_shape(tensor.shape)]
    if tensor.layout != (Layout.dense(tensor.shape) if parts else usual.layout):
        parts.append(spell_layout(tensor.layout))
    if tensor.dtype is not usual.dtype:
        parts.append(str(tensor.dtype))
    return ":".join(parts if tensor.aligned else [*parts, "unaligned"])


def parse_tensor(text: str, dtype: DType, usual: Tensor | None = None) -> Tensor:
    """Read a tensor. Parts that `text` leaves out come from `usual`, if there is one."""
    found: dict[str, str] = {}
    for part in text.split(":") if text else []:
        if part == "scalar" or re.fullmatch(rf"{_EXTENT}(x{_EXTENT})*", part, re.ASCII):
            kind = "shape"
        elif part in DTYPE_NAMES or re.fullmatch(r"(b?f|b?float|fp|u?int|[ius])\d+", part):
            kind = "dtype"
        elif part[:1].isalpha():
            kind = "alignment" if part == "unaligned" else "layout"
        else:
            raise ArgumentError(f"{part!r} is not a shape; write whole numbers such as 64x3x224x224")
        if kind in found:
            raise ArgumentError(f"{text!r} gives two {kind}s, {found[kind]} and {part}; keep one")
        found[kind] = part
    if "shape" in found:
        layout = Layout.dense(_parse_shape(found["shape"]))
    elif usual is None:
        raise ArgumentError(f"{text!r} has no shape; start it with one, such as 64x3x224x224")
    else:
        layout = usual.layout
    if "layout" in found:
        layout = parse_layout(found["layout"], layout.shape)
    return Tensor(as_dtype(found.get("dtype", dtype)), layout, "alignment" not in found)


def _parse_shape(text: str) -> list[Size]:
    if text.count("x") >= MAX_RANK:
        raise ArgumentError(f"a shape has at most {MAX_RANK} axes, but this one has {text.count('x') + 1}")
    return [] if text == "scalar" else [parse_extent(extent) for extent in text.split("x")]


def parse_layout(text: str, shape: Sequence[Size]) -> Layout:
    if not text.startswith("strides"):
        return Layout.tagged(shape, text)
    if not re.fullmatch(r"strides\[-?\d{1,15}(,-?\d{1,15})*\]", text, re.ASCII) or text.count(",") + 1 != len(shape):
        raise ArgumentError(f"{text!r} must give one stride, in elements, for each axis of {spell_shape(shape)}")
    return Layout.strided(shape, [int(stride) for stride in text[len("strides[") : -1].split(",")])


def spell_attribute(value: object) -> str:
    """Commas separate axes. A colon joins a pair, unless its halves are equal."""
    if isinstance(value, tuple):
        entries = [":".join(map(str, dict.fromkeys(e))) if isinstance(e, tuple) else spell_attribute(e) for e in value]
        return ",".join(entries)
    if isinstance(value, Index):
        return spell_extent(value)
    return str(int(value) if isinstance(value, bool) else value)
