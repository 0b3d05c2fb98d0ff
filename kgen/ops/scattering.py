"""Adding items into the places that data names: by atomics, or in a fixed order after a sort."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kgen.errors import ShapeError
from kgen.ir.dtype import DType
from kgen.ir.index import Index, Size, unflatten
from kgen.ir.layout import Layout
from kgen.ir.stage import Point, Stage, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Const, Value, apply, from_index, lookup
from kgen.ops.elements import each_element, wrapped
from kgen.ops.rows import like
from kgen.ops.sorting import Sort, index_type

_FAN_IN = 8  # terms in one step of a sum


@dataclass(frozen=True)
class Scattering:
    """out[*target(item), *column] = base there + the sum of term(item, column) over the items with that target

    The last `columns` axes of `out` are the columns.
    """

    out: Tensor
    base: Tensor | None
    items: Sequence[Size]
    columns: int
    target: Callable[[Point], Point]
    term: Callable[[Point, Point], Value]

    def lowerings(self, deterministic: bool) -> dict[str, Sequence[Stage]]:
        if 0 in (*self.items, *self.out.shape):
            return {"direct": [self._filled(self.out, self._start)]}
        is_literal = all(isinstance(size, int) for size in (*self.items, *self.out.shape))
        if deterministic or self.out.dtype is DType.S64:  # 64-bit atomics are an extension
            if not is_literal:
                raise ShapeError("a sum without atomics sorts its indices, so no extent can be left until run time")
            return {"sorted": self._sorted()}
        return {"atomic": self._atomic(), **({"sorted": self._sorted()} if is_literal else {})}

    @property
    def _targets(self) -> tuple[Size, ...]:
        return self.out.shape[: self.out.rank - self.columns]

    @property
    def _columns(self) -> tuple[Size, ...]:
        return self.out.shape[self.out.rank - self.columns :]

    def _start(self, at: Point) -> Value:
        return self.base.load(*at) if self.base else Const(self.out.dtype.compute, 0)

    def _filled(self, tensor: Tensor, value: Callable[[Point], Value]) -> Sweep:
        return each_element(tensor, lambda at: tensor.store(*at, value=wrapped(value(at), tensor.dtype)))

    def _atomic(self) -> list[Stage]:
        out, wide, rank = self.out, self.out.dtype.compute, len(self.items)
        total = out if out.dtype is wide else Tensor(wide, like(out).layout, name="totals")

        def add(at: Point) -> Store:
            return total.store(*self.target(at[:rank]), *at[rank:], value=self.term(at[:rank], at[rank:]), atomic=True)

        narrowing = [] if total is out else [self._filled(out, lambda at: total.load(*at))]
        return [self._filled(total, self._start), Sweep.map([*self.items, *self._columns], add), *narrowing]

    def _sorted(self) -> list[Stage]:
        """Sorting makes each target's items one run. Each run is summed as a tree, into its first place."""
        count, limit = (math.prod(map(int, shape)) for shape in (self.items, self._targets))
        key_of = Layout.dense(self._targets).offset
        sort = Sort(count, limit, lambda item: from_index(key_of(self.target(self._item(item)))))
        starts = Tensor.dense([limit], index_type(count + 1), "starts")
        ends = replace(starts, name="ends")
        sums = Tensor.dense([count, *self._columns], self.out.dtype.compute, "sums")

        def run_of(key: Index) -> tuple[Index, Index]:
            return lookup(starts.load(key), count), lookup(ends.load(key), count + 1)

        def bound_runs(at: Point) -> list[Store]:
            key = sort.keys.load(*at)
            first, last = (_holds(apply("ne", sort.keys.load(at[0] + side, outside=-1), key)) for side in (-1, 1))
            return [
                starts.store(lookup(key, limit), value=from_index(at[0]), guard=first),
                ends.store(lookup(key, limit), value=from_index(at[0] + 1), guard=last),
            ]

        def term(place: Index, column: Point) -> Value:
            return self.term(self._item(lookup(sort.origins.load(place), count)), column)

        def step(apart: int, at: Point) -> Store:
            place, column = at[0], at[1:]
            start, end = run_of(lookup(sort.keys.load(place), limit))
            places = [place + distance for distance in range(0, min(_FAN_IN * apart, count), apart)]
            first, *rest = (term(p, column) if apart == 1 else sums.load(p, *column) for p in places)
            total = sum((value.masked(p < end) for value, p in zip(rest, places[1:], strict=True)), first)
            leads = (place - start) % (_FAN_IN * apart) < 1
            return sums.store(*at, value=total, guard=leads if apart == 1 else leads & (place + apart < end))

        def result(at: Point) -> Value:
            start, end = run_of(key_of(at[: len(self._targets)]))
            return self._start(at) + sums.load(start, *at[len(self._targets) :]).masked(end > 0)

        zero = Const(starts.dtype, 0)
        strides = [_FAN_IN**level for level in range(count.bit_length()) if _FAN_IN**level < max(count, 2)]
        return [
            *sort.stages,
            Sweep.map([limit], lambda at: [starts.store(*at, value=zero), ends.store(*at, value=zero)]),
            Sweep.map([count], bound_runs),
            *(Sweep.map(sums.shape, partial(step, apart)) for apart in strides),
            self._filled(self.out, result),
        ]

    def _item(self, number: Index) -> Point:
        return tuple(unflatten(number, self.items))


def _holds(truth: Value) -> Index:
    return lookup(truth.cast(DType.S32), 2) > 0
