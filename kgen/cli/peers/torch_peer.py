"""PyTorch: eager on the CPU, and cuBLAS, cuDNN and its own kernels replayed from a CUDA graph on an NVIDIA GPU."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from kgen.autotune.measure import Timer, batch_size
from kgen.cli.peers.peer import Contender, Sample, folded, wall_timer
from kgen.cli.peers.torch_calls import CHANNELS_LAST
from kgen.cli.peers.torch_ops import equivalent
from kgen.errors import ArgumentError
from kgen.ir.dtype import DType
from kgen.ir.interpret import HostArray
from kgen.runtime.stream import Stream

_SPIN_SECONDS = 0.02  # OpenMP's threads spin for a while before they sleep
_GRAPH_SECONDS = 0.001  # long beside the cost of launching a graph
_WARM_UPS = 3


class Torch:
    def __init__(self, stream: Stream) -> None:
        device = stream.device
        self._is_cuda, self.version = not device.is_cpu, f"PyTorch {torch.__version__}"
        if self._is_cuda:
            if "nvidia" not in device.platform.lower() or not torch.cuda.is_available():
                raise ArgumentError(f"{self.version} has no CUDA backend for {device}")
            numbers = range(torch.cuda.device_count())
            torch.cuda.set_device(next((n for n in numbers if torch.cuda.get_device_name(n) == device.name), 0))
            torch.backends.cudnn.benchmark = True
            # The default stream can't be captured, and autograd runs a backward pass on its forward pass's stream.
            torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]

    def contenders(self, sample: Sample) -> Iterator[Contender]:
        op = sample.op
        if self._is_cuda:
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = op.precision == "tf32"
        if function := equivalent(op):
            for variant, data in _variants(sample, "cuda" if self._is_cuda else "cpu").items():
                call = function(op, data)
                error = sample.relative_error({name: _to_numpy(result) for name, result in call().items()})
                if self._is_cuda:
                    yield Contender(_graph_timer(call), error, variant)
                else:
                    yield Contender(wall_timer(call), error, variant, _SPIN_SECONDS)


def _variants(sample: Sample, device: str) -> dict[str, dict[str, Any]]:
    """A convolution gets both layouts for free, and the faster one counts."""
    data = {name: _to_torch(v, device) if name in sample.inputs else v for name, v in folded(sample).items()}
    data["device"] = device  # for an op without inputs
    images = {name: v for name, v in data.items() if isinstance(v, torch.Tensor) and v.ndim in CHANNELS_LAST}
    if not (sample.op.name.startswith("conv") and images):
        return {"as given": data}
    plain = {name: v.clone(memory_format=torch.contiguous_format) for name, v in images.items()}
    last = {name: v.clone(memory_format=CHANNELS_LAST[v.ndim]) for name, v in images.items()}
    return {"channels first": data | plain, "channels last": data | last}


def _to_torch(array: HostArray, device: str) -> torch.Tensor:
    """A copy with its axes in the same order in memory."""
    if array.dtype == DType.BF16.numpy:
        return _to_torch(array.astype(np.float32), device).bfloat16()
    return torch.from_numpy(np.array(array, order="K")).to(device, copy=True)


def _to_numpy(tensor: torch.Tensor) -> HostArray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()


def _graph_timer(call: Callable[[], Any]) -> Timer:
    """Seconds per call, with several calls in each graph so that no launch gap counts."""
    eager = wall_timer(call, torch.cuda.synchronize)
    eager(_WARM_UPS)  # libraries choose algorithms and set up workspaces, which a capture doesn't allow
    calls = batch_size(eager(_WARM_UPS), _GRAPH_SECONDS)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="relaxed"):
        for _ in range(calls):
            call()
    # The timer holds on to `call`, because the graph reads the tensors that it owns.
    return partial(_replay, wall_timer(graph.replay, torch.cuda.synchronize), calls, call)


def _replay(replays: Timer, calls: int, _owner: object, runs: int) -> float:
    return replays(math.ceil(runs / calls)) / calls
