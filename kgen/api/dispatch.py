"""From arrays and attributes to launches. A repeated call is a look-up and the enqueues."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple, TypedDict

import numpy as np

from kgen.api.tuning import Session, session
from kgen.autotune.prepare import prepare
from kgen.autotune.winners import winners
from kgen.errors import ArgumentError, DTypeError, unknown
from kgen.ir.config import Config
from kgen.ir.interpret import HostArray
from kgen.ir.op import Op
from kgen.ir.target import Target
from kgen.ir.tensor import Tensor
from kgen.runtime import host
from kgen.runtime.array import Array, from_pyopencl, is_pyopencl_array, private_copy, to_pyopencl
from kgen.runtime.device import DeviceChoice
from kgen.runtime.executable import Executable
from kgen.runtime.stream import Queue, Stream, choose_stream
from kgen.schedules.planner import Pins


class Options(TypedDict, total=False):
    """The keywords that every call takes."""

    config: Pins
    device: DeviceChoice
    queue: Queue | None
    precision: str
    deterministic: bool


class _Call(NamedTuple):
    op: Op
    executable: Executable
    results: dict[str, Tensor]


def call(
    op_type: type[Op],
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    attributes: Mapping[str, Any],
    scalars: Mapping[str, Any],
    options: Options,
) -> list[Any]:
    """Run an op, and return its results in the order of `outputs`, where None asks for a new array.

    Results are NumPy arrays if all the arrays are, and pyopencl's if those are the only others.
    """
    if not options.keys() <= Options.__optional_keys__:
        raise DTypeError(
            f"{op_type.name}: {unknown('keyword', min(options.keys() - Options.__optional_keys__), Options.__annotations__)}"
        )
    queue = options.get("queue")
    given = {name: array for name, array in (*inputs.items(), *outputs.items()) if array is not None}
    arrays: dict[str, Array] = {}
    on_host: dict[str, HostArray] = {}
    for name, array in given.items():
        if isinstance(array, Array):
            arrays[name] = array
        elif is_pyopencl_array(array):
            arrays[name] = from_pyopencl(array, queue)
        else:
            on_host[name] = _host_array(op_type.name, name, array, name in outputs)
    stream = choose_stream(options.get("device"), queue, arrays.values())
    stays_on_device = bool(arrays)
    tensors = tuple(
        (name, arrays[name].tensor if name in arrays else _describe(op_type.name, name, on_host[name]))
        for name in given
    )
    settings = (*attributes.items(), *((key, options[key]) for key in ("precision", "deterministic") if key in options))
    config = options.get("config")
    op, executable, results = _prepared(
        op_type, tensors, _frozen(settings), config if config is None or isinstance(config, str) else Config.of(config),
        stream, stream.device.target, session.get(), winners.changes,
    )  # fmt: skip

    # A CPU works in the caller's own memory, as long as the call waits for it.
    shares_memory = stream.device.is_cpu and not stays_on_device
    for name, array in on_host.items():
        if name not in outputs:
            arrays[name] = _sent(stream, op.tensors[name], array, shares_memory, writable=False)
    for name, tensor in results.items():
        if name in on_host and any(np.may_share_memory(on_host[name], on_host[o]) for o in on_host if o != name):
            on_host[name] = on_host[name].copy("K")
        elif name not in given and not stays_on_device:
            on_host[name] = host.elements(np.empty(int(tensor.layout.span), tensor.dtype.numpy), tensor)
        if name in on_host and (shares_memory or name in op.inputs):
            arrays[name] = _sent(stream, tensor, on_host[name], shares_memory, writable=True)
        elif name not in arrays:
            arrays[name] = Array.empty(stream, tensor)
        else:
            for other in inputs.keys() & arrays.keys() - on_host.keys():
                if arrays[other].overlaps(arrays[name]):
                    arrays[other] = private_copy(arrays[other], stream)
    executable.run(stream, arrays, scalars, [arrays[name] for name in results])

    returned = []
    for name, supplied in outputs.items():
        if name in results and name in on_host:
            arrays[name].download(host.span_of(on_host[name], results[name]))
            if supplied is not None and supplied is not on_host[name]:
                supplied[...] = on_host[name]
        if supplied is not None or name not in results:
            returned.append(supplied)
        elif name in on_host:
            returned.append(on_host[name])
        else:
            is_ours = any(isinstance(array, Array) for array in given.values())
            returned.append(arrays[name] if is_ours else to_pyopencl(arrays[name]))
    return returned


@lru_cache(maxsize=1024)
def _prepared(
    op_type: type[Op],
    tensors: tuple[tuple[str, Tensor], ...],
    settings: tuple[tuple[str, Any], ...],
    config: Config | str | None,
    stream: Stream,
    target: Target,
    tuner: Session | None,
    store_changes: int,
) -> _Call:
    """`target` and `store_changes` are here only to be part of the key."""
    op = op_type(**dict(tensors), **dict(settings))  # type: ignore[arg-type]
    for tensor in op.tensors.values():
        stream.require_room(int(tensor.bytes))
    if tuner and not config and any(tensor.size for tensor in op.outputs.values()):
        tuner.meet(op, stream)
    return _Call(op, prepare(op, stream, config)[0], {name: replace(t, name="") for name, t in op.outputs.items()})


def number(op: str, name: str, given: Any) -> float:
    """A run-time scalar."""
    if type(given) is not float and not isinstance(given, Real):
        raise DTypeError(f"{op}: {name} must be a real number, not {given!r}")
    if abs(given) > 3.4e38 and np.isfinite(float(given)):
        raise ArgumentError(f"{op}: {name}={given} doesn't fit in float32; scale an operand too")
    return float(given)


def _host_array(op: str, name: str, given: Any, is_output: bool) -> HostArray:
    if not isinstance(given, np.ndarray | np.generic) or isinstance(given, np.ma.MaskedArray):
        raise DTypeError(
            f"{op}: {name} is a {type(given).__name__}; pass a NumPy array, such as np.asarray({name}, 'float32'), "
            "a kgen.Array or a pyopencl array"
        )
    if is_output and not given.flags.writeable:
        raise ArgumentError(f"{op}: {name} is read-only; pass an array that can be written")
    return host.compact(given if type(given) is np.ndarray else np.asarray(given))


def _describe(op: str, name: str, array: HostArray) -> Tensor:
    try:
        return host.describe(array.dtype, array.shape, array.strides)
    except DTypeError as error:
        raise DTypeError(f"{op}: {name}: {error}") from None


def _sent(stream: Stream, tensor: Tensor, array: HostArray, shares_memory: bool, writable: bool) -> Array:
    span = host.span_of(array, tensor)
    return Array.over_host(stream, tensor, span, writable) if shares_memory else Array.uploaded(stream, tensor, span)


def _frozen(settings: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    """Lists and arrays as tuples, so that they can be part of a key."""

    def freeze(value: Any) -> Any:
        if isinstance(value, dict | set):
            raise DTypeError(f"{value!r} is not a number, a name or a sequence of numbers")
        value = value.tolist() if isinstance(value, np.ndarray) else value
        return tuple(map(freeze, value)) if isinstance(value, list | tuple) else value

    try:
        hash(settings)
    except TypeError:
        return tuple(map(freeze, settings))
    return settings
