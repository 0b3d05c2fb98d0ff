"""Run the IR in NumPy, in float64. This defines what every kernel must compute."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kgen.ir.dtype import DType
from kgen.ir.index import Atom, Call, Index, Lookup, Size, Var, as_index
from kgen.ir.stage import Contraction, Reduction, Stage, Sweep, is_empty
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Apply, Const, FromIndex, Load, Scalar, Slot, Value

HostArray: TypeAlias = NDArray[Any]


def erf(x: HostArray) -> HostArray:
    return np.fromiter(map(math.erf, np.ravel(x).tolist()), np.float64, np.size(x)).reshape(np.shape(x))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "eq", "ne", "xor", "abs")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sqrt", "sin", "cos", "floor")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "where": np.where,
    "pow": np.power,
    "rint": np.rint,
    "erf": erf,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "mul_hi": lambda x, y: x.astype(np.uint64) * y >> np.uint64(32),
}
_INDEX_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "^": operator.xor,
    "min": np.minimum,
    "<0": lambda x: (x < 0) * 1,
}


def evaluate(size: Size, variables: Mapping[str, Any]) -> int:
    """An index's value, given numbers for its variables. Every launch asks, so answers are remembered."""
    return size if isinstance(size, int) else _value(size, *[(name, variables[name]) for name in size.variables])


@lru_cache(maxsize=1 << 14)
def _value(index: Index, *numbers: tuple[str, int]) -> int:
    return int(Interpreter({}, dict(numbers)).index(index))


def offsets(tensor: Tensor) -> HostArray:
    """For each element, its position in a flat array that covers the tensor's span."""
    layout = tensor.layout
    total = np.full((), -int(layout.bounds[0]), np.int64)
    for extent, digits in zip(layout.shape, layout.digits, strict=True):
        along = np.zeros(1, np.int64)
        for digit in digits:
            along = np.add.outer(along, np.arange(int(digit.extent)) * int(digit.stride)).ravel()
        total = np.add.outer(total, along[: int(extent)])
    return total


def run(stage: Stage, memory: dict[str, HostArray], scalars: Mapping[str, float]) -> None:
    """Apply a stage to `memory`, which holds each tensor's span as a flat array of its dtype."""
    if is_empty(stage):
        return
    sweep = stage.as_sweep() if isinstance(stage, Contraction) else stage
    shape = tuple(int(axis.extent) for axis in sweep.axes + sweep.row)
    grid = dict(zip((axis.name for axis in sweep.axes + sweep.row), np.indices(shape, sparse=True), strict=True))
    interpreter = Interpreter(memory, {**scalars, **grid})
    with np.errstate(all="ignore"):
        for reduction in sweep.reductions:
            interpreter.known.update(_fold(sweep, reduction, interpreter, shape))
        # Every store's operands are read before any store lands.
        for write in [interpreter.prepare(store, shape, len(sweep.axes)) for store in sweep.stores]:
            write()


def _fold(sweep: Sweep, reduction: Reduction, interpreter: Interpreter, shape: tuple[int, ...]) -> dict[Value, Any]:
    points, row = shape[: len(sweep.axes)], shape[len(sweep.axes) :]
    items = [np.broadcast_to(interpreter.value(i), shape).reshape(*points, math.prod(row)) for i in reduction.items]
    state = [np.full(points, interpreter.value(start)) for start in reduction.identity]
    for position in range(math.prod(row)):
        step = Interpreter(interpreter.memory, interpreter.variables)
        step.known.update(zip(reduction.state, state, strict=True))
        step.known.update(zip(reduction.incoming, (item[..., position] for item in items), strict=True))
        state = [step.value(combined) for combined in reduction.combine]
    return {slot: np.reshape(s, points + (1,) * len(row)) for slot, s in zip(reduction.state, state, strict=True)}


class Interpreter:
    def __init__(self, memory: dict[str, HostArray], variables: Mapping[str, Any]) -> None:
        self.memory, self.variables = memory, variables
        self.known: dict[Value, Any] = {}

    def index(self, index: Index) -> Any:
        terms = (reduce(operator.mul, map(self._atom, monomial), factor) for monomial, factor in index.terms)
        return sum(terms, index.constant)

    def value(self, value: Value) -> Any:
        if value not in self.known:
            self.known[value] = np.asarray(self._compute(value)).astype(_wide(value.dtype))
        return self.known[value]

    def prepare(self, store: Store, shape: tuple[int, ...], point_axes: int) -> Callable[[], None]:
        tensor, data, guard = store.tensor, self.value(store.value), self.index(store.guard)
        if store.summed:
            data, guard = np.broadcast_to(np.where(guard, data, 0), shape).sum(tuple(range(point_axes))), 1
        at, data, guard = np.broadcast_arrays(self.index(store.offset), data, guard)
        at, data = at[guard != 0] - int(tensor.layout.bounds[0]), data[guard != 0]
        flat, narrowed = self.memory[tensor.name], _convert(data, tensor.dtype)
        return (lambda: np.add.at(flat, at, narrowed)) if store.atomic else (lambda: flat.put(at, narrowed))

    def _atom(self, atom: Atom) -> Any:
        if isinstance(atom, Var):
            return self.variables[atom.name]
        if isinstance(atom, Call):
            return _INDEX_FUNCTIONS[atom.function](*map(self.index, atom.arguments))
        assert isinstance(atom, Lookup) and isinstance(atom.value, Value)
        return np.clip(self.value(atom.value).astype(np.int64), 0, self.index(atom.extent) - 1)

    def _compute(self, value: Value) -> Any:
        match value:
            case Const(number=number):
                return number
            case Scalar(name=name):
                return self.variables[name]
            case FromIndex(index=index):
                return self.index(as_index(index))
            case Load(tensor=tensor):
                at, guard = np.broadcast_arrays(self.index(value.offset), self.index(value.guard))
                data = np.full(at.shape, value.fill.number, _wide(value.dtype))
                origin = -int(tensor.layout.bounds[0]) * tensor.dtype.size // value.stored.size
                data[guard != 0] = self.memory[tensor.name].view(value.stored.numpy)[at[guard != 0] + origin]
                return data
            case Apply(function="cast", arguments=(source,)):
                return _convert(self.value(source), value.dtype) if source.dtype.is_float else self.value(source)
            case Apply(function="bitcast", arguments=(source,)):
                return self.value(source).astype(source.dtype.numpy).view(value.dtype.numpy)
            case Apply():
                return FUNCTIONS[value.function](*map(self.value, value.arguments))
        assert isinstance(value, Slot)
        raise KeyError(f"{value.name} is read before its reduction")


def _wide(dtype: DType) -> np.dtype[Any]:
    return np.dtype(np.float64) if dtype.is_float else dtype.numpy


def _convert(data: HostArray, dtype: DType) -> HostArray:
    if dtype.numpy.kind in "iu":
        limits = np.iinfo(dtype.numpy)
        data = np.clip(np.nan_to_num(data), limits.min, limits.max)
    return np.asarray(data).astype(dtype.numpy)
