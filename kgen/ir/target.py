"""What a schedule may know about a device."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kgen.errors import ArgumentError, unknown


@dataclass(frozen=True)
class Target:
    name: str
    is_cpu: bool
    compute_units: int
    max_group_size: int
    local_bytes: int
    vector_width: int = 4  # floats in the widest register of a CPU
    ptx: bool = False  # inline PTX builds
    wgmma_local_bytes: int = 0  # local memory open to a kernel that uses Hopper's wgmma; 0 without wgmma
    prefetches: bool = False  # clang's cache hints build; OpenCL's own prefetch does nothing on CPUs

    @property
    def architecture(self) -> str:
        """Names the devices that share shipped winners."""
        if self.wgmma_local_bytes:
            return "hopper"
        return f"cpu{self.vector_width * 32}" if self.is_cpu else "gpu"

    def without_ptx(self) -> Target:
        return replace(self, ptx=False, wgmma_local_bytes=0)


HOPPER_LOCAL_BYTES = 226 * 1024
_H100 = Target("h100", False, 132, 1024, 48 * 1024, ptx=True, wgmma_local_bytes=HOPPER_LOCAL_BYTES)
TARGETS = {
    target.name: target
    for target in (
        _H100,
        replace(_H100, name="h200"),
        Target("gpu", False, 16, 256, 16 * 1024),
        Target("mobile", False, 2, 64, 8 * 1024),
        Target("cpu", True, 4, 1, 0),
        Target("avx2", True, 8, 1, 0, vector_width=8),
        Target("avx512", True, 8, 1, 0, vector_width=16),
    )
}


def named_target(name: str) -> Target:
    if name.lower() not in TARGETS:
        raise ArgumentError(unknown("target", name, TARGETS))
    return TARGETS[name.lower()]
