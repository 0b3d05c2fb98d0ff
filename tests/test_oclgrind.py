"""The portable families under Oclgrind, which reports races, stray or misaligned accesses and divergent barriers."""

import os
import shutil

import pytest
from using import run_python

pytestmark = pytest.mark.skipif(not (shutil.which("oclgrind") or os.environ.get("CI")), reason="needs Oclgrind")


def simulate(call):
    """Unoptimised, every access in the source is seen, and Oclgrind misreads some optimised vector code."""
    launcher = ["oclgrind", "--data-races", "--max-errors", "3", "--build-options", "-cl-opt-disable"]
    return run_python(f"import simulated; simulated.{call}", launcher)


@pytest.mark.parametrize("family", ["vector", "tiled", "sweep"])
@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_sampled_configs_are_clean_and_right(target, family, request):
    count = max(request.config.getoption("--seeds") // 4, 1)
    output, errors = simulate(f"run_samples({target!r}, {family!r}, {count})")
    assert not errors, f"{output}\n{errors}"
    assert [line.split()[:2] for line in output.splitlines()] == [[family, "True"]] * count, output


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_every_op_without_a_product_is_clean_and_right(target):
    output, errors = simulate(f"run_other_ops({target!r})")
    assert not errors, f"{output}\n{errors}"
    assert {line.split()[1] for line in output.splitlines()} == {"True"}, output


@pytest.mark.parametrize(
    ("old", "new", "report"),
    [(r"barrier\(\w+\);", "", "data race"), (r"\bout \+= out_offset", "out += 4 + out_offset", "Invalid write")],
    ids=["no barriers", "a store past the end"],
)
def test_a_planted_fault_is_reported(old, new, report):
    assert report in simulate(f"run_with_fault({old!r}, {new!r})")[1]


def test_idle_teams_do_not_read_what_others_overwrite():
    output, errors = simulate("run_in_place('along=point width=8 team=8 points=4 keep=1')")
    assert (output.strip(), errors) == ("True", "")
