"""Ops that read indices from data. Their kernels clamp an index; a library call refuses one that is out of range."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgen.errors import RangeError
from kgen.ir.dtype import DType
from kgen.ir.interpret import HostArray
from kgen.ir.op import Op

INDEX_TYPES = (DType.S64, DType.S32)


class IndexRange(NamedTuple):
    """An index must lie in `0 <= index < extent`, or be `ignored`."""

    extent: int
    ignored: int | None = None

    def require(self, op: str, name: str, indices: HostArray) -> None:
        stray = (indices < 0) | (indices >= self.extent)
        if self.ignored is not None:
            stray &= indices != self.ignored
        if stray.any():
            at = np.unravel_index(np.argmax(stray), indices.shape)
            raise RangeError(
                f"{op}: {name}{list(map(int, at)) or ''} is {indices[at]}, which is out of range; "
                f"use 0 <= {name} < {self.extent}{'' if self.ignored is None else f', or {self.ignored} to ignore it'}"
            )


@dataclass(frozen=True, kw_only=True)
class Indexed(Op):
    @abstractmethod
    def index_ranges(self) -> dict[str, IndexRange]:
        """The range of each input that holds indices."""
