"""`kgen.torch.train_step`: the loss, its gradients and the optimiser's update, all on the device."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch.fx import GraphModule

from kgen.errors import ArgumentError
from kgen.runtime.array import Array
from kgen.torch.compiler import compile_graph, read_options
from kgen.torch.interrupts import uninterrupted
from kgen.torch.mirrors import residents
from kgen.torch.optimizers import Updater, require_supported
from kgen.torch.table import example_of, fits_device, outputs_of

_OPTIONS = ("device", "precision")
_gradients: ContextVar[dict[int, Array]] = ContextVar("gradients")


def train_step(loss: Callable[..., Any], optimizer: torch.optim.Optimizer, **options: Any) -> Callable[..., Any]:
    """A function that calls `loss`, steps `optimizer` along the gradient of its result, and returns that result.

    Weights, buffers and the optimiser's state stay on the device. Each comes back when PyTorch next uses it.
    """
    require_supported(optimizer)
    update = Updater(optimizer, read_options(options, _OPTIONS).stream)
    compiled = torch.compile(loss, backend=_backend, fullgraph=True, options=options or None)

    def step(*args: Any, **kwargs: Any) -> Any:
        require_supported(optimizer)
        token = _gradients.set(found := dict[int, Array]())
        try:
            residents.unwatch()
            with torch.enable_grad():
                result = compiled(*args, **kwargs)
            if not found:
                raise ArgumentError("train_step: the loss was not compiled; call it outside code that disables Dynamo")
            with uninterrupted():
                update(found)
                residents.watch()
            return result
        except BaseException:
            residents.watch()
            raise
        finally:
            _gradients.reset(token)

    return step


def sync() -> None:
    """Bring back every tensor that a training step keeps on a device. Using one brings it back anyway."""
    residents.release_all()


def _needs_gradient(node: Any) -> bool:
    return bool(getattr(example_of(node), "requires_grad", False))


def _backend(module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None) -> Any:
    """Compile the graph with the gradients of its loss as further outputs."""
    graph, end = module.graph, module.graph.output_node()
    outputs = outputs_of(graph)
    losses = list(filter(_needs_gradient, outputs))
    if len(losses) != 1 or example_of(losses[0]).numel() != 1:
        raise ArgumentError(
            "train_step: exactly one result must require a gradient, and be one number; detach() any others"
        )
    inputs = graph.find_nodes(op="placeholder")
    places = [place for place, node in enumerate(inputs) if _needs_gradient(node)]
    weights = [inputs[place] for place in places]
    if not all(fits_device(example_of(node)) for node in weights):
        raise ArgumentError("train_step: parameters must be float32, float16 or bfloat16 tensors on the CPU")
    with graph.inserting_before(end):
        found = graph.call_function(_loss_and_gradients, (losses[0], weights))
        loss, *gradients = (graph.call_method("__getitem__", (found, place)) for place in range(len(weights) + 1))
    end.args = ((*(loss if node is losses[0] else node for node in outputs), *gradients),)
    compiled = compile_graph(module, examples, read_options(options or {}, _OPTIONS, True), range(-len(weights), 0))

    def run(*arguments: Any) -> Any:
        parameters = [arguments[place] for place in places]
        if any(not p.is_leaf or p._backward_hooks or p._post_accumulate_grad_hooks for p in parameters):
            raise ArgumentError(
                "train_step: an input that requires a gradient has hooks, or was computed outside the loss; "
                "move that work into the loss"
            )
        results = compiled(*arguments)
        for parameter, gradient in zip(parameters, results[len(outputs) :], strict=True):
            if gradient is not None:
                _gradients.get()[id(parameter)] = gradient.array
        return results[: len(outputs)]

    return run


def _loss_and_gradients(loss: torch.Tensor, weights: Sequence[torch.Tensor]) -> tuple[Any, ...]:
    return loss.detach(), *torch.autograd.grad(loss, weights, allow_unused=True)
