"""References are slow, so the host works on the next problems' while a GPU runs this one's kernels."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import TypeVar

from kgen.ir.op import Op
from kgen.runtime.stream import Stream
from kgen.verify.trial import require_room

Result = TypeVar("Result")
_MAX_THREADS = 6  # each holds a whole problem's data


def worked_ahead(
    work: Callable[[Op], Result], ops: Sequence[Op], stream: Stream, quiet: bool = False
) -> Iterator[Callable[[], Result]]:
    """For each op, a function that gives its `work` or raises. With `quiet`, no work runs between two of them."""

    def guarded(op: Op) -> Result:
        require_room(op, stream.device)
        return work(op)

    if stream.device.is_cpu:  # its cores are the ones being timed
        yield from (partial(guarded, op) for op in ops)
        return
    threads = min(max((os.cpu_count() or 1) // 3, 1), _MAX_THREADS)
    waiting, started = deque(ops), deque[Future[Result]]()
    with ThreadPoolExecutor(threads) as pool:
        while waiting or started:
            if not (quiet and started):
                while waiting and len(started) < threads + (not quiet):
                    started.append(pool.submit(guarded, waiting.popleft()))
            if quiet:
                wait(started)
            yield started.popleft().result
