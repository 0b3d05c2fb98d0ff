"""Tuples, lists and dicts, to any depth."""

from collections.abc import Callable, Hashable
from typing import Any


def mapped(change: Callable[[Any], Any], nest: Any) -> Any:
    """The same nest, with each leaf changed."""
    if isinstance(nest, dict):
        return {key: mapped(change, part) for key, part in nest.items()}
    if isinstance(nest, list | tuple):
        parts = [mapped(change, part) for part in nest]
        return getattr(type(nest), "_make", type(nest))(parts)
    return change(nest)


def flatten(nest: Any, leaves: list[Any]) -> Hashable:
    """Append the leaves in the order that `mapped` visits them, and return the nest's form."""
    if isinstance(nest, dict):
        return tuple(nest), flatten([*nest.values()], leaves)
    if isinstance(nest, list | tuple):
        return type(nest), *[flatten(part, leaves) for part in nest]
    leaves.append(nest)
    return None
