"""Problem files of benchdnn, oneDNN's test driver."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from kgen.errors import ArgumentError, unknown
from kgen.problems.descriptors import DRIVERS, Reading
from kgen.problems.lines import located, read_lines
from kgen.problems.text import check_length, parse_problem
from kgen.problems.workload import Entry, parse_repeat

MAX_FILES = 200
MAX_PROBLEMS = 100_000
_WORD = re.compile(r'(?:[^\s"]|"[^"]*(?:"|$))+')
_NAMED = re.compile(r'([^"]*)n"([^"]*)"_*')
_INCLUDE = "--batch="


def read_benchdnn(driver: str, path: Path, reading: Reading) -> list[Entry]:
    """The problems of a file and of those that it includes, each in the passes that `reading` names."""
    if driver.lower() not in DRIVERS:
        raise ArgumentError(unknown("benchdnn driver", driver, DRIVERS))
    reader = _Reader(driver.lower(), reading)
    reader.read(path)
    if not reader.entries:
        raise ArgumentError(f"{path} holds no problem; write one per line, such as: {DRIVERS[reader.driver].example}")
    if reader.ignored:
        warnings.warn(
            f"{path}: ignoring {', '.join(reader.ignored)}; use kgen's --pass, --dtype, --layout and --batch",
            stacklevel=2,
        )
    return reader.entries


class _Reader:
    def __init__(self, driver: str, reading: Reading) -> None:
        self.driver, self.reading, self.passes = driver, reading, reading.passes_of(driver)
        self.entries: list[Entry] = []
        self.ignored: dict[str, None] = {}
        self._files = 0

    def read(self, path: Path, includers: tuple[Path, ...] = ()) -> None:
        lines = read_lines(path)
        self._files += 1
        if any(map(path.samefile, includers)):
            raise ArgumentError(f"{path} includes itself; remove this {_INCLUDE} line")
        if self._files > MAX_FILES:
            raise ArgumentError(f"{includers[0]} includes more than the limit of {MAX_FILES} files; split it")
        for number, line in lines:
            with located(path, number):
                check_length(line)
                for word in _WORD.findall(line.removesuffix("\\")):
                    if word.lower().startswith(_INCLUDE):
                        self.read(path.parent / word[len(_INCLUDE) :], (*includers, path))
                    elif word.startswith("--"):
                        self.ignored[word.partition("=")[0].lower()] = None
                    else:
                        self.entries += self._entries(word.lower())
                if len(self.entries) > MAX_PROBLEMS:
                    raise ArgumentError(f"this makes more than the limit of {MAX_PROBLEMS} problems; split the file")

    def _entries(self, word: str) -> Iterator[Entry]:
        descriptor, name = named.groups() if (named := _NAMED.fullmatch(word)) else (word, "")
        count = re.search(r"\*([0-9]+)$", name)
        texts = DRIVERS[self.driver].texts(descriptor.replace("_", ""), self.reading)
        for direction in self.passes:
            for text in texts[direction]:
                yield Entry(parse_problem(f"{text} dtype={self.reading.dtype}"), parse_repeat(count[1]) if count else 1)
