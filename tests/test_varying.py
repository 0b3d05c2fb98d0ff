"""Lengths that keep changing share a few kernels, and results stay right."""

import logging
import re
from dataclasses import replace
from random import Random

import drawing
import drawing_layers
import numpy as np
import pytest
import test_elementwise_problems
import test_row_ops
from autograd import assert_close, noise
from using import assert_same, run_python, whole

import kgen
from kgen.api import varying
from kgen.autotune.winners import Winner, winners
from kgen.ir.general import generalised, sizes_of
from kgen.ir.interpret import evaluate
from kgen.problems.catalog import catalog
from kgen.problems.text import parse_problem
from kgen.runtime.build import fingerprint
from kgen.runtime.executable import Executable
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import planner
from kgen.verify.trial import Trial

LISTED = test_row_ops.PROBLEMS + test_elementwise_problems.PROBLEMS + test_elementwise_problems.DEFAULT_ONLY[:2]


def drawn(name, random):
    if name in drawing_layers.DRAWS:
        return drawing_layers.draw(name, random)
    if name == "matmul":
        return parse_problem(drawing.matmul(random, 80))
    return parse_problem(random.choice([text for text in LISTED if text.split()[0] == name and "?" not in text]))


def drawn_general(name, random):
    """Some extents of a random problem, whichever they are, left until run time."""
    for _ in range(200):
        op = drawn(name, random)
        sizes = sizes_of(op)
        values = sorted(set(sizes) - {1})
        chosen = random.sample(values, min(len(values), random.choice([1, 2, 2, 3])))
        if chosen and (general := generalised(op, [[n for n, s in enumerate(sizes) if s == v] for v in chosen])):
            return general
    return None


