"""A graph's launches with their arguments set once. What depends only on constants runs once, too."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from kgen.api.late import Late
from kgen.graph.buffers import sharing
from kgen.graph.given import Memory
from kgen.graph.nodes import Check, Graph, Storage, View
from kgen.graph.steps import Step, check
from kgen.ir.interpret import evaluate
from kgen.runtime.array import Array
from kgen.runtime.launches import BoundLaunch, enqueue_all, mark
from kgen.runtime.stream import Stream


@dataclass(frozen=True, eq=False)
class _Launch:
    bound: BoundLaunch
    reads: list[View]  # those that it writes too
    writes: list[View]
    is_late: bool


class Replay:
    """It owns the buffers of the temporaries that the caller never sees."""

    def __init__(
        self,
        graph: Graph,
        steps: Sequence[Step | Check],
        stream: Stream,
        memory: Mapping[Storage, Memory],
        read: Sequence[Array],
    ) -> None:
        self._stream = stream
        self._buffers: dict[Storage, list[tuple[BoundLaunch, int]]] = defaultdict(list)
        self._offsets: dict[Storage, list[tuple[BoundLaunch, int, View]]] = defaultdict(list)
        self._numbers: dict[int, list[tuple[BoundLaunch, int]]] = defaultdict(list)
        self._bases: dict[Storage, int] = {}
        self._values: dict[int, str] = {}
        work = [item for step in steps for item in ([step] if isinstance(step, Check) else self._launches(step))]
        once = _invariant(graph, work)
        first, repeated = [item for item in work if item in once], [item for item in work if item not in once]
        made_once = {view.storage for item in first for view in item.writes}
        needed = {view.storage for item in repeated for view in item.reads}

        self._own = self._allocate([[storage] for storage in made_once & needed])
        passing = self._allocate_in_turns(graph, first)
        self.bind({storage: memory[storage] for storage in graph.constants})
        self._run(_runs(first), {**memory, **self._own, **passing}, read, ())
        del passing  # the pool may hand these out again below
        self._own |= self._allocate_in_turns(graph, repeated)
        self._repeated = _runs(repeated)

    def bind(self, memory: Mapping[Storage, Memory]) -> None:
        for storage, (buffer, base, _) in memory.items():
            for launch, place in self._buffers[storage]:
                launch.set(place, buffer)
            if self._bases.get(storage) != base:
                self._bases[storage] = base
                for launch, place, view in self._offsets[storage]:
                    launch.set(place, (base + view.origin) // view.tensor.dtype.size)

    def run(
        self, memory: Mapping[Storage, Memory], numbers: Sequence[Any], read: Sequence[Array], written: Sequence[Array]
    ) -> None:
        """`memory` must be bound. `read` and `written` are the arrays whose events count."""
        for slot, places in self._numbers.items():
            if self._values.get(slot) != (spelling := repr(numbers[slot])):
                self._values[slot] = spelling
                for launch, place in places:
                    launch.set(place, numbers[slot])
        self._run(self._repeated, memory, read, written)

    def _run(
        self,
        runs: Sequence[Check | list[BoundLaunch]],
        memory: Mapping[Storage, Memory],
        read: Sequence[Array],
        written: Sequence[Array],
    ) -> None:
        stream = self._stream
        for run in runs:
            if isinstance(run, Check):
                mark(stream, read, ())
                check(run, {**self._own, **memory}, stream)
            else:
                stream.submit(partial(enqueue_all, stream, run), read, written)

    def _launches(self, step: Step) -> Iterator[_Launch]:
        scalars, views = {**step.node.scalars, **step.extents}, dict(step.node.views)
        for tensor in step.executable.plan.scratch:
            views[tensor.name] = View(Storage(evaluate(tensor.bytes, step.extents)), 0, tensor)
        for kernel, launch in step.executable.steps:
            bound, reads, is_late = BoundLaunch(kernel, launch, step.extents), [], False
            for place, (kind, name, _) in enumerate(launch.arguments):
                if kind == "buffer":
                    reads.append(views[name])
                    self._buffers[views[name].storage].append((bound, place))
                elif kind == "offset":
                    self._offsets[views[name].storage].append((bound, place, views[name]))
                elif isinstance(number := scalars[name], Late):
                    is_late = True
                    self._numbers[number.slot].append((bound, place))
                else:
                    bound.set(place, number)
            yield _Launch(bound, reads, [views[name] for name in launch.written], is_late)

    def _allocate_in_turns(self, graph: Graph, work: Sequence[_Launch | Check]) -> dict[Storage, Memory]:
        uses = ((view.storage for view in item.reads) for item in work)
        return self._allocate(sharing([[s for s in use if graph.is_private(s) and s not in self._own] for use in uses]))

    def _allocate(self, groups: Sequence[Sequence[Storage]]) -> dict[Storage, Memory]:
        memory: dict[Storage, Memory] = {}
        for group in groups:
            memory |= dict.fromkeys(group, Memory(self._stream.allocate(group[0].size), 0, []))
        self.bind(memory)
        return memory


def _runs(work: Sequence[_Launch | Check]) -> list[Check | list[BoundLaunch]]:
    """Neighbouring launches go in one list."""
    runs: list[Check | list[BoundLaunch]] = []
    for item in work:
        if isinstance(item, Check):
            runs.append(item)
        elif runs and isinstance(runs[-1], list):
            runs[-1].append(item.bound)
        else:
            runs.append([item.bound])
    return runs


def _invariant(graph: Graph, work: Sequence[_Launch | Check]) -> set[_Launch | Check]:
    """What reads only constants and what is made from them, and writes only what the others leave as it is."""
    changing: set[Storage] = set(graph.returned)
    while True:
        once: set[_Launch | Check] = set()
        known, in_use = len(changing), set[Storage]()
        for item in work:
            is_steady = all(graph.is_constant(v) if v.storage.given else v.storage not in changing for v in item.reads)
            written = {view.storage for view in item.writes}
            if is_steady and not (isinstance(item, _Launch) and item.is_late) and in_use.isdisjoint(written):
                once.add(item)
            else:
                changing |= written
                in_use.update(view.storage for view in item.reads)
        if len(changing) == known:
            return once
