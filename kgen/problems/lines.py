"""The lines of a problem file, read alike whichever editor or system wrote it."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kgen.errors import ArgumentError, Error

MAX_BYTES = 1 << 20


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Each line that holds more than a comment, with its number."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ArgumentError(f"can't read {path}: {getattr(error, 'strerror', error)}") from None
    if len(content) > MAX_BYTES:
        raise ArgumentError(f"{path} is over the limit of {MAX_BYTES} bytes for a problem file; split it")
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    # Problems are ASCII, so a byte that isn't UTF-8 is harmless in a comment and is refused anywhere else.
    text = content.decode(encoding, "replace").replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    lines = (line.partition("#")[0].strip() for line in text.split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


@contextmanager
def located(path: Path, number: int) -> Iterator[None]:
    """Put the file and the line before the message of any error inside."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{path}:{number}: {error}") from None
