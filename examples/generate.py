"""Generate text with Hugging Face's language models, and check the tokens against eager PyTorch's.

    python examples/generate.py [MODEL ...]

It downloads the models, and needs transformers.
"""

import sys
import warnings

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kgen.torch

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]


def check_tokens(model, prompt, count, cache="static"):
    """A static cache keeps its shape, so each token replays the same launches, and only new rows leave the device."""
    settings = {"max_new_tokens": count, "min_new_tokens": count, "do_sample": False, "pad_token_id": 0}
    expected = model.generate(**prompt, **settings)
    # `generate` calls the module's own forward, so compiling the module would leave it uncompiled.
    model.forward = torch.compile(model.forward, backend="kgen", options={"freeze": True})
    tokens = model.generate(**prompt, **settings, cache_implementation=cache)
    assert torch.equal(tokens, expected), (tokens, expected)
    return tokens


if __name__ == "__main__":
    warnings.simplefilter("error", kgen.torch.FallbackWarning)
    for name in sys.argv[1:] or MODELS:
        tokenizer = AutoTokenizer.from_pretrained(name)
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokens = check_tokens(model, tokenizer("The three primary colours are", return_tensors="pt"), 24)
        print(f"{name} gives eager PyTorch's tokens: {tokenizer.decode(tokens[0])!r}", flush=True)
