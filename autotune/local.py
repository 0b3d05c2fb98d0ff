"""Runs candidates on a device of this machine: several processes plan and build, and one checks and times."""

import os
import re
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from math import inf
from queue import LifoQueue
from typing import Any, Self, TypeVar

from kgen.autotune import jobs
from kgen.autotune.runner import Rejected
from kgen.autotune.worker import Crew, Unavailable, Worker, WorkerLost
from kgen.errors import BuildError, ConfigError, DeviceError, Error, LaunchError, OutOfMemoryError
from kgen.ir.config import Config
from kgen.ir.op import Op
from kgen.ir.plan import Plan
from kgen.runtime.build import fingerprint
from kgen.runtime.device import Device, devices
from kgen.verify.trial import bytes_needed, require_room

Result = TypeVar("Result")
BUILD_SECONDS = 120.0
_LOAD_SECONDS = 600
_MAX_BUILDERS = 16
_GPU_BYTES_PER_BUILDER = 3 << 30  # each one's context takes some hundred megabytes
_DATA_SHARE = 4  # problems that are loaded together take at most this fraction of the device's memory
_HARMLESS = (BuildError, ConfigError, LaunchError, OutOfMemoryError)  # no memory can have been damaged


class LocalRunner:
    """A Runner. Its processes last until it is closed."""

    def __init__(self, device: Device) -> None:
        if device not in devices():
            raise DeviceError(f"tuning runs in another process, which can't open {device}; use one of kgen.devices()")
        self.device, self.target, self.identity, self.driver = device, device.target, device.identity, device.driver
        self.shares_cores, self.builders = device.is_cpu, _builder_count(device)
        self._address = devices().index(device), str(device)
        self._crew = Crew({} if device.is_cpu else {"OPENBLAS_NUM_THREADS": "2"})  # many references are made at once
        self._idle = LifoQueue[Worker]()  # the last one used goes first, so that a small run starts few
        for _ in range(self.builders):
            self._idle.put(Worker(self._crew))
        self._bench, self._bench_lock = Worker(self._crew), threading.Lock()
        self._files: dict[str, list[jobs.CaseFile]] = {}
        self._on_bench: set[str] = set()
        self._has_run: set[str] = set()  # the sources that the bench's process has been exposed to

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._crew.close()

    def room_for(self, op: Op) -> int:
        return max(self.device.memory_bytes // _DATA_SHARE // max(bytes_needed(op), 1), 1)

    @contextmanager
    def loaded(self, op: Op) -> Iterator[None]:
        require_room(op, self.device)
        paths = {whole: self._crew.folder / uuid.uuid4().hex for whole in (True, False)}
        threads = ThreadPoolExecutor(3)
        try:
            made = [threads.submit(self._on_builder, inf, jobs.write_case, op, w, path) for w, path in paths.items()]
            threads.submit(self._warm_up)
            try:
                self._files[op.text] = [future.result() for future in made]
            except WorkerLost as error:
                raise DeviceError(f"can't compute the reference of '{op}': {error}; use a smaller batch") from None
            with self._bench_lock:
                self._load(op)
            yield
        finally:
            threads.shutdown(wait=False)
            self._unload(op)
            for path in paths.values():
                path.unlink(missing_ok=True)

    def plan(self, op: Op, config: Config) -> Plan:
        with rejecting("planning failed"):
            return self._on_builder(BUILD_SECONDS, jobs.plan, op, self.target, config)

    def fingerprint(self, plan: Plan) -> str:
        return fingerprint(plan, self.device)

    def build(self, plan: Plan) -> None:
        with rejecting("the build failed"):
            self._on_builder(BUILD_SECONDS, jobs.build, plan)

    def check(self, op: Op, plan: Plan, seconds: float) -> None:
        self._on_the_bench(op, plan, seconds, jobs.check)

    def time(self, op: Op, plan: Plan, runs: int, seconds: float) -> float:
        return self._on_the_bench(op, plan, seconds, jobs.time, runs)

    def _on_builder(self, seconds: float, job: Callable[..., Result], *arguments: Any) -> Result:
        worker = self._idle.get()
        try:
            self._open(worker)
            try:
                return worker.call(seconds, job, *arguments)
            except WorkerLost as error:
                if not error.was_killed:
                    raise
            self._open(worker)  # a process that was killed while idle may seem alive until its last thread ends
            return worker.call(seconds, job, *arguments)
        finally:
            self._idle.put(worker)

    def _on_the_bench(self, op: Op, plan: Plan, seconds: float, job: Callable[..., Result], *more: Any) -> Result:
        """A stray write may show only in a later candidate, so a failure counts once it happens in a fresh process."""
        with self._bench_lock:
            while True:
                self._load(op)
                self._has_run.add(plan.code)
                with rejecting("the run failed"):
                    try:
                        return self._bench.call(seconds, job, op.text, plan, *more)
                    except _HARMLESS:
                        raise
                    except Error as error:
                        self._bench.stop()
                        if len(self._has_run) == 1 or (isinstance(error, WorkerLost) and error.hung):
                            raise

    def _open(self, worker: Worker) -> None:
        if not worker.is_running:
            try:
                worker.call(_LOAD_SECONDS, jobs.open_device, *self._address)
            except Error as error:
                worker.stop()
                raise Unavailable(f"a worker process can't use {self.device}: {error}") from None

    def _open_bench(self) -> None:
        if not self._bench.is_running:
            self._on_bench.clear()
            self._has_run.clear()
            self._open(self._bench)

    def _warm_up(self) -> None:
        with self._bench_lock:
            self._open_bench()

    def _load(self, op: Op) -> None:
        self._open_bench()
        if op.text not in self._on_bench:
            self._bench.call(_LOAD_SECONDS, jobs.load, op, self._files[op.text])
            self._on_bench.add(op.text)

    def _unload(self, op: Op) -> None:
        if self._files.pop(op.text, None):
            with self._bench_lock, suppress(Error):
                if op.text in self._on_bench and self._bench.is_running:
                    self._on_bench.remove(op.text)
                    self._bench.call(_LOAD_SECONDS, jobs.unload, op.text)


def _builder_count(device: Device) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not device.is_cpu:  # two cores stay free for the search and for the enqueues that are being timed
        cores = min(cores - 2, device.memory_bytes // _GPU_BYTES_PER_BUILDER)
    return min(max(cores, 1), _MAX_BUILDERS)


@contextmanager
def rejecting(step: str) -> Iterator[None]:
    try:
        yield
    except Unavailable:
        raise
    except WorkerLost as error:
        raise Rejected(f"{step}: {error}", is_lasting=not error.was_killed) from None
    except Error as error:
        reason = re.sub(r"\nsource: .*", "", str(error))  # that file goes with the crew's folder
        raise Rejected(reason, is_lasting=type(error) not in (Error, OutOfMemoryError)) from None
