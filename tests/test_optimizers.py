"""Optimiser steps, against PyTorch's over several steps of a falling learning rate."""

import numpy as np
import pytest
import torch
from autograd import assert_close, noise, ones
from using import assert_same

import kgen

either_kind = pytest.mark.parametrize("make", [lambda x: np.repeat(x, 2, 1)[:, ::2], kgen.asarray])


def assert_follows(optimizer_type, settings, update, make, states):
    theirs = torch.tensor(noise(9, 21), requires_grad=True)
    optimizer = optimizer_type([theirs], lr=1, **settings)
    param, state = make(noise(9, 21)), [make(0 * ones(9, 21)) for _ in range(states)]
    for step, grad in enumerate(noise(4, 9, 21), 1):
        theirs.grad, optimizer.param_groups[0]["lr"] = torch.tensor(grad), 0.1 / step
        optimizer.step()
        assert update(param, grad, *state, step=step, lr=0.1 / step, **settings) is param
        assert_close(param, theirs.detach().numpy())


@either_kind
@pytest.mark.parametrize("settings", [{}, {"momentum": 0.9}, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}])
def test_sgd_follows_pytorch(settings, make):
    def update(*arrays, step, **numbers):
        return kgen.sgd_update(*arrays, **numbers)

    assert_follows(torch.optim.SGD, settings, update, make, "momentum" in settings)


@either_kind
@pytest.mark.parametrize("optimizer_type", [torch.optim.Adam, torch.optim.AdamW])
@pytest.mark.parametrize("settings", [{"weight_decay": 0}, {"weight_decay": 0.3, "betas": (0.5, 0.9), "eps": 0.1}])
def test_adam_follows_pytorch(optimizer_type, settings, make):
    def update(*arrays, **numbers):
        return kgen.adam_update(*arrays, decoupled=optimizer_type is torch.optim.AdamW, **numbers)

    assert_follows(optimizer_type, settings, update, make, 2)


def test_an_infinite_parameter_stays_so_without_weight_decay():
    assert_same(kgen.sgd_update(np.array([np.inf, 3], "f"), ones(2), lr=1), [np.inf, 2])


def test_empty_and_0d_parameters():
    assert kgen.sgd_update(ones(0), ones(0), lr=1).shape == (0,)
    assert_same(kgen.sgd_update(ones(), ones(), lr=0.25), 0.75)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda p: kgen.sgd_update(p, ones(3), lr=1), r"param has shape \(2,\)"),
        (lambda p: kgen.sgd_update(p, ones(2), lr=-1), "lr=-1 must be at least 0"),
        (lambda p: kgen.sgd_update(p, ones(2), lr=1, momentum=0.9), "needs a velocity array"),
        (lambda p: kgen.sgd_update(p, ones(2), lr=1, nesterov=True), "nesterov needs momentum"),
        (lambda p: kgen.adam_update(p, ones(2), p, ones(2), step=1), "share memory"),
        (lambda p: kgen.adam_update(p, ones(2), None, ones(2), step=1), "pass mean="),
        (lambda p: kgen.adam_update(p, ones(2), ones(2), ones(2), step=0), "step=0"),
        (lambda p: kgen.adam_update(p, ones(2), ones(2), ones(2), step=1, betas=(0.9, 1)), "below 1"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(attempt, message):
    param = ones(2)
    with pytest.raises(kgen.Error, match=message):
        attempt(param)
    assert_same(param, ones(2))
