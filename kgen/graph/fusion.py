"""Which nodes to fuse. Whether their stages can be joined is `kgen.ir.splice`'s question; this asks whether it pays."""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import TypeAlias

import networkx as nx

from kgen.errors import Error
from kgen.graph.nodes import Check, Graph, Node, Storage, View
from kgen.ir.access import step
from kgen.ir.fused import Fused, Link, members_of
from kgen.ir.in_place import may_overwrite
from kgen.ir.op import Op
from kgen.ir.stage import Contraction, Stage, Sweep, stage_nodes, volume
from kgen.ir.value import Load
from kgen.problems.text import MAX_LENGTH

Item: TypeAlias = Node | Check
_MOST_TENSORS = 24  # every device takes 1024 bytes of arguments, and a tensor needs 16
_MOST_SCALARS = 64
_PRODUCT_STORES = 2  # an epilogue has few registers to spare
_REPEATS = 2  # times that an element may be computed, to save a store and a load
_FREE_WORK = 2**15  # elements that cost less than a launch


def fused(graph: Graph) -> Graph:
    """Fusions that free a temporary go first, since one that keeps it may stand in their way."""
    fuser = _Fuser(graph)
    for may_keep in (False, True):
        for item in fuser.in_order():
            node = item if isinstance(item, Node) and item in fuser.needs else None
            while node:
                node = fuser.merge_with_a_producer(node, may_keep)
    return replace(graph, nodes=fuser.in_order())


def dependencies(items: list[Item]) -> "nx.DiGraph[Item]":
    """An edge for each pair that must keep its order."""
    needs: nx.DiGraph[Item] = nx.DiGraph()
    reads: dict[Storage, list[tuple[Item, View]]] = defaultdict(list)
    writes: dict[Storage, list[tuple[Item, View]]] = defaultdict(list)
    checks: list[Item] = []
    for item in items:
        earlier = [other for view in item.reads for other, old in writes[view.storage] if view.meets(old)]
        for view in item.writes:
            earlier += [other for other, old in reads[view.storage] + writes[view.storage] if view.meets(old)]
        if isinstance(item, Check) or any(view.storage.given for view in item.writes):
            earlier += checks[-1:]
        needs.add_node(item)
        needs.add_edges_from(product(earlier, [item]))
        checks += [item] * isinstance(item, Check)
        for accesses, views in ((reads, item.reads), (writes, item.writes)):
            for view in views:
                accesses[view.storage].append((item, view))
    return needs


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.needs = graph, dependencies(graph.nodes)
        self._times: dict[Item, float] = {item: time for time, item in enumerate(graph.nodes)}
        self._steady = graph.steady_nodes()

    def in_order(self) -> list[Item]:
        return sorted(self.needs, key=self._times.__getitem__)

    def merge_with_a_producer(self, second: Node, may_keep: bool) -> Node | None:
        for first in sorted(self.needs.pred[second], key=self._times.__getitem__, reverse=True):
            if not isinstance(first, Node) or (time := self._time_for(first, second)) is None:
                continue
            if merged := self._merged(first, second, may_keep):
                before = (self.needs.pred[first].keys() | self.needs.pred[second].keys()) - {first}
                after = (self.needs.succ[first].keys() | self.needs.succ[second].keys()) - {second}
                self.needs.remove_nodes_from([first, second])
                self.needs.add_node(merged)
                self.needs.add_edges_from([*product(before, [merged]), *product([merged], after)])
                self._times[merged] = time
                self._steady |= {merged} if second in self._steady else set()
                return merged
        return None

    def _time_for(self, first: Node, second: Node) -> float | None:
        """One after all that either needs, and before all that needs either."""
        times, pair = self._times, (first, second)
        after = max((times[item] for node in pair for item in self.needs.pred[node] if item is not first), default=-1)
        before = min(
            (times[item] for node in pair for item in self.needs.succ[node] if item is not second), default=1e18
        )
        return next((t for t in (times[first], times[second], (after + before) / 2) if after < t < before), None)

    def _merged(self, first: Node, second: Node, may_keep: bool) -> Node | None:
        runs_once = first in self._steady and first.reads
        if first.config or second.config or (runs_once and second not in self._steady):
            return None
        others = [view for item in self.needs.succ[first] if item is not second for view in item.reads]
        dropped = tuple(
            name
            for name, view in zip(first.op.outputs, first.writes, strict=True)
            if self.graph.is_private(view.storage) and not any(map(view.meets, others))
        )
        links = _links(first, second)
        passed = tuple(dict.fromkeys(link.source for link in links or () if link.source in first.op.outputs))
        unread = tuple(name for name in passed if name in dropped)
        if not links or not (unread or (passed and may_keep)):
            return None
        options = [("pull", dropped)] * (len(dropped) == len(first.writes)) + [("push", unread)]
        for way, lost in options:
            if (op := _paying(first.op, second.op, way, links, lost)) and _is_safe(node := _node(op, first, second)):
                return node
        return None


