"""What `kgen.jit` fuses, folds and does only once, and that a fused op is an op like any other."""

import logging
from random import Random

import numpy as np
import pytest
from using import whole

import kgen
from kgen.api import varying
from kgen.autotune.choice import choose
from kgen.autotune.winners import shipped, winners
from kgen.graph import replay
from kgen.graph.buffers import sharing
from kgen.graph.nodes import Storage
from kgen.ir.fused import members_of
from kgen.ir.target import named_target
from kgen.problems.text import parse_problem
from kgen.runtime.executable import Executable
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import planner
from kgen.verify.trial import Trial


def residual_layer(x, w, bias):
    return kgen.reorder(kgen.relu(kgen.add(kgen.add(kgen.matmul(x, w), bias), x)), None, "float16")


def rms_norm_in_pieces(x, w, bias):
    return kgen.multiply(
        kgen.multiply(x, kgen.rsqrt(kgen.add(kgen.mean(kgen.multiply(x, x), -1, keepdims=True), 1))), bias
    )


def softmax_in_pieces(x, w, bias):
    powers = kgen.exp(kgen.subtract(x, kgen.max(x, -1, keepdims=True)))
    return kgen.divide(powers, kgen.sum(powers, -1, keepdims=True))


def rotation(x, w, bias):
    return kgen.add(x, kgen.multiply(kgen.concat([kgen.negative(x[:, 12:]), x[:, :12]], -1), bias))


def transposed_copy(x, w, bias):
    return kgen.matmul(x, kgen.reorder(w.T, "plain"))


def update_in_place(x, w, bias):
    return kgen.reorder(kgen.subtract(x, kgen.multiply(kgen.tanh(x), 0.5)), None, out=x)


def training_norm(x, w, bias):
    return kgen.relu(kgen.add(kgen.batch_norm(x, bias)[0], x))


CHAINS = [
    residual_layer,
    rms_norm_in_pieces,
    softmax_in_pieces,
    rotation,
    transposed_copy,
    update_in_place,
    training_norm,
]


def operands(rows):
    return [kgen.asarray(whole(*shape) / 4) for shape in ((rows, 24), (24, 24), (24,))]


@pytest.fixture
def launches(monkeypatch):
    """The names of the kernels that replays enqueue."""
    names, enqueue = [], replay.enqueue_all

    def noting(stream, bound, after):
        names.extend(launch.kernel.function_name for launch in bound)
        return enqueue(stream, bound, after)

    monkeypatch.setattr(replay, "enqueue_all", noting)
    return names


@pytest.mark.parametrize("chain", CHAINS)
def test_a_chain_becomes_one_problem_that_passes_its_check(chain):
    jitted, stream = kgen.jit(chain), choose_stream()
    (text,) = jitted.problems(*operands(10))
    np.testing.assert_allclose(jitted(*operands(10)), chain(*operands(10)), 1e-5, 1e-6)
    op = parse_problem(text)
    plans = planner(op, stream.device.target)
    assert op.text == text
    Trial(op, stream).check(Executable(plans.plan(plans.sample(Random(text))), stream))


@pytest.mark.parametrize("chain", [residual_layer, rms_norm_in_pieces, rotation])
def test_varying_lengths_share_a_fused_kernel(chain, caplog):
    varying._history.cache_clear()
    caplog.set_level(logging.INFO, "kgen")
    jitted, lengths = kgen.jit(chain), [33, 34, 35, 36, 37, 38, 39, 41, 42]
    for rows in lengths:
        for _ in range(2):
            got = jitted(*operands(rows))
    built = [record.getMessage() for record in caplog.records if " runs " in record.msg]
    assert len(built) == 4 and "?a<=64" in built[-1]
    np.testing.assert_allclose(got, chain(*operands(lengths[-1])), 1e-5, 1e-6)


