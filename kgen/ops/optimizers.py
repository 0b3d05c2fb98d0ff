"""Optimiser steps, which update a parameter and its state in place, as PyTorch's do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kgen.errors import ArgumentError
from kgen.ir.dtype import DType
from kgen.ir.interpret import HostArray
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Point, Stage
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Scalar, Value, apply, where
from kgen.ops.checks import FLOATS, require_dtype
from kgen.ops.elements import each_element
from kgen.ops.rows import like


def _scalar(name: str) -> Value:
    return Scalar(DType.F32, name)


@dataclass(frozen=True, kw_only=True)
class _Step(Op):
    grad: Tensor
    param: Tensor = RESULT

    def _with_state(self, *names: str) -> dict[str, Tensor]:
        require_dtype(self.name, FLOATS, self.grad)
        return {"param": like(self.grad), **dict.fromkeys(names, replace(like(self.grad), dtype=DType.F32))}

    def _penalised(self, at: Point) -> Value:
        """The gradient with the L2 penalty's. Without a penalty, an infinite parameter must not make it NaN."""
        grad, decay = self.grad.load(*at), _scalar("decay")
        return where(decay, grad + decay * self.param.load(*at), grad)


@dataclass(frozen=True, kw_only=True)
class Sgd(_Step):
    """g = grad + decay * param; velocity = friction * velocity + g; param -= lr * velocity

    Nesterov's step is lr * (g + friction * velocity), and without momentum it is lr * g.
    """

    name = "sgd"
    velocity: Tensor = RESULT
    momentum: bool = False
    nesterov: bool = False

    def results(self) -> dict[str, Tensor]:
        if self.nesterov and not self.momentum:
            raise ArgumentError("sgd: nesterov needs momentum, and a velocity array")
        return self._with_state(*["velocity"] * self.momentum)

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point) -> list[Store]:
            direction, stores = self._penalised(at), []
            if self.momentum:
                velocity = _scalar("friction") * self.velocity.load(*at) + direction
                stores.append(self.velocity.store(*at, value=velocity))
                direction = direction + _scalar("friction") * velocity if self.nesterov else velocity
            return [self.param.store(*at, value=self.param.load(*at) - _scalar("lr") * direction), *stores]

        return {"direct": [each_element(self.param, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        grad = data["grad"] + data["decay"] * data["param"]
        velocity = data["friction"] * data.get("velocity", 0) + grad
        direction = grad + data["friction"] * velocity if self.nesterov else velocity
        return {"param": data["param"] - data["lr"] * direction, "velocity": velocity}

    def example_scalars(self) -> dict[str, float]:
        return {"lr": 0.25, "friction": 0.75, "decay": 0.125}

    @property
    def is_exact(self) -> bool:
        return True


def adam_scalars(
    step: int, lr: float, betas: Sequence[float], eps: float, decay: float, decoupled_decay: float
) -> dict[str, float]:
    """Whatever would cancel in float32 is worked out here, in float64."""
    return {
        "mean_rate": 1 - betas[0],
        "square_rate": 1 - betas[1],
        "lr": lr / (1 - betas[0] ** step),
        "correction": (1 - betas[1] ** step) ** -0.5,
        "eps": eps,
        "decay": decay,
        "shrink": 1 - lr * decoupled_decay,
    }


@dataclass(frozen=True, kw_only=True)
class Adam(_Step):
    """g = grad + decay * param; mean and square move towards g and g * g at their rates;
    param = shrink * param - lr * mean / (correction * sqrt(square) + eps)
    """

    name = "adam"
    mean: Tensor = RESULT
    square: Tensor = RESULT

    def results(self) -> dict[str, Tensor]:
        return self._with_state("mean", "square")

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        def formula(at: Point) -> list[Store]:
            grad, mean, square = self._penalised(at), self.mean.load(*at), self.square.load(*at)
            mean += _scalar("mean_rate") * (grad - mean)
            square = (1 - _scalar("square_rate")) * square + _scalar("square_rate") * grad * grad
            change = _scalar("lr") * mean / (_scalar("correction") * apply("sqrt", square) + _scalar("eps"))
            return [
                self.param.store(*at, value=_scalar("shrink") * self.param.load(*at) - change),
                self.mean.store(*at, value=mean),
                self.square.store(*at, value=square),
            ]

        return {"direct": [each_element(self.param, formula)]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        grad = data["grad"] + data["decay"] * data["param"]
        mean = (1 - data["mean_rate"]) * data["mean"] + data["mean_rate"] * grad
        square = (1 - data["square_rate"]) * data["square"] + data["square_rate"] * grad**2
        change = data["lr"] * mean / (data["correction"] * np.sqrt(square) + data["eps"])
        return {"param": data["shrink"] * data["param"] - change, "mean": mean, "square": square}

    def example_scalars(self) -> dict[str, float]:
        return adam_scalars(3, 0.25, (0.75, 0.875), 0.0625, 0.125, 0.5)

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        return np.abs(noise) if name == "square" else noise
