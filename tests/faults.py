"""Faulty candidates in real worker processes, which load this module as a part of their start-up."""

import os
import re
import time
from dataclasses import replace
from pathlib import Path

import psutil

from kgen.autotune import search
from kgen.problems.text import parse_problem
from kgen.runtime import executable
from kgen.schedules.planner import Planner
from kgen.verify.trial import Trial

OP = parse_problem("matmul m=24 n=20 k=64")
_INSERTS = {
    "crash": "*(volatile __global int *)(get_global_id(0) * 4 + 16) = 1;",
    "hang": "for (volatile int spin = 1; spin;) {}",
    "no build": "no_such_name;",
    "compiler crash": "/* aborts the compiler */",
    "stray write": "((__global float *)a)[a_offset] = 1000;",
}


def scripted(configs):
    """A strategy that asks for just these."""

    class Scripted:
        def __init__(self, op, target, candidates, first, **_):
            self.waiting = list(dict.fromkeys([*first, *map(Planner(op, target).complete, configs)]))

        def ask(self):
            return self.waiting.pop(0) if self.waiting else None

        def tell(self, config, seconds):
            pass

    return Scripted


def split(parts):
    return f"family=sweep split_k={parts}"


def install(faults, log):
    """`faults` maps a sweep's `split_k`, or 0 for every other config, to what goes wrong. Checks are logged."""
    plan, build, check = Planner.plan, executable.build, Trial.check

    def faulty_plan(self, pins=None):
        sound = plan(self, pins)
        fault = faults.get(_number(sound.config)) if self.op == OP else None
        if fault == "half":
            half = plan(Planner(parse_problem("matmul m=12 n=20 k=64"), self.target), sound.config)
            return replace(half, problem=sound.problem, config=sound.config)
        if fault:
            return replace(sound, code=re.sub(r"__kernel[^{]*{", rf"\g<0>{_INSERTS[fault]}", sound.code, count=1))
        return sound

    def faulty_build(plan, *rest):
        return os.abort() if _INSERTS["compiler crash"] in plan.code else build(plan, *rest)

    def logged_check(trial, built):
        with open(log, "a") as file:
            print(_number(built.plan.config), file=file)
        check(trial, built)

    Planner.plan, executable.build, Trial.check = faulty_plan, faulty_build, logged_check
    search.Strategy = scripted([split(parts) for parts in faults if parts])


def _number(config):
    return config["split_k"] if config.get("family") == "sweep" else 0


class Saboteur:
    """Installs faults in the processes that start from now on."""

    def __init__(self, monkeypatch, folder):
        self._monkeypatch, self.folder, self._log = monkeypatch, folder / "site", folder / "checks"
        self.folder.mkdir()
        monkeypatch.syspath_prepend(self.folder)
        self.path = os.pathsep.join(map(str, [self.folder, Path(__file__).parent, Path(__file__).parents[1]]))

    def __call__(self, faults):
        self._log.write_text("")
        start = (
            f"import sys; sys.dont_write_bytecode = True; import faults; faults.install({faults}, {str(self._log)!r})"
        )
        (self.folder / "sitecustomize.py").write_text(start)
        for cached in self.folder.glob("__pycache__/*"):
            cached.unlink()
        self._monkeypatch.setattr(search, "Strategy", scripted([split(parts) for parts in faults if parts]))

    def checked(self):
        return [int(line) for line in self._log.read_text().split()]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