@pytest.mark.parametrize("name", sorted(catalog().keys() - {"dropout"}))
def test_a_general_kernel_gives_the_literal_problems_reference(name, request):
    stream = choose_stream()
    for seed in range(max(request.config.getoption("--seeds") // 12, 1)):
        random = Random(f"general {name} {seed}")
        op, extents = drawn_general(name, random)
        assert op.runtime_extents.keys() == extents.keys() and parse_problem(op.text) == op
        plans = planner(op, stream.device.target)
        plan = plans.plan(plans.sample(random) if seed % 2 else None)
        if all(evaluate(launch.groups, extents) for launch in plan.launches):
            Trial(op, stream, extents).check(Executable(plan, stream))


@pytest.fixture
def built(caplog):
    """Gives the problems that calls have prepared kernels for."""
    varying._history.cache_clear()
    winners.changes += 1
    caplog.set_level(logging.INFO, "kgen")
    return lambda: [
        re.match(r"(.*?) on ", record.getMessage())[1] for record in caplog.records if " runs " in record.msg
    ]


def multiply_rows(lengths, **options):
    b = whole(24, 20)
    for m in lengths:
        assert_same(kgen.matmul(whole(m, 24), b, **options), whole(m, 24) @ b)


def test_a_changing_extent_becomes_an_argument_with_an_alignment_class(built):
    multiply_rows(range(40, 70))
    rows = [re.search(r"m=(\S+)", problem)[1] for problem in built()]
    assert rows == ["40", "41", "42", "?a<=64", "?a%8<=64", "?a<=256"]


def test_a_sweep_over_sizes_stays_literal(built):
    multiply_rows([8, 16, 32, 64, 128, 256])
    assert len(built()) == 6 and not any("?" in problem for problem in built())


@pytest.mark.parametrize(
    "options", [{"deterministic": True}, {"config": "family=vector"}], ids=["deterministic", "pinned"]
)
def test_these_calls_stay_literal(built, options):
    multiply_rows(range(40, 45), **options)
    assert len(built()) == 5 and not any("?" in problem for problem in built())


def test_a_problem_that_takes_no_run_time_extent_stays_literal(built):
    for length in range(40, 44):
        assert set(np.unique(kgen.dropout(np.ones(length, "f4"), 0.5, seed=1))) == {0, 2}
        index = np.arange(length) % 3
        assert_same(kgen.scatter_add(np.zeros(3, "i8"), index, np.ones(length, "i8")), np.bincount(index))
    assert len(built()) == 8 and not any("?" in problem for problem in built())


def test_a_problem_with_its_own_winner_stays_literal(built):
    op, device = parse_problem("matmul m=45 n=20 k=24"), choose_stream().device
    plan = planner(op, device.target).plan("family=sweep")
    winners.save(Winner(op.text, device.identity, plan.config, 1e-5, 2e-5, fingerprint(plan, device)))
    multiply_rows(range(40, 47))
    assert built()[3:] == ["matmul m=?a<=64 n=20 k=24", op.text]


def test_a_steady_shape_gets_its_own_kernel_in_the_end(built):
    multiply_rows([*range(40, 44), *[44, 45] * 1000])
    assert len(built()) == 4
    multiply_rows([44, 45, 46, 44])
    assert built()[4:] == ["matmul m=44 n=20 k=24", "matmul m=45 n=20 k=24"]


def test_a_large_problem_gets_its_own_kernel_sooner():
    target = replace(choose_stream().device.target, compute_units=8)
    assert varying.calls_before_own_kernel(parse_problem("matmul m=4096 n=4096 k=4096"), target) < 10


def test_a_general_kernel_works_in_place_and_refuses_what_a_literal_one_does(built):
    for length in range(30, 38):
        x = noise(3, length)
        array = kgen.asarray(x)
        kgen.softmax(array, out=array)
        assert_close(array, np.exp(x) / np.exp(x).sum(1, keepdims=True))
        table, index = whole(length, 4), np.arange(length)[::-1]
        assert_same(kgen.embedding(table, index), table[index])
        with pytest.raises(kgen.RangeError):
            kgen.embedding(table, index + 1)
    assert len(built()) == 2 * 4


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw8c"])
def test_a_training_step_on_images_of_any_size_matches_literal_kernels(built, layout):
    def step(x, **options):
        w, geometry = whole(8, 8, 3, 3), {"stride": 2, "padding": 1, **options}
        y = kgen.conv(x, w, **geometry)
        pooled = kgen.max_pool(y, 2, **options)
        gradients = (
            kgen.conv_backward_data(y, w, x.shape, **geometry),
            *kgen.conv_backward_weights(x, y, w.shape, **geometry),
        )
        return y, pooled, kgen.max_pool_backward(pooled, y, 2, **options), *gradients

    for height, width in [(34, 59), (38, 55), (42, 51), (46, 43), (53, 38), (57, 35)]:
        x = kgen.asarray(whole(2, 8, height, width), layout)
        count, results = len(built()), step(x)
    assert len(built()) == count
    for got, expected in zip(results, step(x, deterministic=True), strict=True):
        assert_same(got, expected)


def test_a_hundred_widths_take_a_handful_of_builds_and_none_in_a_second_process():
    code = """
        from kgen.runtime import build
        from using import assert_same, whole
        build.cl_characterize.has_src_build_cache = lambda _: False
        compile = build._compile
        build._compile = lambda plan, stream: print(plan.problem.split()[0]) or compile(plan, stream)
        w = whole(6, 4, 3)
        for width in range(100, 200):
            x = whole(2, 4, width)
            y = kgen.conv(x, w)
            assert_same(y, np.einsum("bcpr,fcr->bfp", np.lib.stride_tricks.sliding_window_view(x, 3, 2), w))
            normal = (y - y.mean((0, 2), keepdims=True)) / np.sqrt(y.var((0, 2), keepdims=True) + 1e-5)
            np.testing.assert_allclose(kgen.batch_norm(y)[0], normal, atol=1e-5)
    """
    assert sorted(run_python(code)[0].split()) == ["batch_norm"] * 5 + ["conv"] * 5
    assert run_python(code)[0] == ""
