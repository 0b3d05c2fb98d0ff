"""Optimiser steps, in place. Hyper-parameters are kernel arguments, so a schedule costs no builds."""

from collections.abc import Sequence
from typing import Any, Unpack

from kgen.api.dispatch import Options, call, number_within, whole_number
from kgen.api.flags import flag
from kgen.errors import ArgumentError
from kgen.ops.optimizers import Adam, Sgd, adam_scalars

__all__ = ["adam_update", "sgd_update"]


def sgd_update(
    param: Any,
    grad: Any,
    velocity: Any = None,
    *,
    lr: float,
    momentum: float = 0.0,
    weight_decay: float = 0.0,
    nesterov: bool = False,
    **options: Unpack[Options],
) -> Any:
    """One step of `torch.optim.SGD` on `param`, which is returned. Momentum needs `velocity`, at first zeros."""
    scalars = {
        "lr": number_within("sgd", "lr", lr, 0),
        "friction": number_within("sgd", "momentum", momentum, 0),
        "decay": number_within("sgd", "weight_decay", weight_decay, 0),
    }
    if momentum and velocity is None:
        raise ArgumentError(f"sgd: momentum={momentum} needs a velocity array; start it as zeros of param's shape")
    attributes = {"momentum": velocity is not None, "nesterov": flag("sgd", "nesterov", nesterov)}
    return call(Sgd, {"grad": grad}, {"param": param, "velocity": velocity}, attributes, scalars, options)[0]


def adam_update(
    param: Any,
    grad: Any,
    mean: Any,
    square: Any,
    *,
    step: int,
    lr: float = 1e-3,
    betas: Sequence[float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    decoupled: bool = False,
    **options: Unpack[Options],
) -> Any:
    """One step of `torch.optim.Adam`, or of `AdamW` if `decoupled`, on `param`, which is returned.

    `mean` and `square` are the running means of the gradient and its square, at first zeros. `step` counts from 1.
    """
    rates = [number_within("adam", "betas", beta, 0, 1) for beta in betas] if isinstance(betas, Sequence) else []
    if len(rates) != 2 or 1 in rates:
        raise ArgumentError(f"adam: betas={betas!r} must be two numbers below 1, such as (0.9, 0.999)")
    decay = number_within("adam", "weight_decay", weight_decay, 0)
    scalars = adam_scalars(
        whole_number("adam", "step", step, 1, 2**63),
        number_within("adam", "lr", lr, 0),
        rates,
        number_within("adam", "eps", eps, 0),
        *((0.0, decay) if flag("adam", "decoupled", decoupled) else (decay, 0.0)),
    )
    return call(Adam, {"grad": grad}, {"param": param, "mean": mean, "square": square}, {}, scalars, options)[0]
