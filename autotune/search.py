"""One problem's search: build what the strategy asks for, check and time it, then race the finalists."""

import math
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from kgen.autotune.agenda import work
from kgen.autotune.choice import choose
from kgen.autotune.journal import Attempt, Journal
from kgen.autotune.measure import ROUNDS, race, race_seconds, screen
from kgen.autotune.runner import Rejected, Runner
from kgen.autotune.strategy import Strategy
from kgen.autotune.winners import Winner, winners
from kgen.errors import ConfigError, DeviceError
from kgen.ir.config import Config
from kgen.ir.op import Op
from kgen.ir.plan import Plan
from kgen.schedules.planner import planner

CANDIDATES = 40
RUN_SECONDS = 15.0  # a run's deadline beyond its expected time: some drivers compile at the first launch
MAX_OUTSTANDING = 8  # more would be chosen without knowing enough results
_FEWEST_CANDIDATES = 8  # a shorter search hardly repays loading its problem
_SLOWDOWN = 20  # a run this many times slower than the best is not waited for
_SLOWEST_FLOPS = 1e8
_FINALISTS = 4
_CONTENDING = 1.25  # a candidate further behind the best is not a finalist
_MARGIN = 0.99  # a challenger must beat the config in use by more than noise would
_FEWEST_ROUNDS = 3
_MAX_REPEATS_PER_CANDIDATE = 4  # configs whose source is another's


@dataclass(frozen=True)
class Report:
    winner: Winner
    attempts: list[Attempt]  # in the order tried, one for each distinct source
    is_complete: bool = True  # otherwise the next run goes on with it


class BudgetSpent(DeviceError):
    """Every candidate so far has failed, and there is no time for another."""


@dataclass(frozen=True)
class Limits:
    budget: float = math.inf  # seconds in all
    candidates: int = CANDIDATES
    outstanding: int = MAX_OUTSTANDING
    share: float = math.inf  # seconds once the problem is loaded, so that starting the workers isn't charged to it


def tune(
    op: Op,
    runner: Runner,
    limits: Limits,
    on_candidate: Callable[[], object] = lambda: None,
    incumbent: Config | None = None,
) -> Report:
    """Search, and store the winner. It must beat `incumbent`, by default the config that a call gets now."""
    search = _Search(op, runner, limits, incumbent)
    with runner.loaded(op):
        is_complete = search.explore(on_candidate)
        if search.is_cut_short and not search.times:
            first = next(iter(search.attempts.values())).failure
            raise BudgetSpent(
                f"no config of '{op}' worked within the budget; tune it again. The first failure: {first}"
            )
        report = replace(search.conclude(), is_complete=is_complete)
    winners.save(report.winner)
    if is_complete:
        search.journal.finish()
    return report


@dataclass(frozen=True)
class _Built:
    config: Config
    source: str
    plan: Plan | None = None
    failure: Rejected | None = None


