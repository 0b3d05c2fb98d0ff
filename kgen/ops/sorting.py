"""A stable sort of integer keys, as sweeps whose work is linear in the number of keys."""

from collections.abc import Callable
from dataclasses import replace

from kgen.ir.dtype import DType
from kgen.ir.index import Index, ceil_div
from kgen.ir.stage import Point, Row, Sweep
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Value, apply, from_index, lookup, where

_BLOCK = 64  # keys that are counted together, and counts that are summed together
_MAX_DIGIT_BITS = 6
_FEW = 1024  # up to here, comparing all pairs is quicker than the launches of a radix sort


def index_type(limit: int) -> DType:
    return DType.S32 if limit < 2**31 else DType.S64


class Sort:
    """After `stages`, `keys` holds `key(0)` to `key(count - 1)` in order, and `origins` where each came from."""

    def __init__(self, count: int, limit: int, key: Callable[[Index], Value]) -> None:
        self._count, self._type = count, index_type(count)
        self.keys = Tensor.dense([count], index_type(limit), "keys0")
        self.origins = Tensor.dense([count], self._type, "origins0")
        self._places = replace(self.origins, name="places")
        self.stages = [Sweep.map([count], lambda at: self._put(at[0], key(at[0]), from_index(at[0])))]
        if count <= _FEW:
            self._place_by_pairs()
            self._move(1)
            return
        bits = max((limit - 1).bit_length(), 1)
        passes = -(-bits // _MAX_DIGIT_BITS)
        width = -(-bits // passes)
        for number in range(passes):
            self._place_by_digit(number * width, 2**width)
            self._move((number + 1) % 2)

    def _put(self, place: Index, key: Value, origin: Value) -> list[Store]:
        return [self.keys.store(place, value=key), self.origins.store(place, value=origin)]

    def _move(self, side: int) -> None:
        keys, origins = self.keys, self.origins
        self.keys, self.origins = replace(keys, name=f"keys{side}"), replace(origins, name=f"origins{side}")

        def moved(at: Point) -> list[Store]:
            return self._put(lookup(self._places.load(*at), self._count), keys.load(*at), origins.load(*at))

        self.stages.append(Sweep.map([self._count], moved))

    def _sum(self, total: Tensor, length: int, term: Callable[[Index, Index], Value]) -> None:
        def formula(at: Point, row: Row) -> Store:
            return total.store(*at, value=row.sums(term(*at, *row.position).cast(self._type))[0])

        self.stages.append(Sweep.reduce(total.shape, [length], formula))

    def _place_by_pairs(self) -> None:
        def comes_before(mine: Index, other: Index) -> Value:
            key, rival = self.keys.load(mine), self.keys.load(other)
            return where(other < mine, rival <= key, rival < key)

        self._sum(self._places, self._count, comes_before)

    def _place_by_digit(self, shift: int, radix: int) -> None:
        """A key goes after those with a smaller digit, and after the earlier ones with its own."""
        blocks = int(ceil_div(self._count, _BLOCK))

        def digit(position: Index) -> Value:
            return ((self.keys.load(position, outside=0) >> shift) & (radix - 1)).cast(DType.S32)

        def in_cell(cell: Index, member: Index) -> Value:
            position = cell % blocks * _BLOCK + member
            return apply("eq", digit(position), cell // blocks) & from_index(position < self._count, DType.BOOL)

        # Cells count one digit in one block of keys. Each further level sums blocks of the one before.
        levels = [Tensor.dense([radix * blocks], self._type, "counts0")]
        self._sum(levels[0], _BLOCK, in_cell)
        while int(levels[-1].size) > _BLOCK:
            levels.append(Tensor.dense([ceil_div(levels[-1].size, _BLOCK)], self._type, f"counts{len(levels)}"))
            self._sum(levels[-1], _BLOCK, lambda block, member: levels[-2].load(block * _BLOCK + member, outside=0))

        def before(mine: Index, member: Index) -> Value:
            is_alike = apply("eq", digit(mine // _BLOCK * _BLOCK + member), digit(mine))
            total = where(member < mine % _BLOCK, is_alike.cast(self._type), 0)
            cell = lookup(digit(mine), radix) * blocks + mine // _BLOCK
            for level in levels:
                total += where(member < cell % _BLOCK, level.load(cell // _BLOCK * _BLOCK + member, outside=0), 0)
                cell //= _BLOCK
            return total

        self._sum(self._places, _BLOCK, before)
