"""Matrix multiplication."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from kgen.errors import ArgumentError, ShapeError
from kgen.ir.index import upper
from kgen.ir.interpret import HostArray
from kgen.ir.notation import parse_extent, spell_extent, spell_shape
from kgen.ir.op import RESULT
from kgen.ir.stage import Contraction, Stage
from kgen.ir.tensor import Tensor
from kgen.ops.checks import broadcast
from kgen.ops.epilogue import Epilogue
from kgen.ops.products import ForwardProduct


@dataclass(frozen=True, kw_only=True)
class Matmul(ForwardProduct):
    """out[..., m, n] = activation(alpha * scale * sum over k of a[..., m, k] * b[..., k, n] + beta * out + bias)

    alpha and beta are run-time scalars, and only for floats. The field `beta` says whether that term is there at all.
    """

    name = "matmul"
    a: Tensor
    b: Tensor
    bias: Tensor | None = None
    scale: Tensor | None = None
    out: Tensor = RESULT
    beta: bool = False
    activation: str = "identity"

    @property
    def factors(self) -> tuple[Tensor, Tensor]:
        return self.a, self.b

    @property
    def terms(self) -> int:
        return upper(self.a.shape[-1])

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue(
            self.out, self.scale, self.bias, self.activation, accumulate=self.beta, has_scalars=not self.is_8_bit
        )

    def results(self) -> dict[str, Tensor]:
        a, b, dtype = self.a, self.b, self.result_dtype()
        if self.beta and self.is_8_bit:
            raise ArgumentError(f"matmul: a is {a.dtype.value}, and an 8-bit product takes no beta; leave it at 0")
        if min(a.rank, b.rank) < 2:
            raise ShapeError(f"matmul: a {a.shape} and b {b.shape} need at least two axes each")
        if a.shape[-1] != b.shape[-2]:
            raise ShapeError(
                f"matmul: a {a.shape} has {a.shape[-1]} columns but b {b.shape} has {b.shape[-2]} rows; "
                "pass a as (..., m, k) and b as (..., k, n)"
            )
        shape = (*broadcast("matmul: the batch axes", a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        for tensor in filter(None, (self.bias, self.scale)):
            pairs = zip(tensor.shape[::-1], shape[::-1], strict=False)
            if tensor.rank > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
                raise ShapeError(
                    f"matmul: {tensor.name} {tensor.shape} doesn't broadcast to the result {shape}; "
                    f"pass ({shape[-1]},) for one per column or ({shape[-2]}, 1) for one per row"
                )
        return {"out": Tensor.dense(shape, dtype)}

    def lowerings(self) -> dict[str, Sequence[Stage]]:
        *batch, rows, columns = self.out.shape
        product = Contraction.of(
            g=batch,
            m=[rows],
            n=[columns],
            k=[self.a.shape[-1]],
            a=lambda g, m, k: self.a.broadcast_load(*g, *m, *k),
            b=lambda g, k, n: self.b.broadcast_load(*g, *k, *n),
            store=lambda g, m, n, total: self.epilogue.store((*g, *m, *n), total),
        )
        return {"direct": [product]}

    def reference(self, data: Mapping[str, Any]) -> dict[str, HostArray]:
        return self.epilogue.reference(np.matmul(data["a"], data["b"], dtype=np.float64), data)

    def example_scalars(self) -> dict[str, float]:
        return {"alpha": 0.5, "beta": -2.0}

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
            ("scale", (n,), "col"),
            ("scale", (m, 1), "row"),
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
        stated: dict[str, str] = {key: pairs.pop(key) for key in ("m", "n", "k") if key in pairs}
        sizes = dict(stated)
        batch = [pairs.pop("batch")] if "batch" in pairs else []
        for size in sizes.values():
            parse_extent(size)
        own_shapes = {name: _own_shape(pairs.get(name, "")) for name in "ab"}
        if batch and all(own_shapes.values()) and batch[0] != (own := _common_batch(*own_shapes.values())):
            raise ShapeError(f"batch={batch[0]} disagrees with a and b, whose batch is {own or 'absent'}; leave it out")

        def shape(*keys: str) -> list[str]:
            if missing := [key for key in keys if key not in sizes]:
                raise ArgumentError(f"{' and '.join(missing)} missing; write, for example, matmul m=512 n=256 k=128")
            return [sizes[key] for key in keys]

        for name, keys in (("a", "mk"), ("b", "kn")):
            for key, size in zip(keys[::-1], own_shapes[name].split("x")[::-1], strict=False):
                if size and stated.get(key, size) != size:
                    raise ShapeError(f"{name}={own_shapes[name]} disagrees with {key}={stated[key]}; keep one")
                if size:
                    sizes.setdefault(key, size)
        for name, keys in (("a", "mk"), ("b", "kn")):
            if not own_shapes[name]:
                pairs[name] = ":".join(filter(None, ["x".join(batch + shape(*keys)), pairs.get(name)]))
        words = {"col": lambda: shape("n")[0], "row": lambda: f"{shape('m')[0]}x1"}
        for name in ("bias", "scale"):
            if (given := pairs.pop(name, "none")) != "none":
                pairs[name] = ":".join(words[part]() if part in words else part for part in given.split(":"))
        return pairs


def _common_batch(*shapes: str) -> str:
    axes = zip_longest(*(shape.split("x")[-3::-1] for shape in shapes))
    return "x".join(next((size for size in sizes if size not in (None, "1")), "1") for sizes in [*axes][::-1])


def _own_shape(tensor: str) -> str:
    return next((part for part in tensor.split(":") if part[:1].isdigit() or part[:1] == "?"), "")


def _check_number(alpha: str) -> None:
    try:
        float(alpha)
    except ValueError:
        raise ArgumentError(f"alpha={alpha} is not a number") from None
