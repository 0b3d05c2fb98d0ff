"""Integer expressions that know their bounds and simplify themselves.

An `Index` is a polynomial over atoms, kept in one canonical form, so equal expressions compare equal and a
stride is just a coefficient. Division and remainder floor, as Python's do, and divisors are positive.
A comparison is an index worth 0 or 1, and `&` multiplies two of them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Protocol, TypeAlias


class NotLiteralError(TypeError):
    """A number was asked of an index that has none until run time."""


class Atom:
    """A factor that arithmetic can't take apart. `key` spells it in full, and is its identity."""

    def __init__(self, key: str, low: int, high: int, variables: frozenset[str]) -> None:
        self.key, self.low, self.high, self.variables = key, low, high, variables

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    def substitute(self, values: Mapping[str, Size]) -> Index:
        raise NotImplementedError


class Var(Atom):
    """An axis, a loop counter or a run-time extent. `depth` orders loops, outermost first."""

    def __init__(self, name: str, low: int, high: int, depth: int) -> None:
        super().__init__(f"{name}[{low}..{high}@{depth}]", low, high, frozenset([name]))
        self.name, self.depth = name, depth

    def substitute(self, values: Mapping[str, Size]) -> Index:
        return as_index(values[self.name])


class Call(Atom):
    """`//`, `%`, `min` or `^` of two indices, or `<0` of one."""

    def __init__(self, function: str, arguments: tuple[Index, ...], low: int, high: int) -> None:
        key = f"{function}({', '.join(map(repr, arguments))})"
        super().__init__(key, low, high, frozenset().union(*(a.variables for a in arguments)))
        self.function, self.arguments = function, arguments

    def substitute(self, values: Mapping[str, Size]) -> Index:
        arguments = [a.substitute(values) for a in self.arguments]
        return _negative(*arguments) if self.function == "<0" else _BINARY[self.function](*arguments)


class Data(Protocol):
    """The part of a `Value` that an index needs."""

    @property
    def variables(self) -> frozenset[str]: ...

    def substitute(self, values: Mapping[str, Size]) -> Data: ...


class Lookup(Atom):
    """An index read from data, clamped to `0 <= index < extent` so that it can't stray."""

    def __init__(self, value: Data, extent: Index) -> None:
        super().__init__(f"lookup({value!r}, {extent!r})", 0, extent.high - 1, value.variables | extent.variables)
        self.value, self.extent = value, extent

    def substitute(self, values: Mapping[str, Size]) -> Index:
        return Index.of(Lookup(self.value.substitute(values), self.extent.substitute(values)))


Monomial: TypeAlias = tuple[Atom, ...]
EXTENT_DEPTH = -1  # run-time extents are fixed before any loop starts


