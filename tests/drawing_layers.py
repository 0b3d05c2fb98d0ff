"""Seeded random problems for the passes of convolution, inner product and pooling, and for reorders."""

from string import ascii_lowercase

from drawing import placement, spec, spelt

from kgen.problems.text import parse_problem

FLOATS = ["f32", "f32", "f16", "bf16"]


def blocked_tag(random, rank):
    letters = random.sample(ascii_lowercase[:rank], rank)
    blocks = (f"{random.choice([2, 3, 4, 8])}{random.choice(letters)}" for _ in range(random.randint(1, 3)))
    return "".join([*letters, *blocks])


def layout(random, shape):
    rank = len(shape)
    tags = ["plain", "channels_last", f"{ascii_lowercase[:rank]}{random.choice([8, 16])}b", blocked_tag(random, rank)]
    return placement(random, shape, tags, random.random() < 0.6)


def tensor(random, shape, dtype=""):
    return spec(spelt(shape), layout(random, shape), dtype)


def sliding(random, dilations=(1,)):
    """An image, a window and their output, with the words for stride, padding and dilation."""
    rank, axes = random.choice([1, 2, 2, 3]), []
    while len(axes) < rank:
        image, size = random.randint(1, [0, 40, 12, 6][rank]), random.choice([1, 2, 3, 3, 5 if rank < 3 else 1])
        stride, dilation = random.choice([1, 1, 2, 2, 3, 4]), random.choice(dilations)
        begin, end = random.choice([(0, 0), (size // 2, size // 2), (random.randint(-2, 4), random.randint(-2, 4))])
        if (room := image + begin + end - (size - 1) * dilation - 1) >= 0:
            axes.append((image, size, room // stride + 1, stride, f"{begin}:{end}", dilation))
    image, window, output, stride, padding, dilation = zip(*axes, strict=True)
    words = f"stride={spelt(stride)} padding={','.join(padding)}"
    return image, window, output, words + (f" dilation={spelt(dilation)}" if len(dilations) > 1 else "")


def convolution(random):
    image, window, output, words = sliding(random, (1, 1, 2, 3, 4))
    batch, groups = random.randint(1, 3), random.choice([1, 1, 2, 8, 9])
    channels, features = (random.choice([1, 1, 1, 2] if groups > 2 else [1, 3, 8, 20]) for _ in range(2))
    x, y = (batch, groups * channels, *image), (batch, groups * features, *output)
    return x, (groups * features, channels, *window), y, f"{words} groups={groups}"


def fully_connected(random):
    row = [random.choice([1, 3, 16, 20, 32]), *(random.randint(1, 4) for _ in range(random.randint(0, 3)))]
    batch, features = random.choice([1, 5, 24]), random.choice([1, 7, 40])
    return (batch, *row), (features, *row), (batch, features), ""


def gradient_words(random):
    return f"accumulate={random.randint(0, 1)} dtype={random.choice(FLOATS)}"


def forward(name, draw):
    def problem(random):
        x, w, y, words = draw(random)
        types = random.choice([("u8", "s8"), ("s8", "s8"), ("f32", "f32"), ("bf16", "bf16")])
        outs = ["", "f32", "f16", *(["s8", "u8", "s8", "s32"] if "8" in types[0] else [])]
        scale = random.choice(["", "scale=scalar", f"scale={w[0]}", f"scale={w[0]}"])
        bias = random.choice(["", f"bias={w[0]}", f"bias={w[0]}:{'s32' if '8' in types[0] else 'f16'}"])
        return (
            f"{name} x={tensor(random, x, types[0])} w={tensor(random, w, types[1])} {words} {scale} {bias} "
            f"out={spec(layout(random, y), random.choice(outs))} activation={random.choice(['identity', 'relu'])}"
        )

    return problem


def backward_data(name, draw):
    def problem(random):
        x, w, y, words = draw(random)
        words += f" image={spelt(x[2:])}" if words else ""
        tensors = f"dy={tensor(random, y)} w={tensor(random, w)} dx={layout(random, x)}"
        return f"{name}_backward_data {tensors} {words} {gradient_words(random)}"

    return problem


def backward_weights(name, draw):
    def problem(random):
        x, w, y, words = draw(random)
        words += f" window={spelt(w[2:])}" if words else ""
        tensors = f"x={tensor(random, x)} dy={tensor(random, y)} dw={layout(random, w)}"
        return f"{name}_backward_weights {tensors} {words} bias={random.randint(0, 1)} {gradient_words(random)}"

    return problem


def pooling(name):
    def problem(random):
        image, window, output, words = sliding(random)
        leading = (random.randint(1, 3), random.choice([1, 5, 16]))
        x, y = (*leading, *image), (*leading, *output)
        words += f" window={spelt(window)}" + (f" count_include_pad={random.randint(0, 1)}" if "avg" in name else "")
        if not name.endswith("backward"):
            return f"{name} x={tensor(random, x)} out={layout(random, y)} {words} dtype={random.choice(FLOATS)}"
        words += f" image={spelt(image)}" if "avg" in name else f" x={tensor(random, x)}"
        return f"{name} dy={tensor(random, y)} dx={layout(random, x)} {words} {gradient_words(random)}"

    return problem


def reorder(random):
    shape = [random.choice([1, 3, 8, 17]) for _ in range(random.randint(2, 4))]
    source, goal = (random.choice([*FLOATS, "s8", "u8", "u16", "s32", "u32", "s64", "bool"]) for _ in range(2))
    return f"reorder x={tensor(random, shape, source)} out={spec(layout(random, shape), goal)}"


DRAWS = {
    **{
        name + suffix: make(name, draw)
        for name, draw in (("conv", convolution), ("inner_product", fully_connected))
        for suffix, make in (("", forward), ("_backward_data", backward_data), ("_backward_weights", backward_weights))
    },
    **{name: pooling(name) for name in ("max_pool", "max_pool_backward", "avg_pool", "avg_pool_backward")},
    "reorder": reorder,
}


def draw(name, random):
    return parse_problem(DRAWS[name](random))
