"""Indices as C expressions."""

from collections.abc import Callable
from functools import lru_cache

from kgen.codegen.signature import Signature
from kgen.codegen.spelling import operand
from kgen.ir.access import LANE, atoms, conjuncts
from kgen.ir.dtype import DType
from kgen.ir.index import EXTENT_DEPTH, Atom, Call, Index, Lookup, Monomial, Size, Var, as_index, is_comparison

_INT_LIMIT = 2**31 - 1
_INT_REACH = 2**31 - 2**14  # leaves room for a loop's last step


class IndexWriter:
    """Spells indices for one scope. Shared parts become constants, whose declarations gather in `lines`.

    An index that depends on the lane is spelt as a vector.
    """

    def __init__(self, signature: Signature, width: int, read: Callable[[Lookup], str] | None = None) -> None:
        self.signature, self.width, self._read = signature, width, read
        self.lines: list[str] = []
        self._names: dict[Index, str] = {}

    def expression(self, size: Size) -> str:
        """Terms go from the outermost loop to the innermost, so that a compiler can hoist each partial sum."""
        index = as_index(size)
        if index in self._names:
            return self._names[index]
        reach = abs(index.constant) + sum(max(-term.low, term.high) for term in (Index([t]) for t in index.terms))
        self.signature.overflows_int |= reach > _INT_REACH
        if atom := index.atom:
            return self._atom(atom)
        terms = sorted(index.terms, key=lambda term: (_depth(term[0]), -abs(term[1])))
        signed = [(c, " * ".join([*map(self._factor, m), *([str(abs(c))] * (abs(c) != 1))])) for m, c in terms]
        signed += [(index.constant, str(abs(index.constant)))] * (index.constant != 0 or not signed)
        return _added(signed)

    def named(self, index: Index) -> str:
        """The index as a name or a number, declared first if need be."""
        if index not in self._names:
            text = self.expression(index)
            if self._read is None or not index.terms or text.isidentifier():
                return operand(text)
            self._names[index] = self.declare(text, LANE in index.variables)
        return self._names[index]

    def declare(self, text: str, is_vector: bool) -> str:
        name = self.signature.fresh("i")
        self.lines.append(f"const {self.vector_type if is_vector else self.signature.index_type} {name} = {text};")
        return name

    def address(self, index: Index) -> str:
        """A name plus a constant, so that neighbouring accesses share the name."""
        if not index.terms or not index.constant:
            return self.named(index)
        self.expression(index)
        return _added([(1, self.named(index - index.constant)), (index.constant, str(abs(index.constant)))])

    def condition(self, condition: Index) -> str:
        """A truth, or a mask of the index type if it depends on the lane."""
        if not condition.terms:
            return str(int(bool(condition)))
        parts = conjuncts(condition)
        uniform = " && ".join(self._test(part) for part in parts if LANE not in part.variables)
        varying = [self._test(part) for part in parts if LANE in part.variables]
        if not varying:
            return uniform or "1"
        masks = [*map(operand, varying), *([f"({self.vector_type})(-({uniform}))"] if uniform else [])]
        return " & ".join(masks) if len(masks) > 1 else varying[0]

    def mask(self, condition: Index) -> str:
        """A vector condition with 32-bit lanes."""
        text = self.condition(condition)
        if LANE not in condition.variables:
            return f"(int{self.width})(-({text}))"
        return text if self.signature.index_type == "int" else f"convert_int{self.width}({text})"

    @property
    def vector_type(self) -> str:
        return f"{self.signature.index_type}{self.width}"

    def _test(self, condition: Index) -> str:
        atom = condition.atom
        if not (isinstance(atom, Call) and is_comparison(atom)):
            return f"{self.named(condition)} != 0"
        difference = atom.arguments[0]
        self.expression(difference)
        varying = difference - difference.constant
        if all(coefficient < 0 for _, coefficient in varying.terms):
            return f"{self.named(-varying)} >= {difference.constant + 1}"
        return f"{self.named(varying)} < {-difference.constant}"

    def _factor(self, atom: Atom) -> str:
        return self.named(Index.of(atom))

    def _atom(self, atom: Atom) -> str:
        kind, is_vector = self.signature.index_type, LANE in atom.variables
        if isinstance(atom, Lookup):
            assert self._read is not None
            return f"({kind})clamp((long){operand(self._read(atom))}, 0L, (long){self.named(atom.extent - 1)})"
        if isinstance(atom, Var):
            if atom.name == LANE:
                return f"({self.vector_type})({', '.join(map(str, range(self.width)))})"
            if atom.depth == EXTENT_DEPTH:
                self.signature.scalar(atom.name, DType.S32 if atom.high <= _INT_LIMIT else DType.S64)
            return atom.name if kind == "int" else f"(long){atom.name}"
        assert isinstance(atom, Call)
        if is_comparison(atom):
            return f"-({self._test(Index.of(atom))})" if is_vector else f"({kind})({self._test(Index.of(atom))})"
        left, right = atom.arguments
        if atom.function == "min":
            cast = f"({self.vector_type})" if is_vector else "" if kind == "int" else "(long)"
            texts = (cast + operand(text) if cast else text for text in map(self.expression, (left, right)))
            return f"min({', '.join(texts)})"
        if atom.function == "^":
            return f"{self.named(left)} ^ {self.named(right)}"
        return self._division(left, right, atom.function == "//")

    def _division(self, number: Index, divisor: Index, wants_quotient: bool) -> str:
        if not divisor.terms and divisor.constant.bit_count() == 1:
            shift = divisor.constant.bit_length() - 1
            return f"{self.named(number)} {f'>> {shift}' if wants_quotient else f'& {divisor.constant - 1}'}"
        # C truncates, so a number that may be negative is first lifted by a multiple of the divisor.
        lift = -(number.low // max(divisor.low, 1)) if number.low < 0 else 0
        lifted, by = self.named(number + divisor * lift), self.named(divisor)
        return f"{lifted} / {by}{f' - {lift}' if lift else ''}" if wants_quotient else f"{lifted} % {by}"


def _added(signed: list[tuple[int, str]]) -> str:
    text = " ".join(f"{'-' if sign < 0 else '+'} {term}" for sign, term in signed)
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


@lru_cache(maxsize=1 << 14)
def _depth(monomial: Monomial) -> int:
    return max((atom.depth for atom in atoms(Index([(monomial, 1)])) if isinstance(atom, Var)), default=2**10)
