"""Norms, softmax and reductions as problems: their text, and their kernels under default and sampled configs."""

from random import Random

import pytest

from kgen.problems.text import parse_problem
from kgen.runtime.executable import Executable
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import planner
from kgen.verify.trial import Trial

PROBLEMS = [
    "batch_norm x=4x6x7x7 scale=6 shift=6 activation=relu running=1",
    "batch_norm x=3x20x5x6:nhwc residual=3x20x5x6 activation=relu dtype=bf16",
    "batch_norm x=3x19x5x6:nChw16c scale=19 shift=19",
    "batch_norm x=2x16x9:aBc8b mean=16 variance=16 shift=16 out=plain",
    "batch_norm x=2x3x96x96",
    "batch_norm x=?n<=9x8x?w<=30 running=1",
    "batch_norm_backward dy=4x6x7x7:nhwc x=4x6x7x7 mean=6 variance=6 scale=6",
    "batch_norm_backward dy=3x32x4x5 x=3x32x4x5:nChw16c y=3x32x4x5:nChw16c mean=32 variance=32 activation=relu "
    "residual=1",
    "batch_norm_backward dy=40x7 x=40x7 mean=7:f32 variance=7:f32 training=0 dtype=f16",
    "rms_norm x=5x512 weight=512",
    "rms_norm x=2x3x77:unaligned weight=77 residual=2x3x77 dtype=f16",
    "rms_norm x=?n<=9x40000 dtype=bf16",
    "layer_norm x=33x100:transposed weight=100 bias=100",
    "rms_norm_backward dy=70x96 x=70x96 weight=96",
    "rms_norm_backward dy=?n<=50x33 x=?n<=50x33 dsummed=?n<=50x33 dtype=bf16",
    "layer_norm_backward dy=3x9x130 x=3x9x130 weight=130",
    "layer_norm_backward dy=9x1 x=9x1",
    "softmax x=7x1000",
    "softmax x=2x40000 log=1",
    "softmax x=3x10x6x7 axis=1 dtype=f16",
    "softmax_backward dy=9x100 y=9x100",
    "softmax_backward dy=30x21 y=30x21 axis=0 log=1",
    "cross_entropy logits=33x10 target=33:s64",
    "cross_entropy logits=3x9000 target=3:s64 reduction=sum",
    "cross_entropy logits=2x5x3x7 target=2x3x7:s32 reduction=none ignore_index=255",
    "cross_entropy_backward logits=9x300 target=9:s64 dloss=scalar",
    "cross_entropy_backward logits=2x5x21 target=2x21:s64 dloss=2x21 reduction=none dtype=bf16",
    "reduce x=100003",
    "reduce x=3000x24 axis=0 kind=mean keepdims=1",
    "reduce x=5x6x70 axis=0,2 kind=argmax",
    "reduce x=50x60:transposed kind=argmin dtype=s8",
    "reduce x=9x33 axis=1 kind=min dtype=f16",
    "reduce x=40x9 axis=0 dtype=bool",
    "reduce_backward dy=5x7 x_shape=5,6,7 axis=1 kind=mean",
    "reduce_backward dy=6 x=5x6x7 axis=0,2 kind=max",
]


@pytest.mark.parametrize("problem", PROBLEMS)
def test_text_round_trips(problem):
    op = parse_problem(problem)
    assert parse_problem(op.text) == op


@pytest.mark.parametrize("problem", PROBLEMS)
def test_default_and_sampled_configs_match_the_reference(problem):
    op, stream, random = parse_problem(problem), choose_stream(), Random(problem)
    plans, trial = planner(op, stream.device.target), Trial(op, stream, dict.fromkeys(op.runtime_extents, 7))
    for config in (None, plans.sample(random)):
        trial.check(Executable(plans.plan(config), stream))
