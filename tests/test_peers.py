"""A peer's time only means something if it computes the same thing."""

import ctypes.util

import pytest

from kgen.cli.floors import bytes_moved
from kgen.cli.peers import load_peers
from kgen.cli.peers.peer import Sample
from kgen.problems.catalog import catalog
from kgen.problems.suites import read_suite
from kgen.problems.text import parse_problem
from kgen.runtime.stream import choose_stream

OPS = [op for op, _ in read_suite("ops", 64)]
SMALL, LARGE = OPS[::2], OPS[1::2]
VARIED = [
    "matmul a=3x1x5x7 b=2x7x4:transposed bias=5x1 beta=1 activation=silu",
    "conv x=2x4x9x8:nhwc w=6x2x3x2 stride=2,1 padding=1:0,-1:2 dilation=1,2 groups=2 activation=relu6",
    "conv_backward_data dy=2x6x4 w=6x4x3 image=9 stride=2 padding=1:0 accumulate=1",
    "conv_backward_weights x=1x2x4x4x4 dy=1x3x3x3x3 window=2,2,2 bias=0",
    "inner_product x=3x4x2x2:nhwc w=5x4x2x2 activation=tanh",
    "max_pool x=2x3x9 window=3 stride=2 padding=2:0",
    "avg_pool x=2x3x9x9 window=3 stride=2 padding=1 count_include_pad=0",
    "batch_norm x=4x3x5 mean=3 variance=3 residual=4x3x5",
    "batch_norm_backward dy=4x3x5 x=4x3x5 y=4x3x5 mean=3 variance=3 activation=relu training=0",
    "rms_norm x=3x8 residual=3x8",
    "rms_norm_backward dy=3x8 x=3x8 dsummed=3x8",
    "softmax x=3x4x5 axis=1 log=1",
    "reduce x=3x4x5 axis=0,2 kind=mean keepdims=1",
    "binary a=3x4 function=power",
    "sgd grad=16",
]
BLAS = ["matmul m=5 n=6 k=7 a=transposed", "matmul a=1x5x7 b=3x7x6:transposed"]


def errors_of(peer, op):
    (found,) = load_peers(peer, choose_stream("cpu")).values()
    return [contender.error for contender in found.contenders(Sample.of(op))]


def test_the_ops_suite_holds_every_op_at_a_small_and_a_large_size():
    assert sorted(op.name for op in SMALL) == sorted(op.name for op in LARGE) == list(catalog())
    assert [op.text for op in SMALL if bytes_moved(op) > 1e6] == []
    assert [op.text for op in LARGE if bytes_moved(op) < 256e6 and op.flops < 1e10] == []


def test_bytes_count_an_updated_tensor_twice_and_only_the_rows_that_are_looked_up():
    assert bytes_moved(parse_problem("sgd grad=100")) == 3 * 400
    assert bytes_moved(parse_problem("embedding table=1000x10 index=2:s32")) == 8 + 2 * 80


@pytest.mark.parametrize("op", [*SMALL, *map(parse_problem, VARIED)], ids=str)
def test_pytorch_computes_the_same(op):
    pytest.importorskip("torch")
    errors = errors_of("torch", op)
    assert errors == [None] if op.name in ("dropout", "uniform") else max(errors) < 2e-6


@pytest.mark.parametrize("problem", BLAS)
def test_numpy_computes_the_same(problem):
    assert max(errors_of("numpy", parse_problem(problem))) < 1e-6


@pytest.mark.skipif(not ctypes.util.find_library("clblast"), reason="CLBlast is not installed")
@pytest.mark.parametrize("problem", [*BLAS, "conv x=2x3x8x9 w=4x3x3x2 padding=1,0 stride=2,1 dilation=1,2"])
def test_clblast_computes_the_same(problem):
    assert max(errors_of("clblast", parse_problem(problem))) < 1e-6


def test_blas_sits_out_a_problem_with_an_epilogue():
    assert errors_of("numpy", parse_problem("matmul m=5 n=6 k=7 bias=col")) == []


def test_a_wrong_result_shows_in_the_error():
    sample = Sample.of(parse_problem("matmul m=5 n=6 k=7"))
    assert sample.relative_error({"out": sample.reference["out"] * 1.25}) == pytest.approx(0.25)
