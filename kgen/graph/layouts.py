"""Layouts for the arrays that the caller never sees. Kernels read and write any layout, so a change needs no reorder.

A CPU multiplies fastest with channels-last images, and with weights that lie as its kernels pack them.
"""

from collections import defaultdict
from dataclasses import replace

import networkx as nx

from kgen.graph.nodes import Check, Graph, Node, Storage, View
from kgen.ir.layout import Layout
from kgen.ir.target import Target
from kgen.ops.conv import Conv, ConvPass
from kgen.ops.reorder import Reorder
from kgen.ops.window import is_channels_last

_IMAGES = ("x", "out", "dx", "dy")
_PANEL_VECTORS = 4  # across the widest register tile


def laid_out(graph: Graph, target: Target) -> Graph:
    return _with_panels(_with_channels_last(graph), target) if target.is_cpu else graph


def _with_channels_last(graph: Graph) -> Graph:
    """Images that meet in a sweep change together or not at all, since a sweep that transposes is slow."""
    views: dict[Storage, set[View]] = defaultdict(set)
    ties: nx.Graph[View] = nx.Graph()
    convolved, pinned = set[View](), set[View]()
    for node in graph.nodes:
        for view in (*node.reads, *node.writes):
            views[view.storage].add(view)
        if isinstance(node, Check) or node.config:
            pinned.update(node.reads, node.writes)
        elif isinstance(node.op, ConvPass):
            convolved.update(node.views[name] for name in _IMAGES if name in node.views)
        else:
            nx.add_path(ties, [view for view in node.views.values() if _may_differ(view)])
    ties.add_edges_from((view, view) for view in convolved if _may_differ(view))

    def is_free(view: View) -> bool:
        return graph.is_private(view.storage) and view.is_whole and len(views[view.storage]) == 1 and view not in pinned

    changes: dict[View, View] = {}
    for images in nx.connected_components(ties):
        wanted = {view: _relaid(view, Layout.tagged(view.tensor.shape, "channels_last")) for view in images}
        if images & convolved and all(is_free(view) or view == wanted[view] for view in images):
            changes |= wanted
    return replace(graph, nodes=[_changed(node, changes) for node in graph.nodes])


def _may_differ(view: View) -> bool:
    """Whether it has several channels and several pixels."""
    shape = view.tensor.shape
    return len(shape) > 2 and shape[1] != 1 and any(extent != 1 for extent in shape[2:])


def _relaid(view: View, layout: Layout) -> View:
    return view._replace(tensor=replace(view.tensor, layout=layout))


def _changed(node: Node | Check, changes: dict[View, View]) -> Node | Check:
    if isinstance(node, Check) or changes.keys().isdisjoint(node.views.values()):
        return node
    return node.with_views({name: changes[view] for name, view in node.views.items() if view in changes})


def _with_panels(graph: Graph, target: Target) -> Graph:
    """The reorders read only constants, so they run once."""
    steady = graph.steady_nodes()
    changing = {view.storage for node in graph.nodes if node not in steady for view in node.writes}
    nodes: list[Node | Check] = []
    for node in graph.nodes:
        if isinstance(node, Node) and node not in steady and (layout := _panels(node, target.vector_width)):
            old = node.views["w"]
            if graph.is_constant(old) if old.storage.given else old.storage not in changing:
                new = View.fresh(replace(old.tensor, layout=layout, aligned=True))
                nodes.append(Node(Reorder(x=old.tensor, out=new.tensor), {"x": old, "out": new}))
                node = node.with_views({"w": new})
        nodes.append(node)
    return replace(graph, nodes=nodes)


def _panels(node: Node, width: int) -> Layout | None:
    """A convolution's weights in panels of features, and in the order in which the sum runs."""
    op = node.op
    if node.config or not isinstance(op, Conv) or op.groups != 1:
        return None
    features, channels, *_ = map(int, op.w.shape)
    panel = next((size for size in (_PANEL_VECTORS * width, 2 * width, width) if features % size == 0), None)
    runs = [(1, width)] * (is_channels_last(op.x) and channels % width == 0)
    return Layout.dense(op.w.shape, blocks=[*runs, (0, panel)]) if panel else None
