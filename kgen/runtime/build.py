"""Building a plan's source, through a cache of binaries."""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from kgen.errors import ArgumentError, BuildError
from kgen.ir.plan import Plan
from kgen.runtime.device import Device
from kgen.runtime.driver import Program, cl, cl_characterize
from kgen.runtime.stream import Stream
from kgen.storage import BINARIES, FAILED_SOURCES, publish

_CHECKSUM_BYTES = 32
_BINARY_MEGABYTES = 256
_FAILED_SOURCE_BYTES = 16 << 20


class _Kernel(cl.Kernel):
    """On Intel's runtime, `kernel.program` is invalid once the program's last Python object is dropped."""

    def __init__(self, program: Program, name: str) -> None:
        super().__init__(program, name)
        self._kept_program = program


def fingerprint(plan: Plan, device: Device) -> str:
    """Covers all that shapes a binary. kgen passes no build options."""
    return hashlib.sha256("\n".join([device.platform, device.name, device.driver, plan.code]).encode()).hexdigest()


def build(plan: Plan, stream: Stream, keep: bool) -> list[cl.Kernel]:
    """A kernel for each launch. `keep` saves the binary for later processes, unless the driver does that by itself."""
    handle = stream.device.handle
    path = BINARIES.path(fingerprint(plan, stream.device))
    with suppress(OSError, cl.Error):
        saved = path.read_bytes()
        if hashlib.sha256(saved[_CHECKSUM_BYTES:]).digest() == saved[:_CHECKSUM_BYTES]:  # drivers crash on damaged ones
            program = Program(stream.context, [handle], [saved[_CHECKSUM_BYTES:]])
            with suppress(OSError):
                os.utime(path)  # marks it as in use
            return _kernels(program, plan, handle)
    program, kernels = _compile(plan, stream)
    if keep and not cl_characterize.has_src_build_cache(handle):
        binary, limit = _binary(program, handle), _binary_limit()
        publish(path, hashlib.sha256(binary).digest() + binary)
        BINARIES.trim(limit)
    return kernels


def _binary_limit() -> int:
    megabytes = os.environ.get("KGEN_BINARY_CACHE_MB", "").strip() or str(_BINARY_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", megabytes):
        raise ArgumentError(f"KGEN_BINARY_CACHE_MB={megabytes!r} must be a number of megabytes, such as 256")
    return int(float(megabytes) * 2**20)


def _kernels(program: Program, plan: Plan, handle: cl.Device) -> list[cl.Kernel]:
    """Some drivers find a fault only when they are asked for the kernel."""
    program._build(b"", [handle])
    return [_Kernel(program, launch.kernel) for launch in plan.launches]


def _binary(program: Any, handle: cl.Device) -> bytes:
    place = program.get_info(cl.program_info.DEVICES).index(handle)
    return bytes(program.get_info(cl.program_info.BINARIES)[place])


def _compile(plan: Plan, stream: Stream) -> tuple[Program, list[cl.Kernel]]:
    program = Program(stream.context, plan.code)
    try:
        return program, _kernels(program, plan, stream.device.handle)
    except cl.Error as error:
        log = str(program.get_build_info(stream.device.handle, cl.program_build_info.LOG)).strip()
        raise BuildError(
            f"the build of '{plan.problem}' failed on {stream.device}, driver {stream.device.driver}: {error}\n"
            f"config: {plan.config}\nsource: {_save_source(plan, stream.device)}\n"
            f"log: {log or '(the driver left it empty)'}"
        ) from None


def _save_source(plan: Plan, device: Device) -> Path:
    """The header goes last, so that the log's line numbers hold."""
    content = f"{plan.code}\n{plan.header}".encode()
    path = FAILED_SOURCES.path(fingerprint(plan, device))
    FAILED_SOURCES.trim(_FAILED_SOURCE_BYTES)
    if publish(path, content):
        return path
    with tempfile.NamedTemporaryFile(prefix="kgen-", suffix=".cl", delete=False) as file:
        file.write(content)
    return Path(file.name)
