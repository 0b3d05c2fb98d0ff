"""Arguments that are true or false."""

from typing import Any

import numpy as np

from kgen.errors import DTypeError


def flag(op: str, name: str, given: Any) -> bool:
    """Python would take "no" as true, and an array as an error of its own."""
    if not isinstance(given, int | np.bool_):
        raise DTypeError(f"{op}: {name} is a {type(given).__name__}; pass True or False")
    return bool(given)
