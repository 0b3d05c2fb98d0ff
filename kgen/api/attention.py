"""`kgen.attention` and its gradient"""

from typing import Any, Unpack

from kgen.api.dispatch import Options, call, named_outputs, number
from kgen.api.flags import flag
from kgen.ir.op import Op
from kgen.ops.attention import Attention, AttentionBackward

__all__ = ["attention", "attention_backward"]


def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Any = None,
    **options: Unpack[Options],
) -> Any:
    """`softmax(scale * query @ key.T + mask) @ value` for arrays of (batch, heads, length, width), as PyTorch's.

    `key` and `value` may have fewer heads. A bool mask keeps the keys where it is true.
    `scale` defaults to `width ** -0.5`.
    """
    inputs = {"query": query, "key": key, "value": value, "mask": mask}
    return _run(Attention, inputs, {"out": out}, causal, scale, options)[0]


def attention_backward(
    dy: Any,
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Any = None,
    **options: Unpack[Options],
) -> tuple[Any, ...]:
    """Returns dquery, dkey and dvalue."""
    outputs = named_outputs("attention_backward", ["dquery", "dkey", "dvalue"], out)
    inputs = {"dy": dy, "query": query, "key": key, "value": value, "mask": mask}
    return _run(AttentionBackward, inputs, outputs, causal, scale, options)


def _run(
    op: type[Op], inputs: dict[str, Any], outputs: dict[str, Any], causal: bool, scale: float | None, options: Options
) -> tuple[Any, ...]:
    width = (1, *getattr(inputs["query"], "shape", ()))[-1] or 1
    scalars = {"scale": width**-0.5 if scale is None else number(op.name, "scale", scale)}
    return tuple(call(op, inputs, outputs, {"causal": flag(op.name, "causal", causal)}, scalars, options))