class Index:
    """A sum of `coefficient * monomial` terms and a constant, within `low <= value <= high`."""

    __slots__ = ("_hash", "constant", "high", "low", "terms", "variables")

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = (), constant: int = 0) -> None:
        merged: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            merged[monomial] = merged.get(monomial, 0) + coefficient
        self.constant = constant + merged.pop((), 0)
        self.terms = tuple(sorted(term for term in merged.items() if term[1]))
        self.low = self.high = self.constant
        for monomial, coefficient in self.terms:
            low = high = coefficient
            for atom in monomial:
                corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
                low, high = min(corners), max(corners)
            self.low += low
            self.high += high
        self.variables: frozenset[str] = frozenset().union(*(a.variables for m, _ in self.terms for a in m))
        self._hash = hash((self.terms, self.constant) if self.terms else self.constant)

    @staticmethod
    def of(atom: Atom) -> Index:
        return Index(constant=atom.low) if atom.low == atom.high else Index([((atom,), 1)])

    @property
    def atom(self) -> Atom | None:
        """The atom that this index consists of, if it is no more than that."""
        if len(self.terms) == 1 and not self.constant and self.terms[0][1] == 1 and len(self.terms[0][0]) == 1:
            return self.terms[0][0][0]
        return None

    @property
    def divisor(self) -> int:
        """A number known to divide every value; 0 if the index is zero."""
        return math.gcd(self.constant, *(coefficient for _, coefficient in self.terms))

    def split(self, name: str) -> tuple[Index, Index]:
        """The terms that depend on a variable, and the rest."""
        varying = Index(term for term in self.terms if any(name in atom.variables for atom in term[0]))
        return varying, self - varying

    def stride(self, name: str) -> Index | None:
        """The step per unit of a variable, or None unless that is the same at all of its values."""
        terms = []
        for monomial, coefficient in self.split(name)[0].terms:
            first, *others = (atom for atom in monomial if name in atom.variables)
            if others or not isinstance(first, Var):
                return None
            terms.append((tuple(atom for atom in monomial if atom is not first), coefficient))
        return Index(terms)

    def substitute(self, values: Mapping[str, Size]) -> Index:
        """Replace variables, all at once."""
        used = tuple((name, values[name]) for name in sorted(self.variables) if name in values)
        return _substitute(self, used) if used else self

    def __add__(self, other: Size) -> Index:
        other = as_index(other)
        return Index(self.terms + other.terms, self.constant + other.constant)

    def __mul__(self, other: Size) -> Index:
        other = as_index(other)
        mine, theirs = (*self.terms, ((), self.constant)), (*other.terms, ((), other.constant))
        return Index((_product(m, n), c * d) for m, c in mine for n, d in theirs if c and d)

    __radd__ = __add__
    __rmul__ = __and__ = __rand__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Size) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, other: Size) -> Index:
        return _divide(self, as_index(other))[0]

    def __rfloordiv__(self, other: int) -> Index:
        return as_index(other) // self

    def __mod__(self, other: Size) -> Index:
        return _divide(self, as_index(other))[1]

    def __rmod__(self, other: int) -> Index:
        return as_index(other) % self

    def __xor__(self, other: Size) -> Index:
        return _xor(self, as_index(other))

    def __lt__(self, other: Size) -> Index:
        return _negative(self - other)

    def __le__(self, other: Size) -> Index:
        return self < other + 1

    def __gt__(self, other: Size) -> Index:
        return _negative(other - self)

    def __ge__(self, other: Size) -> Index:
        return self > other - 1

    def equals(self, other: Size) -> Index:
        """The condition that both have one value; `==` compares the expressions themselves."""
        return (self <= other) & (self >= other)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Index):
            return self.constant == other.constant and self.terms == other.terms
        return not self.terms and self.constant == other

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Index], tuple[object, ...]]:
        return Index, (self.terms, self.constant)  # string hashes differ between processes

    def __int__(self) -> int:
        if self.terms:
            raise NotLiteralError(f"{self!r} is not known until run time")
        return self.constant

    def __bool__(self) -> bool:
        return bool(int(self))

    def __repr__(self) -> str:
        terms = ["*".join([*([str(c)] if c != 1 else []), *(a.key for a in m)]) for m, c in self.terms]
        return " + ".join([*terms, str(self.constant)] if self.constant or not terms else terms)


Size: TypeAlias = int | Index
ALWAYS = Index(constant=1)


def as_index(size: Size) -> Index:
    return size if isinstance(size, Index) else Index(constant=size)


def as_size(size: Size) -> Size:
    """A plain int wherever the value is known."""
    return size.constant if isinstance(size, Index) and not size.terms else size


def variable(name: str, extent: Size, depth: int = 0) -> Index:
    """A counter over `0 <= value < extent`."""
    return Index.of(Var(name, 0, max(upper(extent) - 1, 0), depth))


