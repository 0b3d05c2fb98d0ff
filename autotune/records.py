"""Winners as JSON: one record in a file of the cache, or many in a bundle. Whatever is read is checked."""

import json
import re
import reprlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from kgen.errors import ArgumentError
from kgen.ir.config import Config
from kgen.storage import FORMAT

_MAX_SETTINGS = 700  # keeps a record within the size that the store reads


class NewerFormatError(ArgumentError):
    """A later release wrote it."""


@dataclass(frozen=True)
class Winner:
    problem: str
    device: str
    config: Config
    seconds: float
    default_seconds: float
    checked: str = ""  # the fingerprint of the source and driver that passed the check, if it ran here


def _matches(pattern: str, value: object) -> bool:
    return isinstance(value, str) and value.isprintable() and bool(re.fullmatch(pattern, value, re.ASCII))


def _is_config(value: object) -> bool:
    return (
        isinstance(value, dict)
        and all(
            _matches(r"(s\d{1,3}\.)?\w{1,32}", key)
            and type(setting) in (int, str)
            and _matches(r"\w{1,32}", str(setting))
            for key, setting in value.items()
        )
        and len(value) <= _MAX_SETTINGS
    )


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and 1e-12 < value < 1e9


_FIELDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "problem": (lambda value: _matches(r"[ -~]{1,4096}", value), "one line of problem text"),
    "device": (lambda value: _matches(r".{1,512}", value), "one line that names a device"),
    "config": (_is_config, "an object of whole numbers and names"),
    "seconds": (_is_time, "a positive number of seconds"),
    "default_seconds": (_is_time, "a positive number of seconds"),
}


def from_fields(record: object) -> Winner:
    """A winner that has yet to be checked on this device."""
    if not isinstance(record, dict):
        raise ArgumentError(f"a record must be an object, not {reprlib.repr(record)}")
    for name, (is_valid, form) in _FIELDS.items():
        if not is_valid(record.get(name)):
            raise ArgumentError(f"{name} must be {form}, not {reprlib.repr(record.get(name))}")
    config = Config(record["config"])
    return Winner(record["problem"], record["device"], config, record["seconds"], record["default_seconds"])


def to_fields(winner: Winner) -> dict[str, Any]:
    """What holds on any machine with this device."""
    return {name: getattr(winner, name) for name in _FIELDS} | {"config": dict(winner.config)}


def parse_record(content: bytes) -> Winner:
    record = _versioned(content)
    return replace(from_fields(record), checked=str(record.get("checked", "")))


def spell_record(winner: Winner) -> bytes:
    return f"{json.dumps({'format': FORMAT, **to_fields(winner), 'checked': winner.checked}, indent=2)}\n".encode()


def parse_bundle(content: bytes) -> list[object]:
    """Its records, each of which is for `from_fields`."""
    records = _versioned(content).get("winners")
    if not isinstance(records, list):
        raise ArgumentError("it has no list of winners")
    return records


def spell_bundle(winners: Iterable[Winner]) -> bytes:
    """A line for each winner, in a fixed order, so that two bundles are easy to compare."""
    ordered = sorted(winners, key=lambda winner: (winner.device, winner.problem))
    lines = ",".join(f"\n  {json.dumps(to_fields(winner))}" for winner in ordered)
    return f'{{"format": {FORMAT}, "winners": [{lines}\n]}}\n'.encode()


def _versioned(content: bytes) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"it is not JSON: {error}") from None
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ArgumentError("it has no format number")
    if version > FORMAT:
        raise NewerFormatError(f"it has format {version}, but this kgen reads up to {FORMAT}; upgrade kgen to use it")
    return dict(document)
