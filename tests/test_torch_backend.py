"""What the backend promises about weights, memory, settings and ops that it lacks."""

import copy
import io
import pickle
import signal
import tomllib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from compiling import assert_like_eager, compiled, fresh_compiler, launched, ran  # noqa: F401
from torch import nn
from torch.testing import assert_close
from using import ROOT, run_python

import kgen
import kgen.torch
from kgen.runtime import executable
from kgen.runtime.array import Array
from kgen.torch import optimizers as updates

# ruff: noqa: F811


@pytest.fixture
def moved(monkeypatch):
    """The bytes of each copy to the device, and of each from it."""
    up, down = [], []

    def spy(usual):
        return lambda stream, tensor, *rest, **more: up.append(tensor.bytes) or usual(stream, tensor, *rest, **more)

    for name in ("uploaded", "over_host"):
        monkeypatch.setattr(Array, name, staticmethod(spy(getattr(Array, name))))
    download = Array.download
    monkeypatch.setattr(Array, "download", lambda array, span: down.append(span.nbytes) or download(array, span))
    return up, down


def test_kgen_alone_leaves_torch_out_and_the_entry_point_names_the_backend():
    run_python("import sys; kgen.jit, kgen.attention; assert 'torch' not in sys.modules")
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    assert points["torch_dynamo_backends"] == {"kgen": "kgen.torch:backend"}


@torch.no_grad()
def test_a_weight_that_changes_behind_pytorchs_counter_is_seen():
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    run, view = compiled(model), model.weight.detach().numpy()
    model.weight.grad = torch.ones(8, 8)
    for change in (
        lambda: None,
        lambda: view.fill(2),
        model.bias.data.zero_,
        torch.optim.Adam([model.weight], 1, fused=True).step,
    ):
        change()
        assert_close(run(x), model(x))


@torch.no_grad()
def test_frozen_weights_go_up_once_but_follow_a_loaded_checkpoint(moved):
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    run = compiled(model, freeze=True)
    first = run(x)
    moved[0].clear()
    assert_close(run(-x), model(-x))
    assert moved[0] == [x.nbytes]
    assert_close(first, model(x))
    model.load_state_dict(nn.Linear(8, 8).state_dict())
    assert_close(run(x), model(x))


@torch.no_grad()
def test_only_a_caches_new_rows_cross_and_the_hosts_copy_stays_right(moved):
    cache = torch.zeros(2, 256, 4)
    torch._dynamo.mark_static_address(cache)
    run, rows = compiled(lambda at, row: cache.index_copy_(1, at, row).sum(), freeze=True), torch.ones(2, 1, 4)
    assert run(torch.tensor([0]), rows) == 8
    for sizes in moved:
        sizes.clear()
    assert run(torch.tensor([5]), rows) == 16 == cache.sum() and cache[1, 5, 3] == 1
    assert sum(map(sum, moved)) < cache.nbytes / 10
    with pytest.raises(IndexError, match="256"):
        run(torch.tensor([256]), rows)
    assert run(torch.tensor([5]), rows) == 16
    cache.zero_()
    assert run(torch.tensor([1]), rows) == 8


