"""Questions about how an expression walks memory, which decide where vectors can be used."""

from collections.abc import Iterable, Iterator
from functools import reduce

from kgen.ir.index import ALWAYS, Atom, Call, Index, Lookup, Var, is_comparison, variable
from kgen.ir.tensor import Store
from kgen.ir.value import Load

LANE = "lane"
_LANE_DEPTH = 99  # inside every loop
FAR = 2**62  # the step of an address that depends on data


def lanes(width: int) -> Index:
    """The position within a vector. An expression that uses it stands for the whole vector."""
    return variable(LANE, width, _LANE_DEPTH)


def atoms(index: Index) -> Iterator[Atom]:
    """Every atom, the nested ones too."""
    for monomial, _ in index.terms:
        for atom in monomial:
            yield atom
            for argument in atom.arguments if isinstance(atom, Call) else ():
                yield from atoms(argument)


def conjuncts(condition: Index) -> list[Index]:
    """The comparisons that must all hold; the condition itself if it has another form."""
    if condition == ALWAYS:
        return []
    if len(condition.terms) == 1 and not condition.constant:
        monomial, coefficient = condition.terms[0]
        if coefficient == 1 and all(map(is_comparison, monomial)):
            return [Index.of(atom) for atom in monomial]
    return [condition]


def all_of(conditions: Iterable[Index]) -> Index:
    return reduce(Index.__and__, conditions, ALWAYS)


def holds_between_ends(condition: Index) -> bool:
    """Whether a condition that holds in a vector's first and last lanes must hold in all of them."""
    varying = [part.atom for part in conjuncts(condition) if LANE in part.variables]
    return all(isinstance(atom, Call) and atom.arguments[0].stride(LANE) is not None for atom in varying)


def looks_up(index: Index, name: str) -> bool:
    return any(isinstance(atom, Lookup) and name in atom.variables for atom in atoms(index))


def step(index: Index, name: str) -> int:
    """How far an address moves as a variable goes from 0 to 1. A guide to locality, not a proof."""
    if looks_up(index, name):
        return FAR
    start = {a.name: a.high if a.depth < 0 else 0 for a in atoms(index) if isinstance(a, Var)}
    move = index.substitute({**start, name: 1}) - index.substitute({**start, name: 0})
    return FAR if move.terms else abs(move.constant)


def is_aligned(access: Load | Store, first: Index, width: int) -> bool:
    return access.tensor.aligned and first.divisor % width == 0


def run_length(access: Load | Store, name: str, widest: int) -> int:
    """The widest vector along a variable that is provably contiguous, aligned and under one guard."""
    width = widest
    while width > 1:
        along = {name: variable(name, 2**40) * width + lanes(width)}
        offset = access.offset.substitute(along)
        whole = offset.stride(LANE) == 1 and LANE not in access.guard.substitute(along).variables
        if whole and is_aligned(access, offset.split(LANE)[1], width):
            break
        width //= 2
    return width
