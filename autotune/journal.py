"""What a search has tried, kept on disk so that it can resume, and so that no known failure is run again."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kgen.errors import ConfigError
from kgen.ir.config import Config
from kgen.storage import SEARCHES, publish, warn_once

_MAX_BYTES = 1 << 24
_MAX_REASON_LENGTH = 2000


@dataclass(frozen=True)
class Attempt:
    """A candidate with either its time or the reason for its failure."""

    config: Config
    source: str  # its fingerprint
    elapsed: float  # seconds into the search
    seconds: float | None = None
    failure: str | None = None


class Journal:
    """One problem's, on one device and driver. Once a search has ended, only its failures are kept."""

    def __init__(self, problem: str, device: str, driver: str) -> None:
        self.path = SEARCHES.path(device, driver, problem)
        self.attempts: dict[str, Attempt] = {}
        try:
            with self.path.open("rb") as file:
                self.attempts = {a.source: a for a in map(_parse, json.loads(file.read(_MAX_BYTES))["attempts"])}
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError, ConfigError) as error:
            warn_once(self.path, f"ignoring the damaged record {self.path} ({error})")

    @property
    def is_unfinished(self) -> bool:
        return any(attempt.seconds for attempt in self.attempts.values())

    def add(self, attempt: Attempt) -> None:
        self.attempts[attempt.source] = attempt
        self._write()

    def finish(self) -> None:
        self.attempts = {source: attempt for source, attempt in self.attempts.items() if attempt.failure}
        self._write()

    def _write(self) -> None:
        if self.attempts:
            publish(self.path, json.dumps({"attempts": list(map(_fields, self.attempts.values()))}).encode())
        else:
            with suppress(OSError):
                self.path.unlink()


def _fields(attempt: Attempt) -> dict[str, object]:
    failure = attempt.failure and attempt.failure[:_MAX_REASON_LENGTH]
    return {**vars(attempt), "config": str(attempt.config), "failure": failure}


def _parse(fields: dict[str, Any]) -> Attempt:
    known = Config.of(fields["config"]), str(fields["source"]), float(fields["elapsed"])
    if fields["failure"]:
        return Attempt(*known, failure=str(fields["failure"]))
    if not 0 < (seconds := float(fields["seconds"])) < math.inf:
        raise ValueError("a time is not positive")
    return Attempt(*known, seconds)
