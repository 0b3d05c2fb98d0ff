"""The cache folder across machines, releases and processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from test_cli import kgen  # noqa: F401
from test_winners import OP, checked, skip_half_of_the_output  # noqa: F401
from using import ROOT, assert_same, finish, run_python, start_python, whole

from kgen import ArgumentError, CacheWarning, matmul
from kgen.autotune.choice import choose
from kgen.autotune.records import Winner, from_fields, parse_bundle, spell_bundle, to_fields
from kgen.autotune.winners import shipped, winners
from kgen.ir.config import Config
from kgen.ir.target import named_target
from kgen.problems.text import parse_problem
from kgen.runtime import build
from kgen.runtime.device import find_device
from kgen.runtime.executable import Executable
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import planner
from kgen.storage import BINARIES, SECTIONS, publish

# ruff: noqa: F811
SAMPLE = ROOT / "tests" / "samples" / "v1"
ELSEWHERE = Winner("matmul m=8 n=8 k=8", "Some / card / 4 units / gpu", Config.of("family=sweep"), 2e-5, 3e-5, "ab")
KEEPS_BINARIES = """
from kgen.runtime import build
build.cl_characterize.has_src_build_cache = lambda _: False
compile = build._compile
build._compile = lambda *given: print("built") or compile(*given)
"""
MULTIPLIES = 'print(kgen.matmul(np.ones((24, 64), "f4"), np.ones((64, 20), "f4")).mean())\n'


@pytest.fixture
def bundle(tmp_path):
    def write(*records, version=1):
        (path := tmp_path / "bundle.json").write_text(json.dumps({"format": version, "winners": records}))
        return path

    return write


@pytest.fixture
def here():
    """A winner for this device that the estimate would never choose."""
    device = find_device()
    return Winner(OP.text, device.identity, planner(OP, device.target).complete("family=sweep split_k=3"), 1e-5, 2e-5)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_export_is_imported_whole_on_another_machine(kgen, tmp_path, monkeypatch):
    stored = [ELSEWHERE, replace(ELSEWHERE, device="Another / chip / 2 units / cpu256")]
    for winner in stored:
        winners.save(winner)
    listed = kgen("cache", "list", "--json").data["winners"]
    assert kgen("cache", "export", tmp_path / "one.json", "--device", "CARD", "--json").data == {"exported": 1}
    assert kgen("cache", "export", tmp_path / "all.json").status == 0
    monkeypatch.setenv("KGEN_CACHE_DIR", str(tmp_path / "elsewhere"))
    assert kgen("cache", "import", tmp_path / "all.json", "--json").data == {"imported": 2, "kept": 0, "refused": 0}
    assert kgen("cache", "list", "--json").data["winners"] == listed == [to_fields(w) for w in reversed(stored)]
    assert all(text in kgen("cache", "list").out for text in (ELSEWHERE.device, ELSEWHERE.problem, "20.00 us", "1.50x"))


def test_an_import_keeps_the_faster_winner(kgen, bundle):
    winners.save(ELSEWHERE)
    slower, fastest, faster = (replace(ELSEWHERE, seconds=seconds, checked="") for seconds in (3e-5, 1e-6, 1e-5))
    kgen("cache", "import", bundle(to_fields(slower), to_fields(ELSEWHERE)))
    assert winners.all() == [ELSEWHERE]
    kgen("cache", "import", bundle(to_fields(fastest), to_fields(faster) | {"problem": "MATMUL k=8 m=8 n=8"}))
    assert winners.all() == [fastest]


@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_a_winner_that_works_does_not_give_way_to_one_that_cannot_run(kgen, bundle, here, order):
    records = [to_fields(here) | {"seconds": 1e-9, "config": {"family": "quantum"}}, to_fields(here)]
    result = kgen("cache", "import", bundle(*records[::order]))
    assert result.status == 1 and "quantum" in result.err and winners.all() == [here]


def test_an_imported_winner_is_checked_once_whatever_it_claims(kgen, bundle, here, checked):
    device = find_device()
    claim = build.fingerprint(planner(OP, device.target).plan(here.config), device)
    kgen("cache", "import", bundle(to_fields(here) | {"checked": claim}))
    assert not checked
    for _ in range(3):
        assert_same(matmul(whole(24, 64), whole(64, 20)), whole(24, 64) @ whole(64, 20))
    assert checked == [here.config] and winners.all() == [replace(here, checked=claim)]


def test_an_imported_winner_that_is_wrong_here_is_not_used(kgen, bundle, here, monkeypatch):
    kgen("cache", "import", bundle(to_fields(here)))
    skip_half_of_the_output(monkeypatch, lambda config: config == here.config)
    with pytest.warns(CacheWarning, match="wrong"):
        assert_same(matmul(whole(24, 64), whole(64, 20)), whole(24, 64) @ whole(64, 20))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("problem", None),
        ("problem", "matmul m=8 n=8 k=8\n#define float int"),
        ("problem", "matmul m=8 n=8 k=8 activation=*/x"),
        ("problem", "../../outside"),
        ("device", ["gpu"]),
        ("device", "\x1b[2J"),
        ("device", "\ud800"),
        ("config", "family=sweep"),
        ("config", {"width": "4); stray("}),
        ("config", {"width\n": 4}),
        ("config", {"width": 4.5}),
        ("config", {"width": None}),
        ("config", {f"key{number}": "x" * 32 for number in range(2000)}),
        ("seconds", 0),
        ("seconds", True),
        ("seconds", "1e-6"),
        ("seconds", float("nan")),
        ("default_seconds", 10**400),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_record_is_named_and_the_good_ones_are_imported(kgen, bundle, field, value):
    result = kgen(
        "cache", "import", bundle(to_fields(ELSEWHERE) | {"seconds": 1e-6, field: value}, to_fields(ELSEWHERE))
    )
    assert result.status == 1 and "bundle.json: winner 1: " in result.err
    assert field == "problem" or f"{field} must be" in result.err
    assert winners.all() == [replace(ELSEWHERE, checked="")]


def test_a_devices_name_reaches_no_path(kgen, bundle, tmp_path):
    assert kgen("cache", "import", bundle(to_fields(ELSEWHERE) | {"device": "../../../outside"})).status == 0
    assert {str(path.parent) for path in contents(tmp_path)} == {".", "cache/winners/v1"}


@pytest.mark.parametrize("content", [b"", b"\xff\xfe\xfd", b"[" * 10**5, b'{"format": "1"}', b'{"format": 1}'], ids=len)
def test_a_file_that_is_no_export_is_neither_imported_nor_overwritten(kgen, tmp_path, content):
    (path := tmp_path / "notes").write_bytes(content)
    result = kgen("cache", "import", path)
    assert result.status == 2 and "kgen cache export" in result.err
    winners.save(ELSEWHERE)
    assert kgen("cache", "export", path).status == (2 if content else 0)
    assert path.read_bytes() == (content or spell_bundle([ELSEWHERE]))


def test_a_failed_export_or_import_says_why_and_loses_nothing(kgen, bundle, tmp_path, cache_folder):
    path = bundle(to_fields(ELSEWHERE))
    before = path.read_bytes()
    assert "holds no winners" in kgen("cache", "export", path).err and path.read_bytes() == before
    assert "can't read" in kgen("cache", "import", tmp_path / "absent").err
    cache_folder.touch()
    result = kgen("cache", "import", path)
    assert result.status == 2 and "can't be written" in result.err
    assert "can't write" in kgen("cache", "export", tmp_path / "absent" / "out.json").err


def test_clear_deletes_only_what_kgen_wrote(kgen, cache_folder):
    names = ["notes.json", "winners/mine.json", "winners/v1/mine.json", f"binaries/{'0' * 64}", "failed/kernel.cl"]
    for name in [*names, *(f"{section.place}/deeper/{'0' * 32}{section.suffix}" for section in SECTIONS)]:
        publish(cache_folder / name, b"not kgen's")
    theirs = contents(cache_folder)
    winners.save(ELSEWHERE)
    for section in SECTIONS:
        publish(section.path("some key"), b"damaged")
        publish(section.folder / f".{'1' * 32}.draft", b"half")
    everything = contents(cache_folder)
    refused = kgen("cache", "clear")
    assert refused.status == 2 and "--yes" in refused.err and contents(cache_folder) == everything
    assert kgen("cache", "clear", "--yes").status == 0
    assert contents(cache_folder) == theirs and not winners.of(ELSEWHERE.device)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("answer", "left"), [(b"n\n", 1), (b"y\n", 0)])
def test_clear_asks_on_a_terminal(answer, left):
    winners.save(ELSEWHERE)
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        keys.write(answer)
        command = [sys.executable, "-m", "kgen", "cache", "clear"]
        assert b"winners: 1" in subprocess.run(command, stdin=stdin, capture_output=True, cwd=ROOT, timeout=120).stderr
    assert len(winners.all()) == left


def test_a_newer_format_is_left_alone_with_a_clear_message(kgen, bundle, cache_folder):
    publish(winners.path(ELSEWHERE.problem, ELSEWHERE.device), b'{"format": 2, "all": "different"}')
    publish(cache_folder / "winners" / "v2" / f"{'0' * 32}.json", b'{"format": 2}')
    before = contents(cache_folder)
    listed = kgen("cache", "list").err
    assert "has format 2" in listed and "v2 alone" in listed and "damaged" not in listed
    result = kgen("cache", "import", bundle(to_fields(ELSEWHERE), version=2))
    assert result.status == 2 and "format 2" in result.err and "upgrade kgen" in result.err
    assert "a later release" in kgen("cache", "import", bundle(to_fields(ELSEWHERE))).err
    winners.save(ELSEWHERE)
    assert kgen("cache", "clear", "--yes").status == 0 and contents(cache_folder) == before


def test_the_sample_of_format_1_opens_whole(kgen):
    """If this fails, a change has orphaned users' winners. See docs/cache.md, and leave the sample as it is."""
    records = json.loads((SAMPLE / "export.json").read_text())["winners"]
    assert kgen("cache", "import", SAMPLE / "export.json").status == 0
    for record in records:
        op, target = parse_problem(record["problem"]), named_target(record["device"].split(" / ")[1])
        choice = choose(op, target, record["device"])
        assert op.text == record["problem"] and record["device"].endswith(target.architecture)
        assert choice.origin == "winner" and record["config"].items() <= dict(choice.config).items(), record


