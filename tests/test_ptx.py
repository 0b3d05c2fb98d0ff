from random import Random

import drawing
import ptx
import pytest

from kgen.ir.target import named_target
from kgen.problems.text import parse_problem
from kgen.schedules.planner import planner

pytestmark = pytest.mark.skipif(not ptx.AVAILABLE, reason="needs clang-15, libclc-15 and ptxas")


def test_any_legal_tensor_config_assembles(seed, tmp_path):
    random = Random(f"tensor {seed}")
    plans = planner(drawing.contraction(random), named_target("h100"))
    assert "_tensor' for 'sm_90a'" in ptx.assemble(plans.plan(plans.sample(random, "tensor")).source, tmp_path)


@pytest.mark.parametrize(
    "problem",
    [
        "matmul m=4096 n=4096 k=4096",
        "matmul m=4096 n=4096 k=4096 dtype=f16",
        "matmul m=4096 n=4096 k=4096 a=transposed b=transposed dtype=bf16",
        "conv x=64x256x14x14 w=256x256x3x3 padding=1 bias=256 activation=relu",
    ],
)
def test_large_problems_default_to_tensor_cores_without_spills(problem, tmp_path):
    plan = planner(parse_problem(problem), named_target("h100")).plan()
    report = ptx.assemble(plan.source, tmp_path)
    assert plan.config["family"] == "tensor"
    assert report.count(" 0 bytes spill stores") == report.count("bytes spill stores")
    assert "serialized" not in report
