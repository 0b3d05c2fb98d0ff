"""Compare the tuner's search with random search and Optuna's TPE, on the timings that record_search.py made.

    python benchmarks/replay_search.py [TIMINGS] [--seeds 5]

It needs `pip install optuna`, and no device. Every method chooses by a config's first timing and is scored by its
second, against the best of the sampled configs.
"""

import argparse
import json
import lzma
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random
from statistics import fmean, geometric_mean

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from kgen.autotune.choice import choose
from kgen.autotune.surrogate import Surrogate
from kgen.cli.output import print_table
from kgen.ir.config import Config, Setting
from kgen.ir.target import Target, named_target
from kgen.problems.text import parse_problem
from kgen.schedules.likeness import gaps
from kgen.schedules.planner import planner

BUDGETS = (10, 20, 40)
_STARTS = 10  # as many as TPE draws at random by default
_RANDOM_SEEDS = 200


@dataclass
class Recording:
    """One problem's. A config that failed takes for ever."""

    times: dict[Config, tuple[float, float]] = field(default_factory=dict)
    searched: list[Config] = field(default_factory=list)
    sampled: list[Config] = field(default_factory=list)

    def score(self, tried: list[Config]) -> float:
        return min(self.times[config] for config in tried)[1]


Method = Callable[[Recording, int], Iterator[Config]]
Chooser = Callable[[list[Config], dict[Config, float]], Config]  # from the untried configs, and the times so far


def read(path: Path) -> dict[str, Recording]:
    recordings: dict[str, Recording] = defaultdict(Recording)
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt") as file:
        for line in map(json.loads, file):
            recording, config, kind = recordings[line["problem"]], Config.of(line["config"]), line["kind"]
            if "seconds" in line:
                recording.times.setdefault(config, tuple(line["seconds"] or (math.inf, math.inf)))
                {"search": recording.searched, "sample": recording.sampled}.get(kind, []).append(config)
    return dict(sorted(recordings.items()))


def as_recorded(recording: Recording, seed: int) -> Iterator[Config]:
    return iter(recording.searched)


def at_random(recording: Recording, seed: int) -> Iterator[Config]:
    return iter(Random(seed).sample(recording.sampled, len(recording.sampled)))


def guided(
    make: Callable[[list[Config], int], Chooser], is_warm: bool, recording: Recording, seed: int
) -> Iterator[Config]:
    """A cold search starts at random and keeps to the samples. A warm one has the tuner's starts, and its finds too."""
    pool = list(dict.fromkeys(recording.sampled + recording.searched * is_warm))
    starts = list(islice((as_recorded if is_warm else at_random)(recording, seed), _STARTS))
    pick, times = make(pool, seed), dict[Config, float]()
    worst = max(first for first, _ in recording.times.values() if first < math.inf)
    while untried := [config for config in pool if config not in times]:
        yield (config := starts.pop(0) if starts else pick(untried, times))
        times[config] = min(recording.times[config][0], worst)


def surrogate(pool: list[Config], seed: int) -> Chooser:
    model = Surrogate(seed)
    return lambda untried, times: model.ranked(untried, times)[0]


class Tpe:
    """It suggests the families, then their settings; the closest untried config is timed, and is what it learns of."""

    def __init__(self, pool: list[Config], seed: int) -> None:
        self._sampler = optuna.samplers.TPESampler(seed=seed)
        self._trials: dict[Config, optuna.trial.FrozenTrial] = {}
        found: dict[str, set[Setting]] = defaultdict(set)
        for config in pool:
            for key, value in config.items():
                found[_name(config, key)].add(value)
        self._values = {name: sorted(values) for name, values in found.items()}

    def __call__(self, untried: list[Config], times: dict[Config, float]) -> Config:
        for config in times.keys() - self._trials.keys():
            params = {_name(config, key): self._values[_name(config, key)].index(v) for key, v in config.items()}
            kinds = {name: self._kind(name) for name in params}
            self._trials[config] = optuna.trial.create_trial(params=params, distributions=kinds, value=times[config])
        study = optuna.create_study(sampler=self._sampler)
        study.add_trials([self._trials[config] for config in times])
        trial = study.ask()

        def suggested(config: Config, key: str) -> Setting:
            values = self._values[name := _name(config, key)]
            if isinstance(values[0], int):
                return values[trial.suggest_int(name, 0, len(values) - 1)]
            return values[trial.suggest_categorical(name, range(len(values)))]

        for key in dict.fromkeys(key for config in untried for key in config if _is_structural(key)):
            if example := next((config for config in untried if key in config), None):
                wanted = suggested(example, key)
                untried = [config for config in untried if config.get(key) == wanted] or untried
        wish = Config({key: suggested(untried[0], key) for key in untried[0]})
        return untried[gaps([wish], untried, tuple(wish))[0].sum(axis=1).argmin()]

    def _kind(self, name: str) -> BaseDistribution:
        count = len(values := self._values[name])
        return IntDistribution(0, count - 1) if isinstance(values[0], int) else CategoricalDistribution(range(count))


