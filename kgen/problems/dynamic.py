"""Turn a problem's literal sizes into run-time extents, as `--dynamic` asks."""

import re
from collections.abc import Callable, Sequence

from kgen.errors import ArgumentError, Error, ShapeError
from kgen.ir.extents import extents_of
from kgen.ir.op import Op
from kgen.problems.text import parse_problem


def with_dynamic(ops: Sequence[Op], requests: Sequence[str], note: Callable[[str], None]) -> list[Op]:
    """A request such as `m`, `x,dy` or `m%8` names keys whose first size becomes one extent, up to that size."""
    texts, names = [op.text for op in ops], []
    for request in requests:
        if not (match := re.fullmatch(r"([a-z_]+(?:,[a-z_]+)*)(%[1-9][0-9]{0,5})?", request.lower())):
            raise ArgumentError(f"--dynamic {request!r} is not understood; give keys, as in m or x,dy or m%8")
        keys = match[1].split(",")
        names.append(keys[0] if re.fullmatch("[a-w]{1,16}", keys[0]) else "rows")
        if names.count(names[-1]) > 1:
            raise ArgumentError(f"two --dynamic options would both be ?{names[-1]}; write ?name<=limit in the problem")
        first_size = re.compile(rf" ({'|'.join(keys)})=(\d+)")
        found = enumerate(map(first_size.findall, texts))
        if not (largest := {number: max(int(size) for _, size in pairs) for number, pairs in found if pairs}):
            raise ArgumentError(f"--dynamic {request}: no problem has a size under that key; the first is '{texts[0]}'")
        # An extent with one possible value is a number, so the plan would have no parameter for it.
        least = 2 * int((match[2] or "%1")[1:])
        if max(largest.values()) < least:
            raise ArgumentError(
                f"--dynamic {request} leaves no size until run time; a problem's own size is the limit, "
                f"so raise it to at least {least}, in a suite with --batch"
            )
        for number, size in largest.items():
            if size < least:
                note(f"--dynamic {request} allows '{ops[number]}' only one size, so that stays fixed")
            else:
                texts[number] = first_size.sub(rf" \1=?{names[-1]}{match[2] or ''}<=\2", texts[number])
    return [op if text == op.text else _parsed(text) for op, text in zip(ops, texts, strict=True)]


def _parsed(text: str) -> Op:
    try:
        extents_of(op := parse_problem(text))
    except Error as error:
        hint = ". Join the keys that share a size, as in x,dy" if isinstance(error, ShapeError) else ""
        raise ArgumentError(f"--dynamic gives '{text}', which fails: {error}{hint}") from None
    return op