def runtime_extent(name: str, limit: int, multiple: int = 1) -> Index:
    """A positive multiple of `multiple`, at most `limit`. Kernels take `extent / multiple` as an argument."""
    return Index.of(Var(name, 1, limit // multiple, EXTENT_DEPTH)) * multiple


def upper(size: Size) -> int:
    return size.high if isinstance(size, Index) else size


def ceil_div(size: Size, divisor: Size) -> Size:
    return as_size((size + divisor - 1) // divisor)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return as_size(result)


def minimum(left: Size, right: Size) -> Index:
    a, b = as_index(left), as_index(right)
    gap = a - b
    if gap.high <= 0 or gap.low >= 0:
        return a if gap.high <= 0 else b
    return Index.of(Call("min", (a, b), min(a.low, b.low), min(a.high, b.high)))


def maximum(left: Size, right: Size) -> Index:
    return -minimum(-left, -right)


def unflatten(flat: Size, extents: Iterable[Size]) -> list[Index]:
    """Row-major coordinates of a flat position. The first isn't wrapped, so it shows an overrun."""
    rest, coordinates = as_index(flat), []
    sizes = list(extents)
    for extent in reversed(sizes[1:]):
        coordinates.append(rest % extent)
        rest = rest // extent
    return [rest, *reversed(coordinates)] if sizes else []


def is_comparison(atom: Atom) -> bool:
    return isinstance(atom, Call) and atom.function == "<0"


def _product(left: Monomial, right: Monomial) -> Monomial:
    return tuple(sorted(left + tuple(atom for atom in right if not (is_comparison(atom) and atom in left))))


def _operands(index: Index, function: str) -> tuple[Index, ...] | None:
    atom = index.atom
    return atom.arguments if isinstance(atom, Call) and atom.function == function else None


def _take_multiples(index: Index, factor: int) -> tuple[Index, Index]:
    """`coarse` and `fine` such that `index = coarse * factor + fine`."""
    coarse = Index(((m, c // factor) for m, c in index.terms if c % factor == 0), index.constant // factor)
    return coarse, Index(((m, c) for m, c in index.terms if c % factor), index.constant % factor)


def _take_fraction(index: Index, multiple: int) -> tuple[Index, Index, int] | None:
    """Write `index` as `coarse * factor + fine`, with `0 <= fine < factor` and a factor of `multiple`.

    Such a `fine` can't change a quotient or a sign. Dropping it shows that a vector's lanes stay together.
    """
    factors = []
    for coefficient in sorted((abs(c) for _, c in index.terms), reverse=True):
        multiple = math.gcd(multiple, coefficient)
        if multiple > 1 and multiple not in factors:
            factors.append(multiple)
    for factor in factors:
        coarse, fine = _take_multiples(index, factor)
        carry = fine.low // factor
        if carry == fine.high // factor:
            return coarse + carry, fine - carry * factor, factor
    return None


@lru_cache(maxsize=1 << 15)
def _divide(index: Index, divisor: Index) -> tuple[Index, Index]:
    if index == divisor:
        return ALWAYS, Index()
    if index.low >= 0 and index.high < divisor.low:
        return Index(), index
    whole, rest = (Index(), index) if divisor.terms else _take_multiples(index, divisor.constant)
    if not divisor.terms and (carry := rest.low // divisor.constant) == rest.high // divisor.constant:
        return whole + carry, rest - divisor * carry
    if fraction := _take_fraction(rest, divisor.divisor):
        coarse, fine, factor = fraction
        quotient, remainder = _divide(coarse, _take_multiples(divisor, factor)[0])
        return whole + quotient, remainder * factor + fine
    if (inner := _operands(rest, "%")) and not divisor.terms and inner[1].divisor % divisor.constant == 0:
        return whole + inner[0] // divisor % (inner[1] // divisor), inner[0] % divisor
    smallest = max(divisor.low, 1)
    high = min(divisor.high - 1, rest.high) if rest.low >= 0 else divisor.high - 1
    remainder = Index.of(Call("%", (rest, divisor), 0, high))
    if inner := _operands(rest, "//"):
        return whole + inner[0] // (inner[1] * divisor), remainder
    corners = [end // by for end in (rest.low, rest.high) for by in (smallest, divisor.high)]
    return whole + Index.of(Call("//", (rest, divisor), min(corners), max(corners))), remainder


@lru_cache(maxsize=1 << 15)
def _negative(index: Index) -> Index:
    if index.high < 0 or index.low >= 0:
        return as_index(int(index.high < 0))
    if fraction := _take_fraction(index, 0):
        return _negative(fraction[0])
    return Index.of(Call("<0", (index,), 0, 1))


def _xor(left: Index, right: Index) -> Index:
    if left.low < 0 or right.low < 0:
        raise ValueError(f"^ takes indices that are never negative, not {left!r} and {right!r}")
    if not left.terms and not right.terms:
        return as_index(left.constant ^ right.constant)
    if left == 0 or right == 0:
        return left + right
    return Index.of(Call("^", (left, right), 0, (1 << max(left.high, right.high).bit_length()) - 1))


_BINARY = {"//": Index.__floordiv__, "%": Index.__mod__, "min": minimum, "^": _xor}


@lru_cache(maxsize=1 << 15)
def _substitute(index: Index, pairs: tuple[tuple[str, Size], ...]) -> Index:
    values = dict(pairs)
    terms: list[tuple[Monomial, int]] = [((), index.constant)]
    for monomial, coefficient in index.terms:
        term = as_index(coefficient)
        for atom in monomial:
            term *= Index.of(atom) if atom.variables.isdisjoint(values) else atom.substitute(values)
        terms += [*term.terms, ((), term.constant)]
    return rejoin(Index(terms))


def rejoin(index: Index) -> Index:
    """Merge neighbouring digits of one number: `x // d * d + x % d` is `x`. This finds contiguous runs."""
    coefficients = dict(index.terms)
    for monomial, coefficient in index.terms:
        for low_digit in monomial:
            if not (isinstance(low_digit, Call) and low_digit.function == "%"):
                continue
            number, base = low_digit.arguments
            scale = Index([(tuple(atom for atom in monomial if atom is not low_digit), coefficient)])
            quotient = number // base
            joins = [(quotient, number)]
            for atom in {atom for other in coefficients for atom in other}:
                if isinstance(atom, Call) and atom.function == "%" and atom.arguments[0] == quotient:
                    joins.append((Index.of(atom), number % (base * atom.arguments[1])))
            for high_digit, joined in joins:
                upper_part = high_digit * base * scale
                if upper_part.terms and all(coefficients.get(m) == c for m, c in upper_part.terms):
                    return rejoin(index - upper_part + (joined - Index.of(low_digit)) * scale)
    return index
