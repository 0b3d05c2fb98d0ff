"""Random problems under random legal configs, checked against the float64 reference."""

from random import Random

import drawing
import pytest

from kgen.problems.text import parse_problem
from kgen.runtime.executable import Executable
from kgen.schedules.planner import planner
from kgen.verify.trial import Trial

FAMILIES = ["vector", "tiled", "tensor", "sweep"]


def plans_for(op, stream, family):
    plans = planner(op, stream.device.target)
    if reason := plans.stages()[0].declined.get(family):
        pytest.skip(reason)
    return plans


@pytest.mark.parametrize("family", FAMILIES)
def test_any_legal_config_is_right(stream, family, seed):
    random = Random(f"{family} {seed}")
    op = drawing.contraction(random)
    plans, trial = plans_for(op, stream, family), Trial(op, stream)
    for config in (plans.sample(random, family), plans.complete({"family": family}))[: 1 + (seed % 3 == 0)]:
        assert config["family"] == family
        trial.check(Executable(plans.plan(config), stream))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "problem",
    [
        "matmul m=?m<=300 n=72 k=40 bias=row activation=relu",
        "matmul m=40 n=?n%8<=400 k=?k%8<=400 a=transposed dtype=f16",
        "conv x=?b<=40x16x5x?w<=48 w=24x16x3x3 padding=1",
    ],
)
def test_one_build_serves_every_value_of_a_runtime_extent(stream, family, problem):
    op = parse_problem(problem)
    executable = Executable(plans_for(op, stream, family).plan({"family": family, "split_k": 2}), stream)
    for value in (1, 7, 37):
        Trial(op, stream, dict.fromkeys(op.runtime_extents, value)).check(executable)
