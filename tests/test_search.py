"""The search's decisions, against a runner whose clock and timings are made up."""

import math
import threading
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
from faults import OP, scripted, split

import kgen
from kgen.autotune import agenda, search
from kgen.autotune.agenda import Agenda, promise
from kgen.autotune.journal import Journal
from kgen.autotune.runner import Rejected
from kgen.autotune.search import Limits, tune
from kgen.autotune.suite import tune_suite
from kgen.autotune.winners import Winner, winners
from kgen.ir.config import Config
from kgen.ir.plan import Plan
from kgen.ir.target import named_target
from kgen.problems.text import parse_problem
from kgen.schedules.planner import planner
from kgen.storage import SEARCHES

SPLITS = (2, 3, 4, 6, 8, 16)


class Pretend:
    """A config is known by its sweep's split, or as 0. A check takes a second."""

    target, identity, driver, builders, shares_cores = named_target("cpu"), "pretend", "1", 2, True

    def __init__(self, seconds, same=None):
        self.seconds, self.same, self.now, self.log = seconds, same or {}, 0.0, []

    def room_for(self, op):
        return 3

    def loaded(self, op):
        return nullcontext()

    def plan(self, op, config):
        return Plan(op.text, config, "", str(self.same.get(number(config), number(config))), (), ())

    def fingerprint(self, plan):
        return plan.code

    def build(self, plan):
        self.log.append(("build", int(plan.code)))

    def check(self, op, plan, seconds):
        self.log.append(("check", int(plan.code)))
        self.now += 1

    def time(self, op, plan, runs, seconds):
        self.log.append(("time", int(plan.code)))
        taken = self.seconds(int(plan.code), self.log.count(self.log[-1]))
        self.now += runs * taken
        return taken

    def did(self, step):
        return [source for name, source in self.log if name == step]


def number(config):
    return config["split_k"] if config["family"] == "sweep" else 0


@pytest.fixture
def pretend(monkeypatch):
    def make(*arguments):
        runner = Pretend(*arguments)
        for module in (search, agenda):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: runner.now))
        return runner

    monkeypatch.setattr(search, "Strategy", scripted([split(parts) for parts in SPLITS]))
    return make


def store_winner(parts):
    winners.save(Winner(OP.text, "pretend", planner(OP, Pretend.target).complete(split(parts)), 1e-9, 1.0))


def test_a_source_is_built_and_checked_once_and_a_repeat_is_not_a_candidate(pretend):
    runner = pretend(lambda source, _: 0.01, {3: 2, 4: 2})
    report = tune(OP, runner, Limits(candidates=4))
    assert sorted(runner.did("build")) == runner.did("check") == [0, 2, 6, 8]
    assert [attempt.elapsed for attempt in report.attempts] == pytest.approx([1, 2, 3, 4], abs=0.2)


def test_a_slow_candidate_is_timed_once(pretend):
    runner = pretend(lambda source, _: 0.5 if source == 3 else 0.01)
    tune(OP, runner, Limits())
    assert runner.did("time").count(3) == 1


def test_finalists_race_in_turns_so_that_a_lucky_timing_does_not_win(pretend):
    runner = pretend(lambda source, nth: {2: 0.009 if nth < 4 else 0.012, 4: 0.010}.get(source, 0.02))
    assert number(tune(OP, runner, Limits()).winner.config) == 4
    assert runner.did("time")[-9:] == [0, 2, 4] * 3


def test_a_finalist_that_fails_in_the_race_is_out(pretend):
    def seconds(source, nth):
        if source == 2 and nth > 4:
            raise Rejected("it crashed")
        return {2: 0.009, 4: 0.010}.get(source, 0.02)

    report = tune(OP, pretend(seconds), Limits())
    assert number(report.winner.config) == 4
    assert [number(attempt.config) for attempt in report.attempts if attempt.failure] == [2]


@pytest.mark.parametrize("budget", [0, 2.5, 4.2])
def test_the_budget_holds_to_within_one_candidate(pretend, budget):
    runner = pretend(lambda source, _: 0.02)
    tune(OP, runner, Limits(budget))
    assert budget - 1 < runner.now <= budget + 1.1


@pytest.mark.parametrize("budget", [0, math.inf])
def test_retuning_keeps_a_winner_that_nothing_clearly_beats(pretend, budget):
    store_winner(8)
    runner = pretend(lambda source, _: {8: 0.01, 2: 0.00995}.get(source, 0.02))
    assert number(tune(OP, runner, Limits(budget)).winner.config) == 8


