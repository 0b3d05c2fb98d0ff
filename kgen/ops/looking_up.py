"""What gather, scatter-add and embedding share: one tensor of indices into one axis."""

from abc import abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from kgen.errors import RangeError, ShapeError
from kgen.ir.dtype import DType
from kgen.ir.index import Index, Size, upper
from kgen.ir.interpret import HostArray
from kgen.ir.tensor import Tensor
from kgen.ops.indexed import Indexed, IndexRange


@dataclass(frozen=True, kw_only=True)
class LookingUp(Indexed):
    index: Tensor

    @property
    def dtype(self) -> DType:
        """The data's type, not the indices'."""
        return next(tensor.dtype for name, tensor in self.tensors.items() if name != "index")

    @property
    @abstractmethod
    def extent(self) -> Size:
        """That of the axis which `index` points into."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.extent == 0 and self.index.size != 0:
            raise RangeError(f"{self.name}: index points into an empty axis, and nothing fits 0 <= index < 0")

    def index_ranges(self) -> dict[str, IndexRange]:
        return {"index": IndexRange(upper(self.extent))}

    def example_range(self, name: str, whole: bool) -> tuple[int, int] | None:
        return (0, max(upper(self.extent), 1)) if name == "index" else None

    @property
    def rivals(self) -> Size:
        """How many indices may name one place."""
        return self.index.size

    @property
    def is_exact(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class Accumulating(LookingUp):
    """Items with one index are summed."""

    @property
    def depth(self) -> int:
        """Twice the usual number of terms, since some sums are longer."""
        return 2 * upper(self.rivals) // max(upper(self.extent), 1) + 1

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        return noise / self.depth**0.5 if noise.dtype.kind == "f" and not whole else noise


def whole_shape(op: str, name: str, given: Any) -> tuple[Size, ...]:
    extents = given if isinstance(given, tuple) else (given,)
    if not all(isinstance(extent, Index) or (isinstance(extent, Integral) and int(extent) >= 0) for extent in extents):
        raise ShapeError(f"{op}: {name}={given!r} must be whole numbers, none of them negative")
    return tuple(extent if isinstance(extent, Index) else int(extent) for extent in extents)
