"""Train a small convolutional network to tell noisy stripes apart by their direction, with kgen calls alone."""

import numpy as np

import kgen

CLASSES, SIZE, BATCH = 4, 12, 32
CHANNELS = (3, 8, 16)
LAYERS = range(len(CHANNELS) - 1)


def make_batch(random):
    labels = random.integers(CLASSES, size=BATCH)
    angles = (labels * np.pi / CLASSES).reshape(-1, 1, 1, 1)
    rows, columns = np.indices((SIZE, SIZE))
    phases = random.uniform(0, 2 * np.pi, (BATCH, CHANNELS[0], 1, 1))
    stripes = np.sin(1.5 * (rows * np.cos(angles) + columns * np.sin(angles)) + phases)
    images = stripes + random.standard_normal(stripes.shape)
    return kgen.asarray(images.astype("float32"), "nhwc"), kgen.asarray(labels)


def make_parameters(random):
    values = {"head": random.standard_normal((CLASSES, CHANNELS[-1], 1, 1)) / 4, "bias": np.zeros(CLASSES)}
    for layer in LAYERS:
        sources, features = CHANNELS[layer : layer + 2]
        values[f"filter{layer}"] = random.standard_normal((features, sources, 3, 3)) / (9 * sources) ** 0.5
        values[f"scale{layer}"], values[f"shift{layer}"] = np.ones(features), np.zeros(features)
    return {name: kgen.asarray(value.astype("float32")) for name, value in values.items()}


def loss_and_gradients(parameters, images, labels):
    """Twice conv, batch norm, ReLU and max pooling; then a global average, a linear layer and cross-entropy."""
    x, saved = images, []
    for layer in LAYERS:
        convolved = kgen.conv(x, parameters[f"filter{layer}"], padding=1)
        scale, shift = parameters[f"scale{layer}"], parameters[f"shift{layer}"]
        active, mean, variance = kgen.batch_norm(convolved, scale, shift, activation="relu")
        saved.append((x, convolved, mean, variance, active))
        x = kgen.max_pool(active, 2)
    features = kgen.avg_pool(x, None)
    logits = kgen.inner_product(features, parameters["head"], parameters["bias"])
    loss = kgen.cross_entropy(logits, labels)

    gradients = {}
    dlogits = kgen.cross_entropy_backward(None, logits, labels)
    gradients["head"], gradients["bias"] = kgen.inner_product_backward_weights(features, dlogits)
    dx = kgen.avg_pool_backward(kgen.inner_product_backward_data(dlogits, parameters["head"]), x.shape, None)
    for layer in reversed(LAYERS):
        x, convolved, mean, variance, active = saved[layer]
        w, scale = parameters[f"filter{layer}"], parameters[f"scale{layer}"]
        dactive = kgen.max_pool_backward(dx, active, 2)
        dconvolved, gradients[f"scale{layer}"], gradients[f"shift{layer}"] = kgen.batch_norm_backward(
            dactive, convolved, mean, variance, scale, activation="relu", y=active
        )
        gradients[f"filter{layer}"], _ = kgen.conv_backward_weights(x, dconvolved, w.shape, padding=1, bias=False)
        if layer > 0:
            dx = kgen.conv_backward_data(dconvolved, w, x.shape, padding=1)
    return loss, gradients


def train(steps, seed=0):
    """Yield the loss at each step of SGD with momentum."""
    random = np.random.default_rng(seed)
    parameters = make_parameters(random)
    velocities = {name: kgen.asarray(np.zeros(value.shape, "float32")) for name, value in parameters.items()}
    for _ in range(steps):
        loss, gradients = loss_and_gradients(parameters, *make_batch(random))
        for name, value in parameters.items():
            kgen.sgd_update(value, gradients[name], velocities[name], lr=0.05, momentum=0.9, weight_decay=1e-4)
        yield float(loss.numpy())


if __name__ == "__main__":
    for step, loss in enumerate(train(61)):
        if step % 10 == 0:
            print(f"step {step:3}  loss {loss:.4f}")