def _links(first: Node, second: Node) -> tuple[Link, ...] | None:
    """None if the second reads something that the first writes only in part."""
    links = []
    for name, view in zip(second.op.inputs, second.reads, strict=True):
        sources = [source for source in first.op.outputs if first.views[source].meets(view)]
        if sources and not first.views[sources[0]].covers(view):
            return None
        sources += [source for source in first.op.inputs if first.views[source] == view]
        if sources:
            shift = (view.origin - first.views[sources[0]].origin) // view.tensor.dtype.size
            links.append(Link(name, sources[0], shift))
    return tuple(links)


def _node(op: Fused, first: Node, second: Node) -> Node:
    parts = ((first, op.first_name), (second, op.second_name))
    views = {named(name): view for node, named in parts for name, view in node.views.items()}
    scalars = {named(name): number for node, named in parts for name, number in node.scalars.items()}
    return Node(op, {name: views[name] for name in op.tensors}, scalars, parts=(first, second))


def _is_safe(node: Node) -> bool:
    """Whether its results lie apart, and it can work in place wherever they overwrite its inputs."""
    writes, op = node.writes, node.op
    if len(node.scalars) > _MOST_SCALARS or any(
        view.meets(other) for n, view in enumerate(writes) for other in writes[:n]
    ):
        return False
    return all(
        result and all(may_overwrite(op.stages(lowering), name, result) for lowering in op.lowering_names)
        for name, result in node.overwritten.items()
    )


@lru_cache(maxsize=4096)
def _paying(first: Op, second: Op, way: str, links: tuple[Link, ...], dropped: tuple[str, ...]) -> Fused | None:
    """Identical layers get the very same op."""
    try:
        op = Fused(first=first, second=second, way=way, links=links, dropped=dropped)
        if len(op.tensors) > _MOST_TENSORS or len(op.text) > MAX_LENGTH or _skips_a_wanted_rounding(op):
            return None
    except Error:
        return None
    if way == "pull":
        return op if _repeats_little(op) else None
    return op if all(map(_suits_its_loops, op.stages(), first.stages())) else None


def _skips_a_wanted_rounding(op: Fused) -> bool:
    """A 16-bit value stays in float32, unless it comes from a conversion or decides a comparison or an integer."""
    sources = [op.first.outputs[link.source] for link in op.links if link.source in op.first.outputs]
    if not any(source.dtype.is_float and source.dtype.size == 2 for source in sources):
        return False
    narrows = any(m.converts and m.dtype is not t.dtype for m in members_of(op.first) for t in m.outputs.values())
    return narrows or not all(t.dtype.is_float for m in members_of(op.second) for t in m.outputs.values())


def _repeats_little(op: Fused) -> bool:
    (writer,) = (stage for stage in op.first.stages() if stage.stores)
    if all(not store.value.operands for store in writer.stores):  # a copy or a number
        return True
    linked, work = {link.name for link in op.links if link.source in op.first.outputs}, 0
    for stage in op.second.stages():
        loads = {n.offset for n in stage_nodes(stage) if isinstance(n, Load) and n.tensor.name in linked}
        work += len(loads) * int(
            volume(stage.axes + stage.row if isinstance(stage, Sweep) else stage.g + stage.m + stage.n)
        )
    return work <= _REPEATS * max(int(store.tensor.size) for store in writer.stores) + _FREE_WORK


def _suits_its_loops(stage: Stage, before: Stage) -> bool:
    """New work along a row must follow memory, since otherwise a map is faster."""
    if isinstance(stage, Contraction):
        return len(stage.stores) <= _PRODUCT_STORES
    assert isinstance(before, Sweep)
    if any(map(before.runs_along_row, before.stores)):
        return True
    along = (store for store in stage.stores if stage.runs_along_row(store))
    return all(any(step(store.offset, axis.name) == 1 for axis in stage.row) for store in along)
