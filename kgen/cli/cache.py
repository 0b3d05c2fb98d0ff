"""`kgen cache list | export | import | clear`"""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich import filesize
from typer import Argument, Option

from kgen.autotune import housekeeping
from kgen.autotune.records import NewerFormatError, Winner, from_fields, parse_bundle, spell_bundle, to_fields
from kgen.autotune.winners import is_newer, winners
from kgen.cli.options import Json
from kgen.cli.output import complain, duration, note, print_json, print_table, ratio
from kgen.errors import ArgumentError, Error
from kgen.ir.op import Op
from kgen.problems.text import parse_problem
from kgen.schedules.planner import planner
from kgen.storage import Section, cache_folder, replace_file, statuses

cache = typer.Typer(help="List, export, import or clear what tuning has stored.", no_args_is_help=True)
_MAX_BUNDLE_BYTES = 64 << 20
_REFUSALS_SHOWN = 10
_OUTCOMES = {"kept": "no faster than the stored one"}
Only = Annotated[
    str, Option("--device", help="Only devices with this in their name, such as H200 or hopper.", show_default=False)
]


@cache.command("list")
def list_winners(only: Only = "", as_json: Json = False) -> None:
    """Show the stored winners, and what else the cache folder holds."""
    found, usage = _selected(only), _usage(housekeeping.own_files())
    if as_json:
        print_json({"folder": str(cache_folder()), "winners": list(map(to_fields, found)), "usage": usage})
        return
    for device in dict.fromkeys(winner.device for winner in found):
        print(device)
        print_table(("Problem", ">Time", ">Gain", "Config"), (_row(w) for w in found if w.device == device))
        print()
    print(f"{cache_folder()} holds {_described(usage)}")


@cache.command("export")
def export_winners(
    file: Annotated[Path, Argument(help="A new file, or an earlier export to replace.")],
    only: Only = "",
    as_json: Json = False,
) -> None:
    """Write the stored winners to one file, for 'kgen cache import' on other machines."""
    if not (found := _selected(only)):
        fix = "'kgen cache list' shows the devices" if only else "run 'kgen tune' first, or set KGEN_CACHE_DIR"
        raise ArgumentError(f"{cache_folder()} holds no winners{f' for {only!r}' if only else ''}; {fix}")
    try:
        if file.exists() and not (file.is_file() and _is_replaceable(file)):
            raise ArgumentError(f"{file} exists and is not an export of this kgen's format; delete it, or name another")
        replace_file(Path(os.path.realpath(file)), spell_bundle(found))
    except OSError as error:
        raise ArgumentError(f"can't write {file}: {error.strerror}") from None
    _report({"exported": len(found)}, as_json)


@cache.command("import")
def import_winners(
    file: Annotated[Path, Argument(help="A file from 'kgen cache export'.")], as_json: Json = False
) -> None:
    """Add a file's winners, keeping the faster wherever one is stored. Each is checked before its first use."""
    counts = {"imported": 0, "kept": 0, "refused": 0}
    for number, record in enumerate(records_in(file), 1):
        try:
            winner = _importable(record)
        except Error as error:
            counts["refused"] += 1
            if counts["refused"] <= _REFUSALS_SHOWN:
                complain(f"{file}: winner {number}: {error}")
            continue
        is_faster = winners.is_beaten_by(winner)
        if is_faster and not winners.save(winner):
            raise ArgumentError(f"the import stopped at winner {number}, which can't be written to {cache_folder()}")
        counts["imported" if is_faster else "kept"] += 1
    _report(counts, as_json)
    if counts["refused"]:
        raise typer.Exit(1)


@cache.command("clear")
def clear(yes: Annotated[bool, Option("--yes", "-y", help="Don't ask first.")] = False, as_json: Json = False) -> None:
    """Delete the winners and all else that kgen wrote to the cache folder. Other files there stay."""
    _selected("")  # says what a later release wrote
    files = housekeeping.own_files()
    usage = _usage(files)
    if any(files.values()) and not yes:
        if not sys.stdin.isatty():
            raise ArgumentError(f"this would delete {_described(usage)} from {cache_folder()}; add --yes to do so")
        typer.confirm(f"Delete {_described(usage)} from {cache_folder()}?", abort=True, err=True)
    housekeeping.delete(files)
    if as_json:
        print_json({"folder": str(cache_folder()), "deleted": usage})
    else:
        print(f"Deleted {_described(usage)} from {cache_folder()}")


def _selected(only: str) -> list[Winner]:
    for folder in housekeeping.newer_folders():
        note(f"leaving {folder} alone: a later release wrote it; upgrade kgen to use it")
    return [winner for winner in winners.all() if only.strip().lower() in winner.device.lower()]


def _row(winner: Winner) -> list[str]:
    return [winner.problem, duration(winner.seconds), ratio(winner.default_seconds, winner.seconds), str(winner.config)]


def _usage(files: dict[Section, list[Path]]) -> dict[str, dict[str, int]]:
    sizes = {section.name: [status.st_size for _, status in statuses(paths)] for section, paths in files.items()}
    return {name: {"files": len(found), "bytes": sum(found)} for name, found in sizes.items()}


def _described(usage: dict[str, dict[str, int]]) -> str:
    counts = ", ".join(f"{name}: {used['files']}" for name, used in usage.items() if used["files"])
    total = sum(used["bytes"] for used in usage.values())
    return f"{filesize.decimal(total)} ({counts})" if counts else "nothing"


def _report(counts: dict[str, int], as_json: bool) -> None:
    if as_json:
        print_json(counts)
    else:
        print("Winners", ", ".join(f"{_OUTCOMES.get(name, name)}: {count}" for name, count in counts.items()))


def records_in(file: Path) -> list[object]:
    try:
        with file.open("rb") as stream:
            content = stream.read(_MAX_BUNDLE_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"can't read {file}: {error.strerror}") from None
    if len(content) > _MAX_BUNDLE_BYTES:
        raise ArgumentError(f"{file} is over the limit of {_MAX_BUNDLE_BYTES} bytes; export one --device at a time")
    try:
        return parse_bundle(content)
    except NewerFormatError as error:
        raise ArgumentError(f"can't import {file}: {error}") from None
    except ArgumentError as error:
        raise ArgumentError(f"can't import {file}: {error}; give a file from 'kgen cache export'") from None


def _is_replaceable(file: Path) -> bool:
    try:
        records_in(file)
    except ArgumentError:
        return not file.stat().st_size
    return True


def _importable(record: object) -> Winner:
    """The winner under this release's spelling of its problem."""
    winner = from_fields(record)
    op = parse_problem(winner.problem)
    winner = replace(winner, problem=op.text)
    if is_newer(path := winners.path(winner.problem, winner.device)):
        raise ArgumentError(f"leaving {path} alone: a later release wrote it")
    if winners.is_beaten_by(winner):
        _require_legal(winner, op)
    return winner


def _require_legal(winner: Winner, op: Op) -> None:
    """One that can't run here must neither replace a winner that works, nor keep a slower one out."""
    from kgen.runtime.device import devices

    for device in devices():
        # The name comes first, as the identity opens the device, and an unrelated one may be broken.
        if winner.device.startswith(f"{device.platform} / {device.name}") and device.identity == winner.device:
            planner(op, device.target).complete(winner.config)
