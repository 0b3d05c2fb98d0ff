"""Tuning with real worker processes, which really crash, hang and get killed."""

import json
import math
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
from faults import OP, Saboteur, has_ended, wait_until
from using import ROOT, run_python, start_python

import kgen
from kgen.autotune import jobs, search
from kgen.autotune.agenda import Agenda
from kgen.autotune.journal import Journal
from kgen.autotune.local import LocalRunner
from kgen.autotune.search import Limits, tune
from kgen.autotune.suite import tune_suite
from kgen.autotune.winners import winners
from kgen.problems.text import parse_problem
from kgen.runtime.device import find_device

TUNE = f"from kgen.cli import main; main(['tune', '{OP}', '--json'])"


@pytest.fixture
def sabotage(monkeypatch, tmp_path):
    return Saboteur(monkeypatch, tmp_path)


def tuned():
    with LocalRunner(find_device()) as runner:
        return tune(OP, runner, Limits())


def failures(report):
    return {attempt.config["split_k"]: attempt.failure for attempt in report.attempts if attempt.failure}


def test_each_faulty_candidate_costs_only_itself_and_is_remembered(sabotage, monkeypatch):
    sabotage({2: "half", 3: "crash", 4: "no build", 6: "hang", 8: "compiler crash", 16: None})
    patience = search._Search._patience
    monkeypatch.setattr(search._Search, "_patience", lambda self, runs: 6 if self.times else patience(self, runs))
    report = tuned()
    reasons = failures(report)
    assert sorted(reasons) == [2, 3, 4, 6, 8]
    assert "wrong" in reasons[2] and "fail" in reasons[3] and "no_such_name" in reasons[4]
    assert "didn't finish within 6 seconds" in reasons[6] and "build failed: it crashed" in reasons[8]
    assert winners.load(OP.text, find_device().identity) == report.winner
    assert report.winner.config in [attempt.config for attempt in report.attempts if attempt.seconds]

    before = len(sabotage.checked())
    assert failures(tuned()).keys() == reasons.keys()
    assert sorted(sabotage.checked()[before:]) == [0, 16]


def test_a_failure_is_forgotten_when_the_source_or_the_driver_changes(sabotage, monkeypatch):
    sabotage({2: "no build"})
    assert list(failures(tuned())) == [2]
    assert not Journal(OP.text, find_device().identity, "a later driver").attempts
    sabotage({2: None})
    assert not failures(tuned())


def test_a_candidate_that_damages_the_test_data_takes_no_other_with_it(sabotage):
    sabotage({2: "stray write", 3: None})
    assert list(failures(tuned())) == [2]


def test_nothing_is_stored_if_every_candidate_is_wrong(sabotage):
    sabotage({0: "half", 2: "half"})
    with pytest.raises(kgen.DeviceError, match=r"no config .* works.* wrong"):
        tuned()
    assert not winners.all()


def test_a_problem_whose_reference_has_nans_is_refused_before_any_candidate(tmp_path):
    with pytest.raises(kgen.DeviceError, match="gives NaN on test data"):
        jobs.write_case(parse_problem("matmul m=6 n=6 k=10 activation=sqrt(x)"), True, tmp_path / "case")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_a_stopped_run_leaves_no_worker_or_file_and_resumes(sabotage, tmp_path, stop):
    (temporary := tmp_path / "tmp").mkdir()
    sabotage({2: None, 3: "hang"})
    start = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {TUNE}"
    parent = start_python(start, PYTHONPATH=sabotage.path, TMPDIR=str(temporary))
    try:
        wait_until(lambda: 3 in sabotage.checked())
        workers, timed = psutil.Process(parent.pid).children(), set(sabotage.checked()) - {3}
        parent.send_signal(stop)
        parent.communicate(timeout=60)
    finally:
        parent.kill()
    assert parent.returncode == (130 if stop == signal.SIGINT else -stop) and len(workers) >= 3
    wait_until(lambda: all(map(has_ended, workers)), 20)
    assert not list(temporary.glob("kgen-*"))
    assert Journal(OP.text, find_device().identity, find_device().driver).is_unfinished
    if stop == signal.SIGINT:  # resuming is the same either way
        return

    sabotage({2: None, 3: None})
    (record,) = json.loads(run_python(TUNE, PYTHONPATH=sabotage.path)[0])["problems"]
    assert [candidate["failure"] for candidate in record["candidates"]] == [None] * 3
    assert 0 in timed and set(sabotage.checked()) == {0, 2, 3} - timed


