"""Test data for an op, with the results that it must give and how close they must be.

A bound on the worst possible rounding error is too loose to catch anything: at K = 200,000 it passes all zeros.
So there are two cases. Sums of small integers must be exact, which catches any missing or repeated term. On
normal noise the error must stay near that of a plain float32 sum, which catches lost precision.
"""

import math
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from kgen.ir.dtype import DType
from kgen.ir.interpret import HostArray
from kgen.ir.op import Op
from kgen.ir.tensor import Tensor
from kgen.runtime import host

GUARD = 1024  # elements before a tensor's span, and at least as many after it
_SENTINEL = 77  # fills an output's guard zones and gaps
_UNIT = 2.0**-24
# A plain float32 sum of K terms is typically off by 0.3 * unit * sqrt(K) of its size; this is 13 times that.
_SUM_ERROR = 4
_TF32_ERROR = 4 * 2.0**-11


@dataclass(frozen=True)
class Expected:
    """An element passes within `absolute + relative * |expected|`."""

    memory: HostArray
    absolute: float
    relative: float


@dataclass(frozen=True)
class Case:
    """Each tensor's memory on entry, guard zones included, and each output's on exit."""

    name: str
    memory: dict[str, HostArray]
    expected: dict[str, Expected]


def lead(tensor: Tensor) -> int:
    """Where the span starts in the memory: the origin is aligned exactly if the tensor says so."""
    return GUARD + int(tensor.layout.bounds[0]) % 16 + (not tensor.aligned)


def span(memory: HostArray, tensor: Tensor) -> HostArray:
    return memory[lead(tensor) : lead(tensor) + int(tensor.layout.span)]


def make_case(op: Op, whole: bool, seed: int = 0) -> Case:
    random = np.random.default_rng([seed, whole])
    memory, data = {}, {}
    for name, tensor in op.tensors.items():
        poison = np.nan if tensor.dtype.is_float else _SENTINEL + 1
        memory[name] = _filled(tensor, _SENTINEL if name in op.outputs else poison)
        if name in op.inputs:
            noise = _noise(random, tensor, whole, op.example_range(name, whole))
            host.place(span(memory[name], tensor), tensor, op.example(name, noise, whole))
            stored = host.elements(span(memory[name], tensor), tensor)  # as rounded to the dtype
            data[name] = stored.astype(np.float64) if tensor.dtype.is_float else stored.copy()
        else:
            host.place(span(memory[name], tensor), tensor, np.asarray(poison))
    with np.errstate(all="ignore"):
        results = op.reference({**data, **op.example_scalars()})
        expected = {name: _expected(op, tensor, results[name], whole) for name, tensor in op.outputs.items()}
    return Case("small integers" if whole else "normal noise", memory, expected)


def _filled(tensor: Tensor, number: float) -> HostArray:
    """Gaps and the padding of a blocked layout hold the number too."""
    return np.full((int(tensor.layout.span) // GUARD + 4) * GUARD, number, tensor.dtype.numpy)


def _noise(random: np.random.Generator, tensor: Tensor, whole: bool, limits: tuple[int, int] | None) -> HostArray:
    shape, dtype = tuple(map(int, tensor.shape)), tensor.dtype
    if dtype is DType.BOOL:
        return np.asarray(random.random(shape) < 0.5)
    if limits is not None:
        return random.integers(*limits, shape, dtype.numpy)
    if whole or not dtype.is_float:
        return random.integers(0 if dtype.numpy.kind == "u" else -2, 3, shape, np.int8)
    return random.standard_normal(shape, np.float32)


def _expected(op: Op, tensor: Tensor, result: HostArray, whole: bool) -> Expected:
    is_exact, result = whole and op.is_exact, np.asarray(result)
    terms = 0 if whole and op.sums_are_exact else op.depth
    error = _SUM_ERROR * _UNIT * math.sqrt(terms + 16) + (_TF32_ERROR if terms and op.precision == "tf32" else 0)
    if tensor.dtype.is_float and not is_exact:
        last_place = float(ml_dtypes.finfo(tensor.dtype.numpy).eps)  # type: ignore[no-untyped-call]
        return Expected(_on_exit(tensor, result), error * op.error_scale(tensor.name, result), error + last_place)
    if tensor.dtype.numpy.kind in "iu" and result.dtype.kind == "f":
        limits = np.iinfo(tensor.dtype.numpy)
        result = np.clip(result, limits.min, limits.max)
        if not is_exact and np.any(result != np.rint(result)):
            # Near a tie either neighbour is right, so compare with the number before it is rounded.
            unrounded = _on_exit(replace(tensor, dtype=DType.F32), result)
            return Expected(unrounded, 0.5 + error * op.error_scale(tensor.name, result), error)
        result = np.rint(result)
    return Expected(_on_exit(tensor, result), 0, 0)


def _on_exit(tensor: Tensor, result: HostArray) -> HostArray:
    memory = _filled(tensor, _SENTINEL)
    if tensor.layout.padded_shape != tensor.shape:
        host.place(span(memory, tensor), replace(tensor, layout=tensor.layout.with_padding), np.asarray(0))
    host.place(span(memory, tensor), tensor, result)
    return memory
