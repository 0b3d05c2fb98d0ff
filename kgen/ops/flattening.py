"""Tensors as matrices: the first axis gives the rows, and the others are flattened in some tensor's memory order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kgen.ir.dtype import DType
from kgen.ir.index import Index, Size, product, unflatten, upper
from kgen.ir.layout import Layout
from kgen.ir.stage import Contraction, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Value
from kgen.ops.epilogue import Epilogue


class Step(NamedTuple):
    axis: int
    extent: Size


@dataclass(frozen=True)
class Walk:
    """An order in which to visit the elements of a row. A blocked axis has several steps, outermost first."""

    shape: tuple[Size, ...]
    steps: tuple[Step, ...]

    @staticmethod
    def of(tensor: Tensor) -> Walk:
        """The tensor's own order. A padded axis is visited whole, so that no work goes into its padding."""
        layout, found = tensor.layout, []
        for axis in range(1, tensor.rank):
            digits, size = layout.digits[axis], tensor.shape[axis]
            if layout.padded_shape[axis] != size:
                digits = (digits[-1]._replace(extent=size),)
            found += [(-abs(upper(stride)), Step(axis - 1, extent)) for extent, stride in digits if extent != 1]
        return Walk(tensor.shape[1:], tuple(step for _, step in sorted(found, key=lambda pair: pair[0])))

    def at(self, places: Sequence[Index]) -> list[Index]:
        """The coordinates for a place along each step."""
        at = [Index() for _ in self.shape]
        for (axis, extent), place in zip(self.steps, places, strict=True):
            at[axis] = at[axis] * extent + place
        return at

    def coordinates(self, column: Index) -> list[Index]:
        return self.at(unflatten(column, (1 if step.extent == 0 else step.extent for step in self.steps)))

    def layout(self, rows: Size) -> Layout:
        """Rows one after another, each with its axes in this order, but without blocks."""
        order = dict.fromkeys([*(step.axis for step in self.steps), *range(len(self.shape))])
        return Layout.dense((rows, *self.shape), [0, *(axis + 1 for axis in order)])


@dataclass(frozen=True)
class Matrix:
    """An input, or an output behind its epilogue, with its columns in the order of `walk`."""

    source: Tensor | Epilogue
    walk: Walk

    @property
    def tensor(self) -> Tensor:
        return _tensor(self.source)

    @property
    def columns(self) -> Size:
        return product(self.walk.shape)

    def load(self, row: Index, column: Index) -> Value:
        return self.tensor.load(row, *self.walk.coordinates(column))

    def store(self, row: Index, column: Index, value: Value) -> Store:
        epilogue = self.source if isinstance(self.source, Epilogue) else Epilogue(self.source)
        return epilogue.store((row, *self.walk.coordinates(column)), value)

    def through_scratch(self, use: Callable[[Matrix], Contraction]) -> list[Stage]:
        """`use` of a dense copy, with the stage that fills the copy before it, or that empties it after."""
        is_output, shape = isinstance(self.source, Epilogue), (self.tensor.shape[0], self.columns)
        scratch = Tensor.dense(shape, DType.F32 if is_output else self.tensor.dtype, f"{self.tensor.name}_reordered")
        copy = Matrix(scratch, Walk.of(scratch))
        source, goal = (copy, self) if is_output else (self, copy)
        move = Sweep.map(shape, lambda at: goal.store(at[0], at[1], source.load(at[0], at[1])))
        return [use(copy), move] if is_output else [move, use(copy)]


def matched(
    first: Tensor, second: Tensor | Epilogue, contraction: Callable[[Matrix, Matrix], Contraction]
) -> dict[str, Sequence[Stage]]:
    """The lowerings of a product whose two matrices share their columns.

    Where their layouts disagree, either can set the order, and the other is indexed through or reordered.
    """
    tensors = (first, _tensor(second))

    def led_by(leader: Tensor) -> dict[str, Sequence[Stage]]:
        one, other = (Matrix(source, Walk.of(leader)) for source in (first, second))
        if Walk.of(tensors[0]) == Walk.of(tensors[1]):
            return {"direct": [contraction(one, other)]}
        if leader is first:
            moved, stages = other, other.through_scratch(lambda copy: contraction(one, copy))
        else:
            moved, stages = one, one.through_scratch(lambda copy: contraction(copy, other))
        return {f"follow_{leader.name}": [contraction(one, other)], f"reorder_{moved.tensor.name}": stages}

    larger, smaller = sorted(tensors, key=lambda tensor: -upper(tensor.size))
    return led_by(larger) | led_by(smaller)


def _tensor(source: Tensor | Epilogue) -> Tensor:
    return source.out if isinstance(source, Epilogue) else source
