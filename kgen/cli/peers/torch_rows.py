"""Norms, softmax, cross-entropy and reductions in PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F

from kgen.cli.peers.torch_calls import Call, Data, gradients, matching
from kgen.cli.peers.torch_elements import apply_function


def batch_norm(op: Any, t: Data) -> Call:
    prefix = "running_" if op.running else ""
    mean, variance, scale, shift = _as_float32(t, f"{prefix}mean", f"{prefix}variance", "scale", "shift")

    def call() -> Data:
        out = F.batch_norm(t["x"], mean, variance, scale, shift, not op.mean, t.get("momentum", 0), t["eps"])
        out = out.add_(t["residual"]) if op.residual else out
        return {"out": out if op.activation == "identity" else apply_function(op.activation, out)}

    return call


def batch_norm_backward(op: Any, t: Data) -> Call:
    scale, mean, variance = _as_float32(t, "scale", "mean", "variance")
    scale = torch.ones_like(mean) if scale is None else scale
    statistics = (mean, variance, mean, (variance + t["eps"]).rsqrt())

    def call() -> Data:
        dy = torch.ops.aten.threshold_backward(t["dy"], t["y"], 0) if op.y else t["dy"]
        found = torch.ops.aten.native_batch_norm_backward(
            dy, t["x"], scale, *statistics, op.training, t["eps"], [True] * 3
        )
        return dict(zip(("dx", "dscale", "dshift"), found, strict=True))

    return call


def _as_float32(t: Data, *names: str) -> list[Any]:
    return [t[name].float() if name in t else None for name in names]


def row_norm(op: Any, t: Data) -> Any:
    x = t["x"] + t["residual"] if "residual" in t else t["x"]
    weight, bias = matching(t, "weight", x), matching(t, "bias", x)
    if op.centres:
        return F.layer_norm(x, x.shape[-1:], weight, bias, t["eps"])
    out = F.rms_norm(x, x.shape[-1:], weight, t["eps"])
    return out if bias is None else out + bias


def row_norm_backward(op: Any, t: Data) -> Call:
    ones = t["x"].new_ones(t["x"].shape[-1:])
    parameters = {name[1:]: t.get(name[1:], ones) for name in op.outputs}
    own = gradients(row_norm, op, t | parameters, list(parameters), t["dy"])

    def call() -> Data:
        results = own()
        return results | {"dx": results["dx"].add_(t["dsummed"])} if op.dsummed else results

    return call


def softmax(op: Any, t: Data) -> Any:
    return (F.log_softmax if op.log else F.softmax)(t["x"], _only_axis(op))


def softmax_backward(op: Any, t: Data) -> Any:
    function = torch.ops.aten._log_softmax_backward_data if op.log else torch.ops.aten._softmax_backward_data
    return function(t["dy"], t["y"], _only_axis(op), t["y"].dtype)


def _only_axis(op: Any) -> int:
    if len(op.rows.axes) != 1:
        raise RuntimeError("it takes one axis")
    return int(op.rows.axes[0])


def cross_entropy(op: Any, t: Data) -> Any:
    return F.cross_entropy(t["logits"], t["target"].long(), ignore_index=op.ignore_index, reduction=op.reduction)


def cross_entropy_backward(op: Any, t: Data) -> Call:
    dloss = t["dloss"] if op.dloss else torch.ones_like(cross_entropy(op, t))
    return gradients(cross_entropy, op, t, ["logits"], dloss)


def reduce(op: Any, t: Data) -> Any:
    x, axes = t["x"], op.rows.axes
    if op.kind.startswith("arg"):
        return getattr(x, op.kind)(None if len(axes) == x.ndim else _only_axis(op), op.keepdims)
    return getattr(x, {"max": "amax", "min": "amin"}.get(op.kind, op.kind))(axes, op.keepdims)
