"""Changes to a graph of PyTorch's ops that make it suit kgen's calls."""

import operator
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx import Graph, Node

from kgen.torch import lower_elements, lower_indices, lower_layers, lower_views  # noqa: F401
from kgen.torch.library import lib
from kgen.torch.table import TABLE, Lowering, arguments_of, is_view, lowering_of, value_of

aten = torch.ops.aten
_ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default


def decompositions() -> dict[Any, Any]:
    """PyTorch's own, for the ops that aren't in the table. So norms and activations stay whole."""
    extra = [aten.native_group_norm, aten.elu, aten.upsample_bilinear2d, aten.linalg_vector_norm]
    known = {**core_aten_decompositions(), **get_decompositions(extra)}
    known |= {aten.native_dropout.default: _dropout, aten.rand_like.default: _rand_like}
    known |= dict.fromkeys((aten.index_fill.int_Scalar, aten.index_fill.int_Tensor), _index_fill)
    return {op: function for op, function in known.items() if op not in TABLE}


def _rand_like(x: torch.Tensor, dtype: torch.dtype | None = None, **placement: Any) -> Any:
    if (dtype or x.dtype) != torch.float32 or placement.get("device") or not x.is_contiguous():
        return NotImplemented
    return torch.rand(x.shape, dtype=torch.float32, device=x.device)


def _index_fill(x: torch.Tensor, axis: int, index: torch.Tensor, value: Any) -> Any:
    """PyTorch's decomposition is an `index_copy`, which takes no negative indices."""
    extent = x.shape[axis] if x.ndim else 1
    return torch._refs.index_fill(x, axis, torch.where(index < 0, index + extent, index), value)


def _dropout(x: torch.Tensor, p: float, training: bool | None) -> Any:
    if training is False or not 0 <= p < 1:
        return NotImplemented
    keeps = torch.rand(x.shape, dtype=torch.float32, device=x.device) >= p
    return x * keeps * (1 / (1 - p)), keeps


def shed_arguments(graph: Graph) -> None:
    """Take from gradient ops what kgen's work out again, so that the forward pass needn't give it."""
    for node in graph.nodes:
        for place in entry.ignores if (entry := lowering_of(node)) else ():
            node.update_arg(place, None)
        if node.target is aten.native_layer_norm_backward.default:
            _pass_eps(node)


def _pass_eps(backward: Node) -> None:
    source: Any = backward.args[3]
    while source.target in (aten.detach.default, aten.alias.default, operator.getitem):
        source = source.args[0]
    if source.target is aten.native_layer_norm.default and isinstance(source.args[4], float):
        saved = backward.args
        backward.args = (*saved[:3], None, source.args[4], *saved[5:])
        if not lowering_of(backward):
            backward.args = saved


def share_heads(graph: Graph) -> None:
    """Give attention the keys and values before their heads were repeated, which saves two copies."""
    for node in graph.find_nodes(op="call_function", target=_ATTENTION):
        key, value = map(_unrepeated, node.args[1:3])
        if key and value and str(value_of(key).shape[:3]) == str(value_of(value).shape[:3]) and lowering_of(node):
            node.args = (node.args[0], key, value, *node.args[3:])


def _unrepeated(node: Any) -> Node | None:
    """The x in `x[:, :, None].expand(batch, heads, copies, length, width).reshape(batch, -1, length, width)`."""
    repeated = value_of(node)
    while node.target in (aten.view.default, aten._unsafe_view.default, aten.clone.default):
        node = node.args[0]
    if node.target is not aten.expand.default:
        return None
    spread, node = value_of(node), node.args[0]
    if node.target is not aten.unsqueeze.default or node.args[1] != 2 or spread.ndim != 5:
        return None
    own = value_of(node.args[0]).shape
    shapes = own, spread.shape[:2] + spread.shape[3:], repeated.shape[:1] + own[1:2] + repeated.shape[2:]
    return node.args[0] if len(set(map(str, shapes))) == 1 else None


def merge_repeats(graph: Graph) -> None:
    """Work out equal nodes once, such as each layer's copy of a mask. Those that the host sees stay apart."""
    first: dict[str, Node] = {}
    for node in list(graph.nodes):
        if lowering_of(node) and all(lowering_of(user) and not is_view(user) for user in node.users):
            twin = first.setdefault(repr((node.target, arguments_of(node))), node)
            if twin is not node:
                node.replace_all_uses_with(twin)
                graph.erase_node(node)


def _draw_seeds(count: int) -> torch.Tensor:
    return torch.randint(-(2**31), 2**31, (count, 4), dtype=torch.int32, device="cpu")


def _uniform(seeds: Any, row: int, shape: list[int]) -> Any:
    return lib.uniform(seeds[row], shape)


TABLE[_uniform] = Lowering(_uniform)


def seed_from_host(graph: Graph) -> None:
    """Each run draws seeds from PyTorch's generator, and the device makes the random tensors from those."""
    draws = graph.find_nodes(op="call_function", target=aten.rand.default)
    if draws := [node for node in draws if value_of(node).dtype == torch.float32]:
        with graph.inserting_before(draws[0]):
            seeds = graph.call_function(_draw_seeds, (len(draws),))
        for row, node in enumerate(draws):
            usual = node.target, node.args, node.kwargs
            node.target, node.args, node.kwargs = _uniform, (seeds, row, node.args[0]), {}
            if not lowering_of(node):
                node.target, node.args, node.kwargs = usual


def prepare(graph: Graph) -> None:
    share_heads(graph)
    graph.eliminate_dead_code()
    merge_repeats(graph)
    seed_from_host(graph)
