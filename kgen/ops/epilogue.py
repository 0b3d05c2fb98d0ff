"""What every product does with a finished sum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kgen.errors import ArgumentError
from kgen.ir.dtype import DType
from kgen.ir.index import ALWAYS, Index, Size
from kgen.ir.interpret import HostArray
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Scalar, Value
from kgen.ops.activation import ACTIVATIONS, Function, activation_name
from kgen.ops.conversion import converted
from kgen.ops.expression import Expression, parse_expression


def epilogue_text(op: str, given: object) -> str:
    """The one spelling of a product's activation, which is a name or an expression."""
    if not isinstance(given, str) or given.isidentifier():
        return activation_name(op, None if given == "x" else given)
    try:
        text = parse_expression(given).text
    except ArgumentError as error:
        raise ArgumentError(f"{op}: {error}") from None
    return "identity" if text == "x" else text


@dataclass(frozen=True)
class Epilogue:
    """out = activation(alpha * scale * total + beta * out + bias), converted to out's type

    `scale` and `bias` broadcast against all but the last `image_axes` axes of `out`. Integer sums stay
    integers until they meet a float.
    """

    out: Tensor
    scale: Tensor | None = None
    bias: Tensor | None = None
    activation: str = "identity"
    image_axes: int = 0
    accumulate: bool = False
    has_scalars: bool = False  # alpha and beta are run-time scalars, and otherwise 1

    @property
    def function(self) -> Function | Expression:
        return ACTIVATIONS.get(self.activation) or parse_expression(self.activation)

    @property
    def gain(self) -> float:
        """By how much the activation magnifies the rounding error of a sum."""
        return self.function.gain if isinstance(self.function, Expression) else 1.0

    def store(self, at: Sequence[Size], total: Value, guard: Index = ALWAYS) -> Store:
        leading, activation = at[: len(at) - self.image_axes], self.function
        value = self._times("alpha", total)
        if self.scale:
            value *= self.scale.broadcast_load(*leading)
        if self.accumulate:
            value += self._times("beta", self.out.load(*at).guarded(guard))
        if self.bias:
            value += self.bias.broadcast_load(*leading)
        value = activation.formula(value if activation.is_exact else value.cast(DType.F32))
        return self.out.store(*at, value=converted(value, self.out.dtype), guard=guard)

    def reference(self, sums: HostArray, data: Mapping[str, Any]) -> dict[str, HostArray]:
        """The output before its conversion. This overwrites `sums`, which may be large."""
        alpha, beta = (data["alpha"], data["beta"]) if self.has_scalars else (1, 1)
        along_image = (..., *[None] * self.image_axes)
        sums *= alpha * data[self.scale.name][along_image] if self.scale else alpha
        if self.accumulate:
            sums += beta * data[self.out.name]
        if self.bias:
            sums += data[self.bias.name][along_image]
        return {self.out.name: self.function.reference(sums)}

    def _times(self, scalar: str, value: Value) -> Value:
        return Scalar(DType.F32, scalar) * value if self.has_scalars else value
