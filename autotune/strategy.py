"""Which configs to try: the best guesses first, then what a model of the timings favours. It needs no device."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice

from kgen.autotune.nearest import neighbours
from kgen.autotune.surrogate import Surrogate
from kgen.errors import ConfigError
from kgen.ir.config import Config
from kgen.ir.op import Op
from kgen.ir.target import Target
from kgen.schedules.planner import planner

_NEIGHBOURS = 3
_PROPOSED_SHARE = 0.2  # of the candidates
_LEADERS = 3  # the fastest configs, whose variants the model ranks


class Strategy:
    """Several asks may be outstanding, and their results may be told in any order."""

    def __init__(
        self, op: Op, target: Target, candidates: int, first: Sequence[Config] = (), device: str | None = None
    ) -> None:
        """`candidates` is how many the caller means to try, and `first` are tried before any others."""
        self._planner, self._model = planner(op, target), Surrogate()
        self._proposals = self._planner.proposals()[: max(candidates // 2, 1)]
        self._starts = list(first)
        for neighbour in neighbours(op, target, device, _NEIGHBOURS):
            with suppress(ConfigError):
                self._starts.append(self._planner.adapted(neighbour.winner.config))
        self._starts += self._proposals[: max(round(candidates * _PROPOSED_SHARE), 1)]
        self._variants = cache(lambda config: list(self._planner.variants(config)))
        self._spent: set[Config] = set()  # asked for, told or illegal
        self._pending: list[Config] = []
        self._times: dict[Config, float] = {}
        self._has_failures = False

    def ask(self) -> Config | None:
        """A whole, legal config that is new, or None if there is none until more results are told."""
        for config in self._configs():
            if config not in self._spent:
                self._spent.add(config)
                if self._planner.is_legal(config):
                    self._pending.append(config)
                    return config
        return None

    def tell(self, config: Config, seconds: float | None) -> None:
        """None means that it failed. The config may be one that was never asked for, from an earlier run."""
        self._spent.add(config)
        self._pending = [other for other in self._pending if other != config]
        if seconds is None:
            self._has_failures = True
        elif self._planner.is_legal(config):
            self._times[config] = seconds

    def _configs(self) -> Iterator[Config]:
        yield from self._starts
        if not self._times:
            yield from self._planner.fallbacks() if self._has_failures else ()
            yield from self._proposals
            return
        fastest = iter(sorted(self._times, key=self._times.__getitem__))
        while leaders := list(islice(fastest, _LEADERS)):
            near = (config for leader in leaders for config in self._variants(leader))
            fresh = [config for config in dict.fromkeys([*near, *self._proposals]) if config not in self._spent]
            yield from self._model.ranked(fresh, self._times, self._pending)
