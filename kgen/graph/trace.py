"""Run a function on stand-ins for its arrays, and note its library calls. Nothing is built or launched."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kgen.api.arrays import asarray
from kgen.errors import ArgumentError, DTypeError
from kgen.graph.given import Location, is_array
from kgen.graph.nests import mapped
from kgen.graph.nodes import Check, Node, Storage, View
from kgen.ir.op import Op
from kgen.ir.tensor import Tensor
from kgen.ops.indexed import Indexed
from kgen.runtime.array import Array
from kgen.runtime.interop import from_pyopencl, is_pyopencl_array
from kgen.runtime.stream import Stream, choose_stream
from kgen.runtime.tracer import tracer
from kgen.schedules.planner import Pins


class _NoEvents(list[Any]):
    """Every use of an array on a device goes through its events."""

    def __iter__(self) -> Iterator[Any]:
        raise _escaped()


def _escaped() -> ArgumentError:
    return ArgumentError(
        "jit: this array stood in for another during a trace, and has no contents; "
        "return it from the function, in a tuple, list or dict, or write it to an array with out="
    )


class Trace:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.nodes: list[Node | Check] = []
        self.constants: dict[Storage, list[View]] = {}
        self.arguments: dict[Storage, list[int]] = {}  # the numbers of the array arguments that lie in each
        self.kept: dict[Storage, list[Any]] = {}  # the arrays that are the same in every call
        self._known: dict[int, tuple[Storage, int, Any]] = {}  # by memory: its storage, base and first array
        self._copies: set[Storage] = set()
        self._events = _NoEvents()

    @property
    def pinned(self) -> set[int]:
        """The memory that the trace knows by more than an argument's number."""
        return {memory for memory, (storage, _, _) in self._known.items() if storage in self.kept}

    def argument(self, number: int, given: Any) -> Array:
        view = self._located(given)
        self.arguments.setdefault(view.storage, []).append(number)
        return self._array(view)

    def empty(self, tensor: Tensor) -> Array:
        self.stream.require_room(int(tensor.bytes))
        return self._array(View.fresh(tensor))

    def stand_in(self, given: Any, copy: bool = False) -> Any:
        if isinstance(given, Array) and isinstance(given.buffer, Storage):
            if given.events is not self._events:
                raise _escaped()
            return given
        if not (is_array(given) or isinstance(given, np.generic)):
            return given
        given = from_pyopencl(given, self.stream.queue) if is_pyopencl_array(given) else given
        if isinstance(given, Array):
            choose_stream(None, self.stream.queue, [given])
        if copy and not isinstance(given, Array):
            view = View(Storage(given=True), 0, Location.of(given).tensor)
            self._copies.add(view.storage)
        else:
            view = self._located(given)
        self.kept.setdefault(view.storage, []).append(given)
        return self._array(view)

    def declare_constant(self, given: Any) -> Array:
        array: Array = self.stand_in(given)
        view = self.view(array)
        if not view.storage.given:
            raise ArgumentError("constant: this array is computed in the function; declare those that it comes from")
        self.constants.setdefault(view.storage, []).append(view)
        if view.storage not in self.kept:
            self.kept[view.storage] = [first for storage, _, first in self._known.values() if storage is view.storage]
        return array

    def record(
        self, op: Op, arrays: Mapping[str, Array], scalars: Mapping[str, Any], config: Pins, check_indices: bool
    ) -> None:
        views = {name: self.view(array) for name, array in arrays.items()}
        for name, allowed in op.index_ranges().items() if check_indices and isinstance(op, Indexed) else ():
            self.nodes.append(Check(op.name, name, allowed, views[name]))
        for name in op.outputs:
            storage = views[name].storage
            is_own = storage in self.arguments or storage in self._copies
            if storage.given and not is_own and not isinstance(self.kept[storage][0], Array):
                raise ArgumentError(
                    f"jit: {op.name} writes {name}, a NumPy array that is not an argument of the function; "
                    "pass it as one, or use kgen.asarray on it"
                )
        self.nodes.append(Node(op, views, dict(scalars), config))

    def require_constants_unwritten(self) -> None:
        for node in self.nodes:
            if any(view.meets(fixed) for view in node.writes for fixed in self.constants.get(view.storage, ())):
                raise ArgumentError("jit: the function writes to an array that is declared constant; don't declare it")

    def is_copy(self, storage: Storage) -> bool:
        return storage in self._copies

    @staticmethod
    def view(array: Array) -> View:
        storage: Any = array.buffer
        return View(storage, array.offset * array.tensor.dtype.size, array.tensor)

    def _array(self, view: View) -> Array:
        storage: Any = view.storage
        return Array(self.stream, storage, view.origin // view.tensor.dtype.size, view.tensor, self._events)

    def _located(self, given: Any) -> View:
        location = Location.of(given)
        storage, base, _ = self._known.setdefault(location.memory, (Storage(given=True), location.base, given))
        return View(storage, location.origin - base, location.tensor)


def constant(arrays: Any) -> Any:
    """Promise that an array, or each in a tuple, list or dict, never changes. Returns them as `kgen.Array`s.

    Inside a `kgen.jit` function, whatever depends only on constants is then done once.
    """

    def declared(given: Any) -> Any:
        if given is None:
            return None
        if not is_array(given):
            raise DTypeError(f"constant: got a {type(given).__name__}; pass arrays, alone or in tuples, lists or dicts")
        trace = tracer.get()
        return trace.declare_constant(given) if isinstance(trace, Trace) else asarray(given)

    return mapped(declared, arrays)
