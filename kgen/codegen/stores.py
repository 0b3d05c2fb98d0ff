"""Statements that write computed values to memory, in as few pieces as their addresses allow."""

import math
from collections.abc import Sequence
from dataclasses import replace

from kgen.codegen import memory
from kgen.codegen.spelling import component, register_type
from kgen.codegen.values import ValueWriter
from kgen.ir.access import LANE, all_of, conjuncts, holds_between_ends, is_aligned, looks_up
from kgen.ir.dtype import DType
from kgen.ir.index import ALWAYS, Call, Index, as_index, minimum
from kgen.ir.tensor import ALIGNMENT, Store

_MOST_WOVEN = 8


class StoreWriter:
    def __init__(self, values: ValueWriter) -> None:
        self.values, self.indices = values, values.indices
        self.signature, self.width = values.signature, values.width
        self._is_cpu = self.signature.target.is_cpu

    def is_one_write(self, store: Store) -> bool:
        """Whether the value's text is used only once."""
        fits = self._is_cpu or self.width * store.tensor.dtype.size <= ALIGNMENT
        is_run = store.offset.stride(LANE) == 1 and LANE not in store.guard.variables
        return self.width == 1 or (fits and is_run and not store.atomic)

    def write(self, stores: Sequence[Store], texts: Sequence[str]) -> list[str]:
        """Stores whose lanes take turns in one run of memory, as the phases of a stride do, go together."""
        pending = {
            replace(store, value=stores[0].value): (store, text) for store, text in zip(stores, texts, strict=True)
        }
        if len(pending) < len(stores):
            return [self._single(store, text) for store, text in zip(stores, texts, strict=True)]
        statements = []
        while pending:
            first = next(iter(pending))
            step = first.offset.stride(LANE)
            count = step.constant if step is not None and not step.terms and 1 < step.constant <= _MOST_WOVEN else 1
            strands = [replace(first, offset=first.offset + place) for place in range(count)]
            if (
                count > 1
                and all(s in pending for s in strands)
                and holds_between_ends(first.guard)
                and not first.atomic
            ):
                statements.append(self._woven([pending.pop(strand) for strand in strands]))
            else:
                statements.append(self._single(*pending.pop(first)))
        return statements

    def when(self, condition: Index, statements: str) -> str:
        if not condition.terms:
            return statements if condition else ""
        body = f"{{\n{statements}\n}}" if "\n" in statements or statements.startswith("const") else statements
        return f"if ({self.indices.condition(condition)}) {body}"

    def _woven(self, strands: list[tuple[Store, str]]) -> str:
        store = strands[0][0]
        elements = [component(text, lane) for lane in range(self.width) for _, text in strands]
        widest = self.width if self._is_cpu else max(self.width, ALIGNMENT // store.tensor.dtype.size)
        width = math.gcd(len(elements), widest)
        kind, first = register_type(store.value.dtype, width), store.offset.substitute({LANE: 0})
        pieces = (
            self._vector(store, first + at, f"({kind})({', '.join(elements[at : at + width])})", width)
            for at in range(0, len(elements), width)
        )
        return self._whole_or_apart(store.guard, "\n".join(pieces), strands)

    def _single(self, store: Store, value: str) -> str:
        if self.width == 1:
            return self.when(store.guard, self._element(store, self.indices.address(store.offset), value))
        first, step = store.offset.substitute({LANE: 0}), store.offset.stride(LANE)
        if store.atomic and not (store.exclusive and step == 1):
            return self._apart(store, value)
        if step == 1 and holds_between_ends(store.guard):
            if LANE in store.guard.variables and not (self._is_cpu or is_aligned(store, first, self.width)):
                return self._apart(store, value)
            return self._whole_or_apart(store.guard, self._vector(store, first, value, self.width), [(store, value)])
        if step not in (None, 1) or not self._loops(store):
            return self._apart(store, value)
        test = self.values.is_run(store.offset)
        test += f" && all({self.indices.mask(store.guard)})" if store.guard != ALWAYS else ""
        return _either(test, self._vector(store, first, value, self.width), self._apart(store, value))

    def _whole_or_apart(self, guard: Index, whole: str, parts: list[tuple[Store, str]]) -> str:
        if LANE not in guard.variables:
            return self.when(guard, whole)
        ends, apart = self.values.ends(guard), "\n".join(self._apart(*part) for part in parts)
        return apart if ends == 0 else _either(self.indices.condition(ends), whole, apart)

    def _vector(self, store: Store, first: Index, value: str, width: int) -> str:
        aligned, at = not self._is_cpu and is_aligned(store, first, width), self.indices.address(first)
        place = (self.signature, store.tensor.name, at, value, store.tensor.dtype, width)
        if store.bypasses and first.divisor % width == 0:
            return memory.write_line(*place)
        return memory.add(*place) if store.atomic else memory.write(*place, aligned)

    def _element(self, store: Store, at: str, value: str) -> str:
        write = memory.add if store.exclusive else memory.add_atomically if store.atomic else memory.write
        return write(self.signature, store.tensor.name, at, value, store.tensor.dtype)

    def _loops(self, store: Store) -> bool:
        """A rolled loop over the lanes keeps a CPU's wide vectors from bloating the code."""
        return self._is_cpu and LANE in store.offset.variables and not looks_up(store.offset + store.guard, LANE)

    def _apart(self, store: Store, value: str) -> str:
        if self._loops(store):
            return self._lane_loop(store, value)
        places = ((store.offset.substitute({LANE: n}), store.guard.substitute({LANE: n})) for n in range(self.width))
        statements = (
            self.when(guard, self._element(store, self.indices.address(offset), component(value, lane)))
            for lane, (offset, guard) in enumerate(places)
        )
        return "\n".join(filter(None, statements))

    def _lane_loop(self, store: Store, value: str) -> str:
        lines = []

        def lane_of(vector: str, element: str) -> str:
            name = self.signature.fresh("lanes")
            lines.append(f"{element} {name}[{self.width}];\nvstore{self.width}({vector}, 0, {name});")
            return f"{name}[lane]"

        if (step := store.offset.stride(LANE)) is None:
            at = lane_of(self.indices.expression(store.offset), self.signature.index_type)
        else:
            first = self.indices.address(store.offset.substitute({LANE: 0}))
            at = f"{first} + lane{'' if step == 1 else f' * {self.indices.named(step)}'}"
        write = self._element(store, at, lane_of(value, register_type(store.value.dtype)))
        end, uniform, masked = as_index(self.width), list[Index](), list[Index]()
        for part in conjuncts(store.guard):
            if isinstance(part.atom, Call) and part.atom.function == "<0" and part.atom.arguments[0].stride(LANE) == 1:
                end = minimum(end, -part.atom.arguments[0].substitute({LANE: 0}))
            else:
                (masked if LANE in part.variables else uniform).append(part)
        if masked:
            write = f"if ({lane_of(self.indices.mask(all_of(masked)), register_type(DType.BOOL))}) {write}"
        loop = f"for (int lane = 0; lane < {self.indices.named(end)}; lane++) {write}"
        return self.when(all_of(uniform), "\n".join([*lines, loop]))


def _either(test: str, chosen: str, otherwise: str) -> str:
    return f"if ({test}) {{\n{chosen}\n}} else {{\n{otherwise}\n}}"
