"""Matrix multiplication."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.errors import ArgumentError, ShapeError
from kgen.ir.dtype import DType
from kgen.ir.index import upper
from kgen.ir.interpret import HostArray
from kgen.ir.notation import parse_extent, spell_extent, spell_shape
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Contraction, Point, Stage
from kgen.ir.tensor import Store, Tensor
from kgen.ir.value import Scalar, Value
from kgen.ops.activation import ACTIVATIONS, activation_name
from kgen.ops.checks import FLOATS, broadcast, require_dtype, require_same_dtype


@dataclass(frozen=True, kw_only=True)
class Matmul(Op):
    """out[..., m, n] = activation(alpha * sum over k of a[..., m, k] * b[..., k, n] + beta * out + bias)

    alpha and beta are run-time scalars. The field `beta` says whether that term is there at all.
    """

    name = "matmul"
    a: Tensor
    b: Tensor
    bias: Tensor | None = None
    out: Tensor = RESULT
    beta: bool = False
    activation: str = "identity"

    def results(self) -> dict[str, Tensor]:
        a, b, bias = self.a, self.b, self.bias
        self.settle("activation", activation_name(self.name, self.activation))
        require_dtype(self.name, FLOATS, a, b, bias)
        require_same_dtype(self.name, a, b)
        if min(a.rank, b.rank) < 2:
            raise ShapeError(f"matmul: a {a.shape} and b {b.shape} need at least two axes each")
        if a.shape[-1] != b.shape[-2]:
            raise ShapeError(
                f"matmul: a {a.shape} has {a.shape[-1]} columns but b {b.shape} has {b.shape[-2]} rows; "
                "pass a as (..., m, k) and b as (..., k, n)"
            )
        shape = (*broadcast("matmul: the batch axes", a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        if bias and (
            bias.rank > len(shape) or any(x not in (1, y) for x, y in zip(bias.shape[::-1], shape[::-1], strict=False))
        ):
            raise ShapeError(
                f"matmul: bias {bias.shape} doesn't broadcast to the result {shape}; "
                f"pass ({shape[-1]},) for one per column or ({shape[-2]}, 1) for one per row"
            )
        return {"out": Tensor.dense(shape, a.dtype)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        *batch, rows, columns = self.out.shape

        def store(g: Point, m: Point, n: Point, total: Value) -> Store:
            at = (*g, *m, *n)
            value = Scalar(DType.F32, "alpha") * total
            if self.beta:
                value += Scalar(DType.F32, "beta") * self.out.load(*at)
            if self.bias:
                value += self.bias.broadcast_load(*at)
            return self.out.store(*at, value=ACTIVATIONS[self.activation].formula(value))

        product = Contraction.of(
            g=batch,
            m=[rows],
            n=[columns],
            k=[self.a.shape[-1]],
            a=lambda g, m, k: self.a.broadcast_load(*g, *m, *k),
            b=lambda g, k, n: self.b.broadcast_load(*g, *k, *n),
            store=store,
        )
        return {"direct": [product]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        out = data["alpha"] * np.matmul(data["a"], data["b"])
        if self.beta:
            out += data["beta"] * data["out"]
        if self.bias:
            out += data["bias"]
        return {"out": ACTIVATIONS[self.activation].reference(out)}

    def example_scalars(self) -> dict[str, float]:
        return {"alpha": 0.5, "beta": -2.0}

    def example(self, name: str, noise: HostArray, whole: bool) -> HostArray:
        return noise * (2 / max(self.depth, 1) ** 0.5) if name == "b" and not whole else noise

    @property
    def depth(self) -> int:
        return upper(self.a.shape[-1])

    @property
    def is_exact(self) -> bool:
        return ACTIVATIONS[self.activation].is_exact

    @property
    def sums_are_exact(self) -> bool:
        return True

    shorthand_keys = ("m", "n", "k", "batch", "alpha")

    def spelling(self) -> dict[str, str]:
        *batch, m, n = self.out.shape
        k = self.a.shape[-1]
        pairs = super().spelling()
        for name, shape, word in (
            ("a", (*batch, m, k), ""),
            ("b", (*batch, k, n), ""),
            ("bias", (n,), "col"),
            ("bias", (m, 1), "row"),
        ):
            spelt, *details = pairs.get(name, "").split(":")
            if spelt == spell_shape(shape):
                pairs[name] = ":".join(filter(None, [word, *details]))
        sizes = {"batch": spell_shape(batch) if batch else "", "m": spell_extent(m), "n": spell_extent(n)}
        return {key: value for key, value in {**sizes, "k": spell_extent(k), **pairs}.items() if value}

    @classmethod
    def expand(cls, pairs: dict[str, str]) -> dict[str, str]:
        pairs = dict(pairs)
        _check_number(pairs.pop("alpha", "1"))
        sizes = {key: pairs.pop(key) for key in ("m", "n", "k") if key in pairs}
        batch = [pairs.pop("batch")] if "batch" in pairs else []
        for size in sizes.values():
            parse_extent(size)

        def shape(*keys: str) -> list[str]:
            if missing := [key for key in keys if key not in sizes]:
                raise ArgumentError(f"{' and '.join(missing)} missing; write, for example, matmul m=512 n=256 k=128")
            return [sizes[key] for key in keys]

        for name, keys in (("a", "mk"), ("b", "kn")):
            parts = pairs[name].split(":") if name in pairs else []
            own = next((part for part in parts if part[:1].isdigit() or part[:1] == "?"), None)
            if own is None:
                pairs[name] = ":".join(["x".join(batch + shape(*keys)), *parts])
            elif any(sizes.get(key, size) != size for key, size in zip(keys[::-1], own.split("x")[::-1], strict=False)):
                raise ShapeError(f"{name}={own} disagrees with {' '.join(f'{k}={v}' for k, v in sizes.items())}")
        if pairs.get("bias") == "none":
            del pairs["bias"]
        if "bias" in pairs:
            words = {"col": lambda: shape("n")[0], "row": lambda: f"{shape('m')[0]}x1"}
            pairs["bias"] = ":".join(words[part]() if part in words else part for part in pairs["bias"].split(":"))
        return pairs


def _check_number(alpha: str) -> None:
    try:
        float(alpha)
    except ValueError:
        raise ArgumentError(f"alpha={alpha} is not a number") from None
