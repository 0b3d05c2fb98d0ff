"""Turn a problem's literal sizes into run-time extents, as `--dynamic` asks."""

import re
from collections.abc import Sequence

from kgen.errors import ArgumentError, Error
from kgen.ir.op import Op
from kgen.problems.text import parse_problem


def with_dynamic(ops: Sequence[Op], requests: Sequence[str]) -> list[Op]:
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
        if not any(map(first_size.search, texts)):
            raise ArgumentError(f"--dynamic {request}: no problem has a size under that key; the first is '{texts[0]}'")
        texts = [first_size.sub(rf" \1=?{names[-1]}{match[2] or ''}<=\2", text) for text in texts]
    return [op if text == op.text else _parsed(text) for op, text in zip(ops, texts, strict=True)]


def _parsed(text: str) -> Op:
    try:
        return parse_problem(text)
    except Error as error:
        raise ArgumentError(
            f"--dynamic gives '{text}', which fails: {error}. Join the keys that share a size, as in x,dy"
        ) from None
