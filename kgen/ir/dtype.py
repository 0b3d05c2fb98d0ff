"""Element types. Narrow ones only store: a load widens them to their `compute` type."""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from kgen.errors import DTypeError, unknown


class DType(Enum):
    F32 = "float32"
    F16 = "float16"
    BF16 = "bfloat16"
    S8 = "int8"
    U8 = "uint8"
    U16 = "uint16"
    S32 = "int32"
    U32 = "uint32"
    S64 = "int64"
    BOOL = "bool"

    def __init__(self, numpy_name: str) -> None:
        self.numpy: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16 if numpy_name == "bfloat16" else numpy_name)
        self.size = self.numpy.itemsize
        self.is_float = "float" in numpy_name

    __hash__ = object.__hash__  # Enum's own runs Python code on every call's look-up

    @property
    def compute(self) -> DType:
        if self.is_float:
            return DType.F32
        return {DType.S8: DType.S32, DType.U8: DType.S32, DType.U16: DType.U32}.get(self, self)

    def __str__(self) -> str:
        return self.name.lower()

    __repr__ = __str__


DTYPE_NAMES = {name: dtype for dtype in DType for name in (str(dtype), dtype.value)}


def as_dtype(given: Any) -> DType:
    """The type for a name such as `f16` or `float16`, or for anything that NumPy takes as a dtype."""
    return _named(given if isinstance(given, Hashable) else repr(given))


@cache
def _named(given: Any) -> DType:
    if isinstance(given, DType):
        return given
    try:
        name = given.lower() if isinstance(given, str) else str(np.dtype(given))
    except TypeError:
        name = repr(given)
    if name in ("float64", "f64"):
        raise DTypeError("float64 is not supported, and kgen never narrows it silently; use x.astype('float32')")
    if name not in DTYPE_NAMES:
        raise DTypeError(unknown("dtype", name, map(str, DType)))
    return DTYPE_NAMES[name]
