"""Processes that run functions under a deadline, and that may die without harm to the caller.

They are new interpreters that never import the caller's script, so they need no main guard.
"""

import math
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar, cast

import cloudpickle

from kgen.errors import DeviceError, Error

Result = TypeVar("Result")
_START_SECONDS = 300
_TICK_SECONDS = 0.25
_LAST_WORDS_BYTES = 600


class WorkerLost(DeviceError):
    """The process crashed, or was ended for missing its deadline."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.hung, self.was_killed = status is None, status in (-signal.SIGKILL, -signal.SIGTERM)


class Unavailable(DeviceError):
    """No worker can be had, which is no fault of the function that was to run."""


class Crew:
    """The workers of one tuning run, and a folder for the files that they share. Neither outlives this process."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        try:
            self.folder = Path(tempfile.mkdtemp(prefix="kgen-tune-"))
        except OSError as error:
            raise Unavailable(f"tuning needs a temporary folder ({error}); set TMPDIR to one") from None
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        self._environment = {**environment, **os.environ, "PYTHONPATH": paths, "KGEN_CACHE_DIR": str(self.folder)}
        self._owner, self._lock, self.is_closed = os.getpid(), threading.Lock(), False
        self._processes: list[subprocess.Popen[bytes]] = []
        keeper = [sys.executable, "-IS", str(Path(__file__).with_name("keeper.py")), str(self._owner), str(self.folder)]
        self._keeper = subprocess.Popen(keeper, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0)

    def start(self, log: Path) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = Pipe()
        command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
        with self._lock, theirs:
            self.require_open()
            try:
                with log.open("wb") as output:
                    process = subprocess.Popen(
                        command,
                        env=self._environment,
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        pass_fds=[theirs.fileno()],
                        process_group=self._keeper.pid,
                    )
            except OSError as error:
                raise Unavailable(f"can't start a worker process: {error}") from None
            self._processes.append(process)
        return process, ours

    def require_open(self) -> None:
        if self.is_closed:
            raise Unavailable("tuning was stopped")

    def close(self) -> None:
        if os.getpid() == self._owner and not self.is_closed:
            with self._lock:
                self.is_closed = True
            for process in self._processes:
                process.kill()
            self._keeper.communicate(b".")
            for process in self._processes:
                process.wait()


class Worker:
    """One process, which starts when it is first needed and again after it is lost. It takes one call at a time."""

    def __init__(self, crew: Crew) -> None:
        self._crew, self._log = crew, crew.folder / f"{id(self)}.log"
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    @property
    def is_running(self) -> bool:
        return self._running is not None and self._running[0].poll() is None

    def call(self, seconds: float, function: Callable[..., Result], *arguments: Any) -> Result:
        """The function's result, or what it raised."""
        request = cloudpickle.dumps((function, arguments))  # an op may be defined in a script or notebook
        try:
            if not self.is_running:
                self._start()
            result, error = self._exchange(request, seconds)
        except BaseException:
            self.stop()
            self._crew.require_open()
            raise
        if error:
            raise error
        return cast("Result", result)

    def stop(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            process.kill()
            connection.close()
            with suppress(subprocess.TimeoutExpired):  # a driver may hold it until the GPU is reset
                process.wait(10)

    def _start(self) -> None:
        self.stop()
        self._running = self._crew.start(self._log)
        try:
            self._exchange(pickle.dumps((int, ())), _START_SECONDS)
        except WorkerLost as error:
            raise Unavailable(f"can't start a worker process with {sys.executable}: {error}") from None

    def _exchange(self, request: bytes, seconds: float) -> Any:
        assert self._running
        process, connection = self._running
        try:
            connection.send_bytes(request)
            waited = 0.0
            while not connection.poll(_TICK_SECONDS):
                waited += _TICK_SECONDS  # not the clock, which also runs while the machine or the job is suspended
                if process.poll() is not None:
                    raise EOFError
                if waited >= seconds:
                    raise WorkerLost(f"it didn't finish within {math.ceil(seconds)} seconds")
            return connection.recv()
        except (EOFError, OSError):
            status = process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise WorkerLost(f"it crashed its process ({cause})\n{self._last_words()}".strip(), status) from None

    def _last_words(self) -> str:
        with suppress(OSError):
            return self._log.read_bytes()[-_LAST_WORDS_BYTES:].decode(errors="replace")
        return ""


def _serve(connection: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are expected here
    os.set_inheritable(connection.fileno(), False)
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(_answer(connection.recv_bytes()))


def _answer(request: bytes) -> tuple[Any, Error | None]:
    try:
        function, arguments = pickle.loads(request)
        return function(*arguments), None
    except Error as error:
        return None, error
    except Exception as error:  # not every library's errors can be pickled
        return None, Error(f"{type(error).__name__}: {error}\n{traceback.format_exc()}")


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
