"""Philox4x32-10 (Salmon et al., 2011), which turns a counter and a key into four random words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.ir.interpret import HostArray
from kgen.ir.value import Value, apply

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
WORDS = 4


def philox(counter: Sequence[Value], key: Sequence[Value]) -> Sequence[Value]:
    for _ in range(_ROUNDS):
        factors = list(zip(counter[::2], _MULTIPLIERS, strict=True))
        high, low = [apply("mul_hi", word, by) for word, by in factors], [word * by for word, by in factors]
        counter = [high[1] ^ counter[1] ^ key[0], low[1], high[0] ^ counter[3] ^ key[1], low[0]]
        key = [word + step for word, step in zip(key, _KEY_STEPS, strict=True)]
    return counter


def philox_reference(counter: Sequence[Any], key: Sequence[int]) -> list[HostArray]:
    a, b, c, d = np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter))
    for number in range(_ROUNDS):
        first, second = ((word + number * step) % 2**32 for word, step in zip(key, _KEY_STEPS, strict=True))
        left, right = np.divmod(a * _MULTIPLIERS[0], 2**32), np.divmod(c * _MULTIPLIERS[1], 2**32)
        a, b, c, d = right[0] ^ b ^ first, right[1], left[0] ^ d ^ second, left[1]
    return [a, b, c, d]
