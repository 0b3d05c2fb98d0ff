"""Runs candidates through the C program of `kgen runner`. Plans, test data and comparisons are made on this side."""

import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self, TypeVar

import numpy as np

from kgen.autotune.link import SLOTS, Link
from kgen.autotune.local import BUILD_SECONDS, rejecting
from kgen.autotune.remote_device import RemoteDevice
from kgen.autotune.worker import Unavailable, WorkerLost
from kgen.errors import BuildError, CheckError, ConfigError, Error, LaunchError, OutOfMemoryError
from kgen.ir.config import Config
from kgen.ir.interpret import evaluate
from kgen.ir.op import Op
from kgen.ir.plan import Plan
from kgen.runtime.build import fingerprint
from kgen.runtime.executable import host_type, require_group_size, require_scratch_room
from kgen.schedules.planner import planner
from kgen.verify.cases import Case, lead
from kgen.verify.compare import failing
from kgen.verify.trial import bound, make_cases, require_room, wrong_result

Result = TypeVar("Result")
_TRANSFER_SECONDS = 600
_PROGRAMS = 64  # that stay built


class _Bench:
    """What one life of the program holds."""

    def __init__(self, link: Link, device: RemoteDevice) -> None:
        self.link, self._device = link, device
        self._programs: dict[str, int] = {}
        self._slots: dict[tuple[str, int | str], int] = {}  # by tensor, and case number or purpose
        self._loaded: list[Case] | None = None
        self._ready: str | None = None  # the source whose launches are set up for timing

    def build(self, plan: Plan) -> int:
        if plan.code not in self._programs:
            if len(self._programs) == _PROGRAMS:
                del self._programs[next(iter(self._programs))]
            slot = min(set(range(_PROGRAMS)) - set(self._programs.values()))
            status, log = self.link.ask("build", slot, data=plan.code.encode(), seconds=BUILD_SECONDS)
            if status:
                text = log.decode(errors="replace").strip("\0\n ") or "(the driver left it empty)"
                raise BuildError(
                    f"the build of '{plan.problem}' failed on {self._device}, with OpenCL error {status}\n"
                    f"config: {plan.config}\nlog: {text}"
                )
            self._programs[plan.code] = slot
        return self._programs[plan.code]

    def load(self, op: Op, cases: list[Case]) -> None:
        if self._loaded is not cases:
            while self._slots:
                self._store(self._slots.popitem()[1])
            self._loaded = self._ready = None
            for number, case in enumerate(cases):
                for name, memory in case.memory.items():
                    self._store(self._slot(name, number), data=memory.tobytes())
            for name in op.outputs:
                self._store(self._slot(name, "written"), cases[0].memory[name].nbytes)
            self._loaded = cases

    def check(self, op: Op, plan: Plan, cases: list[Case], seconds: float) -> None:
        for number, case in enumerate(cases):
            self._run_afresh(op, plan, number, seconds)
            for name, expected in case.expected.items():
                fetched = self.link.do("fetch", self._slot(name, "written"), seconds=_TRANSFER_SECONDS)
                got = np.frombuffer(fetched, case.memory[name].dtype)
                if count := int(failing(got, expected.memory, expected.absolute, expected.relative).sum()):
                    raise wrong_result(bound(op)[0], plan, case, name, got, count)
        self._ready = plan.code

    def time(self, op: Op, plan: Plan, cases: list[Case], runs: int, seconds: float) -> float:
        if self._ready != plan.code:
            self._run_afresh(op, plan, len(cases) - 1, seconds)
            self._ready = plan.code
        return float(struct.unpack("<d", self.link.do("run", runs, seconds=seconds))[0] / runs)

    def _run_afresh(self, op: Op, plan: Plan, case: int, seconds: float) -> None:
        """Outputs start as the case has them, and scratch memory is poisoned."""
        (op, extents), do, self._ready = bound(op), self.link.do, None
        scalars, program = op.example_scalars() | extents, self.build(plan) if plan.launches else 0
        slots = {name: self._slot(name, "written" if name in op.outputs else case) for name in op.tensors}
        offsets = {name: lead(tensor) - int(tensor.layout.bounds[0]) for name, tensor in op.tensors.items()}
        require_scratch_room(plan, self._device)
        do("clear", seconds=seconds)
        for name in op.outputs:
            do("copy", slots[name], self._slot(name, case), seconds=seconds)
        for number, tensor in enumerate(plan.scratch):
            slots[tensor.name] = self._slot("scratch", f"number {number}")
            self._store(slots[tensor.name], evaluate(tensor.bytes, extents) or 1)
        for launch in plan.launches:
            sizes = f"{launch.kernel} {evaluate(launch.groups, extents) * launch.group_size} {launch.group_size}"
            limit = int.from_bytes(do("append", program, data=sizes.encode(), seconds=BUILD_SECONDS), "little")
            require_group_size(plan, launch, limit, self._device)
            for position, argument in enumerate(launch.arguments):
                if argument.kind == "buffer":
                    do("argument", position, slots[argument.name], seconds=seconds)
                else:
                    value = (offsets if argument.kind == "offset" else scalars)[argument.name]
                    do("argument", position, data=np.array(value, host_type(argument)).tobytes(), seconds=seconds)
        do("run", 1, seconds=seconds)

    def _slot(self, name: str, purpose: int | str) -> int:
        slot = self._slots.setdefault((name, purpose), len(self._slots))
        if slot >= SLOTS:
            raise ConfigError(f"a runner holds at most {SLOTS} buffers")
        return slot

    def _store(self, slot: int, poisoned_bytes: int = 0, data: bytes = b"") -> None:
        if status := self.link.ask("store", slot, poisoned_bytes, data, seconds=_TRANSFER_SECONDS).status:
            raise OutOfMemoryError(
                f"{self._device} has no room for {poisoned_bytes or len(data)} bytes (OpenCL error {status}); "
                "use a smaller batch"
            )


