"""Calls on drivers with the limits and faults that users report, mimicked on this machine's device."""

import gc
import itertools
import sys
import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from using import assert_same, ones, whole

import kgen
from kgen.autotune import prepare
from kgen.autotune.local import LocalRunner
from kgen.autotune.search import Limits, tune
from kgen.autotune.winners import winners
from kgen.ir.target import named_target
from kgen.problems.text import parse_problem
from kgen.runtime import executable
from kgen.runtime.device import Device, find_device
from kgen.runtime.driver import cl
from kgen.runtime.stream import choose_stream

GPU = named_target("gpu")
UNUSED = itertools.count(10**9, 1000)


class Driver:
    """Each keyword is a restriction: on what the device reports, or on what then builds and launches."""

    def __init__(self, monkeypatch):
        self.patch, self.device = monkeypatch, find_device()

    def __call__(self, target, unknown=(), barrier_limit=None, launches=lambda kernel, size: True):
        self.patch.setattr(self.device, "_full_target", target)
        self.patch.setattr(prepare, "_said", set())
        self.patch.setattr(winners, "changes", next(UNUSED))  # so that calls prepare anew
        build = executable.build

        def restricted(plan, *rest):
            if any(word in plan.code for word in unknown):
                plan = replace(plan, code="#error unknown")
            limit = barrier_limit if "barrier(" in plan.code else None
            return [Kernel(kernel, limit, launches) for kernel in build(plan, *rest)]

        self.patch.setattr(executable, "build", restricted)

    def prefer(self, config):
        """Make this the default."""
        choose = prepare.choose
        self.patch.setattr(prepare, "choose", lambda *given: replace(choose(*given[:3], config), origin="default"))


class Kernel:
    def __init__(self, kernel, limit, launches):
        self.kernel, self.limit, self.launches, self.set_arg_types = kernel, limit, launches, kernel.set_arg_types

    def get_work_group_info(self, *query):
        return self.limit or 1024

    def __call__(self, queue, total, group, *arguments, **options):
        if group[0] > self.get_work_group_info() or not self.launches(self.kernel.function_name, group[0]):
            raise cl.RuntimeError("clEnqueueNDRangeKernel failed: OUT_OF_RESOURCES")
        return self.kernel(queue, total, group, *arguments, **options)


@pytest.fixture
def driver(monkeypatch):
    return Driver(monkeypatch)


DRIVERS = {
    "one work-item and no local memory": (False, replace(GPU, max_group_size=1, local_bytes=0), {}),
    "the same on a CPU": (False, named_target("cpu"), {"unknown": ["barrier(", "__local"]}),
    "Apple's CPU": (False, replace(named_target("cpu"), max_group_size=1024, local_bytes=32768), {"barrier_limit": 1}),
    "Rusticl and Adreno": (False, GPU, {"unknown": ["cl_khr_fp16", "sub_group"]}),
    "a kernel limit below the device's": (True, GPU, {"barrier_limit": 1}),
    "barriers don't build": (True, GPU, {"unknown": ["barrier("]}),
    "large groups don't launch": (True, GPU, {"launches": lambda kernel, size: size == 1}),
    "NVIDIA's, with an older assembler": (True, named_target("h100"), {"unknown": ["asm", "barrier("]}),
}


@pytest.mark.parametrize(("falls_back", "target", "restrictions"), DRIVERS.values(), ids=DRIVERS)
def test_a_first_convolution_layer_runs_in_all_three_passes(driver, falls_back, target, restrictions):
    driver(target, **restrictions)
    x, w, dy = whole(2, 1, 28, 28), whole(32, 1, 3, 3), whole(2, 32, 26, 26)
    patches = sliding_window_view(x, (3, 3), (2, 3))
    spread = sliding_window_view(np.pad(dy, [(0, 0), (0, 0), (2, 2), (2, 2)]), (3, 3), (2, 3))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            assert_same(kgen.conv(x, w), np.einsum("ncpqrs,fcrs->nfpq", patches, w))
            dx = kgen.conv_backward_data(dy, w, x.shape)
            assert_same(dx, np.einsum("nfhwrs,fcrs->nchw", spread, w[:, :, ::-1, ::-1]))
            dw, dbias = kgen.conv_backward_weights(x, dy, w.shape)
            assert_same(dw, np.einsum("ncpqrs,nfpq->fcrs", patches, dy))
            assert_same(dbias, dy.sum((0, 2, 3)))
    assert bool(caught) == falls_back
    assert len({str(warning.message) for warning in caught}) == len(caught)


def test_float16_needs_no_extension(driver):
    driver(GPU, unknown=["cl_khr_fp16"])
    a, b = whole(40, 24, dtype=np.float16), whole(24, 48, dtype=np.float16)
    with warnings.catch_warnings(action="error"):
        assert_same(kgen.matmul(a, b), a @ b)


