"""Each op's equivalent in PyTorch, by the op's name."""

from typing import Any

from kgen.cli.peers import torch_elements as elements
from kgen.cli.peers import torch_products as products
from kgen.cli.peers import torch_rows as rows
from kgen.cli.peers.torch_calls import Equivalent, backward, direct
from kgen.ir.op import Op


def _dx_shape(op: Any) -> Any:
    return op.dx.shape


EQUIVALENTS: dict[str, Equivalent] = {
    "adam": elements.adam,
    "arange": direct(elements.arange),
    "attention": direct(products.attention),
    "attention_backward": elements.operands_backward(products.attention),
    "avg_pool": direct(products.avg_pool),
    "avg_pool_backward": backward(products.avg_pool, shape=_dx_shape),
    "batch_norm": rows.batch_norm,
    "batch_norm_backward": rows.batch_norm_backward,
    "binary": direct(elements.binary),
    "binary_backward": elements.operands_backward(elements.binary),
    "conv": direct(products.conv),
    "conv_backward_data": backward(products.conv, shape=_dx_shape),
    "conv_backward_weights": products.weights_backward(products.conv),
    "cross_entropy": direct(rows.cross_entropy, "loss"),
    "cross_entropy_backward": rows.cross_entropy_backward,
    "dropout": direct(elements.dropout, "masked"),  # by another generator, so it can't be compared with `out`
    "embedding": direct(elements.embedding),
    "embedding_backward": backward(elements.embedding, "table", lambda op: op.table_shape),
    "gather": direct(elements.gather),
    "gather_backward": backward(elements.gather, shape=_dx_shape),
    "inner_product": direct(products.inner_product),
    "inner_product_backward_data": backward(products.inner_product, shape=_dx_shape),
    "inner_product_backward_weights": products.weights_backward(products.inner_product),
    "layer_norm": direct(rows.row_norm),
    "layer_norm_backward": rows.row_norm_backward,
    "matmul": direct(products.matmul),
    "max_pool": direct(products.max_pool),
    "max_pool_backward": backward(products.max_pool),
    "reduce": direct(rows.reduce),
    "reduce_backward": backward(rows.reduce, shape=_dx_shape),
    "reorder": elements.reorder,
    "rms_norm": direct(rows.row_norm),
    "rms_norm_backward": rows.row_norm_backward,
    "scatter": direct(elements.scatter, "x"),
    "scatter_add": direct(elements.scatter_add),
    "sgd": elements.sgd,
    "softmax": direct(rows.softmax),
    "softmax_backward": direct(rows.softmax_backward, "dx"),
    "unary": direct(elements.unary),
    "unary_backward": backward(elements.unary),
    "join": direct(elements.join),
    "uniform": direct(elements.uniform, "drawn"),
    "where": direct(elements.where),
    "where_backward": elements.operands_backward(elements.where),
}


def equivalent(op: Op) -> Equivalent | None:
    """PyTorch's ordinary products take neither bytes nor a scale."""
    is_quantised = getattr(op, "is_8_bit", False) or (hasattr(op, "epilogue") and op.epilogue.scale)
    return None if is_quantised else EQUIVALENTS.get(op.name)
