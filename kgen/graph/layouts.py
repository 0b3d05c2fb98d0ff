from kgen.graph.nodes import Graph
from kgen.ir.target import Target


def laid_out(graph: Graph, target: Target) -> Graph:
    return graph
