"""What a caller asks of a result without supplying the array."""

from dataclasses import InitVar, dataclass, replace

from kgen.errors import ArgumentError, DTypeError, ShapeError
from kgen.ir.dtype import DType
from kgen.ir.layout import Layout
from kgen.ir.op import RESULT, Op


@dataclass(frozen=True)
class Wish:
    shape: tuple[int, ...] | None = None
    dtype: DType | None = None
    layout: str | None = None


@dataclass(frozen=True, kw_only=True)
class GrantsWishes(Op):
    """`wish` shapes the first output. It is not a field, so a problem has one text however it was asked for."""

    wish: InitVar[Wish | None] = None

    def __post_init__(self, wish: Wish | None) -> None:
        if wish is not None:
            self._name_tensors()
            self._grant(wish)
        super().__post_init__()

    def _grant(self, wish: Wish) -> None:
        name, usual = next(iter(self.results().items()))
        if wish.shape not in (None, usual.shape):
            raise ShapeError(f"{self.name}: shape {wish.shape} doesn't fit the arrays, which give {name} {usual.shape}")
        layout = None if wish.layout is None else Layout.tagged(usual.shape, wish.layout)
        given = getattr(self, name)
        if given is RESULT:
            self.settle(name, replace(usual, dtype=wish.dtype or usual.dtype, layout=layout or usual.layout))
        elif wish.dtype not in (None, given.dtype):
            raise DTypeError(f"{self.name}: {name} is {given.dtype}, but dtype is {wish.dtype}; leave one out")
        elif given.shape == usual.shape and layout not in (None, given.layout):
            raise ArgumentError(f"{self.name}: {name} is not in the layout {wish.layout}; leave one out")
