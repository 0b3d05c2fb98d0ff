"""Names for library calls that are made from a table."""

from collections.abc import Callable
from typing import Any, TypeVar

Call = TypeVar("Call", bound=Callable[..., Any])


def named(name: str, doc: str) -> Callable[[Call], Call]:
    """`help` and `pickle` then see an ordinary function of its module."""

    def rename(function: Call) -> Call:
        function.__name__ = function.__qualname__ = name
        function.__doc__ = doc
        return function

    return rename
