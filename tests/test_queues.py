"""Callers' own contexts, queues, events and threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from using import assert_same, whole

import kgen
from kgen.runtime.array import Array
from kgen.runtime.driver import cl, cl_array

A, B = whole(48, 256), whole(256, 48)
SEVERAL_LAUNCHES = "split_k=4 split_by=scratch"
OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


@contextmanager
def gate(context):
    """An event that holds back whatever waits for it, until the block ends."""
    event, ended = cl.UserEvent(context), threading.Event()

    def open_gate():
        ended.wait(20)  # a call that blocks on the gate then fails its test, and doesn't hang
        event.set_status(cl.command_execution_status.COMPLETE)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(open_gate)
        try:
            yield event
        finally:
            ended.set()


def is_pending(array):
    return any(event.command_execution_status != cl.command_execution_status.COMPLETE for event in array.events)


@pytest.mark.parametrize("properties", [0, OUT_OF_ORDER], ids=["in order", "out of order"])
def test_a_call_waits_for_its_inputs_events_on_the_device_and_records_its_own(device, properties):
    queue, other = cl.CommandQueue(device.context, properties=properties), cl.CommandQueue(device.context)
    a, late, b, out = (cl_array.to_device(queue, x) for x in (0 * A, A, B, 0 * A @ B))
    kgen.matmul(a, b, out=out, config=SEVERAL_LAUNCHES).finish()  # a driver may wait for its queues when it builds
    with gate(device.context) as event:
        a.add_event(cl.enqueue_copy(other, a.data, late.data, wait_for=[event]))
        other.flush()
        kgen.matmul(a, b, out=out, config=SEVERAL_LAUNCHES)
        queue.flush()
        assert is_pending(out)
    assert_same(out.get(other), A @ B)


def test_a_write_waits_for_an_earlier_read_on_another_queue(device):
    reader, writer = cl.CommandQueue(device.context), cl.CommandQueue(device.context)
    a, b, zeros, out = (kgen.asarray(x, queue=writer) for x in (A, B, 0 * A @ B, A @ B))
    kgen.matmul(a, b, out=out, queue=reader).wait()
    kgen.matmul(zeros, a, queue=writer).wait()
    source = kgen.asarray(A, queue=writer)
    with gate(device.context) as event:
        cl.enqueue_barrier(reader, wait_for=[event])
        kgen.matmul(a, b, out=out, queue=reader)
        kgen.matmul(zeros, source, out=a, queue=writer)
    assert_same(a, 0 * A)
    assert_same(out, A @ B)


def test_two_contexts_take_turns_with_no_host_copy(device, monkeypatch):
    contexts = [cl.Context([device.handle]) for _ in range(2)]
    queues = [cl.CommandQueue(context) for context in contexts]
    operands = [(cl_array.to_device(queue, A + n), cl_array.to_device(queue, B)) for n, queue in enumerate(queues)]
    for name in ("uploaded", "download"):
        monkeypatch.setattr(Array, name, lambda *_: pytest.fail("data went through the host"))
    for n in (0, 1, 0, 1):
        result = kgen.matmul(*operands[n])
        assert result.queue == queues[n]
        assert_same(result.get(), (A + n) @ B)
    with pytest.raises(kgen.ArgumentError, match=r"different OpenCL contexts.*kgen\.asarray"):
        kgen.matmul(operands[0][0], operands[1][1])


def test_one_plan_runs_on_two_queues_at_once(device):
    queues = [cl.CommandQueue(device.context) for _ in range(2)]
    inputs, b = [kgen.asarray(A + n, queue=queues[n % 2]) for n in range(16)], kgen.asarray(B, device=device)
    results = [kgen.matmul(a, b, config=SEVERAL_LAUNCHES) for a in inputs]
    for n, result in enumerate(results):
        assert result.queue == queues[n % 2]
        assert_same(result, (A + n) @ B)


@pytest.mark.parametrize("properties", [[OUT_OF_ORDER], [0, 0]], ids=["out of order", "two queues by turns"])
def test_a_chain_of_calls_runs_in_order(device, properties):
    queues = [cl.CommandQueue(device.context, properties=flags) for flags in properties]
    x, shift = kgen.asarray(A, queue=queues[0]), kgen.asarray(np.roll(np.eye(256, dtype="f4"), 1, 1), queue=queues[0])
    for step in range(30):
        x = kgen.matmul(x, shift, config=SEVERAL_LAUNCHES, queue=queues[step % len(queues)])
    assert_same(x, np.roll(A, 30, 1))


def test_a_dropped_result_outlasts_the_callers_command_on_an_out_of_order_queue(device):
    if not device.is_cpu:
        pytest.skip("a GPU's driver may wait for the queue when it frees memory")
    queue = cl.CommandQueue(device.context, properties=OUT_OF_ORDER)
    a, b, kept = (cl_array.to_device(queue, x) for x in (A, B, 0 * A @ B))
    result = kgen.matmul(a, b)
    with gate(device.context) as event:
        kept.add_event(cl.enqueue_copy(queue, kept.data, result.data, wait_for=[event, *result.events]))
        address = result.data.int_ptr
        del result
        assert kgen.matmul(a, b, alpha=2).data.int_ptr != address
    assert_same(kept.get(), A @ B)


@pytest.mark.parametrize("on_device", [False, True], ids=["numpy", "kgen"])
def test_threads_share_a_queue_and_a_plan(device, on_device):
    def work(n):
        a = kgen.asarray(A + n, device=device) if on_device else A + n
        return np.asarray(kgen.matmul(a, B, alpha=n, config=SEVERAL_LAUNCHES, device=device))

    with ThreadPoolExecutor(4) as pool:
        for n, result in enumerate(pool.map(work, range(40))):
            assert_same(result, n * (A + n) @ B)


def test_a_device_that_disagrees_with_the_arrays_is_refused():
    if len(kgen.devices()) < 2:
        pytest.skip("needs two devices")
    first, second, *_ = kgen.devices()
    a = kgen.asarray(A, device=first)
    with pytest.raises(kgen.ArgumentError, match="but the arrays or queue are on"):
        kgen.matmul(a, B, device=second)
    assert_same(kgen.matmul(kgen.asarray(a, device=second), B, device=second), A @ B)
