"""Elementwise, indexing and optimiser problems: their text, and their kernels under default and sampled configs."""

from random import Random

import pytest

from kgen.ops.operators import OPERATORS
from kgen.ops.unary import FUNCTIONS
from kgen.problems.text import parse_problem
from kgen.runtime.executable import Executable
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import planner
from kgen.verify.trial import Trial

PROBLEMS = [
    "join a=5x7x3:f16 b=5x20x3:transposed axis=1",
    "unary x=2x32x3x5:nChw16c function=relu",
    "unary x=2x19x3x5:nChw16c function=exp dtype=bf16",
    "unary x=?n<=50x9:unaligned function=sqrt dtype=s32",
    "unary x=7x33:transposed function=negative dtype=u8",
    "unary_backward x=2x8x3x5:nhwc dy=2x8x3x5 function=silu dtype=f16",
    "binary a=5x1x33 b=7x1:f16 function=multiply",
    "binary b=70 function=subtract integer=1 dtype=s8",
    "binary a=9x9:s64 b=9:s32 function=less",
    "binary a=scalar function=divide",
    "binary_backward dy=40x6x33 a=40x6x33 b=6x1 function=multiply",
    "binary_backward dy=1x?n<=9x33 a=?n<=9x1 b=1x1x33 function=maximum dtype=bf16",
    "binary_backward dy=1x50 a=50 b=1x50 function=divide",
    "where a=5x33 condition=33:bool",
    "where condition=5x33:bool integer=1",
    "where_backward dy=5x33 a=5x33 b=33 condition=5x1:bool",
    "dropout x=8x100",
    "dropout x=3x5x7x9:nhwc dtype=f16",
    "dropout x=scalar",
    "uniform seed=4:s32 shape=7,33",
    "arange shape=70",
    "arange shape=33 integer=1",
    "scatter index=5x9:s64 source=5x9 x_shape=6,20 axis=1",
    "attention query=2x4x9x8:acbd key=2x2x11x8 value=2x2x11x5 mask=2x1x9x11:bool",
    "attention query=1x3x1x16 key=1x1x20x16 value=1x1x20x16 mask=20 dtype=f16",
    "attention_backward query=2x4x9x8 key=2x2x9x8 value=2x2x9x5 causal=1 dy=2x4x9x5",
    "sgd grad=1001",
    "sgd grad=4x6x3x3 param=nhwc:bf16 momentum=1 nesterov=1",
    "adam grad=33x40:f16 param=f32",
    "gather x=9x20x7 index=8x31x7:s64 axis=1",
    "gather x=?n<=9x20:s8 index=5x20:s32:transposed",
    "scatter_add x=5x40:transposed index=5x90:s64 source=5x90 axis=1",
    "embedding table=50x48 index=3x7:s64 dtype=bf16",
    "embedding_backward dy=3x30x20 index=3x30:s64 table_shape=7,20 padding_index=2",
]
DEFAULT_ONLY = [
    "gather_backward dy=6x7 index=6x7:s32 x_shape=4,9 dtype=f16",
    "scatter_add x=11 index=60:s32 source=60 dtype=s8",
    "scatter_add x=11 index=7:s32 source=7 dtype=s64",
    "embedding_backward dy=4200x16 index=4200:s32 table_shape=3000,16 deterministic=1",
    *(f"unary x=300 function={name}" for name in FUNCTIONS),
    *(f"unary_backward x=300 dy=300 function={name}" for name in FUNCTIONS),
    *(f"binary a=300 b=300 function={name}" for name in OPERATORS),
    *(f"binary_backward dy=300 a=300 b=300 function={name}" for name in OPERATORS if OPERATORS[name].gradients),
]


@pytest.mark.parametrize("problem", PROBLEMS + DEFAULT_ONLY)
def test_a_problem_round_trips_and_matches_its_reference(problem):
    op, stream, random = parse_problem(problem), choose_stream(), Random(problem)
    assert parse_problem(op.text) == op
    plans, trial = planner(op, stream.device.target), Trial(op, stream, dict.fromkeys(op.runtime_extents, 7))
    configs = [plans.complete({"lowering": name}) for name in op.lowering_names]
    for config in configs + [plans.sample(random)] * (problem in PROBLEMS):
        trial.check(Executable(plans.plan(config), stream))
