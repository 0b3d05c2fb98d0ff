"""Each function of one element as `kgen.name(x)`, and its gradient as `kgen.name_backward(dy, x)`."""

from typing import Any, Protocol, Unpack

from kgen.api.dispatch import Options, call
from kgen.api.naming import named
from kgen.ops.unary import Unary, UnaryBackward

__all__ = [
    "abs",
    "abs_backward",
    "ceil",
    "ceil_backward",
    "cos",
    "cos_backward",
    "erf",
    "erf_backward",
    "exp",
    "exp_backward",
    "expm1",
    "expm1_backward",
    "floor",
    "floor_backward",
    "gelu",
    "gelu_backward",
    "gelu_tanh",
    "gelu_tanh_backward",
    "identity",
    "identity_backward",
    "log",
    "log1p",
    "log1p_backward",
    "log_backward",
    "negative",
    "negative_backward",
    "reciprocal",
    "reciprocal_backward",
    "relu",
    "relu6",
    "relu6_backward",
    "relu_backward",
    "round",
    "round_backward",
    "rsqrt",
    "rsqrt_backward",
    "sigmoid",
    "sigmoid_backward",
    "sign",
    "sign_backward",
    "silu",
    "silu_backward",
    "sin",
    "sin_backward",
    "softplus",
    "softplus_backward",
    "sqrt",
    "sqrt_backward",
    "square",
    "square_backward",
    "tanh",
    "tanh_backward",
]


class _Forward(Protocol):
    def __call__(self, x: Any, *, out: Any = None, **options: Unpack[Options]) -> Any: ...


class _Backward(Protocol):
    def __call__(self, dy: Any, x: Any, *, out: Any = None, **options: Unpack[Options]) -> Any: ...


def _calls(function: str) -> tuple[_Forward, _Backward]:
    attributes = {"function": function}

    @named(function, f"{function} of each element, as PyTorch's. The result has the layout of `x`.")
    def forward(x: Any, *, out: Any = None, **options: Unpack[Options]) -> Any:
        return call(Unary, {"x": x}, {"out": out}, attributes, {}, options)[0]

    @named(f"{function}_backward", f"The gradient of `{function}(x)`.")
    def backward(dy: Any, x: Any, *, out: Any = None, **options: Unpack[Options]) -> Any:
        return call(UnaryBackward, {"dy": dy, "x": x}, {"dx": out}, attributes, {}, options)[0]

    return forward, backward


relu, relu_backward = _calls("relu")
relu6, relu6_backward = _calls("relu6")
tanh, tanh_backward = _calls("tanh")
sigmoid, sigmoid_backward = _calls("sigmoid")
gelu, gelu_backward = _calls("gelu")
gelu_tanh, gelu_tanh_backward = _calls("gelu_tanh")
silu, silu_backward = _calls("silu")
softplus, softplus_backward = _calls("softplus")
identity, identity_backward = _calls("identity")
negative, negative_backward = _calls("negative")
abs, abs_backward = _calls("abs")
sign, sign_backward = _calls("sign")
square, square_backward = _calls("square")
floor, floor_backward = _calls("floor")
ceil, ceil_backward = _calls("ceil")
round, round_backward = _calls("round")
reciprocal, reciprocal_backward = _calls("reciprocal")
sqrt, sqrt_backward = _calls("sqrt")
rsqrt, rsqrt_backward = _calls("rsqrt")
exp, exp_backward = _calls("exp")
expm1, expm1_backward = _calls("expm1")
log, log_backward = _calls("log")
log1p, log1p_backward = _calls("log1p")
sin, sin_backward = _calls("sin")
cos, cos_backward = _calls("cos")
erf, erf_backward = _calls("erf")
