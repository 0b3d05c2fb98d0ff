"""`with kgen.recording(path):`, which KGEN_RECORD puts around a whole program."""

import atexit
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kgen.api.tracing import observing
from kgen.errors import ArgumentError, DTypeError
from kgen.ir.op import Op
from kgen.problems.workload import MAX_REPEAT
from kgen.storage import warn_once

__all__ = ["recording"]


class _Recorder:
    """A problem's line is appended at its first call, and its count is then kept up in place.

    So processes can share a file, and one that is killed leaves every problem, with at least half of its count.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._process, self._lock = path, os.getpid(), threading.Lock()
        self._counts: Counter[str] = Counter()
        self._places: dict[str, int] = {}
        try:
            self._append(b"# Problems recorded by kgen\n")  # it also ends a last line that has no line break
        except (OSError, ValueError) as error:
            raise ArgumentError(f"can't record to {path}: {getattr(error, 'strerror', None) or error}") from None

    def observe(self, op: Op, *_: object) -> None:
        with self._lock:
            self._forget_the_parents_calls()
            self._counts[op.text] += 1
            if self._counts[op.text].bit_count() == 1:
                self._write(op.text)

    def finish(self) -> None:
        with self._lock:
            self._forget_the_parents_calls()
            for problem in self._counts:
                self._write(problem)

    def _forget_the_parents_calls(self) -> None:
        if self._process != os.getpid():
            self._process, self._counts, self._places = os.getpid(), Counter(), {}

    def _write(self, problem: str) -> None:
        start = f"{problem} repeat=".encode()
        line = start + f"{min(self._counts[problem], MAX_REPEAT):<{len(str(MAX_REPEAT))}}\n".encode()
        try:
            if problem not in self._places or not self._overwrite(self._places[problem], start, line):
                self._places[problem] = self._append(line)
        except OSError as error:
            warn_once(self._path, f"can't record to {self._path} ({error.strerror}), so it will lack some calls")

    def _append(self, line: bytes) -> int:
        with self._path.open("ab", buffering=0) as file:
            file.write(line)
            return file.tell() - len(line)

    def _overwrite(self, place: int, start: bytes, line: bytes) -> bool:
        """Returns False if somebody has edited the line away."""
        with open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:
            file.seek(place)
            old = file.read(len(line))
            if not (old.startswith(start) and old.find(b"\n") == len(line) - 1):
                return False
            file.seek(place)
            file.write(line)
            return True


@contextmanager
def recording(path: str | os.PathLike[str]) -> Iterator[None]:
    """Add the problems that the calls inside meet, on any thread, to a workload file for `kgen tune`."""
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"recording: path must name a file, not {path!r}")
    recorder = _Recorder(Path(path).expanduser().absolute())
    try:
        with observing(recorder.observe):
            yield
    finally:
        recorder.finish()


if _file := os.environ.get("KGEN_RECORD"):
    _whole_program = ExitStack()
    _whole_program.enter_context(recording(_file))
    atexit.register(_whole_program.close)
