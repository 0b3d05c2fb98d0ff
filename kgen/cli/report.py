"""The page that `kgen tune --report` writes. It has no scripts and loads nothing."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from kgen.cli.floors import Floors
from kgen.cli.output import duration, ratio
from kgen.cli.run import Record
from kgen.errors import ArgumentError
from kgen.problems.text import parse_problem
from kgen.runtime.stream import Stream
from kgen.storage import replace_file
from kgen.verify.trial import bound


@dataclass(frozen=True)
class LogAxis:
    """From the power of ten below some positive values to the one above them."""

    values: Sequence[float]

    @property
    def ticks(self) -> list[float]:
        low, high = math.log10(min(self.values)), math.log10(max(self.values))
        return [10.0**power for power in range(math.ceil(low) - 1, math.floor(high) + 2)]

    def share(self, value: float) -> float:
        """How far along the axis a value lies."""
        low, *_, high = self.ticks
        return math.log(value / low) / math.log(high / low)


def require_writable(path: Path) -> None:
    """So that a long search doesn't end in a report with nowhere to go."""
    if path.suffix.lower() not in (".html", ".htm"):  # it may be a workload file, given after a bare --report
        raise ArgumentError(f"--report {path} must name a file that ends in .html")
    if os.path.isdir(path) or not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
        raise ArgumentError(f"--report {path} can't be written; name a file in a folder that exists and is writable")


def write_report(path: Path, results: Sequence[Record], stream: Stream | None) -> None:
    """`results` has each device's records. The roofline is measured on `stream`, and left out without one."""
    floors = Floors(stream) if stream else None
    devices = [{**result, "problems": [_with_floor(r, floors) for r in result["problems"]]} for result in results]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kgen.templates", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html.j2").render(
        devices=devices, floors=floors, duration=duration, ratio=ratio, LogAxis=LogAxis
    )
    try:
        replace_file(path, page.encode(errors="replace"))
    except OSError as error:
        raise ArgumentError(f"can't write the report {path} ({error.strerror}); the winners are stored") from None


def _with_floor(record: Record, floors: Floors | None) -> Record:
    if floors is None or "seconds" not in record:
        return record
    return record | floors.of(bound(parse_problem(record["problem"]))[0])
