"""What the cache folder holds, and emptying it of kgen's own files."""

import re
from itertools import chain
from pathlib import Path

from kgen.autotune.winners import is_newer, winners
from kgen.errors import ArgumentError
from kgen.storage import FORMAT, SECTIONS, WINNERS, Section


def own_files() -> dict[Section, list[Path]]:
    """The files that this release may delete."""
    files = {section: section.files() + section.drafts() for section in SECTIONS}
    return files | {WINNERS: [path for path in files[WINNERS] if not is_newer(path)]}


def newer_folders() -> list[Path]:
    """Those in which later releases keep their winners."""
    versions = (path for path in WINNERS.folder.parent.glob("v*") if re.fullmatch("v[0-9]+", path.name))
    return sorted(path for path in versions if int(path.name[1:]) > FORMAT)


def delete(files: dict[Section, list[Path]]) -> None:
    """Folders stay, as another process may be about to write to one."""
    winners.changes += 1
    for path in chain.from_iterable(files.values()):
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise ArgumentError(f"can't delete {path}: {error.strerror}") from None
