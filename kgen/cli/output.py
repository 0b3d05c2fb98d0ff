"""Results go to stdout, and progress and notes to stderr. No text is ever read as markup."""

import json
import shutil
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

INTERRUPTED = 130
_LONG_TEXT = 20


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def complain(error: object) -> None:
    note(f"error: {error}")


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], footer: Iterable[Sequence[str]] = ()) -> None:
    """A header that starts with `>` marks a column of numbers.

    Nothing is ever cut short: on a narrow terminal, long texts get lines of their own above their row's numbers.
    """
    names = [header.removeprefix(">") for header in headers]
    body, totals = ([[*row, *[""] * (len(names) - len(row))] for row in part] for part in (rows, footer))
    widths = [max(map(len, column)) for column in zip(names, *body, *totals, strict=True)]
    is_narrow = sys.stdout.isatty() and sum(widths) + 2 * (len(widths) - 1) > shutil.get_terminal_size().columns
    apart = [place for place, width in enumerate(widths) if is_narrow and width > _LONG_TEXT]

    def aligned(row: Sequence[str]) -> str:
        cells = (
            cell.rjust(width) if header.startswith(">") else cell.ljust(width)
            for place, (cell, width, header) in enumerate(zip(row, widths, headers, strict=True))
            if place not in apart
        )
        return "  " * bool(apart) + "  ".join(cells)

    print(aligned(names).rstrip())
    for part in filter(None, (body, totals)):
        print("-" * len(aligned(names)))
        for row in part:
            print("\n".join(filter(None, [*(row[place] for place in apart), aligned(row).rstrip()])))


class Bar:
    """A progress bar over problems. Off a terminal it prints one line per problem."""

    def __init__(self, verb: str, problems: int) -> None:
        self._verb, self._problems, self._started = verb, problems, 0
        label = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
        columns = (BarColumn(20), TaskProgressColumn(), TimeElapsedColumn(), label)
        screen = Console(stderr=True, markup=False, emoji=False, highlight=False)
        # It redraws only when told to, so that no thread of its own disturbs a timing.
        self._progress = Progress(
            *columns,
            console=screen,
            auto_refresh=False,
            transient=True,
            expand=True,
            redirect_stdout=False,
            disable=not screen.is_terminal,
        )
        self._task = self._progress.add_task(verb, total=problems)

    def __enter__(self) -> "Bar":
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def begin(self, problem: object) -> None:
        """The problems before this one are complete."""
        self._progress.update(self._task, completed=self._started)
        self.announce(problem)

    def announce(self, problem: object) -> None:
        description = f"{self._verb} {self._started + 1}/{self._problems}: {problem}"
        self._progress.update(self._task, description=description, refresh=True)
        self._started += 1
        if self._progress.disable:
            note(description)

    def advance(self, share: float) -> None:
        self._progress.update(self._task, advance=share, refresh=True)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:#.4g}".rstrip(".") + f" {unit}"


def rate(flops: int, seconds: float) -> str:
    return f"{flops / seconds / 1e9:,.1f}" if flops else "-"


def ratio(theirs: float, ours: float) -> str:
    return f"{theirs / ours:.2f}x"
