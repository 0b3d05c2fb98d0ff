"""PyTorch's optimisers as kgen's calls. Their settings and state stay where PyTorch keeps them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch

import kgen
from kgen.errors import ArgumentError
from kgen.runtime.array import Array
from kgen.runtime.stream import Stream
from kgen.torch.mirrors import residents

_UNSUPPORTED = ("dampening", "maximize", "amsgrad", "differentiable")


def require_supported(optimizer: Any) -> None:
    advice = 'use torch.compile(model, backend="kgen") and call the optimiser yourself'
    if type(optimizer) not in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW):
        raise ArgumentError(f"train_step: takes SGD, Adam or AdamW, not {type(optimizer).__name__}; {advice}")
    if used := [name for group in optimizer.param_groups for name in _UNSUPPORTED if group.get(name)]:
        raise ArgumentError(f"train_step: can't follow the optimiser's {used[0]}; {advice}")
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise ArgumentError(f"train_step: can't run the optimiser's step hooks; {advice}")


def _sgd(rows: Sequence[Sequence[Array]], rates: Mapping[str, Any], nesterov: bool) -> None:
    for row in rows:
        kgen.sgd_update(*row, **rates, nesterov=nesterov)


def _adam(rows: Sequence[Sequence[Array]], rates: Mapping[str, Any], decoupled: bool) -> None:
    for row in rows:
        kgen.adam_update(*row, **rates, decoupled=decoupled)


class Updater:
    def __init__(self, optimizer: torch.optim.Optimizer, stream: Stream) -> None:
        self._optimizer, self._stream = optimizer, stream
        self._is_sgd = isinstance(optimizer, torch.optim.SGD)
        self._update = kgen.jit(_sgd if self._is_sgd else _adam, scalars=("rates",), queue=stream.queue)

    def __call__(self, gradients: Mapping[int, Array]) -> None:
        """`gradients` is by the parameter's `id`. As in PyTorch, one that has none is left alone."""
        for group in self._optimizer.param_groups:
            rates: dict[str, Any] = {name: float(group[name]) for name in ("lr", "weight_decay")}
            by_step: dict[int, list[list[Array]]] = defaultdict(list)
            for parameter in group["params"]:
                if id(parameter) in gradients:
                    step, state = self._state(parameter, group)
                    own, *others = (residents.array(tensor, self._stream) for tensor in (parameter, *state))
                    by_step[step].append([own, gradients[id(parameter)], *others])
            for step, rows in by_step.items():
                if self._is_sgd:
                    self._update(rows, {**rates, "momentum": float(group["momentum"])}, bool(group["nesterov"]))
                else:
                    rates |= {"step": step, "betas": tuple(map(float, group["betas"])), "eps": float(group["eps"])}
                    self._update(rows, rates, bool(group["decoupled_weight_decay"]))
        self._optimizer._opt_called = True  # type: ignore[attr-defined]  # schedulers look for it

    def _state(self, parameter: torch.Tensor, group: Mapping[str, Any]) -> tuple[int, list[torch.Tensor]]:
        """Count a step, and give its number and the parameter's running sums."""
        if self._is_sgd and not group["momentum"]:
            return 0, []
        state, names = (
            self._optimizer.state[parameter],
            ["momentum_buffer"] if self._is_sgd else ["exp_avg", "exp_avg_sq"],
        )
        for name in names:
            if state.get(name) is None:
                state[name] = torch.zeros_like(parameter)
        if self._is_sgd:
            return 0, [state[name] for name in names]
        state["step"] = state.get("step", torch.tensor(0.0)) + 1
        return int(state["step"]), [state[name] for name in names]
