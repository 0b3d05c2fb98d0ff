"""Which configs to try: the families' proposals first, then the neighbours of the fastest. It needs no device."""

from collections.abc import Iterator, Sequence
from random import Random

from kgen.ir.config import Config
from kgen.ir.op import Op
from kgen.ir.target import Target
from kgen.schedules.planner import planner


class Strategy:
    """Several asks may be outstanding, and their results may be told in any order."""

    def __init__(self, op: Op, target: Target, candidates: int, first: Sequence[Config] = ()) -> None:
        """`candidates` is how many the caller means to try, and `first` are tried before any others."""
        self._planner = planner(op, target)
        self._starts = [*first, *self._planner.proposals(max(candidates * 3 // 8, 1))]
        self._asked: set[Config] = set()
        self._times: dict[Config, float] = {}
        self._has_failures = False
        self._random = Random(0)

    def ask(self) -> Config | None:
        """A whole, legal config that is new, or None if there is none until more results are told."""
        config = next((config for config in self._configs() if config not in self._asked), None)
        if config is not None:
            self._asked.add(config)
        return config

    def tell(self, config: Config, seconds: float | None) -> None:
        """None means that it failed. The config may be one that was never asked for, from an earlier run."""
        self._asked.add(config)
        if seconds is None:
            self._has_failures = True
        else:
            self._times[config] = seconds

    def _configs(self) -> Iterator[Config]:
        yield from self._starts
        for leader in sorted(self._times, key=self._times.__getitem__):
            neighbours = list(self._planner.neighbours(leader))
            self._random.shuffle(neighbours)
            yield from sorted(neighbours, key=lambda config: self._record_of(leader, config))
        if self._has_failures and not self._times:
            yield from self._planner.fallbacks()

    def _record_of(self, leader: Config, neighbour: Config) -> float:
        """How the setting that a neighbour changes has fared before: its best time, or 0 if it is untried."""
        changed = neighbour.items() - leader.items()
        return min((seconds for config, seconds in self._times.items() if changed <= config.items()), default=0)
