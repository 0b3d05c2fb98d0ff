"""Record, for each held-out problem, the timings of the tuner's search and of a pool of sampled configs.

    python benchmarks/record_search.py FOLDER [--seconds 200] [--jobs 15] [--device gpu]

Processes plan and build side by side, and take turns to time. Results are not checked. Lines are appended to
FOLDER/timings.jsonl as they come; replay_search.py reads them.
"""

import argparse
import fcntl
import json
import multiprocessing
import os
import signal
import time
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np

from kgen.autotune.choice import choose
from kgen.autotune.strategy import Strategy
from kgen.errors import BuildError, ConfigError, DeviceError
from kgen.ir.config import Config
from kgen.ir.dtype import DType
from kgen.ir.op import Op
from kgen.ir.plan import Plan
from kgen.ir.target import Target
from kgen.ir.tensor import Tensor
from kgen.problems.workload import read_workload
from kgen.runtime.array import Array
from kgen.runtime.executable import Executable
from kgen.runtime.stream import Stream, choose_stream
from kgen.schedules.family import power_at_least
from kgen.schedules.planner import planner

HELD_OUT = Path(__file__).with_name("held_out.txt")
CPU_BATCH, GPU_BATCH = 1, 16
_OUTSTANDING = 4  # asks, as when the tuner builds in parallel
_SAMPLES_PER_TASK = 5
_BATCH_SECONDS, _HOPELESS_SECONDS, _HANG_SECONDS = 0.0012, 0.05, 5
_MAX_SCRATCH_BYTES = 1 << 30


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workload", type=Path, default=HELD_OUT)
    parser.add_argument("--seconds", type=float, default=200, help="stop after this long")
    parser.add_argument("--jobs", type=int, default=15, help="processes")
    parser.add_argument("--candidates", type=int, default=40, help="of the search, per problem")
    parser.add_argument("--samples", type=int, default=300, help="per problem")
    parser.add_argument("--seed", type=int, default=0, help="another, with --candidates 0, adds to a pool")
    parser.add_argument("--device")
    return parser.parse_args()


def held_out(target: Target, workload: Path = HELD_OUT) -> list[Op]:
    return [entry.op for entry in read_workload(workload, CPU_BATCH if target.is_cpu else GPU_BATCH)]


