"""The winners that tuning found: one small JSON record per problem and device."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cache
from importlib import resources
from pathlib import Path

from kgen.errors import ConfigError
from kgen.ir.config import Config
from kgen.storage import cache_folder, publish, warn_once

FORMAT = 1
_MAX_RECORD_BYTES = 1 << 16


@dataclass(frozen=True)
class Winner:
    problem: str
    device: str
    config: Config
    seconds: float
    default_seconds: float
    checked: str  # the fingerprint of the source and driver that passed the check


class Winners:
    """The user's store. Winners that can't be written last as long as the process."""

    def __init__(self) -> None:
        self.changes = 0  # lets a caller see that what it remembered may be stale
        self._unsaved: dict[Path, Winner] = {}

    def load(self, problem: str, device: str) -> Winner | None:
        path = self.path(problem, device)
        if path in self._unsaved:
            return self._unsaved[path]
        try:
            with path.open("rb") as file:
                return _parse(file.read(_MAX_RECORD_BYTES), problem, device)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, TypeError, KeyError, RecursionError, ConfigError) as error:
            warn_once(path, f"ignoring the damaged record {path} ({error}); tune '{problem}' again to replace it")
            return None

    def save(self, winner: Winner) -> None:
        record = {"format": FORMAT, **asdict(winner), "config": dict(winner.config)}
        path = self.path(winner.problem, winner.device)
        self._unsaved.pop(path, None)
        if not publish(path, f"{json.dumps(record, indent=2)}\n".encode()):
            self._unsaved[path] = winner
        self.changes += 1

    @staticmethod
    def path(problem: str, device: str) -> Path:
        """Each format has its own folder, so releases that share a cache never overwrite each other's records."""
        name = hashlib.sha256(f"{device}\n{problem}".encode()).hexdigest()[:32]
        return cache_folder() / "winners" / f"v{FORMAT}" / f"{name}.json"


def _parse(content: bytes, problem: str, device: str) -> Winner:
    record = json.loads(content)
    if (record["format"], record["problem"], record["device"]) != (FORMAT, problem, device):
        raise ValueError("it is for another format, problem or device")
    seconds, default_seconds = float(record["seconds"]), float(record["default_seconds"])
    if not (seconds > 0 and default_seconds > 0):
        raise ValueError("its times are not positive")
    return Winner(problem, device, Config.of(record["config"]), seconds, default_seconds, str(record["checked"]))


@cache
def shipped(architecture: str) -> dict[str, str]:
    """The configs that come with kgen, by problem."""
    file = resources.files("kgen.cache") / f"{architecture}.json"
    return dict(json.loads(file.read_bytes())["winners"]) if file.is_file() else {}


winners = Winners()
