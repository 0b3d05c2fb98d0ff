"""`kgen runner`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from kgen.codegen.environment import render
from kgen.export.library import MARK, write_files


def runner(folder: Annotated[Path, Option("--output", "-o", help="The folder for runner.c.")]) -> None:
    """Write a C program through which --runner describes, tunes and checks a device that has no Python."""
    from kgen.autotune.link import GREETING, SLOTS

    print(*write_files(folder, {"runner.c": render("runner.c.j2", mark=MARK, greeting=GREETING, slots=SLOTS)}))