class Recorder:
    """One process's share of the work."""

    def __init__(self, given: argparse.Namespace) -> None:
        self.given, self.stream = given, choose_stream(given.device)
        self.target = self.stream.device.target
        self.ops = held_out(self.target, given.workload)

    def search(self, op: Op) -> None:
        plans, identity = planner(op, self.target), self.stream.device.identity
        untuned, default = choose(op, self.target, identity), plans.complete()
        strategy = Strategy(op, self.target, self.given.candidates, [default, untuned.config], identity)
        by_source: dict[str, list[float] | None] = {}
        while room := min(self.given.candidates - len(by_source), _OUTSTANDING):
            asked = list(islice(iter(strategy.ask, None), room))
            if not asked:
                return
            for plan in map(plans.plan, asked):
                kind = "same source" if plan.code in by_source else "search"
                if kind == "search":
                    by_source[plan.code] = self.measure(op, plan)
                seconds = by_source[plan.code]
                self.write(op, kind, plan.config, seconds=seconds)
                strategy.tell(plan.config, seconds and seconds[0])

    def sample(self, op: Op, first: int) -> None:
        for number in range(first, min(first + _SAMPLES_PER_TASK, self.given.samples)):
            plan = self.draw(op, Random(f"{op} {number} {self.given.seed}"))
            self.write(op, "sample", plan.config, seconds=self.measure(op, plan))

    def draw(self, op: Op, random: Random) -> Plan:
        """A random plan, of a family that may win, that gives each compute unit some work."""
        plans = planner(op, self.target)
        families = plans.stages()[0].contenders
        least_items = self.target.compute_units * (1 if self.target.is_cpu else 32)
        for _ in range(20):
            config = plans.sample(random, random.choice(families[:1] * 3 + families))
            if random.random() < 0.5:
                with suppress(ConfigError):
                    config = plans.adapted(config)
            plan = plans.plan(config)
            main = [launch for launch in plan.launches if f"_{config['family']}" in launch.kernel]
            is_busy = all(launch.groups * launch.group_size >= least_items for launch in main)
            if is_busy and sum(tensor.bytes for tensor in plan.scratch) <= _MAX_SCRATCH_BYTES:
                break
        return plan

    def measure(self, op: Op, plan: Plan) -> list[float] | None:
        """Two separate timings, one to choose by and one to score the choice; or None if the plan fails."""
        stream, scalars = self.stream, op.example_scalars()
        try:
            executable = Executable(plan, stream, keep_binary=False)
        except (BuildError, ConfigError):
            return None
        arrays = {
            name: Array(stream, noise(stream, t.dtype, power_at_least(t.bytes), name).buffer, 0, t, [])
            for name, t in op.tensors.items()
        }
        written = [arrays[name] for name in op.outputs]

        def timed(runs: int) -> float:
            start = time.perf_counter()
            for _ in range(runs):
                executable.run(stream, arrays, scalars, written, scratch)
            stream.finish()
            return (time.perf_counter() - start) / runs

        with (self.given.folder / "turn.lock").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            signal.alarm(_HANG_SECONDS)  # it ends the process, which frees the lock; the pool starts another
            try:
                scratch = {
                    t.name: Array(stream, stream.allocate(power_at_least(t.bytes)), 0, t, []) for t in plan.scratch
                }
                if (seconds := timed(1)) > _HOPELESS_SECONDS and not self.target.is_cpu:
                    return [seconds, seconds]
                runs = round(_BATCH_SECONDS / (seconds := timed(1)))
                return [min(timed(runs) for _ in range(3)) for _ in range(2)] if runs else [seconds, timed(1)]
            except DeviceError as error:
                self.require_context(op, plan, error)
                return None
            finally:
                signal.alarm(0)

    def require_context(self, op: Op, plan: Plan, error: DeviceError) -> None:
        """A fault on a GPU ruins the context for good."""
        self.write(op, "fault", plan.config, error=str(error))
        try:
            Array.uploaded(self.stream, Tensor.dense((1,)), np.ones(1, "float32")).numpy()
        except DeviceError:
            os._exit(1)

    def write(self, op: Op, kind: str, config: Config, **fields: object) -> None:
        line = json.dumps({"problem": op.text, "kind": kind, "config": str(config), **fields})
        with (self.given.folder / "timings.jsonl").open("a") as file:
            file.write(f"{line}\n")


@cache
def noise(stream: Stream, dtype: DType, size: int, name: str) -> Array:
    """Problems share these. Each tensor's name gets its own, so that operands don't share cache lines."""
    numbers = np.resize(np.random.default_rng(0).standard_normal(1 << 18).astype(dtype.numpy), size // dtype.size)
    return Array.uploaded(stream, Tensor.dense(numbers.shape, dtype), numbers)


@cache
def recorder() -> Recorder:
    return Recorder(options())


def work(problem: int, first_sample: int | None) -> None:
    op = recorder().ops[problem]
    recorder().search(op) if first_sample is None else recorder().sample(op, first_sample)


def main() -> None:
    given = options()
    deadline = time.monotonic() + given.seconds
    given.folder.mkdir(parents=True, exist_ok=True)
    problems = range(len(read_workload(given.workload, CPU_BATCH)))
    rounds = [*[None] * bool(given.candidates), *range(0, given.samples, _SAMPLES_PER_TASK)]
    with multiprocessing.get_context("spawn").Pool(given.jobs) as pool:
        tasks = [pool.apply_async(work, (p, first), error_callback=print) for first in rounds for p in problems]
        for task in tasks:
            task.wait(max(deadline - time.monotonic(), 0))
        print(f"{sum(task.ready() for task in tasks)} of {len(tasks)} tasks ended")


if __name__ == "__main__":
    main()
