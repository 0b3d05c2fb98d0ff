"""`with kgen.tuning():`"""

import math
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from numbers import Real

from kgen.autotune.choice import choose
from kgen.autotune.local import LocalRunner
from kgen.autotune.search import BudgetSpent, Limits, tune
from kgen.errors import ArgumentError, OutOfMemoryError
from kgen.ir.op import Op
from kgen.runtime.device import Device
from kgen.runtime.stream import Stream

__all__ = ["tuning"]
_searching = threading.Lock()  # two threads' searches would disturb each other's timings


class Session:
    """Its worker processes start with the first search, and end with the block."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self._runners: dict[Device, LocalRunner] = {}
        self._open = ExitStack()

    def meet(self, op: Op, stream: Stream) -> None:
        """Tune the op, unless it has a winner or the time is spent."""
        device = stream.device
        with _searching:
            if self.budget > 0 and choose(op, device.target, device.identity).origin != "winner":
                start = time.monotonic()
                if device not in self._runners:
                    self._runners[device] = self._open.enter_context(LocalRunner(device))
                limits = Limits(self.budget, share=self.budget / 2)  # half is kept for the calls to come
                try:
                    tune(op, self._runners[device], limits)
                except (OutOfMemoryError, BudgetSpent) as error:  # the call needs far less memory, and can fall back
                    warnings.warn(f"kgen: not tuning: {error}", RuntimeWarning, stacklevel=2)
                self.budget -= time.monotonic() - start

    def close(self) -> None:
        self.budget = 0
        self._open.close()


session: ContextVar[Session | None] = ContextVar("session", default=None)


@contextmanager
def tuning(budget: float | None = None) -> Iterator[None]:
    """Tune each problem that the calls inside meet and that has no winner yet, in `budget` seconds in all."""
    if budget is not None and not (isinstance(budget, Real) and budget >= 0):
        raise ArgumentError(f"budget={budget!r} must be a number of seconds, or None for no limit")
    token = session.set(opened := Session(math.inf if budget is None else budget))
    try:
        yield
    finally:
        opened.close()
        session.reset(token)
