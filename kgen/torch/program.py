"""A graph of PyTorch's ops, ready to run on tensors."""

import operator
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from kgen.runtime.array import Array
from kgen.runtime.stream import Stream
from kgen.torch.library import Settings
from kgen.torch.mirrors import frozen, residents
from kgen.torch.placement import Placement
from kgen.torch.segment import Segment
from kgen.torch.table import value_of
from kgen.torch.transfer import OnDevice, upload

_WRITE = torch.ops.aten.copy_.default  # to an input, which is on the host


class FallbackWarning(UserWarning):
    """Some ops run in PyTorch. The results are right, but their tensors cross to the host and back."""


@dataclass(frozen=True)
class Options:
    stream: Stream
    precision: str
    freeze: bool = False
    resident: bool = False  # weights live on the device, as in a training step

    def settings(self) -> Settings:
        allows_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"  # as set_float32_matmul_precision leaves it
        deterministic = torch.are_deterministic_algorithms_enabled()
        return Settings(deterministic, "tf32" if allows_tf32 else self.precision, self.precision)


def _meets_arrays(node: Node) -> bool:
    results = [value for value in tree_leaves(value_of(node)) if torch.is_tensor(value)]
    values = [*results, *tree_leaves(list(map(value_of, node.all_input_nodes)))]
    return bool(results) and any(torch.is_tensor(value) and value.ndim for value in values)


def warn_of_fallbacks(nodes: Iterable[Node]) -> None:
    """Single numbers, such as sizes and their checks, are the host's job anyway."""
    ops = [node for node in nodes if isinstance(node.target, torch._ops.OperatorBase) and node.target != _WRITE]
    if names := {str(node.target) for node in ops if _meets_arrays(node)}:
        message = f"these ops run in PyTorch, as kgen lacks them for such arguments: {', '.join(sorted(names))}"
        warnings.warn(message, FallbackWarning, stacklevel=2)


class Program:
    """The outputs at the places `saved` stay on the device. The inputs at `weights` last from call to call.

    PyTorch counts a change to the inputs at `counted` before it calls.
    """

    def __init__(
        self,
        module: GraphModule,
        options: Options,
        saved: Collection[int] = (),
        weights: Collection[int] = (),
        counted: Collection[int] = (),
    ) -> None:
        self._boxed_call = True  # AOTAutograd then passes one list. Its wrappers copy only an instance's attributes
        self.module, self.options = module, options
        self.placement = plan = Placement(module.graph, saved, weights, options.resident)
        self.changed = {mutation.target for mutation in plan.mutations}
        self.counted = {plan.inputs[place] for place in counted}
        self.borrows = not saved
        self.steps = [step if isinstance(step, Node) else self._segment(step) for step in plan.steps]
        self._sizes = [place for place, node in enumerate(plan.inputs) if isinstance(value_of(node), torch.SymInt)]

    def _segment(self, run: Any) -> Segment:
        plan = self.placement
        later = (node for step in plan.steps if isinstance(step, dict) and step is not run for node in step)
        return Segment(
            run,
            self.options.stream,
            kept=plan.lasting.union(*(node.all_input_nodes for node in later)),
            owned={m.source for m in plan.mutations if m.target in plan.mirrored and not m.in_place},
            sent=plan.sent,
            exposed=plan.exposed,
            constant=plan.mirrored - self.changed if self.options.freeze else (),
            writable={mutation.target for mutation in plan.mutations if mutation.in_place},
        )

    def __call__(self, arguments: list[Any]) -> list[Any]:
        sizes, call = tuple(arguments[place] for place in self._sizes), _Call(self, arguments)
        arguments.clear()
        try:
            with torch._C._DisableAutocast(), torch.no_grad():
                return call.run(sizes)
        finally:
            if self.borrows and self.options.stream.device.is_cpu:
                self.options.stream.finish()


class _Call:
    """One run's values, on each side."""

    def __init__(self, program: Program, arguments: list[Any]) -> None:
        self._program, self._plan, self._options = program, program.placement, program.options
        self._given = dict(zip(self._plan.inputs, arguments, strict=True))
        self._on_host: dict[Node, Any] = {}
        self._on_device: dict[Node, Any] = {}

    def run(self, sizes: tuple[Any, ...]) -> list[Any]:
        plan, settings = self._plan, self._options.settings()
        for step in self._program.steps:
            if isinstance(step, Node):
                self._host(step)
                continue
            constants = [frozen.constant(self._given[node], self._options.stream) for node in step.constants]
            inputs = list(map(self._device, step.inputs))
            numbers = tuple(given for given in inputs if type(given) in (int, float, bool))
            kept, sent = step(constants, inputs, sizes + numbers, settings)
            self._on_device.update(zip(step.kept, kept, strict=True))
            self._on_host.update(zip(step.sent, sent, strict=True))
        results = [
            OnDevice(self._device(node)) if place in plan.saved else map_arg(node, self._host)
            for place, node in enumerate(plan.outputs)
        ]
        lasting = [(m.target, self._own(m.source)) for m in plan.mutations if m.target in plan.mirrored]
        writes = [(m.apply, self._host(m.target), map_arg(m.arguments, self._host)) for m in plan.written_back]
        for apply, target, arguments in writes:
            apply(target, *arguments)
        for target, array in lasting:
            (residents if self._options.resident else frozen).put(self._given[target], array)
        return results

    def _host(self, node: Node) -> Any:
        if node not in self._on_host:
            self._on_host[node] = self._evaluate(node)
        return self._on_host[node]

    def _evaluate(self, node: Node) -> Any:
        if node.op == "get_attr":
            return operator.attrgetter(str(node.target))(self._program.module)
        if node.op == "placeholder":
            if self._options.resident and torch.is_tensor(self._given[node]):
                residents.release(self._given[node])
            return self._given[node]
        assert callable(node.target)
        return node.target(*map_arg(node.args, self._host), **map_arg(node.kwargs, self._host))

    def _device(self, node: Node) -> Any:
        if node not in self._on_device:
            self._on_device[node] = self._uploaded(node)
        return self._on_device[node]

    def _uploaded(self, node: Node) -> Any:
        program, stream = self._program, self._options.stream
        if node not in self._plan.mirrored:
            value, borrows = self._host(node), program.borrows and node not in program.changed
            return upload(value, stream, borrows) if isinstance(value, torch.Tensor) else value
        if self._options.resident:
            return residents.array(self._given[node], stream)
        return frozen.take(self._given[node], stream, node in program.counted)

    def _own(self, node: Node) -> Array:
        """An array that nothing else shares."""
        return self._on_device[node] if node in self._plan.lowerings else upload(self._host(node), self._options.stream)
