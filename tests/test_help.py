"""The examples in `--help`, and suggestions for mistyped names."""

import shlex

import pytest
import typer

from kgen.cli import app, main
from kgen.cli.examples import EXAMPLES


def answer(capsys, *words):
    with pytest.raises(SystemExit):
        main(words)
    return "".join(capsys.readouterr())


@pytest.mark.parametrize("name", EXAMPLES)
def test_help_shows_examples_that_the_command_accepts(name, capsys):
    shown = answer(capsys, *name.split(), "--help")
    for example in EXAMPLES[name]:
        assert example in shown and example.startswith(f"kgen {name}")
        command, words = typer.main.get_command(app), shlex.split(example.partition(" > ")[0])[1:]
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(name, words)


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        (["matmull m=1 n=1 k=1"], "matmul"),
        (["conv x=1x1x4x4 w=1x1x3x3 strid=2"], "stride"),
        (["--suite", "brt"], "bert"),
        (["--suite", "quick", "--op", "cnov"], "conv"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(words, meant, capsys):
    assert f"did you mean '{meant}'" in answer(capsys, "emit", "--target", "cpu", *words)
