"""What the tests of the PyTorch backend share."""

import copy
import warnings

import pytest
import torch

import kgen.torch
from kgen.api.tracing import observing


@pytest.fixture(autouse=True)
def fresh_compiler():
    """An op that is left to PyTorch fails the test, unless the test expects the warning."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", kgen.torch.FallbackWarning)
        yield


@pytest.fixture
def launched():
    """The text of each problem that kgen runs."""
    problems = []
    with observing(lambda op, *_: problems.append(op.text)):
        yield problems


def ran(launched, *names):
    return all(any(name in problem for problem in launched) for name in names)


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="kgen", fullgraph=True, dynamic=dynamic, options=options or None)


def assert_like_eager(function, *inputs, tolerance=2e-5):
    """The results, their strides, the gradients of the float inputs that require one, and any change to the inputs."""
    sides = []
    for run in (compiled(function), function):
        own = copy.deepcopy(inputs)
        results = run(*own)
        weights = torch.Generator().manual_seed(1)
        if tracked := [result for result in results if result.requires_grad]:
            torch.autograd.backward(tracked, [torch.randn(r.shape, generator=weights).to(r.dtype) for r in tracked])
        sides.append({"results": results, "inputs": own, "gradients": [x.grad for x in own]})
    torch.testing.assert_close(*sides, rtol=tolerance, atol=tolerance, equal_nan=True)
    assert [r.is_contiguous() for r in sides[0]["results"]] == [r.is_contiguous() for r in sides[1]["results"]]
