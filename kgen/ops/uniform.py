"""Random numbers from a seed that lies on the device, so that a replayed graph can draw new ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.ir.dtype import DType
from kgen.ir.index import Size
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Point, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import from_index
from kgen.ops.checks import require_dtype
from kgen.ops.looking_up import whole_shape
from kgen.ops.philox import philox, philox_reference
from kgen.ops.rows import require_shape

_BITS = 24  # as many as float32 holds


@dataclass(frozen=True, kw_only=True)
class Uniform(Op):
    """out = numbers in [0, 1). The four words of `seed` are Philox's key and the upper half of its counter."""

    name = "uniform"
    seed: Tensor
    shape: tuple[Size, ...]
    out: Tensor = RESULT

    @property
    def dtype(self) -> DType:
        return DType.F32

    @property
    def shape_attributes(self) -> dict[str, tuple[Size, ...]]:
        return {"shape": self.shape}

    def results(self) -> dict[str, Tensor]:
        self.settle("shape", whole_shape(self.name, "shape", self.shape))
        require_dtype(self.name, [DType.S32], self.seed)
        require_shape(self.name, (4,), "four words", self.seed)
        return {"out": Tensor.dense(self.shape)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point) -> Store:
            number = Tensor.dense(self.shape).layout.offset(at)
            words = [self.seed.load(place).bitcast(DType.U32) for place in range(4)]
            counter = [from_index(number % 2**32, DType.U32), from_index(number // 2**32, DType.U32), *words[2:]]
            word = philox(counter, words[:2])[0]
            return self.out.store(*at, value=(word >> (32 - _BITS)).cast(DType.F32) * 2.0**-_BITS)

        return {"direct": [Sweep.map(self.shape, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        words = [int(word) % 2**32 for word in data["seed"]]
        high, low = np.divmod(np.arange(int(self.out.size)).reshape([int(size) for size in self.shape]), 2**32)
        return {"out": (philox_reference([low, high, *words[2:]], words[:2])[0] >> (32 - _BITS)) * 2.0**-_BITS}