def test_a_refused_family_is_said_once_for_all_problems_and_a_pinned_one_raises(driver):
    driver(GPU, launches=lambda kernel, size: size == 1)
    with pytest.warns(RuntimeWarning, match="in place of the default config.*refused to launch") as caught:
        for rows in (64, 128):
            assert_same(kgen.matmul(ones(rows, 64), ones(64, 64)), ones(rows, 64) * 64)
    assert len(caught) == 1
    with pytest.raises(kgen.LaunchError, match="family=tiled"):
        kgen.matmul(ones(64, 64), ones(64, 64), config="family=tiled")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_update_is_applied_once_though_a_later_launch_of_its_plan_is_refused(driver):
    launched = []
    driver(GPU, launches=lambda kernel, size: launched.append(kernel) or len(launched) != 2)
    driver.prefer("family=tiled split_k=2 split_by=atomic")
    out = kgen.matmul(ones(64, 64), ones(64, 64), beta=2, out=ones(64, 64))
    assert_same(out, ones(64, 64) * 66)
    assert len(launched) > 2


def test_a_driver_that_launches_nothing_gives_its_first_refusal_every_time(driver):
    driver(GPU, launches=lambda kernel, size: False)
    for _ in range(2):
        with pytest.raises(kgen.LaunchError, match="OUT_OF_RESOURCES"):
            kgen.exp(ones(8))


def test_a_driver_that_silently_runs_nothing_is_refused(monkeypatch):
    class Idle(cl.Kernel):
        def __call__(self, queue, *_, **__):
            return cl.enqueue_marker(queue)

    monkeypatch.setattr(cl, "Kernel", Idle)
    with pytest.raises(kgen.DeviceError, match=r"doesn't run.*linker"):
        Device(find_device("cpu").handle).target  # noqa: B018


def test_tuning_keeps_to_a_device_that_allows_one_work_item(driver):
    driver(replace(GPU, max_group_size=1, local_bytes=0))
    with LocalRunner(find_device()) as runner:
        report = tune(parse_problem("conv x=1x1x28x28 w=32x1x3x3"), runner, Limits(candidates=3))
    assert [attempt.failure for attempt in report.attempts] == [None] * 3


def test_a_cap_on_one_buffer_refuses_an_array_with_the_sizes_and_steers_around_scratch(driver, monkeypatch):
    driver(named_target("avx2"))
    monkeypatch.setattr(driver.device, "max_buffer_bytes", 40_000)
    with pytest.raises(kgen.OutOfMemoryError, match=r"40004 bytes is over the limit of 40000"):
        kgen.exp(ones(10_001))
    driver.prefer("family=vector split_k=2 split_by=scratch")
    with pytest.warns(RuntimeWarning, match=r"scratch buffer of \d+ bytes"):
        assert_same(kgen.matmul(ones(99, 101), ones(101, 99)), ones(99, 99) * 101)


@pytest.mark.parametrize("when", ["allocating", "launching"])
def test_a_full_device_gives_the_sizes_and_the_next_call_works(driver, monkeypatch, when):
    def refuse(*_):
        if is_full:
            raise cl.MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")
        return True

    is_full, x, stream = True, kgen.asarray(ones(1024)), choose_stream()
    driver(GPU, launches=refuse)
    with monkeypatch.context() as patch:
        if when == "allocating":
            patch.setattr(stream, "_pool", SimpleNamespace(managed_bytes=4096, active_bytes=4096, allocate=refuse))
        sizes = rf"no room for \d{{4}} bytes: kgen holds \d+ of its {stream.device.memory_bytes}"
        with pytest.raises(MemoryError, match=sizes):
            kgen.relu(x)
    is_full = False
    assert_same(kgen.relu(x), ones(1024))


@pytest.mark.parametrize("put", [lambda x: x, kgen.asarray], ids=["numpy", "kgen"])
def test_repeated_calls_keep_no_objects_and_no_device_memory(put):
    a, stream = put(ones(16, 16)), choose_stream()

    def held_after(calls):
        for _ in range(calls):
            kgen.softmax(kgen.matmul(a, a))
        stream.finish()
        gc.collect()
        return sys.getallocatedblocks(), stream._pool.managed_bytes

    (blocks, device_bytes), (later_blocks, later_device_bytes) = held_after(200), held_after(2000)
    assert later_blocks - blocks < 200 and later_device_bytes == device_bytes


def test_a_caller_that_never_waits_cannot_queue_without_end(monkeypatch):
    monkeypatch.setattr("kgen.runtime.stream._BACKLOG", 4)
    queue = cl.CommandQueue(find_device().context)
    a = kgen.asarray(ones(512, 512), queue=queue)
    events = [kgen.matmul(a, a).events[0] for _ in range(20)]
    assert all(event.command_execution_status == cl.command_execution_status.COMPLETE for event in events[:-8])
    queue.finish()


def test_a_problem_too_large_to_check_runs_untuned(monkeypatch):
    monkeypatch.setattr(find_device(), "memory_bytes", 50_000)
    with pytest.warns(RuntimeWarning, match=r"not tuning: checking .* takes \d+ bytes"), kgen.tuning():
        assert_same(kgen.matmul(ones(64, 65), ones(65, 64)), ones(64, 64) * 65)
