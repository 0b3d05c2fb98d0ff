"""Timing that noise doesn't decide."""

import statistics
from collections.abc import Callable, Sequence

Timer = Callable[[int], float]  # seconds per run, over that many runs back to back
_BATCH_SECONDS = 0.004  # long beside the cost of waiting for a queue
_MAX_RUNS = 200
ROUNDS = 7


def batch_size(seconds: float, batch_seconds: float = _BATCH_SECONDS) -> int:
    return max(1, min(_MAX_RUNS, round(batch_seconds / max(seconds, 1e-9))))


def screen(timer: Timer, best: float) -> float:
    """A quick estimate, which stops early for a candidate far behind the best so far."""
    seconds = timer(1)
    runs = batch_size(seconds)
    if runs == 1 and seconds > 2 * best:
        return seconds
    seconds = timer(runs)
    return seconds if seconds > 2 * best else min(seconds, timer(runs))


def race(
    timers: Sequence[Timer],
    rounds: int = ROUNDS,
    batch_seconds: float = _BATCH_SECONDS,
    estimates: Sequence[float] = (),
) -> list[float]:
    """Each one's median, timed in turns, so that a change in clock speed or load hits them all alike."""
    estimates = estimates or [timer(batch_size(timer(1))) for timer in timers]
    sizes = [batch_size(seconds, batch_seconds) for seconds in estimates]
    laps = [[timer(size) for timer, size in zip(timers, sizes, strict=True)] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*laps, strict=True)]


def race_seconds(estimates: Sequence[float], rounds: int) -> float:
    return rounds * sum(seconds * batch_size(seconds) for seconds in estimates)
