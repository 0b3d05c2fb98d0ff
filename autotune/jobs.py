"""The functions that run inside worker processes, and what those keep between calls."""

import mmap
import pickle
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kgen.errors import DeviceError, LaunchError, OutOfMemoryError
from kgen.ir.config import Config
from kgen.ir.op import Op
from kgen.ir.plan import Plan
from kgen.ir.target import Target
from kgen.runtime.device import find_device
from kgen.runtime.executable import Executable
from kgen.runtime.stream import Stream, choose_stream
from kgen.schedules.planner import planner
from kgen.verify.cases import Case, make_case
from kgen.verify.trial import Trial, bound


class CaseFile(NamedTuple):
    """A pickle and then its arrays, so that hundreds of megabytes pass between processes as one mapping."""

    path: Path
    sizes: list[int]

    def read(self) -> Case:
        with self.path.open("rb") as file:
            memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        head, *buffers = (memory[start:end] for start, end in pairwise(accumulate(self.sizes, initial=0)))
        case: Case = pickle.loads(head, buffers=buffers)
        return case


@dataclass
class _Problem:
    trial: Trial
    built: dict[str, Executable] = field(default_factory=dict)

    def executable(self, plan: Plan) -> Executable:
        if plan.code not in self.built:
            self.built[plan.code] = Executable(plan, self.trial.stream)
        return self.built[plan.code]


_problems: dict[str, _Problem] = {}
_stream: Stream
_last_timed = ""


def open_device(number: int, name: str) -> None:
    global _stream
    if str(device := find_device(number)) != name:
        raise DeviceError(f"device {number} is {device} in a new process, not {name}; choose devices before using any")
    _stream = choose_stream(device)


def write_case(op: Op, whole: bool, path: Path) -> CaseFile:
    buffers: list[pickle.PickleBuffer] = []
    try:
        head = pickle.dumps(_checkable_case(op, whole), protocol=5, buffer_callback=buffers.append)
        parts = [memoryview(head), *(buffer.raw() for buffer in buffers)]
        with path.open("wb") as file:
            return CaseFile(path, [file.write(part) for part in parts])
    except MemoryError as error:
        raise OutOfMemoryError(f"no room for the reference of '{op}': {error}; use a smaller batch") from None
    except OSError as error:
        raise DeviceError(f"can't keep the test data of '{op}' in {path.parent} ({error}); set TMPDIR") from None


def _checkable_case(op: Op, whole: bool) -> Case:
    """No candidate matches a NaN, so a search would build them all and blame each."""
    case = make_case(bound(op)[0], whole)
    if any(np.isnan(expected.memory).any() for expected in case.expected.values()):
        raise DeviceError(f"'{op}' gives NaN on test data of both signs, so no config can be checked; leave it untuned")
    return case


def plan(op: Op, target: Target, config: Config) -> Plan:
    return planner(op, target).plan(config)


def build(plan: Plan) -> None:
    """The binary lands in the driver's cache or the crew's, where the process that runs it will find it."""
    Executable(plan, _stream)


def load(op: Op, files: list[CaseFile]) -> None:
    _problems[op.text] = _Problem(Trial(op, _stream, cases=[file.read() for file in files]))


def unload(text: str) -> None:
    del _problems[text]


def check(text: str, plan: Plan) -> None:
    global _last_timed
    problem = _problems[text]
    try:
        problem.trial.check(problem.executable(plan))
    except LaunchError:
        _stream.finish()  # raises if the cause was a fault in an earlier launch
        raise
    _last_timed = plan.code


def time(text: str, plan: Plan, runs: int) -> float:
    """A repeated call finds its own data in the caches, not another plan's."""
    global _last_timed
    problem = _problems[text]
    if _last_timed != plan.code and runs > 1:
        problem.trial.time(problem.executable(plan), 1)
    _last_timed = plan.code
    return problem.trial.time(problem.executable(plan), runs)
