"""The arguments and options that say which problems a command works on."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kgen.errors import ArgumentError, unknown
from kgen.ir.dtype import as_dtype
from kgen.ir.target import Target
from kgen.problems.benchdnn import read_benchdnn
from kgen.problems.catalog import catalog
from kgen.problems.descriptors import DRIVERS, Reading
from kgen.problems.suites import read_suite, suite_names
from kgen.problems.workload import Entry, merged, parse_entry, picked, read_workload

CPU_BATCH, GPU_BATCH = 1, 64
_PROBLEMS = "Problems such as 'matmul m=512 n=256 k=128', or workload files."
_SUITE = f"A workload that comes with kgen: {', '.join(suite_names())}."
_BATCH = f"What {{batch}} stands for, by default {CPU_BATCH} on a CPU and {GPU_BATCH} on a GPU; and benchdnn's batch."
_BENCHDNN = f"A benchdnn file for one of the drivers {', '.join(DRIVERS)}."
_PASS = "With --benchdnn: forward (the default), inference, backward, backward_data, backward_weights or all."
_LAYOUT = "With --benchdnn: the activations' layout, such as channels_last or nChw16c; for matmul, b's."


@dataclass(frozen=True)
class Selection:
    problems: Annotated[list[str] | None, Argument(metavar="[PROBLEM | FILE]...", help=_PROBLEMS)] = None
    suite: Annotated[list[str] | None, Option(help=_SUITE)] = None
    batch: Annotated[int | None, Option(min=1, help=_BATCH)] = None
    benchdnn: Annotated[tuple[str, str] | None, Option(metavar="DRIVER FILE", help=_BENCHDNN)] = None
    passes: Annotated[list[str] | None, Option("--pass", help=_PASS)] = None
    dtype: Annotated[
        str | None, Option(help="With --benchdnn: f32 (the default), f16 or bf16; u8 or s8 for forward products.")
    ] = None
    layout: Annotated[str | None, Option(help=_LAYOUT)] = None
    max_batch: Annotated[int | None, Option(min=1, help="With --benchdnn: lower larger batches to this.")] = None
    op: Annotated[list[str] | None, Option(help="Keep only the problems of this op.")] = None
    pick: Annotated[int | None, Option(min=1, help="Keep only this many of the problems, drawn by --seed.")] = None
    seed: Annotated[int, Option(min=0, help="The seed of everything that is drawn at random.")] = 0

    def entries(self, target: Target) -> list[Entry]:
        batch = self.batch or (CPU_BATCH if target.is_cpu else GPU_BATCH)
        found = [entry for given in self.problems or () for entry in _read_argument(given, batch)]
        found += [entry for name in self.suite or () for entry in read_suite(name, batch)]
        found += self._benchdnn_entries()
        if not found:
            raise ArgumentError("name a problem, such as 'matmul m=512 n=256 k=128', a workload file or --suite quick")
        present, wanted = dict.fromkeys(entry.op.name for entry in found), [name.lower() for name in self.op or ()]
        if absent := [name for name in wanted if name not in present]:
            raise ArgumentError(f"among these problems: {unknown('op', absent[0], present)}")
        return picked(merged(entry for entry in found if entry.op.name in (wanted or present)), self.pick, self.seed)

    def _benchdnn_entries(self) -> list[Entry]:
        options: dict[str, Any] = {
            "passes": [name.strip() for names in self.passes or () for name in names.split(",")],
            "dtype": self.dtype and str(as_dtype(self.dtype)),
            "layout": self.layout,
            "max_batch": self.max_batch,
        }
        given = {name: value for name, value in options.items() if value}
        if self.benchdnn:
            return read_benchdnn(self.benchdnn[0], Path(self.benchdnn[1]), Reading(batch=self.batch, **given))
        if given:
            raise ArgumentError(
                "--pass, --dtype, --layout and --max-batch apply only to --benchdnn; "
                "a problem says these itself, as in 'conv x=1x3x8x8:nhwc w=4x3x3x3 dtype=f16'"
            )
        return []


def _read_argument(given: str, batch: int) -> list[Entry]:
    is_problem = "=" in given or given.strip().lower() in ("", *catalog())
    if os.path.isfile(given) or not is_problem:
        return read_workload(Path(given), batch)
    if len(given.split()) == 1:
        raise ArgumentError(f"{given!r} is not a whole problem; put each in quotes, as in 'matmul m=512 n=256 k=128'")
    return [parse_entry(given, batch)]
