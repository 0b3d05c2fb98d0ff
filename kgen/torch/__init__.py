"""`torch.compile(model, backend="kgen")`, and a training step that stays on the device."""

import torch

from kgen.torch.compiler import backend
from kgen.torch.program import FallbackWarning
from kgen.torch.training import sync, train_step

__all__ = ["FallbackWarning", "backend", "sync", "train_step"]

if "kgen" not in torch.compiler.list_backends(exclude_tags=()):  # a clone that isn't installed has no entry point
    torch._dynamo.register_backend(backend, "kgen")
