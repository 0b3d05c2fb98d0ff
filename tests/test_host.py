"""`kgen emit --host c`, `kgen.export_c` and target files."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from test_cli import kgen as command  # noqa: F401
from using import ROOT, assert_same, whole

import kgen
from kgen.autotune.records import Winner, spell_bundle
from kgen.autotune.winners import winners as stored
from kgen.cli import main
from kgen.export.spelling import string
from kgen.ir.config import Config
from kgen.ir.target import TARGETS
from kgen.ir.target_file import find_target
from kgen.runtime.device import find_device

SMALL = "matmul m=24 n=40 k=32"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-DCL_TARGET_OPENCL_VERSION=120"]
HOSTILE = 'x" */ %s ??/ \\'
needs_tools = pytest.mark.skipif(
    not (shutil.which("g++") and shutil.which("cmake") and Path("/usr/include/CL/cl.h").exists())
    or not any("Portable" in device.platform for device in kgen.devices()),
    reason="needs g++, CMake, OpenCL's headers and PoCL",
)


@pytest.fixture
def cli(request):
    return request.getfixturevalue("command")


def run(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def emit(*arguments):
    with pytest.raises(SystemExit, match="0"):
        main(["emit", "--host", "c", *map(str, arguments)])


@kgen.jit
def layer(default, weights, total):
    y = kgen.matmul(default, kgen.constant(weights["w"]), alpha=0.5, config="family=tiled pack_b=1 swap=0")
    kgen.add(total, y[1], out=total)
    return kgen.softmax(y[2:])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    data = {"a": whole(24, 32), "b": whole(32, 40), "bias": whole(40)}
    for name, array in data.items():
        array.tofile(folder / name)
    (folder / "phone.json").write_text(json.dumps(asdict(TARGETS["mobile"]) | {"name": HOSTILE}))
    problems = (f"{SMALL} a=unaligned bias=col activation=max(x,-3)", "inner_product x=0x8 w=8x8")
    product = (*problems, "--name", "product", "--name", "nothing")
    options = ("--config", "family=tiled pack_b=1 swap=0 split_k=2", "--constant", "product.b", "--constant", "bias")
    emit(*product, *options, "--dynamic", "m", "--target", folder / "phone.json", "-o", folder)
    emit("matmul m=512 n=512 k=512", "--target", "h100", "--config", "family=tensor", "--prefix", "big", "-o", folder)
    kgen.export_c(layer, data["a"], {"w": data["b"]}, data["bias"], folder=folder, prefix="net", target="mobile")
    return folder, data


@needs_tools
@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["g++", "-std=c++11", "-xc++"]], ids=["c", "c++"])
def test_a_c_program_gets_the_librarys_results_and_clean_refusals(exported, compiler):
    folder, data = exported
    sources = [ROOT / "tests" / "host_program.c", "kgen.c", "big.c", "net.c"]
    run(*compiler, *STRICT, "-fsanitize=address", "-I.", *sources, "-lOpenCL", "-o", "program", cwd=folder)
    (folder / "leaks").write_text("leak:libpocl\nleak:libLLVM\nleak:libclang\nleak:libstdc++\n")
    environment = {**os.environ, "OCL_ICD_FILENAMES": "", "LSAN_OPTIONS": "suppressions=leaks"}
    run(folder / "program", cwd=folder, env=environment)

    def taken(name):
        found = np.fromfile(folder / name, np.float32)
        (folder / name).unlink()
        return found

    product = kgen.matmul(data["a"], data["b"], bias=data["bias"], alpha=2, activation="max(x, -3)")
    for rows in (7, 24):
        expected = np.full(4096, np.nan)
        expected[8 : 8 + rows * 40] = product[:rows].ravel()
        assert_same(taken(f"product_{rows}"), expected)
    total = data["bias"].copy()
    for _ in range(2):
        result = layer(data["a"], {"w": data["b"]}, total)
    np.testing.assert_allclose(taken("graph_result")[: result.size], result.ravel(), rtol=1e-5, atol=1e-30)
    assert_same(taken("graph_total")[:40], total)


@needs_tools
def test_the_cmake_example_runs_1_to_64_tokens(tmp_path):
    options = [f"-DKGEN={sys.executable};-m;kgen", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"]
    run("cmake", "-S", ROOT / "examples" / "c", "-B", tmp_path, *options)
    run("cmake", "--build", tmp_path, env={**os.environ, "PYTHONPATH": str(ROOT)})
    assert run(tmp_path / "block") == "1 to 64 tokens: 0 wrong results\n"


@needs_tools
def test_any_text_survives_as_a_c_string(tmp_path):
    text = f"{HOSTILE}\n???=\té1\r"
    (tmp_path / "text.c").write_text(f"#include <stdio.h>\nint main(void) {{ fputs({string(text)}, stdout); }}\n")
    run("gcc", "-std=c99", *STRICT, "text.c", "-o", "text", cwd=tmp_path)
    assert subprocess.check_output(tmp_path / "text") == text.encode()


def test_the_manifest_gives_arguments_launches_scratch_and_needs(exported):
    folder, _ = exported
    product, nothing = json.loads((folder / "kgen.json").read_text())["plans"]
    assert [(tensor["name"], tensor["role"], tensor["offset_multiple"]) for tensor in product["tensors"]] == [
        ("a", "input", 1),
        ("b", "constant", 4),
        ("bias", "constant", 4),
        ("out", "output", 4),
    ]
    assert product["extents"] == [{"name": "m", "multiple": 1, "limit": 24, "least": 1, "variable": "extent_m"}]
    assert sum(launch["once"] for launch in product["launches"]) == 1 and not nothing["launches"]
    assert all(launch["kernel"] in (folder / launch["file"]).read_text() for launch in product["launches"])
    assert product["scratch_bytes"] >= 2 * 24 * 40 * 4
    assert json.loads((folder / "big.json").read_text())["plans"][0]["needs"]["features"] == [
        "nvidia_ptx",
        "hopper_wgmma",
    ]
    assert any(launch["once"] for launch in json.loads((folder / "net.json").read_text())["plans"][0]["launches"])


@pytest.mark.parametrize("target", ["gpu", "mobile"])
def test_generic_gpu_targets_stay_within_their_limits(cli, tmp_path, target):
    problems = ("matmul m=512 n=512 k=512", "softmax x=4x8192")
    for plan in cli("emit", *problems, "--host", "c", "--target", target, "-o", tmp_path, "--json").data["plans"]:
        assert 0 < plan["needs"]["local_bytes"] <= TARGETS[target].local_bytes
        assert 1 < plan["needs"]["work_group_size"] <= TARGETS[target].max_group_size
        assert not plan["needs"]["features"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prefix", "../up"], "can't be part of a C identifier"),
        (["--name", "f(){}"], "can't be part of a C identifier"),
        (["--name", "one", "--name", "two"], "1 distinct problems"),
        (["softmax x=4x4", "--name", "one", "--name", "ONE"], "two plans are named one"),
        (["--constant", "w"], "unknown tensor 'w'"),
        (["--constant", "out"], "can't be constant"),
        (["--constant", "a", "--dynamic", "m"], "can't be constant"),
        (["--dynamic", "q"], "no problem has a size"),
        (["binary a=4x8 b=4x8 function=add", "--dynamic", "a"], "Join the keys"),
        (["--dynamic", "m%24"], "leaves no size until run time"),
        (["--dynamic", "m,n"], "two ranges"),
        (["--host", "rust"], "unknown host"),
    ],
)
def test_a_bad_export_writes_nothing(cli, tmp_path, arguments, message):
    result = cli("emit", SMALL, "--host", "c", "--target", "cpu", "-o", tmp_path / "new", *arguments)
    assert result.status == 2 and message in result.err
    assert not (tmp_path / "new").exists()


def test_a_plan_whose_extent_has_one_value_is_pointed_out(cli):
    result = cli("emit", SMALL, "matmul m=1 n=8 k=8", "--dynamic", "m", "--target", "cpu")
    assert result.status == 0 and result.err.count("stays fixed") == 1 and "m=1 " in result.err


def test_c_refuses_the_extents_that_the_library_does(tmp_path):
    emit("batch_norm x=?r<=4x3", "conv x=1x1x?h%2<=10x5 w=1x1x5x3", "--target", "cpu", "-o", tmp_path)
    header, code = ((tmp_path / name).read_text() for name in ("kgen.h", "kgen.c"))
    assert "size_r: from 2 to 4" in header and "size_r < 2 ||" in code
    assert "size_h: from 6 to 10" in header and "size_h < 6 ||" in code


def test_a_run_time_extent_keeps_the_winner_of_its_limit(cli):
    problem = "matmul m=256 n=256 k=256"
    unlikely = Config({"family": "vector", "width": 4, "rows": 1, "vectors": 1})
    stored.save(Winner(problem, find_device().identity, unlikely, 1, 2))
    (record,) = cli("emit", problem, "--dynamic", "m", "--json").data
    assert record["origin"] == "winner" and "width=4 rows=1 vectors=1" in record["config"]


def test_an_export_replaces_only_its_own_files(cli, tmp_path):
    arguments = ("emit", SMALL, "--host", "c", "--target", "cpu", "-o", tmp_path)
    assert cli(*arguments).status == cli(*arguments).status == 0
    (tmp_path / "kgen.c").write_text("mine")
    assert "is not kgen's" in cli(*arguments).err
    assert (tmp_path / "kgen.c").read_text() == "mine"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: kgen.add(x, whole(4, 4)), "not one of its arguments"),
        (lambda x: x[1:], "result 0 is a view"),
        (lambda x, y: x, "don't fit the function"),
    ],
)
def test_a_function_that_c_cant_express_is_refused(tmp_path, function, message):
    with pytest.raises(kgen.Error, match=message):
        kgen.export_c(function, whole(4, 4), folder=tmp_path)


def test_a_devices_description_stands_in_for_it_and_finds_its_exported_winners(cli, tmp_path):
    device, file, winners = find_device(), tmp_path / "device.json", tmp_path / "winners.json"
    file.write_text(cli("devices", "--json").out)
    assert find_target(str(file)) == (device.target, device.identity)
    assert cli("emit", SMALL, "--target", file).out == cli("emit", SMALL).out

    found = {device.identity: 2, "another / hopper": 4}
    winners.write_bytes(spell_bundle(Winner(SMALL, d, Config({"split_k": k}), 1, 2) for d, k in found.items()))
    for dynamic in ([], ["--dynamic", "m"]):
        (record,) = cli("emit", SMALL, "--target", file, "--winners", winners, *dynamic, "--json").data
        assert record["origin"] == "winner" and "split_k=2" in record["config"]
    winners.write_bytes(spell_bundle([]))
    assert "must hold winners of one device" in cli("emit", SMALL, "--target", "gpu", "--winners", winners).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"compute_units": 0}, "compute_units must be a whole number from 1"),
        ({"max_group_size": True}, "max_group_size must be a whole number"),
        ({"local_bytes": 1.5}, "local_bytes must be a whole number"),
        ({"vector_width": 6}, "4, 8 or 16"),
        ({"is_cpu": "no"}, "is_cpu must be true or false"),
        ({"name": "a\n#error"}, "name must be one line"),
        ({"wgmma_local_bytes": 1024}, "needs ptx"),
        ({"local_byte": 1}, "did you mean 'local_bytes'"),
        ("{}", "name is missing"),
        ("[{}, {}]", "mark exactly one"),
        ("[" * 100_000, "not JSON"),
        (" " * 2_000_000, "over the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_target_file_is_refused_by_field(tmp_path, change, message):
    file = tmp_path / "target.json"
    file.write_text(change if isinstance(change, str) else json.dumps(asdict(TARGETS["gpu"]) | change))
    with pytest.raises(kgen.ArgumentError, match=message):
        find_target(str(file))
