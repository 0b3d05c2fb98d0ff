"""What settings mean across the families, and so how alike two configs are."""

import math
import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from kgen.ir.config import Config

# They share the work out over the device, so their best values follow the problem's size.
COUNTS = frozenset({"split_k", "split_by", "strips", "panels", "split", "chunk"})
# They seldom move the time by more than some percent.
_DETAILS = frozenset({"band", "k_order", "pad", "pair_rows", "prefetch", "producer", "resident", "split_by", "stages"})


def importance(key: str) -> float:
    return 0.2 if key.rpartition(".")[2] in _DETAILS else 1.0


def gaps(these: Sequence[Config], those: Sequence[Config], keys: tuple[str, ...]) -> NDArray[np.float32]:
    """For each pair and key: 0 if they agree, about 1 for a doubled number, and 1.5 at most."""
    left, right = (
        np.array([_places(config, keys) for config in group], np.float32).reshape(len(group), len(keys))
        for group in (these, those)
    )
    apart = np.abs(left[:, None] - right[None])
    return np.asarray(np.minimum(np.sign(apart) * 0.4 + apart * 0.6, 1.5))


@lru_cache(maxsize=4096)
def _places(config: Config, keys: tuple[str, ...]) -> list[float]:
    """Numbers lie on a logarithmic scale, and each name far from everything else."""
    values = (config.get(key, "") for key in keys)
    return [math.log2(v or 0.5) if isinstance(v, int) else -100.0 - zlib.crc32(v.encode()) for v in values]
