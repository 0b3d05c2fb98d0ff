"""What a user gets from pip."""

import json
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
def source(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in TOP_LEVEL:
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
        subprocess.run(["git", *words], check=True, cwd=source, capture_output=True)
    return source


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    """An sdist, and the wheel built from it."""
    dist = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", dist, source], check=True, cwd=dist)
    return next(dist.glob("*.tar.gz")), next(dist.glob("*.whl"))


def test_the_sdist_and_wheel_hold_every_file(built):
    files = set().union(*map(product_files, TOP_LEVEL))
    with tarfile.open(built[0]) as sdist, zipfile.ZipFile(built[1]) as wheel:
        assert files <= {name.partition("/")[2] for name in sdist.getnames()}
        installed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        assert installed == {f"kgen/{name.removeprefix('kgen/')}" for name in files}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_outside_the_checkout_emits_tunes_and_calls(origin, source, built, tmp_path, monkeypatch):
    site, wanted = tmp_path / "site", built[1] if origin == "wheel" else f"git+{source.as_uri()}"
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, wanted], check=True, cwd=tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(site))

    def command(*words):
        return subprocess.run([site / "bin" / "kgen", *words], check=True, capture_output=True, text=True).stdout

    shipped = json.loads((ROOT / "cache" / "hopper.json").read_text())["winners"][0]["problem"]
    assert json.loads(command("emit", shipped, "--target", "h200", "--json"))[0]["origin"] == "shipped"
    command("tune", "matmul m=8 n=8 k=8", "--candidates", "1")
    code = """
        import logging
        from kgen.cli import main
        logging.basicConfig(level=logging.INFO)
        print(kgen.__file__, kgen.matmul(np.ones((8, 8), "f"), np.ones((8, 8), "f")).sum())
        main(["emit", "matmul m=8 n=8 k=8", "--host", "c", "-o", "emitted"])
    """
    output, log = run_python(code, PYTHONPATH=str(site))
    assert output.startswith(f"{site / 'kgen' / '__init__.py'} 512.0") and "runs the winner config" in log
    assert "kgen_matmul_run" in (tmp_path / "emitted" / "kgen.c").read_text()
