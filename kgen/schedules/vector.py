"""The vector family: packed panels and a register tile, with no barriers and no local memory.

It is the fast path on CPUs, and it runs on any device.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from kgen.codegen.module import Module
from kgen.ir.access import looks_up
from kgen.ir.config import Settings
from kgen.ir.index import Index, Size, as_size, ceil_div, maximum, minimum, unflatten, upper, variable
from kgen.ir.tensor import LINE_BYTES, Tensor
from kgen.schedules.contraction import ContractionFamily, useful_splits
from kgen.schedules.family import Space, power_at_least, powers_of_two, require
from kgen.schedules.product import Operand, Product

# Private arrays live on a worker thread's stack, and no driver query tells its size.
_CPU_PRIVATE_BYTES = 1000 * 1024
_GPU_PRIVATE_BYTES = 16 * 1024
_MAX_PREFETCHES = 64  # per register tile; more would only queue up
_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)


@dataclass(frozen=True)
class VectorParams:
    width: int
    rows: int  # the register tile is `rows` by `vectors` vectors
    vectors: int
    strips: int  # a work-item's block is this many register tiles down
    panels: int  # and this many across
    tile_k: int
    unroll: int
    pack_a: int  # 0 reads a straight from its tensor
    prefetch: int  # 1 asks for the next strip of a ahead of time; 2 also for the next slice of b


class VectorFamily(ContractionFamily):
    name = "vector"

    @property
    def priority(self) -> int:
        return 5 if self.target.is_cpu else -1

    def own_space(self) -> Space:
        return {
            "width": powers_of_two(1, 16),
            "rows": (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 14),
            "vectors": (1, 2, 3, 4),
            "strips": _COUNTS,
            "panels": _COUNTS[:12],
            "tile_k": (16, 32, 64, 128, 192, 256, 384, 512, 768, 1024),
            "unroll": (1, 2, 4),
            "pack_a": (0, 1),
            "prefetch": (0, 1, 2) if self.target.prefetches else (0,),
        }

    def k_step(self, own: dict[str, Any]) -> int:
        return int(own["width"])

    def proposals(self) -> Iterator[Settings]:
        if self.target.is_cpu:
            guesses = sorted(self._guesses(), key=lambda guess: guess[0])
            yield from (settings for _, settings in guesses)
        yield asdict(VectorParams(4, 4, 1, 1, 1, 16, 1, 1, 0)) | self.shared(self.product.stores_along_m)

    def _guesses(self) -> Iterator[tuple[float, Settings]]:
        """For each orientation and register tile, the blocking that looks cheapest."""
        width = self.target.vector_width
        tiles = ((6, 4), (12, 2), (8, 3), (14, 1), (4, 4)) if width == 16 else ((6, 2), (4, 3), (12, 1))
        for swap in (False, True):
            plain = Product.of(self.stage, swap)
            is_channels_last = plain.a.run("k", width, aligned=False) < width and not plain.stores_along_m
            blocked = Product.of(self.stage, swap, self.k_order_for(width), width)
            use_blocks = is_channels_last and blocked.a.run("k", width, aligned=False) == width
            product, k_order = (blocked, self.k_order_for(width)) if use_blocks else (plain, "plain")
            for rows, vectors in tiles:
                cost, params, parts = min(self._blockings(product, width, rows, vectors), key=lambda option: option[0])
                yield cost, asdict(params) | self.shared(swap, k_order, parts)

    def _blockings(
        self, product: Product, width: int, rows: int, vectors: int
    ) -> Iterator[tuple[float, VectorParams, int]]:
        """Costs are rough cycle counts: the multiplications, plus packing, over the busiest core."""
        groups, m, n, k = map(upper, (product.groups, product.rows, product.columns, product.depth))
        cores = self.target.compute_units
        all_strips, all_panels = -(-m // rows), -(-n // (vectors * width))
        tile_k = 512 if 256 < k <= 512 else 384 if k % 384 == 0 else 256
        multiply = max(rows * vectors / 2, (rows + vectors) / 2, 4) + 0.25 * vectors
        pack_b = vectors * (8 if product.b.is_matrix else 14)
        pack_a = rows * 8 / width if product.a.runs_along_k else 12
        finish = rows * vectors * (2 * width if product.stores_along_m else 4)
        for strips in (count for count in _COUNTS if count < 2 * all_strips):
            for panels in (count for count in _COUNTS[:12] if count < 2 * all_panels):
                params = VectorParams(width, rows, vectors, strips, panels, tile_k, 2, 1, 2 * self.target.prefetches)
                down, across = -(-all_strips // strips), -(-all_panels // panels)
                high, wide = -(-all_strips // down), -(-all_panels // across)
                if _private_bytes(params, high, wide, min(k, tile_k), k > tile_k) > 0.8 * _CPU_PRIVATE_BYTES:
                    continue
                blocks = groups * down * across
                for parts in useful_splits(k // 256, blocks, cores // 2 + 1):
                    cycles = k / parts * (high * wide * multiply + wide * pack_b + high * pack_a) + high * wide * finish
                    yield (
                        (-(-blocks * parts // cores) + 0.15) * (cycles + 500)
                        + (parts > 1) * (20000 + parts * m * n / 4),
                        params,
                        parts,
                    )

    def check_product(self, product: Product, own: dict[str, Any]) -> None:
        blocking = Blocking(product, VectorParams(**own))
        limit = _CPU_PRIVATE_BYTES if self.target.is_cpu else _GPU_PRIVATE_BYTES
        needed = _private_bytes(
            blocking.params, blocking.strips, blocking.panels, blocking.tile_k, blocking.slices != 1
        )
        require(
            needed <= limit,
            f"it needs {needed} bytes of private memory, but only {limit} are safe on {self.target.name}; "
            "lower strips, panels or tile_k",
        )
        require(own["rows"] * own["vectors"] <= 32, "rows * vectors must be at most 32, to fit the registers")
        require(upper(blocking.blocks) < 2**31, "it needs 2**31 work-items or more; raise strips or panels")

    def emit_product(self, product: Product, own: dict[str, Any], module: Module) -> None:
        blocking = Blocking(product, VectorParams(**own))
        module.kernel("vector", "vector.cl.j2", blocking.blocks, 1, s=blocking)


def _private_bytes(params: VectorParams, strips: int, panels: int, tile_k: int, keeps_sums: bool) -> int:
    columns = panels * params.vectors * params.width
    return 4 * ((columns + 16) * (tile_k + 16) + (strips * params.rows * columns if keeps_sums else 0))


class Blocking:
    """The product cut into one block per work-item, as evenly as the parameters allow."""

    def __init__(self, product: Product, params: VectorParams) -> None:
        self.product, self.params = product, params
        self.all_strips = ceil_div(product.rows, params.rows)
        self.all_panels = ceil_div(product.columns, params.vectors * params.width)
        self.all_runs = ceil_div(product.depth, params.width)
        self.strips, self.panels = _evened(self.all_strips, params.strips), _evened(self.all_panels, params.panels)
        self.tile_k = _evened(self.all_runs, params.tile_k // params.width) * params.width
        self.slices = ceil_div(product.depth, self.tile_k)
        self.strip_width = power_at_least(params.rows)
        self._grid = (product.groups, ceil_div(self.all_panels, self.panels), ceil_div(self.all_strips, self.strips))
        self.blocks = as_size(self._grid[0] * self._grid[1] * self._grid[2])

    @property
    def slice_depth(self) -> int | None:
        """The depth of every slice of k, if they are all alike."""
        depth = self.product.depth
        return (
            min(depth, self.tile_k)
            if isinstance(depth, int) and (self.slices == 1 or depth % self.tile_k == 0)
            else None
        )

    def prefetches(self, g: Index, strip: Index, panel: Index) -> Iterator[tuple[int, Tensor, Index]]:
        """Each register tile's share of the cache lines that packing needs next: their count, tensor and offset."""
        params, product = self.params, self.product
        k0, first_panel = variable("k0", product.depth, 1), variable("first_panel", self.all_panels)
        tile = panel - first_panel
        if params.prefetch >= 1:
            yield from self._lines(product.a, g, (strip + 1) * params.rows, params.rows, k0, tile, self.panels)
        if params.prefetch >= 2 and self.slices != 1:
            columns = params.vectors * params.width
            tile += (strip - variable("first_strip", self.all_strips)) * self.panels
            area = (first_panel * columns, self.panels * columns, k0 + self.tile_k)
            yield from self._lines(product.b, g, *area, tile, self.strips * self.panels)

    def _lines(
        self, operand: Operand, g: Index, first_row: Index, rows: int, first_k: Index, tile: Index, tiles: int
    ) -> Iterator[tuple[int, Tensor, Index]]:
        load = operand.load
        if load is None or any(looks_up(load.offset, name) for name in load.variables):
            return
        per_line = LINE_BYTES // load.stored.size
        inner, outer = (self.tile_k, rows) if operand.runs_along_k else (rows, self.tile_k)
        across = -(-inner // per_line)
        share = -(-across * outer // tiles)
        line = maximum(tile, 0) * share + variable("line", share, 6)
        near, far = line % across * per_line, line // across
        row, k = (far, near) if operand.runs_along_k else (near, far)
        if share <= _MAX_PREFETCHES:
            yield share, load.tensor, load.offset.substitute({"g": g, "row": first_row + row, "k": first_k + k})

    @property
    def bounds(self) -> dict[str, Index]:
        g, across, down = unflatten(variable("block", self.blocks), self._grid)
        return {
            **({"g": g} if upper(self.product.groups) != 1 else {}),
            "first_strip": down * self.strips,
            "end_strip": minimum((down + 1) * self.strips, self.all_strips),
            "first_panel": across * self.panels,
            "end_panel": minimum((across + 1) * self.panels, self.all_panels),
        }


def _evened(total: Size, most: int) -> int:
    """The smallest share that needs no more pieces than shares of `most` would."""
    return -(-total // -(-total // most)) if isinstance(total, int) else min(most, upper(total))