class _Search:
    def __init__(self, op: Op, runner: Runner, limits: Limits, incumbent: Config | None) -> None:
        self.op, self.runner, self.limits = op, runner, limits
        self.end_of_budget = self.end_of_share = time.monotonic() + limits.budget
        self.journal = Journal(op.text, runner.identity, runner.driver)
        self.resumed = resumed = list(self.journal.attempts.values()) if self.journal.is_unfinished else []
        self.start = time.monotonic() - max((attempt.elapsed for attempt in resumed), default=0)
        self.planner = planner(op, runner.target)
        self.default = self.planner.complete()
        given = self._legal([incumbent] if incumbent else [])
        self.has_winner = bool(given or winners.load(op.text, runner.identity))
        self.incumbent = given[0] if given else choose(op, runner.target, runner.identity).config
        first = [self.incumbent, self.default, *self._legal([attempt.config for attempt in resumed])]
        self.strategy = Strategy(op, runner.target, limits.candidates, first, device=runner.identity)
        self.attempts: dict[str, Attempt] = {}  # by source, as are the plans and the claims
        self.plans: dict[str, Plan] = {}
        self.claims: dict[str, Config] = {}
        self.sources: dict[Config, str] = {}
        self.pending: list[Future[_Built]] = []
        self.has_measured = self.is_cut_short = False
        self.passing: set[str] = set()  # failures that may not happen again

    def _legal(self, configs: list[Config]) -> list[Config]:
        found = []
        for config in configs:
            with suppress(ConfigError):
                found.append(self.planner.complete(config))
        return found

    @property
    def times(self) -> dict[str, float]:
        return {source: attempt.seconds for source, attempt in self.attempts.items() if attempt.seconds}

    @property
    def best(self) -> float:
        return min(self.times.values(), default=math.inf)

    @property
    def deadline(self) -> float:
        return min(self.end_of_budget, self.end_of_share if len(self.attempts) >= _FEWEST_CANDIDATES else math.inf)

    def explore(self, on_candidate: Callable[[], object]) -> bool:
        """Returns whether enough was tried to call the problem tuned."""
        self.end_of_share = time.monotonic() + self.limits.share
        quiet = self.runner.shares_cores
        width = min(self.limits.outstanding, self.runner.builders + (not quiet))
        threads = ThreadPoolExecutor(width)
        try:
            while self._time_left() > 0:
                while len(self.pending) < width and self._wants_more() and (config := self.strategy.ask()) is not None:
                    self.pending.append(threads.submit(self._build, config))
                if not self.pending:
                    return True
                for future in self._ready(quiet):
                    if self._time_left() > 0:
                        self.pending.remove(future)
                        if self._judge(future.result()):
                            on_candidate()
        finally:
            threads.shutdown(wait=False)
        self.is_cut_short = True
        return len(self.attempts) >= min(_FEWEST_CANDIDATES, self.limits.candidates)

    def _wants_more(self) -> bool:
        candidates, started = self.limits.candidates, len(self.attempts) + len(self.pending)
        if not self.times and not self.pending:
            return True
        return started < candidates and len(self.sources) < candidates * (1 + _MAX_REPEATS_PER_CANDIDATE)

    def _ready(self, quiet: bool) -> list[Future[_Built]]:
        if quiet or not self.attempts:
            wait(self.pending if quiet else self.pending[:1])
        else:
            wait(self.pending, left if (left := self._time_left()) < math.inf else None, FIRST_COMPLETED)
        return [future for future in self.pending if future.done()][: None if quiet else 1]

    def _time_left(self) -> float:
        """Before the race must start. Even the shortest search tries the config in use, and learns something."""
        if self.sources.get(self.incumbent) not in self.attempts or not (self.times or self.has_measured):
            return math.inf
        deadline = self.deadline if self.times else self.end_of_budget
        return deadline - time.monotonic() - self._race_seconds(self._finalists(), _FEWEST_ROUNDS)

    def _build(self, config: Config) -> _Built:
        """It runs in a thread. Of the configs that share a source, only the first to claim it builds it."""
        built = _Built(config, str(config))
        try:
            plan = self.runner.plan(self.op, config)
            built = _Built(config, self.runner.fingerprint(plan), plan)
            if self.claims.setdefault(built.source, config) is config and built.source not in self.journal.attempts:
                self.runner.build(plan)
        except Rejected as failure:
            return replace(built, failure=failure)
        return built

    def _judge(self, built: _Built) -> bool:
        """Returns whether the source was new."""
        source = self.sources[built.config] = built.source
        if is_new := source not in self.attempts and self.claims.get(source, built.config) is built.config:
            if built.plan:
                self.plans[source] = built.plan
            known = self.journal.attempts.get(source)
            if known and known not in self.resumed:
                known = replace(known, elapsed=time.monotonic() - self.start)
            self.attempts[source] = replace(known, config=built.config) if known else self._measure(built)
        if source in self.attempts:
            for config in [c for c, theirs in self.sources.items() if theirs == source] if is_new else [built.config]:
                self.strategy.tell(config, self.attempts[source].seconds)
        return is_new

    def _measure(self, built: _Built) -> Attempt:
        self.has_measured = True
        try:
            if built.failure:
                raise built.failure
            self.runner.check(self.op, self.plans[built.source], self._patience(2))
            seconds = screen(partial(self._time, built.source), self.best)
        except Rejected as failure:
            return self._failed(built.config, built.source, failure)
        self.journal.add(attempt := Attempt(built.config, built.source, time.monotonic() - self.start, seconds))
        return attempt

    def _failed(self, config: Config, source: str, failure: Rejected) -> Attempt:
        attempt = Attempt(config, source, time.monotonic() - self.start, failure=str(failure))
        if failure.is_lasting:
            self.journal.add(attempt)
        else:
            self.passing.add(source)
        return attempt

    def _patience(self, runs: int) -> float:
        if self.times:
            return RUN_SECONDS + runs * _SLOWDOWN * self.best
        return RUN_SECONDS + runs * work(self.op) / _SLOWEST_FLOPS

    def _time(self, source: str, runs: int) -> float:
        expected = runs * self.times.get(source, 0)
        return self.runner.time(self.op, self.plans[source], runs, self._patience(runs) + _SLOWDOWN * expected)

    def _finalists(self) -> list[str]:
        """The incumbent always races, so that tuning never makes a call slower."""
        times, best = self.times, self.best
        leaders = [s for s in sorted(times, key=times.__getitem__)[:_FINALISTS] if times[s] <= _CONTENDING * best]
        known = [self.sources.get(config, "") for config in (self.incumbent, self.default)]
        return [source for source in dict.fromkeys([*known, *leaders]) if source in times]

    def _race_seconds(self, finalists: list[str], rounds: int) -> float:
        return race_seconds([self.times[source] for source in finalists], rounds) if len(finalists) > 1 else 0

    def _race(self) -> dict[str, float]:
        """A finalist that fails now is out, and the others start again."""

        def lap(source: str, runs: int) -> float:
            try:
                return self._time(source, runs)
            except Rejected as failure:
                self.attempts[source] = self._failed(self.attempts[source].config, source, failure)
                raise

        while len(finalists := self._finalists()) > 1:
            has_time = time.monotonic() + self._race_seconds(finalists, ROUNDS) < self.deadline
            with suppress(Rejected):
                timers, known = [partial(lap, s) for s in finalists], [self.times[s] for s in finalists]
                medians = race(timers, ROUNDS if has_time else _FEWEST_ROUNDS, estimates=known)
                return dict(zip(finalists, medians, strict=True))
        return {source: self.times[source] for source in finalists}

    def conclude(self) -> Report:
        final, incumbent = self._race(), self.sources.get(self.incumbent, "")
        if not final:
            first = next(iter(self.attempts.values())).failure
            raise DeviceError(
                f"no config of '{self.op}' works on {self.runner.identity}. The first failure: {first}\n"
                f"Once its cause is gone, delete {self.journal.path} to have them tried again."
            )
        if incumbent in self.passing and self.has_winner:
            raise DeviceError(f"'{self.op}' keeps its winner, which can't be timed: {self.attempts[incumbent].failure}")
        best = min(final, key=lambda source: final[source] * (_MARGIN if source == incumbent else 1))
        config = self.incumbent if best == incumbent else self.attempts[best].config
        default_seconds = final.get(self.sources.get(self.default, ""), final[best])
        winner = Winner(self.op.text, self.runner.identity, config, final[best], default_seconds, best)
        attempts = [replace(a, seconds=final.get(source, a.seconds)) for source, a in self.attempts.items()]
        return Report(winner, sorted(attempts, key=lambda attempt: attempt.elapsed))
