from random import Random

import drawing
import hopper_model
import pytest

from kgen.problems.text import parse_problem
from kgen.runtime.executable import Executable
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import planner
from kgen.verify.trial import Trial


@pytest.fixture
def cpu():
    stream = choose_stream()
    if not stream.device.is_cpu:
        pytest.skip("the model runs on a CPU device")
    return stream


def check(op, config, stream):
    plan = planner(op, hopper_model.target_for(stream.device)).plan({**config, "producer": "inline"})
    assert plan.config["family"] == "tensor"
    Trial(op, stream).check(Executable(hopper_model.modelled(plan), stream))


def test_any_legal_tensor_config_is_right_on_the_model(cpu, seed):
    random = Random(f"model {seed}")
    op = drawing.contraction(random, largest=120)
    check(op, planner(op, hopper_model.target_for(cpu.device)).sample(random, "tensor"), cpu)


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        ("matmul m=200 n=136 k=104", {"feed_a": "gather", "tile_n": 64, "resident": 1}),
        ("conv x=3x40x6x6 w=40x40x1x1", {"feed_a": "gather", "pair_rows": 1, "swap": 0}),
        ("matmul m=72 n=136 k=200 dtype=f16", {"feed_a": "gather", "feed_b": "pack"}),
        ("matmul batch=2 m=72 n=136 k=104 dtype=f16", {"feed_a": "copy", "feed_b": "copy"}),
        (
            "matmul m=136 n=72 k=256 a=transposed b=transposed dtype=bf16",
            {"feed_a": "copy", "feed_b": "copy", "split_k": 2},
        ),
    ],
)
def test_each_fast_feed_is_right_on_the_model(cpu, problem, config):
    check(parse_problem(problem), config, cpu)
