"""CLBlast's float32 matmul and 2-D convolution, on kgen's own queue."""

import ctypes
import math
import os
from collections.abc import Iterator
from ctypes import c_float, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from kgen.cli.peers.peer import Contender, Sample, folded, is_bare_float32, wall_timer
from kgen.ir.interpret import HostArray
from kgen.ir.tensor import Tensor
from kgen.ops.conv import Conv
from kgen.runtime.array import Array
from kgen.runtime.stream import Stream

_ROW_MAJOR, _AS_IS, _TRANSPOSED, _CROSS_CORRELATION = map(c_int, (101, 111, 112, 151))


class CLBlast:
    version = "CLBlast"

    def __init__(self, stream: Stream) -> None:
        self._library = ctypes.CDLL(os.environ.get("KGEN_CLBLAST") or "libclblast.so.1")
        self._stream = stream

    def contenders(self, sample: Sample) -> Iterator[Contender]:
        op = sample.op
        if op.name == "matmul" and is_bare_float32(op):
            yield self._matmul(sample)
        elif op.name == "conv" and isinstance(op, Conv) and is_bare_float32(op) and _is_supported(op):
            yield self._conv(sample, op)

    def _matmul(self, sample: Sample) -> Contender:
        data, out = folded(sample), self._output(sample)
        *batch, m, n = out.shape
        count = math.prod(batch)
        (a_form, a), (b_form, b) = (self._matrices(data[name], batch) for name in "ab")
        a_place, b_place, out_place = (
            [x, 0, x.shape[-1], *([math.prod(x.shape[-2:])] if count > 1 else [])] for x in (a, b, out)
        )
        arguments = [_ROW_MAJOR, a_form, b_form, m, n, data["a"].shape[-1]]
        arguments += [c_float(1), *a_place, *b_place, c_float(0), *out_place]
        if count > 1:
            return self._contender(sample, out, "SgemmStridedBatched", [*arguments, count])
        return self._contender(sample, out, "Sgemm", arguments)

    def _conv(self, sample: Sample, op: Conv) -> Contender:
        x, w, out = self._upload(sample.inputs["x"]), self._upload(sample.inputs["w"]), self._output(sample)
        window = op.sliding
        geometry = [*x.shape[1:], *window.size, *(begin for begin, _ in window.padding), *window.stride]
        arguments = [_CROSS_CORRELATION, *geometry, *window.dilation, len(w), len(x), x, 0, w, 0, out, 0]
        return self._contender(sample, out, "Sconvgemm", arguments)

    def _contender(self, sample: Sample, out: Array, routine: str, arguments: list[Any]) -> Contender:
        function, queue = getattr(self._library, f"CLBlast{routine}"), c_void_p(self._stream.queue.int_ptr)

        def call() -> None:
            if status := function(*map(_c_value, arguments), ctypes.byref(queue), None):
                raise RuntimeError(f"{routine} returned status {status}")

        call()
        self._stream.finish()
        return Contender(wall_timer(call, self._stream.finish), sample.relative_error({"out": out.numpy()}), routine)

    def _matrices(self, values: HostArray, batch: list[int]) -> tuple[c_int, Array]:
        """One matrix per batch item, transposed in memory if the problem's is."""
        stack = np.broadcast_to(values, (*batch, *values.shape[-2:]))
        if 0 < values.strides[-2] < values.strides[-1]:
            return _TRANSPOSED, self._upload(stack.swapaxes(-1, -2))
        return _AS_IS, self._upload(stack)

    def _output(self, sample: Sample) -> Array:
        return self._upload(np.zeros(sample.reference["out"].shape, np.float32))

    def _upload(self, values: HostArray) -> Array:
        return Array.uploaded(self._stream, Tensor.dense(values.shape), np.ascontiguousarray(values).ravel())


def _is_supported(op: Conv) -> bool:
    return op.x.rank == 4 and op.groups == 1 and all(begin == end >= 0 for begin, end in op.sliding.padding)


def _c_value(argument: Any) -> Any:
    if isinstance(argument, Array):
        return c_void_p(argument.buffer.int_ptr)
    return c_size_t(argument) if isinstance(argument, int) else argument
