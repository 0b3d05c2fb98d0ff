"""A command's walk over its problems, in which one failure or Ctrl-C loses no other problem's result."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import typer

from kgen.cli.output import INTERRUPTED, Bar, complain, note
from kgen.errors import CheckError, Error
from kgen.problems.workload import Entry

Record: TypeAlias = dict[str, Any]


class Run:
    """It gathers one record per finished problem. A record with an `error` holds no results."""

    def __init__(self, verb: str, problems: int) -> None:
        self.records: list[Record] = []
        self.bar = Bar(verb, problems)
        self.status = 0

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        try:
            with self.bar:
                yield
        except KeyboardInterrupt:
            note("interrupted; the results so far are kept")
            self.status = INTERRUPTED

    @contextmanager
    def problem(self, entry: Entry) -> Iterator[Record]:
        self.bar.begin(entry.op)
        record = record_of(entry)
        try:
            yield record
        except Error as error:
            complain(error)
            record["error"] = str(error)
            self.fail(error)
        self.records.append(record)

    def fail(self, error: Error) -> None:
        """A wrong result outranks any other failure."""
        self.status = 1 if isinstance(error, CheckError) else self.status or 2

    def exit(self) -> None:
        raise typer.Exit(self.status)


def record_of(entry: Entry) -> Record:
    return {"problem": entry.op.text, "op": entry.op.name, "repeat": entry.repeat}


def label(record: Record) -> str:
    return f"{record['problem']}{f' (x{repeat})' if (repeat := record['repeat']) > 1 else ''}"
