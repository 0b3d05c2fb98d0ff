"""`kgen.dropout` and its gradient"""

from typing import Any, Unpack

from kgen.api.dispatch import Options, call, number_within, whole_number
from kgen.ops.dropout import Dropout, dropout_scalars

__all__ = ["dropout", "dropout_backward"]


def dropout(x: Any, p: float = 0.5, *, seed: int, offset: int = 0, out: Any = None, **options: Unpack[Options]) -> Any:
    """Zero each element with probability `p`, and scale the others by `1 / (1 - p)`.

    The mask depends only on the shape, `p`, `seed` and `offset`. Each offset gives an independent one.
    """
    scalars = dropout_scalars(
        number_within("dropout", "p", p, 0, 1),
        whole_number("dropout", "seed", seed, 0, 2**64 - 1),
        whole_number("dropout", "offset", offset, 0, 2**64 - 1),
    )
    return call(Dropout, {"x": x}, {"out": out}, {}, scalars, options)[0]


def dropout_backward(
    dy: Any, p: float = 0.5, *, seed: int, offset: int = 0, out: Any = None, **options: Unpack[Options]
) -> Any:
    """The gradient of `dropout` with the same `p`, `seed` and `offset`, from which the mask is drawn again."""
    return dropout(dy, p, seed=seed, offset=offset, out=out, **options)
