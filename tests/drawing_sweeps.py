"""Seeded random sweeps, as an op whose reference is the IR's interpreter."""

import math
from dataclasses import dataclass
from random import Random

import drawing
import numpy as np

from kgen.ir import interpret
from kgen.ir.dtype import DType
from kgen.ir.notation import parse_tensor
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Sweep
from kgen.ir.tensor import Tensor
from kgen.ir.value import Scalar, apply, from_index, lookup, where
from kgen.ops.rows import Rows
from kgen.runtime import host

# Each keeps a value of order one there, and is smooth, so that float32 and float64 agree closely.
SMOOTH = {
    **{name: lambda x, y, name=name: apply(name, x) for name in ("tanh", "sin", "cos", "erf", "abs", "neg")},
    **{name: lambda x, y, name=name: apply(name, -(x * x)) for name in ("exp", "expm1")},
    **{name: lambda x, y, name=name: apply(name, 1 + x * x) for name in ("log", "log1p", "sqrt", "rsqrt")},
    "add": lambda x, y: (x + y) * 0.5,
    "sub": lambda x, y: (x - y) * Scalar(DType.F32, "factor"),
    "mul": lambda x, y: apply("tanh", x * y),
    "div": lambda x, y: x / (1 + y * y),
    "pow": lambda x, y: apply("pow", 1 + x * x, -apply("abs", y)),
}
WHOLE = {
    "and": lambda m, n: m & n,
    "or": lambda m, n: m | n,
    "xor": lambda m, n: m ^ n,
    "not": lambda m, n: ~m + n,
    "shl": lambda m, n: m << (n & 3),
    "shr": lambda m, n: (m * 5) >> (n & 3),
    "abs": lambda m, n: apply("abs", m - n),
    "mul_hi": lambda m, n: apply("mul_hi", (m & 255).cast(DType.U32) << 20, 0x9E37).cast(DType.S32),
    "lt": lambda m, n: ((m < n) | (m > 1)).cast(DType.S32),
    "le": lambda m, n: where(~(m <= n), m, -n),
    "eq": lambda m, n: (apply("eq", m, n) ^ apply("ne", m, 1)).cast(DType.S32),
    "floor": lambda m, n: apply("floor", m.cast(DType.F32) * 0.25).cast(DType.S32),
    "rint": lambda m, n: apply("rint", m.cast(DType.F32) * 0.5).cast(DType.S32),
    "bitcast": lambda m, n: m.cast(DType.F32).bitcast(DType.S32) >> 27,
}