def test_the_budget_holds_while_candidates_fail_and_each_run_gets_further(pretend):
    def seconds(source, _):
        if source in (0, 2):
            raise Rejected("refused")
        return 0.01

    for failing in (0, 2):
        with pytest.raises(search.BudgetSpent, match="refused"):
            tune(OP, runner := pretend(seconds), Limits(0))
        assert runner.did("check") == [failing]
    assert number(tune(OP, pretend(seconds), Limits(0)).winner.config) == 3


def test_a_search_in_which_nothing_works_says_how_to_start_afresh(pretend):
    def seconds(*_):
        raise Rejected("the driver's folder is full")

    with pytest.raises(kgen.DeviceError, match="folder is full") as refusal:
        tune(OP, pretend(seconds), Limits())
    (remembered,) = SEARCHES.files()
    assert f"delete {remembered}" in str(refusal.value)
    remembered.unlink()
    assert number(tune(OP, pretend(lambda *_: 0.01), Limits()).winner.config) == 0


def test_a_winner_that_cannot_be_timed_for_now_is_kept(pretend):
    def seconds(source, _):
        if source == 8:
            raise Rejected("no room", is_lasting=False)
        return 0.02

    with pytest.raises(kgen.DeviceError, match="keeps its winner"):  # as on a cluster, whose client has the winner
        tune(OP, pretend(seconds), Limits(), incumbent=Config.of(split(8)))
    store_winner(8)
    with pytest.raises(kgen.DeviceError, match=r"keeps its winner.*no room"):
        tune(OP, pretend(seconds), Limits())
    assert number(winners.load(OP.text, "pretend").config) == 8
    assert not any(attempt.failure for attempt in Journal(OP.text, "pretend", "1").attempts.values())


def test_on_a_cpu_no_build_runs_beside_a_timing(pretend):
    runner, building, overlaps = pretend(lambda source, _: overlaps.extend(building) or 0.01), set(), []

    def build(plan):
        building.add(plan.code)
        threading.Event().wait(0.02 * (int(plan.code) % 3))
        building.remove(plan.code)

    runner.build = build
    assert len(tune(OP, runner, Limits()).attempts) == 7
    assert not overlaps


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff" * 9, b'{"attempts": [{"config": 1}]}'])
def test_a_damaged_journal_is_a_miss_and_one_warning(pretend, content):
    SEARCHES.folder.mkdir(parents=True)
    SEARCHES.path("pretend", "1", OP.text).write_bytes(content)
    with pytest.warns(kgen.CacheWarning, match="damaged") as caught:
        assert len(tune(OP, pretend(lambda *_: 0.01), Limits()).attempts) == 7
    assert len(caught) == 1


def test_a_suites_time_goes_where_most_can_be_gained(pretend, monkeypatch):
    monkeypatch.setattr(search, "_FEWEST_CANDIDATES", 1)
    runner, ops = pretend(lambda *_: 0.001), [parse_problem(f"matmul m=512 n=512 k={k}") for k in (512, 513, 514)]
    promises = {op: promise(op, *more) for op, more in zip(ops, [(4, True), (6, False), (2, False)], strict=True)}
    outcomes = list(tune_suite(Agenda(promises, 8.9), runner, 40, lambda _: None, lambda: None))
    assert [(op, len(report.attempts)) for _, op, report in outcomes] == [(ops[1], 6), (ops[2], 2), (ops[0], 1)]


def test_a_search_outlasts_a_tiny_share_and_one_that_the_budget_cuts_short_goes_on_later(pretend):
    runner = pretend(lambda *_: 0.001)
    assert len(tune(OP, runner, Limits(budget=2.5, share=0)).attempts) == 3
    assert Journal(OP.text, "pretend", "1").is_unfinished
    assert len(tune(OP, runner, Limits()).attempts) == len(runner.did("check")) == 7
    assert not Journal(OP.text, "pretend", "1").is_unfinished


def test_no_problem_but_the_first_starts_after_the_deadline(pretend):
    runner, other = pretend(lambda *_: 0.001), replace(OP, deterministic=True)
    outcomes = tune_suite(Agenda({OP: 1, other: 2}, 0), runner, 40, lambda _: None, lambda: None)
    assert [op for _, op, _ in outcomes] == [other]


def test_on_a_gpu_as_many_problems_as_fit_are_tuned_at_once(pretend):
    runner, together = pretend(lambda *_: 0.001), threading.Barrier(3, timeout=60)
    runner.builders, runner.shares_cores, runner.loaded = 14, False, lambda op: nullcontext(together.wait())
    promises = {parse_problem(f"matmul m={m} n=20 k=64"): 1 for m in range(20, 26)}
    outcomes = tune_suite(Agenda(promises, math.inf), runner, 5, lambda _: None, lambda: None)
    assert Counter(len(report.attempts) for *_, report in outcomes) == {5: 6}
