"""Results go to stdout, and progress and notes to stderr. No text is ever read as markup."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

INTERRUPTED = 130
_UNWRAPPED = 10_000  # the width for a file or a pipe, where a row stays on one line


def console(stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNWRAPPED
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def complain(error: object) -> None:
    note(f"error: {error}")


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], footer: Iterable[Sequence[str]] = ()) -> None:
    """A header that starts with `>` marks a column of numbers."""
    columns = (
        Column(header[1:], justify="right", no_wrap=True) if header.startswith(">") else Column(header, overflow="fold")
        for header in headers
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*row)
    for row in footer:
        table.add_row(*row, style="bold")
    console().print(table)


class Bar:
    """A progress bar over problems. Off a terminal it prints one line per problem."""

    def __init__(self, verb: str, problems: int) -> None:
        self._verb, self._problems, self._started = verb, problems, 0
        label = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
        columns = (BarColumn(20), TaskProgressColumn(), TimeElapsedColumn(), label)
        screen = console(stderr=True)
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
        description = f"{self._verb} {self._started + 1}/{self._problems}: {problem}"
        self._progress.update(self._task, completed=self._started, description=description, refresh=True)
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
