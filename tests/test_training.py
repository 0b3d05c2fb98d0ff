"""The example models train from library calls alone, step for step as the same models do in PyTorch."""

import runpy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from autograd import assert_close
from torch.nn import functional
from using import ROOT

import kgen


def convnet(p, x, labels):
    for layer in range(2):
        x = functional.conv2d(x.double(), p[f"filter{layer}"], padding=1)
        x = functional.batch_norm(x, None, None, p[f"scale{layer}"], p[f"shift{layer}"], training=True)
        x = functional.max_pool2d(x.relu(), 2)
    return functional.cross_entropy(x.mean((2, 3)) @ p["head"].flatten(1).T + p["bias"], labels)


def llama(p, tokens, targets):
    def norm(x, name):
        return functional.rms_norm(x, [32], p[name], 1e-6)

    def rotated(x):
        turns = torch.exp(1j * torch.outer(torch.arange(12.0), 10000 ** -(torch.arange(8.0).double() / 8)))
        pairs = torch.complex(*x.chunk(2, -1)) * turns
        return torch.cat([pairs.real, pairs.imag], -1)

    x = p["table"][tokens].view(16, 12, 32)
    normed = norm(x, "attention_norm")
    q, k, v = ((normed @ p[name].T).view(16, 12, 2, 16).transpose(1, 2) for name in ("query", "key", "value"))
    attended = functional.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
    x = x + attended.transpose(1, 2).flatten(2) @ p["output"].T
    normed = norm(x, "mlp_norm")
    x = x + (functional.silu(normed @ p["gate"].T) * (normed @ p["up"].T)) @ p["down"].T
    return functional.cross_entropy((norm(x, "final_norm") @ p["head"].T).flatten(0, 1), targets)


@pytest.mark.parametrize(
    ("name", "model", "make_optimizer"),
    [
        ("train_convnet", convnet, partial(torch.optim.SGD, lr=0.05, momentum=0.9, weight_decay=1e-4)),
        ("llama_block", llama, partial(torch.optim.AdamW, lr=0.01, weight_decay=0.1)),
    ],
    ids=["convnet", "llama"],
)
def test_an_example_has_pytorchs_gradients_and_first_losses_and_learns(name, model, make_optimizer):
    example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / f"{name}.py")))
    random = np.random.default_rng(0)
    parameters = example.make_parameters(random)
    theirs = {key: torch.tensor(value.numpy()).double().requires_grad_() for key, value in parameters.items()}
    optimizer, losses = make_optimizer(theirs.values()), list(example.train(60))
    for step in range(4):
        batch = example.make_batch(random)
        optimizer.zero_grad()
        loss = model(theirs, *(torch.tensor(part.numpy()) for part in batch))
        loss.backward()
        assert_close(losses[step], loss.item())
        if step == 0:
            _, gradients = example.loss_and_gradients(parameters, *batch)
            for key, value in theirs.items():
                assert isinstance(gradients[key], kgen.Array)
                assert_close(gradients[key], value.grad.numpy())
        optimizer.step()
    assert losses[-1] < losses[0] / 4
