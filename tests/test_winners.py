"""Tuning from the library, and the store of winners."""

import json
import signal
import warnings
from dataclasses import replace

import pytest
from using import assert_same, finish, ones, run_python, start_python, whole

import kgen
from kgen.api import tuning
from kgen.autotune.prepare import prepare
from kgen.autotune.winners import Winner, winners
from kgen.problems.text import parse_problem
from kgen.runtime.build import fingerprint
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import Planner, planner
from kgen.verify.trial import Trial

OP = parse_problem("matmul m=24 n=20 k=64")
BRIEFLY = 0.01  # seconds: long enough to start a search, which then ends with its first good candidate


@pytest.fixture
def stream():
    return choose_stream()


@pytest.fixture
def winner(stream):
    """A stored winner that the estimate would never choose."""
    plan = planner(OP, stream.device.target).plan("family=sweep split_k=3")
    winner = Winner(OP.text, stream.device.identity, plan.config, 1e-5, 2e-5, fingerprint(plan, stream.device))
    winners.save(winner)
    return winner


@pytest.fixture
def checked(monkeypatch):
    """The configs that get checked."""
    configs, check = [], Trial.check
    monkeypatch.setattr(Trial, "check", lambda trial, built: configs.append(built.plan.config) or check(trial, built))
    return configs


def records(cache_folder):
    return [json.loads(path.read_text()) for path in cache_folder.glob("winners/*/*.json")]


def skip_half_of_the_output(monkeypatch, is_broken):
    """Plans whose config `is_broken` then compute only the first rows."""
    plan = Planner.plan
    half = parse_problem("matmul m=12 n=20 k=64")

    def faulty(self, pins=None):
        sound = plan(self, pins)
        if self.op != OP or not is_broken(sound.config):
            return sound
        return replace(plan(Planner(half, self.target), sound.config), problem=sound.problem, config=sound.config)

    monkeypatch.setattr(Planner, "plan", faulty)


def test_a_call_tunes_only_when_asked_and_only_once(cache_folder, monkeypatch):
    searched, tune = [], tuning.tune
    monkeypatch.setattr(tuning, "tune", lambda op, *rest: searched.append(op) or tune(op, *rest))
    a, b = whole(11, 13), whole(13, 12)
    kgen.matmul(a, b)
    with kgen.tuning(budget=0):
        kgen.matmul(a, b)
    with kgen.tuning():
        kgen.matmul(a, b, config="family=vector")
    assert not searched and not records(cache_folder)
    with kgen.tuning(BRIEFLY):
        assert_same(kgen.matmul(a, b), a @ b)
    assert [record["problem"] for record in records(cache_folder)] == ["matmul m=11 n=12 k=13"]
    with kgen.tuning():
        assert_same(kgen.matmul(a, b), a @ b)
    assert len(searched) == 1


@pytest.mark.parametrize("put", [lambda x: x, kgen.asarray], ids=["numpy", "kgen"])
def test_tuning_leaves_the_callers_data_alone(put, cache_folder):
    out = put(ones(16, 16))
    with kgen.tuning(BRIEFLY):
        kgen.matmul(ones(16, 16), ones(16, 16), beta=1, out=out)
    assert_same(out, ones(16, 16) * 17)
    assert len(records(cache_folder)) == 1


def test_a_new_process_runs_the_winner_with_no_search_or_check(winner):
    output, _ = run_python("""
        from kgen.runtime.executable import Executable
        from kgen.verify.trial import Trial
        run = Executable.run
        Executable.run = lambda self, *given: print(self.plan.config) or run(self, *given)
        Trial.__init__ = None
        with kgen.tuning():
            print(kgen.matmul(np.ones((24, 64), "f4"), np.ones((64, 20), "f4")).min())
    """)
    assert output.splitlines() == [str(winner.config), "64.0"]


@pytest.mark.parametrize("change", ["driver", "template"])
def test_a_winner_outlives_a_change_and_is_checked_again_once(winner, stream, checked, monkeypatch, change):
    plan = Planner.plan
    if change == "driver":
        monkeypatch.setattr(stream.device, "driver", "a later one")
    else:
        monkeypatch.setattr(Planner, "plan", lambda *given: replace(plan(*given), code=f"{plan(*given).code}\n"))
    assert [prepare(OP, stream)[1].origin for _ in range(2)] == ["winner", "winner"]
    assert checked == [winner.config]


def test_a_winner_that_has_become_wrong_is_not_used(winner, monkeypatch):
    skip_half_of_the_output(monkeypatch, lambda config: config == winner.config)
    a, b = whole(24, 64), whole(64, 20)
    with pytest.warns(kgen.CacheWarning, match="wrong"):
        assert_same(kgen.matmul(a, b), a @ b)


def test_a_winner_with_no_room_for_its_check_gives_way_and_is_kept(winner, stream, monkeypatch):
    winners.save(imported := replace(winner, checked=""))
    monkeypatch.setattr(stream.device, "memory_bytes", 20_000)
    a, b = whole(24, 64), whole(64, 20)
    with pytest.warns(kgen.CacheWarning, match=r"checking .* takes \d+ bytes"):
        assert_same(kgen.matmul(a, b), a @ b)
    assert winners.all() == [imported]


def edited(**changes):
    return lambda content: json.dumps(json.loads(content) | changes).encode()


DAMAGE = {
    "emptied": lambda _: b"",
    "cut in half": lambda content: content[: len(content) // 2],
    "0xFF": lambda content: b"\xff" * len(content),
    "a list": lambda _: b"[]",
    "another problem": edited(problem="matmul m=1 n=1 k=1"),
    "no config": edited(config=None),
    "an unknown key": edited(config={"colour": "red"}),
    "no time": edited(seconds="soon"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_record_is_a_miss_and_one_warning(winner, stream, damage):
    path = winners.path(winner.problem, winner.device)
    path.write_bytes(damage(path.read_bytes()))
    with warnings.catch_warnings(record=True, action="always") as caught:
        origins = [prepare(OP, stream)[1].origin for _ in range(2)]
    assert origins == ["default", "default"]
    assert [warning.category for warning in caught] == [kgen.CacheWarning]


def test_a_winner_that_cannot_be_written_lasts_for_the_process(cache_folder, stream):
    cache_folder.touch()
    with pytest.warns(kgen.CacheWarning, match="KGEN_CACHE_DIR") as caught:
        with kgen.tuning(BRIEFLY):
            kgen.matmul(whole(24, 64), whole(64, 20))
        assert prepare(OP, stream)[1].origin == "winner"
    assert len(caught) == 1


def test_processes_share_a_cold_cache_though_one_is_killed_while_writing(stream):
    tunes = """
        with kgen.tuning(budget=0.01):
            print(kgen.matmul(np.ones((24, 64), "f4"), np.ones((64, 20), "f4")).min())
    """
    dies = """
        import os, pathlib, signal
        write = pathlib.Path.write_bytes
        def die_halfway(path, content):
            write(path, content[: len(content) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        from kgen.autotune.winners import winners
        pathlib.Path.write_bytes = die_halfway
        from kgen.storage import publish
        publish(winners.path(os.environ["PROBLEM"], os.environ["IDENTITY"]), b'{"format": 1}')
    """
    survivors = [start_python(tunes) for _ in range(7)]
    victim = start_python(dies, PROBLEM=OP.text, IDENTITY=stream.device.identity)
    results = [finish(process) for process in survivors]
    victim.communicate()
    assert victim.returncode == -signal.SIGKILL
    assert all(output == "64.0\n" and "Warning" not in errors for output, errors in results)
    assert prepare(OP, stream)[1].origin == "winner"
