"""Random problems with no device: their text reads back, and their stages compute the reference."""

from random import Random

import drawing
from hypothesis import given
from hypothesis import strategies as st
from test_layers_at_random import interpreted
from using import seeded

from kgen.ir.config import Config
from kgen.ir.target import named_target
from kgen.problems.text import parse_problem
from kgen.schedules.planner import planner
from kgen.verify.cases import make_case
from kgen.verify.compare import failing

randoms = st.integers(0, 2**32).map(Random)


@seeded(150)
@given(randoms)
def test_a_problems_text_reads_back_as_that_problem_in_any_case_and_order(random):
    op = drawing.contraction(random)
    name, *words = op.text.upper().split()
    random.shuffle(words)
    assert parse_problem(op.text) == parse_problem("\t".join([name, *words])) == op
    assert parse_problem(op.text).text == op.text


@seeded(20)
@given(randoms, st.sampled_from(["h100", "gpu", "avx2"]))
def test_a_configs_text_reads_back_as_that_config(random, target):
    plans = planner(drawing.contraction(random), named_target(target))
    config = plans.sample(random)
    assert Config.of(str(config)) == plans.complete(str(config)) == config


@seeded(60)
@given(randoms, st.booleans())
def test_every_lowering_interpreted_gives_the_reference(random, whole):
    op = drawing.contraction(random, largest=24)
    case = make_case(op, whole)
    for lowering in op.lowering_names:
        memory = interpreted(op, lowering, case)
        for name, expected in case.expected.items():
            assert not failing(memory[name], expected.memory, expected.absolute, expected.relative).any(), op.text
