"""An untuned problem borrows the config of a near one."""

import pytest
from using import assert_same, whole

import kgen
from kgen.autotune.choice import choose
from kgen.autotune.nearest import distance
from kgen.autotune.prepare import prepare
from kgen.autotune.winners import Winner, shipped, winners
from kgen.cli import main
from kgen.ir.config import Config
from kgen.ir.target import named_target
from kgen.problems.text import parse_problem
from kgen.schedules.planner import planner

GPU, HOPPER = named_target("gpu"), named_target("h100")
ODD = "family=tiled pad=8 band=16"  # no estimate has these


def store(problem, config=ODD, target=GPU, device="mine", checked="checked"):
    op = parse_problem(problem)
    winners.save(Winner(op.text, device, planner(op, target).complete(config), 1.0, 2.0, checked))


def chosen(problem, target=GPU):
    return choose(parse_problem(problem), target, "mine")


def test_the_order_is_pinned_then_winner_then_shipped_then_nearest_then_estimate():
    problem, near = "matmul m=4096 n=4096 k=4096", "matmul m=4000 n=4096 k=4096"
    assert problem in shipped("hopper")
    assert chosen("matmul m=77 n=4096 k=4096", HOPPER).origin == "default"
    assert (chosen(near, HOPPER).origin, chosen(near, HOPPER).neighbour) == ("nearest", problem)
    store(near, target=HOPPER)
    assert chosen(problem, HOPPER).origin == "shipped"
    store(problem, target=HOPPER)
    assert chosen(problem, HOPPER).origin == "winner"
    assert choose(parse_problem(problem), HOPPER, "mine", "split_k=2").origin == "pinned"


@pytest.mark.parametrize("rows", ["480", "?m%16<=512"])
def test_the_nearest_winner_lends_its_settings(rows):
    store("matmul m=512 n=512 k=512")
    store("matmul m=400 n=512 k=512", "family=tiled pad=0")
    choice = chosen(f"matmul m={rows} n=512 k=512")
    assert (choice.neighbour, choice.config["pad"], choice.config["band"]) == ("matmul m=512 n=512 k=512", 8, 16)


@pytest.mark.parametrize(
    "other", ["m=256 n=512 k=512", "m=500 n=512 k=512 dtype=f16", "m=500 n=512 k=512 b=transposed"]
)
def test_a_problem_that_is_not_near_gets_the_estimate(other):
    store("matmul m=512 n=512 k=512")
    assert chosen(f"matmul {other}").origin == "default"


def test_digits_in_names_are_not_sizes():
    assert distance("reorder x=1x16x8x8 out=nChw16c", "reorder x=1x16x8x8 out=nChw8c") > 50
    assert distance("reorder x=2x16x8x8:f16", "reorder x=1x16x8x16:f16") == 2


@pytest.mark.parametrize("whose", [{"device": "another"}, {"checked": ""}])
def test_only_winners_that_passed_a_check_on_this_device_are_borrowed(whose):
    store("matmul m=512 n=512 k=512", **whose)
    assert chosen("matmul m=500 n=512 k=512").origin == "default"


def test_the_split_follows_the_new_problem():
    store("matmul m=2048 n=2048 k=512", f"{ODD} split_k=4 split_by=atomic")
    config = chosen("matmul m=2000 n=2048 k=512").config
    assert (config["pad"], config["split_k"], config["split_by"]) == (8, 1, "scratch")


def test_a_tile_that_the_estimate_ranks_low_is_not_borrowed():
    store("matmul m=2048 n=2048 k=512", "family=tiled tile_m=16 tile_n=16 rows=2 columns=2")
    assert chosen("matmul m=2000 n=2048 k=512").origin == "default"


def test_a_config_that_cannot_run_the_problem_is_passed_over():
    store("matmul m=512 n=512 k=512 dtype=f16", "feed_a=copy feed_b=copy", HOPPER)
    assert chosen("matmul m=512 n=512 k=511 dtype=f16", HOPPER).origin == "default"


@pytest.mark.parametrize("config", ["family=gone", "family=tiled gone=1", "family=tiled pad=x", "lowering=gone"])
def test_a_config_from_another_release_is_passed_over(config):
    winners.save(Winner("matmul m=512 n=512 k=512", "mine", Config.of(config), 1.0, 2.0, "checked"))
    assert chosen("matmul m=500 n=512 k=512").origin == "default"


def test_a_config_that_needs_much_scratch_memory_is_not_borrowed():
    store("conv x=64x64x56x56 w=64x64x3x3", "family=tiled pack_a=1 pack_b=1")
    assert chosen("conv x=60x64x56x56 w=64x64x3x3").origin == "default"


def test_a_call_runs_the_borrowed_config(stream):
    device = stream.device
    store("matmul m=40 n=20 k=64", "family=vector rows=3 unroll=4", device.target, device.identity)
    choice = prepare(parse_problem("matmul m=37 n=20 k=64"), stream)[1]
    assert (choice.origin, choice.config["rows"]) == ("nearest", 3)
    a, b = whole(37, 64), whole(64, 20)
    assert_same(kgen.matmul(a, b, device=device), a @ b)


def test_explain_names_the_problem_that_the_config_came_from(capsys):
    with pytest.raises(SystemExit):
        main(["explain", "matmul m=4000 n=4096 k=4096", "--target", "h100"])
    assert "near problem, 'matmul m=4096 n=4096 k=4096'" in capsys.readouterr().out
