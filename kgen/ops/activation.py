"""Activations, each as an IR expression and as a float64 reference. NaN passes through all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt

import numpy as np

from kgen.errors import ArgumentError, unknown
from kgen.ir.interpret import HostArray, erf
from kgen.ir.value import Value, apply, where


@dataclass(frozen=True)
class Activation:
    formula: Callable[[Value], Value]
    reference: Callable[[HostArray], HostArray]
    is_exact: bool = False


def _logistic(x: HostArray) -> HostArray:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


ACTIVATIONS = {
    "identity": Activation(lambda x: x, lambda x: x, is_exact=True),
    "relu": Activation(lambda x: where(x < 0, 0, x), lambda x: np.maximum(x, 0), is_exact=True),
    "relu6": Activation(lambda x: where(x < 0, 0, where(x > 6, 6, x)), lambda x: np.clip(x, 0, 6), is_exact=True),
    "tanh": Activation(lambda x: apply("tanh", x), np.tanh),
    "sigmoid": Activation(lambda x: 1 / (1 + apply("exp", -x)), _logistic),
    "gelu": Activation(lambda x: 0.5 * x * (1 + apply("erf", x * sqrt(0.5))), lambda x: x * (1 + erf(x / sqrt(2))) / 2),
    "silu": Activation(lambda x: x / (1 + apply("exp", -x)), lambda x: x * _logistic(x)),
}


def activation_name(op: str, given: object) -> str:
    name = "identity" if given is None else str(given).lower()
    if name == "none":
        return "identity"
    if name not in ACTIVATIONS:
        raise ArgumentError(f"{op}: {unknown('activation', given, ACTIVATIONS)}")
    return name
