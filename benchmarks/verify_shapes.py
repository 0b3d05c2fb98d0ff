"""Verify the problems of every benchdnn file under a folder, in every pass, at a reduced batch.

    python benchmarks/verify_shapes.py FOLDER [--per-file 3 --seed 1] [--jobs 4] [--device gpu]

FOLDER has one subfolder per driver, as oneDNN's tests/benchdnn/inputs has.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

from kgen.autotune.choice import choose
from kgen.cli.output import complain, note, print_table
from kgen.errors import Error
from kgen.problems.benchdnn import read_benchdnn
from kgen.problems.descriptors import DRIVERS, Reading
from kgen.problems.text import parse_problem
from kgen.problems.workload import merged, picked
from kgen.runtime.executable import Executable
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import planner
from kgen.verify.trial import Trial

_PROBLEMS_PER_PROCESS = 40  # drivers hold on to what they have built


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--driver", action="append", choices=DRIVERS, help="only this driver's files")
    parser.add_argument("--per-file", type=int, help="a sample of this many problems from each file")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-batch", type=int, default=2)
    parser.add_argument("--dtype", default="f32")
    parser.add_argument("--layout", default="plain")
    parser.add_argument("--device")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    return parser.parse_args()


def problems_by_file(given: argparse.Namespace) -> dict[str, list[str]]:
    found = {}
    for driver in given.driver or DRIVERS:
        reading = Reading(["all"], given.dtype, given.layout, max_batch=given.max_batch)
        if driver == "bnorm":  # it can't train on one value per channel, as some problems have at a batch of 1
            reading = replace(reading, batch=max(given.max_batch, 2), max_batch=None)
        for path in sorted(filter(Path.is_file, (given.folder / driver).rglob("*"))):
            entries = merged(read_benchdnn(driver, path, reading))
            found[str(path.relative_to(given.folder))] = [
                op.text for op, _ in picked(entries, given.per_file, given.seed)
            ]
    return found


def failure_of(text: str, device: str | None) -> str | None:
    try:
        op, stream = parse_problem(text), choose_stream(device)
        config = choose(op, stream.device.target, stream.device.identity).config
        Trial(op, stream).check(Executable(planner(op, stream.device.target).plan(config), stream, keep_binary=False))
    except Error as error:
        return str(error)
    return None


def verify_all(texts: list[str], device: str | None, jobs: int) -> set[str]:
    """The problems that passed. A process that dies fails the rest of its group, and the run goes on."""
    passed: set[str] = set()
    step, context = _PROBLEMS_PER_PROCESS * jobs, multiprocessing.get_context("spawn")
    for start in range(0, len(texts), step):
        with ProcessPoolExecutor(jobs, context) as pool:
            futures = {pool.submit(failure_of, text, device): text for text in texts[start : start + step]}
            for future in as_completed(futures):
                if failure := future.exception() or future.result():
                    complain(f"{futures[future]}: {failure}")
                else:
                    passed.add(futures[future])
        note(f"{len(passed)} of the first {min(start + step, len(texts))} passed, of {len(texts)} problems")
    return passed


def main() -> int:
    given, start = options(), time.monotonic()
    try:
        device, files = choose_stream(given.device).device, problems_by_file(given)
    except Error as error:
        complain(error)
        return 2
    texts = list(dict.fromkeys(text for problems in files.values() for text in problems))
    if not texts:
        complain(f"{given.folder} has no files in a subfolder named {', '.join(given.driver or DRIVERS)}")
        return 2
    passed = verify_all(texts, given.device, given.jobs)
    by_op = {op: [t for t in texts if t.split()[0] == op] for op in sorted({t.split()[0] for t in texts})}
    for title, groups in (("File", files), ("Op", by_op)):
        rows = ([name, str(len(group)), str(len(set(group) - passed))] for name, group in groups.items())
        print_table((title, ">Problems", ">Failed"), rows)
        print()
    print(f"{len(passed)} of {len(texts)} distinct problems passed on {device}, in {time.monotonic() - start:.0f} s")
    return int(len(passed) < len(texts))


if __name__ == "__main__":
    sys.exit(main())
