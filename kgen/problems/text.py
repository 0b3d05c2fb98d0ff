"""Read an op from its one-line text."""

import re
from dataclasses import MISSING, Field, fields, replace
from typing import Any

from kgen.errors import ArgumentError, Error, unknown
from kgen.ir.dtype import DType, as_dtype
from kgen.ir.fused import WAYS, Fused, Link
from kgen.ir.notation import parse_extent, parse_tensor
from kgen.ir.op import RESULT, Op
from kgen.problems.catalog import catalog

MAX_LENGTH = 4096
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


def parse_problem(text: str) -> Op:
    """The op for text such as `matmul m=512 n=256 k=128 b=transposed`, in any letter case."""
    check_length(text)
    if joined := re.fullmatch(r"\s*fused\s(.*)", text.lower(), re.DOTALL):
        return _fused(joined[1].split("|"))
    tight = re.sub(r"\s*([=,:])\s*", r"\1", text.lower())
    name, *words = re.sub(r",(?=\w+=)", " ", tight).split() or [""]
    if name not in catalog():
        raise ArgumentError(unknown("op", name, catalog()))
    try:
        return _build(catalog()[name], _pairs(catalog()[name], words))
    except Error as error:
        raise type(error)(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None


def _fused(parts: list[str]) -> Op:
    """Each part is a problem, or says how the two before it are joined."""
    stack: list[Op] = []
    for part in parts:
        way, *words = part.split() or [""]
        if way not in WAYS:
            stack.append(parse_problem(part))
            continue
        found = [match for word in words if (match := re.fullmatch(r"(\w+)=(\w+)([+-]\d{1,15})?", word, re.ASCII))]
        if len(found) < len(words) or len(stack) < 2:
            raise ArgumentError(
                f"fused: {part.strip()!r} must follow two problems, and look like 'push x=out drop=out'"
            )
        links = tuple(Link(match[1], match[2], int(match[3] or 0)) for match in found if match[1] != "drop")
        dropped = tuple(match[2] for match in found if match[1] == "drop")
        stack[-2:] = [Fused(first=stack[-2], second=stack[-1], way=way, links=links, dropped=dropped)]
    if len(stack) != 1:
        raise ArgumentError("fused: some problems are not joined; end with a part such as '| push x=out drop=out'")
    return stack[0]


def check_length(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise ArgumentError(f"a problem has at most {MAX_LENGTH} characters, but this one has {len(text)}")


def _pairs(op: type[Op], words: list[str]) -> dict[str, str]:
    keys = dict.fromkeys([*op.shorthand_keys, *(field.name for field in fields(op)), "dtype"])
    pairs: dict[str, str] = {}
    for word in words:
        key, _, value = word.partition("=")
        if not key or not value:
            raise ArgumentError(f"{word!r} is not key=value; the keys are: {', '.join(keys)}")
        if key not in keys:
            raise ArgumentError(unknown("key", key, keys))
        if pairs.setdefault(key, value) != value:
            raise ArgumentError(f"{key} is both {pairs[key]} and {value}; keep one")
    return op.expand(pairs)


def _build(op: type[Op], pairs: dict[str, str]) -> Op:
    dtype = as_dtype(pairs.get("dtype", DType.F32))
    given: dict[str, Any] = {}
    for field in fields(op):
        if field.name not in pairs and field.default is MISSING:
            raise ArgumentError(f"{field.name} is missing; add {field.name}=...")
        if field.name in pairs and field.default is not RESULT:
            text = pairs[field.name]
            given[field.name] = parse_tensor(text, dtype) if "Tensor" in str(field.type) else _attribute(field, text)
    usual = op(**given)
    if unused := [
        f.name for f in fields(op) if f.default is RESULT and f.name in pairs and f.name not in usual.outputs
    ]:
        raise ArgumentError(f"this problem has no output {unused[0]}; leave it out")
    outputs: dict[str, Any] = {n: parse_tensor(pairs[n], t.dtype, t) for n, t in usual.outputs.items() if n in pairs}
    return replace(usual, **outputs) if outputs else usual


def _attribute(field: Field[Any], text: str) -> Any:
    if field.type in (str, "str"):
        return text
    try:
        if field.type in (bool, "bool"):
            return _TRUTH[text] if text in _TRUTH else float(text) != 0
        entries = [
            tuple(map(parse_extent if "?" in entry else int, entry.split(":"))) for entry in re.split("[,x]", text)
        ]
    except ValueError:
        form = "1 or 0" if field.type in (bool, "bool") else "a whole number, or one per axis as in 2,1"
        raise ArgumentError(f"{field.name}={text} is not understood; write {form}") from None
    values = tuple(entry[0] if len(entry) == 1 else entry for entry in entries)
    return values[0] if len(values) == 1 and not isinstance(values[0], tuple) else values
