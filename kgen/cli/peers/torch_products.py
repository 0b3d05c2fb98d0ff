"""Matmul, inner product, convolution and pooling in PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F

from kgen.cli.peers.torch_calls import Call, Data, Equivalent, Forward, gradients, matching, zeros
from kgen.cli.peers.torch_elements import apply_function


def matmul(op: Any, t: Data) -> Any:
    a, b, bias = t["a"], t["b"], matching(t, "bias", t["a"])
    if bias is not None and a.ndim == b.ndim == 2:
        out = torch.addmm(bias, a, b)
    else:
        out = a @ b if bias is None else (a @ b).add_(bias)
    return _activated(op, out.add_(t["out"], alpha=t["beta"]) if op.beta else out)


def inner_product(op: Any, t: Data) -> Any:
    return _activated(op, F.linear(t["x"].flatten(1), t["w"].flatten(1), matching(t, "bias", t["x"])))


def conv(op: Any, t: Data) -> Any:
    window, (x, padding) = op.sliding, _padded(op, t["x"], 0)
    function = getattr(F, f"conv{len(window.size)}d")
    out = function(x, t["w"], matching(t, "bias", x), window.stride, padding, window.dilation, op.groups)
    return _activated(op, out)


def weights_backward(forward: Forward) -> Equivalent:
    def equivalent(op: Any, t: Data) -> Call:
        parameters = {name[1:]: zeros(tensor.shape, like=t["x"]) for name, tensor in op.outputs.items()}
        return gradients(forward, op, t | parameters, list(parameters), t["dy"])

    return equivalent


def max_pool(op: Any, t: Data) -> Any:
    window, (x, padding) = op.sliding, _padded(op, t["x"], -torch.inf)
    return getattr(F, f"max_pool{len(window.size)}d")(x, window.size, window.stride, padding)


def avg_pool(op: Any, t: Data) -> Any:
    window, (x, padding) = op.sliding, _padded(op, t["x"], 0)
    if x is not t["x"] and not op.count_include_pad:
        raise RuntimeError("it can't leave uneven padding out of the count")
    if window.size == x.shape[2:] and not any(padding):
        return getattr(F, f"adaptive_avg_pool{len(window.size)}d")(x, 1)
    function = getattr(F, f"avg_pool{len(window.size)}d")
    return function(x, window.size, window.stride, padding, count_include_pad=op.count_include_pad)


def _activated(op: Any, x: torch.Tensor) -> Any:
    name = getattr(op, "activation", "identity")
    return x if name == "identity" else apply_function(name, x)


def _padded(op: Any, x: torch.Tensor, fill: float) -> tuple[torch.Tensor, list[int]]:
    """PyTorch pads both ends alike, and a pool by at most half its window. Any other padding takes a pass."""
    window = op.sliding
    limits = [size // 2 if "pool" in op.name else torch.inf for size in window.size]
    if all(0 <= begin == end <= limit for (begin, end), limit in zip(window.padding, limits, strict=True)):
        return x, [begin for begin, _ in window.padding]
    return F.pad(x, [side for pair in window.padding[::-1] for side in pair], value=fill), [0] * len(window.size)


def attention(op: Any, t: Data) -> Any:
    settings = {"is_causal": op.causal, "scale": t["scale"], "enable_gqa": op.query.shape[1] != op.key.shape[1]}
    return F.scaled_dot_product_attention(t["query"], t["key"], t["value"], t.get("mask"), **settings)
