"""What a user gets from pip."""

import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
from using import ROOT, run_python

TOP_LEVEL = ["kgen", "autotune", "cache", "templates"]


def product_files(folder):
    paths = (path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(ROOT).as_posix() for path in paths}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """An sdist, and the wheel built from it."""
    source, dist = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("dist")
    for name in TOP_LEVEL:
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", dist, source], check=True, cwd=dist)
    return next(dist.glob("*.tar.gz")), next(dist.glob("*.whl"))


def test_the_sdist_and_wheel_hold_every_file_and_the_wheel_runs_by_itself(built, tmp_path):
    files = set().union(*map(product_files, TOP_LEVEL))
    with tarfile.open(built[0]) as sdist, zipfile.ZipFile(built[1]) as wheel:
        assert files <= {name.partition("/")[2] for name in sdist.getnames()}
        installed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        assert installed == {f"kgen/{name.removeprefix('kgen/')}" for name in files}
        wheel.extractall(tmp_path)
    code = "from kgen.cli import main; print(kgen.__file__); main(['emit', '--suite', 'quick', '--target', 'h100'])"
    output, _ = run_python(code, PYTHONPATH=str(tmp_path), PYTHONSAFEPATH="1")
    assert output.startswith(str(tmp_path)) and "__kernel" in output