def test_a_worker_that_is_killed_from_outside_blames_no_candidate(sabotage):
    sabotage({2: None, 3: None})
    known = set(psutil.Process().children())

    def kill_the_workers():
        for process in set(psutil.Process().children()) - known:
            if not has_ended(process) and "kgen.autotune.worker" in process.cmdline():
                process.kill()
                wait_until(lambda process=process: has_ended(process))

    with LocalRunner(find_device()) as runner:
        report = tune(OP, runner, Limits(outstanding=1), kill_the_workers)
    assert len(report.attempts) == 3 and not failures(report)


def test_several_problems_share_the_workers_and_outlast_each_others_crashes(sabotage):
    sabotage({2: "crash", 3: None})
    promises = dict.fromkeys((OP, replace(OP, deterministic=True), replace(OP, precision="tf32")), 1)
    with LocalRunner(find_device()) as runner:
        runner.shares_cores, runner.builders = False, 6  # as on a GPU
        outcomes = tune_suite(Agenda(promises, math.inf), runner, 3, lambda _: None, lambda: None)
        failed = {op: list(failures(report)) for _, op, report in outcomes}
    assert failed == {op: [2] if op == OP else [] for op in promises}


def test_a_script_needs_no_main_guard_and_its_workers_serve_the_whole_block(sabotage, tmp_path):
    sabotage({})
    (script := tmp_path / "script.py").write_text("""
import kgen, numpy as np, psutil
print("started")
a, children = np.ones((8, 8), "f4"), psutil.Process().children
with kgen.tuning():
    print(kgen.matmul(a, a)[0, 0])
    workers = set(children())
    print(kgen.matmul(a, a[:, :4])[0, 0], workers and workers == set(children()))
print(children())
""")
    output = subprocess.check_output(
        [sys.executable, script], env={**os.environ, "PYTHONPATH": sabotage.path}, text=True
    )
    assert output == "started\n8.0\n8.0 True\n[]\n"
    assert len(winners.all()) == 2


def test_a_notebook_tunes_an_op_that_it_defines(monkeypatch, tmp_path):
    manager = pytest.importorskip("jupyter_client.manager")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "adding-an-op.md").read_text(), re.DOTALL)
    cells.append("import kgen, numpy\nwith kgen.tuning(0.01): l2_normalize(numpy.ones((5, 7), 'f4'))")
    kernel = manager.KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    kernel.start_kernel()
    try:
        client = kernel.client()
        client.wait_for_ready(120)
        replies = [client.execute_interactive(cell, timeout=120)["content"] for cell in cells]
        client.stop_channels()
    finally:
        kernel.shutdown_kernel(now=True)
    assert [reply.get("evalue") for reply in replies] == [None] * len(cells)
    assert [winner.problem for winner in winners.all()] == ["l2_normalize x=5x7"]


def test_a_fork_inside_the_block_leaves_the_workers_to_its_parent(sabotage):
    sabotage({})
    output, _ = run_python(
        """
        import os
        a = np.ones((8, 8), "f4")
        with kgen.tuning():
            kgen.matmul(a, a)
            if is_parent := os.fork():
                os.wait()
                print(kgen.matmul(a, a[:, :4])[0, 0])
        if not is_parent:
            os._exit(0)
    """,
        PYTHONPATH=sabotage.path,
    )
    assert output == "8.0\n" and len(winners.all()) == 2


def test_threads_tune_and_call_at_once():
    output, _ = run_python("""
        from concurrent.futures import ThreadPoolExecutor
        def work(n):
            a, b = np.ones((8, 8), "f4"), np.ones((8, 8 + n % 2), "f4")
            with kgen.tuning(budget=0.01 * (n < 4)):
                return {float(kgen.matmul(a * n, b).min()) for _ in range(20)}
        with ThreadPoolExecutor(6) as pool:
            print(list(pool.map(work, range(6))))
    """)
    assert output == f"{[{8.0 * n} for n in range(6)]}\n" and len(winners.all()) == 2


def test_a_worker_that_cannot_start_is_an_error_and_no_candidates_fault(sabotage):
    (sabotage.folder / "sitecustomize.py").write_text("import os; os.write(2, b'no licence'); os._exit(3)")
    with pytest.raises(kgen.DeviceError, match=r"(?s)can't start a worker.*exit status 3.*no licence"):
        tuned()
    assert not Journal(OP.text, find_device().identity, find_device().driver).attempts
