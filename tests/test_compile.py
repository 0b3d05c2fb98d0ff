"""`kgen.compile` and custom epilogues."""

import numpy as np
import pytest
from using import assert_same, whole

import kgen
from kgen.autotune.winners import winners
from kgen.problems.text import parse_problem
from kgen.runtime.device import find_device
from kgen.runtime.driver import cl


@pytest.fixture(scope="module")
def queue():
    device = find_device().handle
    context = cl.Context([device])
    yield cl.CommandQueue(context, device)
    del context  # Intel's queues don't keep it alive


@pytest.fixture(scope="module")
def plan(queue):
    return kgen.compile("matmul m=?m%2<=8 n=12 k=16", config="split_k=2", queue=queue)


def buffer(queue, data):
    return cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data)


def test_a_plan_runs_on_the_callers_buffers_after_its_events(queue, plan):
    a, b, got = whole(7, 16), whole(16, 12), np.zeros((8, 12), np.float32)
    assert plan.config["split_k"] == 2 and all(launch.kernel in plan.source for launch in plan.launches)
    gate, given = cl.UserEvent(queue.context), {"a": (buffer(queue, a), 16), "b": buffer(queue, b)}
    done = plan(queue, **given, out=(out := buffer(queue, got)), size_m=2, wait_for=None)
    done = plan(queue, **given, out=out, alpha=2, size_m=6, wait_for=[gate])
    queue.flush()
    status = done.command_execution_status
    gate.set_status(cl.command_execution_status.COMPLETE)
    cl.enqueue_copy(queue, got, out, wait_for=[done])
    assert status >= cl.command_execution_status.SUBMITTED
    assert_same(got, np.vstack([2 * a[1:] @ b, np.zeros((2, 12))]))


def test_an_empty_plan_still_gives_an_event(queue):
    memory = buffer(queue, whole(64))
    done = kgen.compile("matmul m=0 n=8 k=8", queue=queue)(queue, a=memory, b=memory, out=memory)
    done.wait()
    assert done.command_execution_status == cl.command_execution_status.COMPLETE


def test_a_plan_refuses_what_would_touch_the_wrong_memory(queue, plan):
    a, b, out = (buffer(queue, whole(192)) for _ in range(3))
    for change, message in [
        ({"size_m": 10}, "from 1 to 8"),
        ({"size_m": 3}, "multiple of 2"),
        ({"out": (out, 100)}, "out: .* the buffer has 768"),
        ({"out": (out, 1)}, "multiple of 4 elements"),
        ({"out": (a, 4)}, "out overlaps a"),
        ({"a": whole(8, 16)}, "must be a pyopencl.Buffer"),
        ({"alfa": 1}, "did you mean 'alpha'"),
        ({"wait_for": cl.enqueue_marker(queue)}, "list of pyopencl events"),
        ({"wait_for": [1]}, "list of pyopencl events"),
    ]:
        with pytest.raises(kgen.Error, match=message):
            plan(queue, **{"a": a, "b": b, "out": out, "size_m": 8} | change)
    with pytest.raises(kgen.Error, match="b is missing"):
        plan(queue, a=a)
    with pytest.raises(kgen.Error, match="another context"):
        plan(find_device().queue, a=a, b=b, out=out, size_m=8)


def test_a_custom_epilogue_runs_on_the_whole_sum_and_keeps_nan(device):
    a, b = whole(5, 64), whole(64, 9)
    a[0, 0] = np.nan
    got = kgen.matmul(a, b, activation="min(4, where(x > 0, x, x / 4)) - 1 / 2", config="split_k=2", device=device)
    assert_same(got, np.minimum(4, np.maximum(a @ b, a @ b / 4)) - 0.5)


def test_a_custom_epilogue_is_tuned_and_keyed_like_a_built_in_one():
    problem = "conv x=1x4x6x6 w=8x4x3x3 activation=100*x*sigmoid(1.702*x)"
    with kgen.tuning(budget=1):
        kgen.conv(whole(1, 4, 6, 6), whole(8, 4, 3, 3), activation="(100 * x) * sigmoid(1.7020 * x)")
    (winner,) = winners.all()
    assert winner.problem == parse_problem(problem).text == problem
    assert kgen.compile(problem).config == winner.config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sigmod(x)", "did you mean 'sigmoid'"),
        ("gleu", "did you mean 'gelu'"),
        ("x + y", "can't have 'y'"),
        ("__import__('os').getcwd()", "can't have"),
        ("x < 0", "can't have"),
        ("max(x)", "can't have"),
        ("x * 1e39", "can't have"),
        ("x * True", "can't have 'True'"),
        ("-" * 250 + "x", "at most 64 deep"),
        ("x */", "not an expression"),
        ("x+" * 200 + "x", "at most 256"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_epilogue_is_refused(text, message):
    with pytest.raises(kgen.ArgumentError, match=message):
        kgen.matmul(whole(2, 2), whole(2, 2), activation=text)
