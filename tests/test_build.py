"""Building a plan: the report of a failure, the cache of binaries, and a driver's limits."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from using import assert_same, whole

import kgen
from kgen.problems.text import parse_problem
from kgen.runtime import build
from kgen.runtime.device import Device
from kgen.runtime.driver import Program, cl
from kgen.runtime.executable import Executable
from kgen.schedules.planner import planner
from kgen.verify.trial import Trial

OP = parse_problem("matmul m=5 n=6 k=7")


@pytest.fixture
def plan(stream):
    return planner(OP, stream.device.target).plan("family=sweep")


@pytest.fixture
def compiled(monkeypatch):
    """The sources that reach the compiler, on a driver that keeps no binaries itself."""
    sources, original = [], build._compile
    monkeypatch.setattr(build.cl_characterize, "has_src_build_cache", lambda _: False)
    monkeypatch.setattr(build, "_compile", lambda plan, stream: sources.append(plan.code) or original(plan, stream))
    return sources


def report_of(plan, stream):
    with pytest.raises(kgen.BuildError) as failure:
        Executable(plan, stream)
    report = str(failure.value)
    assert str(stream.device) in report and str(plan.config) in report
    assert Path(re.search(r"source: (.*)", report)[1]).read_text().startswith(plan.code)
    return report


def test_a_failed_build_reports_the_device_config_source_and_log(plan, stream):
    report = report_of(replace(plan, code=f"{plan.code}\nint f() {{ return no_such_name; }}"), stream)
    assert "no_such_name" in report.partition("log:")[2]


@pytest.mark.filterwarnings("ignore::kgen.CacheWarning")
@pytest.mark.parametrize("can_write", [True, False])
def test_a_failed_build_with_an_empty_log_says_so(plan, stream, monkeypatch, cache_folder, can_write):
    class Silent(Program):
        def _build(self, *_):
            raise cl.RuntimeError("clBuildProgram failed")

        def get_build_info(self, *_):
            return "\n"

    if not can_write:
        cache_folder.touch()
    monkeypatch.setattr("tempfile.tempdir", str(cache_folder.parent))
    monkeypatch.setattr(build, "Program", Silent)
    assert "log: (the driver left it empty)" in report_of(plan, stream)


def test_a_binary_is_reused_until_the_driver_or_the_source_changes(plan, stream, compiled, monkeypatch):
    trial = Trial(OP, stream)
    trial.check(Executable(plan, stream))
    trial.check(Executable(plan, stream))
    assert compiled.count(plan.code) == 1
    monkeypatch.setattr(stream.device, "driver", "a later one")
    trial.check(Executable(plan, stream))
    assert compiled.count(plan.code) == 2
    trial.check(Executable(replace(plan, code=f"{plan.code}\n"), stream))
    assert compiled[-1] == f"{plan.code}\n"


@pytest.mark.parametrize("damage", [lambda _: b"", lambda saved: saved[: len(saved) // 2]], ids=["empty", "half"])
def test_a_damaged_binary_is_rebuilt(plan, stream, compiled, cache_folder, damage):
    Executable(plan, stream)
    (path,) = (cache_folder / "binaries").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    Trial(OP, stream).check(Executable(plan, stream))
    assert compiled.count(plan.code) == 2


def test_a_feature_is_offered_only_if_its_probe_builds(device, monkeypatch):
    assert Device(device.handle).target.prefetches == device.is_cpu  # both CPU runtimes are built on clang
    monkeypatch.setattr("kgen.runtime.device.render", lambda *_, **__: "__kernel void another_name(void) {}")
    target = Device(device.handle).target
    assert not (target.prefetches or target.ptx or target.wgmma_local_bytes)


def test_a_device_that_allows_one_work_item_gets_the_right_result(device, monkeypatch):
    narrow = replace(device.target.without_ptx(), is_cpu=False, max_group_size=1)
    monkeypatch.setattr(device, "_full_target", narrow)
    a, b = whole(40, 50), whole(50, 60)
    assert_same(kgen.matmul(a, b, device=device), a @ b)
    with pytest.raises(kgen.ConfigError, match=r"tiled family.*; use .*vector"):
        kgen.matmul(a, b, device=device, config="family=tiled")


def test_a_kernel_limit_below_the_devices_falls_back_unless_the_config_is_pinned(device, monkeypatch):
    if not device.is_cpu:
        pytest.skip("a GPU's driver may misreport the limit, which kgen then ignores")
    monkeypatch.setattr(device, "_full_target", replace(device.target, is_cpu=False, max_group_size=256))
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *_: 1)
    a, b = whole(40, 50), whole(50, 60)
    with pytest.warns(RuntimeWarning, match="allows this kernel 1"):
        assert_same(kgen.matmul(a, b, device=device), a @ b)
    with pytest.raises(kgen.ConfigError, match="allows this kernel 1; use"):
        kgen.matmul(a, b, device=device, config="family=tiled")