@pytest.mark.parametrize("batches", [[3] * 12, [9, 10, 11, 13] * 3], ids=["length", "both"])
def test_varying_sizes_around_a_reshape_stop_needing_builds(batches, caplog):
    def layer(x, w):
        return kgen.multiply(kgen.matmul(x.reshape(-1, 24), w).reshape(x.shape), x[:1])

    varying._history.cache_clear()
    caplog.set_level(logging.INFO, "kgen")
    jitted, w, builds = kgen.jit(layer), whole(24, 24), []
    for batch, length in zip(batches, range(41, 64, 2), strict=True):
        caplog.clear()
        x = whole(batch, length, 24)
        np.testing.assert_array_equal(jitted(x, w), x @ w * x[:1])
        builds.append(sum(" runs " in record.msg for record in caplog.records))
    assert sum(builds[-3:]) == 0, builds
    assert len(jitted.problems(x, w)) == (1 if len(set(batches)) == 1 else 2)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: kgen.exp(kgen.add(kgen.matmul(x, x.T), 1)), whole(3, 0)),
        (lambda x: kgen.multiply(kgen.add(x, 3), x), whole(dtype="int64")),
        (lambda x: kgen.add(kgen.multiply(x, 100), 100), whole(19, dtype="int8")),
        (lambda x: kgen.equal(kgen.multiply(x, 0.1), 0.1), whole(19, dtype="float16")),
        (lambda x: kgen.reorder(kgen.relu(kgen.reorder(x, "nChw8c")), "plain"), whole(2, 5, 3, 3)),
    ],
    ids=["empty", "0-d", "wrapping", "compared half", "padded"],
)
def test_odd_arrays_give_what_they_do_unfused(function, x):
    np.testing.assert_allclose(kgen.jit(function)(x), function(x), 1e-6, strict=True)


def test_a_conversion_still_rounds():
    def rounded(x):
        return kgen.subtract(x, kgen.reorder(x, None, "float16")), kgen.add(kgen.reorder(x, None, "uint8"), 0.5)

    x = np.array([300.1, -0.3], "float32")
    np.testing.assert_equal(kgen.jit(rounded)(x), rounded(x))


def test_batch_norm_is_folded_and_constants_are_prepared_once(launches):
    w, vectors = whole(16, 16, 3, 3) / 8, [abs(whole(16, seed=n)) + 1 for n in range(4)]

    def block(x):
        weights, (scale, shift, mean, variance) = kgen.constant((w, vectors))
        norm = {"mean": mean, "variance": variance}
        y = kgen.relu(kgen.batch_norm(kgen.conv(x, weights, padding=1), scale, shift, **norm)[0])
        y = kgen.conv(y, weights, shift, padding=1)
        return kgen.batch_norm(y, scale, shift, residual=x, activation="relu", **norm)[0]

    jitted, x = kgen.jit(block), kgen.asarray(whole(2, 16, 6, 6))
    for _ in range(3):
        launches.clear()
        np.testing.assert_allclose(jitted(x), block(x), 1e-5, 1e-4)
    first, second = (op for op in map(parse_problem, jitted.problems(x)) if op.flops)
    assert [member.name for member in members_of(second)] == ["conv", "binary", "unary"]
    assert len(launches) == 2 or not x.device.is_cpu
    assert ("out=nhwc" in first.text) == x.device.is_cpu


def test_identical_layers_share_a_kernel():
    def layers(x, weights):
        for w in weights:
            x = kgen.tanh(kgen.matmul(x, w))
        return x

    problems = kgen.jit(layers).problems(whole(4, 8), [whole(8, 8, seed=n) for n in range(3)])
    assert len(problems) == 3 and len(set(problems)) == 1


def test_temporaries_share_buffers_only_if_their_lives_are_apart():
    a, b, c, d = (Storage(size) for size in (10, 40, 30, 20))
    assert sharing([[a], [a, b], [b, c], [c, d]]) == [[b, d], [c, a]]


def test_a_fused_problem_is_tuned_and_remembered():
    jitted, arrays = kgen.jit(residual_layer), operands(7)
    with kgen.tuning(budget=2):
        jitted(*arrays)
    assert winners.load(*jitted.problems(*arrays), arrays[0].device.identity)
    np.testing.assert_array_equal(jitted(*arrays), residual_layer(*arrays))


def test_a_fused_product_borrows_the_bare_ones_winner():
    target, bare = named_target("h100"), "conv x=64x64x56x56 w=256x64x1x1"
    op = parse_problem(f"fused {bare} bias=256 | unary x=64x256x56x56 function=relu | push x=out drop=out")
    choice = choose(op, target)
    assert (choice.neighbour, choice.config) == (bare, shipped("hopper")[bare].config)
    assert {"packed_b"} in [launch.written for launch in planner(op, target).plan(choice.config).launches]


@pytest.mark.parametrize(
    ("joint", "complaint"),
    [
        ("push x=out+1", "doesn't lie in"),
        ("pull x=out", "never stored"),
        ("push y=out", "no input y"),
        ("push x", "look like"),
    ],
)
def test_a_wrong_joint_is_refused(joint, complaint):
    with pytest.raises(kgen.ArgumentError, match=complaint):
        parse_problem(f"fused unary x=8 function=exp | unary x=8 function=relu | {joint}")
