"""One problem, run by kgen and its peers in turns."""

import time
from collections.abc import Mapping
from functools import partial

from kgen.autotune.measure import race
from kgen.autotune.prepare import prepare
from kgen.cli.floors import Floors
from kgen.cli.output import note
from kgen.cli.peers.peer import Contender, Peer, Sample
from kgen.cli.run import Record
from kgen.runtime.stream import Stream
from kgen.schedules.planner import Pins
from kgen.verify.trial import Trial

_LAP_SECONDS = 0.02


def contest(sample: Sample, stream: Stream, peers: Mapping[str, Peer], pins: Pins, floors: Floors | None) -> Record:
    op = sample.op
    executable, choice = prepare(op, stream, pins)
    trial = Trial(op, stream, cases=sample.cases)
    trial.check(executable)
    ours = Contender(partial(trial.time, executable), sample.relative_error(trial.results()))
    theirs = [(name, contender) for name, peer in peers.items() for contender in _entrants(name, peer, sample)]
    laps = [partial(_lap, c) for c in (ours, *(c for _, c in theirs))]
    times = race([*laps, *(floors.copies_beside(op) if floors else ())], batch_seconds=_LAP_SECONDS)
    seconds, *others = times[: len(laps)]
    fastest: dict[str, Record] = {}
    for their_seconds, (name, contender) in sorted(zip(others, theirs, strict=True), key=lambda pair: pair[0]):
        best = {"seconds": their_seconds, "ratio": their_seconds / seconds, "relative_error": contender.error}
        fastest.setdefault(name, {**best, "variants": {}})["variants"][contender.variant] = their_seconds
    return {
        "config": str(choice.config),
        "origin": choice.origin,
        "seconds": seconds,
        "flops": op.flops,
        "relative_error": ours.error,
        "peers": fastest,
        **(floors.of(op, min(times[len(laps) :], default=None)) if floors else {}),
    }


def _entrants(name: str, peer: Peer, sample: Sample) -> list[Contender]:
    try:
        return list(peer.contenders(sample))
    except RuntimeError as error:  # how each of them refuses a problem
        note(f"{name} can't run '{sample.op}': {error}")
        return []


def _lap(contender: Contender, runs: int) -> float:
    if runs > 1:
        contender.timer(1)  # takes the caches, the threads or the GPU back from the last contender
    seconds = contender.timer(runs)
    time.sleep(contender.spin_seconds)
    return seconds
