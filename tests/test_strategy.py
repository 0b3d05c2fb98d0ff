"""Which configs a search asks for, against made-up timings."""

import math
from dataclasses import replace
from itertools import islice

import pytest

from kgen.autotune.strategy import Strategy
from kgen.autotune.winners import Winner, winners
from kgen.errors import ConfigError
from kgen.ir.config import Config
from kgen.ir.target import named_target
from kgen.problems.text import parse_problem
from kgen.schedules.planner import planner

MATMUL = parse_problem("matmul m=700 n=900 k=1100")
PHASES = parse_problem("conv_backward_data dy=8x64x14x14 w=64x64x3x3 image=28,28 stride=2 padding=1")
GPU, HOPPER = named_target("gpu"), named_target("h100")


def search(op, target, cost, count=40, outstanding=4):
    strategy, times = Strategy(op, target, count), {}
    while len(times) < count and (asked := list(islice(iter(strategy.ask, None), outstanding))):
        for config in reversed(asked):
            assert config not in times
            times[config] = cost(config)
            strategy.tell(config, times[config])
    return times


def away_from(**best):
    def cost(config):
        return 1 + sum(abs(math.log2(config.get(key, 1) / value)) for key, value in best.items())

    return cost


@pytest.mark.parametrize(
    ("problem", "target", "best"),
    [
        (MATMUL.text, HOPPER, {"warpgroups": 4, "tile_n": 32, "split_k": 7}),
        (MATMUL.text, GPU, {"tile_m": 32, "tile_n": 128, "tile_k": 4}),
        (MATMUL.text, named_target("avx2"), {"rows": 5, "tile_k": 128}),
        ("rms_norm x=4096x2048", GPU, {"team": 32, "width": 2}),
    ],
)
def test_it_finds_a_best_config_that_no_family_proposes(problem, target, best):
    op, cost = parse_problem(problem), away_from(**best)
    assert min(map(cost, planner(op, target).proposals())) > 1
    assert min(search(op, target, cost).values()) == 1


def test_like_stages_are_tuned_together():
    cost = away_from(**{f"{stage}tile_k": 4 for stage in ("", "s2.", "s3.", "s4.")})
    assert min(search(PHASES, GPU, cost, count=24).values()) == 1


def test_every_lowering_is_tried():
    op = parse_problem("softmax x=64x5000")
    tried = search(op, GPU, lambda config: 1.0, count=12)
    assert {config["lowering"] for config in tried} == set(op.lowering_names) and len(op.lowering_names) > 1


@pytest.mark.parametrize("problem", [MATMUL.text, "matmul m=?m%4<=512 n=64 k=64", "layer_norm x=64x512"])
def test_it_asks_only_for_what_the_device_allows(problem):
    op, target = parse_problem(problem), replace(GPU, max_group_size=16, local_bytes=2048)
    for config in search(op, target, away_from(tile_m=256, team=1024), count=16):
        plan = planner(op, target).plan(config)
        assert plan.config == config and all(launch.group_size <= 16 for launch in plan.launches)


def test_an_op_with_nothing_to_choose_runs_out_of_configs():
    assert len(search(parse_problem("matmul m=0 n=4 k=4"), GPU, lambda config: 1.0)) == 1


def test_when_everything_fails_it_reaches_the_family_without_barriers():
    assert "vector" in {config["family"] for config in search(MATMUL, GPU, lambda config: None, count=16)}


def test_it_starts_from_the_nearest_winner():
    near = parse_problem("matmul m=1400 n=900 k=1100")
    config = planner(near, GPU).complete("family=tiled pad=8 band=16 pack_b=1")
    winners.save(Winner(near.text, "mine", config, 1.0, 1.0, "checked"))
    assert Strategy(MATMUL, GPU, 40, device="mine").ask() == config


def test_a_result_for_a_config_that_no_longer_exists_is_ignored():
    strategy = Strategy(MATMUL, GPU, 1)
    strategy.tell(Config.of("family=tiled gone=1"), 1e-6)
    strategy.tell(strategy.ask(), 1.0)
    assert planner(MATMUL, GPU).is_legal(strategy.ask())


@pytest.mark.parametrize("problem", ["matmul m=0 n=4 k=4", "matmul m=4 n=4 k=0"])
def test_an_empty_problem_takes_any_familys_keys_but_no_others(problem):
    plans = planner(parse_problem(problem), GPU)
    assert plans.complete("family=tiled tile_m=64 split_k=2") == plans.complete()
    with pytest.raises(ConfigError, match="foo"):
        plans.complete("foo=1")
