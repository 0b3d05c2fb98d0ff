"""Statements: the hooks through which a template loads, computes and stores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kgen.codegen import memory
from kgen.codegen.indices import IndexWriter
from kgen.codegen.signature import Signature
from kgen.codegen.spelling import component, mentions, register_type
from kgen.codegen.values import ValueWriter
from kgen.ir.access import LANE, all_of, conjuncts, holds_between_ends, is_aligned, looks_up
from kgen.ir.dtype import DType
from kgen.ir.index import ALWAYS, Index, Size, variable
from kgen.ir.tensor import ALIGNMENT, Store
from kgen.ir.value import Slot, Value


class Block:
    """Consecutive statements of one C scope, which share their index arithmetic."""

    def __init__(self, signature: Signature, width: int = 1, merges: bool = False) -> None:
        """With `merges`, loads that read neighbouring elements become vector loads."""
        self.signature, self.width = signature, width
        self.values = ValueWriter(signature, width, merges)
        self.indices = self.values.indices

    def let(self, name: str, index: Size) -> str:
        return self._flushed(f"const {self.signature.index_type} {name} = {self.indices.expression(index)};")

    def assign(self, target: str, value: Value) -> str:
        return self.assign_all([(target, value)])

    def assign_all(self, pairs: Iterable[tuple[str, Value]], at_once: bool = False) -> str:
        """With `at_once`, every value is computed before any target changes."""
        targets, values = zip(*pairs, strict=True)
        self.values.expect(values)
        texts = [self.values.full(value) for value in values]
        for number in reversed(range(len(texts) if at_once else 0)):
            if any(mentions(texts[number], earlier) for earlier in targets[:number]):
                texts[number] = self._copied(texts[number], values[number])
        return self._flushed(*(f"{target} = {text};" for target, text in zip(targets, texts, strict=True)))

    def hold(self, slots: Mapping[Value, Slot]) -> str:
        """Put each value in its slot, which is a new constant unless it is an array's element."""
        self.values.expect(slots)
        for value, slot in slots.items():
            self.values.hold(value, slot.name)
        return self._flushed()

    def store(self, stores: Sequence[Store], guards_loads: bool = True) -> str:
        """Compute all the values, then write them, so that an update in place reads only old data.

        Without `guards_loads`, the values must be safe to compute where the stores' guards fail.
        """
        stores = [store for store in stores if store.guard != 0]
        if not stores:
            return ""
        guards = [conjuncts(store.guard) for store in stores]
        common = [part for part in guards[0] if LANE not in part.variables and all(part in g for g in guards)]
        rests = [all_of(part for part in parts if part not in common) for parts in guards]
        stores = [
            replace(store, guard=rest, value=store.value.guarded(rest) if guards_loads else store.value)
            for store, rest in zip(stores, rests, strict=True)
        ]
        for store in stores:
            self.signature.pointer(store.tensor, write=True)
        self.values.expect(store.value for store in stores)
        is_simple = len(stores) == 1 and (self.width == 1 or self._is_one_write(stores[0]))
        texts = [self.values.full(s.value) if is_simple else self._held(s.value) for s in stores]
        writes = [self._write(store, text) for store, text in zip(stores, texts, strict=True)]
        body, self.values.lines = [*self.values.lines, *writes], []
        return self._flushed(self._when(all_of(common), "\n".join(body)))

    def _held(self, value: Value) -> str:
        return self.values.declare(self.values.full(value), register_type(value.dtype, self.width))

    def _copied(self, text: str, value: Value) -> str:
        name = self.signature.fresh("v")
        self.values.lines.append(f"const {register_type(value.dtype, self.width)} {name} = {text};")
        return name

    def _is_one_write(self, store: Store) -> bool:
        fits = self.signature.target.is_cpu or self.width * store.tensor.dtype.size <= ALIGNMENT
        return fits and not store.atomic and store.offset.stride(LANE) == 1 and LANE not in store.guard.variables

    def _flushed(self, *statements: str) -> str:
        lines = [*self.indices.lines, *self.values.lines, *statements]
        self.indices.lines, self.values.lines = [], []
        self.values.forget()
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
        if store.atomic or not (is_run or (in_vectors and store.offset.stride(LANE) in (None, 1))):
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

        if store.offset.stride(LANE) is not None and holds_between_ends(store.guard):
            return self._strided(store, lane_of(value, register_type(store.value.dtype)), lines)
        at = lane_of(self.indices.expression(store.offset), index_type)
        write = self._element(store, at, lane_of(value, register_type(store.value.dtype)))
        if store.guard != ALWAYS:
            write = f"if ({lane_of(self.indices.mask(store.guard), register_type(DType.BOOL))}) {write}"
        return "\n".join([*lines, f"for (int lane = 0; lane < {self.width}; lane++) {write}"])

    def _strided(self, store: Store, element: str, declarations: list[str]) -> str:
        inline, counter = IndexWriter(self.signature, 1), {LANE: variable("place", self.width, 99)}
        first = store.offset.substitute({LANE: 0})
        at = f"{self.indices.address(first)} + {inline.expression((store.offset - first).substitute(counter))}"
        write = self._element(store, at, element.replace("[lane]", "[place]"))
        if store.guard != ALWAYS:
            write = f"if ({inline.condition(store.guard.substitute(counter))}) {write}"
        return "\n".join([*declarations, f"for (int place = 0; place < {self.width}; place++) {write}"])
