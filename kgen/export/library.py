"""The files of an export: a header, its source, the kernels and a manifest."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from kgen.codegen.environment import render
from kgen.errors import ArgumentError
from kgen.export import sizes, spelling
from kgen.export.manifest import describe, describe_port
from kgen.export.needs import needs_of
from kgen.export.routine import Routine, require_identifier
from kgen.ir.target import Target
from kgen.storage import replace_file

MARK = "Written by kgen, which overwrites any change."


def library_files(prefix: str, routines: Sequence[Routine], target: Target) -> dict[str, str]:
    require_identifier("prefix", prefix)
    names = [routine.name.lower() for routine in routines]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ArgumentError(f"two plans are named {repeated[0]}; give each its own name")
    kernels: dict[str, str] = {}
    for routine in routines:
        for number, plan in enumerate(routine.plans, 1):
            kernels.setdefault(plan.source, f"{prefix}_{routine.name}{f'.{number}' * (len(routine.plans) > 1)}.cl")
    manifest = {
        "note": MARK,
        "format": 1,
        "prefix": prefix,
        "target": target.name,
        "plans": [describe(routine, kernels) for routine in routines],
    }
    context = {"mark": MARK, "prefix": prefix, "routines": routines, "target": target, "c": spelling, "sizes": sizes}
    return {
        f"{prefix}.h": render("host.h.j2", **context, describe_port=describe_port),
        f"{prefix}.c": render("host.c.j2", **context, describe_port=describe_port, needs_of=needs_of),
        f"{prefix}.json": json.dumps(manifest, indent=2),
        **{name: f"// {MARK}\n{source}" for source, name in kernels.items()},
    }


def write_library(folder: Path, prefix: str, routines: Sequence[Routine], target: Target) -> list[Path]:
    return write_files(folder, library_files(prefix, routines, target))


def write_files(folder: Path, texts: Mapping[str, str]) -> list[Path]:
    """It replaces an earlier export's files, and writes nothing if another file is in the way."""
    files = {folder / name: text.rstrip() + "\n" for name, text in texts.items()}
    try:
        if foreign := [path for path in files if path.exists() and MARK.encode() not in path.read_bytes()[:100]]:
            raise ArgumentError(f"{foreign[0]} exists and is not kgen's; move it, or choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            replace_file(path, text.encode())
    except OSError as error:
        raise ArgumentError(f"can't write to {folder}: {error.strerror}; choose a writable folder") from None
    return list(files)
