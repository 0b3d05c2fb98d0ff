"""The output of `kgen devices --json`, read back as a target."""

import json
import os
import reprlib
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from kgen.errors import ArgumentError, unknown
from kgen.ir.target import HOPPER_LOCAL_BYTES, TARGETS, Target, named_target

_MAX_BYTES = 1 << 20
_RANGES = {
    "compute_units": (1, 1 << 16),
    "max_group_size": (1, 1 << 20),
    "local_bytes": (0, 1 << 40),
    "vector_width": (4, 16),
    "wgmma_local_bytes": (0, HOPPER_LOCAL_BYTES),
}
_TEXTS = ("name", "identity")
_REMARKS = ("number", "default", "platform", "driver", "architecture", "memory_bytes", "max_buffer_bytes")


def find_target(given: str) -> tuple[Target, str | None]:
    """A named target or a file's, and the identity under which its winners are stored if it is a real device."""
    is_file = given.lower() not in TARGETS and (os.path.isfile(given) or not given.isalnum())
    return _read(Path(given)) if is_file else (named_target(given), None)


def _read(path: Path) -> tuple[Target, str | None]:
    """The file's only device, or its default one."""
    try:
        record = _chosen(_parsed(path))
        own = {field.name: field.default for field in fields(Target)}
        if strange := [key for key in record if key not in (*own, *_TEXTS, *_REMARKS)]:
            raise ArgumentError(unknown("field", strange[0], [*own, "identity"]))
        if missing := [key for key, default in own.items() if default is MISSING and key not in record]:
            raise ArgumentError(f"{missing[0]} is missing; 'kgen devices --json' writes every field")
        for key in record.keys() - _REMARKS:
            _check(key, record[key])
        target = Target(**{key: value for key, value in record.items() if key in own})
        if target.vector_width.bit_count() != 1:
            raise ArgumentError(f"vector_width must be 4, 8 or 16, not {target.vector_width}")
        if (target.wgmma_local_bytes and not target.ptx) or (target.ptx and target.is_cpu):
            raise ArgumentError("wgmma_local_bytes needs ptx, and ptx needs is_cpu to be false")
    except ArgumentError as error:
        raise ArgumentError(f"can't use {path} as a target: {error}") from None
    return target, record.get("identity")


def _parsed(path: Path) -> object:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) <= _MAX_BYTES:
            return json.loads(content)
    except OSError as error:
        raise ArgumentError(str(error.strerror)) from None
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"it is not JSON ({error}); write it with 'kgen devices --json'") from None
    raise ArgumentError(f"it is over the limit of {_MAX_BYTES} bytes")


def _chosen(document: object) -> dict[str, Any]:
    records: list[Any] = document if isinstance(document, list) else [document]
    if not records or not all(isinstance(record, dict) for record in records):
        raise ArgumentError("it must hold a device's object, or a list of them, as 'kgen devices --json' writes")
    chosen = records if len(records) == 1 else [record for record in records if record.get("default") is True]
    if len(chosen) != 1:
        raise ArgumentError('it lists several devices; mark exactly one with "default": true')
    return dict(chosen[0])


def _check(key: str, value: object) -> None:
    if key in _TEXTS:
        is_valid, form = isinstance(value, str) and value.isprintable() and 0 < len(value) <= 512, "one line of text"
    elif key in _RANGES:
        low, high = _RANGES[key]
        is_valid, form = type(value) is int and low <= value <= high, f"a whole number from {low} to {high}"
    else:
        is_valid, form = isinstance(value, bool), "true or false"
    if not is_valid:
        raise ArgumentError(f"{key} must be {form}, not {reprlib.repr(value)}")
