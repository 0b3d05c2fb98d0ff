"""Random graphs under `kgen.jit` against the same calls run one by one."""

from random import Random

import numpy as np

import kgen

SHAPES = [(2, 4, 6, 8), (3, 16, 20), (5, 32), (1, 3, 5, 7)]
CALLS = 3


class Drawing:
    """The same seed makes the same calls, on arrays or on their stand-ins."""

    def __init__(self, seed, arrays, constants):
        self.random, self.arrays, self.constants = Random(seed), list(arrays), constants

    def pick(self):
        return self.random.choice(self.arrays[-2:] if self.random.random() < 0.8 else self.arrays)

    def constant(self, *shape):
        start = self.random.choice([0, 4, 5])
        return self.constants[start : start + int(np.prod(shape))].reshape(shape)

    def partner(self, x):
        alike = [other for other in self.arrays if other.shape == x.shape]
        broadcast = [self.random.choice([1, size]) for size in x.shape]
        return self.random.choice([*alike, self.random.choice(alike or [2]), self.constant(*broadcast), 0.5])

    def axis(self, x):
        return self.random.choice([-1, self.random.randrange(x.ndim)])

    def unary(self, x):
        return self.random.choice([kgen.relu, kgen.tanh, kgen.sigmoid, kgen.negative, kgen.silu])(x)

    def binary(self, x):
        return self.random.choice([kgen.add, kgen.multiply, kgen.subtract, kgen.maximum])(x, self.partner(x))

    def select(self, x):
        mask = kgen.greater(self.constant(*x.shape[-1:]), 0)
        return kgen.where(mask, x, self.partner(x))

    def view(self, x):
        axis, order = self.axis(x) % x.ndim, self.random.sample(range(x.ndim), x.ndim)
        part = self.random.choice([slice(1, None), slice(None, None, 2), slice(None, None, -1)])
        part = part if x.shape[axis] > 1 else slice(None)
        return self.random.choice([x.transpose(order), x[(*[slice(None)] * axis, part)]])

    def reshape(self, x):
        x = kgen.reorder(x, "plain")
        return x.reshape(-1, x.shape[-1]) if self.random.random() < 0.5 or x.size % 4 else x.reshape(2, -1, 2)

    def reduce(self, x):
        summary = self.random.choice([kgen.mean, kgen.max])(x, self.axis(x), keepdims=True)
        return self.random.choice([summary, kgen.subtract(x, kgen.tanh(summary))])

    def normalise(self, x):
        return kgen.softmax(x, self.axis(x)) if self.random.random() < 0.5 else kgen.rms_norm(x, eps=0.1)

    def product(self, x):
        return kgen.matmul(x, self.constant(x.shape[-1], 12), alpha=x.shape[-1] ** -0.5)

    def layer(self, x):
        if x.ndim != 4:
            return self.product(x)
        stride, channels = self.random.choice([1, 2]), x.shape[1]
        w = self.constant(4, channels, 3, 3)
        y = kgen.conv(x, w, self.random.choice([None, self.constant(4)]), padding=1, stride=stride)
        if self.random.random() < 0.4:
            return kgen.conv_backward_data(kgen.tanh(y), w, x.shape, padding=1, stride=stride)
        vectors = {name: self.constant(4) for name in ("scale", "shift", "mean")}
        return kgen.batch_norm(y, variance=self.constant(4), eps=9.0, activation="tanh", **vectors)[0]

    def batch_norm(self, x):
        if x.size == x.shape[1]:
            return x
        y, mean, variance = kgen.batch_norm(x, eps=0.1)
        return self.random.choice([y, kgen.batch_norm_backward(kgen.tanh(y), x, mean, variance, eps=0.1)[0]])

    def pool(self, x):
        return kgen.max_pool(x, 3, stride=2, padding=1) if x.ndim > 2 else kgen.dropout(x, 0.25, seed=3)

    def concat(self, x):
        if x.size > 400:
            return x
        return kgen.concat([kgen.negative(x), x, kgen.tanh(x)][: self.random.randint(1, 3)], self.axis(x))

    def look_up(self, x):
        index = kgen.reorder(kgen.greater(self.constant(*x.shape), 0), None, "int32")
        axis = self.axis(x)
        return kgen.gather(x, index, axis) if x.shape[axis] > 1 else x

    def overwrite(self, x):
        targets = [other for other in self.arrays if other.shape == x.shape]
        out = self.random.choice([*targets, x[::-1]])
        return kgen.add(kgen.tanh(x), self.partner(x), out=out)

    def overwrite_part(self, x):
        kgen.sigmoid(x[..., :1], out=x[..., -1:])
        return x

    def update(self, x):
        return kgen.sgd_update(x, kgen.tanh(x), lr=0.5)

    def results(self):
        kinds = [self.unary, self.binary] * 3 + [self.view, self.reduce, self.overwrite] * 2
        kinds += [self.select, self.reshape, self.normalise, self.product, self.layer, self.layer, self.batch_norm]
        kinds += [self.pool, self.concat, self.look_up, self.overwrite_part, self.update]
        for _ in range(self.random.randint(3, 8)):
            self.arrays.append(self.random.choice(kinds)(self.pick()))
        return [self.arrays[-1], *self.random.sample(self.arrays, self.random.randint(0, 1))]


def test_a_random_graph_means_what_its_calls_do(seed):
    random = np.random.default_rng(seed)
    shape, layout = SHAPES[seed % len(SHAPES)], random.choice(["plain", "channels_last"])
    constants = kgen.asarray(random.uniform(-1, 1, 2**14).astype("float32"))

    def function(*arrays):
        return Drawing(seed, arrays, kgen.constant(constants)).results()

    jitted = kgen.jit(function)
    for _ in range(CALLS):
        data, outcomes = random.standard_normal((2, *shape), np.float32), []
        for run in (function, jitted):
            arrays = [kgen.asarray(data[0], layout), kgen.asarray(data[1])]
            outcomes.append([*run(*arrays), *arrays])
        for expected, got in zip(*outcomes, strict=True):
            assert got.strides == expected.strides
            np.testing.assert_allclose(got, expected, 2e-5, 2e-5)