class RemoteRunner:
    """A Runner. It starts the command again whenever the program is lost."""

    builders, shares_cores = 1, True  # the program does one thing at a time

    def __init__(self, command: str, seed: int = 0) -> None:
        self._command, self._seed, self._lock, self._is_closed = command, seed, threading.Lock(), False
        self.device = device = RemoteDevice(link := Link(command))
        self.target, self.identity, self.driver = device.target, device.identity, device.driver
        self._bench = _Bench(link, device)
        self._cases: dict[Op, list[Case]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._bench.link.stop()

    def room_for(self, op: Op) -> int:
        return 1

    @contextmanager
    def loaded(self, op: Op) -> Iterator[None]:
        require_room(op, self.device)
        self._cases[op] = make_cases(op, seed=self._seed)
        try:
            self._on_the_bench(lambda bench: bench.load(op, self._cases[op]))
            yield
        finally:
            del self._cases[op]

    def plan(self, op: Op, config: Config) -> Plan:
        with rejecting("planning failed"):
            return planner(op, self.target).plan(config)

    def fingerprint(self, plan: Plan) -> str:
        return fingerprint(plan, self.device)

    def build(self, plan: Plan) -> None:
        with rejecting("the build failed"):
            self._on_the_bench(lambda bench: bench.build(plan) if plan.launches else 0)

    def verify(self, op: Op, plan: Plan, seconds: float = _TRANSFER_SECONDS) -> None:
        """As `check`, but it raises the failure itself."""
        self._on_the_bench(lambda bench: bench.check(op, plan, self._cases[op], seconds), op)

    def check(self, op: Op, plan: Plan, seconds: float) -> None:
        with rejecting("the run failed"):
            self.verify(op, plan, seconds)

    def time(self, op: Op, plan: Plan, runs: int, seconds: float) -> float:
        with rejecting("the run failed"):
            return self._on_the_bench(lambda bench: bench.time(op, plan, self._cases[op], runs, seconds), op)

    def _on_the_bench(self, job: Callable[[_Bench], Result], op: Op | None = None) -> Result:
        """An earlier candidate or a dropped connection may be to blame, so a failure gets a try in a fresh process."""
        with self._lock:
            try:
                return self._attempt(job, op)
            except (CheckError, LaunchError, WorkerLost) as error:
                if isinstance(error, WorkerLost) and error.hung:
                    raise
            return self._attempt(job, op)

    def _attempt(self, job: Callable[[_Bench], Result], op: Op | None) -> Result:
        if self._is_closed:
            raise Unavailable("tuning was stopped")
        if not self._bench.link.is_open:
            self._reopen()
        try:
            if op:
                self._bench.load(op, self._cases[op])
            return job(self._bench)
        except (CheckError, LaunchError):
            self._bench.link.stop()
            raise

    def _reopen(self) -> None:
        link = Link(self._command)
        with suppress(Error):
            if ((found := RemoteDevice(link)).identity, found.driver) == (self.identity, self.driver):
                self._bench = _Bench(link, self.device)
                return
        link.stop()
        raise Unavailable(f"the runner {self._command!r} no longer reaches {self.device}; run the command again")
