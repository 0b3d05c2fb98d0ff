"""`kgen tune`"""

import math
import re
import time
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kgen.cli.options import DeviceOptions, Json
from kgen.cli.output import duration, print_json, print_table, rate, ratio
from kgen.cli.run import Record, Run, label
from kgen.cli.selection import Selection
from kgen.errors import ArgumentError
from kgen.ir.op import Op

if TYPE_CHECKING:
    from kgen.autotune.search import Report
    from kgen.autotune.winners import Winner

_REASON_LENGTH = 160


def tune(
    selection: Selection,
    where: DeviceOptions,
    budget: Annotated[
        float | None, Option(help="Seconds for the whole run. Every problem still gets one checked config.")
    ] = None,
    candidates: Annotated[int | None, Option(min=1, help="The most configs to try per problem.")] = None,
    retune: Annotated[bool, Option("--retune", help="Search again for problems that have a winner.")] = False,
    as_json: Json = False,
) -> None:
    """Find each problem's fastest config on a device, and store it for later calls."""
    from kgen.autotune import search
    from kgen.autotune.choice import choose
    from kgen.cli.ahead import worked_ahead
    from kgen.verify.trial import make_cases

    if budget is not None and not budget >= 0:
        raise ArgumentError(f"--budget {budget} must be a number of seconds, 0 or more")
    deadline, candidates = time.monotonic() + (math.inf if budget is None else budget), candidates or search.CANDIDATES
    stream = where.stream()
    device = stream.device
    entries = selection.entries(device.target)
    stored = {op: None if retune else choose(op, device.target, device.identity).winner for op, _ in entries}
    pending = [op for op, winner in stored.items() if not winner]
    upcoming, left = worked_ahead(make_cases, pending, stream), len(pending)
    run = Run("tuning", len(entries))
    with run.interruptible():
        for entry in entries:
            with run.problem(entry) as record:
                if winner := stored[entry.op]:
                    record |= _winner_record(entry.op, winner) | {"searched": False}
                    continue
                sharing, left = left, left - 1
                cases = next(upcoming)()
                share = max(deadline - time.monotonic(), 0) / sharing
                advance = partial(run.bar.advance, 1 / candidates)
                report = search.tune(entry.op, stream, share, candidates, advance, cases)
                record |= _winner_record(entry.op, report.winner) | _search_record(report)
    total = {key: _total(run.records, key) for key in ("default_seconds", "seconds")}
    if as_json:
        print_json({"device": device.identity, "problems": run.records, "total": total})
    else:
        print(f"Tuned on {device}")
        _print_results(run.records, total)
    run.exit()


def _winner_record(op: Op, winner: "Winner") -> Record:
    times = {"default_seconds": winner.default_seconds, "seconds": winner.seconds}
    return {"config": str(winner.config), **times, "flops": op.flops}


def _search_record(report: "Report") -> Record:
    return {
        "searched": True,
        "times": {str(config): report.times[config] for config in sorted(report.times, key=report.times.__getitem__)},
        "failures": {str(config): reason for config, reason in report.failures.items()},
    }


def _total(records: list[Record], key: str) -> float:
    return float(sum(record["repeat"] * record.get(key, 0) for record in records))


def _print_results(records: list[Record], total: dict[str, float]) -> None:
    footer = [["Total", *_times(total)]] if len(records) > 1 and total["seconds"] else []
    headers = ("Problem", ">Default", ">Tuned", ">Gain", ">GFLOP/s", "Search", "Config")
    print_table(headers, map(_row, records), footer)
    reasons = Counter(_reason(text) for record in records for text in record.get("failures", {}).values())
    if reasons:
        print("\nCandidates that failed (--json has each in full):")
        print("\n".join(f"{count:5}  {reason}" for reason, count in reasons.most_common()))
    if any(record.get("searched") is False for record in records):
        print("\nA stored winner is not searched again, and shows its times from then. --retune searches again.")


def _row(record: Record) -> list[str]:
    if "error" in record:
        return [label(record), "-", "-", "-", "-", "failed"]
    search = "stored winner"
    if record["searched"]:
        failed = len(record["failures"])
        search = f"{len(record['times']) + failed} tried" + (f", {failed} failed" if failed else "")
    return [label(record), *_times(record), rate(record["flops"], record["seconds"]), search, record["config"]]


def _times(record: Record) -> list[str]:
    default, tuned = record["default_seconds"], record["seconds"]
    return [duration(default), duration(tuned), ratio(default, tuned)]


def _reason(failure: str) -> str:
    """A failure's first line without its problem, config and numbers, so that like ones are counted together."""
    line = re.sub(r"'[^']*=[^']*'", "...", failure.partition("\n")[0])
    return re.sub(r"(?<=\s)\d+(?=[\s,])", "N", line).rstrip(":")[:_REASON_LENGTH]
