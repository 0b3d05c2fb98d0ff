"""Where each node of a graph runs, and what crosses between the host and the device."""

import operator
from collections.abc import Collection
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from kgen.torch.table import Lowering, fits_device, is_view, lowering_of, outputs_of, value_of

aten = torch.ops.aten
SIZES = (aten.sym_size.int, aten.sym_numel.default, aten.sym_stride.int, aten.sym_storage_offset.default)
_IN_PLACE = {
    aten.index_copy.default: torch.Tensor.index_copy_,
    aten.index_put.default: aten.index_put_.default,
    aten.scatter.src: torch.Tensor.scatter_,
}


class Mutation(NamedTuple):
    """The input `target` ends up as `source`. On the host, `apply(target, *arguments)` does that.

    For a key-value cache it repeats the update, so that only the new rows leave the device.
    """

    target: Node
    source: Node
    apply: Any
    arguments: Any
    in_place: bool


def _mutation(copy: Node) -> Mutation:
    target, source = copy.args[:2]
    assert isinstance(target, Node) and isinstance(source, Node)
    producer: Any = source.args[0] if source.target is operator.getitem else source
    entry, in_place = lowering_of(producer), False
    if entry and set(target.users) == {producer, copy} and sum(x is target for x in tree_leaves(producer.args)) == 1:
        in_place = any(producer.args[place] is target for place in entry.updates)
    if in_place and source.target in _IN_PLACE:
        return Mutation(target, source, _IN_PLACE[source.target], source.args[1:], True)
    return Mutation(target, source, torch.Tensor.copy_, (source,), in_place)


class Placement:
    """`steps` are the host's nodes and the device's runs of nodes, in order.

    The host gets a view by taking it of its own copy of the base, so tensors share memory as they do in PyTorch.
    """

    def __init__(self, graph: Graph, saved: Collection[int], mirrored: Collection[int], resident: bool) -> None:
        self.inputs = list(graph.find_nodes(op="placeholder"))
        _size_from_inputs(graph, self.inputs)
        copies = [
            n for n in graph.find_nodes(op="call_function", target=aten.copy_.default) if n.args[0] in self.inputs
        ]
        for copy in copies:
            copy.replace_all_uses_with(copy.args[1])
        self.outputs = outputs_of(graph)
        self.mutations = list(map(_mutation, copies))
        self.saved = {
            place for place in saved if isinstance(n := self.outputs[place], Node) and fits_device(value_of(n))
        }
        self.mirrored = {self.inputs[place] for place in mirrored if fits_device(value_of(self.inputs[place]))}
        self.written_back = [m for m in self.mutations if not (resident and m.target in self.mirrored)]

        on_host = {
            node for place, node in enumerate(self.outputs) if isinstance(node, Node) and place not in self.saved
        }
        self.exposed = set(on_host)
        torch.fx.map_arg([mutation.arguments for mutation in self.written_back], on_host.add)
        self.lasting = {self.outputs[place] for place in self.saved}
        self.lasting |= {mutation.source for mutation in self.mutations if mutation.target in self.mirrored}
        nodes = [node for node in graph.nodes if node.op in ("call_function", "get_attr") and node not in copies]
        self.lowerings = {node: entry for node in nodes if (entry := lowering_of(node))}
        on_device = set(self.lasting)
        for node in reversed(nodes):
            if node not in self.lowerings or (is_view(node) and node in on_host):
                on_host.update(node.all_input_nodes)
                self.exposed.update(node.all_input_nodes)
            if node in self.lowerings and (node in on_device or (node in on_host and not is_view(node))):
                on_device.update([node, *node.all_input_nodes])
        self.sent = {node for node in on_host if node in self.lowerings and not is_view(node)}
        self.steps = self._in_order([node for node in nodes if node not in self.lowerings or node in on_device])

    def _in_order(self, nodes: list[Node]) -> list[Node | dict[Node, Lowering]]:
        """A node of the host's goes ahead of the device's run if it can, so that the run stays whole."""
        steps: list[Node | dict[Node, Lowering]] = []
        run: dict[Node, Lowering] = {}

        def waits(node: Node) -> bool:
            return any(waits(n) if is_view(n) and n in self.lowerings else n in run for n in node.all_input_nodes)

        for node in nodes:
            if node in self.lowerings:
                run[node] = self.lowerings[node]
            elif waits(node):
                steps += [run, node]
                run = {}
            else:
                steps.append(node)
        return [*steps, run] if run else steps


def _size_from_inputs(graph: Graph, inputs: list[Node]) -> None:
    """Work out a tensor's size from the graph's symbolic inputs, so that the host needn't have the tensor."""
    symbols = {value_of(node).node.expr: node for node in inputs if isinstance(value_of(node), torch.SymInt)}
    for node in graph.nodes:
        if node.target in SIZES and isinstance(size := value_of(node), torch.SymInt):
            needed = tuple(size.node.expr.free_symbols)
            if all(symbol in symbols for symbol in needed):
                node.target, node.args = partial(_evaluated, size.node.expr, needed), tuple(map(symbols.get, needed))


@lru_cache(maxsize=4096)
def _evaluated(formula: Any, symbols: tuple[Any, ...], *values: int) -> int:
    return int(formula.subs(dict(zip(symbols, values, strict=True))))
