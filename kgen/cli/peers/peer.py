"""What a peer gets, and what it gives back."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from kgen.autotune.measure import Timer
from kgen.errors import ArgumentError
from kgen.ir.interpret import HostArray
from kgen.ir.op import Op
from kgen.runtime import host
from kgen.verify.cases import Case, span
from kgen.verify.trial import make_cases


@dataclass(frozen=True)
class Sample:
    """A problem's test cases, the inputs that every contender is timed on, and their float64 results."""

    op: Op
    cases: list[Case]
    inputs: dict[str, HostArray]
    reference: dict[str, HostArray]

    @staticmethod
    def of(op: Op) -> "Sample":
        if op.runtime_extents:
            raise ArgumentError(f"'{op}' has a run-time extent, but a timing is for one size; write a number there")
        cases = make_cases(op)
        inputs = {name: host.elements(span(cases[-1].memory[name], t), t) for name, t in op.inputs.items()}
        wide = {
            name: a.astype(np.float64 if op.tensors[name].dtype.is_float else a.dtype) for name, a in inputs.items()
        }
        with np.errstate(all="ignore"):
            return Sample(op, cases, inputs, op.reference({**wide, **op.example_scalars()}))

    def relative_error(self, results: Mapping[str, HostArray]) -> float | None:
        """That of the worst floating-point output among `results`, if there is one."""
        errors = []
        for name, got in results.items():
            if name in self.op.outputs and self.op.outputs[name].dtype.is_float:
                wanted = np.asarray(self.reference[name], np.float64)
                difference = got.astype(np.float64).reshape(wanted.shape) - wanted
                errors.append(_norm(difference) / (_norm(wanted) or 1))
        return float(np.max(errors)) if errors else None


def _norm(array: HostArray) -> float:
    """Without BLAS, whose threads would still be spinning when the timing starts."""
    return float(np.sqrt(np.square(array).sum()))


@dataclass(frozen=True)
class Contender:
    timer: Timer
    error: float | None
    variant: str = "as given"
    spin_seconds: float = 0  # how long its threads keep the cores busy after a call


class Peer(Protocol):
    """It is made from a stream, and raises an ArgumentError if it can't use that stream's device."""

    version: str

    def contenders(self, sample: Sample) -> Iterator[Contender]:
        """Each way in which the library computes the problem: none if it has no equivalent."""


def wall_timer(call: Callable[[], Any], finish: Callable[[], Any] = lambda: None) -> Timer:
    def timer(runs: int) -> float:
        finish()
        start = time.perf_counter()
        for _ in range(runs):
            call()
        finish()
        return (time.perf_counter() - start) / runs

    return timer


def folded(sample: Sample) -> dict[str, Any]:
    """The inputs and scalars, with a matmul's alpha already in `a`, so that no peer spends a pass on it."""
    data: dict[str, Any] = {**sample.op.example_scalars(), **sample.inputs}
    if sample.op.name == "matmul" and sample.op.dtype.is_float:
        data["a"] = (data["a"] * data.pop("alpha")).astype(data["a"].dtype)
    return data


def is_bare_float32(op: Op) -> bool:
    """Whether a matmul or convolution is nothing but the product, as BLAS libraries offer it."""
    is_float32 = all(tensor.dtype.numpy == np.float32 and tensor.size != 0 for tensor in op.tensors.values())
    return is_float32 and len(op.inputs) == 2 and getattr(op, "activation", "identity") == "identity"
