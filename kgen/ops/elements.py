"""What the ops that work element by element share: their walk, and PyTorch's rules for types."""

from collections.abc import Callable, Collection, Sequence
from functools import reduce

from kgen.errors import ArgumentError, unknown
from kgen.ir.dtype import DType
from kgen.ir.index import Index
from kgen.ir.stage import Point, Stores, Sweep
from kgen.ir.tensor import Tensor
from kgen.ir.value import Value
from kgen.ops.checks import FLOATS

NUMBERS = (*FLOATS, DType.S8, DType.U8, DType.S32, DType.S64)


def each_element(tensor: Tensor, formula: Callable[[Point], Stores]) -> Sweep:
    """A sweep over a tensor's elements. Each digit of a blocked layout is an axis, so the walk can follow memory."""
    layout = tensor.layout
    if layout.padded_shape != layout.shape:
        return Sweep.map(tensor.shape, formula)

    def from_digits(places: Point) -> Stores:
        rest = iter(places)
        return formula(tuple(reduce(lambda c, d: c * d.extent + next(rest), axis, Index()) for axis in layout.digits))

    return Sweep.map([digit.extent for axis in layout.digits for digit in axis], from_digits)


def function_name(op: str, given: object, known: Collection[str]) -> str:
    if not isinstance(given, str) or given not in known:
        raise ArgumentError(f"{op}: {unknown('function', given, known)}")
    return given


def promoted(tensors: Sequence[Tensor], number: DType | None = None) -> DType:
    """The type in which operands meet. A 0-d tensor, then a number, counts only if it is of a higher kind."""
    groups = [[t.dtype for t in tensors if t.rank], [t.dtype for t in tensors if not t.rank]]
    return max([*(reduce(_wider, group) for group in groups if group), number or DType.BOOL], key=_kind)


def _kind(dtype: DType) -> int:
    return 2 if dtype.is_float else int(dtype is not DType.BOOL)


def _wider(first: DType, second: DType) -> DType:
    if _kind(first) != _kind(second):
        return max(first, second, key=_kind)
    if first.size == second.size and first is not second:
        return first.compute
    return max(first, second, key=lambda dtype: dtype.size)


def wrapped(value: Value, dtype: DType) -> Value:
    """Arithmetic on bytes wraps around, where a store alone would saturate."""
    if dtype is DType.S8:
        return ((value + 128) & 255) - 128
    return value & 255 if dtype is DType.U8 else value
