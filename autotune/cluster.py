"""Tuning on a Dask cluster that has one worker for each device. The client keeps the agenda and the winners."""

import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any, Self

from kgen.autotune.agenda import Agenda
from kgen.autotune.journal import Journal
from kgen.autotune.local import LocalRunner
from kgen.autotune.search import Limits, Report, tune
from kgen.autotune.winners import winners
from kgen.errors import ArgumentError, DeviceError, Error
from kgen.ir.config import Config
from kgen.ir.op import Op
from kgen.ir.target import Target
from kgen.runtime.device import find_device

PATIENCE_SECONDS = 20.0  # for a scheduler to answer, and for a worker to join or come back
ANY_DRIVER = "a cluster's"  # the client doesn't know its workers' drivers
_POLL_SECONDS = 0.1
_MAX_LOSSES = 3  # of workers on one problem, which may be the cause

_busy: dict[str, LocalRunner] = {}  # on a worker, by client
_idle: dict[str, LocalRunner] = {}


def _describe(device: str | None) -> tuple[str, Target]:
    return find_device(device).identity, find_device(device).target


def _tune(client: str, device: str | None, op: Op, limits: Limits, incumbent: Config | None) -> Report:
    """The runner waits only a while for the next problem, as a client that was killed never says that it has left."""
    kept = _idle.pop(client, None)
    runner = _busy[client] = kept or LocalRunner(find_device(device))
    try:
        return tune(op, runner, limits, incumbent=incumbent)
    finally:
        if _busy.pop(client, None):
            _idle[client] = runner
            timer = threading.Timer(PATIENCE_SECONDS, _close, (_idle, client))
            timer.daemon = True
            timer.start()


def _leave(client: str) -> None:
    _close(_busy, client)
    _close(_idle, client)


def _close(runners: dict[str, LocalRunner], client: str) -> None:
    if runner := runners.pop(client, None):
        runner.close()


class Cluster:
    """`targets` has each device model's target, by its identity. Workers that join later help with those."""

    def __init__(self, address: str, device: str | None) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise ArgumentError("--cluster needs Dask; run pip install '.[cluster]' in kgen's folder") from None
        self._device = device
        self._models: dict[str, str | None] = {}  # by the worker's address; None if it has no device
        self.targets: dict[str, Target] = {}
        try:
            self._client: Any = Client(address, timeout=PATIENCE_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise ArgumentError(f"no Dask scheduler answers at {address!r}: {error}") from None

    def __enter__(self) -> Self:
        with suppress(TimeoutError):
            self._client.wait_for_workers(1, PATIENCE_SECONDS)
        if not self._workers():
            self._client.close()
            raise DeviceError(
                "the cluster has no worker with a device; start one per device with 'dask worker ADDRESS'"
            )
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError, RuntimeError):  # the scheduler may be gone
            self._client.run(_leave, self._client.id, on_error="ignore")
        self._client.close()

    def tune(
        self, agendas: Mapping[str, Agenda], candidates: int, on_start: Callable[[Op], object]
    ) -> Iterator[tuple[str, Op, Report | Error]]:
        """Each model's problems as they end. One whose worker is lost goes to the next free worker of that model."""
        running: dict[str, tuple[str, Op, Any]] = {}
        losses, last_seen = Counter[tuple[str, Op]](), dict.fromkeys(agendas, time.monotonic())
        while running or not all(agenda.is_over for agenda in agendas.values()):
            workers = {address: model for address, model in self._workers().items() if model in agendas}
            last_seen |= dict.fromkeys(workers.values(), time.monotonic())
            for address, (model, op, task) in list(running.items()):
                if task.done() or address not in workers:
                    del running[address]
                    if outcome := _collect(task):
                        yield model, op, outcome
                        continue
                    losses[model, op] += 1
                    if losses[model, op] < _MAX_LOSSES:
                        agendas[model].waiting.appendleft(op)
                    else:
                        yield model, op, DeviceError(f"{_MAX_LOSSES} workers were lost while tuning '{op}'")
            for address, model in workers.items():
                if address not in running and not agendas[model].is_over:
                    op, share = agendas[model].take(Counter(workers.values())[model])
                    limits = Limits(agendas[model].seconds_left, candidates, share=share)
                    running[address] = model, op, self._submit(address, model, op, limits)
                    on_start(op)
            for model, agenda in agendas.items():
                while agenda.waiting and time.monotonic() - last_seen[model] > PATIENCE_SECONDS:
                    op = agenda.waiting.popleft()
                    yield model, op, DeviceError(f"no worker with {model} is left to tune '{op}'")
            time.sleep(_POLL_SECONDS)

    def _submit(self, address: str, model: str, op: Op, limits: Limits) -> Any:
        stored = winners.load(op.text, model)
        job = self._client.id, self._device, op, limits, stored.config if stored else None
        return self._client.submit(partial(_tune, *job), key=f"kgen-tune-{uuid.uuid4()}", workers=[address])

    def _workers(self) -> dict[str, str]:
        """The model of each worker that is there now."""
        try:
            present = list(self._client.nthreads())
            new = [address for address in present if address not in self._models]
            answers = self._client.run(_describe, self._device, workers=new, on_error="return") if new else {}
        except (OSError, RuntimeError) as error:
            raise DeviceError(f"the scheduler was lost ({error}); run the command again to go on") from None
        for address, answer in answers.items():
            if isinstance(answer, BaseException):
                self._models[address] = None
                warnings.warn(f"kgen: leaving out the worker {address}: {answer}", RuntimeWarning, stacklevel=2)
            else:
                self._models[address], self.targets[answer[0]] = answer
        return {address: model for address in present if (model := self._models.get(address))}


def _collect(task: Any) -> Report | Error | None:
    """Stores the winner. None means that the worker was lost."""
    from distributed import KilledWorker

    try:
        report: Report = task.result(PATIENCE_SECONDS if task.done() else _POLL_SECONDS)
    except Error as error:
        return error
    except (TimeoutError, CancelledError, KilledWorker):
        task.cancel()
        return None
    except Exception as error:  # Dask raises here whatever went wrong on another machine
        return DeviceError(f"the cluster can't run a search ({error!r}); install the same kgen on every machine")
    winners.save(report.winner)
    journal = Journal(report.winner.problem, report.winner.device, ANY_DRIVER)  # it only marks a search as unfinished
    if report.is_complete:
        journal.finish()
    else:
        journal.add(next(attempt for attempt in report.attempts if attempt.seconds))
    return report
