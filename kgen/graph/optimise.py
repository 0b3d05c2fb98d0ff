"""The passes over a graph, in order."""

from dataclasses import replace

from kgen.graph.nodes import Check, Graph, Node, Storage
from kgen.ir.target import Target


def optimised(graph: Graph, target: Target) -> Graph:
    return _checks_first(_without_dead_nodes(graph))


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
