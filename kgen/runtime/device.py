"""Finding devices, and learning what each can really do."""

from __future__ import annotations

import os
import threading
from dataclasses import replace
from functools import cache, cached_property
from typing import TypeAlias

import numpy as np

from kgen.codegen.environment import render
from kgen.errors import DeviceError
from kgen.ir.target import HOPPER_LOCAL_BYTES, Target
from kgen.runtime.driver import Program, cl, claim_process

NO_DEVICE = (
    "no OpenCL device was found. For a GPU, install its vendor's OpenCL driver. For the CPU, run "
    "pip install '.[cpu]' in kgen's folder (x86-64 Linux), or install PoCL (Debian and Ubuntu: "
    "apt install pocl-opencl-icd)"
)
_creation = threading.Lock()  # threads that start together must end up with one context


class Device:
    def __init__(self, handle: cl.Device) -> None:
        self.handle = handle
        self.name = " ".join(handle.name.split())
        self.platform = handle.platform.name.strip()
        self.driver = handle.driver_version.strip()
        self.is_cpu = bool(handle.type & cl.device_type.CPU) and not handle.type & cl.device_type.GPU
        self.memory_bytes, self.max_buffer_bytes = handle.global_mem_size, handle.max_mem_alloc_size

    @cached_property
    def context(self) -> cl.Context:
        with _creation:
            return _opened(self.handle)[0]

    @cached_property
    def queue(self) -> cl.CommandQueue:
        with _creation:
            return _opened(self.handle)[1]

    @property
    def target(self) -> Target:
        """What schedules may use. KGEN_PTX=0 leaves only portable OpenCL C."""
        full = self._full_target
        return self._portable_target if full.ptx and os.environ.get("KGEN_PTX") == "0" else full

    @property
    def identity(self) -> str:
        """Names the devices that share a winner. The driver's version is not part of it."""
        return f"{self.platform} / {self.name} / {self.handle.max_compute_units} units / {self.target.architecture}"

    @cached_property
    def _portable_target(self) -> Target:
        handle = self.handle
        width = min(16, max(4, handle.native_vector_width_float)) if self.is_cpu else 4
        group = min(handle.max_work_group_size, handle.max_work_item_sizes[0])
        return Target(self.name, self.is_cpu, handle.max_compute_units, group, handle.local_mem_size, width)

    @cached_property
    def _full_target(self) -> Target:
        """None of this is documented or reported, so each feature is tried."""
        handle, portable = self.handle, self._portable_target
        if self.is_cpu:
            self._require_running()
            return replace(portable, prefetches=self._builds(prefetch=True))
        if "cl_nv_device_attribute_query" not in handle.extensions or not self._builds(ptx=True):
            return portable
        sizes = (
            (HOPPER_LOCAL_BYTES, 200 * 1024, handle.local_mem_size) if handle.compute_capability_major_nv == 9 else ()
        )
        usable = (size for size in sizes if self._builds(ptx=True, wgmma_bytes=size))
        return replace(portable, ptx=True, wgmma_local_bytes=next(usable, 0))

    def _require_running(self) -> None:
        """PoCL without a linker reports no error, and leaves every output unwritten."""
        flag, queue = np.zeros(1, np.int32), self.queue
        try:
            buffer = cl.Buffer(self.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=flag)
            program = Program(self.context, "__kernel void probe(__global int *flag) { *flag = 1; }")
            program._build(b"", [self.handle])
            cl.Kernel(program, "probe")(queue, (1,), (1,), buffer)
            cl.enqueue_copy(queue, flag, buffer)
        except cl.Error as error:
            raise DeviceError(f"{self} can't run the simplest kernel: {error}; try another device") from error
        if not flag[0]:
            raise DeviceError(
                f"{self} doesn't run the kernels that it builds; PoCL needs a linker, so install binutils"
            )

    def _builds(self, prefetch: bool = False, ptx: bool = False, wgmma_bytes: int = 0) -> bool:
        program = Program(self.context, probe_source(prefetch, ptx, wgmma_bytes))
        try:
            program._build(b"", [self.handle])
            cl.Kernel(program, "probe")
        except cl.Error:
            return False
        return True

    def __repr__(self) -> str:
        return f"{self.name} ({self.platform})"


def probe_source(prefetch: bool, ptx: bool, wgmma_bytes: int) -> str:
    return render("probe.cl.j2", prefetch=prefetch, ptx=ptx, wgmma_bytes=wgmma_bytes)


DeviceChoice: TypeAlias = Device | cl.Device | int | str | None


_wrapped: dict[cl.Device, Device] = {}


def wrap(handle: cl.Device) -> Device:
    return _wrapped.get(handle) or _wrapped.setdefault(handle, Device(handle))


@cache
def _opened(handle: cl.Device) -> tuple[cl.Context, cl.CommandQueue]:
    try:
        context = cl.Context([handle])
        return context, cl.CommandQueue(context, handle)
    except cl.Error as error:
        raise DeviceError(f"can't open {wrap(handle)}: {error}; it may be busy or out of memory") from error


@cache
def _listed() -> tuple[Device, ...]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # the loader's way to say that there are none
        return ()
    return tuple(wrap(handle) for platform in platforms for handle in platform.get_devices() if handle.available)


def devices() -> list[Device]:
    """Every device. Its position in the list is its number for `device=` and `--device`."""
    claim_process()
    return list(_listed())


def find_device(choice: DeviceChoice = None) -> Device:
    """By number, by `gpu` or `cpu`, or by part of its or its platform's name. Without a choice: KGEN_DEVICE,
    else the best GPU, else a CPU."""
    claim_process()
    if isinstance(choice, Device | cl.Device):
        return choice if isinstance(choice, Device) else wrap(choice)
    return _matching(str(os.environ.get("KGEN_DEVICE", "") if choice is None else choice).strip().lower())


@cache
def _matching(wanted: str) -> Device:
    if not _listed():
        raise DeviceError(NO_DEVICE)
    matches = [device for number, device in enumerate(_listed()) if _answers_to(wanted, number, device)]
    if not matches:
        listing = "; ".join(f"{number}: {device}" for number, device in enumerate(_listed()))
        raise DeviceError(f"no device matches {wanted!r}; use a number or part of a name from: {listing}")
    return max(matches, key=_merit)


def _answers_to(wanted: str, number: int, device: Device) -> bool:
    if wanted.lstrip("-").isdigit():
        return wanted == str(number)
    if wanted in ("cpu", "gpu"):
        return device.is_cpu == (wanted == "cpu")
    return wanted in f"{device.name} {device.platform} {device.handle.platform.version}".lower()


def _merit(device: Device) -> tuple[bool, bool, int]:
    """A GPU beats a CPU, and a card with its own memory beats a built-in one. CPU runtimes stay in their order."""
    handle = device.handle
    if device.is_cpu:
        return False, False, 0
    return True, not handle.host_unified_memory, handle.max_compute_units * handle.max_clock_frequency
