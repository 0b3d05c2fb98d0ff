"""Statements: the hooks through which a template loads, computes and stores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kgen.codegen.signature import Signature
from kgen.codegen.spelling import mentions, operand, register_type
from kgen.codegen.stores import StoreWriter
from kgen.codegen.values import ValueWriter
from kgen.ir.access import LANE, all_of, conjuncts
from kgen.ir.index import Index, Size
from kgen.ir.tensor import Store, Tensor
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

    def prefetch(self, places: Iterable[tuple[Tensor, Index]]) -> str:
        addresses = [f"{self.signature.pointer(tensor)} + {operand(self.indices.address(at))}" for tensor, at in places]
        return self._flushed(*(f"{self.signature.helper('ask_for')}({address});" for address in addresses))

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
        writer = StoreWriter(self.values)
        is_simple = len(stores) == 1 and writer.is_one_write(stores[0])
        texts = [self.values.full(s.value) if is_simple else self._held(s.value) for s in stores]
        writes = writer.write(stores, texts)
        body, self.values.lines = [*self.values.lines, *writes], []
        return self._flushed(writer.when(all_of(common), "\n".join(body)))

    def _held(self, value: Value) -> str:
        return self.values.declare(self.values.full(value), register_type(value.dtype, self.width))

    def _copied(self, text: str, value: Value) -> str:
        name = self.signature.fresh("v")
        self.values.lines.append(f"const {register_type(value.dtype, self.width)} {name} = {text};")
        return name

    def _flushed(self, *statements: str) -> str:
        lines = [*self.indices.lines, *self.values.lines, *statements]
        self.indices.lines, self.values.lines = [], []
        self.values.forget()
        return "\n".join(lines)
