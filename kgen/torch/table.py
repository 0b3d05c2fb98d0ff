"""The one table from PyTorch's ops to library calls."""

import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from kgen.torch.library import DTYPES

Function: TypeAlias = Callable[..., Any]
_PLACEMENT = ("layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad", "implicit")


@dataclass(frozen=True)
class Lowering:
    """`run` takes the op's arguments, with arrays for tensors. `when` takes them with tensors that have no data.

    `ignores` lists arguments that `run` has no use for, and `lacks` lists results that it doesn't give.
    `updates` lists arguments that it takes through `writable`. `races` is like `when`, and says that the result
    depends on which of several writes to one place comes last.
    """

    run: Function
    when: Function | None = None
    ignores: Collection[int] = ()
    lacks: Collection[int] = ()
    updates: Collection[int] = ()
    races: Function | None = None


TABLE: dict[Any, Lowering] = {}


def lowers(names: str, when: Function | None = None, **details: Any) -> Callable[[Function], Function]:
    """Enter a function for overloads such as `add.Tensor`, `relu` or `prims::iota`, separated by spaces."""

    def enter(run: Function) -> Function:
        for name in names.split():
            space, _, overload = name.rpartition("::")
            packet, _, variant = overload.partition(".")
            op = getattr(getattr(getattr(torch.ops, space or "aten"), packet), variant or "default")
            TABLE[op] = Lowering(run, when, **details)
        return run

    return enter


def floats(*arguments: Any, **_: Any) -> bool:
    """A common `when`: the tensors are all of one float type."""
    dtypes = {given.dtype for given in arguments if isinstance(given, torch.Tensor)}
    return len(dtypes) == 1 and dtypes.pop().is_floating_point


def value_of(node: Node) -> Any:
    """What tracing found: a tensor without data, a symbolic number, or a sequence of them."""
    return node.meta.get("val")


def outputs_of(graph: Graph) -> list[Any]:
    results: Any = graph.output_node().args[0]
    return list(results)


def example_of(node: Any) -> Any:
    """What `value_of` is in Dynamo's graph."""
    return node.meta.get("example_value") if isinstance(node, Node) else None


def fits_device(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.dtype in DTYPES
        and value.is_cpu
        and value.layout == torch.strided
        and not free_unbacked_symbols(value)
    )


def is_view(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return isinstance(op := getattr(source, "target", None), torch._ops.OpOverload) and bool(op.is_view)


def arguments_of(node: Node) -> tuple[list[Any], dict[str, Any]]:
    """Every argument, defaults too, in the schema's order. A `dtype` keyword is that of the result."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args), dict(node.kwargs)
    positional, keywords = [], {}
    for place, argument in enumerate(node.target._schema.arguments):
        given = node.args[place] if place < len(node.args) else node.kwargs.get(argument.name, argument.default_value)
        if not argument.kwarg_only:
            positional.append(given)
        elif argument.name not in _PLACEMENT:
            keywords[argument.name] = value_of(node).dtype if argument.name == "dtype" else given
    return positional, keywords


def lowering_of(node: Node) -> Lowering | None:
    """None if PyTorch must run the node."""
    if node.target is operator.getitem:
        return Lowering(operator.getitem) if isinstance(node.args[0], Node) and lowering_of(node.args[0]) else None
    if node.op != "call_function" or not (entry := TABLE.get(node.target)):
        return None
    values = tree_leaves([value_of(node), *map(value_of, node.all_input_nodes)])
    if not all(fits_device(value) for value in values if isinstance(value, torch.Tensor)):
        return None
    if any(user.users and user.args[1] in entry.lacks for user in node.users if user.target is operator.getitem):
        return None
    positional, keywords = map_arg(arguments_of(node), value_of)
    if entry.races and torch.are_deterministic_algorithms_enabled() and entry.races(*positional, **keywords):
        return None
    return entry if entry.when is None or entry.when(*positional, **keywords) else None
