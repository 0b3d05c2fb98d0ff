"""Conversion between element types: to the nearest value, ties to even, and saturating at an integer type's ends."""

import numpy as np

from kgen.ir.dtype import DType
from kgen.ir.value import Value, apply, where


def converted(value: Value, dtype: DType) -> Value:
    """`value`, made ready for a store to `dtype`. NaN becomes the integer 0."""
    if dtype.is_float or DType.BOOL in (dtype, value.dtype) or value.dtype is dtype.compute:
        return value
    if value.dtype.is_float:
        # Intel's CPU runtime and NVIDIA's driver each saturate NaN to an end of some type, against the specification.
        return apply("rint", where(apply("eq", value, value), value, 0))
    source, goal = np.iinfo(value.dtype.numpy), np.iinfo(dtype.numpy)
    if source.min < goal.min:
        value = where(value < goal.min, goal.min, value)
    return where(value > goal.max, goal.max, value) if source.max > goal.max else value
