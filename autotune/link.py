"""Requests to the C program of `kgen runner`, over the standard streams of the command that starts it."""

import math
import os
import re
import select
import shlex
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import IO, NamedTuple

from kgen.autotune.worker import Unavailable, WorkerLost
from kgen.errors import ArgumentError, LaunchError

GREETING = "kgen runner 1"  # the number changes with the protocol
SLOTS = 1024  # for buffers, and for programs
_START_SECONDS = 60
_GRACE_SECONDS = 5  # after which the program ends a request by itself, even if it can't be reached
_MAX_BANNER_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 20
_LAST_WORDS_BYTES = 600


class Reply(NamedTuple):
    status: int  # OpenCL's
    data: bytes


class Link:
    """One life of the program."""

    def __init__(self, command: str) -> None:
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise ArgumentError(f"--runner {command!r} is not a command: {error}") from None
        if not words:
            raise ArgumentError("--runner is empty; give the command that starts the program of 'kgen runner'")
        self._log: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115  # it lasts until stop()
        try:
            self._process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        except OSError as error:
            self._log.close()
            raise Unavailable(f"can't start the runner {command!r}: {error.strerror}") from None
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin.fileno(), self._process.stdout.fileno()
        os.set_blocking(self._input, False)
        self._received, self.is_open = bytearray(), True
        try:
            self._greet()
        except WorkerLost as error:
            raise Unavailable(
                f"{command!r} must start the program of this version's 'kgen runner', with no terminal, but {error}"
            ) from None

    def ask(self, verb: str, a: int = 0, b: int = 0, data: bytes = b"", *, seconds: float) -> Reply:
        self._allow(seconds)
        request = memoryview(f"{verb} {math.ceil(seconds) + _GRACE_SECONDS} {a} {b} {len(data)}\n".encode() + data)
        while request:
            self._await([], [self._input])
            try:
                request = request[os.write(self._input, request[:_CHUNK_BYTES]) :]
            except OSError:
                raise self._lost("it ended") from None
        if not (header := re.fullmatch(rb"(-?\d{1,10}) (\d{1,15})\n", self._line())):
            raise self._lost("its reply made no sense")
        while len(self._received) < int(header[2]):
            self._receive()
        return Reply(int(header[1]), self._take(int(header[2])))

    def do(self, verb: str, a: int = 0, b: int = 0, data: bytes = b"", *, seconds: float) -> bytes:
        status, answer = self.ask(verb, a, b, data, seconds=seconds)
        if status:
            raise LaunchError(f"the runner's driver refused to {verb}, with OpenCL error {status}")
        return answer

    def stop(self) -> None:
        if self.is_open:
            self.is_open = False
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):  # a driver may hold it until the GPU is reset
                self._process.wait(10)
            for file in filter(None, (self._process.stdin, self._process.stdout, self._log)):
                file.close()

    def _greet(self) -> None:
        """A login may print other lines first."""
        self._allow(_START_SECONDS)
        skipped = 0
        while (line := self._line()) != f"{GREETING}\n".encode():
            if line.startswith(b"kgen runner") or (skipped := skipped + len(line)) > _MAX_BANNER_BYTES:
                raise self._lost(f"it said {line[:60]!r}")

    def _allow(self, seconds: float) -> None:
        if not self.is_open:
            raise Unavailable("the runner was stopped")
        self._seconds, self._deadline = seconds, time.monotonic() + seconds

    def _line(self) -> bytes:
        while not (end := self._received.find(b"\n") + 1):
            if len(self._received) > _MAX_BANNER_BYTES:
                raise self._lost("its reply made no sense")
            self._receive()
        return self._take(end)

    def _take(self, size: int) -> bytes:
        taken = bytes(self._received[:size])
        del self._received[:size]
        return taken

    def _receive(self) -> None:
        self._await([self._output], [])
        if not (chunk := os.read(self._output, _CHUNK_BYTES)):
            raise self._lost("it ended")
        self._received += chunk

    def _await(self, readable: list[int], writable: list[int]) -> None:
        if not any(select.select(readable, writable, [], max(self._deadline - time.monotonic(), 0))):
            raise self._lost(f"it didn't answer within {math.ceil(self._seconds)} seconds", hung=True)

    def _lost(self, cause: str, hung: bool = False) -> Unavailable | WorkerLost:
        if not self.is_open:  # another thread did it, so no candidate is to blame
            return Unavailable("the runner was stopped")
        self._log.seek(max(os.fstat(self._log.fileno()).st_size - _LAST_WORDS_BYTES, 0))
        last_words = self._log.read(_LAST_WORDS_BYTES).decode(errors="replace")
        self.stop()
        return WorkerLost(f"{cause}\n{last_words}".strip(), None if hung else 1)
