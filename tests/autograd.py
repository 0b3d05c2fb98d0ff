"""Small arrays, and PyTorch's gradients to compare with."""

import numpy as np
import torch


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def assert_close(got, wanted):
    np.testing.assert_allclose(np.asarray(got), wanted, rtol=1e-5, atol=2e-5)


def differentiated(function, *arrays):
    """The result, a gradient for it, and PyTorch's gradients of the arrays."""
    leaves = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    y = function(*leaves)
    dy = noise(*y.shape)
    y.backward(torch.tensor(dy))
    return y.detach().numpy(), dy, *(leaf.grad.numpy() for leaf in leaves)