def _is_structural(key: str) -> bool:
    return key.endswith(("lowering", "family"))


def _name(config: Config, key: str) -> str:
    """Families don't share what is learnt of their settings."""
    stage, dot, _ = key.rpartition(".")
    return key if _is_structural(key) else f"{config[f'{stage}{dot}family']} {key}"


def summary(recordings: list[Recording], method: Method, seeds: int) -> list[str]:
    runs = [(r, list(islice(method(r, seed), BUDGETS[-1]))) for r in recordings for seed in range(seeds)]
    ratios = [[r.score(tried[:budget]) / r.score(r.sampled) for r, tried in runs] for budget in BUDGETS]
    shortfall, close = fmean(max(ratio - 1, 0) for ratio in ratios[-1]), fmean(ratio <= 1.03 for ratio in ratios[-1])
    return [*(f"{geometric_mean(found) - 1:+.1%}" for found in ratios), f"{shortfall:.1%}", f"{close:.0%}"]


def print_problems(recordings: dict[str, Recording], target: Target) -> None:
    """A call's config is chosen now, and its share of the tuned speed is known if the recording holds it."""
    rows, shares = [], []
    for problem, r in recordings.items():
        op, tuned = parse_problem(problem), r.score(r.searched)
        choice = choose(op, target)
        configs, cells = (planner(op, target).complete(), choice.config), ["-", "-"]
        if all(config in r.times for config in configs):
            shares.append([min(tuned / r.score([config]), 1) for config in configs])
            cells = [f"{share:.0%}" for share in shares[-1]]
        times = (f"{seconds * 1e6:.1f}" for seconds in (r.score(r.sampled), tuned))
        rows.append([problem, str(len(r.sampled)), *times, *cells, choice.neighbour or ""])
    means = [f"{geometric_mean(column):.1%}" for column in zip(*shares, strict=True)]
    headers = ("Problem", ">Samples", ">Their best, us", ">Tuned, us", ">Estimate", ">Untuned call", "Borrowed from")
    print_table(headers, rows, [[f"Geometric mean of {len(shares)}", "", "", "", *means]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timings", type=Path, nargs="?", default=Path(__file__).with_name("h200_timings.jsonl.xz"))
    parser.add_argument("--target", default="h200", help="the device of the recording")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", default="", help="the methods with this in their name")
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    print_problems(recordings := read(given.timings), named_target(given.target))
    methods: dict[str, tuple[Method, int]] = {
        "kgen, as it ran on the device": (as_recorded, 1),
        "Random search": (at_random, _RANDOM_SEEDS),
        "TPE, cold": (partial(guided, Tpe, False), given.seeds),
        "kgen's model, cold": (partial(guided, surrogate, False), given.seeds),
        "TPE, warm": (partial(guided, Tpe, True), given.seeds),
        "kgen's model, warm": (partial(guided, surrogate, True), given.seeds),
    }
    print("\nTime beyond the best sample's. The shortfall is the mean at 40, with no credit for beating it.")
    rows = [[name, *summary(list(recordings.values()), *how)] for name, how in methods.items() if given.only in name]
    print_table(("Method", *(f">After {budget}" for budget in BUDGETS), ">Shortfall", ">Within 3%"), rows)


if __name__ == "__main__":
    main()
