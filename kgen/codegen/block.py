"""Statements: the hooks through which a template loads, computes and stores."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from kgen.codegen import memory
from kgen.codegen.signature import Signature
from kgen.codegen.spelling import component, register_type
from kgen.codegen.values import ValueWriter
from kgen.ir.access import LANE, conjuncts, holds_between_ends, is_aligned, looks_up
from kgen.ir.dtype import DType
from kgen.ir.index import ALWAYS, Index, Size
from kgen.ir.tensor import Store
from kgen.ir.value import Value


class Block:
    """Consecutive statements of one C scope, which share their index arithmetic."""

    def __init__(self, signature: Signature, width: int = 1) -> None:
        self.signature, self.width = signature, width
        self.values = ValueWriter(signature, width)
        self.indices = self.values.indices

    def let(self, name: str, index: Size) -> str:
        return self._flushed(f"const {self.signature.index_type} {name} = {self.indices.expression(index)};")

    def assign(self, target: str, value: Value) -> str:
        return self.assign_all([(target, value)])

    def assign_all(self, pairs: Iterable[tuple[str, Value]], at_once: bool = False) -> str:
        """With `at_once`, every value is computed before any target changes."""
        targets, values = zip(*pairs, strict=True)
        self.values.expect(values)
        texts = [self._held(v) if at_once and len(values) > 1 else self.values.full(v) for v in values]
        return self._flushed(*(f"{target} = {text};" for target, text in zip(targets, texts, strict=True)))

    def store(self, stores: Sequence[Store]) -> str:
        """Compute all the values, then write them, so that an update in place reads only old data."""
        stores = [store for store in stores if store.guard != 0]
        if not stores:
            return ""
        guards = [conjuncts(store.guard) for store in stores]
        common = [part for part in guards[0] if LANE not in part.variables and all(part in g for g in guards)]
        rests = [_all(part for part in parts if part not in common) for parts in guards]
        stores = [replace(s, guard=rest, value=s.value.guarded(rest)) for s, rest in zip(stores, rests, strict=True)]
        for store in stores:
            self.signature.pointer(store.tensor, write=True)
        self.values.expect(store.value for store in stores)
        is_simple = len(stores) == 1 and self.width == 1
        texts = [self.values.full(s.value) if is_simple else self._held(s.value) for s in stores]
        writes = [self._write(store, text) for store, text in zip(stores, texts, strict=True)]
        body, self.values.lines = [*self.values.lines, *writes], []
        return self._flushed(self._when(_all(common), "\n".join(body)))

    def _held(self, value: Value) -> str:
        text, c_type = self.values.full(value), register_type(value.dtype, self.width)
        return self.values.declare(
            text if value in self.values.names or not text.isidentifier() else f"({text})", c_type
        )

    def _flushed(self, *statements: str) -> str:
        lines = [*self.indices.lines, *self.values.lines, *statements]
        self.indices.lines, self.values.lines, self.values.names = [], [], {}
        return "\n".join(lines)

    def _when(self, condition: Index, statements: str) -> str:
        if not condition.terms:
            return statements if condition else ""
        body = f"{{\n{statements}\n}}" if "\n" in statements or "const" in statements else statements
        return f"if ({self.indices.condition(condition)}) {body}"

    def _write(self, store: Store, value: str) -> str:
        if self.width == 1:
            return self._when(store.guard, self._element(store, self.indices.address(store.offset), value))
        is_cpu, first = self.signature.target.is_cpu, store.offset.substitute({LANE: 0})
        in_vectors = is_cpu and LANE in store.offset.variables and not looks_up(store.offset + store.guard, LANE)
        apart = self._scatter if in_vectors else self._each_lane
        is_run = store.offset.stride(LANE) == 1 and holds_between_ends(store.guard)
        if store.atomic or not (is_run or in_vectors):
            return apart(store, value)
        aligned = not is_cpu and is_aligned(store, first, self.width)
        at = self.indices.address(first)
        whole = memory.write(self.signature, store.tensor.name, at, value, store.tensor.dtype, self.width, aligned)
        if is_run and LANE not in store.guard.variables:
            return self._when(store.guard, whole)
        if is_run and not (is_cpu or aligned):
            return apart(store, value)
        if is_run:
            test = self.indices.condition(self.values.ends(store.guard))
        else:
            test = self.values.is_run(store.offset)
            test += f" && all({self.indices.mask(store.guard)})" if store.guard != ALWAYS else ""
        return f"if ({test}) {{\n{whole}\n}} else {{\n{apart(store, value)}\n}}"

    def _element(self, store: Store, at: str, value: str) -> str:
        write = memory.add_atomically if store.atomic else memory.write
        return write(self.signature, store.tensor.name, at, value, store.tensor.dtype)

    def _each_lane(self, store: Store, value: str) -> str:
        statements = []
        for lane in range(self.width):
            offset, guard = store.offset.substitute({LANE: lane}), store.guard.substitute({LANE: lane})
            statements.append(
                self._when(guard, self._element(store, self.indices.address(offset), component(value, lane)))
            )
        return "\n".join(filter(None, statements))

    def _scatter(self, store: Store, value: str) -> str:
        """A rolled loop over the lanes, which keeps a CPU's wide vectors from bloating the code."""
        index_type, lines = self.signature.index_type, []

        def lane_of(vector: str, element: str) -> str:
            name = self.signature.fresh("lanes")
            lines.append(f"{element} {name}[{self.width}];\nvstore{self.width}({vector}, 0, {name});")
            return f"{name}[lane]"

        at = lane_of(self.indices.expression(store.offset), index_type)
        write = self._element(store, at, lane_of(value, register_type(store.value.dtype)))
        if store.guard != ALWAYS:
            write = f"if ({lane_of(self.indices.mask(store.guard), register_type(DType.BOOL))}) {write}"
        return "\n".join([*lines, f"for (int lane = 0; lane < {self.width}; lane++) {write}"])


def _all(conditions: Iterable[Index]) -> Index:
    return reduce(Index.__and__, conditions, ALWAYS)
