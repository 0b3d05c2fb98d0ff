"""Where the time of `kgen tune` goes. It takes that command's arguments, and starts with an empty cache.

Loading, checking and timing share one process, so their sum bounds the whole run. The other jobs run in parallel.
"""

import os
import sys
import tempfile
import time
from collections import defaultdict

from kgen.autotune.strategy import Strategy
from kgen.autotune.worker import Worker
from kgen.cli import main

spent: dict[str, list[float]] = defaultdict(list)


def clocked(method, name):
    def call(*arguments):
        start = time.perf_counter()
        try:
            return method(*arguments)
        finally:
            spent[name(*arguments)].append(time.perf_counter() - start)

    return call


if __name__ == "__main__":
    Worker.call = clocked(Worker.call, lambda _, seconds, job, *rest: job.__name__)
    Strategy.ask = clocked(Strategy.ask, lambda _: "ask")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KGEN_CACHE_DIR"] = folder
        try:
            clocked(main, lambda _: "the whole run")(["tune", *sys.argv[1:]])
        finally:
            print(f"\n{'Job':14} {'Calls':>6} {'Seconds':>8} {'Longest':>8}")
            for job, times in spent.items():
                print(f"{job:14} {len(times):6} {sum(times):8.2f} {max(times):8.2f}")
