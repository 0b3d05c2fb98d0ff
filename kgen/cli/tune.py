"""`kgen tune`"""

import math
import re
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kgen.cli.options import DeviceOptions, Json, RunnerCommand
from kgen.cli.output import complain, duration, print_json, print_table, rate, ratio
from kgen.cli.run import Record, Run, label, record_of
from kgen.cli.selection import Selection
from kgen.errors import ArgumentError, Error
from kgen.ir.op import Op
from kgen.ir.target import Target

if TYPE_CHECKING:
    from kgen.autotune.search import Report
    from kgen.autotune.winners import Winner

_REASON_LENGTH = 160


def tune(
    selection: Selection,
    where: DeviceOptions,
    budget: Annotated[
        float | None, Option(help="Seconds for the whole run. They go to the problems with the most to gain.")
    ] = None,
    candidates: Annotated[int | None, Option(min=1, help="The most configs to try per problem.")] = None,
    retune: Annotated[bool, Option("--retune", help="Search again for problems that have a winner.")] = False,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler that has one worker for each device.")
    ] = None,
    runner: RunnerCommand = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Draw each search, and each problem on the device's roofline.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find each problem's fastest config on a device, and store it for later calls."""
    if budget is not None and not budget >= 0:
        raise ArgumentError(f"--budget {budget} must be a number of seconds, 0 or more")
    if cluster is not None and where.no_ptx:
        raise ArgumentError("--no-ptx doesn't reach a cluster; start its workers with KGEN_PTX=0")
    if cluster is not None and runner is not None:
        raise ArgumentError("--cluster and --runner both say where to tune; keep one")
    deadline = time.monotonic() + (math.inf if budget is None else budget)
    from kgen.autotune.cluster import ANY_DRIVER, Cluster
    from kgen.autotune.local import LocalRunner
    from kgen.autotune.remote import RemoteRunner
    from kgen.autotune.search import CANDIDATES
    from kgen.autotune.suite import tune_suite
    from kgen.cli.report import require_writable, write_report

    if report:
        require_writable(report)
    candidates = candidates or CANDIDATES
    site: Cluster | LocalRunner | RemoteRunner
    if cluster is not None:
        site = Cluster(cluster, where.device)
    else:
        site = LocalRunner(where.stream().device) if runner is None else where.remote(runner)
    with site:
        if not isinstance(site, Cluster):
            sheets = {site.identity: _Sheet(selection, site.target, site.identity, site.driver, retune, deadline)}
        else:
            sheets = {
                name: _Sheet(selection, t, name, ANY_DRIVER, retune, deadline) for name, t in site.targets.items()
            }
        agendas = {identity: sheet.agenda for identity, sheet in sheets.items()}
        run = Run("tuning", sum(len(agenda.waiting) for agenda in agendas.values()))
        if not isinstance(site, Cluster):
            advance = partial(run.bar.advance, 1 / candidates)
            outcomes = tune_suite(agendas[site.identity], site, candidates, run.bar.announce, advance)
        else:
            outcomes = site.tune(agendas, candidates, run.bar.begin)
        with run.interruptible():
            for identity, op, outcome in outcomes:
                record = sheets[identity].records[op]
                if isinstance(outcome, Error):
                    complain(outcome)
                    run.fail(outcome)
                    record["error"] = str(outcome)
                else:
                    record |= _winner_record(op, outcome.winner) | _search_record(outcome)
    results = [sheet.result() for sheet in sheets.values()]
    if as_json:
        print_json(results[0] if cluster is None else {"devices": results})
    else:
        for number, result in enumerate(results):
            print("\n" * bool(number) + f"Tuned on {result['device']}")
            _print_results(result["problems"], result["total"])
    if report:
        write_report(report, results, where.stream() if isinstance(site, LocalRunner) else None)
    run.exit()


class _Sheet:
    """One device model's record of each problem, and the agenda of those that need a search."""

    def __init__(
        self, selection: Selection, target: Target, identity: str, driver: str, retune: bool, deadline: float
    ) -> None:
        from kgen.autotune.agenda import Agenda, promise
        from kgen.autotune.choice import choose
        from kgen.autotune.journal import Journal

        self.identity, self.records, promises = identity, dict[Op, Record](), {}
        for entry in selection.entries(target):
            op, choice = entry.op, choose(entry.op, target, identity)
            self.records[op] = record_of(entry)
            if choice.winner:
                self.records[op] |= _winner_record(op, choice.winner) | {"searched": False}
            if retune or not choice.winner or Journal(op.text, identity, driver).is_unfinished:
                promises[op] = promise(op, entry.repeat, choice.origin in ("winner", "shipped"))
        self.agenda = Agenda(promises, deadline)

    def result(self) -> Record:
        records = list(self.records.values())
        total = {key: _total(records, key) for key in ("default_seconds", "seconds")}
        return {"device": self.identity, "problems": records, "total": total}


def _winner_record(op: Op, winner: "Winner") -> Record:
    times = {"default_seconds": winner.default_seconds, "seconds": winner.seconds}
    return {"config": str(winner.config), **times, "flops": op.flops}


def _search_record(report: "Report") -> Record:
    return {"searched": True, "candidates": [{**vars(a), "config": str(a.config)} for a in report.attempts]}


def _failures(record: Record) -> list[str]:
    return [candidate["failure"] for candidate in record.get("candidates", ()) if candidate["failure"]]


def _total(records: list[Record], key: str) -> float:
    return float(sum(record["repeat"] * record.get(key, 0) for record in records))


def _print_results(records: list[Record], total: dict[str, float]) -> None:
    footer = [["Total", *_times(total)]] if len(records) > 1 and total["seconds"] else []
    headers = ("Problem", ">Default", ">Tuned", ">Gain", ">GFLOP/s", "Search", "Config")
    print_table(headers, map(_row, records), footer)
    reasons = Counter(_reason(text) for record in records for text in _failures(record))
    if reasons:
        print("\nCandidates that failed (--json has each in full):")
        print("\n".join(f"{count:5}  {reason}" for reason, count in reasons.most_common()))
    if any(record.get("searched") is False for record in records):
        print("\nA stored winner is not searched again, and shows its times from then. --retune searches again.")
    if any("seconds" not in record and "error" not in record for record in records):
        print("\nRun the command again to go on with the problems that were not reached.")


def _row(record: Record) -> list[str]:
    if "error" in record:
        return [label(record), "-", "-", "-", "-", "failed"]
    if "seconds" not in record:
        return [label(record), "-", "-", "-", "-", "not reached"]
    search = "stored winner"
    if record["searched"]:
        failed = len(_failures(record))
        search = f"{len(record['candidates'])} tried" + (f", {failed} failed" if failed else "")
    return [label(record), *_times(record), rate(record["flops"], record["seconds"]), search, record["config"]]


def _times(record: Record) -> list[str]:
    default, tuned = record["default_seconds"], record["seconds"]
    return [duration(default), duration(tuned), ratio(default, tuned)]


def _reason(failure: str) -> str:
    """A failure's first line without its problem, config and numbers, so that like ones are counted together."""
    line = re.sub(r"'[^']*=[^']*'", "...", failure.partition("\n")[0])
    return re.sub(r"(?<=\s)\d+(?=[\s,])", "N", line).rstrip(":")[:_REASON_LENGTH]
