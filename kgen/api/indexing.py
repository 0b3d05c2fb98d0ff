"""Gather, scatter and embedding look-up. An index out of range raises `kgen.RangeError` before any write."""

from collections.abc import Sequence
from typing import Any, Unpack

from kgen.api.dispatch import Options, call
from kgen.errors import DTypeError
from kgen.ops.embedding import Embedding, EmbeddingBackward
from kgen.ops.gather import Gather, GatherBackward, Scatter, ScatterAdd

__all__ = ["embedding", "embedding_backward", "gather", "gather_backward", "scatter", "scatter_add"]


def gather(x: Any, index: Any, axis: int = 0, *, out: Any = None, **options: Unpack[Options]) -> Any:
    """`out[i, j] = x[index[i, j], j]` for `axis=0`, and so on. The result has the shape of `index`."""
    return call(Gather, {"x": x, "index": index}, {"out": out}, {"axis": axis}, {}, options)[0]


def gather_backward(
    dy: Any, index: Any, x_shape: Sequence[int], axis: int = 0, *, out: Any = None, **options: Unpack[Options]
) -> Any:
    """The gradient of `gather`'s `x`."""
    attributes = {"x_shape": x_shape, "axis": axis}
    return call(GatherBackward, {"dy": dy, "index": index}, {"dx": out}, attributes, {}, options)[0]


def scatter(x: Any, index: Any, source: Any, axis: int = 0, **options: Unpack[Options]) -> Any:
    """`x[index[i, j], j] = source[i, j]` in place for `axis=0`, and so on. Of items with one index, any may stay."""
    attributes = {"x_shape": getattr(x, "shape", ()), "axis": axis}
    if x is None:
        raise DTypeError("scatter: x is None; pass the array to write to")
    return call(Scatter, {"index": index, "source": source}, {"x": x}, attributes, {}, options)[0]


def scatter_add(x: Any, index: Any, source: Any, axis: int = 0, *, out: Any = None, **options: Unpack[Options]) -> Any:
    """`x`, with each `source[i, j]` added at `[index[i, j], j]` for `axis=0`, and so on.

    The gradient of `x` is `dy`, and that of `source` is `gather(dy, index, axis)`.
    """
    return call(ScatterAdd, {"x": x, "index": index, "source": source}, {"out": out}, {"axis": axis}, {}, options)[0]


def embedding(table: Any, index: Any, *, out: Any = None, **options: Unpack[Options]) -> Any:
    """`table[index]`: one row of `table` (rows, width) for each element of `index`."""
    return call(Embedding, {"table": table, "index": index}, {"out": out}, {}, {}, options)[0]


def embedding_backward(
    dy: Any,
    index: Any,
    table_shape: Sequence[int],
    *,
    padding_index: int | None = None,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """The gradient of `embedding`'s table. The row `padding_index` stays zero."""
    attributes = {"table_shape": table_shape, "padding_index": padding_index}
    return call(EmbeddingBackward, {"dy": dy, "index": index}, {"dtable": out}, attributes, {}, options)[0]
