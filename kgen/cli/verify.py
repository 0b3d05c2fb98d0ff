"""`kgen verify`"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from random import Random
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kgen.cli.options import DeviceOptions, Json, Pinned, RunnerCommand
from kgen.cli.output import complain, print_json, print_table
from kgen.cli.run import Record, Run
from kgen.cli.selection import Selection
from kgen.errors import ArgumentError, Error
from kgen.ir.config import Config
from kgen.ir.op import Op
from kgen.ir.plan import Plan

if TYPE_CHECKING:
    from kgen.autotune.remote import RemoteRunner
    from kgen.runtime.device import Device

Check = Callable[[Plan], None]
_DRAWS_PER_SAMPLE = 8  # a small space has fewer distinct configs than were asked for


def verify(
    selection: Selection,
    where: DeviceOptions,
    config: Pinned = None,
    default: Annotated[bool, Option("--default", help="Check the untuned config, even if there is a winner.")] = False,
    sample: Annotated[
        int | None, Option(min=1, max=10_000, help="Check this many of all legal configs, drawn by --seed.")
    ] = None,
    runner: RunnerCommand = None,
    as_json: Json = False,
) -> None:
    """Check results against the float64 reference, by default with the config that a call would use."""
    from kgen.schedules.planner import planner

    if sum(map(bool, (config, default, sample))) > 1:
        raise ArgumentError("--config, --default and --sample each say which configs to check; keep one")
    with ExitStack() as stack:
        remote = None if runner is None else stack.enter_context(where.remote(runner, selection.seed))
        device = remote.device if remote else where.stream().device
        entries = selection.entries(device.target)
        run, ops = Run("checking", len(entries)), [entry.op for entry in entries]
        checkers = (
            map(partial(_remote_checker, remote), ops)
            if remote
            else _local_checkers(ops, where, selection.seed, not sample)
        )
        stack.enter_context(run.interruptible())
        for entry, checker in zip(entries, checkers, strict=True):
            with run.problem(entry) as record, checker as check_plan:
                configs, checks = _configs(entry.op, device, config, default, sample, selection.seed), []
                for settings, origin in configs.items():
                    checks.append({"config": str(settings), "origin": origin, "passed": True})
                    try:
                        check_plan(planner(entry.op, device.target).plan(settings))
                    except Error as error:
                        complain(error)
                        run.fail(error)
                        checks[-1] |= {"passed": False, "error": str(error)}
                    run.bar.advance(1 / len(configs))
                record["checks"] = checks
    for record in run.records:
        record["passed"] = "error" not in record and all(check["passed"] for check in record["checks"])
    if as_json:
        print_json({"device": device.identity, "problems": run.records})
    else:
        print_table(("Problem", "Config", "Result"), map(_row, run.records))
        print(f"\n{sum(r['passed'] for r in run.records)} of {len(entries)} problems passed on {device}")
    run.exit()


@contextmanager
def _remote_checker(remote: "RemoteRunner", op: Op) -> Iterator[Check]:
    with remote.loaded(op):
        yield partial(remote.verify, op)


def _local_checkers(
    ops: list[Op], where: DeviceOptions, seed: int, keep_binary: bool
) -> Iterator[AbstractContextManager[Check]]:
    from kgen.cli.ahead import worked_ahead
    from kgen.runtime.executable import Executable
    from kgen.verify.trial import Trial, make_cases

    stream = where.stream()
    upcoming = worked_ahead(partial(make_cases, seed=seed), ops, stream)

    @contextmanager
    def checker(op: Op) -> Iterator[Check]:
        trial = Trial(op, stream, cases=next(upcoming)())
        yield lambda plan: trial.check(Executable(plan, stream, keep_binary))

    return map(checker, ops)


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
