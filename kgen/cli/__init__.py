"""The `kgen` command.

A command imports what needs a driver inside its function, so that help and `kgen emit --target` load none.
"""

import sys
import warnings
from collections.abc import Sequence

import typer

from kgen.cli.bench import bench
from kgen.cli.cache import cache
from kgen.cli.devices import devices
from kgen.cli.emit import emit
from kgen.cli.examples import epilog
from kgen.cli.explain import explain
from kgen.cli.groups import with_groups
from kgen.cli.output import complain, note
from kgen.cli.runner import runner
from kgen.cli.tune import tune
from kgen.cli.verify import verify
from kgen.errors import CheckError, Error

app = typer.Typer(
    help="Emit, tune, check and time OpenCL kernels for deep-learning primitives.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (devices, emit, tune, verify, bench, explain, runner):
    app.command(epilog=epilog(command.__name__))(with_groups(command))
for verb in cache.registered_commands:
    verb.epilog = epilog(f"cache {verb.name}")
app.add_typer(cache, name="cache", epilog=epilog("cache"))


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 for success, 1 for a failed check, 2 for bad usage and 130 when interrupted."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"warning: {message}")
            app(arguments, prog_name="kgen")
    except Error as error:
        complain(error)
        sys.exit(1 if isinstance(error, CheckError) else 2)
