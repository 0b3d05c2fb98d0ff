"""One trace, ready to run on other arrays like those that it was made with."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.api.tracing import observers
from kgen.errors import ArgumentError
from kgen.graph.given import Memory
from kgen.graph.nodes import Check, Graph, Node, Storage
from kgen.graph.replay import Replay
from kgen.graph.steps import Step, array_of, run_steps, steps_of, without_rebuilds
from kgen.graph.trace import Trace
from kgen.runtime import host
from kgen.runtime.array import Array, require_writable
from kgen.runtime.launches import mark
from kgen.runtime.overlap import share_elements
from kgen.runtime.stream import Stream


class Program:
    """Its first call runs step by step, which settles the kernels that the driver takes. Later calls are replays."""

    def __init__(self, trace: Trace, graph: Graph) -> None:
        self.graph, self._stream = graph, trace.stream
        self.written = {view.storage for node in graph.nodes for view in node.writes if view.storage.given}
        self._copies = {storage for storage in trace.kept if trace.is_copy(storage)}
        self._arguments, self._kept = dict(trace.arguments), dict(trace.kept)
        for storage, (first, *_) in trace.kept.items():
            if not isinstance(first, Array) and self._is_wholly_constant(storage, first):
                self._arguments.pop(storage, None)
                self._kept[storage] = [_uploaded(first, self._stream)]
        self._pinned_arrays = trace.kept  # so that no other array gets the same handle or id
        self._outputs = [storage for storage in graph.returned if not storage.given]
        self._checked = {n.view.storage for n in graph.nodes if isinstance(n, Check) and n.view.storage.given}
        self._prepare(without_rebuilds(graph.nodes, self._stream))

    @property
    def problems(self) -> list[str]:
        return [step.node.op.text for step in self.steps if isinstance(step, Step)]

    def _is_wholly_constant(self, storage: Storage, data: Any) -> bool:
        size = host.compact(np.asarray(data)).nbytes
        return any(view.is_dense and view.extent == (0, size) for view in self.graph.constants.get(storage, ()))

    def _prepare(self, nodes: Sequence[Node | Check]) -> None:
        steady = self.graph.steady_nodes()  # tuning is wasted on what runs once
        self.steps: list[Step | Check] = [
            step for node in nodes for step in steps_of(node, self._stream, node not in steady)
        ]
        self._sharing = {step.ready for step in self.steps if isinstance(step, Step) and step.extents}
        self.release()

    def release(self) -> None:
        """Give back the memory that replays need."""
        self._replay: Replay | None = None
        self._has_run = False
        self._bound: dict[Storage, weakref.ref[Array]] = {}

    def run(self, arguments: Sequence[Any], numbers: Sequence[Any]) -> list[Array]:
        stream = self._stream
        for ready in self._sharing:
            ready.count_shared_call()
        if not all(ready.extents for ready in self._sharing):
            self._prepare(self.graph.nodes)  # this shape has proved steady
        given = dict(self._kept)
        for storage, places in self._arguments.items():
            given[storage] = [arguments[place] for place in places] + self._kept.get(storage, [])
        on_host = {storage: arrays[0] for storage, arrays in given.items() if not isinstance(arrays[0], Array)}
        updated = [storage for storage in on_host if storage in self.written and storage not in self._copies]
        for storage in updated:
            _require_updatable(on_host[storage], [data for other, data in on_host.items() if other is not storage])
        given |= {storage: [_uploaded(data, stream)] for storage, data in on_host.items()}

        written = [array for storage in self.written for array in given[storage]]
        for array in written:
            require_writable(array, "jit")
        outputs = {storage: Memory(stream.allocate(storage.size, stream.in_order), 0, []) for storage in self._outputs}
        memory = _memory({storage: given[storage] for storage in self.graph.returned if storage.given}) | outputs
        results = [array_of(view, memory, stream) for view in self.graph.results]
        written += [array for array, view in zip(results, self.graph.results, strict=True) if not view.storage.given]
        self._launch(given, outputs, numbers, written)
        for storage in updated:
            on_host[storage][...] = given[storage][0].numpy()
        return results

    def _launch(
        self,
        given: dict[Storage, list[Array]],
        outputs: dict[Storage, Memory],
        numbers: Sequence[Any],
        written: list[Array],
    ) -> None:
        stream, read = self._stream, [array for arrays in given.values() for array in arrays]
        if not self._has_run or observers:
            mark(stream, read, ())
            try:
                run_steps(self.steps, stream, _memory(given) | outputs, numbers)
            finally:
                mark(stream, read, written)
            self._has_run = True
            return
        self._replay = self._replay or Replay(self.graph, self.steps, stream, _memory(given), read)
        bound = self._bound
        moved = {
            storage: arrays
            for storage, arrays in given.items()
            if storage not in bound or bound[storage]() is not arrays[0]
        }
        self._replay.bind(_memory(moved) | outputs)
        bound |= {storage: weakref.ref(arrays[0]) for storage, arrays in moved.items()}
        checked = _memory({storage: given[storage] for storage in self._checked})
        self._replay.run(checked | outputs, numbers, read, written)


def _memory(given: dict[Storage, list[Array]]) -> dict[Storage, Memory]:
    return {storage: Memory.of(arrays[0]) for storage, arrays in given.items()}


def _uploaded(given: Any, stream: Stream) -> Array:
    data = host.compact(np.asarray(given))
    tensor = host.describe(data.dtype, data.shape, data.strides)
    return Array.uploaded(stream, tensor, host.span_of(data, tensor))


def _require_updatable(data: Any, others: Sequence[Any]) -> None:
    if not data.flags.writeable:
        raise ArgumentError("jit: the function writes to a read-only NumPy array; pass one that can be written")
    if any(share_elements(data, other) for other in others):
        raise ArgumentError(
            "jit: the function writes to a NumPy array that shares memory with another; "
            "pass the whole array and take the views inside, or pass views of one kgen.Array"
        )
