"""The arguments and options that say which problems a command works on."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kgen.errors import ArgumentError
from kgen.ir.target import Target
from kgen.problems.catalog import catalog
from kgen.problems.suites import read_suite, suite_names
from kgen.problems.workload import Entry, merged, parse_entry, read_workload

CPU_BATCH, GPU_BATCH = 1, 64


@dataclass(frozen=True)
class Selection:
    problems: Annotated[
        list[str] | None,
        Argument(metavar="[PROBLEM | FILE]...", help="Problems such as 'matmul m=512 n=256 k=128', or workload files."),
    ] = None
    suite: Annotated[list[str] | None, Option(help=f"A workload that comes with kgen: {', '.join(suite_names())}.")] = (
        None
    )
    batch: Annotated[
        int | None,
        Option(min=1, help=f"What {{batch}} stands for. Default: {CPU_BATCH} on a CPU, {GPU_BATCH} on a GPU."),
    ] = None

    def entries(self, target: Target) -> list[Entry]:
        batch = self.batch or (CPU_BATCH if target.is_cpu else GPU_BATCH)
        found = [entry for given in self.problems or () for entry in _read_argument(given, batch)]
        found += [entry for name in self.suite or () for entry in read_suite(name, batch)]
        if not found:
            raise ArgumentError("name a problem, such as 'matmul m=512 n=256 k=128', a workload file or --suite quick")
        return merged(found)


def _read_argument(given: str, batch: int) -> list[Entry]:
    if os.path.exists(given) or not ("=" in given or given.strip().lower() in ("", *catalog())):
        return read_workload(Path(given), batch)
    if len(given.split()) == 1:
        raise ArgumentError(f"{given!r} is not a whole problem; put each in quotes, as in 'matmul m=512 n=256 k=128'")
    return [parse_entry(given, batch)]
