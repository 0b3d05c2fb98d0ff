"""Inference batch norm, folded into the constant weights of the layer before it."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from kgen.api.prepared import problem
from kgen.graph.nodes import Check, Graph, Node, View
from kgen.ir.dtype import DType
from kgen.ir.layout import Layout
from kgen.ir.op import Op
from kgen.ops.batch_norm import BatchNorm
from kgen.ops.binary import Binary
from kgen.ops.conv import Conv
from kgen.ops.inner_product import InnerProduct
from kgen.ops.reorder import Reorder
from kgen.ops.unary import Unary
from kgen.ops.wish import Wish

_STATISTICS = ("scale", "shift", "mean", "variance")


def folded(graph: Graph) -> Graph:
    """The new weights and bias come from nodes that read only constants, and so run once."""
    users = Counter(view.storage for node in graph.nodes for view in (*node.reads, *node.writes))
    layers = {node.views["out"]: node for node in graph.nodes if isinstance(node, Node) and _is_layer(node, graph)}
    swaps: dict[Node | Check, list[Node]] = {}
    for norm in graph.nodes:
        if isinstance(norm, Node) and _is_fixed_norm(norm, graph) and (layer := layers.get(x := norm.views["x"])):
            is_alone = users[x.storage] == 2 and graph.is_private(x.storage)
            if is_alone and norm.views["out"].tensor == x.tensor and norm.views["out"].is_whole:
                out, swaps[norm] = _rest(norm)
                swaps[layer] = [*_folded_layer(layer, norm, out)]
    return replace(graph, nodes=[new for node in graph.nodes for new in swaps.get(node, [node])])


def _is_layer(node: Node, graph: Graph) -> bool:
    """Narrower weights would lose digits."""
    op = node.op
    return (
        isinstance(op, Conv | InnerProduct)
        and op.activation == "identity"
        and all(tensor.dtype is DType.F32 for tensor in op.tensors.values())
        and not (op.scale or node.config)
        and op.w.layout.strides is not None
        and all(graph.is_constant(node.views[name]) for name in op.inputs if name != "x")
    )


def _is_fixed_norm(node: Node, graph: Graph) -> bool:
    vectors = [node.views[name] for name in _STATISTICS if name in node.views]
    is_fixed = isinstance(node.op, BatchNorm) and node.op.mean and isinstance(node.scalars["eps"], float)
    return bool(is_fixed) and all(map(graph.is_constant, vectors))


def _folded_layer(layer: Node, norm: Node, out: View) -> Iterator[Node]:
    """The norm of the bias is the new bias. With no mean or shift, the norm of the weights is the new weights."""
    statistics = {name: norm.views[name] for name in _STATISTICS if name in norm.views}
    yield (never := _call(Binary, {"a": statistics["variance"]}, {"b": -math.inf}, function="less"))
    yield (zeros := _call(Reorder, {"x": never.views["out"]}, {}, wish=Wish(dtype=DType.F32)))
    nothing = zeros.views["out"]
    yield (bias := _call(BatchNorm, {"x": _leading(layer.views.get("bias", nothing)), **statistics}, norm.scalars))
    gains = {name: view for name, view in statistics.items() if name != "shift"} | {"mean": nothing}
    yield (weights := _call(BatchNorm, {"x": _leading(layer.views["w"]), **gains}, norm.scalars))
    views = {"w": _without_leading(weights.views["out"]), "bias": _without_leading(bias.views["out"])}
    yield layer.with_views(views | {"out": out})


def _rest(norm: Node) -> tuple[View, list[Node]]:
    """Where the layer's result goes, and what is left of the norm for fusion to take up."""
    assert isinstance(norm.op, BatchNorm)
    out, nodes = norm.views["out"], []
    if norm.op.activation != "identity":
        x = View.fresh(out.tensor)
        nodes.append(_call(Unary, {"x": x, "out": out}, {}, function=norm.op.activation))
        out = x
    if "residual" in norm.views:
        x = View.fresh(out.tensor)
        nodes.insert(0, _call(Binary, {"a": x, "b": norm.views["residual"], "out": out}, {}, function="add"))
        out = x
    return out, nodes


def _call(op_type: type[Op], views: dict[str, View], scalars: dict[str, float], **attributes: object) -> Node:
    op = problem(op_type, {name: view.tensor for name, view in views.items()}, attributes)
    return Node(op, {name: views.get(name) or View.fresh(tensor) for name, tensor in op.tensors.items()}, scalars)


def _leading(view: View) -> View:
    """As a batch of one, so that the features are a norm's channels."""
    layout = view.tensor.layout
    return view._replace(tensor=replace(view.tensor, layout=Layout((1, *layout.shape), ((), *layout.digits))))


def _without_leading(view: View) -> View:
    layout = view.tensor.layout
    return view._replace(tensor=replace(view.tensor, layout=Layout(layout.shape[1:], layout.digits[1:])))
