"""`kgen emit`"""

import hashlib
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kgen.cli.options import Json, Pinned, TargetOptions
from kgen.cli.output import print_json
from kgen.cli.plans import plan_record
from kgen.cli.selection import Selection
from kgen.errors import ArgumentError


def emit(
    selection: Selection,
    where: TargetOptions,
    config: Pinned = None,
    folder: Annotated[Path | None, Option("--output", "-o", help="Write one file per problem to this folder.")] = None,
    as_json: Json = False,
) -> None:
    """Print each problem's OpenCL C and launch sizes, for its winner if it has one."""
    from kgen.autotune.choice import choose
    from kgen.schedules.planner import planner

    target, identity = where.resolve()
    records: list[dict[str, Any]] = []
    for op, _ in selection.entries(target):
        choice = choose(op, target, identity, config)
        plan = planner(op, target).plan(choice.config)
        records.append({**plan_record(plan, choice.origin), "source": plan.source.rstrip() + "\n"})
    if folder:
        for record in records:
            record["file"] = str(_save(folder, record["problem"], record["source"]))
    if as_json:
        print_json(records)
    else:
        print("\n".join(record["file" if folder else "source"] for record in records).rstrip())


def _save(folder: Path, problem: str, source: str) -> Path:
    """The name depends on the contents, so no other problem's or config's file is overwritten."""
    path = folder / f"{problem.split()[0]}_{hashlib.sha256(source.encode()).hexdigest()[:10]}.cl"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(source, encoding="utf-8")
    except OSError as error:
        raise ArgumentError(f"can't write {path}: {error.strerror}; give -o a writable folder") from None
    return path
