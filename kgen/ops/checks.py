"""Checks of shapes and types that several ops share."""

from collections.abc import Sequence
from itertools import zip_longest

from kgen.errors import DTypeError, ShapeError
from kgen.ir.dtype import DType
from kgen.ir.index import Size
from kgen.ir.tensor import Tensor

FLOATS = (DType.F32, DType.F16, DType.BF16)


def require_dtype(op: str, allowed: Sequence[DType], *tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and tensor.dtype not in allowed:
            names = ", ".join(dtype.value for dtype in allowed)
            raise DTypeError(f"{op}: {tensor.name} is {tensor.dtype.value}; convert it to one of: {names}")


def require_same_dtype(op: str, first: Tensor, second: Tensor) -> None:
    if first.dtype is not second.dtype:
        raise DTypeError(
            f"{op}: {first.name} is {first.dtype.value} but {second.name} is {second.dtype.value}; "
            "convert one to the other's dtype"
        )


def broadcast(what: str, *shapes: Sequence[Size]) -> tuple[Size, ...]:
    """The shape that NumPy's rule gives. `what` starts the error message."""
    result = []
    for extents in zip_longest(*map(reversed, shapes), fillvalue=1):
        sizes = {extent for extent in extents if extent != 1} or {1}
        if len(sizes) > 1:
            listed = " and ".join(str(tuple(shape)) for shape in shapes)
            raise ShapeError(f"{what} {listed} don't broadcast; counting from the last, axes must be equal or 1")
        result.append(sizes.pop())
    return tuple(reversed(result))