@dataclass(frozen=True, kw_only=True)
class Drawn(Op):
    """`seed` picks a formula over the rows that `axes` give; with no axes it is a map."""

    name = "drawn"
    a: Tensor
    b: Tensor
    whole: Tensor
    floats: Tensor = RESULT
    integers: Tensor = RESULT
    per_row: Tensor = RESULT
    per_column: Tensor = RESULT
    axes: tuple = ()
    seed: int = 0

    @property
    def rows(self):
        return Rows(self.a.shape, self.axes)

    def results(self):
        results = {"floats": Tensor.dense(self.a.shape), "integers": Tensor.dense(self.a.shape, DType.S32)}
        if not self.axes:
            return results
        results["per_column"] = Tensor.dense(self.rows.across.points)
        chosen = {name: tensor for name, tensor in results.items() if Random(f"{name} {self.seed}").random() < 0.5}
        return chosen | {"per_row": Tensor.dense(self.rows.points)}

    def lowerings(self):
        return {"direct": [self.rows.sweep(self._formula) if self.axes else Sweep.map(self.a.shape, self._formula)]}

    def _formula(self, at, row=None):
        random, shape = Random(self.seed), self.a.shape
        axis = random.randrange(len(at))

        def with_coordinate(coordinate):
            return (*at[:axis], coordinate, *at[axis + 1 :])

        m = self.whole.broadcast_load(*at)
        n = (self.whole.load(*with_coordinate(at[axis] * 2 - 1), outside=1) + from_index(at[axis] % 3)).cast(DType.S32)
        x = self.a.load(*at)
        y = random.choice(
            [
                self.b.load(*at),
                self.b.load(*with_coordinate(at[axis] + 1), outside=0.5),
                self.b.load(*with_coordinate(lookup(m, shape[axis]))),
                self.b.load(*with_coordinate(at[axis] // 4)),
            ]
        )
        # Stepping through the tables reaches every function within a few seeds.
        for step in range(2):
            n = list(WHOLE.values())[(2 * self.seed + step) % len(WHOLE)](n, m.cast(DType.S32))
            y = list(SMOOTH.values())[(2 * self.seed + step) % len(SMOOTH)](y, x)
        y, stores = where(n > 0, y, y * 0.5), []
        if row:
            top, place = row.reduce([x, from_index(sum(row.position, at[0] * 0))], [-math.inf, -1], _last_largest)
            mean, count = row.sums(apply("tanh", y - top) / self.rows.count, (n & 1).cast(DType.S64))
            y, n = y + mean, n + place
            total = mean + ((count + place) & 3).cast(DType.F32)
            stores.append(self.per_row.store(*self.rows.point_of(at), value=total))
        if "per_column" in self.outputs:
            stores.append(self.per_column.store(*row.position, value=y / self.rows.across.count).over_points())
        written = {"floats": y, "integers": n}
        return stores + [self.outputs[name].store(*at, value=written[name]) for name in written if name in self.outputs]

    def reference(self, data):
        memory = {name: np.zeros(int(t.layout.span), t.dtype.numpy) for name, t in self.tensors.items()}
        for name, tensor in self.inputs.items():
            host.place(memory[name], tensor, data[name])
        interpret.run(self.stages()[0], memory, self.example_scalars())
        return {name: host.elements(memory[name], tensor) for name, tensor in self.outputs.items()}

    def example_scalars(self):
        return {"factor": 0.375}

    @property
    def depth(self):
        return 256 + max(self.rows.longest, self.rows.across.longest)  # a chain of functions rounds like a short sum


def _last_largest(mine, theirs):
    takes = (theirs[0] > mine[0]) | (apply("eq", theirs[0], mine[0]) & (theirs[1] > mine[1]))
    return [where(takes, new, old) for old, new in zip(mine, theirs, strict=True)]


def sweep(seed):
    random = Random(f"sweep {seed}")
    rank, tidy, varies = random.choice([1, 2, 2, 3, 4]), random.random() < 0.5, random.random() < 0.25
    largest = round(6000 ** (1 / rank))
    sizes = [random.randint(1, largest) for _ in range(rank)]
    sizes = [-(-size // 8) * 8 for size in sizes] if tidy else sizes
    shape = [str(size) for size in sizes]
    if varies:
        axis = random.randrange(rank)
        shape[axis] = f"?n{'%4' * tidy}<={sizes[axis] + 8}"
    tags = ["plain", *["transposed"] * (rank > 1), *["nhwc", "nchw8c"] * (rank == 4)]

    def tensor(dtypes, may_repeat=False):
        layout = drawing.placement(random, sizes, tags, tidy or varies, may_repeat)
        return parse_tensor(drawing.spec("x".join(shape), layout, random.choice(dtypes)), DType.F32)

    floats, integers = ["f32", "f32", "f16", "bf16"], ["s32", "s8", "u8", "s64", "u16", "bool"]
    axes = tuple(sorted(random.sample(range(rank), random.randint(0, rank)))) if seed % 3 else ()
    inputs = {"a": tensor(floats), "b": tensor(floats, True), "whole": tensor(integers), "axes": axes, "seed": seed}
    outputs = {"floats": tensor(floats), "integers": tensor(integers[:-1])}
    return Drawn(**inputs, **{name: t for name, t in outputs.items() if name in Drawn(**inputs).outputs})
