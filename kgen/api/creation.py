"""Arrays that are made on the device."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Unpack

from kgen.api.dispatch import Options, call, number, whole_number
from kgen.ops.arange import Arange
from kgen.ops.uniform import Uniform
from kgen.runtime.array import Array
from kgen.runtime.stream import choose_stream

__all__ = ["arange", "uniform"]


def arange(count: int, *, start: float = 0, step: float = 1, out: Any = None, **options: Unpack[Options]) -> Any:
    """A `kgen.Array` of `start + step * i` for `i` below `count`: int64 if both are integers, else float32."""
    integer = isinstance(start, Integral) and isinstance(step, Integral)
    start, step = (
        whole_number("arange", name, given, -(2**63), 2**63 - 1) if integer else number("arange", name, given)
        for name, given in (("start", start), ("step", step))
    )
    attributes = {"shape": (whole_number("arange", "count", count, 0, 2**48),), "integer": integer}
    if out is None:
        stream = choose_stream(options.get("device"), options.get("queue"))
        out = Array.empty(stream, Arange(**attributes).out)  # type: ignore[arg-type]
    return call(Arange, {}, {"out": out}, attributes, {"start": start, "spacing": step}, options)[0]


def uniform(seed: Any, shape: Sequence[int], *, out: Any = None, **options: Unpack[Options]) -> Any:
    """float32 numbers in [0, 1), which depend only on `shape` and on `seed`, an array of four int32."""
    return call(Uniform, {"seed": seed}, {"out": out}, {"shape": shape}, {}, options)[0]
