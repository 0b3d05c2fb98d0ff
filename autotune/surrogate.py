"""A Gaussian process over one problem's configs, fitted to their timings so far."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kgen.ir.config import Config
from kgen.schedules.likeness import gaps, importance

Floats: TypeAlias = NDArray[np.floating[Any]]
_FASTEST, _LATEST = 48, 32  # the timings that are modelled, which bounds the cost of a long search
_CLOSE = 0.25  # a slowdown beyond this counts less and less, so that hopeless configs don't drown out the rest
_NOISE = 0.02  # as a share of the variance between configs
_DECAY = 0.15  # how quickly configs stop being alike, per unit of gap, before the timings say otherwise
_HOPE = 0.25  # a config like no other is expected at this quantile of the timings
_BOLDNESS = 1.5  # a few timings understate what the rest of the space holds
_TRIES = 24


class Surrogate:
    """It learns how much each setting matters to this problem."""

    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._learnt: dict[str, float] = {}  # the logarithm of each key's weight, relative to its usual importance

    def ranked(
        self, candidates: Sequence[Config], times: Mapping[Config, float], pending: Sequence[Config] = ()
    ) -> list[Config]:
        """The candidates by their expected improvement on the best time, given that `pending` will be timed too."""
        timed = list(dict.fromkeys([*sorted(times, key=times.__getitem__)[:_FASTEST], *list(times)[-_LATEST:]]))
        known, count = [*timed, *pending[-_LATEST:]], len(timed)
        keys = tuple(dict.fromkeys(key for config in (*known, *candidates) for key in config))
        seconds = np.maximum([times[config] for config in timed], 1e-9)
        costs = np.log(np.log(seconds / seconds.min()) + _CLOSE)
        costs -= np.quantile(costs, _HOPE)

        between = gaps(known, known, keys)
        weights = self._fit(keys, between[:count, :count], costs)
        covariance, toward = _covariance(between @ weights), np.exp(-gaps(candidates, known, keys) @ weights)
        influence = np.linalg.solve(covariance[:count, :count], costs)
        unexplained = 1 - np.sum(toward @ np.linalg.inv(covariance) * toward, axis=1)
        spread = _BOLDNESS * np.sqrt(np.maximum(unexplained * (costs @ influence) / count, 1e-9))
        lead = (costs.min() - toward[:, :count] @ influence) / spread
        # The softplus is the expected improvement under a logistic distribution, which needs no error function.
        return [candidates[place] for place in np.argsort(-spread * np.logaddexp(0, 1.7 * lead), kind="stable")]

    def _fit(self, keys: Sequence[str], between: Floats, costs: Floats) -> Floats:
        """Move the keys' weights some random steps towards those that explain the timings best."""
        usual = _DECAY * np.array([importance(key) for key in keys])
        learnt = np.array([self._learnt.get(key, 0.0) for key in keys])
        for _ in range(2):
            steps = self._random.normal(0, 0.7, (_TRIES, len(keys))) * (self._random.random((_TRIES, len(keys))) < 0.25)
            options = np.vstack([learnt, learnt + steps])
            factors = np.linalg.cholesky(_covariance(np.moveaxis(between @ (usual * np.exp(options)).T, -1, 0)))
            misfit = np.sum(np.linalg.solve(factors, costs) ** 2, axis=1) + 1e-9
            volume = 2 * np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
            learnt = options[np.argmin(len(costs) * np.log(misfit) + volume + np.sum(options**2, axis=1))]
        self._learnt |= zip(keys, learnt, strict=True)
        return np.asarray(usual * np.exp(learnt))


def _covariance(distances: Floats) -> Floats:
    return np.exp(-distances) + _NOISE * np.eye(distances.shape[-1])
