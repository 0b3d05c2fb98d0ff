import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from kgen import BuildError, DeviceError
from kgen.autotune import suite
from kgen.autotune.journal import Attempt
from kgen.cli import floors, main
from kgen.cli.ahead import worked_ahead
from kgen.cli.output import print_table
from kgen.problems.text import parse_problem
from kgen.runtime.device import find_device
from kgen.schedules.planner import Planner

FIRST, SECOND = "matmul m=24 n=40 k=16", "conv x=1x2x6x6 w=3x2x3x3"
SMALL_BENCH = ("--peers", "none", "--no-floor")


@pytest.fixture
def kgen(capsys, monkeypatch):
    """Run a command in this process. Its result has the status, both streams and, with --json, the data."""
    monkeypatch.setenv("KGEN_PTX", os.environ.get("KGEN_PTX", "1"))  # undoes --no-ptx afterwards

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        data = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=stop.value.code, out=out, err=err, data=data)

    return run


@pytest.fixture
def first_is_miscompiled(monkeypatch):
    """FIRST's kernels leave out the last term of each sum."""
    plan, short = Planner.plan, parse_problem("matmul a=24x15:strides[16,1] b=15x40")

    def wrong(self, pins=None):
        right = plan(self, pins)
        if self.op.text != FIRST:
            return right
        return replace(plan(Planner(short, self.target)), problem=right.problem, config=right.config)

    monkeypatch.setattr(Planner, "plan", wrong)


def test_devices_marks_the_default(kgen):
    assert [record["name"] for record in kgen("devices", "--json").data if record["default"]] == [find_device().name]
    assert kgen("devices").out.count("*") == 1


def test_emit_for_a_target_loads_no_driver():
    command = [sys.executable, "-X", "importtime", "-m", "kgen", "emit", FIRST, "--target", "h100"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[1])
    assert result.stdout.startswith(f"// {FIRST}\n")
    assert "jinja2" in result.stderr
    assert "pyopencl" not in result.stderr
    assert "torch" not in result.stderr


def test_no_ptx_leaves_portable_code(kgen):
    arguments = ("emit", "matmul m=2048 n=2048 k=2048", "--target", "h100")
    assert "wgmma" in kgen(*arguments).out
    portable = kgen(*arguments, "--no-ptx").out
    assert "kernel" in portable
    assert "asm" not in portable


def test_emit_writes_one_file_per_problem_and_config(kgen, tmp_path):
    folder = tmp_path / "new" / "kernels"
    records = kgen("emit", FIRST, SECOND, "--target", "gpu", "-o", folder, "--json").data
    printed = kgen("emit", FIRST, "--target", "gpu", "-o", folder, "--config", "split_k=2").out
    assert [Path(record["file"]).read_text() for record in records] == [record["source"] for record in records]
    assert "split_k=2" in Path(printed.strip()).read_text()
    assert len(list(folder.iterdir())) == 3


def test_problems_come_from_arguments_files_suites_and_benchdnn(kgen, tmp_path):
    (tmp_path / "a=b.txt").write_text("matmul m={3*batch} n=2 k=2")
    (tmp_path / "shapes").write_text("ic6oc4")
    sources = (FIRST, tmp_path / "a=b.txt", "--suite", "quick", "--benchdnn", "ip", tmp_path / "shapes")
    texts = [record["problem"] for record in kgen("explain", *sources, "--batch", 5, "--target", "cpu", "--json").data]
    assert texts[:2] == [FIRST, "matmul m=15 n=2 k=2"]
    assert (len(texts), texts[-1]) == (7, "inner_product x=5x6 w=4x6 bias=4")


