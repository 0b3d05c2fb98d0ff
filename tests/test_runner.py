"""`kgen runner` and `--runner`, with the program as a local process."""

import shlex
import sys
from dataclasses import replace

import psutil
import pytest
from test_cli import FIRST, first_is_miscompiled  # noqa: F401
from test_cli import kgen as command  # noqa: F401
from test_host import STRICT, cli, needs_tools, run  # noqa: F401

from kgen.autotune.remote import RemoteRunner
from kgen.autotune.runner import Rejected
from kgen.autotune.search import Limits, tune
from kgen.autotune.winners import winners
from kgen.cli import main
from kgen.errors import DeviceError
from kgen.ir.config import Config
from kgen.problems.text import parse_problem
from kgen.runtime.device import find_device

pytestmark = needs_tools
TINY = parse_problem("unary x=40 function=relu")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner")
    with pytest.raises(SystemExit, match="0"):
        main(["runner", "-o", str(folder)])
    run("g++", *STRICT, "-fsyntax-only", "runner.c", cwd=folder)
    run("gcc", "-std=c99", *STRICT, "runner.c", "-lOpenCL", "-o", "runner", cwd=folder)
    return f"{shlex.quote(str(folder / 'runner'))} Portable"


def running():
    return [child for child in psutil.Process().children() if child.name() == "runner"]


def test_devices_tune_verify_and_emit_work_through_a_runner(request, program, tmp_path):
    kgen, local = request.getfixturevalue("cli"), find_device("Portable")
    described = kgen("devices", "--runner", f"sh -c {shlex.quote(f'echo Welcome; exec {program}')}", "--json")
    here = next(r for r in kgen("devices", "--json").data if r["identity"] == local.identity)
    same = here.keys() - {"number", "default", "memory_bytes", "max_buffer_bytes"}
    assert {key: described.data[0][key] for key in same} == {key: here[key] for key in same}

    (record,) = kgen("tune", TINY, "--runner", program, "--candidates", 2, "--json").data["problems"]
    assert [candidate["seconds"] > 0 for candidate in record["candidates"]] == [True, True]
    (file := tmp_path / "board.json").write_text(described.out)
    (emitted,) = kgen("emit", TINY, "--target", file, "--json").data
    assert (emitted["origin"], emitted["config"]) == ("winner", record["config"])

    problem = "matmul m=?m<=6 n=8 k=64 a=unaligned beta=1 dtype=f16"
    assert kgen("verify", problem, "--config", "split_k=2", "--runner", program).status == 0
    request.getfixturevalue("first_is_miscompiled")
    wrong = kgen("verify", FIRST, "--runner", program)
    assert wrong.status == 1 and "elements of out wrong" in wrong.err
    assert not running()


def test_a_runner_that_is_killed_mid_run_starts_again_and_blames_no_candidate(program):
    killed = []

    def kill():
        (process,) = running()
        process.kill()
        killed.append(process.pid)

    with RemoteRunner(program) as runner:
        report = tune(TINY, runner, Limits(candidates=2), kill)
        assert winners.load(TINY.text, runner.identity).config == report.winner.config
    assert len(set(killed)) == 2 and not any(attempt.failure for attempt in report.attempts)


def test_a_candidate_that_fails_to_build_crashes_or_hangs_is_rejected_alone(program):
    with RemoteRunner(program) as runner, runner.loaded(TINY):
        plan = runner.plan(TINY, Config({}))
        for statement, seconds, reason in [
            ("no_such_name;", 60, "no_such_name"),
            ("*(__global volatile int *)8 = 1;", 60, "it ended"),
            ("while (*(__global volatile const int *)x != 12345);", 1, "within 1 seconds"),
        ]:
            with pytest.raises(Rejected, match=reason):
                runner.check(TINY, replace(plan, code=plan.code.replace("x +=", f"{statement} x +=")), seconds)
        runner.check(TINY, plan, 60)


def test_a_runner_that_cannot_start_again_ends_the_search_without_a_verdict(program, tmp_path):
    link, original = tmp_path / "runner", shlex.split(program)[0]
    link.symlink_to(original)
    with RemoteRunner(f"{shlex.quote(str(link))} Portable") as runner, pytest.raises(DeviceError, match="can't start"):
        tune(TINY, runner, Limits(candidates=2), lambda: (link.unlink(), running()[0].kill()))
    assert not winners.all()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--runner", "/no/such/runner"], "can't start the runner"),
        (["--runner", ""], "is empty"),
        (["--runner", "'"], "not a command"),
        (["--runner", "echo kgen runner 0"], "this version's"),
        (["--runner", shlex.join([sys.executable, "-Sc", "print('x' * 99999)"])], "must start the program"),
        (["--runner", "{program}x"], "no such OpenCL device"),
        (["--runner", "{program}", "--device", "0"], "doesn't reach a runner"),
    ],
)
def test_a_bad_runner_is_refused(request, program, words, message):
    result = request.getfixturevalue("cli")("devices", *(word.format(program=program) for word in words))
    assert result.status == 2 and message in result.err
