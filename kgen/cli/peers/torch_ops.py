"""Each op's equivalent in PyTorch.

An entry takes the op and its inputs and scalars by name, does any set-up, and returns the call to time.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F

from kgen.ir.op import Op

Data: TypeAlias = dict[str, Any]
Call: TypeAlias = Callable[[], dict[str, torch.Tensor]]
Equivalent: TypeAlias = Callable[[Any, Data], Call]


def _activate(name: str, x: torch.Tensor) -> Any:
    return x if name == "identity" else getattr(F, name)(x)


def _matmul(op: Any, t: Data) -> Call:
    a, b, bias = t["a"], t["b"], t["bias"].to(t["a"].dtype) if op.bias else None

    def call() -> Data:
        if bias is not None and a.ndim == b.ndim == 2:
            out = torch.addmm(bias, a, b)
        else:
            out = a @ b if bias is None else (a @ b).add_(bias)
        return {"out": _activate(op.activation, out.add_(t["out"], alpha=t["beta"]) if op.beta else out)}

    return call


def _conv(op: Any, t: Data) -> Call:
    window, x, bias = op.sliding, t["x"], t["bias"].to(t["x"].dtype) if op.bias else None
    conv = getattr(F, f"conv{len(window.size)}d")
    padding = [max(min(pair), 0) for pair in window.padding]
    rest = [side - shared for pair, shared in zip(window.padding[::-1], padding[::-1], strict=True) for side in pair]

    def call() -> Data:
        out = conv(F.pad(x, rest) if any(rest) else x, t["w"], bias, window.stride, padding, window.dilation, op.groups)
        return {"out": _activate(op.activation, out)}

    return call


EQUIVALENTS: dict[str, Equivalent] = {"matmul": _matmul, "conv": _conv}


def equivalent(op: Op) -> Equivalent | None:
    return EQUIVALENTS.get(op.name)
