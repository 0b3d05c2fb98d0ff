"""`kgen tune --cluster`, on a real Dask cluster of this machine."""

import json
import os
import sys
import threading
from concurrent.futures import Future

import psutil
import pytest
from faults import OP, Saboteur, has_ended, wait_until

from kgen.autotune import cluster
from kgen.autotune.search import Limits
from kgen.autotune.winners import winners
from kgen.cli import main
from kgen.runtime.device import devices, find_device

distributed = pytest.importorskip("distributed")
OTHER = "matmul m=8 n=8 k=8"


@pytest.fixture
def scheduler(tmp_path):
    """It has no workers yet."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, scheduler_kwargs=quiet, **options) as started:
        yield started


@pytest.fixture
def add_workers(scheduler, tmp_path, monkeypatch):
    """One process for each device number, with a cache of its own. Only OP's `faults` are tried beside the default."""
    started = []

    def add(numbers, faults):
        (sabotage := Saboteur(monkeypatch, tmp_path))(faults)
        for number in numbers:
            own = {"KGEN_DEVICE": str(number), "KGEN_CACHE_DIR": str(tmp_path / f"cache{len(started)}")}
            command = ["worker", scheduler.scheduler_address, "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
            command += ["--dashboard-address", "127.0.0.1:0", "--local-directory", tmp_path]
            environment = {**os.environ, "PYTHONPATH": sabotage.path, **own}
            started.append(psutil.Popen([sys.executable, "-m", "dask", *command], env=environment))
        scheduler.wait_for_workers(len(started), 120)
        return sabotage, started

    yield add
    for process in started:
        if process.poll() is None:
            process.kill()
        process.wait()


def tune(scheduler, capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["tune", "--cluster", scheduler.scheduler_address, "--json", *arguments])
    out, err = capsys.readouterr()
    return stop.value.code, out and json.loads(out)["devices"], err


def test_each_device_model_gets_every_problem_and_the_client_keeps_the_winners(scheduler, add_workers, capsys):
    _, workers = add_workers([*range(len(devices())), "no such device"], {})
    status, results, errors = tune(scheduler, capsys, OP.text, OTHER)
    expected = {(device.identity, problem) for device in devices() for problem in (OP.text, OTHER)}
    assert status == 0 and "leaving out the worker" in errors
    assert {(r["device"], p["problem"]) for r in results for p in r["problems"] if p["searched"]} == expected
    assert {(winner.device, winner.problem) for winner in winners.all()} == expected
    assert not any(worker.children() for worker in workers)
    assert not any(p["searched"] for r in tune(scheduler, capsys, OP.text, OTHER)[1] for p in r["problems"])


@pytest.mark.parametrize("count", [2, 1])
def test_a_lost_workers_problem_goes_to_another_if_there_is_one(scheduler, add_workers, capsys, monkeypatch, count):
    sabotage, workers = add_workers([devices().index(find_device())] * count, {2: "hang"})
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 5)
    orphans = []

    def kill_the_busy_one():
        wait_until(lambda: 2 in sabotage.checked())
        sabotage({2: None})
        (busy,) = (worker for worker in workers if worker.children())
        orphans.extend(busy.children())
        busy.kill()

    (killer := threading.Thread(target=kill_the_busy_one)).start()
    status, (result,), errors = tune(scheduler, capsys, OP.text)
    killer.join()
    assert orphans and all(map(has_ended, orphans))
    if count == 2:
        assert status == 0 and str(winners.all()[0].config) == result["problems"][0]["config"]
    else:
        assert status == 2 and "no worker with" in errors and not winners.all()


def test_a_worker_ends_the_processes_of_a_client_that_never_returns(monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(cluster, "tune", lambda op, runner, *_, **__: runner._crew.folder)
    folder = cluster._tune("killed", None, OP, Limits(), None)
    wait_until(lambda: not folder.exists(), 20)


def test_a_search_that_the_budget_cut_short_goes_on(scheduler, add_workers, capsys):
    add_workers([devices().index(find_device())], {})
    runs = [tune(scheduler, capsys, OP.text, *budget)[1][0]["problems"][0] for budget in (["--budget", "0"], [], [])]
    assert [problem["searched"] for problem in runs] == [True, True, False]


def test_a_strange_failure_on_another_machine_is_its_problems_error():
    (task := Future()).set_exception(ModuleNotFoundError("kgen"))
    assert "install the same kgen" in str(cluster._collect(task))


def test_a_cluster_with_no_worker_is_refused(scheduler, capsys, monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 2)
    status, _, errors = tune(scheduler, capsys, OTHER)
    assert status == 2 and "dask worker" in errors
