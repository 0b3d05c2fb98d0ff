"""Looking up rows of a table, and the table's gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from kgen.errors import ArgumentError, ShapeError
from kgen.ir.index import Size
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT
from kgen.ir.stage import Point, Stage
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Value, apply, lookup, where
from kgen.ops.checks import FLOATS, require_dtype
from kgen.ops.elements import each_element
from kgen.ops.indexed import INDEX_TYPES
from kgen.ops.looking_up import Accumulating, LookingUp, whole_shape
from kgen.ops.rows import require_shape
from kgen.ops.scattering import Scattering


@dataclass(frozen=True, kw_only=True)
class Embedding(LookingUp):
    """out[i, c] = table[index[i], c], where i has any number of axes"""

    name = "embedding"
    table: Tensor
    out: Tensor = RESULT

    @property
    def extent(self) -> Size:
        return self.table.shape[0]

    def results(self) -> dict[str, Tensor]:
        require_dtype(self.name, INDEX_TYPES, self.index)
        if self.table.rank != 2:
            raise ShapeError(f"embedding: table has shape {self.table.shape}; pass it as (rows, width), before index")
        return {"out": Tensor.dense((*self.index.shape, self.table.shape[1]), self.table.dtype)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point) -> Store:
            return self.out.store(*at, value=self.table.load(lookup(self.index.load(*at[:-1]), self.extent), at[-1]))

        return {"direct": [each_element(self.out, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return {"out": data["table"][data["index"]]}


@dataclass(frozen=True, kw_only=True)
class EmbeddingBackward(Accumulating):
    """dtable = 0; dtable[index[i], c] += dy[i, c], unless index[i] is padding_index"""

    name = "embedding_backward"
    dy: Tensor
    table_shape: tuple[int, ...]
    dtable: Tensor = RESULT
    padding_index: int | None = None

    @property
    def extent(self) -> int:
        return self.table_shape[0]

    def results(self) -> dict[str, Tensor]:
        self.settle("table_shape", whole_shape(self.name, "table_shape", self.table_shape))
        require_dtype(self.name, INDEX_TYPES, self.index)
        require_dtype(self.name, FLOATS, self.dy)
        if len(self.table_shape) != 2:
            raise ShapeError(f"{self.name}: table_shape={self.table_shape} must be (rows, width)")
        require_shape(self.name, (*self.index.shape, self.table_shape[1]), "one row for each index", self.dy)
        if (padding := self.padding_index) is not None:
            if not isinstance(padding, Integral) or not -self.extent <= padding < self.extent:
                raise ArgumentError(f"{self.name}: padding_index={padding!r} must name one of {self.extent} rows")
            self.settle("padding_index", int(padding) % self.extent)
        return {"dtable": Tensor.dense(self.table_shape, self.dy.dtype)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def target(item: Point) -> Point:
            return (lookup(self.index.load(*item), self.extent),)

        def term(item: Point, column: Point) -> Value:
            dy, padding = self.dy.load(*item, *column), self.padding_index
            return dy if padding is None else where(apply("eq", self.index.load(*item), padding), 0, dy)

        return Scattering(self.dtable, None, self.index.shape, 1, target, term).lowerings(self.deterministic)

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        dtable = np.zeros(self.table_shape)
        np.add.at(dtable, data["index"], data["dy"])
        if self.padding_index is not None:
            dtable[self.padding_index] = 0
        return {"dtable": dtable}
