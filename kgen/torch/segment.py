"""A run of nodes that kgen serves, as one function of arrays."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

import kgen
from kgen.graph.jit import Jitted
from kgen.runtime.array import Array
from kgen.runtime.stream import Stream
from kgen.torch.library import Scope, Settings, Writable, cast, copied, require_within, scope
from kgen.torch.mirrors import frozen
from kgen.torch.table import Lowering, arguments_of, value_of
from kgen.torch.transfer import Manifest, pack

_RECENT_CALLS, _CALLS_BEFORE_FUSING = 32, 3


@dataclass(frozen=True)
class _Delivery:
    manifest: Manifest
    checks: tuple[tuple[int, int, int], ...]  # a place in the manifest, and the range for its indices


class Segment:
    """`kept` results stay on the device, the `owned` among them in memory of their own, and `sent` go to the host.

    There, the `exposed` ones reach PyTorch's ops or the caller.
    """

    def __init__(
        self,
        lowerings: Mapping[Node, Lowering],
        stream: Stream,
        *,
        kept: Collection[Node],
        owned: Collection[Node],
        sent: Collection[Node],
        exposed: Collection[Node],
        constant: Collection[Node],
        writable: Collection[Node],
    ) -> None:
        self._stream, self._owned, self._writable = stream, owned, writable
        last_users = {source: node for node in lowerings for source in node.all_input_nodes}
        self.inputs = [node for node in last_users if node not in lowerings and node not in constant]
        self.constants = [node for node in last_users if node in constant]
        self.kept = [node for node in lowerings if node in kept]
        self.sent = [node for node in lowerings if node in sent]
        self._apart = [place for place, node in enumerate(self.sent) if node in exposed]
        self._steps = [
            (node, entry, arguments_of(node), [n for n in node.all_input_nodes if last_users[n] is node])
            for node, entry in lowerings.items()
        ]
        self._results = {*self.kept, *self.sent}
        self._fused: dict[tuple[int, ...], tuple[Sequence[Array], Jitted]] = {}
        self._recent: deque[Any] = deque(maxlen=_RECENT_CALLS)

    def __call__(
        self, constants: Sequence[Array], inputs: Sequence[Any], sizes: tuple[Any, ...], settings: Settings
    ) -> tuple[list[Any], list[torch.Tensor]]:
        """Fusing takes a trace for each shape, so sizes that vary earn it only by coming back."""
        if sizes:
            self._recent.append(sizes)
        fuses = not sizes or settings.deterministic or self._recent.count(sizes) >= _CALLS_BEFORE_FUSING
        compute = self._fused_with(constants) if fuses else partial(self._compute, constants)
        kept, parcels, delivery = compute(inputs, *settings)
        tensors = delivery.manifest.unpack(parcels, self._apart)
        for place, low, high in delivery.checks:
            require_within(tensors[place].numpy(), low, high)
        return kept, tensors[: len(self.sent)]

    def _fused_with(self, constants: Sequence[Array]) -> Jitted:
        """Weights that have been replaced take their traces with them."""
        key = tuple(map(id, constants))
        if key not in self._fused:
            self._fused = {known: entry for known, entry in self._fused.items() if frozen.holds(entry[0])}
            self._fused[key] = constants, kgen.jit(partial(self._compute, constants), queue=self._stream.queue)
        return self._fused[key][1]

    def _compute(
        self, constants: Sequence[Array], inputs: Sequence[Any], *settings: Any
    ) -> tuple[list[Any], list[Array], _Delivery]:
        token = scope.set(running := Scope(self._stream, Settings(*settings), []))
        try:
            values = dict(zip(self.constants, map(kgen.constant, constants), strict=True))
            for node, given in zip(self.inputs, inputs, strict=True):
                values[node] = Writable(given) if node in self._writable else given
            for node, entry, arguments, finished in self._steps:
                positional, keywords = map_arg(arguments, values.__getitem__)
                values[node] = _typed(entry.run(*positional, **keywords), value_of(node))
                for source in finished:
                    if source not in self._results:
                        del values[source]
            wanted = [(values[node], _memory_order(value_of(node))) for node in self.sent]
            places, checks = {id(array): place for place, (array, _) in enumerate(wanted)}, []
            for index, low, high in running.checks:
                if places.setdefault(id(index), len(wanted)) == len(wanted):
                    wanted.append((index, None))
                checks.append((places[id(index)], low, high))
            parcels, manifest = pack(wanted)
            kept = [copied(values[node]) if node in self._owned else values[node] for node in self.kept]
            return kept, parcels, _Delivery(manifest, tuple(dict.fromkeys(checks)))
        finally:
            scope.reset(token)


def _typed(result: Any, expected: Any) -> Any:
    if isinstance(result, list | tuple):
        return [_typed(*pair) for pair in zip(result, expected, strict=False)]
    return None if result is None or expected is None else cast(result, expected.dtype)


def _memory_order(tensor: torch.Tensor) -> list[int] | None:
    """PyTorch's order of the axes, on which the views that follow rely."""
    strides = [stride if isinstance(stride, int) else stride.node.hint for stride in tensor.stride()]
    return sorted(range(tensor.ndim), key=lambda axis: -strides[axis]) if all(strides) else None
