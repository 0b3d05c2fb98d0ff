"""Train one Llama-style block to continue arithmetic sequences of tokens, with kgen calls alone.

Activations are (batch * length, width). Attention sees them as (batch, heads, length, head width) views.
"""

import numpy as np

import kgen

VOCABULARY, BATCH, LENGTH, WIDTH, HEADS, HIDDEN = 16, 16, 12, 32, 2, 64
HEAD_WIDTH = WIDTH // HEADS
HALF = HEAD_WIDTH // 2

angles = np.outer(np.arange(LENGTH), np.tile(10000 ** -(np.arange(HALF) / HALF), 2)).astype("float32")
COS, SIN = kgen.asarray(np.cos(angles)), kgen.asarray(np.sin(angles) * np.repeat(np.float32([-1, 1]), HALF))
CAUSAL_MASK = kgen.asarray(np.triu(np.full((LENGTH, LENGTH), -np.inf, "float32"), 1))


def make_batch(random):
    """Each sequence has its own step, so the next token takes two earlier ones to predict."""
    starts, steps = random.integers(VOCABULARY, size=(BATCH, 1)), random.integers(1, 4, (BATCH, 1))
    tokens = (starts + steps * np.arange(LENGTH + 1)) % VOCABULARY
    return kgen.asarray(tokens[:, :-1].ravel()), kgen.asarray(tokens[:, 1:].ravel())


def make_parameters(random):
    shapes = dict.fromkeys(["query", "key", "value", "output"], (WIDTH, WIDTH))
    shapes |= {"gate": (HIDDEN, WIDTH), "up": (HIDDEN, WIDTH), "down": (WIDTH, HIDDEN), "head": (VOCABULARY, WIDTH)}
    values = {name: random.standard_normal(shape) / shape[1] ** 0.5 for name, shape in shapes.items()}
    values["table"] = random.standard_normal((VOCABULARY, WIDTH))
    values |= dict.fromkeys(["attention_norm", "mlp_norm", "final_norm"], np.ones(WIDTH))
    return {name: kgen.asarray(value.astype("float32")) for name, value in values.items()}


def split_heads(x):
    return x.reshape(BATCH, LENGTH, HEADS, HEAD_WIDTH).transpose(0, 2, 1, 3)


def merge_heads(x):
    return kgen.reorder(x.transpose(0, 2, 1, 3), "plain").reshape(BATCH * LENGTH, WIDTH)


def swap(x):
    return x.transpose(0, 1, 3, 2)


def rotate(x, combine=kgen.add):
    """The rotary embedding. With `kgen.subtract` it turns the other way, which is its gradient."""
    partners = kgen.concat([x[..., HALF:], x[..., :HALF]], -1)
    return combine(kgen.multiply(x, COS), kgen.multiply(partners, SIN))


def attention(query, key, value):
    """The result, and a function from its gradient to those of the arguments."""
    q, k, v, scale = rotate(split_heads(query)), rotate(split_heads(key)), split_heads(value), HEAD_WIDTH**-0.5
    weights = kgen.softmax(kgen.matmul(q, swap(k), alpha=scale, bias=CAUSAL_MASK))

    def backward(dy):
        dy = split_heads(dy)
        dscores = kgen.softmax_backward(kgen.matmul(dy, swap(v)), weights)
        dq = rotate(kgen.matmul(dscores, k, alpha=scale), kgen.subtract)
        dk = rotate(kgen.matmul(swap(dscores), q, alpha=scale), kgen.subtract)
        return merge_heads(dq), merge_heads(dk), merge_heads(kgen.matmul(swap(weights), dy))

    return merge_heads(kgen.matmul(weights, v)), backward


def loss_and_gradients(parameters, tokens, targets):
    gradients = {}

    def project(x, *names):
        return [kgen.inner_product(x, parameters[name]) for name in names]

    def project_backward(x, **dys):
        """Record each projection's gradient, and return the sum of what they pass back to x."""
        dx = None
        for name, dy in dys.items():
            gradients[name], _ = kgen.inner_product_backward_weights(x, dy, bias=False)
            dx = kgen.inner_product_backward_data(dy, parameters[name], out=dx, accumulate=dx is not None)
        return dx

    def norm_backward(name, dy, x, dsummed=None):
        dx, gradients[name] = kgen.rms_norm_backward(dy, x, parameters[name], dsummed=dsummed)
        return dx

    x0 = kgen.embedding(parameters["table"], tokens)
    normed0 = kgen.rms_norm(x0, parameters["attention_norm"])
    attended, attention_backward = attention(*project(normed0, "query", "key", "value"))
    normed1, x1 = kgen.rms_norm(*project(attended, "output"), parameters["mlp_norm"], residual=x0)
    gate, up = project(normed1, "gate", "up")
    hidden = kgen.swiglu(gate, up)
    normed2, x2 = kgen.rms_norm(*project(hidden, "down"), parameters["final_norm"], residual=x1)
    (logits,) = project(normed2, "head")
    loss = kgen.cross_entropy(logits, targets)

    dlogits = kgen.cross_entropy_backward(None, logits, targets)
    dx2 = norm_backward("final_norm", project_backward(normed2, head=dlogits), x2)
    dgate, dup = kgen.swiglu_backward(project_backward(hidden, down=dx2), gate, up)
    dx1 = norm_backward("mlp_norm", project_backward(normed1, gate=dgate, up=dup), x1, dx2)
    dquery, dkey, dvalue = attention_backward(project_backward(attended, output=dx1))
    dx0 = norm_backward("attention_norm", project_backward(normed0, query=dquery, key=dkey, value=dvalue), x0, dx1)
    gradients["table"] = kgen.embedding_backward(dx0, tokens, parameters["table"].shape)
    return loss, gradients


def train(steps, seed=0):
    """Yield the loss at each step of AdamW."""
    random = np.random.default_rng(seed)
    parameters = make_parameters(random)
    moments = {name: kgen.asarray(np.zeros((2, *value.shape), "float32")) for name, value in parameters.items()}
    for step in range(1, steps + 1):
        loss, gradients = loss_and_gradients(parameters, *make_batch(random))
        for name, value in parameters.items():
            mean, square = moments[name][0], moments[name][1]
            kgen.adam_update(value, gradients[name], mean, square, step=step, lr=0.01, weight_decay=0.1, decoupled=True)
        yield float(loss.numpy())


if __name__ == "__main__":
    for step, loss in enumerate(train(121)):
        if step % 20 == 0:
            print(f"step {step:3}  loss {loss:.4f}")
