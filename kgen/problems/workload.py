"""Workload files: one problem per line, each with the number of times that a model runs it."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import NamedTuple

from kgen.errors import ArgumentError
from kgen.ir.op import Op
from kgen.problems.lines import located, read_lines
from kgen.problems.text import check_length, parse_problem

MAX_REPEAT = 999_999_999
_BATCH = re.compile(r"\{(?:([0-9]{1,9})\*)?batch\}", re.IGNORECASE)
_REPEAT = re.compile(r"\srepeat\s*=\s*(\S*)", re.IGNORECASE)


class Entry(NamedTuple):
    op: Op
    repeat: int = 1


def parse_entry(line: str, batch: int) -> Entry:
    """A problem's text, in which `{batch}` and `{128*batch}` stand for sizes and `repeat=3` gives the count."""
    check_length(line)
    first, *others = _REPEAT.findall(line) or ["1"]
    if others:
        raise ArgumentError(f"repeat is both {first} and {others[0]}; keep one")
    text = _BATCH.sub(lambda match: str(int(match[1] or 1) * batch), _REPEAT.sub("", line))
    if "{" in text:
        raise ArgumentError(f"{text[text.index('{') :].split()[0]!r} is not understood; write {{batch}} or {{8*batch}}")
    return Entry(parse_problem(text), parse_repeat(first))


def parse_repeat(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
        raise ArgumentError(f"the repeat count {text!r} must be a whole number from 1 to {MAX_REPEAT}")
    return int(text)


def read_workload(path: Path, batch: int) -> list[Entry]:
    entries = []
    for number, line in read_lines(path):
        with located(path, number):
            entries.append(parse_entry(line, batch))
    if not entries:
        raise ArgumentError(f"{path} holds no problem; write one per line, such as: matmul m=512 n=256 k=128")
    return entries


def merged(entries: Iterable[Entry]) -> list[Entry]:
    """Each distinct problem once, in order of appearance, with its counts added up."""
    counts: Counter[Op] = Counter()
    for op, repeat in entries:
        counts[op] += repeat
    return [Entry(op, repeat) for op, repeat in counts.items()]


def picked(entries: list[Entry], count: int | None, seed: int) -> list[Entry]:
    """A seeded sample of `count` entries, in their order; all of them if there are no more than that."""
    if count is None or count >= len(entries):
        return entries
    return [entries[place] for place in sorted(Random(seed).sample(range(len(entries)), count))]