def test_a_cache_folder_of_format_1_is_still_found(cache_folder):
    shutil.copytree(SAMPLE, cache_folder)
    winner = winners.load("matmul m=512 n=512 k=2048", "Sample / h100 / 132 units / hopper")
    assert (winner.config["family"], winner.seconds, winner.checked) == ("tensor", 1e-5, "0" * 64)
    device = find_device()
    units, architecture = device.target.compute_units, device.target.architecture
    assert device.identity == f"{device.platform} / {device.name} / {units} units / {architecture}"


def test_every_shipped_winner_is_as_exported_and_legal_on_its_target():
    content, target = (ROOT / "cache" / "hopper.json").read_bytes(), named_target("h100")
    found = [from_fields(record) for record in parse_bundle(content)]
    assert found and spell_bundle(found) == content and shipped("hopper").keys() == {w.problem for w in found}
    for winner in found:
        op = parse_problem(winner.problem)
        assert op.text == winner.problem and winner.device.endswith("hopper")
        assert winner.config.items() <= planner(op, target).complete(winner.config).items()
        assert choose(op, target).origin == "shipped"


def test_binaries_past_the_cap_go_in_the_order_of_their_last_use(monkeypatch):
    monkeypatch.setattr(build.cl_characterize, "has_src_build_cache", lambda _: False)
    stream = choose_stream()
    plan = planner(OP, stream.device.target).plan("family=sweep")
    plans = [replace(plan, code=f"{plan.code}\n// {number}") for number in range(4)]
    paths = [BINARIES.path(build.fingerprint(plan, stream.device)) for plan in plans]
    for age in (0, 1):
        Executable(plans[age], stream)
        os.utime(paths[age], (age, age))
    monkeypatch.setenv("KGEN_BINARY_CACHE_MB", f"{2.5 * paths[0].stat().st_size / 2**20:f}")
    Executable(plans[0], stream)
    Executable(plans[2], stream)
    assert BINARIES.files() == sorted([paths[0], paths[2]])
    monkeypatch.setenv("KGEN_BINARY_CACHE_MB", "plenty")
    with pytest.raises(ArgumentError, match="KGEN_BINARY_CACHE_MB='plenty' must be a number"):
        Executable(plans[3], stream)


