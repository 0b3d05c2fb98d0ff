"""Typed expressions over loads, scalars and indices.

Values are interned: building the same expression twice gives the same object, so `is` and hashing are cheap
however often a subexpression is shared.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

from kgen.ir.dtype import DType
from kgen.ir.index import ALWAYS, Call, Index, Lookup, Size, as_index

if TYPE_CHECKING:
    from kgen.ir.tensor import Tensor

_COMPARISONS = ("lt", "le", "eq", "ne")
_PROMOTION = (DType.BOOL, DType.S32, DType.U32, DType.S64, DType.F32)
_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


class _Interning(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        value = super().__call__(*arguments, **keywords)
        return _interned.setdefault((cls, *value.identity()), value)


@dataclass(frozen=True, eq=False)
class Value(metaclass=_Interning):
    dtype: DType

    def identity(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), Value.identity(self)

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(part.variables for part in self.operands), *(i.variables for i in self.indices))

    @property
    def operands(self) -> tuple[Value, ...]:
        return ()

    @property
    def indices(self) -> tuple[Index, ...]:
        return ()

    def substitute(self, values: Mapping[str, Size]) -> Value:
        """Replace index variables, all at once."""

        def leaf(node: Value) -> Value:
            if isinstance(node, Load):
                return node.at(node.offset.substitute(values), node.guard.substitute(values))
            if isinstance(node, Slot) and node.lane is not None:
                return replace(node, lane=node.lane.substitute(values))
            return from_index(node.index.substitute(values), node.dtype) if isinstance(node, FromIndex) else node

        return self if self.variables.isdisjoint(values) else self.rewrite(leaf)

    def rewrite(self, leaf: Callable[[Value], Value], known: Mapping[Value, Value] | None = None) -> Value:
        """Rebuild the expression with `leaf` applied to each node that has no operands, and `known` ones swapped."""
        done = dict(known or {})

        def visit(node: Value) -> Value:
            if node not in done:
                is_leaf = not isinstance(node, Apply)
                done[node] = _folded(node, tuple(map(visit, node.operands))) if not is_leaf else leaf(node)
            return done[node]

        return visit(self)

    def replacing(self, swaps: Mapping[Value, Value]) -> Value:
        """Swap nodes, inner ones too, all at once."""
        return self.rewrite(lambda leaf: leaf, swaps)

    def guarded(self, condition: Index) -> Value:
        """The same value where `condition` holds. Elsewhere it is arbitrary, but touches no memory."""
        if condition == ALWAYS:
            return self
        return self.rewrite(lambda v: v.at(v.offset, v.guard & condition) if isinstance(v, Load) else v)

    def masked(self, condition: Index, otherwise: Operand = 0) -> Value:
        """The same value where `condition` holds, and `otherwise` elsewhere, without touching memory there."""
        if isinstance(self, Load) and not isinstance(otherwise, Value | Index):
            fill = Const(self.dtype, otherwise)
            if self.guard == ALWAYS or self.fill is fill:
                return replace(self, fill=fill).at(self.offset, self.guard & condition)
        return where(condition, self.guarded(condition), otherwise)

    def cast(self, dtype: DType) -> Value:
        """Convert to a compute type. Floats truncate and saturate on their way to integers."""
        if dtype is DType.BOOL and self.dtype is not dtype:
            return apply("ne", self, 0)
        if self.dtype is DType.BOOL and self.dtype is not dtype:
            return where(self, Const(dtype, 1), 0)
        return self if self.dtype is dtype else Apply(dtype, "cast", (self,))

    def bitcast(self, dtype: DType) -> Value:
        return Apply(dtype, "bitcast", (self,))

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Value:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Value:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return apply("div", self.cast(DType.F32), other)

    def __rtruediv__(self, other: float) -> Value:
        return apply("div", other, self.cast(DType.F32))

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __and__(self, other: Operand) -> Value:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return apply("xor", self, other)

    def __invert__(self) -> Value:
        return apply("eq", self, False) if self.dtype is DType.BOOL else apply("not", self)

    def __lshift__(self, other: Operand) -> Value:
        return apply("shl", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return apply("shr", self, other)

    def __lt__(self, other: Operand) -> Value:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Value:
        return apply("le", other, self)

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the kernel runs; use where()")


Operand: TypeAlias = Value | Index | float


@dataclass(frozen=True, eq=False)
class Const(Value):
    number: float

    def identity(self) -> tuple[Any, ...]:
        return self.dtype, repr(float(self.number)) if self.dtype.is_float else int(self.number)  # NaN and -0.0


@dataclass(frozen=True, eq=False)
class Scalar(Value):
    """A kernel argument, such as alpha or a seed."""

    name: str


@dataclass(frozen=True, eq=False)
class Slot(Value):
    """A value that the kernel supplies: a finished sum, or the state of a reduction.

    A schedule that keeps several in one vector says which by `lane`.
    """

    name: str
    lane: Index | None = None

    @property
    def indices(self) -> tuple[Index, ...]:
        return () if self.lane is None else (self.lane,)


@dataclass(frozen=True, eq=False)
class FromIndex(Value):
    index: Index

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.index,)


@dataclass(frozen=True, eq=False)
class Load(Value):
    """`tensor`'s memory read as `stored` elements, at `offset` of those, or `fill` where `guard` fails."""

    tensor: Tensor
    stored: DType
    offset: Index
    guard: Index
    fill: Const

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.offset, self.guard

    def at(self, offset: Index, guard: Index) -> Value:
        return self.fill if guard == 0 else replace(self, offset=offset, guard=guard)


