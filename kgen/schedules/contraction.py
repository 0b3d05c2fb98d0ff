"""What all families for contractions share: transposition, the order of k, split-K and the order of tiles."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from kgen.codegen.module import Module
from kgen.ir.access import step
from kgen.ir.config import Settings
from kgen.ir.index import Index, Size, as_size, ceil_div, minimum, upper, variable
from kgen.ir.stage import Axis, Contraction, Reduction, Sweep, volume
from kgen.ir.value import Const, loads
from kgen.schedules.family import Family, Space, require
from kgen.schedules.product import K_ORDERS, Operand, Product
from kgen.schedules.sweep import emit_auxiliary

SPLITS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512)
LAUNCH_CYCLES = 12000  # what one more kernel costs a GPU's plan
_SMALL_WINDOW = 32
_SHARED = ("swap", "k_order", "split_k", "split_by")


class Estimate(NamedTuple):
    cycles: float  # on a GPU's busiest multiprocessor
    settings: Settings


class ContractionFamily(Family[Contraction]):
    """A subclass schedules a `Product`, and sees none of the settings in `_SHARED`."""

    @abstractmethod
    def own_space(self) -> Space: ...

    @abstractmethod
    def k_step(self, own: dict[str, Any]) -> int:
        """How many values of k the kernel takes at a time."""

    @abstractmethod
    def check_product(self, product: Product, own: dict[str, Any]) -> None: ...

    @abstractmethod
    def emit_product(self, product: Product, own: dict[str, Any], module: Module) -> None: ...

    def space(self) -> Space:
        return {
            **self.own_space(),
            "swap": (0, 1),
            "k_order": K_ORDERS if len(self.stage.k) > 1 else K_ORDERS[:1],
            "split_k": SPLITS,
            "split_by": ("scratch", "atomic"),
        }

    def check(self, settings: Settings) -> None:
        atomic = settings["split_by"] == "atomic" and settings["split_k"] != 1 and self.stage.total.dtype.is_float
        require(
            not (atomic and self.deterministic),
            "atomics add in any order; with deterministic=True use split_by=scratch",
        )
        product, own = self._prepare(settings)
        if settings["split_k"] != 1:
            product = _partial(product, int(settings["split_k"]), self.k_step(own))
        self.check_product(product, own)

    def emit(self, settings: Settings, module: Module) -> None:
        product, own = self._prepare(settings)
        parts = int(settings["split_k"])
        if parts == 1:
            self.emit_product(product, own, module)
            return
        atomic = settings["split_by"] == "atomic"
        axes = (Axis("g", product.groups), Axis("m", product.rows), Axis("n", product.columns))
        g, m, n = (axis.position for axis in axes)
        shape = (1 if atomic else parts, *(axis.extent for axis in axes))
        sums = module.scratch("partial_sums", shape, product.dtype, (0, 1, 3, 2) if product.stores_along_m else None)
        if atomic:
            clear = sums.store(0, g, m, n, value=Const(product.dtype, 0))
            emit_auxiliary(Sweep(axes, (), (), (clear,)), module, "clear")
        both = variable("g", product.groups * parts)
        share = sums.store(0 if atomic else both % parts, both // parts, m, n, value=product.total, atomic=atomic)
        self.emit_product(replace(_partial(product, parts, self.k_step(own)), stores=(share,)), own, module)
        part = Axis("share", shape[0])
        finish = Reduction.sum(product.total, sums.load(part.position, g, m, n))
        emit_auxiliary(Sweep(axes, (part,), (finish,), product.stores), module, "finish", along="point")

    def _prepare(self, settings: Settings) -> tuple[Product, dict[str, Any]]:
        own = {key: value for key, value in settings.items() if key not in _SHARED}
        return Product.of(self.stage, bool(settings["swap"]), str(settings["k_order"]), self.k_step(own)), own

    @cached_property
    def product(self) -> Product:
        return Product.of(self.stage)

    @property
    def is_thin(self) -> bool:
        """Whether tiles would be mostly padding, as for a matrix times a vector or a depthwise convolution."""
        return min(upper(self.product.rows), upper(self.product.columns)) <= 2

    def k_order_for(self, block: int) -> str:
        """Blocks of the first summed axis, if it fills them, and is contiguous or the others are a small window."""
        if len(self.stage.k) < 2:
            return "plain"
        first, window = self.stage.k[0], upper(volume(self.stage.k[1:]))
        fills = upper(first.extent) >= 0.85 * upper(ceil_div(first.extent, block)) * block
        is_contiguous = any(step(load.offset, first.name) == 1 for load in loads(*self.stage.values))
        return "blocked" if fills and (is_contiguous or window <= _SMALL_WINDOW) else "plain"

    @staticmethod
    def shared(swap: bool = False, k_order: str = "plain", split_k: int = 1) -> Settings:
        return {"swap": int(swap), "k_order": k_order, "split_k": split_k, "split_by": "scratch"}


def useful_splits(steps: int, tiles: int, wanted_tiles: int) -> Iterator[int]:
    """No split, then those that help to fill the device and leave each part a few steps."""
    return (parts for parts in SPLITS if parts == 1 or (steps >= 4 * parts and tiles * parts <= 2 * wanted_tiles))


def split_cycles(parts: int, results: int, units: int) -> float:
    return (parts > 1) * (LAUNCH_CYCLES + 0.3 * parts * results / units)


def _partial(product: Product, parts: int, k_step: int) -> Product:
    """Each group becomes `parts` groups, which sum consecutive stretches of k."""
    stretch = ceil_div(product.depth, k_step * parts) * k_step
    both = variable("g", product.groups * parts)
    k = both % parts * stretch + variable("k", stretch)

    def part_of(operand: Operand) -> Operand:
        value = operand.value.substitute({"g": both // parts, "k": k}).masked(k < operand.depth)
        return Operand(value, operand.rows, stretch)

    groups = as_size(product.groups * parts)
    return replace(product, groups=groups, a=part_of(product.a), b=part_of(product.b), depth=stretch)


@dataclass(frozen=True)
class Grid:
    """The tiles of a product, numbered down bands of rows so that neighbours share operands in cache."""

    groups: Size
    down: Size
    across: Size
    band: int

    @staticmethod
    def over(product: Product, tile_m: int, tile_n: int, band: int) -> "Grid":
        return Grid(product.groups, ceil_div(product.rows, tile_m), ceil_div(product.columns, tile_n), band)

    @property
    def count(self) -> Size:
        return as_size(self.groups * self.down * self.across)

    @property
    def g(self) -> Index:
        return variable("g", self.groups, 1)

    @property
    def m(self) -> Index:
        return variable("tile_m", self.down, 1)

    @property
    def n(self) -> Index:
        return variable("tile_n", self.across, 1)

    @property
    def located(self) -> dict[str, Index]:
        """`g`, `tile_m` and `tile_n` from the C variable `tile`, for those that vary."""
        tile = variable("tile", self.count, 1)
        within = tile % (self.down * self.across)
        band = min(self.band, upper(self.down))
        top, rest = within // (self.across * band) * band, within % (self.across * band)
        height = minimum(band, self.down - top)
        found = {"g": tile // (self.down * self.across), "tile_m": top + rest % height, "tile_n": rest // height}
        extents = (self.groups, self.down, self.across)
        return {name: index for (name, index), extent in zip(found.items(), extents, strict=True) if upper(extent) != 1}

    def check(self) -> None:
        require(upper(self.count) < 2**30, "it needs 2**30 tiles or more; use larger tiles")