@pytest.mark.parametrize(("target", "batch"), [("cpu", 1), ("gpu", 64)])
def test_the_default_batch_suits_the_target(kgen, target, batch):
    (record,) = kgen("explain", "--suite", "resnet50", "--op", "matmul", "--target", target, "--json").data
    assert record["problem"].startswith(f"matmul m={batch} n=1000")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["emit"], "name a problem"),
        (["emit", "matmul", "m=1", "n=1", "k=1"], "put each in quotes"),
        (["emit", "absent.txt"], "can't read absent.txt"),
        (["emit", "matmul m=[bold]1[/red] n=1 k=1"], "'[bold]1[/red]' is not a size"),
        (["emit", FIRST, "--target", "h10"], "did you mean 'h100'"),
        (["emit", FIRST, "--target", "gpu", "--device", "0"], "keep one"),
        (["emit", FIRST, "--config", "spilt_k=2"], "unknown config key 'spilt_k'"),
        (["emit", FIRST, "-o", __file__], "can't write"),
        (["emit", FIRST, "--dtype", "f16"], "only to --benchdnn"),
        (["emit", FIRST, "--op", "conv"], "unknown op 'conv'"),
        (["tune", "--suite", "resnet"], "did you mean 'resnet50'"),
        (["tune", FIRST, "--budget", "nan"], "number of seconds"),
        (["tune", FIRST, "--device", "[/nothing]"], "no device matches '[/nothing]'"),
        (["tune", "matmul m=1000000 n=1000000 k=1000000"], "use a smaller batch"),
        (["verify", FIRST, "--default", "--sample", "2"], "keep one"),
        (["verify", FIRST, "--config", "family=tensr"], "unknown family"),
        (["bench", FIRST, "--peers", "mkl"], "unknown peer 'mkl'"),
        (["bench", "matmul m=?m<=64 n=8 k=8", *SMALL_BENCH], "run-time extent"),
        (["bench", "--fast"], "No such option"),
    ],
)
def test_bad_usage_exits_2_with_a_message(kgen, arguments, message):
    result = kgen(*arguments)
    assert result.status == 2
    assert message in result.err


def test_a_named_peer_must_be_present(kgen, monkeypatch, tmp_path):
    monkeypatch.setenv("KGEN_CLBLAST", str(tmp_path / "absent.so"))
    result = kgen("bench", FIRST, "--peers", "clblast")
    assert result.status == 2
    assert "absent.so" in result.err


def test_every_command_uses_the_winner_and_tune_does_not_search_twice(kgen):
    (tuned,) = kgen("tune", FIRST, "--candidates", 2, "--json").data["problems"]
    assert (tuned["searched"], len(tuned["candidates"])) == (True, 2)
    uses = [
        *kgen("emit", FIRST, "--json").data,
        *kgen("explain", FIRST, "--json").data,
        *kgen("verify", FIRST, "--json").data["problems"][0]["checks"],
        *kgen("bench", FIRST, *SMALL_BENCH, "--json").data["problems"],
    ]
    assert [(use["origin"], use["config"]) for use in uses] == [("winner", tuned["config"])] * 4
    assert kgen("verify", FIRST, "--default", "--json").data["problems"][0]["checks"][0]["origin"] == "default"
    assert "stored winner" in kgen("tune", FIRST).out
    assert "stored winner" not in kgen("tune", FIRST, "--retune", "--budget", 0).out


def test_an_interrupted_tune_keeps_the_finished_winners(kgen, monkeypatch):
    tune = suite.tune

    def interrupted(op, *arguments):
        if op.text == SECOND:
            raise KeyboardInterrupt
        return tune(op, *arguments)

    monkeypatch.setattr(suite, "tune", interrupted)
    result = kgen("tune", f"{FIRST} repeat=9", SECOND, "--candidates", 1)
    assert result.status == 130 and re.search(f"{FIRST}.*1 tried.*\n{SECOND}.*not reached", result.out)
    assert [record["origin"] for record in kgen("explain", FIRST, SECOND, "--json").data] == ["winner", "default"]


def test_tune_writes_its_report_and_refuses_a_bad_path_before_searching(kgen, tmp_path):
    refused = kgen("tune", FIRST, "--report", tmp_path / "absent" / "page.html")
    assert refused.status == 2 and "tuning" not in refused.err.partition("error")[0]
    assert kgen("tune", FIRST, "--candidates", 1, "--report", tmp_path / "page.html").status == 0
    assert FIRST in (tmp_path / "page.html").read_text()


