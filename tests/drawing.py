"""Seeded random problems: ragged and tidy sizes, odd strides, every epilogue."""

from kgen.ops.activation import ACTIVATIONS
from kgen.problems.text import parse_problem


def spec(*parts):
    return ":".join(filter(None, parts))


def spelt(shape):
    return "x".join(map(str, shape))


def strides(random, shape, may_repeat=False):
    """Any order of axes, with gaps between rows and sometimes a reversed or broadcast axis."""
    steps, step = [0] * len(shape), random.choice([1, 1, 1, 2])
    for axis in random.sample(range(len(shape)), len(shape)):
        steps[axis] = step * random.choice([1, 1, 1, 1, -1, 0 if may_repeat else 1])
        step = step * shape[axis] + random.choice([0, 0, 1, 8])
    return f"strides[{','.join(map(str, steps))}]"


def placement(random, shape, tags, tidy, may_repeat=False):
    if tidy or random.random() < 0.5:
        return random.choice(tags)
    return spec(strides(random, shape, may_repeat), random.choice(["", "unaligned"]))


def epilogue(random):
    return f"activation={random.choice(['identity', 'relu', *ACTIVATIONS])}"


def matmul(random, largest=200):
    tidy = random.random() < 0.4
    m, n, k = (
        8 * random.randint(1, largest // 8)
        if tidy
        else random.choice([random.randint(1, 9), *[random.randint(1, largest)] * 3])
        for _ in range(3)
    )
    batch = random.choice([(), (), (3,), (2, 3)])
    a, b = ((*(random.choice([size, size, 1]) for size in batch), *matrix) for matrix in ((m, k), (k, n)))
    out = (*map(max, a[:-2], b[:-2]), m, n)
    tags = ["plain", "transposed"]
    words = [
        f"{name}={spec(spelt(shape), placement(random, shape, tags, tidy, True))}"
        for name, shape in (("a", a), ("b", b))
    ]
    words += [
        f"out={placement(random, out, ['plain', *tags], tidy)}",
        f"beta={random.choice([0, 0, 1])}",
        epilogue(random),
    ]
    words += random.choice([[], [f"bias={n}"], [f"bias={m}x1"]])
    return " ".join(["matmul", *words])


def conv(random, largest=200):
    rank, groups = random.choice([1, 2, 2, 2, 3]), random.choice([1, 1, 1, 2, 5])
    channels, features = (random.choice([1, 3, 8, 16, 20, 32, 64][: largest // 12]) for _ in range(2))
    window = [random.choice([1, 1, 2, 3, 3, 5 if rank < 3 else 1]) for _ in range(rank)]
    stride, dilation = ([random.choice([1, 1, 1, 2, 3]) for _ in range(rank)] for _ in range(2))
    padding = [
        random.choice([(0, 0), (size // 2, size // 2), (random.randint(0, 3), random.randint(0, 2))]) for size in window
    ]
    image = [
        (size - 1) * gap + random.randint(1, round(largest ** (1 / rank)))
        for size, gap in zip(window, dilation, strict=True)
    ]
    x, w = (random.randint(1, 3), groups * channels, *image), (groups * features, channels, *window)
    tags = ["plain", "channels_last"]
    words = [
        f"{name}={spec(spelt(shape), placement(random, shape, tags, random.random() < 0.6))}"
        for name, shape in (("x", x), ("w", w))
    ]
    words += [f"stride={spelt(stride)}", f"dilation={spelt(dilation)}", f"groups={groups}", epilogue(random)]
    words += [f"padding={','.join(f'{begin}:{end}' for begin, end in padding)}"]
    words += random.choice([[], [f"bias={w[0]}"]]) + random.choice([[], [], [f"out={random.choice(tags)}"]])
    return " ".join(["conv", *words])


def contraction(random, largest=200):
    text = random.choice([matmul, conv])(random, largest)
    precision = random.choice(["float32"] * 4 + ["tf32"])
    return parse_problem(f"{text} dtype={random.choice(['f32', 'f32', 'f16', 'bf16'])} precision={precision}")
