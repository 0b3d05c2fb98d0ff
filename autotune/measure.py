"""Timing that noise doesn't decide."""

import statistics
from collections.abc import Callable, Sequence

Timer = Callable[[int], float]  # seconds per run, over that many runs back to back
_BATCH_SECONDS = 0.004  # long beside the cost of waiting for a queue
_MAX_RUNS = 200


def batch_size(seconds: float, batch_seconds: float = _BATCH_SECONDS) -> int:
    return max(1, min(_MAX_RUNS, round(batch_seconds / max(seconds, 1e-9))))


def screen(timer: Timer, best: float) -> float:
    """A quick estimate, which stops early for a candidate far behind the best so far."""
    seconds = timer(1)
    runs = batch_size(seconds)
    if runs == 1 and seconds > 2 * best:
        return seconds
    return min(timer(runs), timer(runs))


def race(timers: Sequence[Timer], rounds: int = 7, batch_seconds: float = _BATCH_SECONDS) -> list[float]:
    """Each one's median, timed in turns, so that a change in clock speed or load hits them all alike."""
    sizes = [batch_size(timer(batch_size(timer(1))), batch_seconds) for timer in timers]
    laps = [[timer(size) for timer, size in zip(timers, sizes, strict=True)] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*laps, strict=True)]