def test_saved_activations_stay_on_the_device_and_serve_late_or_repeated_backward_passes(moved):
    def function(x):
        return (x[:, None] * x).tanh().sum()

    x = torch.randn(64, requires_grad=True)
    run = compiled(function)
    losses = run(x), run(2 * x)
    for loss in (*losses, losses[0]):
        loss.backward(retain_graph=True)
    assert max(map(max, moved)) <= x.nbytes
    assert_close(x.grad, torch.autograd.grad(2 * function(x) + function(2 * x), x)[0], rtol=1e-4, atol=1e-4)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        assert_close(*(torch.autograd.grad(f(x), x) for f in (run, function)), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_results_share_memory_as_in_eager():
    def function(x):
        y = x + 1
        return y, y[1], x.t(), x + 1

    y, row, turned, twin = compiled(function)(x := torch.zeros(2, 3))
    row += 1
    turned -= 1
    assert (y.sum(), twin.sum(), x.sum()) == (9, 6, -6)


def test_ops_that_kgen_lacks_run_in_pytorch_with_one_warning(launched):
    def function(x):
        return ((x * 2).sort().values.relu().double().cumprod(0).float() + x.diagonal(),)

    with pytest.warns(kgen.torch.FallbackWarning, match="aten.cumprod.*aten.sort") as caught:
        assert_like_eager(function, torch.randn(3, 3, requires_grad=True))
    assert [warning.category for warning in caught].count(kgen.torch.FallbackWarning) == 1
    assert ran(launched, "multiply")


@torch.no_grad()
def test_changing_lengths_and_repeated_layers_share_kernels(monkeypatch):
    builds, build = [], executable.build
    monkeypatch.setattr(executable, "build", lambda plan, *rest: builds.append(plan.problem) or build(plan, *rest))
    model = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(24, 24), nn.Tanh())))
    run = compiled(model)
    for rows in [*range(33, 63, 2), 33, 33, 33]:
        assert_close(run(x := torch.randn(rows, 24)), model(x))
    assert 0 < len(builds) <= 16, builds


def test_dropout_follows_the_seed_and_its_gradient_has_the_same_mask():
    run, x = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25))), torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    (first, beside), (later, _) = run(x), run(x)
    torch.manual_seed(1)
    assert torch.equal(run(x)[0], first) and not torch.equal(first, beside) and not torch.equal(first, later)
    assert abs((first == 0).float().mean() - 0.25) < 0.03 and abs(first.mean() - 1) < 0.04
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


def test_pytorchs_settings_reach_the_kernels(launched):
    run, x = compiled(lambda x: x @ x), torch.ones(8, 8)
    run(x)
    assert not ran(launched, "tf32") and not ran(launched, "deterministic")
    try:
        torch.set_float32_matmul_precision("high")
        torch.use_deterministic_algorithms(True)
        assert (run(x) == 8).all()
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.use_deterministic_algorithms(False)
    assert ran(launched[-1:], "precision=tf32", "deterministic=1")


def test_bad_indices_and_options_are_refused():
    run, table = compiled(lambda table, index: table[index + 1]), torch.eye(3)
    assert_close(run(table, torch.tensor([-4, 1])), table[[0, 2]])
    with pytest.raises(kgen.RangeError, match="index 3"):
        run(table, torch.tensor([0, 2]))
    with pytest.raises(Exception, match="did you mean 'freeze'"):
        compiled(torch.neg, frozen=True)(table)


@pytest.mark.parametrize(
    "make",
    [
        lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9, weight_decay=0.1, nesterov=True),
        lambda parameters: torch.optim.AdamW(parameters, 0.01, eps=1e-3),
    ],
    ids=["sgd", "adamw"],
)
def test_a_train_step_stays_on_the_device_and_pytorch_never_sees_stale_weights(make, moved):
    model = nn.Sequential(nn.Linear(32, 8, bias=False), nn.BatchNorm1d(8))
    eager, x, labels = copy.deepcopy(model), torch.randn(6, 32), torch.arange(6)
    optimizers = make(model.parameters()), make(eager.parameters())
    step = kgen.torch.train_step(lambda x, labels: F.cross_entropy(model(x), labels), optimizers[0])

    def both():
        for optimizer in optimizers:
            optimizer.zero_grad()
            optimizer.param_groups[0]["lr"] *= 0.9
        (loss := F.cross_entropy(eager(x), labels)).backward()
        optimizers[1].step()
        assert_close(step(x, labels), loss)

    both()
    for sizes in moved:
        sizes.clear()
    both()
    assert sorted(moved[0]) == [labels.nbytes, x.nbytes] and sum(moved[1]) < model[0].weight.numel() * 4
    with torch.no_grad():
        assert_close(compiled(model[0])(x), eager[0](x))
    both()
    kgen.torch.sync()
    assert_close(torch.as_tensor(model[0].weight, dtype=torch.float64), eager[0].weight.double())
    both()
    torch.save(optimizers[0].state_dict(), file := io.BytesIO())
    assert_close(torch.load(io.BytesIO(file.getvalue()))["state"], optimizers[1].state_dict()["state"])
    held = model.state_dict()
    both()
    for weights in (held, eager.state_dict()):
        weights["0.weight"].numpy()[0] = 1
    both()
    assert_close(held, eager.state_dict())
    with pytest.raises(IndexError):
        step(x, labels + 5)
    assert_close(model[0].weight, eager[0].weight)


