"""The form of a PyTorch equivalent: given the op and its data, it does any set-up and returns the call to time."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

Data: TypeAlias = dict[str, Any]  # tensors and scalars, by the op's names for them
Call: TypeAlias = Callable[[], Data]
Equivalent: TypeAlias = Callable[[Any, Data], Call]
Forward: TypeAlias = Callable[[Any, Data], Any]

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def direct(forward: Forward, output: str = "out") -> Equivalent:
    """For a function that needs no set-up and gives one tensor."""
    return lambda op, t: lambda: {output: forward(op, t)}


def gradients(forward: Forward, op: Any, t: Data, wanted: Sequence[str], dy: Any) -> Call:
    """Autograd's backward pass alone, for the `wanted` inputs. Like kgen's, each gradient is written out."""
    leaves = {name: t[name].detach().requires_grad_() for name in wanted}
    y = forward(op, t | leaves)

    def call() -> Data:
        found = torch.autograd.grad(y, list(leaves.values()), dy, retain_graph=True)
        results = {f"d{name}": d.contiguous() if 0 in d.stride() else d for name, d in zip(leaves, found, strict=True)}
        return {name: t[name].add_(d) for name, d in results.items()} if getattr(op, "accumulate", False) else results

    return call


def backward(forward: Forward, name: str = "x", shape: Callable[[Any], Any] | None = None) -> Equivalent:
    """The gradient of one input, which needs its `shape` if the op doesn't take it."""

    def equivalent(op: Any, t: Data) -> Call:
        absent = {name: zeros(shape(op), like=t["dy"])} if shape and name not in t else {}
        return gradients(forward, op, t | absent, [name], t["dy"])

    return equivalent


def zeros(shape: Sequence[int], like: torch.Tensor) -> torch.Tensor:
    """They are channels-last if `like` is."""
    blank = like.new_zeros(tuple(shape))
    is_last = blank.ndim == like.ndim in CHANNELS_LAST and not like.is_contiguous()
    return blank.contiguous(memory_format=CHANNELS_LAST[blank.ndim]) if is_last else blank


def matching(t: Data, name: str, model: torch.Tensor) -> Any:
    """An optional tensor in the model's dtype, since PyTorch mixes fewer types than kgen does."""
    return t[name].to(model.dtype) if name in t else None