@dataclass(frozen=True, eq=False)
class Apply(Value):
    """One of the functions in `kgen.ir.interpret.FUNCTIONS`, or a cast."""

    function: str
    arguments: tuple[Value, ...]

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.arguments


def from_index(index: Size, dtype: DType | None = None) -> Value:
    index = as_index(index)
    dtype = dtype or (DType.S32 if max(-index.low, index.high) < 2**31 else DType.S64)
    return FromIndex(dtype, index) if index.terms else Const(dtype, index.constant)


def lookup(value: Value, extent: Size) -> Index:
    """Use data as an index. Values outside `0 <= value < extent` are clamped."""
    if any(isinstance(node, Slot) for node in nodes([value])):
        raise TypeError("a reduction's result can't be an index in its own stage; store it, and look it up in the next")
    return Index.of(Lookup(value, as_index(extent)))


def apply(function: str, *operands: Operand) -> Value:
    arguments = _promoted(operands)
    return Apply(DType.BOOL if function in _COMPARISONS else arguments[0].dtype, function, arguments)


def where(condition: Value | Index, chosen: Operand, otherwise: Operand) -> Value:
    test = from_index(condition, DType.BOOL) if isinstance(condition, Index) else condition.cast(DType.BOOL)
    branches = _promoted((chosen, otherwise))
    return _folded(Apply(branches[0].dtype, "where", (test, *branches)), (test, *branches))


def nodes(values: Iterable[Value], indices: Iterable[Index] = ()) -> Iterator[Value]:
    """Each node of these expressions once, those that indices look up included."""
    seen: set[Value] = set()
    pending = [*values, *(value for index in indices for value in _looked_up(index))][::-1]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += [*node.operands, *(value for index in node.indices for value in _looked_up(index))][::-1]


def loads(*values: Value) -> list[Load]:
    return [node for node in nodes(values) if isinstance(node, Load)]


def _looked_up(index: Index) -> Iterator[Value]:
    for atom in (atom for monomial, _ in index.terms for atom in monomial):
        if isinstance(atom, Lookup) and isinstance(atom.value, Value):
            yield atom.value
        elif isinstance(atom, Call):
            for argument in atom.arguments:
                yield from _looked_up(argument)


def _folded(node: Value, arguments: tuple[Value, ...]) -> Value:
    assert isinstance(node, Apply)
    if node.function == "where" and isinstance(arguments[0], Const):
        return arguments[1 if arguments[0].number else 2]
    return Apply(node.dtype, node.function, arguments)


def _promoted(operands: Iterable[Operand]) -> tuple[Value, ...]:
    """The operands in one type. A Python number takes its neighbours' type where it fits there."""
    given = [from_index(operand) if isinstance(operand, Index) else operand for operand in operands]
    plain = {float: DType.F32, bool: DType.BOOL}
    dtype = max(
        (o.dtype if isinstance(o, Value) else plain.get(type(o), DType.S32) for o in given), key=_PROMOTION.index
    )
    return tuple(operand.cast(dtype) if isinstance(operand, Value) else Const(dtype, operand) for operand in given)