def test_tune_counts_like_failures_together(kgen, monkeypatch):
    tune = suite.tune

    def with_failures(*arguments):
        report = tune(*arguments)
        reasons = {f"rows={n}": f"config 'rows={n}' [red]needs {n} bytes\nlog" for n in (1, 2)}
        report.attempts.extend(Attempt(config, "", 0, failure=reason) for config, reason in reasons.items())
        return report

    monkeypatch.setattr(suite, "tune", with_failures)
    out = kgen("tune", FIRST, "--candidates", 1).out
    assert "3 tried, 2 failed" in out
    assert "    2  config ... [red]needs N bytes\n" in out


@pytest.mark.usefixtures("first_is_miscompiled")
def test_verify_shows_mismatches_goes_on_and_exits_1(kgen):
    result = kgen("verify", FIRST, SECOND)
    assert result.status == 1
    assert re.search(r"out\[\d+, \d+\] is \S+, not \S+", result.err)
    assert "1 of 2 problems passed" in result.out


@pytest.mark.usefixtures("first_is_miscompiled")
def test_bench_never_times_a_wrong_result(kgen):
    result = kgen("bench", FIRST, SECOND, *SMALL_BENCH, "--json")
    assert result.status == 1
    assert ["seconds" in record for record in result.data["problems"]] == [False, True]


def test_verify_does_not_pass_a_config_that_fails_to_build(kgen, monkeypatch):
    def refuse(*_):
        raise BuildError("the driver refused")

    monkeypatch.setattr(Planner, "plan", refuse)
    result = kgen("verify", FIRST, "--json")
    assert (result.status, result.data["problems"][0]["passed"]) == (2, False)


def test_a_sample_of_configs_follows_its_seed(kgen):
    def sampled(seed):
        result = kgen("verify", FIRST, "--sample", 2, "--seed", seed, "--json")
        assert result.status == 0
        return {check["config"] for check in result.data["problems"][0]["checks"]}

    assert len(first := sampled(1)) == 2
    assert first == sampled(1) != sampled(2)


def test_bench_weights_totals_by_repeat_and_compares_a_peer_on_what_it_ran(kgen, monkeypatch):
    monkeypatch.setattr(floors, "COPY_BYTES", 1 << 20)
    monkeypatch.setattr(floors, "CPU_MATMUL", 64)
    data = kgen("bench", f"{FIRST} repeat=3", SECOND, "--device", "cpu", "--peers", "numpy", "--json").data
    (matmul, conv), total = data["problems"], data["totals"]["all"]
    assert total["seconds"] == pytest.approx(3 * matmul["seconds"] + conv["seconds"])
    assert total["peers"]["numpy"]["ratio"] == pytest.approx(matmul["peers"]["numpy"]["seconds"] / matmul["seconds"])
    assert 0 < matmul["relative_error"] < 1e-6
    (flop_rate,) = data["flops_per_second"].values()
    limits = 4 * (24 * 16 + 16 * 40 + 24 * 40) / data["copy_bytes_per_second"], 2 * 24 * 40 * 16 / flop_rate
    assert matmul["floor_seconds"] == pytest.approx(max(limits))


def test_explain_says_why_each_other_family_is_not_used(kgen):
    out = kgen("explain", "matmul m=512 n=512 k=512", "--target", "gpu").out
    assert "contraction with G=1 M=512 N=512 K=512" in out
    assert "tiled   chosen" in out
    assert "tensor  declines: " in out
    assert "vector  can run it, but is expected to be slower" in out


@pytest.mark.parametrize("quiet", [False, True])
def test_work_done_ahead_for_a_gpu_comes_in_order_and_a_refusal_stays_with_its_problem(quiet):
    gpu = SimpleNamespace(device=SimpleNamespace(is_cpu=False, memory_bytes=1 << 20, max_buffer_bytes=1 << 20))
    ops = [parse_problem(f"matmul m={m} n=8 k=8") for m in (10**6, *range(1, 12))]
    too_large, *others = worked_ahead(str, ops, gpu, quiet)
    with pytest.raises(DeviceError, match="smaller batch"):
        too_large()
    assert [result() for result in others] == [op.text for op in ops[1:]]


def test_a_narrow_terminal_loses_nothing_of_a_table(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_table(("Problem", ">Time", ">Ratio"), [(SECOND, "1.000 ms", "2.00x")])
    assert capsys.readouterr().out.splitlines()[2:] == [SECOND, "  1.000 ms  2.00x"]
