"""Whole networks under `kgen.jit`, beside the same library calls made one by one.

python benchmarks/graphs.py [--device D] [--batch 64] [--depth 50] [--layers 30] [inference] [training] [decode]
"""

import argparse
import time
from functools import partial
from itertools import count

import numpy as np

import kgen

BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
WIDTH, HIDDEN, HEADS, SHARED_HEADS, HEAD_WIDTH, VOCABULARY, CONTEXT = 576, 1536, 9, 3, 64, 49152, 256
random = np.random.default_rng(0)


def noise(*shape, scale=1.0, mean=0.0):
    return kgen.asarray(random.standard_normal(shape, np.float32) * scale + mean, device=options.device)


class ResNet:
    """Each layer returns its result and a function from that gradient to its input's, which also takes an SGD step."""

    def __init__(self, depth, training):
        self.depth, self.training, self.layers = depth, training, {}
        self.head = noise(1000, 2048 if depth == 50 else 512, scale=0.02)
        self.velocities = {}
        self(noise(2, 3, 32, 32), kgen.asarray(np.zeros(2, "int64"), device=options.device))  # makes the parameters

    def fixed(self, arrays):
        return arrays if self.training else kgen.constant(arrays)

    def update(self, name, parameter, gradient):
        if name not in self.velocities:
            self.velocities[name] = noise(*parameter.shape, scale=0)
        kgen.sgd_update(parameter, gradient, self.velocities[name], lr=1e-4, momentum=0.9)

    def layer(self, x, features, size, stride=1):
        name, channels = next(self.numbers), x.shape[1]
        if name not in self.layers:
            w = noise(features, channels, size, size, scale=(channels * size * size) ** -0.5)
            self.layers[name] = [w, *(noise(features, scale=0.01, mean=mean) for mean in (1, 0, 0, 1))]
        w, scale, shift, mean, variance = self.fixed(self.layers[name])
        geometry = {"stride": stride, "padding": size // 2}
        y = kgen.conv(x, w, **geometry)
        if not self.training:
            return kgen.batch_norm(y, scale, shift, mean=mean, variance=variance)[0], None
        z, *statistics = kgen.batch_norm(y, scale, shift, running_mean=mean, running_variance=variance)

        def backward(dz):
            dy, dscale, dshift = kgen.batch_norm_backward(dz, y, *statistics, scale)
            dx = kgen.conv_backward_data(dy, w, x.shape, **geometry) if name else None
            dw, _ = kgen.conv_backward_weights(x, dy, w.shape, bias=False, **geometry)
            for part, pair in enumerate([(w, dw), (scale, dscale), (shift, dshift)]):
                self.update((name, part), *pair)
            return dx

        return z, backward

    def block(self, x, width, stride):
        deep = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        y, backwards = x, []
        for place, layer in enumerate(deep if self.depth == 50 else [(width, 3, stride), (width, 3, 1)]):
            if place:
                y = kgen.relu(y)
                backwards.append(partial(kgen.relu_backward, x=y))
            y, back = self.layer(y, *layer)
            backwards.append(back)
        skip, skip_back = (x, lambda d: d) if x.shape == y.shape else self.layer(x, y.shape[1], 1, stride)
        out = kgen.relu(kgen.add(y, skip))

        def backward(dout):
            dy = dsum = kgen.relu_backward(dout, out)
            for back in reversed(backwards):
                dy = back(dy)
            return kgen.add(dy, skip_back(dsum))

        return out, backward

    def __call__(self, images, labels):
        self.numbers = count()
        stem, stem_back = self.layer(images, 64, 7, 2)
        stem = kgen.relu(stem)
        x, backwards = kgen.max_pool(stem, 3, stride=2, padding=1), []
        for stage, blocks in enumerate(BLOCKS[self.depth]):
            for block in range(blocks):
                x, back = self.block(x, 64 << stage, 2 if stage and not block else 1)
                backwards.append(back)
        pooled = kgen.mean(x, (2, 3))
        logits = kgen.inner_product(pooled, self.fixed(self.head))
        if self.training:
            dlogits = kgen.cross_entropy_backward(None, logits, labels, check_indices=False)
            dx = kgen.mean_backward(kgen.inner_product_backward_data(dlogits, self.head), x.shape, (2, 3))
            self.update("head", self.head, kgen.inner_product_backward_weights(pooled, dlogits, bias=False)[0])
            for back in reversed(backwards):
                dx = back(dx)
            stem_back(kgen.relu_backward(kgen.max_pool_backward(dx, stem, 3, stride=2, padding=1), stem))
        return logits


def resnet(training):
    labels = kgen.asarray(random.integers(0, 1000, options.batch), device=options.device)
    return ResNet(options.depth, training), (noise(options.batch, 3, 224, 224), labels)


def decoder():
    """One token of a Llama-style model of SmolLM2-135M's size, in the small calls that PyTorch would make."""
    shared = SHARED_HEADS * HEAD_WIDTH
    shapes = [(WIDTH, WIDTH), (shared, WIDTH), (shared, WIDTH), (WIDTH, WIDTH), *[(HIDDEN, WIDTH)] * 2, (WIDTH, HIDDEN)]
    layers = [[noise(*shape, scale=0.02) for shape in shapes] for _ in range(options.layers)]
    caches = [[noise(SHARED_HEADS, CONTEXT, HEAD_WIDTH) for _ in "kv"] for _ in layers]
    table, gain = noise(VOCABULARY, WIDTH, scale=0.02), noise(WIDTH, scale=0.01, mean=1)

    def norm(x):
        gains = kgen.rsqrt(kgen.add(kgen.mean(kgen.multiply(x, x), -1, keepdims=True), 1e-5))
        return kgen.multiply(gain, kgen.multiply(x, gains))

    def step(token, cos, sin, mask):
        def rotated(x):
            partners = kgen.concat([kgen.negative(x[..., HEAD_WIDTH // 2 :]), x[..., : HEAD_WIDTH // 2]], -1)
            return kgen.add(kgen.multiply(x, cos), kgen.multiply(partners, sin))

        x = kgen.embedding(table, token, check_indices=False)
        for (*qkv, output, gate, up, down), (keys, values) in zip(kgen.constant(layers), caches, strict=True):
            normed = norm(x)
            q, k, v = (kgen.inner_product(normed, w).reshape(SHARED_HEADS, -1, HEAD_WIDTH) for w in qkv)
            kgen.reorder(rotated(k), None, out=keys[:, -1:])
            kgen.reorder(v, None, out=values[:, -1:])
            scores = kgen.multiply(kgen.matmul(rotated(q), keys.transpose(0, 2, 1)), HEAD_WIDTH**-0.5)
            attended = kgen.matmul(kgen.softmax(kgen.add(scores, mask)), values)
            x = kgen.add(x, kgen.inner_product(attended.reshape(1, WIDTH), output))
            normed = norm(x)
            hidden = kgen.multiply(kgen.silu(kgen.inner_product(normed, gate)), kgen.inner_product(normed, up))
            x = kgen.add(x, kgen.inner_product(hidden, down))
        return kgen.inner_product(norm(x), kgen.constant(table))

    token = kgen.asarray(np.array([5]), device=options.device)
    return step, (token, noise(HEAD_WIDTH), noise(HEAD_WIDTH), noise(CONTEXT))


def timed(function, arguments):
    """Milliseconds until the call returns, and until its result is ready."""
    start = time.perf_counter()
    result = function(*arguments)
    returned = time.perf_counter()
    result.queue.finish()
    return np.array([returned - start, time.perf_counter() - start]) * 1e3


def report(name, function, arguments):
    jitted = kgen.jit(function)
    first = [timed(each, arguments)[1] for each in (jitted, function)]
    expected, got = function(*arguments).numpy(), jitted(*arguments).numpy()
    times = np.median([[timed(each, arguments) for each in (jitted, function)] for _ in range(options.runs)], 0)
    problems = jitted.problems(*arguments)
    print(f"{name}: {len(problems)} problems, {len(set(problems))} distinct", end="")
    print("" if name == "training" else f"; differs by {abs(got - expected).max() / abs(expected).max():.1e}")
    for way, start, (host, total) in zip(("jit", "one by one"), first, times, strict=True):
        print(f"  {way:10} {total:9.2f} ms, {host:7.2f} of them in Python; the first call {start / 1e3:5.1f} s")
    if options.list:
        print(*dict.fromkeys(problems), sep="\n")


CASES = {"inference": partial(resnet, False), "training": partial(resnet, True), "decode": decoder}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
parser.add_argument("--device")
parser.add_argument("--batch", type=int, default=64)
parser.add_argument("--depth", type=int, default=50, choices=BLOCKS)
parser.add_argument("--layers", type=int, default=30)
parser.add_argument("--runs", type=int, default=9)
parser.add_argument("--list", action="store_true", help="print the distinct problems")

if __name__ == "__main__":
    options = parser.parse_args()
    for case in options.cases or CASES:
        report(case, *CASES[case]())
