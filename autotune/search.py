"""The search: start from the families' proposals, climb from the best, then race the finalists."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from kgen.autotune.choice import choose
from kgen.autotune.measure import race, screen
from kgen.autotune.strategy import Strategy
from kgen.autotune.winners import Winner, winners
from kgen.errors import BuildError, CheckError, ConfigError, DeviceError
from kgen.ir.config import Config
from kgen.ir.op import Op
from kgen.ir.plan import Plan
from kgen.runtime.build import fingerprint
from kgen.runtime.executable import Executable
from kgen.runtime.stream import Stream
from kgen.schedules.planner import planner
from kgen.verify.cases import Case
from kgen.verify.trial import Trial

CANDIDATES = 40
_FINALISTS = 3
_MAX_BUILDERS = 8


@dataclass
class Report:
    """What a search found. The winner is already in the store."""

    winner: Winner
    times: dict[Config, float] = field(default_factory=dict)
    failures: dict[Config, str] = field(default_factory=dict)


def tune(
    op: Op,
    stream: Stream,
    budget: float | None = None,
    candidates: int = CANDIDATES,
    on_candidate: Callable[[], object] = lambda: None,
    cases: Sequence[Case] | None = None,
) -> Report:
    """Try up to `candidates` configs, starting none after `budget` seconds once one has passed its check."""
    deadline = time.monotonic() + (math.inf if budget is None else budget)
    search = _Search(op, stream, Trial(op, stream, cases=cases), candidates)
    builders = min(os.cpu_count() or 1, _MAX_BUILDERS)
    with ThreadPoolExecutor(builders) as pool:
        while not (search.built and time.monotonic() > deadline):
            room = max(candidates - len(search.times) - len(search.failures), not search.built)
            plans = islice(search.new_plans(), min(builders, room))
            builds = [(plan, pool.submit(Executable, plan, stream, keep_binary=False)) for plan in plans]
            if not builds:
                break
            for _, build in builds:
                build.exception()  # no build may run beside a timing
            for plan, build in builds:
                if not (search.built and time.monotonic() > deadline):
                    search.judge(plan, build)
                    on_candidate()
    return search.conclude()


class _Search:
    def __init__(self, op: Op, stream: Stream, trial: Trial, candidates: int) -> None:
        self.op, self.device, self.trial = op, stream.device, trial
        self.planner = planner(op, self.device.target)
        self.times: dict[Config, float] = {}
        self.failures: dict[Config, str] = {}
        self.built: dict[Config, Executable] = {}
        self.default = self.planner.complete()
        self.incumbent = choose(op, self.device.target, self.device.identity).config
        self.strategy = Strategy(op, self.device.target, candidates, [self.default, self.incumbent])
        self._sources: set[str] = set()

    def new_plans(self) -> Iterator[Plan]:
        """Plans whose source hasn't been tried, most promising first."""
        while (config := self.strategy.ask()) is not None:
            plan = self.planner.plan(config)
            if plan.code not in self._sources:
                self._sources.add(plan.code)
                yield plan

    def _ranked(self) -> list[Config]:
        return sorted(self.times, key=self.times.__getitem__)

    def judge(self, plan: Plan, build: Future[Executable]) -> None:
        try:
            executable = build.result()
            self.trial.check(executable)
            seconds = screen(partial(self.trial.time, executable), min(self.times.values(), default=math.inf))
        except (BuildError, CheckError, ConfigError, DeviceError) as error:
            self.failures[plan.config] = str(error)
        else:
            self.times[plan.config], self.built[plan.config] = seconds, executable
        self.strategy.tell(plan.config, self.times.get(plan.config))

    def conclude(self) -> Report:
        if not self.built:
            first = next(iter(self.failures.values()))
            raise DeviceError(f"no config of '{self.op}' works on {self.device}. The first failure: {first}")
        # The stored winner and the default always race, so that tuning never makes a call slower.
        known = (config for config in (self.incumbent, self.default) if config in self.built)
        finalists = list(dict.fromkeys([*known, *self._ranked()[:_FINALISTS]]))
        final = dict(zip(finalists, race([partial(self.trial.time, self.built[c]) for c in finalists]), strict=True))
        best = min(final, key=final.__getitem__)
        checked = fingerprint(self.built[best].plan, self.device)
        winner = Winner(
            self.op.text, self.device.identity, best, final[best], final.get(self.default, final[best]), checked
        )
        winners.save(winner)
        return Report(winner, self.times | final, self.failures)
