"""From arrays and attributes to launches. A repeated call is a look-up and the enqueues."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np

from kgen.api.flags import flag
from kgen.api.late import deferrable
from kgen.api.operands import Operands
from kgen.api.prepared import prepared, problem, results_of
from kgen.api.tracing import observers
from kgen.errors import ArgumentError, DTypeError, Error, unknown
from kgen.ir.dtype import DType
from kgen.ir.op import Op
from kgen.ops.broadcasting import Broadcasting
from kgen.ops.indexed import IndexRange
from kgen.ops.reduction import Reduce
from kgen.runtime.device import DeviceChoice
from kgen.runtime.stream import Queue
from kgen.runtime.tracer import tracer
from kgen.schedules.planner import Pins

_FEW_INDICES = 2**17
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity


class Options(TypedDict, total=False):
    """The keywords that every call takes."""

    config: Pins
    device: DeviceChoice
    queue: Queue | None
    precision: str
    deterministic: bool
    check_indices: bool  # the check waits for indices that are on a device; without it a stray one is clamped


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
    An array that the op updates may be among `inputs` or `outputs`.
    """
    try:
        return _call(op_type, inputs, outputs, attributes, scalars, options)
    except Error as error:
        variant, prefix = attributes.get("function") or attributes.get("kind"), f"{op_type.name}: "
        if variant and str(error).startswith(prefix):  # one op serves several calls, and the user knows only the call
            suffix = "_backward" * op_type.name.endswith("_backward")
            error.args = (f"{variant}{suffix}: {str(error).removeprefix(prefix)}",)
        raise


def _call(
    op_type: type[Op],
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    attributes: Mapping[str, Any],
    scalars: Mapping[str, Any],
    options: Options,
) -> list[Any]:
    if strange := options.keys() - Options.__optional_keys__:
        raise DTypeError(f"{op_type.name}: {unknown('keyword', min(strange), Options.__annotations__)}")
    given = {name: array for name, array in (*inputs.items(), *outputs.items()) if array is not None}
    if trace := tracer.get():
        given = {name: trace.stand_in(array) for name, array in given.items()}
    operands = Operands(op_type.name, given, options.get("device"), options.get("queue"))
    if "precision" in options:
        attributes = {**attributes, "precision": options["precision"]}
    if "deterministic" in options:
        attributes = {**attributes, "deterministic": flag(op_type.name, "deterministic", options["deterministic"])}
    checks = "check_indices" not in options or flag(op_type.name, "check_indices", options["check_indices"])
    if trace:
        op = problem(op_type, operands.tensors, attributes)
        results = results_of(op)
        operands.overwritten(results)  # refuses results that share memory
        operands.send(results, op.inputs)
        types = op.number_types if isinstance(op, Broadcasting) else {}
        trace.record(op, operands.arrays, _typed(op, types, scalars), options.get("config"), checks)
        return [operands.arrays.get(name, supplied) for name, supplied in outputs.items()]
    ready = prepared(op_type, operands.tensors, attributes, options.get("config"), operands.stream)
    if extents := ready.extents:
        ready.count_shared_call()
    kernels, results = ready.kernels, ready.results
    executable = kernels.executable

    if ready.number_types:
        scalars = _typed(ready.op, ready.number_types, scalars)
    if checks:
        for name, allowed in ready.index_ranges.items():
            require_in_range(operands, name, allowed)
    if overwritten := operands.overwritten(results):
        executable, in_place = kernels.overwriting(overwritten)
        for name in overwritten:
            (operands.forget if name in in_place else operands.set_aside)(name)
    operands.send(results, ready.op.inputs)
    arguments = {**scalars, **extents} if extents else scalars
    executable.run(operands.stream, operands.arrays, arguments, [operands.arrays[name] for name in results])
    for observe in (*observers,):
        observe(ready.op, operands.arrays, scalars)
    received = {name: operands.receive(name, tensor) for name, tensor in results.items()}
    return [received.get(name, supplied) for name, supplied in outputs.items()]


def _typed(op: Op, types: Mapping[str, DType], scalars: Mapping[str, Any]) -> dict[str, Any]:
    return {**scalars, **{name: _as(dtype, op.name, name, scalars[name]) for name, dtype in types.items()}}


def require_in_range(operands: Operands, name: str, allowed: IndexRange) -> None:
    if not _is_large_and_within(operands, name, allowed.extent):
        allowed.require(operands.op, name, operands.contents(name))


def _is_large_and_within(operands: Operands, name: str, extent: int) -> bool:
    """Many indices are checked where they are, so that only their extremes leave the device."""
    if name not in operands.arrays or operands.arrays[name].size <= _FEW_INDICES:
        return False
    inputs, options = {"x": operands.arrays[name]}, Options(queue=operands.stream.queue)
    low, high = (call(Reduce, inputs, {"out": None}, {"kind": kind}, {}, options)[0] for kind in ("min", "max"))
    return bool(low.numpy() >= 0 and high.numpy() < extent)


def named_outputs(op: str, names: Sequence[str], out: Any) -> dict[str, Any]:
    """`out` is the first result's array, or a tuple with an array or None for each result."""
    if not isinstance(out, tuple):
        return {**dict.fromkeys(names), names[0]: out}
    if len(out) != len(names):
        raise ArgumentError(f"{op}: out has {len(out)} entries; pass one array or None for each of {list(names)}")
    return dict(zip(names, out, strict=True))


@deferrable
def number(op: str, name: str, given: Any) -> float:
    """A run-time scalar."""
    if type(given) is not float and not isinstance(given, Real):
        raise DTypeError(f"{op}: {name} must be a real number, not {given!r}")
    size = abs(given if isinstance(given, int) else float(given))
    if _FLOAT32_OVERFLOW <= size < math.inf:
        raise ArgumentError(f"{op}: {name}={given} doesn't fit in float32; scale an operand too")
    return float(given)


@deferrable
def number_within(op: str, name: str, given: Any, low: float, high: float = math.inf) -> float:
    if not low <= (value := number(op, name, given)) <= high:
        allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ArgumentError(f"{op}: {name}={given} must be {allowed}")
    return value


@deferrable
def whole_number(op: str, name: str, given: Any, low: int, high: int) -> int:
    if not isinstance(given, Integral) or not low <= int(given) <= high:
        raise ArgumentError(f"{op}: {name}={given!r} must be a whole number from {low} to {high}")
    return int(given)


@deferrable
def _as(dtype: DType, op: str, name: str, given: Any) -> float:
    """An operand that is a number, as the nearest value of a type. Floats overflow to infinity."""
    if not dtype.is_float:
        limits = np.iinfo(dtype.numpy)
        return whole_number(op, name, given, limits.min, limits.max)
    if dtype is DType.F32:
        return number(op, name, given)
    with np.errstate(over="ignore"):
        return float(dtype.numpy.type(number(op, name, given)))
