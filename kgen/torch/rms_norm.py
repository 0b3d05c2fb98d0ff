"""RMSNorm arrives in pieces. It is made one op before autograd sees it, so that its gradient is whole too."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Graph, Node

from kgen.torch.table import example_of


@torch.library.custom_op("kgen::rms_norm", mutates_args=())
def rms_norm(x: torch.Tensor, weight: torch.Tensor | None, eps: float) -> torch.Tensor:
    return torch.empty_like(x).copy_(F.rms_norm(x, x.shape[-1:], weight, eps))


@torch.library.custom_op("kgen::rms_norm_backward", mutates_args=())
def rms_norm_backward(
    dy: torch.Tensor, x: torch.Tensor, weight: torch.Tensor | None, eps: float
) -> tuple[torch.Tensor, torch.Tensor]:
    gain = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
    normal, scaled = x * gain, dy if weight is None else dy * weight
    dx = gain * (scaled - normal * (scaled * normal).mean(-1, keepdim=True))
    return torch.empty_like(x).copy_(dx), (dy * normal).reshape(-1, x.shape[-1]).sum(0).to(x.dtype)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.eps = inputs[2]


def _gradients(ctx: Any, dy: torch.Tensor) -> tuple[Any, ...]:
    x, weight = ctx.saved_tensors
    dx, dweight = rms_norm_backward(dy, x, weight, ctx.eps)
    return dx, None if weight is None else dweight, None


rms_norm.register_fake(lambda x, weight, eps: torch.empty_like(x))
rms_norm_backward.register_fake(lambda dy, x, weight, eps: (torch.empty_like(x), x.new_empty(x.shape[-1:])))
rms_norm.register_autograd(_gradients, setup_context=_remember)


def match_rms_norms(graph: Graph) -> None:
    """Works on Dynamo's graph, where each op has several spellings, and tensors may change in place."""
    for node in list(graph.nodes):
        found = _whole(node) or _in_pieces(node)
        if found and _is_like(example_of(node), example_of(found[0])):
            with graph.inserting_before(node):
                joined = graph.call_function(torch.ops.kgen.rms_norm.default, found)
            joined.meta = node.meta
            node.replace_all_uses_with(joined)
            _erase(node, found)


def _erase(node: Node, kept: tuple[Any, ...]) -> None:
    if not node.users and node not in kept and node.op != "placeholder" and not node._erased:
        inputs = node.all_input_nodes
        node.graph.erase_node(node)
        for source in inputs:
            _erase(source, kept)


def _is_like(a: Any, b: Any) -> bool:
    tensors = isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)
    return tensors and a.dtype == b.dtype and a.ndim == b.ndim > 0 and a.is_floating_point() and a.itemsize <= 4


def _call(node: Any, name: str, *parameters: str) -> list[Any] | None:
    """The arguments, if the node calls a method or function of that name with just these."""
    spellings = (name, getattr(torch, name, None), getattr(operator, name, None), getattr(F, name, None))
    if not isinstance(node, Node) or node.op not in ("call_method", "call_function") or node.target not in spellings:
        return None
    given = {**dict(zip(parameters, node.args, strict=False)), **node.kwargs}
    fits = len(node.args) <= len(parameters) and given.keys() <= set(parameters)
    return [given.get(parameter) for parameter in parameters] if fits else None


def _is_weight(weight: Any, x: Node) -> bool:
    w, rows = example_of(weight), example_of(x)
    is_vector = isinstance(w, torch.Tensor) and isinstance(rows, torch.Tensor) and w.ndim == 1 and rows.ndim > 0
    return is_vector and w.dtype == rows.dtype and str(w.shape[0]) == str(rows.shape[-1])


def _whole(node: Node) -> tuple[Node, Any, float] | None:
    x, shape, weight, eps = _call(node, "rms_norm", "input", "normalized_shape", "weight", "eps") or [None] * 4
    if not isinstance(shape, tuple | list) or len(shape) != 1 or not (weight is None or _is_weight(weight, x)):
        return None
    eps = torch.finfo(torch.float32).eps if eps is None and example_of(x).dtype == torch.float32 else eps
    return (x, weight, eps) if isinstance(eps, float) and eps >= 0 else None


def _factors(node: Any) -> list[tuple[Any, Any]]:
    pair = _call(node, "mul", "input", "other")
    return [(pair[0], pair[1]), (pair[1], pair[0])] if pair else []


def _uncast(node: Any) -> Any:
    """Skip a conversion to the type that a tensor has already."""
    is_cast = isinstance(node, Node) and node.op == "call_method" and node.target in ("to", "type_as", "float")
    return _uncast(node.args[0]) if is_cast and example_of(node) is example_of(node.args[0]) else node


def _in_pieces(node: Node) -> tuple[Node, Any, float] | None:
    """`x * rsqrt(mean(x ** 2) + eps)`, or an RMSNorm without a weight times one."""
    for x, other in _factors(node):
        inner = _uncast(x)
        if getattr(inner, "target", None) is torch.ops.kgen.rms_norm.default and inner.args[1] is None:
            if _is_weight(other, inner) and _is_calm(inner, node):
                return inner.args[0], other, inner.args[2]
            continue
        (total,) = _call(other, "rsqrt", "input") or [None]
        mean, eps = _call(total, "add", "input", "other") or [None] * 2
        squares, axis, keeps = _call(mean, "mean", "input", "dim", "keepdim") or [None] * 3
        base, power = _call(squares, "pow", "input", "exponent") or [*(_call(squares, "square", "input") or [None]), 2]
        is_norm = isinstance(x, Node) and _uncast(base) is inner and power == 2 and axis in (-1, [-1], (-1,)) and keeps
        if is_norm and isinstance(eps, float) and eps >= 0 and _is_calm(squares, node):
            return x, None, eps
    return None


def _is_calm(first: Node, last: Node) -> bool:
    """Whether only the norm's own kinds of op run between two nodes, so that nothing can change in place there."""
    known = {"mean", "add", "rsqrt", "mul", "to", "type_as", "float"}
    while (first := first.next) is not last:
        name = getattr(first.target, "__name__", first.target)
        if first.op != "placeholder" and (name not in known or "out" in first.kwargs):
            return False
    return True
