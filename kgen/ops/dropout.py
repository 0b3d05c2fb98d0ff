"""Dropout, whose mask depends only on the shape, the seed and the offset. It is its own gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kgen.errors import ShapeError
from kgen.ir.dtype import DType
from kgen.ir.index import Index
from kgen.ir.interpret import HostArray
from kgen.ir.layout import Layout
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Point, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Scalar, from_index, where
from kgen.ops.checks import FLOATS, require_dtype
from kgen.ops.philox import WORDS, philox, philox_reference
from kgen.ops.rows import like

_KEY, _STREAM = ("seed_low", "seed_high"), ("stream_low", "stream_high")
_CHANCE_BITS = 31  # one less than a word has, so that the threshold for p = 1 fits in one
_TOLERATED_WASTE = 1.125


def dropout_scalars(p: float, seed: int, offset: int) -> dict[str, float]:
    words = (seed % 2**32, seed >> 32, offset % 2**32, offset >> 32)
    chances = {"threshold": round(p * 2**_CHANCE_BITS), "scale": 1 / (1 - p) if p < 1 else 0.0}
    return {**dict(zip(_KEY + _STREAM, words, strict=True)), **chances}


@dataclass(frozen=True, kw_only=True)
class Dropout(Op):
    """out = x * (scale if the element's random word reaches the threshold, else 0)

    One axis is cut into quarters, and a draw's four words go to the same place in each. So no word is wasted, and
    neighbouring draws serve neighbouring elements in any layout.
    """

    name = "dropout"
    x: Tensor
    out: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        require_dtype(self.name, FLOATS, self.x)
        if any(isinstance(extent, Index) for extent in self.x.shape):
            raise ShapeError("dropout: the mask depends on the shape, so no extent can be left until run time")
        return {"out": like(self.x)}

    @cached_property
    def _draws(self) -> tuple[int, list[int]]:
        """The axis that is cut, which is the first that wastes few words, and the shape of the draws."""
        shape = [int(extent) for extent in self.x.shape] or [1]
        waste = [max((extent + -extent % WORDS) / max(extent, 1), _TOLERATED_WASTE) for extent in shape]
        axis = waste.index(min(waste))
        shape[axis] = -(-shape[axis] // WORDS)
        return axis, shape

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        axis, draws = self._draws
        key, stream = ([Scalar(DType.U32, name) for name in names] for names in (_KEY, _STREAM))

        def formula(at: Point) -> list[Store]:
            number, stores = Layout.dense(draws).offset(at), []
            counter = [from_index(number % 2**32, DType.U32), from_index(number // 2**32, DType.U32), *stream]
            for quarter, word in enumerate(philox(counter, key)):
                along = at[axis] + quarter * draws[axis]
                element = (*at[:axis], along, *at[axis + 1 :])[: self.x.rank]
                exists = along < (self.x.shape or [1])[axis]
                is_kept = word >> (32 - _CHANCE_BITS) >= Scalar(DType.U32, "threshold")
                value = self.x.load(*element).guarded(exists) * where(is_kept, Scalar(DType.F32, "scale"), 0)
                stores += [self.out.store(*element, value=value, guard=exists)] * (exists != 0)
            return stores

        return {"direct": [Sweep.map(draws, formula)]} if self.x.size else {"direct": []}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        x, (axis, draws) = data["x"], self._draws
        high, low = np.divmod(np.arange(np.prod(draws)).reshape(draws), 2**32)
        words = philox_reference([low, high, *(data[name] for name in _STREAM)], [data[name] for name in _KEY])
        own = np.concatenate(words, axis)[tuple(map(slice, x.shape or [1]))].reshape(x.shape)
        return {"out": x * np.where(own >> (32 - _CHANCE_BITS) >= data["threshold"], data["scale"], 0)}

    def example_scalars(self) -> dict[str, float]:
        return dropout_scalars(0.5, 0x0123456789ABCDEF, 0xFEDCBA9876543210)

    @property
    def is_exact(self) -> bool:
        return True
