"""The passes over a graph, in order."""

from dataclasses import replace

from kgen.graph.folding import folded
from kgen.graph.fusion import fused
from kgen.graph.layouts import laid_out
from kgen.graph.nodes import Check, Graph, Node, Storage, View
from kgen.ir.target import Target


def optimised(graph: Graph, target: Target) -> Graph:
    graph = _checks_first(_without_dead_nodes(_renamed(graph)))
    return fused(laid_out(folded(graph), target))


def _renamed(graph: Graph) -> Graph:
    """A temporary that is overwritten whole becomes a new one, so `out=` stands in no fusion's way."""
    latest: dict[Storage, Storage] = {}

    def current(view: View) -> View:
        return view._replace(storage=latest.get(view.storage, view.storage))

    nodes: list[Node | Check] = []
    for node in graph.nodes:
        nodes.append(moved := node.moved(current))
        if isinstance(node, Node) and isinstance(moved, Node):
            for name in node.op.outputs.keys() - node.op.inputs.keys():
                if (view := node.views[name]).is_whole:
                    latest[view.storage] = Storage(view.storage.size)
                    moved.views[name] = current(view)
    return replace(graph, nodes=nodes, results=[*map(current, graph.results)])


def _without_dead_nodes(graph: Graph) -> Graph:
    needed = set(graph.returned)
    kept: list[Node | Check] = []
    for node in reversed(graph.nodes):
        if isinstance(node, Check) or any(view.storage.given or view.storage in needed for view in node.writes):
            needed.update(view.storage for view in node.reads)
            kept.append(node)
    return replace(graph, nodes=kept[::-1])


def _checks_first(graph: Graph) -> Graph:
    """Indices that the caller gives are checked once each, before anything runs."""
    written: set[Storage] = {view.storage for node in graph.nodes for view in node.writes}
    early = {node: None for node in graph.nodes if isinstance(node, Check) and node.view.storage not in written}
    distinct = {(check.view, check.allowed): check for check in early}
    return replace(graph, nodes=[*distinct.values(), *(node for node in graph.nodes if node not in early)])
