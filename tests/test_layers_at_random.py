"""Random shapes and layouts for each pass: every lowering in the interpreter, and a few configs on the device."""

from random import Random

import numpy as np
import pytest
from drawing_layers import DRAWS, draw

from kgen.ir.interpret import run
from kgen.problems.text import parse_problem
from kgen.runtime.executable import Executable
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import planner
from kgen.verify.cases import make_case, span
from kgen.verify.compare import failing
from kgen.verify.trial import Trial


def interpreted(op, lowering, case):
    whole = {name: memory.copy() for name, memory in case.memory.items()}
    memory = {name: span(whole[name], tensor) for name, tensor in op.tensors.items()}
    for stage in op.stages(lowering):
        for tensor in (store.tensor for store in stage.stores):
            memory.setdefault(tensor.name, np.full(tensor.layout.span, 99, tensor.dtype.numpy))
        run(stage, memory, op.example_scalars())
    return whole


@pytest.mark.parametrize("name", DRAWS)
def test_every_lowering_gives_the_reference_and_the_text_reads_back(name, seed):
    op = draw(name, Random(f"{name} {seed}"))
    assert parse_problem(op.text) == op
    case = make_case(op, whole=bool(seed % 2))
    for lowering in op.lowering_names:
        got = interpreted(op, lowering, case)
        for output, wanted in case.expected.items():
            assert not failing(got[output], wanted.memory, wanted.absolute, wanted.relative).any(), (op.text, lowering)


@pytest.mark.parametrize("name", DRAWS)
def test_default_and_sampled_configs_pass_the_check(name, request):
    stream = choose_stream()
    for seed in range(max(request.config.getoption("--seeds") // 8, 1)):
        random = Random(f"device {name} {seed}")
        op = draw(name, random)
        plans, trial = planner(op, stream.device.target), Trial(op, stream)
        for config in (plans.complete(), plans.sample(random)):
            trial.check(Executable(plans.plan(config), stream))


@pytest.mark.parametrize(
    "problem",
    [
        "conv_backward_data dy=?b<=9x6x4x4 w=6x4x3x3 image=8 stride=2 padding=1",
        "conv_backward_weights x=?b<=9x4x6x?w<=20 dy=?b<=9x6x6x?w<=20 window=3 padding=1",
        "inner_product x=?b<=9x6x2x2:nhwc w=5x6x2x2",
        "max_pool x=?b<=9x3x?w<=40 window=3 stride=2 padding=1",
        "reorder x=?b<=9x3x4x?w<=20 out=nChw8c",
    ],
)
def test_one_build_serves_every_batch(problem):
    op, stream = parse_problem(problem), choose_stream()
    executable = Executable(planner(op, stream.device.target).plan(), stream)
    for value in (1, 7):
        Trial(op, stream, dict.fromkeys(op.runtime_extents, value)).check(executable)
