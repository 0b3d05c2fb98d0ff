"""Softmax, log-softmax and cross-entropy."""

from typing import Any, Unpack

from kgen.api.dispatch import Options, call
from kgen.ops.cross_entropy import CrossEntropy, CrossEntropyBackward
from kgen.ops.softmax import Softmax, SoftmaxBackward

__all__ = [
    "cross_entropy",
    "cross_entropy_backward",
    "log_softmax",
    "log_softmax_backward",
    "softmax",
    "softmax_backward",
]


def softmax(x: Any, axis: int = -1, *, out: Any = None, **options: Unpack[Options]) -> Any:
    """`exp(x)`, scaled to add up to 1 along `axis`."""
    return call(Softmax, {"x": x}, {"out": out}, {"axis": axis}, {}, options)[0]


def log_softmax(x: Any, axis: int = -1, *, out: Any = None, **options: Unpack[Options]) -> Any:
    """The logarithm of `softmax(x, axis)`, without its underflow."""
    return call(Softmax, {"x": x}, {"out": out}, {"axis": axis, "log": True}, {}, options)[0]


def softmax_backward(dy: Any, y: Any, axis: int = -1, *, out: Any = None, **options: Unpack[Options]) -> Any:
    """The gradient of x, where `y = softmax(x, axis)`."""
    return call(SoftmaxBackward, {"dy": dy, "y": y}, {"dx": out}, {"axis": axis}, {}, options)[0]


def log_softmax_backward(dy: Any, y: Any, axis: int = -1, *, out: Any = None, **options: Unpack[Options]) -> Any:
    """The gradient of x, where `y = log_softmax(x, axis)`."""
    return call(SoftmaxBackward, {"dy": dy, "y": y}, {"dx": out}, {"axis": axis, "log": True}, {}, options)[0]


def cross_entropy(
    logits: Any,
    target: Any,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """The loss of `logits` (batch, classes, ...) against class numbers `target` (batch, ...), as in PyTorch.

    `reduction` is "mean", "sum" or "none". Rows whose target is `ignore_index` don't count.
    """
    attributes = {"reduction": reduction, "ignore_index": ignore_index}
    return call(CrossEntropy, {"logits": logits, "target": target}, {"loss": out}, attributes, {}, options)[0]


def cross_entropy_backward(
    dloss: Any,
    logits: Any,
    target: Any,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """The gradient of `logits`. `dloss` has the loss's shape, and None stands for ones."""
    inputs = {"logits": logits, "target": target, "dloss": dloss}
    attributes = {"reduction": reduction, "ignore_index": ignore_index}
    return call(CrossEntropyBackward, inputs, {"dlogits": out}, attributes, {}, options)[0]
