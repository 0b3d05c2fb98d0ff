"""The tiled family: local-memory tiles and register blocks in OpenCL C 1.2, for every GPU."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from kgen.codegen.module import Module
from kgen.ir.access import lanes
from kgen.ir.config import Settings
from kgen.ir.index import Index, Size, ceil_div, upper, variable
from kgen.ir.stage import Sweep
from kgen.ir.value import Value
from kgen.schedules.contraction import ContractionFamily, Estimate, Grid, split_cycles, useful_splits
from kgen.schedules.family import Space, power_at_most, powers_of_two, require, require_group_size, require_local_bytes
from kgen.schedules.product import Operand, Product
from kgen.schedules.sweep import emit_auxiliary

# Tile m, n and k, rows and columns per work-item, and the share of peak speed that such a tile reaches.
_SHAPES = (
    (128, 128, 8, 8, 8, 1.0),
    (128, 128, 16, 8, 8, 0.99),
    (64, 128, 16, 8, 8, 0.92),
    (128, 64, 16, 8, 8, 0.92),
    (64, 64, 16, 8, 4, 0.75),
    (64, 64, 8, 4, 4, 0.65),
    (32, 64, 16, 4, 4, 0.55),
    (64, 32, 16, 4, 4, 0.55),
    (32, 32, 16, 4, 4, 0.45),
    (16, 64, 16, 2, 4, 0.35),
    (64, 16, 16, 4, 2, 0.35),
    (16, 16, 16, 2, 2, 0.2),
)


@dataclass(frozen=True)
class TiledParams:
    tile_m: int
    tile_n: int
    tile_k: int
    rows: int  # results per work-item
    columns: int
    width: int
    pad: int  # elements added to a local row, against bank conflicts
    stages: int  # 2 fills one pair of tiles while the other is read
    band: int
    pack_a: int  # 1 first copies the operand into a dense, padded matrix
    pack_b: int


class TiledFamily(ContractionFamily):
    name = "tiled"

    def declines(self) -> str | None:
        if self.target.max_group_size < 2 or self.target.local_bytes < 1024:
            return f"it shares local memory within work-groups, which {self.target.name} doesn't offer"
        return None

    @property
    def priority(self) -> int:
        return -1 if self.target.is_cpu else 5

    def own_space(self) -> Space:
        return {
            "tile_m": powers_of_two(8, 256),
            "tile_n": powers_of_two(8, 256),
            "tile_k": powers_of_two(4, 32),
            "rows": powers_of_two(1, 16),
            "columns": powers_of_two(1, 16),
            "width": (1, 2, 4),
            "pad": (0, 1, 2, 4, 8),
            "stages": (1, 2),
            "band": (1, 4, 8, 16),
            "pack_a": (0, 1),
            "pack_b": (0, 1),
        }

    def k_step(self, own: dict[str, Any]) -> int:
        return int(own["tile_k"])

    def proposals(self) -> Iterator[Settings]:
        yield from (estimate.settings for estimate in self.estimates)
        yield asdict(TiledParams(8, 8, 4, 8, 4, 1, 0, 1, 1, 0, 0)) | self.shared()

    @cached_property
    def estimates(self) -> list[Estimate]:
        swap = self.product.stores_along_m
        product, units = Product.of(self.stage, swap), self.target.compute_units
        groups, m, n, k = map(upper, (product.groups, product.rows, product.columns, product.depth))
        guesses = []
        for tile_m, tile_n, tile_k, rows, columns, speed in _SHAPES:
            tiles, steps = groups * -(-m // tile_m) * -(-n // tile_n), -(-k // tile_k)
            threads = tile_m * tile_n // (rows * columns)
            costs = {}
            for parts in useful_splits(steps, tiles, units * 512 // threads):
                each = -(-tiles * parts // units)
                starved = max(1, 256 / (each * threads)) ** 0.7  # too few work-items to hide latency
                multiply = each * tile_m * tile_n * (-(-steps // parts) * tile_k + 24) * starved / (speed * 100)
                costs[parts] = multiply + split_cycles(parts, groups * m * n, units)
            parts = min(costs, key=costs.__getitem__)
            params = TiledParams(tile_m, tile_n, tile_k, rows, columns, 4, 4, 2, 8, 0, 0)
            guesses.append(Estimate(costs[parts], asdict(params) | self.shared(swap, self.k_order_for(tile_k), parts)))
        return sorted(guesses, key=lambda guess: guess.cycles)

    def check_product(self, product: Product, own: dict[str, Any]) -> None:
        params = TiledParams(**own)
        require(params.rows <= params.tile_m, f"rows={params.rows} exceeds tile_m={params.tile_m}; lower it")
        require(params.columns <= params.tile_n, f"columns={params.columns} exceeds tile_n={params.tile_n}; lower it")
        require(params.rows * params.columns <= 128, "rows * columns must be at most 128, to fit the registers")
        require(
            params.pad % params.width == 0,
            f"pad={params.pad} would misalign vectors; use a multiple of width={params.width}",
        )
        tiling = Tiling(product, params)
        require_group_size(tiling.threads, self.target, "lower tile_m or tile_n, or raise rows or columns")
        needed = sum(4 * params.stages * params.tile_k * (side.tile + side.pad) for side in tiling.sides)
        require_local_bytes(needed, self.target.local_bytes, self.target, "lower tile_m, tile_n, tile_k or stages")
        staged = (params.tile_m + params.tile_n) * params.tile_k // tiling.threads
        require(
            staged <= 64,
            f"each work-item would stage {staged} values, over the limit of 64; lower tile_k, rows or columns",
        )
        tiling.grid.check()

    def emit_product(self, product: Product, own: dict[str, Any], module: Module) -> None:
        params = TiledParams(**own)
        if params.pack_a:
            product = replace(product, a=_packed(product, product.a, params.tile_m, params.tile_k, module, "a"))
        if params.pack_b:
            product = replace(product, b=_packed(product, product.b, params.tile_n, params.tile_k, module, "b"))
        tiling = Tiling(product, params)
        module.kernel("tiled", "tiled.cl.j2", tiling.grid.count, tiling.threads, s=tiling)


def _packed(product: Product, operand: Operand, tile: int, tile_k: int, module: Module, name: str) -> Operand:
    rows, depth = ceil_div(operand.rows, tile) * tile, ceil_div(operand.depth, tile_k) * tile_k
    packed = module.scratch(f"packed_{name}", (product.groups, depth, rows), product.dtype)
    copy = Sweep.map(packed.shape, lambda at: packed.store(*at, value=operand.at(at[0], at[2], at[1])))
    emit_auxiliary(copy, module, f"pack_{name}")
    return Operand(packed.load(variable("g", product.groups), variable("k", depth), variable("row", rows)), rows, depth)


class Tiling:
    def __init__(self, product: Product, params: TiledParams) -> None:
        self.product, self.params = product, params
        self.grid = Grid.over(product, params.tile_m, params.tile_n, params.band)
        self.steps = ceil_div(product.depth, params.tile_k)
        down, across = params.tile_m // params.rows, params.tile_n // params.columns
        self.threads = down * across
        self.t = t = variable("t", self.threads)
        if down % 4 == 0 and across % 8 == 0:
            # 32 neighbours form a 4 x 8 patch, which reads the fewest distinct local words.
            row, column = t // (4 * across) * 4 + t // 8 % 4, t // 32 % (across // 8) * 8 + t % 8
        else:
            row, column = t // across, t % across
        self.sides = (
            Side(self, "a", product.a, params.tile_m, params.rows, self.grid.m, row),
            Side(self, "b", product.b, params.tile_n, params.columns, self.grid.n, column),
        )


class Side:
    """One operand's way from global memory, through its local tile, into registers."""

    def __init__(
        self, tiling: Tiling, name: str, operand: Operand, tile: int, each: int, number: Index, seat: Index
    ) -> None:
        params = tiling.params
        self._tiling, self.name, self.operand, self.tile, self.seat_of_thread = tiling, name, operand, tile, seat
        self.origin = number * tile
        self.width = min(params.width, each)
        self.runs, self._seats = each // self.width, tile // each
        self.pad = params.pad if operand.runs_along_k else 0  # only a transposing write can conflict
        share = power_at_most(tile * params.tile_k // tiling.threads)
        self.load_width = operand.run("k" if operand.runs_along_k else "row", min(params.width, share))
        self._vectors = tile * params.tile_k // self.load_width
        self.loads = -(-self._vectors // tiling.threads)

    def run_start(self, run: int) -> Index:
        """Where in the tile one of this work-item's runs of results begins."""
        return (run * self._seats + variable(f"{self.name}_seat", self._seats)) * self.width

    def place(self, load: int) -> tuple[Index, Index, Index]:
        """The row and k within the tile at which this work-item's load starts, and whether it has such a load."""
        number = load * self._tiling.threads + self._tiling.t
        start, tile_k = number * self.load_width, self._tiling.params.tile_k
        row, k = (
            (start // tile_k, start % tile_k) if self.operand.runs_along_k else (start % self.tile, start // self.tile)
        )
        return row, k, number < self._vectors

    def load(self, load: int, step: Size) -> Value:
        row, k, inside = self.place(load)
        lane = lanes(self.load_width)
        row, k = (row, k + lane) if self.operand.runs_along_k else (row + lane, k)
        return self.operand.at(self._tiling.grid.g, self.origin + row, step * self._tiling.params.tile_k + k).masked(
            inside
        )
