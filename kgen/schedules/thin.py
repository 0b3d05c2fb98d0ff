"""Contractions too thin for tiles, run as sweeps."""

from collections.abc import Iterator
from typing import Any

from kgen.codegen.module import Module
from kgen.ir.config import Settings
from kgen.ir.index import upper
from kgen.ir.stage import volume
from kgen.schedules.contraction import ContractionFamily, useful_splits
from kgen.schedules.family import Space
from kgen.schedules.product import Product
from kgen.schedules.sweep import SweepFamily

_LONG_ROW = 4096  # terms, below which a team shares a sum better than a second kernel does


class ThinFamily(ContractionFamily):
    name = "sweep"

    @property
    def priority(self) -> int:
        return 9 if self.is_thin else 0

    def _sweep(self, product: Product) -> SweepFamily:
        return SweepFamily(product.as_contraction().as_sweep(), self.target)

    def own_space(self) -> Space:
        return self._sweep(self.product).space()

    def k_step(self, own: dict[str, Any]) -> int:
        return 16

    def proposals(self) -> Iterator[Settings]:
        sweep = self._sweep(self.product)
        outputs, depth = upper(volume(sweep.stage.axes)), upper(self.product.depth)
        wanted = self.target.compute_units * (1 if self.target.is_cpu else 8)
        *_, parts = useful_splits(4 * depth // _LONG_ROW, outputs, wanted)
        for own in sweep.proposals():
            yield own | self.shared(split_k=parts)

    def check_product(self, product: Product, own: dict[str, Any]) -> None:
        self._sweep(product).check(own)

    def emit_product(self, product: Product, own: dict[str, Any], module: Module) -> None:
        self._sweep(product).emit(own, module)
