"""The tensor family: Hopper's `wgmma`, through inline PTX.

float32 operands are split into two TF32 halves and multiplied three times, which keeps float32's accuracy.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from kgen.codegen.module import Module
from kgen.ir.access import lanes, run_length
from kgen.ir.config import Settings
from kgen.ir.dtype import DType
from kgen.ir.index import Index, Size, as_index, as_size, ceil_div, minimum, upper, variable
from kgen.ir.tensor import ALIGNMENT, Tensor
from kgen.schedules.contraction import LAUNCH_CYCLES, ContractionFamily, Estimate, Grid, split_cycles, useful_splits
from kgen.schedules.family import Space, require, require_group_size, require_local_bytes
from kgen.schedules.feeds import ROW_BYTES, Feed, Gather, Matrix, Numbers, column_of
from kgen.schedules.product import Product
from kgen.schedules.tiled import TiledFamily

_REGISTER_FILE = 64 * 1024
_RING_OVERHEAD = 1024 + 256 + 128  # alignment, two drafts of tensor maps, and the barriers
_COLUMNS = (32, 64, 96, 128, 160, 192, 256)


@dataclass(frozen=True)
class TensorParams:
    warpgroups: int  # each multiplies 64 rows
    tile_n: int
    stages: int
    feed_a: str  # gather into registers, pack into scratch memory first, or copy with a tensor map
    feed_b: str
    pair_rows: int  # 1 gives a thread two adjacent rows, for operands and results that run along m
    producer: str  # who issues the copies: the first thread between its products, or an extra warp
    resident: int  # work-groups per multiprocessor that loop over the tiles; 0 launches one per tile
    band: int


class TensorFamily(ContractionFamily):
    name = "tensor"

    def declines(self) -> str | None:
        if not self.target.wgmma_local_bytes:
            return f"it needs inline PTX and Hopper's wgmma, which {self.target.name} doesn't offer"
        return None if self.stage.total.dtype.is_float else "it multiplies only floats"

    @property
    def priority(self) -> int:
        """Packing doesn't pay for a small product, or for a batch of them."""
        portable = TiledFamily(self.stage, self.target).estimates
        return 7 if self.estimates and self.estimates[0].cycles < portable[0].cycles else 4

    @cached_property
    def numbers(self) -> Numbers:
        return Numbers.of(self.product, self.precision)

    def own_space(self) -> Space:
        return {
            "warpgroups": (1, 2, 3, 4),
            "tile_n": _COLUMNS,
            "stages": (2, 3, 4, 5, 6, 8),
            "feed_a": ("gather", "pack", "copy"),
            "feed_b": ("pack", "copy"),
            "pair_rows": (0, 1),
            "producer": ("inline", "warp"),
            "resident": (0, 1, 2, 3, 4),
            "band": (1, 4, 8, 16),
        }

    def k_step(self, own: dict[str, Any]) -> int:
        return self.numbers.tile_k

    def proposals(self) -> Iterator[Settings]:
        return (estimate.settings for estimate in self.estimates)

    @cached_property
    def estimates(self) -> list[Estimate]:
        return sorted((guess for swap in (False, True) for guess in self._guesses(swap)), key=lambda e: e.cycles)

    def _guesses(self, swap: bool) -> Iterator[Estimate]:
        """Each tile shape with its best split. The constants are fitted to an H200's times on ResNet-50 and BERT."""
        numbers, units = self.numbers, self.target.compute_units
        k_order = self.k_order_for(numbers.tile_k)
        product = Product.of(self.stage, swap, k_order, numbers.tile_k)
        groups, m, n, k = map(upper, (product.groups, product.rows, product.columns, product.depth))
        steps = -(-k // numbers.tile_k)
        copies = [numbers.is_narrow and Matrix.of(product, operand) is not None for operand in (product.a, product.b)]
        reused = numbers.is_narrow and n > 512 and product.a.is_matrix and product.a.run("k", 8) < 8
        feed_a = "copy" if copies[0] else "pack" if reused else "gather"
        feed_b = "copy" if copies[1] else "pack"
        packed_rows = [rows for rows, feed in ((m, feed_a), (n, feed_b)) if feed == "pack"]
        packed_bytes = groups * sum(packed_rows) * steps * ROW_BYTES * (1 + numbers.parts)
        packing = len(packed_rows) * LAUNCH_CYCLES + packed_bytes / (10 * units)
        is_paired = product.stores_along_m and run_length(product.stores[0], "m", 2) == 2
        pair_rows = feed_a == "gather" and is_paired and (product.a.runs_along_k or product.a.run("row", 2) == 2)
        for warpgroups, tile_n in ((w, columns) for w in (2, 1, 3, 4) for columns in reversed(_COLUMNS)):
            producer = "inline" if feed_a == "gather" else "warp"
            registers = _registers(numbers, tile_n, feed_a) + 24 * (warpgroups < 4)
            stage_bytes = (tile_n + (feed_a != "gather") * 64 * warpgroups) * ROW_BYTES * numbers.parts
            together = min(4, _REGISTER_FILE // (min(registers, 255) * _threads(warpgroups, producer)))
            room = self.target.wgmma_local_bytes // max(together, 1) - _RING_OVERHEAD - 1024
            stages = min(4, room // stage_bytes)
            if together == 0 or registers > 255 or stages < 2:
                continue
            tiles = groups * -(-m // (64 * warpgroups)) * -(-n // tile_n)
            multiply = 2 * tile_n * (3 if numbers.splits else 1)
            step_cycles = warpgroups * (multiply + (400 if feed_a == "gather" else 40)) + stage_bytes / 128
            costs = {}
            for parts in useful_splits(steps, tiles, units * together):
                side_by_side = min(together, -(-tiles * parts // units))
                step = max(side_by_side * step_cycles, multiply + 900 * (feed_a == "gather"))  # a lone one waits
                tile = -(-steps // parts) * step + 4 * tile_n * warpgroups * side_by_side + 2000
                rounds = -(-tiles * parts // (units * side_by_side))
                costs[parts] = rounds * tile + packing + split_cycles(parts, groups * m * n, units)
            parts = min(costs, key=costs.__getitem__)
            resident = together if tiles * parts > units * together else 0
            band = 1 if n <= tile_n else 16 if numbers.is_narrow else 8
            params = TensorParams(warpgroups, tile_n, stages, feed_a, feed_b, int(pair_rows), producer, resident, band)
            yield Estimate(costs[parts], asdict(params) | self.shared(swap, k_order, parts))

    def check_product(self, product: Product, own: dict[str, Any]) -> None:
        params = TensorParams(**own)
        require(params.feed_a == "gather" or not params.pair_rows, "pair_rows=1 needs feed_a=gather")
        for name, operand in (("a", product.a), ("b", product.b)):
            if own[f"feed_{name}"] == "copy":
                matrix = Matrix.of(product, operand) if self.numbers.is_narrow else None
                require(
                    matrix,
                    f"feed_{name}=copy needs a 16-bit matrix whose rows are 16-byte aligned; use feed_{name}=pack",
                )
                whole_boxes = name == "a" or operand.runs_along_k or params.tile_n % 64 == 0
                require(whole_boxes, f"feed_b=copy needs tile_n to be a multiple of 64 here, not {params.tile_n}")
        pipeline = Pipeline(product, params, self.numbers, self.target.compute_units)
        require_group_size(pipeline.threads, self.target, "lower warpgroups")
        require_local_bytes(pipeline.local_bytes, self.target.wgmma_local_bytes, self.target, "lower stages or tile_n")
        needed = _registers(self.numbers, params.tile_n, params.feed_a)
        available = min(255, _REGISTER_FILE // _threads(params.warpgroups, params.producer))
        require(
            needed <= available,
            f"it needs {needed} registers, but a thread gets {available}; lower tile_n or warpgroups",
        )
        pipeline.grid.check()

    def emit_product(self, product: Product, own: dict[str, Any], module: Module) -> None:
        pipeline = Pipeline(product, TensorParams(**own), self.numbers, self.target.compute_units)
        for feed in (pipeline.a, pipeline.b):
            feed.prepare(module)
        if pipeline.a.matrix or pipeline.b.matrix:
            pipeline.maps = module.scratch("tensor_maps", (pipeline.groups, 256), DType.U8)
        module.kernel("tensor", "tensor.cl.j2", pipeline.groups, pipeline.threads, s=pipeline)


def _threads(warpgroups: int, producer: str) -> int:
    """The threads that registers are shared among. They are handed out to four warps at a time."""
    return 128 * (warpgroups + (producer == "warp"))


def _registers(numbers: Numbers, tile_n: int, feed_a: str) -> int:
    """The fewest that a thread needs: its sums, its fragments of a, and addresses."""
    return tile_n // 2 * numbers.parts + (32 + 16 * numbers.parts if feed_a == "gather" else 24)


class Pipeline:
    """A ring of local-memory stages that copies fill and warpgroups drain, tile after tile."""

    def __init__(self, product: Product, params: TensorParams, numbers: Numbers, compute_units: int) -> None:
        self.product, self.params = product, params
        self.splits, self.number_type = numbers.splits, numbers.name
        tile_m = 64 * params.warpgroups
        self.grid = grid = Grid.over(product, tile_m, params.tile_n, params.band)
        self.groups = as_size(minimum(grid.count, params.resident * compute_units)) if params.resident else grid.count
        self.threads = 128 * params.warpgroups + 32 * (params.producer == "warp")
        self.steps = ceil_div(product.depth, numbers.tile_k)
        self.maps: Tensor | None = None

        # Packing b may reorder its rows and its k for free, so that a thread's loads and stores become vectors.
        store, packs_b, gathers = product.stores[0], params.feed_b == "pack", params.feed_a == "gather"
        widest = min(8, ALIGNMENT // store.tensor.dtype.size)
        self._column_run = max(2, run_length(store, "n", widest)) if packs_b else 2
        self._stores_rows = bool(params.pair_rows) and product.stores_along_m
        self.store_width = 2 if self._stores_rows else self._column_run
        permutes_k = gathers and packs_b and product.a.run("k", numbers.tile_k // 8) == numbers.tile_k // 8

        self._t = variable("t", 128 * params.warpgroups)
        self.a = Feed(0, params.feed_a, product, product.a, numbers, tile_m, grid.m, grid.g)
        self.b = Feed(1, params.feed_b, product, product.b, numbers, params.tile_n, grid.n, grid.g)
        self.b.start, self.b.column_run, self.b.permutes_k = self.a.bytes, self._column_run, permutes_k
        self.stage_bytes = self.a.bytes + self.b.bytes
        self.local_bytes = params.stages * self.stage_bytes + _RING_OVERHEAD
        self.gather = (
            Gather(product.a, numbers, grid.g, self._row, self._t % 4, bool(params.pair_rows), permutes_k)
            if gathers
            else None
        )
        self.overlaps_steps = not gathers and not self.splits  # else a step's registers are needed before the next

    def _row(self, half: Size) -> Index:
        """A thread holds two rows of its warp's sixteen."""
        quad = self._t % 32 // 4
        within = quad * 2 + half if self.params.pair_rows else quad + half * 8
        return self.grid.m * (64 * self.params.warpgroups) + self._t // 32 * 16 + within

    def result_position(self, register: Size) -> tuple[Index, Index]:
        """The m and n of one accumulator: registers go by pairs of columns, then rows, then blocks of 8 columns."""
        number = as_index(register)
        column = column_of(number // 4, self._t % 4, number % 2, self._column_run)
        return self._row(number // 2 % 2), self.grid.n * self.params.tile_n + column

    def results(self) -> Iterator[tuple[list[int], Index, Index]]:
        """The accumulators that form each stored vector, and its m and n."""
        count, lane = self.params.tile_n // 2, lanes(self.store_width)
        if self._stores_rows:
            for first in (register for register in range(count) if register % 4 < 2):
                yield [first, first + 2], self._row(lane), self.result_position(first)[1]
            return
        for first in (start + 2 * half for half in (0, 1) for start in range(0, count, 2 * self.store_width)):
            m, n = self.result_position(first)
            yield [first + i // 2 * 4 + i % 2 for i in range(self.store_width)], m, n + lane
