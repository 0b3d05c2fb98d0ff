"""How close an untuned call comes to a tuned one, on the held-out problems.

    python benchmarks/untuned.py RESULTS.jsonl [--device cpu] [--seconds 150]

Each problem is tuned in an empty cache, and the config that an untuned call gets races the finalists. Problems that
RESULTS.jsonl holds are not run again, so the measurement can be made in parts.
"""

import argparse
import json
import math
import os
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

from record_search import held_out

from kgen.autotune.choice import choose
from kgen.autotune.local import LocalRunner
from kgen.autotune.search import Limits, tune
from kgen.cli.output import duration, print_table
from kgen.cli.run import Record
from kgen.ir.op import Op
from kgen.runtime.device import find_device


def measure(op: Op, runner: LocalRunner) -> Record:
    with tempfile.TemporaryDirectory() as os.environ["KGEN_CACHE_DIR"]:
        untuned = choose(op, runner.target, runner.identity)
        report = tune(op, runner, Limits())
    seconds = next(attempt.seconds for attempt in report.attempts if attempt.config == untuned.config)
    configs = {"untuned_config": str(untuned.config), "tuned_config": str(report.winner.config)}
    return {"problem": op.text, "origin": untuned.origin, "untuned": seconds, "tuned": report.winner.seconds, **configs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no problem after this long")
    given = parser.parse_args()
    deadline = time.monotonic() + given.seconds
    with given.results.open("a+") as file, LocalRunner(find_device(given.device)) as runner:
        file.seek(0)
        records = {record["problem"]: record for record in map(json.loads, file)}
        ops = held_out(runner.target)
        for op in ops:
            if op.text not in records and time.monotonic() < deadline:
                records[op.text] = measure(op, runner)
                print(json.dumps(records[op.text]), file=file, flush=True)
    shares = {problem: record["tuned"] / record["untuned"] for problem, record in records.items()}
    rows = [
        [problem, r["origin"], duration(r["untuned"]), duration(r["tuned"]), f"{shares[problem]:.0%}"]
        for problem, r in records.items()
    ]
    mean = [f"Geometric mean of {len(rows)} of {len(ops)}", "", "", "", f"{geometric_mean(shares.values()):.1%}"]
    print_table(("Problem", "Config", ">Untuned", ">Tuned", ">Share of tuned speed"), rows, [mean])


if __name__ == "__main__":
    main()
