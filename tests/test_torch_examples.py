"""The examples, on small seeded models. Run the scripts themselves for the real data and weights."""

from importlib import import_module

import pytest
import torch
from compiling import fresh_compiler, launched, ran  # noqa: F401
from using import ROOT

# ruff: noqa: F811


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return import_module


def striped(count):
    """Batches of noisy images, in which the label says which row is bright."""
    labels = torch.randint(8, (count, 16))
    images = torch.randn(count, 16, 1, 8, 8) / 4 + 2 * torch.eye(8)[labels][:, :, None, :, None]
    return list(zip(images, labels, strict=True))


def test_the_mnist_network_follows_eager_and_learns(example, launched):
    mnist = example("fashion_mnist")
    mnist.check_first_losses(mnist.network(dropout=False, width=8, size=8), striped(20))
    assert ran(launched, "conv_backward_weights", "conv_backward_data", "max_pool_backward", "softmax")
    mnist.train(model := mnist.network(width=8, size=8), striped(80), lr=0.02)
    assert ran(launched, "adam", "uniform")
    assert mnist.accuracy(model, striped(4)) > 0.95


def test_a_resnet_infers_and_trains_as_eager_does(example, launched):
    resnet, images = example("resnet"), torch.randn(4, 3, 16, 16)
    resnet.check_training(model := resnet.ResNet([1], True, 4, 10), images, torch.arange(4))
    assert ran(launched, "conv_backward_weights", "batch_norm_backward")
    launched.clear()
    resnet.check_inference(model, images)
    assert ran(launched, "conv", "max_pool")


@pytest.mark.parametrize(
    ("kind", "cache", "norm"), [("llama", "static", "rms_norm"), ("gpt2", "dynamic", "layer_norm")]
)
def test_a_language_model_generates_eagers_tokens(kind, cache, norm, example, launched):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "vocab_size": 50}
    extras = {"intermediate_size": 48, "num_key_value_heads": 2, "initializer_range": 0.5, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, **sizes, **extras, bos_token_id=1, tie_word_embeddings=False)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    tokens = example("generate").check_tokens(model, {"input_ids": torch.randint(2, 50, (1, 5))}, 8, cache)
    assert len(tokens[0, 5:].unique()) > 3
    assert ran(launched, "attention", "embedding", norm)
