"""A built plan, ready to launch."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kgen.errors import ConfigError, LaunchError
from kgen.ir.interpret import evaluate
from kgen.ir.plan import Argument, Launch, Plan
from kgen.runtime.array import Array, require_writable
from kgen.runtime.build import build
from kgen.runtime.device import Device
from kgen.runtime.driver import cl
from kgen.runtime.stream import Event, Stream


class Executable:
    """It runs on any stream with the context and device of the one that built it."""

    def __init__(self, plan: Plan, stream: Stream, keep_binary: bool = True) -> None:
        require_scratch_room(plan, stream.device)
        steps = list(zip(build(plan, stream, keep_binary) if plan.launches else [], plan.launches, strict=True))
        for kernel, launch in steps:
            limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, stream.device.handle)
            require_group_size(plan, launch, limit, stream.device)
            kernel.set_arg_types([host_type(argument) for argument in launch.arguments])
        self.plan, self.steps, self._scratch = plan, steps, [(tensor, tensor.bytes) for tensor in plan.scratch]
        self._lock = threading.Lock()  # a kernel object holds its arguments between setting and enqueuing

    def scratch(self, stream: Stream, scalars: Mapping[str, Any]) -> dict[str, Array]:
        return {t.name: Array(stream, stream.allocate(evaluate(size, scalars)), 0, t, []) for t, size in self._scratch}

    def run(
        self,
        stream: Stream,
        arrays: Mapping[str, Array],
        scalars: Mapping[str, Any],
        written: Sequence[Array],
        scratch: Mapping[str, Array] | None = None,
    ) -> Event | None:
        """Enqueue the launches without waiting. `scalars` also holds the run-time extents."""
        if not self.steps:
            return None
        for array in written:
            require_writable(array, self.plan.problem)
        memory = {**arrays, **(scratch or self.scratch(stream, scalars))} if self._scratch else arrays

        def enqueue(after: list[Event]) -> Event:
            with self._lock:
                for kernel, launch in self.steps:
                    arguments: list[Any] = [
                        memory[name].buffer
                        if kind == "buffer"
                        else memory[name].offset
                        if kind == "offset"
                        else scalars[name]
                        for kind, name, _ in launch.arguments
                    ]
                    size = launch.group_size
                    total = evaluate(launch.groups, scalars) * size
                    try:
                        event = kernel(stream.queue, (total,), (size,), *arguments, wait_for=after)
                    except cl.MemoryError as error:  # some drivers allocate a buffer only when it is first used
                        raise stream.no_room(sum(array.buffer.size for array in memory.values())) from error
                    except cl.Error as error:
                        raise LaunchError(
                            f"{stream.device} refused to launch '{self.plan.problem}' with config "
                            f"'{self.plan.config}': {error}"
                        ) from error
                    after = [] if stream.in_order else [event]
            return event

        return stream.submit(enqueue, list(arrays.values()), written)


def require_group_size(plan: Plan, launch: Launch, limit: int, device: Device) -> None:
    # NVIDIA's driver answers 256 for every kernel, and launches any size that the registers allow.
    if launch.group_size > limit and "cl_nv_device_attribute_query" not in device.handle.extensions:
        raise ConfigError(
            f"config '{plan.config}' needs work-groups of {launch.group_size}, but {device} allows "
            f"this kernel {limit}; use a smaller tile, or family=vector"
        )


def require_scratch_room(plan: Plan, device: Device) -> None:
    for size in (tensor.bytes for tensor in plan.scratch):
        if isinstance(size, int) and size > device.max_buffer_bytes:
            raise ConfigError(
                f"config '{plan.config}' needs a scratch buffer of {size} bytes, but {device} allows "
                f"{device.max_buffer_bytes}; use another config, or a smaller batch"
            )


def host_type(argument: Argument) -> np.dtype[Any] | None:
    if argument.kind == "buffer":
        return None
    return np.dtype(np.int32) if argument.dtype.numpy == np.bool_ else argument.dtype.numpy
