"""The ops that work element by element or through indices, and the optimisers, in PyTorch."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from kgen.cli.peers.torch_calls import Call, Data, Equivalent, Forward, gradients

# Every other function has the same name in torch or torch.nn.functional.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "identity": torch.clone,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "power": torch.pow,
    "equal": torch.eq,
    "swiglu": lambda a, b: F.silu(a) * b,
}


def apply_function(name: str, *operands: Any) -> Any:
    return (_FUNCTIONS.get(name) or getattr(torch, name, None) or getattr(F, name))(*operands)


def unary(op: Any, t: Data) -> Any:
    return apply_function(op.function, t["x"])


def binary(op: Any, t: Data) -> Any:
    """A number goes in as a tensor on the host, which every function takes and no kernel has to read."""
    return apply_function(op.function, torch.as_tensor(t["a"]), torch.as_tensor(t["b"]))


def join(op: Any, t: Data) -> Any:
    return torch.cat([t["a"], t["b"]], op.axis)


def where(op: Any, t: Data) -> Any:
    return torch.where(t["condition"], t["a"], t["b"])


def operands_backward(forward: Forward) -> Equivalent:
    return lambda op, t: gradients(forward, op, t, [name[1:] for name in op.outputs], t["dy"])


def dropout(op: Any, t: Data) -> Any:
    return F.dropout(t["x"], 1 - 1 / t["scale"])


def uniform(op: Any, t: Data) -> Any:
    return torch.rand(op.shape, device=t["seed"].device)


def arange(op: Any, t: Data) -> Any:
    return torch.arange(t["start"], t["start"] + op.shape[0] * t["spacing"], t["spacing"], device=t["device"])


def reorder(op: Any, t: Data) -> Call:
    x, out = t["x"], op.out
    if out.layout.strides is None or op.x.layout.strides is None:
        raise RuntimeError("it has no blocked layouts")
    if op.x.dtype.is_float and not out.dtype.is_float:
        raise RuntimeError("it doesn't round or saturate")
    strides = [abs(stride) for stride in out.layout.strides]
    result = torch.empty_strided(out.shape, strides, dtype=getattr(torch, out.dtype.value), device=x.device)
    return lambda: {"out": result.copy_(x)}


def gather(op: Any, t: Data) -> Any:
    return torch.gather(t["x"], op.axis, t["index"].long())


def scatter(op: Any, t: Data) -> Any:
    return t["x"].scatter_(op.axis, t["index"].long(), t["source"])


def scatter_add(op: Any, t: Data) -> Any:
    return torch.scatter_add(t["x"], op.axis, t["index"].long(), t["source"])


def embedding(op: Any, t: Data) -> Any:
    return F.embedding(t["index"], t["table"], getattr(op, "padding_index", None))


def sgd(op: Any, t: Data) -> Call:
    param, velocity = t["param"], [t["velocity"].to(t["param"].dtype)] if op.momentum else []
    rates = {"lr": t["lr"], "momentum": t["friction"] * op.momentum, "weight_decay": t["decay"], "dampening": 0}
    modes = {"nesterov": op.nesterov, "maximize": False, "is_first_step": False}

    def call() -> Data:
        torch._fused_sgd_([param], [t["grad"]], velocity, **rates, **modes)
        return {"param": param}

    return call


def adam(op: Any, t: Data) -> Call:
    """kgen's scalars have the step number folded in. PyTorch takes one kind of decay, so the other is set-up."""
    param, beta1, beta2 = t["param"], 1 - t["mean_rate"], 1 - t["square_rate"]
    step = round(math.log(1 - t["correction"] ** -2, beta2))
    lr, grad = t["lr"] * (1 - beta1**step), t["grad"] + t["decay"] * param
    state = [t["mean"].to(param.dtype)], [t["square"].to(param.dtype)]
    steps = [torch.tensor(float(step), device=param.device)]
    rates = {"lr": lr, "beta1": beta1, "beta2": beta2, "weight_decay": (1 - t["shrink"]) / lr, "eps": t["eps"]}

    def call() -> Data:
        torch._fused_adamw_([param], [grad], *state, [], steps, **rates, amsgrad=False, maximize=False)
        return {"param": param}

    return call
