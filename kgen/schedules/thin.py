"""Contractions too thin for tiles, run as sweeps."""

from collections.abc import Iterator
from typing import Any

from kgen.codegen.module import Module
from kgen.ir.config import Settings
from kgen.schedules.contraction import ContractionFamily
from kgen.schedules.family import Space
from kgen.schedules.product import Product
from kgen.schedules.sweep import SweepFamily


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
        return (own | self.shared() for own in self._sweep(self.product).proposals())

    def check_product(self, product: Product, own: dict[str, Any]) -> None:
        self._sweep(product).check(own)

    def emit_product(self, product: Product, own: dict[str, Any], module: Module) -> None:
        self._sweep(product).emit(own, module)
