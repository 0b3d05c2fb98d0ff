"""`kgen verify`"""

from functools import partial
from random import Random
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kgen.cli.options import DeviceOptions, Json, Pinned
from kgen.cli.output import complain, print_json, print_table
from kgen.cli.run import Record, Run
from kgen.cli.selection import Selection
from kgen.errors import ArgumentError, Error
from kgen.ir.config import Config
from kgen.ir.op import Op

if TYPE_CHECKING:
    from kgen.runtime.device import Device

_DRAWS_PER_SAMPLE = 8  # a small space has fewer distinct configs than were asked for


def verify(
    selection: Selection,
    where: DeviceOptions,
    config: Pinned = None,
    default: Annotated[bool, Option("--default", help="Check the untuned config, even if there is a winner.")] = False,
    sample: Annotated[
        int | None, Option(min=1, max=10_000, help="Check this many of all legal configs, drawn by --seed.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check results against the float64 reference, by default with the config that a call would use."""
    from kgen.cli.ahead import worked_ahead
    from kgen.runtime.executable import Executable
    from kgen.schedules.planner import planner
    from kgen.verify.trial import Trial, make_cases

    if sum(map(bool, (config, default, sample))) > 1:
        raise ArgumentError("--config, --default and --sample each say which configs to check; keep one")
    stream = where.stream()
    entries = selection.entries(stream.device.target)
    run = Run("checking", len(entries))
    with run.interruptible():
        upcoming = worked_ahead(partial(make_cases, seed=selection.seed), [entry.op for entry in entries], stream)
        for entry in entries:
            with run.problem(entry) as record:
                trial, checks = Trial(entry.op, stream, cases=next(upcoming)()), []
                configs = _configs(entry.op, stream.device, config, default, sample, selection.seed)
                for settings, origin in configs.items():
                    checks.append({"config": str(settings), "origin": origin, "passed": True})
                    try:
                        plan = planner(entry.op, stream.device.target).plan(settings)
                        trial.check(Executable(plan, stream, keep_binary=not sample))
                    except Error as error:
                        complain(error)
                        run.fail(error)
                        checks[-1] |= {"passed": False, "error": str(error)}
                    run.bar.advance(1 / len(configs))
                record["checks"] = checks
    for record in run.records:
        record["passed"] = "error" not in record and all(check["passed"] for check in record["checks"])
    if as_json:
        print_json({"device": stream.device.identity, "problems": run.records})
    else:
        print_table(("Problem", "Config", "Result"), map(_row, run.records))
        print(f"\n{sum(r['passed'] for r in run.records)} of {len(entries)} problems passed on {stream.device}")
    run.exit()


def _configs(
    op: Op, device: "Device", pins: str | None, default: bool, sample: int | None, seed: int
) -> dict[Config, str]:
    """Each with its origin. A problem's sample doesn't depend on the other problems, so it can be rerun alone."""
    from kgen.autotune.choice import choose
    from kgen.schedules.planner import planner

    plans = planner(op, device.target)
    if sample:
        random, drawn = Random(f"{seed} {op}"), dict[Config, str]()
        for _ in range(sample * _DRAWS_PER_SAMPLE):
            if len(drawn) < sample:
                drawn[plans.sample(random)] = "sampled"
        return drawn
    if default:
        return {plans.complete(): "default"}
    choice = choose(op, device.target, device.identity, pins)
    return {choice.config: choice.origin}


def _row(record: Record) -> list[str]:
    if "error" in record:
        return [record["problem"], "-", "NOT CHECKED"]
    checks = record["checks"]
    failed = sum(not check["passed"] for check in checks)
    if len(checks) == 1:
        return [record["problem"], checks[0]["origin"], "FAILED" if failed else "ok"]
    return [record["problem"], f"{len(checks)} sampled", f"{failed} FAILED" if failed else "ok"]
