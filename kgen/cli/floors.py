"""The least time that a problem could take, at rates that are measured on the device in the same run."""

from functools import cached_property, partial

import numpy as np

from kgen.autotune.measure import Timer, race
from kgen.autotune.prepare import prepare
from kgen.cli.peers.peer import wall_timer
from kgen.cli.run import Record
from kgen.ir.dtype import DType
from kgen.ir.op import Op
from kgen.ir.stage import tensors_read
from kgen.ir.tensor import Tensor
from kgen.problems.text import parse_problem
from kgen.runtime.array import Array
from kgen.runtime.stream import Stream

COPY_BYTES = 256 << 20  # on each side, which is well past any cache
CPU_MATMUL, GPU_MATMUL = 1536, 4096
_NOISE_ELEMENTS = 1 << 20
_TABLES = {"embedding": "table", "gather": "x"}


class Floors:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.flop_rates: dict[str, float] = {}  # of those matmuls that some problem needed

    def of(self, op: Op, copy_seconds: float | None = None) -> Record:
        """`copy_seconds` is the best time of `copies_beside(op)`, if there are any."""
        moved = bytes_moved(op)
        bandwidth = bytes_moved(self._copy) / copy_seconds if copy_seconds else self.bandwidth
        limits = {"bandwidth": moved / bandwidth, "arithmetic": op.flops and op.flops / self._flop_rate(op)}
        limit = max(limits, key=limits.__getitem__)
        return {"bytes": moved, "floor_seconds": limits[limit], "limit": limit}

    def copies_beside(self, op: Op) -> list[Timer]:
        """Bandwidth drifts on a shared machine, so a large problem is timed in turns with the copies."""
        return self._copies if bytes_moved(op) >= COPY_BYTES // 2 else []

    @cached_property
    def bandwidth(self) -> float:
        """Bytes read and written per second by the driver's copy or kgen's, whichever is faster."""
        return bytes_moved(self._copy) / min(race(self._copies))

    @cached_property
    def _copy(self) -> Op:
        size = min(COPY_BYTES, self._stream.device.max_buffer_bytes // 2, self._stream.device.memory_bytes // 8)
        return parse_problem(f"reorder x={size // DType.F32.size}")

    @cached_property
    def _copies(self) -> list[Timer]:
        arrays = self._arrays(self._copy)
        by_driver = wall_timer(lambda: arrays["out"].copy_from(arrays["x"]), self._stream.finish)
        return [self._timer(self._copy, arrays), by_driver]

    def _flop_rate(self, op: Op) -> float:
        """That of kgen's own large matmul in the op's dtype and precision."""
        side = CPU_MATMUL if self._stream.device.is_cpu else GPU_MATMUL
        dtype = op.dtype if op.dtype.is_float else DType.F32
        large = parse_problem(f"matmul m={side} n={side} k={side} dtype={dtype} precision={op.precision}")
        if large.text not in self.flop_rates:
            self.flop_rates[large.text] = large.flops / race([self._timer(large, self._arrays(large))])[0]
        return self.flop_rates[large.text]

    def _arrays(self, op: Op) -> dict[str, Array]:
        return {name: self._noise(tensor) for name, tensor in op.tensors.items()}

    def _noise(self, tensor: Tensor) -> Array:
        """A GPU multiplies zeros faster, because they draw less power."""
        noise = np.random.default_rng(0).standard_normal(_NOISE_ELEMENTS).astype(tensor.dtype.numpy)
        return Array.uploaded(self._stream, tensor, np.resize(noise, int(tensor.size)))

    def _timer(self, op: Op, arrays: dict[str, Array]) -> Timer:
        call = partial(prepare(op, self._stream)[0].run, self._stream, arrays, op.example_scalars(), [arrays["out"]])
        return wall_timer(call, self._stream.finish)


def bytes_moved(op: Op) -> int:
    """Each input read once and each output written once. A look-up reads no more of its table than it writes.

    Batch norm in training needs a whole channel's sums before its first result, so it reads its images twice.
    """
    read, written = ({name: _bytes(t) for name, t in tensors.items()} for tensors in (op.inputs, op.outputs))
    used = {tensor.name for stage in op.stages() for tensor in tensors_read(stage)}
    read = {name: size for name, size in read.items() if name in used}
    if table := _TABLES.get(op.name):
        read[table] = min(read[table], written["out"])
    trains = "batch_mean" in written or getattr(op, "training", False)
    twice = [name for name in ("x", "dy", "y") if op.name.startswith("batch_norm") and trains]
    return sum(read.values()) + sum(read.get(name, 0) for name in twice) + sum(written.values())


def _bytes(tensor: Tensor) -> int:
    """Neither gaps nor broadcast copies count."""
    return min(int(tensor.size) * tensor.dtype.size, int(tensor.bytes))