class Doubled(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: 2 * x)


@pytest.mark.filterwarnings("ignore:To copy construct", "ignore:.*torch.jit", "ignore:torch.asarray")
def test_every_reader_gets_a_train_steps_latest_weights(monkeypatch):
    model, x = nn.Linear(2, 2), torch.ones(1, 2)
    weight, expected = model.weight, model.weight.detach().clone()
    groups = [{"params": [parameter]} for parameter in (model.bias, weight)]
    step = kgen.torch.train_step(lambda x: model(x).sum(), torch.optim.SGD(groups, 1))

    for read in (
        torch.tensor,
        torch.Tensor,
        x.new_tensor,
        lambda w: torch.from_dlpack(torch.utils.dlpack.to_dlpack(w)).clone(),
        lambda w: torch.func.grad(lambda y: (y * w).sum())(torch.ones(2, 2)),
        lambda w: torch.as_tensor(w, dtype=torch.float64),
        lambda w: torch.asarray(w, copy=True),
        lambda w: np.asarray(w.detach().clone()),
        lambda w: pickle.loads(pickle.dumps(w)),
    ):
        step(x)
        assert weight.is_leaf and weight.grad is None and type(weight) is not nn.Parameter
        assert_close(torch.as_tensor(read(weight)).float(), expected.sub_(1))
    step(x)
    with pytest.raises(RuntimeError, match="incompatible tensor type"):
        torch.empty(2, 2).data = weight
    with pytest.raises(kgen.ArgumentError, match="sync"):
        torch.jit.trace(model, x)
    assert torch.as_tensor(weight) is weight
    twin = copy.deepcopy(model)
    assert type(twin.weight) is nn.Parameter and torch.allclose(twin.weight, expected.sub_(1))
    for use in (Doubled.apply, lambda w: 2 * torch.as_tensor(w, dtype=torch.float64)):
        step(x)
        use(weight).sum().backward()
        assert (weight.grad == 2).all() and torch.allclose(weight, expected.sub_(1))
        weight.grad = None
    state = updates.Updater._state
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(updates.Updater, "_state", lambda *given: signal.raise_signal(signal.SIGINT) or state(*given))
        step(x)
    assert_close(weight, expected.sub_(1))
    with torch.autocast("cpu"), torch.no_grad():
        model(x)  # the cache of casts now refers to the weights
        with torch.autocast("cpu", enabled=False):
            step(x)
    assert_close(weight, expected.sub_(1))
    step(x)
    torch.jit.save(torch.jit.script(model), file := io.BytesIO())
    assert_close(torch.jit.load(io.BytesIO(file.getvalue())).weight, expected.sub_(1))
    scripted = torch.jit.script(model)
    step(x)
    assert_close(scripted(x), model(x))


def test_train_step_refuses_what_it_cannot_follow():
    weight = nn.Parameter(torch.ones(3))
    with pytest.raises(kgen.ArgumentError, match="not RMSprop"):
        kgen.torch.train_step(torch.sum, torch.optim.RMSprop([weight]))
    with pytest.raises(kgen.ArgumentError, match="amsgrad"):
        kgen.torch.train_step(torch.sum, torch.optim.Adam([weight], amsgrad=True))
    with pytest.raises(kgen.ArgumentError, match="computed outside"):
        kgen.torch.train_step(lambda x: x.sum(), torch.optim.SGD([weight]))(weight * 2)
