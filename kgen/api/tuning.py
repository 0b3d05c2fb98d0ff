"""`with kgen.tuning():`"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real

from kgen.autotune.choice import choose
from kgen.autotune.search import tune
from kgen.errors import ArgumentError
from kgen.ir.op import Op
from kgen.runtime.stream import Stream

__all__ = ["tuning"]


class Session:
    def __init__(self, budget: float) -> None:
        self.budget = budget

    def meet(self, op: Op, stream: Stream) -> None:
        """Tune the op, unless it has a winner or the time is spent."""
        device = stream.device
        if self.budget > 0 and choose(op, device.target, device.identity).origin != "winner":
            start = time.monotonic()
            tune(op, stream, self.budget / 2)  # half is kept for the calls to come
            self.budget -= time.monotonic() - start


session: ContextVar[Session | None] = ContextVar("session", default=None)


@contextmanager
def tuning(budget: float | None = None) -> Iterator[None]:
    """Tune each problem that the calls inside meet and that has no winner yet, in `budget` seconds in all."""
    if budget is not None and not (isinstance(budget, Real) and budget >= 0):
        raise ArgumentError(f"budget={budget!r} must be a number of seconds, or None for no limit")
    token = session.set(Session(math.inf if budget is None else budget))
    try:
        yield
    finally:
        session.reset(token)
