"""The cache folder, and writes to it that are safe without locks."""

import hashlib
import os
import re
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from kgen.errors import CacheWarning

FORMAT = 1  # of winners. Each has its own folder, so releases that share a cache never overwrite each other's
_DRAFT = r"\.[0-9a-f]{32}\.draft"
_warned: set[Path] = set()


def cache_folder() -> Path:
    return Path(os.environ.get("KGEN_CACHE_DIR") or platformdirs.user_cache_dir("kgen")).expanduser()


@dataclass(frozen=True)
class Section:
    """One kind of file in the cache. Names are hashes, so no text reaches a path, and kgen can tell its own files."""

    name: str
    place: str
    suffix: str

    @property
    def folder(self) -> Path:
        return cache_folder() / self.place

    def path(self, *key: str) -> Path:
        return self.folder / (hashlib.sha256("\n".join(key).encode()).hexdigest()[:32] + self.suffix)

    def files(self) -> list[Path]:
        return self._matching(f"[0-9a-f]{{32}}{re.escape(self.suffix)}")

    def drafts(self) -> list[Path]:
        """Writes that are under way, or whose process was killed."""
        return self._matching(_DRAFT)

    def trim(self, limit: int) -> None:
        """Delete the files that were used longest ago, until the rest fit in `limit` bytes."""
        for path, status in sorted(statuses(self.files() + self.drafts()), key=lambda found: -found[1].st_mtime_ns):
            if status.st_size <= limit:
                limit -= status.st_size
            else:
                with suppress(OSError):
                    path.unlink()

    def _matching(self, pattern: str) -> list[Path]:
        try:
            with os.scandir(self.folder) as entries:
                return sorted(Path(e) for e in entries if re.fullmatch(pattern, e.name) and e.is_file())
        except OSError:
            return []


WINNERS = Section("winners", f"winners/v{FORMAT}", ".json")
BINARIES = Section("binaries", "binaries", ".clbin")
FAILED_SOURCES = Section("failed sources", "failed", ".cl")
SEARCHES = Section("searches", "searches", ".json")
SECTIONS = (WINNERS, SEARCHES, BINARIES, FAILED_SOURCES)


def statuses(paths: Iterable[Path]) -> Iterator[tuple[Path, os.stat_result]]:
    """Leaves out the files that another process has just deleted."""
    for path in paths:
        with suppress(OSError):
            yield path, path.stat()


def replace_file(path: Path, content: bytes) -> None:
    """Write by rename, so that a reader sees the old file or the new one."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def publish(path: Path, content: bytes) -> bool:
    """Write a file of the cache. Returns whether it worked."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, content)
    except OSError as error:
        warn_once(
            cache_folder(), f"can't write to {cache_folder()} ({error.strerror}); set KGEN_CACHE_DIR to keep results"
        )
        return False
    return True


def warn_once(path: Path, message: str) -> None:
    if path not in _warned:
        _warned.add(path)
        warnings.warn(f"kgen: {message}", CacheWarning, stacklevel=2)
