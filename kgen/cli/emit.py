"""`kgen emit`"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kgen.autotune.choice import Choice, choose
from kgen.autotune.records import Winner, from_fields
from kgen.cli.cache import records_in
from kgen.cli.options import Json, Pinned, TargetOptions
from kgen.cli.output import note, print_json
from kgen.cli.plans import plan_record
from kgen.cli.selection import Selection
from kgen.errors import ArgumentError, ConfigError, unknown
from kgen.export.library import write_library
from kgen.export.routine import Routine, routine_of
from kgen.ir.index import NotLiteralError
from kgen.ir.op import Op
from kgen.ir.plan import Plan
from kgen.ir.target import Target
from kgen.problems.dynamic import with_dynamic
from kgen.schedules.planner import planner

_DYNAMIC = "Leave this key's first size until run time, up to the problem's own: m, or x,dy for one shared size."
_CONSTANT = "With --host: an input that is given and packed once, such as w, or NAME.w for one plan's."


@dataclass(frozen=True)
class HostOptions:
    host: Annotated[str | None, Option(metavar="c", help="Also write C host code and a manifest. Needs -o.")] = None
    prefix: Annotated[str | None, Option(help="With --host: starts each C name and file name. Default: kgen.")] = None
    name: Annotated[list[str] | None, Option(help="With --host: once per problem, in order. Default: its op.")] = None
    constant: Annotated[list[str] | None, Option(help=_CONSTANT)] = None

    def check(self, folder: Path | None) -> None:
        if self.host is None:
            if self.prefix or self.name or self.constant:
                raise ArgumentError("--prefix, --name and --constant apply only to --host c")
        elif self.host.lower() != "c":
            raise ArgumentError(f"{unknown('host', self.host, ['c'])}, which also compiles as C++")
        elif folder is None:
            raise ArgumentError("--host c writes several files; give their folder with -o")

    def routines(self, ops: Sequence[Op], plans: Sequence[Plan]) -> list[Routine]:
        names, wanted = self.name or list(_numbered(ops)), self.constant or []
        if len(names) != len(ops):
            raise ArgumentError(f"there are {len(ops)} distinct problems; give --name that often, or not at all")
        keys = [
            {spelt: key for key in op.tensors for spelt in (key, f"{name}.{key}")}
            for name, op in zip(names, ops, strict=True)
        ]
        known = dict.fromkeys(spelt for own in keys for spelt in own)
        if strange := [spelt for spelt in wanted if spelt not in known]:
            raise ArgumentError(f"--constant: {unknown('tensor', strange[0], known)}")
        constants = ([own[spelt] for spelt in wanted if spelt in own] for own in keys)
        return list(map(routine_of, names, ops, plans, constants))


def emit(
    selection: Selection,
    where: TargetOptions,
    host: HostOptions,
    config: Pinned = None,
    folder: Annotated[Path | None, Option("--output", "-o", help="Write one file per problem to this folder.")] = None,
    dynamic: Annotated[list[str] | None, Option(metavar="KEY", help=_DYNAMIC)] = None,
    winners: Annotated[Path | None, Option(help="Prefer the winners in this file from 'kgen cache export'.")] = None,
    as_json: Json = False,
) -> None:
    """Print each problem's OpenCL C and launch sizes, for its winner if it has one."""
    host.check(folder)
    target, identity = where.resolve()
    exported = _exported(winners, target, identity) if winners else {}
    given = [op for op, _ in selection.entries(target)]
    ops, plans, records = with_dynamic(given, dynamic or [], note), [], list[dict[str, Any]]()
    for op, literal in zip(ops, given, strict=True):
        try:
            choice = _from_export(op, literal, target, exported) if winners and not config else None
            choice = choice or _from_cache(op, literal, target, identity, config)
            plans.append(plan := planner(op, target).plan(choice.config))
        except NotLiteralError:
            raise ArgumentError(f"'{op}' can't take that extent at run time; give it as a number") from None
        records.append({**plan_record(plan, choice.origin), "source": plan.source.rstrip() + "\n"})
    if folder and host.host:
        prefix = "kgen" if host.prefix is None else host.prefix
        paths = write_library(folder, prefix, host.routines(ops, plans), target)
        if as_json:
            print_json(json.loads((folder / f"{prefix}.json").read_bytes()))
        else:
            print(*paths, sep="\n")
        return
    if folder:
        for record in records:
            record["file"] = str(_save(folder, record["problem"], record["source"]))
    if as_json:
        print_json(records)
    else:
        print("\n".join(record["file" if folder else "source"] for record in records).rstrip())


def _numbered(ops: Sequence[Op]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for op in ops:
        seen[op.name] += 1
        yield op.name if seen[op.name] == 1 else f"{op.name}_{seen[op.name]}"


def _exported(file: Path, target: Target, identity: str | None) -> dict[str, Winner]:
    """The device's winners by problem. A named target takes the file's one device of its architecture."""
    found = list(map(from_fields, records_in(file)))
    devices = sorted({winner.device for winner in found})
    fitting = [d for d in devices if (d == identity if identity else d.endswith(f" / {target.architecture}"))]
    if len(fitting) != 1:
        raise ArgumentError(
            f"{file} must hold winners of one device that is '{identity or target.architecture}', but has those of "
            f"{devices}; give --target that device's output of 'kgen devices --json'"
        )
    return {winner.problem: winner for winner in found if winner.device == fitting[0]}


def _from_export(op: Op, literal: Op, target: Target, exported: Mapping[str, Winner]) -> Choice | None:
    if not (winner := exported.get(op.text) or exported.get(literal.text)):
        note(f"the exported cache has no winner for '{op}'")
        return None
    try:
        return Choice(planner(op, target).complete(winner.config), "winner", winner)
    except ConfigError as error:
        note(f"ignoring an exported winner: {error}")
        return None


def _from_cache(op: Op, literal: Op, target: Target, identity: str | None, config: str | None) -> Choice:
    """A problem that was tuned with numbers keeps its winner under --dynamic."""
    own = choose(op, target, identity, config)
    if op is not literal and own.origin not in ("pinned", "winner"):
        with suppress(ConfigError):
            if (tuned := choose(literal, target, identity)).origin in ("winner", "shipped"):
                return replace(tuned, config=planner(op, target).complete(tuned.config))
    return own


def _save(folder: Path, problem: str, source: str) -> Path:
    """The name depends on the contents, so no other problem's or config's file is overwritten."""
    path = folder / f"{problem.split()[0]}_{hashlib.sha256(source.encode()).hexdigest()[:10]}.cl"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(source, encoding="utf-8")
    except OSError as error:
        raise ArgumentError(f"can't write {path}: {error.strerror}; give -o a writable folder") from None
    return path
