"""Activations, each as IR expressions and as float64 references. NaN passes through all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi, sqrt

import numpy as np

from kgen.errors import ArgumentError, unknown
from kgen.ir.interpret import HostArray, erf
from kgen.ir.value import Value, apply, where


@dataclass(frozen=True)
class Function:
    """A function of one element. `gradient` takes dy and x, and `slope` is the reference's derivative."""

    formula: Callable[[Value], Value]
    gradient: Callable[[Value, Value], Value]
    reference: Callable[[HostArray], HostArray]
    slope: Callable[[HostArray], HostArray]
    is_exact: bool = False  # it takes integers to integers
    needs_positive: bool = False


def sigmoid(x: Value) -> Value:
    return 1 / (1 + apply("exp", -x))


def logistic(x: HostArray) -> HostArray:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _normal_cdf(x: Value) -> Value:
    return 0.5 * (1 + apply("erf", x * sqrt(0.5)))


ACTIVATIONS = {
    "identity": Function(lambda x: x, lambda dy, x: dy, lambda x: x, np.ones_like, is_exact=True),
    "relu": Function(
        lambda x: where(x < 0, 0, x),
        lambda dy, x: where(x <= 0, 0, dy),
        lambda x: np.maximum(x, 0),
        lambda x: x > 0,
        is_exact=True,
    ),
    "relu6": Function(
        lambda x: where(x < 0, 0, where(x > 6, 6, x)),
        lambda dy, x: where((x > 0) & (x < 6), dy, 0),
        lambda x: np.clip(x, 0, 6),
        lambda x: (x > 0) & (x < 6),
        is_exact=True,
    ),
    "tanh": Function(
        lambda x: apply("tanh", x),
        lambda dy, x: dy * (1 - apply("tanh", x) * apply("tanh", x)),
        np.tanh,
        lambda x: np.cosh(x) ** -2,
    ),
    "sigmoid": Function(
        sigmoid, lambda dy, x: dy * (1 - sigmoid(x)) * sigmoid(x), logistic, lambda x: logistic(x) * logistic(-x)
    ),
    "gelu": Function(
        lambda x: x * _normal_cdf(x),
        lambda dy, x: dy * (_normal_cdf(x) + x * apply("exp", -0.5 * x * x) * (1 / sqrt(2 * pi))),
        lambda x: x * (1 + erf(x / sqrt(2))) / 2,
        lambda x: (1 + erf(x / sqrt(2))) / 2 + x * np.exp(-(x**2) / 2) / sqrt(2 * pi),
    ),
    "silu": Function(
        lambda x: x / (1 + apply("exp", -x)),
        lambda dy, x: dy * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
        lambda x: x * logistic(x),
        lambda x: logistic(x) + x * logistic(x) * logistic(-x),
    ),
}


def activation_name(op: str, given: object) -> str:
    name = "identity" if given is None else str(given).lower()
    if name == "none":
        return "identity"
    if name not in ACTIVATIONS:
        raise ArgumentError(f"{op}: {unknown('activation', given, ACTIVATIONS)}")
    return name