def test_a_new_process_rebuilds_after_a_driver_or_a_template_changes(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(ROOT / "kgen", tmp_path / "site" / "kgen", ignore=ignored)

    def run(first=""):
        return run_python(KEEPS_BINARIES + first + MULTIPLIES, PYTHONPATH=str(copy.parent), PYTHONSAFEPATH="1")[0]

    assert [run(), run()] == ["built\n64.0\n", "64.0\n"]
    assert run("for device in kgen.devices(): device.driver += '.1'\n") == "built\n64.0\n"
    template = copy / "templates" / "kernel.cl.j2"
    template.write_text(f"// edited\n{template.read_text()}")
    assert run() == "built\n64.0\n"


def test_a_process_with_damaged_files_gives_the_right_result_and_one_warning(here):
    run_python(KEEPS_BINARIES + MULTIPLIES)
    winners.save(here)
    for path in (winners.path(here.problem, here.device), *BINARIES.files()):
        path.write_bytes(b"\xff" * path.stat().st_size)
    output, errors = run_python(KEEPS_BINARIES + MULTIPLIES * 2)
    assert output == "built\n64.0\n64.0\n" and errors.count("CacheWarning") == 1 and "damaged record" in errors


def test_an_import_that_is_killed_leaves_whole_records_and_can_be_repeated(kgen, bundle):
    path = bundle(*(to_fields(ELSEWHERE) | {"problem": f"matmul m={m} n=8 k=8"} for m in range(1, 1001)))
    process = start_python(f"from kgen.cli import main; main(['cache', 'import', {str(path)!r}])")
    while not winners.all() and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.communicate()
    counts = kgen("cache", "import", path, "--json").data
    assert process.returncode == -signal.SIGKILL and counts["kept"] and counts["kept"] + counts["imported"] == 1000
    assert not kgen("cache", "list").err


def test_a_deterministic_weight_gradient_has_the_same_bytes_in_five_processes():
    """Each has met another number of widths before."""
    code = """
        import hashlib, os
        random = np.random.default_rng
        for width in range(40 - int(os.environ["EARLIER"]), 41):
            x, dy = (random(seed).standard_normal((16, 4, 30, width), "f4") for seed in (0, 1))
            results = kgen.conv_backward_weights(x, dy, (4, 4, 3, 3), padding=1, deterministic=True)
        print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
    """
    processes = [start_python(code, EARLIER=str(earlier)) for earlier in (0, 0, 0, 1, 3)]
    (digest,) = {finish(process)[0] for process in processes}
    assert len(digest) == 65
