"""NumPy's matmul, on the CPU."""

from collections.abc import Iterator

import numpy as np

from kgen.cli.peers.peer import Contender, Sample, folded, is_bare_float32, wall_timer
from kgen.errors import ArgumentError
from kgen.runtime.stream import Stream

_SPIN_SECONDS = 0.15  # OpenBLAS's threads spin for 2**28 cycles before they sleep


class NumPy:
    version = f"NumPy {np.__version__}"

    def __init__(self, stream: Stream) -> None:
        if not stream.device.is_cpu:
            raise ArgumentError(f"it runs on the CPU, not on {stream.device}")

    def contenders(self, sample: Sample) -> Iterator[Contender]:
        if sample.op.name == "matmul" and is_bare_float32(sample.op):
            data = folded(sample)
            out = np.matmul(data["a"], data["b"])
            timer = wall_timer(lambda: np.matmul(data["a"], data["b"], out=out))
            yield Contender(timer, sample.relative_error({"out": out}), spin_seconds=_SPIN_SECONDS)
