"""The one hook through which every library call passes, on any thread."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from kgen.ir.op import Op
from kgen.runtime.array import Array

Observer: TypeAlias = Callable[[Op, Mapping[str, Array], Mapping[str, Any]], None]
observers: list[Observer] = []


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Show it each call's op, arrays and scalars, once the kernels are enqueued."""
    observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)
