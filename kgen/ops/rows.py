"""What the ops that reduce over some axes of a tensor share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

from kgen.errors import ArgumentError, ShapeError
from kgen.ir.dtype import DType
from kgen.ir.index import Size, product, upper
from kgen.ir.layout import Layout
from kgen.ir.stage import Point, Row, Stores, Sweep
from kgen.ir.tensor import Tensor
from kgen.ir.value import Value, from_index

AxisChoice: TypeAlias = int | Sequence[int] | None


@dataclass(frozen=True)
class Rows:
    """A shape, seen as rows that run over `axes`: one row at each point of the other axes."""

    shape: tuple[Size, ...]
    axes: tuple[int, ...]

    @staticmethod
    def of(op: str, tensor: Tensor, axis: AxisChoice) -> "Rows":
        """Negative axes count from the last, and None is all of them."""
        rank = tensor.rank
        given = range(rank) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
        axes = {int(a) % rank for a in given if isinstance(a, Integral) and -rank <= int(a) < rank}
        if len(axes) != len(given) or (axis is not None and not axes):
            raise ArgumentError(
                f"{op}: axis={axis!r} doesn't fit {tensor.name} of shape {tensor.shape}; "
                + (f"name axes from {-rank} to {rank - 1}, each once" if rank else "pass an array that has an axis")
            )
        return Rows(tensor.shape, tuple(sorted(axes)))

    @property
    def across(self) -> "Rows":
        """The columns: rows over the other axes."""
        return Rows(self.shape, tuple(axis for axis in range(len(self.shape)) if axis not in self.axes))

    @property
    def points(self) -> tuple[Size, ...]:
        return tuple(self.shape[axis] for axis in self.across.axes)

    @property
    def length(self) -> Size:
        return product(self.across.points)

    @property
    def longest(self) -> int:
        return max(upper(self.length), 1)

    @property
    def count(self) -> Value:
        """The length as a float."""
        return from_index(self.length, DType.F32)

    def point_of(self, element: Point) -> Point:
        return tuple(element[axis] for axis in self.across.axes)

    def sweep(self, formula: Callable[[Point, Row], Stores]) -> Sweep:
        """The formula gets the coordinates of an element, and the row that it lies in."""

        def merged(point: Point, row: Row) -> Stores:
            coordinates = dict(zip(self.across.axes + self.axes, point + row.position, strict=True))
            return formula(tuple(coordinates[axis] for axis in range(len(self.shape))), row)

        return Sweep.reduce(self.points, self.across.points, merged)


def like(tensor: Tensor) -> Tensor:
    """A result with the tensor's type and order in memory, but without its gaps and repeats."""
    layout = tensor.layout
    if layout.strides is not None:
        layout = Layout.dense(tensor.shape, None if layout.may_repeat else layout.order)
    return Tensor(tensor.dtype, layout)


def require_shape(op: str, shape: Sequence[Size], meaning: str, *tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and tensor.shape != tuple(shape):
            raise ShapeError(f"{op}: {tensor.name} has shape {tensor.shape}; pass {meaning}, {tuple(shape)}")
