"""How operands reach the tensor cores: packed and copied in bulk, copied by a tensor map, or gathered.

One step covers 128 bytes of k, as 32 words. Thread q of a quad supplies word `4 * e + q` for e from 0 to 7.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from kgen.codegen.module import Module
from kgen.ir.access import lanes
from kgen.ir.dtype import DType
from kgen.ir.index import ALWAYS, Index, Size, as_index, as_size, ceil_div, upper, variable
from kgen.ir.stage import Point, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Const, Load, Slot, Value, apply, where
from kgen.schedules.product import Operand, Product
from kgen.schedules.sweep import emit_auxiliary

ROW_BYTES = 128
_BOX = 64  # 16-bit elements along each side of a transposed box


@dataclass(frozen=True)
class Numbers:
    """The type that the tensor cores multiply."""

    name: str
    splits: bool = False

    @staticmethod
    def of(product: Product, precision: str) -> Numbers:
        for dtype in (DType.F16, DType.BF16):
            values = (product.a.value, product.b.value)
            if all(isinstance(v, Load) and v.stored is dtype and v.fill.number == 0 for v in values):
                return Numbers(str(dtype))
        return Numbers("tf32", splits=precision == "float32")

    @property
    def is_narrow(self) -> bool:
        return self.name != "tf32"

    @property
    def parts(self) -> int:
        return 2 if self.splits else 1

    @property
    def per_word(self) -> int:
        return 2 if self.is_narrow else 1

    @property
    def tile_k(self) -> int:
        return 32 * self.per_word

    def encode(self, value: Value) -> list[Value]:
        """A float32 as the bits of its TF32 parts."""
        high = (value.bitcast(DType.U32) + 0x1000) & Const(DType.U32, 0xFFFFE000)
        if self.splits:
            return [high, (value - high.bitcast(DType.F32)).bitcast(DType.U32)]
        # Rounding would overflow the largest floats. Adding zero quiets a NaN, which then survives truncation.
        return [where(apply("abs", value) < 3.4e38, high, (value + 0.0).bitcast(DType.U32))]


def _bits(value: Value, stored: DType) -> Value:
    """A 16-bit load without its conversion: one element, or as U32 an aligned pair."""
    if not isinstance(value, Load):
        return Const(DType.U32, 0)
    offset = value.offset // (stored.size // 2)
    return replace(value, dtype=DType.U32, stored=stored, offset=offset, fill=Const(DType.U32, 0))


def word_of(e: Size, q: Size, permuted: bool) -> Size:
    """The operand's word that goes in a fragment's place. Permuted, each thread's words form two runs of four."""
    return e // 4 * 16 + q * 4 + e % 4 if permuted else e * 4 + q


