"""Tuning many problems on one runner."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from kgen.autotune.agenda import Agenda
from kgen.autotune.runner import Runner
from kgen.autotune.search import MAX_OUTSTANDING, Limits, Report, tune
from kgen.errors import Error
from kgen.ir.op import Op

_BUILDERS_PER_LANE = 2


def tune_suite(
    agenda: Agenda,
    runner: Runner,
    candidates: int,
    on_start: Callable[[Op], object],
    on_candidate: Callable[[], object],
) -> Iterator[tuple[str, Op, Report | Error]]:
    """The device, problem and outcome of each search as it ends.

    On a GPU several run at once, so that all the cores build while each search still waits for its own results.
    """
    most = 1 if runner.shares_cores else max(runner.builders // _BUILDERS_PER_LANE, 1)
    lanes = max(min(most, len(agenda.waiting), *map(runner.room_for, agenda.waiting)), 1)
    outstanding = min(max(2 * runner.builders // lanes, 2), MAX_OUTSTANDING)
    threads, running = ThreadPoolExecutor(lanes), dict[Future[Report], Op]()
    try:
        while running or not agenda.is_over:
            while len(running) < lanes and not agenda.is_over:
                op, share = agenda.take(lanes)
                limits = Limits(agenda.seconds_left, candidates, outstanding, share)
                on_start(op)
                running[threads.submit(tune, op, runner, limits, on_candidate)] = op
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                error = future.exception()
                yield runner.identity, running.pop(future), error if isinstance(error, Error) else future.result()
    finally:
        threads.shutdown(wait=False)
