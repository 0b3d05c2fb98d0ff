"""Products, pooling, norms, softmax and attention, with their gradients."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

import kgen.torch.rms_norm  # noqa: F401
from kgen.runtime.array import Array
from kgen.torch.library import cast, lib, reshaped, writable
from kgen.torch.table import floats, lowers

lowers("mm bmm", floats)(lambda a, b: lib.matmul(a, b))


@lowers("addmm", floats)
def _addmm(bias: Any, a: Array, b: Array, beta: float, alpha: float) -> Any:
    bias = None if beta == 0 else bias if beta == 1 else lib.multiply(bias, beta)
    return lib.matmul(a, b, bias=bias, alpha=alpha)


def _per_axis(rank: int, **given: Sequence[int]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(sizes) * (rank // len(sizes)) for name, sizes in given.items()}


def _geometry(w: Array, stride: Any, padding: Any, dilation: Any, groups: int) -> dict[str, Any]:
    return {**_per_axis(w.ndim - 2, stride=stride, padding=padding, dilation=dilation), "groups": groups}


def _is_usual(stride: Any, padding: Any, dilation: Any, transposed: bool, extra: Any, *_: Any) -> bool:
    return not transposed or max(extra) < min(stride)


@lowers("convolution", when=lambda x, w, bias, *rest: floats(x, w, bias) and _is_usual(*rest))
def _convolution(
    x: Array, w: Array, bias: Any, stride: Any, padding: Any, dilation: Any, transposed: bool, extra: Any, groups: int
) -> Any:
    geometry = _geometry(w, stride, padding, dilation, groups)
    if not transposed:
        return lib.conv(x, w, bias, **geometry)
    per_axis = _per_axis(w.ndim - 2, stride=stride, padding=padding, dilation=dilation, extra=extra).values()
    axes = zip(x.shape[2:], w.shape[2:], *per_axis, strict=True)
    image = [(size - 1) * step - 2 * pad + gap * (taps - 1) + more + 1 for size, taps, step, pad, gap, more in axes]
    y = lib.conv_backward_data(x, w, (len(x), w.shape[1] * groups, *image), **geometry)
    return y if bias is None else lib.add(y, bias[(..., *[None] * len(image))])


@lowers("convolution_backward", when=lambda dy, x, w, _, *rest: floats(dy, x, w) and _is_usual(*rest))
def _convolution_backward(dy: Array, x: Array, w: Array, _: Any, *rest: Any) -> tuple[Any, ...]:
    stride, padding, dilation, transposed, _, groups, (wants_x, wants_w, wants_bias) = rest
    geometry, dx, dw, dbias = _geometry(w, stride, padding, dilation, groups), None, None, None
    if wants_x:
        dx = lib.conv(dy, w, **geometry) if transposed else lib.conv_backward_data(dy, w, x.shape, **geometry)
    if wants_w:
        pair = (dy, x) if transposed else (x, dy)
        dw, dbias = lib.conv_backward_weights(*pair, w.shape, bias=wants_bias and not transposed, **geometry)
    if wants_bias and dbias is None:
        dbias = lib.sum(dy, (0, *range(2, dy.ndim)))
    return dx, dw, dbias


def _windows(x: Array, window: Any, stride: Any, padding: Any, ceil_mode: bool = False) -> dict[str, Any]:
    """`ceil_mode` pads the end for one more window, unless that would start in the padding."""
    found: dict[str, Any] = _per_axis(x.ndim - 2, window=window, stride=stride or window, padding=padding)
    if ceil_mode:
        pads = []
        for size, taps, step, pad in zip(x.shape[2:], *found.values(), strict=True):
            last = min(math.ceil((size + 2 * pad - taps) / step), (size + pad - 1) // step)
            pads.append((pad, max(last * step + taps - size - pad, 0)))
        found["padding"] = pads
    return found


def _is_max_pool(rank: int, x: torch.Tensor, window: Any, stride: Any, padding: Any, dilation: Any, *_: Any) -> bool:
    return floats(x) and x.ndim == rank + 2 and set(dilation) == {1}


def _max_pool(x: Array, window: Any, stride: Any, padding: Any, _: Any, ceil_mode: bool) -> tuple[Any, None]:
    return lib.max_pool(x, **_windows(x, window, stride, padding, ceil_mode)), None


def _max_pool_backward(dy: Array, x: Array, window: Any, stride: Any, padding: Any, _: Any, *rest: Any) -> Any:
    return lib.max_pool_backward(dy, x, **_windows(x, window, stride, padding, rest[0]))


def _is_avg_pool(rank: int, x: torch.Tensor, *rest: Any) -> bool:
    *_, ceil_mode, _, divisor = rest
    return floats(x) and x.ndim == rank + 2 and not ceil_mode and divisor is None


def _avg_pool(x: Array, window: Any, stride: Any, padding: Any, _: bool, counts_pad: bool, __: None) -> Any:
    return lib.avg_pool(x, count_include_pad=counts_pad, **_windows(x, window, stride, padding))


def _avg_pool_backward(dy: Array, x: Array, window: Any, stride: Any, padding: Any, _: bool, *rest: Any) -> Any:
    return lib.avg_pool_backward(dy, x.shape, count_include_pad=rest[0], **_windows(x, window, stride, padding))


def _after_dy(condition: Any, dy: torch.Tensor, *forward: Any) -> Any:
    return condition(*forward)


for _rank in (2, 3):
    _when = partial(_is_max_pool, _rank)
    lowers(f"max_pool{_rank}d_with_indices", _when, lacks=(1,))(_max_pool)
    lowers(f"max_pool{_rank}d_with_indices_backward", partial(_after_dy, _when), ignores=(7,))(_max_pool_backward)
    _when = partial(_is_avg_pool, _rank)
    lowers(f"avg_pool{_rank}d", _when)(_avg_pool)
    lowers(f"avg_pool{_rank}d_backward", partial(_after_dy, _when))(_avg_pool_backward)


def _even_window(image: Sequence[int], pooled: Sequence[int]) -> Any:
    """The window that tiles an image exactly, if there is one."""
    pairs = list(zip(image[2:], pooled[-2:], strict=False))
    is_even = len(pairs) == 2 and all(type(a) is type(b) is int and b and a % b == 0 for a, b in pairs)
    return [a // b for a, b in pairs] if is_even else None


lowers("_adaptive_avg_pool2d", when=lambda x, sizes: _even_window(x.shape, sizes))(
    lambda x, sizes: lib.avg_pool(x, _even_window(x.shape, sizes))
)
lowers("_adaptive_avg_pool2d_backward", when=lambda dy, x: _even_window(x.shape, dy.shape))(
    lambda dy, x: lib.avg_pool_backward(dy, x.shape, _even_window(x.shape, dy.shape))
)


@lowers("_native_batch_norm_legit_no_training", lacks=(1, 2))
def _batch_norm_inference(x: Array, scale: Any, shift: Any, mean: Any, variance: Any, _: float, eps: float) -> Any:
    return lib.batch_norm(x, scale, shift, mean=mean, variance=variance, eps=eps)[0], None, None


@lowers("_native_batch_norm_legit_functional", when=lambda *given: given[5] and 0 <= given[6] <= 1, updates=(3, 4))
def _batch_norm(x: Array, scale: Any, shift: Any, *rest: Any) -> tuple[Any, ...]:
    *statistics, _, momentum, eps = rest
    running = dict(zip(("running_mean", "running_variance"), map(writable, statistics), strict=False))
    y, mean, variance = lib.batch_norm(x, scale, shift, eps=eps, momentum=momentum, **running)
    return y, mean, lib.rsqrt(lib.add(variance, eps)), *running.values()


lowers("_native_batch_norm_legit.no_stats", when=lambda *given: given[3] and 0 <= given[4] <= 1)(_batch_norm)


@lowers("native_batch_norm_backward")
def _batch_norm_backward(dy: Array, x: Array, scale: Any, *rest: Any) -> Any:
    mean, variance, batch_mean, gain, training, eps, _ = rest
    if training:
        mean, variance, eps = batch_mean, lib.reciprocal(lib.square(cast(gain, "f32"))), 0.0
    return lib.batch_norm_backward(dy, x, mean, variance, scale, eps=eps, training=training)


def _as_rows(x: Any, shape: Sequence[int]) -> Any:
    """The last axes, which have this shape, as one."""
    return None if x is None else reshaped(x, (*x.shape[: x.ndim - len(shape)], math.prod(shape)))


@lowers("native_layer_norm", when=lambda *given: given[4] >= 0, lacks=(1, 2))
def _layer_norm(x: Array, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> tuple[Any, ...]:
    return reshaped(lib.layer_norm(*(_as_rows(a, shape) for a in (x, weight, bias)), eps=eps), x.shape), None, None


@lowers("native_layer_norm_backward", when=lambda *given: isinstance(given[4], float) and given[4] >= 0)
def _layer_norm_backward(dy: Array, x: Array, shape: Sequence[int], _: None, eps: float, weight: Any, *__: Any) -> Any:
    """`shed_arguments` has put eps in the place of the saved statistics, which kgen works out again."""
    dx, *others = lib.layer_norm_backward(*(_as_rows(a, shape) for a in (dy, x, weight)), eps=eps)
    return reshaped(dx, x.shape), *(reshaped(gradient, shape) for gradient in others)


lowers("kgen::rms_norm")(lambda x, weight, eps: lib.rms_norm(x, weight, eps=eps))
lowers("kgen::rms_norm_backward")(lambda dy, x, weight, eps: lib.rms_norm_backward(dy, x, weight, eps=eps))

for _name in ("softmax", "log_softmax"):
    lowers(f"_{_name}", when=lambda x, *_: x.ndim)(partial(lambda name, x, axis, _: getattr(lib, name)(x, axis), _name))
    lowers(f"_{_name}_backward_data", when=lambda dy, *_: dy.ndim)(
        partial(lambda name, dy, y, axis, _: getattr(lib, name)(dy, y, axis), f"{_name}_backward")
    )


@lowers("_scaled_dot_product_flash_attention_for_cpu", when=lambda *given, **_: given[3] == 0, lacks=(1,))
def _attention(q: Array, k: Array, v: Array, _: float, causal: bool, attn_mask: Any, scale: Any) -> tuple[Any, None]:
    return lib.attention(q, k, v, attn_mask, causal=causal, scale=scale), None


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward", when=lambda *given, **_: given[6] == 0, ignores=(4, 5))
def _attention_backward(dy: Array, q: Array, k: Array, v: Array, *rest: Any, attn_mask: Any, scale: Any) -> Any:
    return lib.attention_backward(dy, q, k, v, attn_mask, causal=rest[-1], scale=scale)
