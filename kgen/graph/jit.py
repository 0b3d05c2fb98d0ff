"""`kgen.jit`"""

import inspect
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial, update_wrapper
from numbers import Integral, Real
from types import MethodType
from typing import Any, overload

from kgen.api.late import Late, Tape
from kgen.api.tuning import session
from kgen.autotune.winners import winners
from kgen.errors import ArgumentError, DTypeError, unknown
from kgen.graph.given import Location, is_array
from kgen.graph.nests import flatten, mapped
from kgen.graph.nodes import Graph, View
from kgen.graph.optimise import optimised
from kgen.graph.program import Program
from kgen.graph.trace import Trace, constant
from kgen.runtime.array import Array
from kgen.runtime.device import DeviceChoice
from kgen.runtime.interop import from_pyopencl, is_pyopencl_array, to_pyopencl
from kgen.runtime.stream import Queue, choose_stream
from kgen.runtime.tracer import tracer

__all__ = ["constant", "jit"]
_TRACES = 64  # that a function remembers
_READY_TRACES = 4  # the latest, which keep their temporaries and packed constants


@dataclass(frozen=True)
class _Number:
    value: Any


@dataclass(frozen=True)
class _Result:
    """One of the graph's results, which may be one of the array arguments itself."""

    number: int
    argument: int | None


class _Call:
    """The arguments, taken apart."""

    def __init__(self, nest: Any, device: DeviceChoice, queue: Queue | None) -> None:
        leaves: list[Any] = []
        form: list[Any] = [flatten(nest, leaves)]
        self.nest = nest
        self.given: list[Any] = []
        self.numbers: list[Any] = []
        for leaf in leaves:
            if is_array(leaf):
                self.given.append(leaf)
                form.append(None)
            elif type(leaf) is _Number:
                self.numbers.append(leaf.value)
                form.append(isinstance(leaf.value, Integral))
            elif type(leaf).__hash__ is None:
                raise DTypeError(
                    f"jit: an argument is a {type(leaf).__name__}, which can't be hashed; "
                    "pass arrays and hashable values, alone or in tuples, lists or dicts"
                )
            else:
                form.append((type(leaf), repr(leaf) if isinstance(leaf, float) else leaf))  # NaN and -0.0
        self.arrays = [
            from_pyopencl(a, queue) if type(a) is not Array and is_pyopencl_array(a) else a for a in self.given
        ]
        self.stream = choose_stream(device, queue, [array for array in self.arrays if type(array) is Array])
        self._form, self._locations = tuple(form), [Location.of(array) for array in self.arrays]

    def key(self, pinned: set[int]) -> Hashable:
        """All that a trace depends on. An array counts by its tensor, and by where it lies among the others."""
        firsts: dict[int, tuple[int, int]] = {}
        places = []
        for number, (memory, origin, tensor) in enumerate(self._locations):
            if memory in pinned:
                places.append((tensor, -memory, origin))
            else:
                first, base = firsts.setdefault(memory, (number, self._locations[number].base))
                places.append((tensor, first, origin - base))
        stream = self.stream
        return self._form, tuple(places), stream, stream.device.target, session.get(), winners.changes

    def received(self, array: Array) -> Any:
        """A result as the kind of array that the caller uses."""
        if not self.given or any(type(given) is Array for given in self.given):
            return array
        return to_pyopencl(array) if any(map(is_pyopencl_array, self.given)) else array.numpy()


@dataclass(frozen=True, eq=False)
class _Traced:
    program: Program
    tape: Tape
    results: Any
    pinned: set[int]