def column_of(block: Size, q: Size, pair: Size, run: int) -> Size:
    """The column that goes in place `8 * block + 2 * q + pair`, so that each thread's come in runs."""
    blocks = run // 2
    return (block // blocks * 4 + q) * run + block % blocks * 2 + pair


@dataclass(frozen=True)
class Matrix:
    """An operand that a tensor map can describe. Strides count elements."""

    tensor: Tensor
    outer_stride: Size
    group_stride: Size

    @staticmethod
    def of(product: Product, operand: Operand) -> Matrix | None:
        load = operand.value
        if not isinstance(load, Load) or load.guard != ALWAYS or not load.tensor.aligned:
            return None
        inner, outer = ("k", "row") if operand.runs_along_k else ("row", "k")
        outer_stride, group_stride = load.offset.stride(outer), load.offset.stride("g")
        if outer_stride is None or group_stride is None or load.offset.stride(inner) != 1:
            return None
        group_stride = outer_stride if product.groups == 1 else group_stride
        is_regular = all(s.low > 0 and s.high < 2**39 and s.divisor % 8 == 0 for s in (outer_stride, group_stride))
        fits = max(map(upper, (operand.rows, operand.depth, product.groups))) < 2**31
        if not (is_regular and fits) or load.offset.substitute({"g": 0, "row": 0, "k": 0}) != 0:
            return None
        return Matrix(load.tensor, as_size(outer_stride), as_size(group_stride))


class Feed:
    """One operand's share of a stage: `parts` tiles of 128-byte rows, in the 128-byte swizzle."""

    def __init__(
        self,
        number: int,
        way: str,
        product: Product,
        operand: Operand,
        numbers: Numbers,
        tile: int,
        position: Index,
        g: Index,
    ) -> None:
        self.number, self._way, self._groups, self._operand, self._numbers = (
            number,
            way,
            product.groups,
            operand,
            numbers,
        )
        self._tile, self._position, self._g = tile, position, g
        self._steps = ceil_div(operand.depth, numbers.tile_k)
        self._step = variable("step", self._steps, 2)
        self.bytes = 0 if way == "gather" else numbers.parts * tile * ROW_BYTES
        self.matrix = Matrix.of(product, operand) if way == "copy" else None
        self.along = "registers" if way == "gather" else "mn" if self.matrix and not operand.runs_along_k else "k"
        self.packed: Tensor | None = None
        self.start, self.column_run, self.permutes_k = 0, 2, False

    def slice(self, part: int, j: int) -> int:
        """The byte at which the j-th quarter of a step's k starts."""
        return self.start + part * self._tile * ROW_BYTES + j * (32 if self.along == "k" else 16 * ROW_BYTES)

    @property
    def packed_tile(self) -> Index:
        assert self.packed
        return self.packed.layout.offset([self._g, self._position, self._step, 0, 0, 0, 0])

    @property
    def map_fields(self) -> list[Size]:
        """The extents, byte strides and box height that `build_map` takes."""
        assert self.matrix
        rows, depth = self._operand.rows, self._operand.depth
        inner, outer, box = (depth, rows, self._tile) if self.along == "k" else (rows, depth, _BOX)
        return [inner, outer, self._groups, 2 * self.matrix.outer_stride, 2 * self.matrix.group_stride, box]

    @property
    def boxes(self) -> list[tuple[int, tuple[Index, ...]]]:
        """Each tensor copy's place in the tile, and its coordinates."""
        row, k = self._position * self._tile, self._step * self._numbers.tile_k
        if self.along == "mn":
            return [(start * ROW_BYTES, (row + start, k, self._g)) for start in range(0, self._tile, _BOX)]
        return [(0, (k, row, self._g))] if self.matrix else []

    def prepare(self, module: Module) -> None:
        """If the operand is packed, add the kernel that writes the very bytes of each stage."""
        if self._way != "pack":
            return
        numbers, name = self._numbers, "ab"[self.number]
        outer, per_chunk = (self._groups, ceil_div(self._operand.rows, self._tile), self._steps), 4 * numbers.per_word
        shape = (*outer, numbers.parts, self._tile, 8, per_chunk)
        packed = self.packed = module.scratch(f"packed_{name}", shape, DType.U16 if numbers.is_narrow else DType.U32)
        # Neighbouring work-items read along the operand's memory, and still write whole 32-byte sectors.
        near_rows = 1 if self._operand.runs_along_k else 16

        def formula(at: Point) -> list[Store]:
            g, tile, step, far_row, far_chunk, near_row, near_chunk, element = at
            row, chunk = far_row * near_rows + near_row, far_chunk * 2 + near_chunk
            source_row = tile * self._tile + column_of(row // 8, row % 8 // 2, row % 2, self.column_run)
            word = word_of(chunk, element // numbers.per_word, self.permutes_k)
            value = self._operand.at(g, source_row, (step * 32 + word) * numbers.per_word + element % numbers.per_word)
            parts = [_bits(value, DType.U16)] if numbers.is_narrow else numbers.encode(value)
            return [
                packed.store(g, tile, step, p, row, chunk ^ (row % 8), element, value=v) for p, v in enumerate(parts)
            ]

        sweep = Sweep.map((*outer, self._tile // near_rows, 4, near_rows, 2, per_chunk), formula)
        emit_auxiliary(sweep, module, f"pack_{name}", order="given", width=per_chunk)


class Gather:
    """Loads a's fragments from global memory straight into registers, whatever its index function."""

    def __init__(
        self,
        operand: Operand,
        numbers: Numbers,
        g: Index,
        row: Callable[[Size], Index],
        q: Index,
        paired: bool,
        permuted: bool,
    ) -> None:
        self._operand, self._numbers, self._g, self._row, self._q, self._permuted = (
            operand,
            numbers,
            g,
            row,
            q,
            permuted,
        )
        self.dtype = DType.U32 if numbers.is_narrow else DType.F32
        # A vector must end where k does, or its guard would differ between lanes.
        run = min(
            operand.run("k", 4 * numbers.per_word),
            max(as_index(operand.depth).divisor & -as_index(operand.depth).divisor, 1),
        )
        self._halves = 2 if numbers.is_narrow and run < 2 else 1
        self._along_k = permuted and run == 4 * numbers.per_word
        self._along_m = paired and not self._along_k and run < 2 and operand.run("row", 2) == 2
        self.width = 4 if self._along_k else 2 if self._along_m else 1

    def _places(self) -> Iterator[tuple[int, int, int]]:
        """The first row, word and half-word of each load."""
        rows, words = range(1 if self._along_m else 2), range(0, 8, 4 if self._along_k else 1)
        return ((h, e, half) for h in rows for e in words for half in range(self._halves))

    def loads(self, step: Size) -> list[Value]:
        numbers, lane, values = self._numbers, lanes(self.width), []
        for h, e, half in self._places():
            word = word_of(e, self._q, self._permuted) + (lane if self._along_k else 0)
            k = (step * 32 + word) * numbers.per_word + half
            value = self._operand.at(self._g, self._row(lane if self._along_m else h), k)
            values.append(_bits(value, DType.U16 if self._halves == 2 else DType.U32) if numbers.is_narrow else value)
        return values

    @property
    def fragments(self) -> list[tuple[str, Value]]:
        """Assignments of `high` and `low` from `next`, in the order that wgmma takes its registers."""
        held: dict[tuple[int, int, int], Value] = {}
        for number, (h, e, half) in enumerate(self._places()):
            for lane in range(self.width):
                place = (h + lane * self._along_m, e + lane * self._along_k, half)
                held[place] = Slot(self.dtype, f"next[{number}]", as_index(lane) if self.width > 1 else None)
        assignments = []
        for e in range(8):
            for h in range(2):
                word = held[h, e, 0] | (held[h, e, 1] << 16) if self._halves == 2 else held[h, e, 0]
                parts = [word] if self._numbers.is_narrow else self._numbers.encode(word)
                assignments += [(f"{name}[{2 * e + h}]", v) for name, v in zip(("high", "low"), parts, strict=False)]
        return assignments
