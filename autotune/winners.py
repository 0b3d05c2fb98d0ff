"""The winners that tuning found: the user's, one small record per problem and device, and the shipped ones."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib import resources
from pathlib import Path

from kgen.autotune.records import NewerFormatError, Winner, from_fields, parse_bundle, parse_record, spell_record
from kgen.errors import ArgumentError
from kgen.storage import WINNERS, publish, warn_once

__all__ = ["Winner", "is_newer", "shipped", "winners"]
_MAX_RECORD_BYTES = 1 << 16


class Winners:
    """The user's store. Winners that can't be written last as long as the process."""

    def __init__(self) -> None:
        self.changes = 0  # lets a caller see that what it remembered may be stale
        self._unsaved: dict[Path, Winner] = {}

    def load(self, problem: str, device: str) -> Winner | None:
        return self._at(self.path(problem, device))

    def all(self) -> list[Winner]:
        paths = {*WINNERS.files(), *(path for path in list(self._unsaved) if path.parent == WINNERS.folder)}
        return sorted(filter(None, map(self._at, paths)), key=lambda winner: (winner.device, winner.problem))

    def of(self, device: str) -> Mapping[str, Winner]:
        """A device's winners by problem. It is the same object until the store changes."""
        try:
            modified = WINNERS.folder.stat().st_mtime_ns
        except OSError:
            modified = 0
        return _listing(self, device, (WINNERS.folder, modified, self.changes))

    def save(self, winner: Winner) -> bool:
        """Returns whether it reached the disk."""
        path = self.path(winner.problem, winner.device)
        self._unsaved.pop(path, None)
        is_written = not is_newer(path) and publish(path, spell_record(winner))
        if not is_written:
            self._unsaved[path] = winner
        self.changes += 1
        return is_written

    def is_beaten_by(self, winner: Winner) -> bool:
        """Whether it is faster than the stored one, or there is none."""
        stored = self.load(winner.problem, winner.device)
        return stored is None or winner.seconds < stored.seconds

    @staticmethod
    def path(problem: str, device: str) -> Path:
        return WINNERS.path(device, problem)

    def _at(self, path: Path) -> Winner | None:
        if path in self._unsaved:
            return self._unsaved[path]
        try:
            winner = _read(path)
            if self.path(winner.problem, winner.device) != path:
                raise ArgumentError("it is for another problem or device")
            return winner
        except (FileNotFoundError, NotADirectoryError):
            pass
        except NewerFormatError as error:
            warn_once(path, f"leaving {path} alone: {error}")
        except (OSError, ArgumentError) as error:
            warn_once(path, f"ignoring the damaged record {path} ({error}); delete it, or tune its problem again")
        return None


def _read(path: Path) -> Winner:
    with path.open("rb") as file:
        return parse_record(file.read(_MAX_RECORD_BYTES))


def is_newer(path: Path) -> bool:
    """Whether a later release wrote this record."""
    with suppress(OSError, ArgumentError):
        try:
            _read(path)
        except NewerFormatError:
            return True
    return False


@lru_cache(maxsize=8)
def _listing(store: Winners, device: str, state: object) -> dict[str, Winner]:
    return {winner.problem: winner for winner in store.all() if winner.device == device}


@cache
def shipped(architecture: str) -> Mapping[str, Winner]:
    """The winners that come with kgen, by problem. Where several devices have one, the fastest device's counts."""
    file = resources.files("kgen.cache") / f"{architecture}.json"
    found = map(from_fields, parse_bundle(file.read_bytes()) if file.is_file() else [])
    return {winner.problem: winner for winner in sorted(found, key=lambda winner: -winner.seconds)}


winners = Winners()
