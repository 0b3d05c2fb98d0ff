"""A contraction as a batch of plain matrix products, which is how every family sees it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from kgen.ir.access import FAR, lanes, run_length, step
from kgen.ir.dtype import DType
from kgen.ir.index import ALWAYS, Index, Size, as_index, ceil_div, upper, variable
from kgen.ir.stage import Axis, Contraction, spread, volume
from kgen.ir.tensor import Store
from kgen.ir.value import Load, Slot, Value, loads

K_ORDERS = ("plain", "blocked", "rotated")


@dataclass(frozen=True)
class Operand:
    """One factor, over the variables `g`, `row` and `k`. A row is an m for a, and an n for b."""

    value: Value
    rows: Size
    depth: Size

    def at(self, g: Size, row: Size, k: Size, clamped: bool = False) -> Value:
        """An element, or zero beyond the edges. `clamped` promises that the position is inside them."""
        value = self.value.substitute({"g": g, "row": row, "k": k})
        return value if clamped else value.masked((as_index(row) < self.rows) & (as_index(k) < self.depth))

    @cached_property
    def load(self) -> Load | None:
        """The load that moves the most data."""
        return max(loads(self.value), key=lambda load: upper(load.tensor.layout.span), default=None)

    @cached_property
    def runs_along_k(self) -> bool:
        """Whether neighbours in k lie closer together than neighbouring rows."""
        if self.load is None:
            return False
        along_k, along_row = (step(self.load.offset, name) or FAR for name in ("k", "row"))
        # A window's taps are adjacent too, but only for a few steps.
        is_short = along_k >= along_row - 1 and self.run("k", 4, aligned=False) < 4 and not self.is_matrix
        return along_k < along_row and not is_short

    @cached_property
    def is_matrix(self) -> bool:
        """Whether the address is a fixed stride times each of row and k."""
        return self.load is not None and all(self.load.offset.stride(name) is not None for name in ("row", "k"))

    def run(self, name: str, widest: int, aligned: bool = True) -> int:
        """The widest vector along `row` or `k` that one load fetches, away from the edges."""
        if self.load is None:
            return widest
        load = self.load if aligned else replace(self.load, tensor=replace(self.load.tensor, aligned=True))
        return run_length(load, name, widest)


@dataclass(frozen=True)
class Product:
    """`stores` are over the variables `g`, `m` and `n`, and the slot `total`."""

    groups: Size
    a: Operand
    b: Operand
    stores: tuple[Store, ...]
    rows: Size
    columns: Size
    depth: Size

    @staticmethod
    def of(stage: Contraction, swap: bool = False, k_order: str = "plain", k_block: int = 1) -> Product:
        """Flatten each group of axes. `swap` transposes the product, exchanging the roles of a and b."""
        if swap:
            stage = replace(stage, m=stage.n, n=stage.m, a=stage.b, b=stage.a)
        stage = _reordered(stage, k_order, k_block)
        groups, rows, columns, depth = stage.extents
        common = spread(stage.g, variable("g", groups)) | spread(stage.k, variable("k", depth))
        a, b = (
            Operand(value.substitute(common | spread(axes, variable("row", volume(axes)))), volume(axes), depth)
            for value, axes in ((stage.a, stage.m), (stage.b, stage.n))
        )
        outputs = common | spread(stage.m, variable("m", rows)) | spread(stage.n, variable("n", columns))
        return Product(groups, a, b, tuple(store.substitute(outputs) for store in stage.stores), rows, columns, depth)

    @property
    def dtype(self) -> DType:
        return self.a.value.dtype

    @property
    def total(self) -> Slot:
        return Slot(self.dtype, "total")

    @cached_property
    def stores_along_m(self) -> bool:
        """Whether neighbouring rows of the result lie closer together than neighbouring columns."""
        along_m, along_n = (step(self.stores[0].offset, name) or FAR for name in ("m", "n"))
        return along_m < along_n

    def stores_at(self, g: Size, m: Size, n: Size, register: str, width: int) -> list[Store]:
        """The epilogue for the finished sums in a C variable, skipped beyond the edges."""
        inside = (as_index(m) < self.rows) & (as_index(n) < self.columns)
        held = Slot(self.dtype, register, lanes(width) if width > 1 else None)
        moved = (store.substitute({"g": g, "m": m, "n": n}) for store in self.stores)
        return [store.replacing({self.total: held}).guarded(inside) for store in moved]

    def as_contraction(self) -> Contraction:
        g, m, n, k = Axis("g", self.groups), Axis("m", self.rows), Axis("n", self.columns), Axis("k", self.depth)
        a, b = self.a.at(g.position, m.position, k.position, True), self.b.at(g.position, n.position, k.position, True)
        g_axes, m_axes, n_axes, k_axes = ((axis,) * (axis.extent != 1) for axis in (g, m, n, k))
        return Contraction(g_axes, m_axes, n_axes, k_axes, a, b, self.stores)


def _reordered(stage: Contraction, k_order: str, block: int) -> Contraction:
    """Move the first summed axis innermost: whole (`rotated`), or one block of it at a time (`blocked`).

    A convolution then changes its tap only between steps, where plain order changes it with every element.
    """
    if k_order == "plain" or len(stage.k) < 2:
        return stage
    first, *others = stage.k
    if k_order == "rotated":
        return replace(stage, k=(*others, first))
    outer, inner = Axis("k_outer", ceil_div(first.extent, block)), Axis("k_inner", block)
    position: Index = outer.position * block + inner.position
    inside = ALWAYS & (position < first.extent)
    a, b = (value.substitute({first.name: position}).masked(inside) for value in stage.values)
    return replace(stage, k=(outer, *others, inner), a=a, b=b)
