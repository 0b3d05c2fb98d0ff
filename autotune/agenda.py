"""The order of a suite's problems, and each one's share of the time."""

import time
from collections import deque
from collections.abc import Mapping

from kgen.ir.op import Op
from kgen.verify.trial import bound

_FLOPS_PER_BYTE = 20  # about where current devices turn from waiting for memory to waiting for arithmetic
_LAUNCH_FLOPS = 1e6  # what any call costs, in the same unit
_GAIN_WHEN_TUNED = 0.25  # of an untuned problem's


def work(op: Op) -> float:
    """Roughly proportional to the time of one call, in flops."""
    op = bound(op)[0]
    traffic = sum(int(tensor.bytes) for tensor in op.tensors.values())
    return max(op.flops, traffic * _FLOPS_PER_BYTE) + _LAUNCH_FLOPS


def promise(op: Op, repeat: int, is_tuned: bool) -> float:
    """Proportional to the time that tuning is likely to save in one pass over the suite."""
    return repeat * work(op) * (_GAIN_WHEN_TUNED if is_tuned else 1)


class Agenda:
    """The most promising problem goes first, and time that one leaves unused goes to the rest."""

    def __init__(self, promises: Mapping[Op, float], deadline: float) -> None:
        self._promises, self._deadline = promises, deadline
        self.waiting = deque(sorted(promises, key=lambda op: -promises[op]))
        self._has_started = False

    @property
    def is_over(self) -> bool:
        """However short the budget, one problem is tuned."""
        return not self.waiting or (self._has_started and not self.seconds_left)

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def take(self, lanes: int) -> tuple[Op, float]:
        """The next problem and its share of the seconds, where `lanes` problems are tuned at a time."""
        total = sum(self._promises[op] for op in self.waiting)
        op, self._has_started = self.waiting.popleft(), True
        return op, self.seconds_left * min(lanes * self._promises[op] / total, 1)