class Jitted:
    """A function that is traced once for each form of its arguments, and then replayed."""

    def __init__(self, function: Callable[..., Any], scalars: Sequence[str], device: DeviceChoice, queue: Queue | None):
        if not callable(function):
            raise DTypeError(f"jit: got a {type(function).__name__}; pass a function, and any options by keyword")
        update_wrapper(self, function, updated=())
        self._function, self._device, self._queue = function, device, queue
        self._scalars = (scalars,) if isinstance(scalars, str) else tuple(scalars)
        self._signature = inspect.signature(function) if self._scalars else None
        if self._signature and (strange := set(self._scalars) - self._signature.parameters.keys()):
            raise ArgumentError(f"jit: scalars has an {unknown('parameter', min(strange), self._signature.parameters)}")
        self._traces: list[tuple[Hashable, _Traced]] = []  # the latest first
        self._pinned: set[int] = set()
        self._lock = threading.RLock()

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if tracer.get():
            return self._function(*arguments, **keywords)
        call = self._taken_apart(arguments, keywords)
        with self._lock:
            traced, numbers = self._find(call)
            arrays = traced.program.run(call.arrays, numbers)

        def result(leaf: Any) -> Any:
            if type(leaf) is _Result:
                return call.received(arrays[leaf.number]) if leaf.argument is None else call.given[leaf.argument]
            return numbers[leaf.slot] if isinstance(leaf, Late) else leaf

        return mapped(result, traced.results)

    def problems(self, *arguments: Any, **keywords: Any) -> list[str]:
        """The text of each problem that a call with these arguments runs, in order. It runs none."""
        with self._lock:
            return self._find(self._taken_apart(arguments, keywords))[0].program.problems

    def _taken_apart(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> _Call:
        if self._signature:
            bound = self._signature.bind(*arguments, **keywords)
            for name in bound.arguments.keys() & self._scalars:
                bound.arguments[name] = mapped(_marked, bound.arguments[name])
            arguments, keywords = bound.args, bound.kwargs
        return _Call((arguments, keywords), self._device, self._queue)

    def _find(self, call: _Call) -> tuple[_Traced, list[Any]]:
        key = call.key(self._pinned)
        for place, (known, traced) in enumerate(self._traces):
            if known == key and (numbers := traced.tape.evaluate(call.numbers)) is not None:
                self._remember(*self._traces.pop(place))
                return traced, numbers
        traced = self._trace(call)
        del self._traces[_TRACES - 1 :]
        self._pinned = traced.pinned.union(*(other.pinned for _, other in self._traces))
        self._remember(call.key(self._pinned), traced)  # tracing may have pinned arrays and tuned problems
        return traced, traced.tape.evaluate(call.numbers) or []

    def _remember(self, key: Hashable, traced: _Traced) -> None:
        self._traces.insert(0, (key, traced))
        if len(self._traces) > _READY_TRACES:
            self._traces[_READY_TRACES][1].program.release()

    def _trace(self, call: _Call) -> _Traced:
        trace, tape = Trace(call.stream), Tape(call.numbers)
        stand_ins = [trace.argument(number, array) for number, array in enumerate(call.arrays)]
        places = {id(array): number for number, array in enumerate(stand_ins)}
        arrays, numbers = iter(stand_ins), iter(tape.given)
        views: list[View] = []

        def argument(leaf: Any) -> Any:
            return next(arrays) if is_array(leaf) else next(numbers) if type(leaf) is _Number else leaf

        def result(leaf: Any) -> Any:
            if not is_array(leaf):
                return leaf
            views.append(trace.view(trace.stand_in(leaf)))
            return _Result(len(views) - 1, places.get(id(leaf)))

        arguments, keywords = mapped(argument, call.nest)
        token = tracer.set(trace)
        try:
            results = mapped(result, self._function(*arguments, **keywords))
        finally:
            tracer.reset(token)
        trace.require_constants_unwritten()
        graph = optimised(Graph(trace.nodes, views, trace.constants), call.stream.device.target)
        return _Traced(Program(trace, graph), tape, results, trace.pinned)


def _marked(leaf: Any) -> Any:
    return _Number(leaf) if isinstance(leaf, Real) and not isinstance(leaf, bool) else leaf


@overload
def jit(
    function: Callable[..., Any],
    *,
    scalars: Sequence[str] = (),
    device: DeviceChoice = None,
    queue: Queue | None = None,
) -> Jitted: ...


@overload
def jit(
    *, scalars: Sequence[str] = (), device: DeviceChoice = None, queue: Queue | None = None
) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(function: Any = None, *, scalars: Any = (), device: Any = None, queue: Any = None) -> Any:
    """Trace a function's library calls, fuse them, and replay the launches on later calls.

    `scalars` names the parameters, such as a learning rate or a seed, that may change without a new trace.
    """
    decorate = partial(Jitted, scalars=scalars, device=device, queue=queue)
    return decorate if function is None else decorate(function)
