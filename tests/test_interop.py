"""Arrays that stay on the device: views of a `kgen.Array`, pyopencl's arrays, and bare buffers."""

import numpy as np
import pytest
from using import assert_same, ones, whole

import kgen
from kgen.runtime.driver import cl, cl_array

VIEWS = {
    "row": lambda x: x[1],
    "element": lambda x: x[1, -1, 2],
    "steps": lambda x: x[::-1, 1::2, -2:0:-1],
    "new axis": lambda x: x[..., None, 1:],
    "nothing": lambda x: x[:, 9:],
    "transposed": lambda x: x.T[1:],
    "permuted": lambda x: x.transpose(1, 0, 2),
    "reshaped": lambda x: x[1:].reshape(-1, 6),
}


def buffer_of(context, data):
    return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_follow_numpy_and_copy_nothing(view):
    data = np.arange(90, dtype="f4").reshape(3, 5, 6)
    array = kgen.asarray(data)
    assert view(array).buffer is array.buffer
    assert_same(view(array), view(data))


def test_what_is_no_view_is_refused():
    array = kgen.asarray(ones(4, 6))
    with pytest.raises(kgen.ShapeError, match="no such view"):
        array.T.reshape(24)
    with pytest.raises(kgen.DTypeError, match="integers, slices"):
        array[[0, 1]]
    with pytest.raises(kgen.ArgumentError, match="blocked layout"):
        kgen.asarray(ones(1, 3, 2, 2), "nChw8c")[0]


@pytest.mark.parametrize("items", [slice(1, 3), slice(-1, None), slice(9, None)], ids=str)
def test_part_of_a_blocked_batch_is_a_view(items):
    data = whole(4, 11, 2, 3)
    array = kgen.asarray(data, "nChw8c")
    kgen.relu(array[items], out=array[items])
    data[items] = np.maximum(data[items], 0)
    assert_same(array, data)


@pytest.mark.parametrize("layout", ["OIhw8i8o", "Bacd8b"])
def test_a_first_axis_that_is_not_outermost_has_no_blocked_slices(layout):
    with pytest.raises(kgen.ArgumentError, match="interleaves the first axis"):
        kgen.asarray(ones(16, 16, 2, 2), layout)[:8]


def test_a_broadcast_of_a_strided_array_stays_a_broadcast():
    data = np.broadcast_to(whole(12)[::-2], (5, 6))
    assert kgen.asarray(data).strides == (0, 1)
    assert_same(kgen.negative(data), -data)


def test_an_array_of_one_element_converts_and_formats_as_a_number():
    array = kgen.asarray(np.array([2.5], "f4"))
    assert (int(array), f"{array:.2f}", f"{array}") == (2, "2.50", repr(array))


def test_equality_is_refused_where_python_would_compare_identities():
    array = kgen.asarray(np.zeros(1, "f4"))
    for comparison in (lambda: array == 0, lambda: array != 0):
        with pytest.raises(kgen.DTypeError, match=r"use kgen\.equal"):
            comparison()


def test_an_index_out_of_range_is_an_index_error_so_rows_iterate():
    array = kgen.asarray(whole(4, 6))
    with pytest.raises(IndexError) as refusal:
        array[4]
    assert isinstance(refusal.value, kgen.Error)
    assert_same([row.numpy() for row in array], whole(4, 6))


def test_the_truth_of_an_array_is_that_of_its_one_element():
    array = kgen.asarray(np.array([0, 2], "f4"))
    assert (bool(array[:1]), bool(array[1]), float(array[1])) == (False, True, 2.0)
    with pytest.raises(kgen.ShapeError, match="2 elements"):
        bool(array)


def test_asarray_copies_from_the_host_and_keeps_what_is_there(device):
    data = whole(4, 6)
    array = kgen.asarray(data, device=device)
    data[...] = 0
    assert array.device is device
    assert kgen.asarray(array) is array
    assert_same(array, whole(4, 6))


def test_one_device_array_keeps_the_result_on_its_device(device):
    result = kgen.matmul(whole(5, 7), kgen.asarray(whole(7, 6), device=device))
    assert isinstance(result, kgen.Array) and result.device is device
    assert_same(result, whole(5, 7) @ whole(7, 6))


def test_pyopencl_arrays_give_a_pyopencl_array_on_their_queue(device):
    queue, a, b = cl.CommandQueue(device.context), whole(9, 8), whole(6, 7)
    result = kgen.matmul(cl_array.to_device(queue, a)[2:, 1:], cl_array.to_device(queue, b).T)
    assert isinstance(result, cl_array.Array) and result.queue == queue
    assert_same(result.get(), a[2:, 1:] @ b.T)


@pytest.mark.parametrize(
    ("a", "b"), [((7,), (7, 5)), ((4, 7), (7,)), ((7,), (7,)), ((0, 7), (7, 5)), ((4, 0), (0, 5))], ids=str
)
def test_pyopencl_arrays_may_be_vectors_or_empty(a, b):
    queue, a, b = kgen.asarray(ones(1)).queue, whole(*a), whole(*b, seed=1)
    assert_same(kgen.matmul(cl_array.to_device(queue, a), cl_array.to_device(queue, b)).get(), a @ b)


def test_a_pyopencl_array_without_a_queue_takes_the_calls(stream):
    a = cl_array.to_device(stream.queue, whole(4, 4)).with_queue(None)
    assert_same(kgen.matmul(a, a, queue=stream.queue).get(), whole(4, 4) @ whole(4, 4))
    with pytest.raises(kgen.ArgumentError, match="needs queue="):
        kgen.matmul(a, a)
    context = cl.Context([stream.device.handle])
    with pytest.raises(kgen.ArgumentError, match="different OpenCL contexts"):
        kgen.matmul(a, a, queue=cl.CommandQueue(context))


def test_out_in_a_sub_buffer_of_an_input_is_seen_to_overlap(stream):
    data = whole(96, 64)
    parent = buffer_of(stream.context, data)
    a = kgen.from_buffer(stream.queue, parent, (96, 64), np.float32)
    out = kgen.from_buffer(stream.queue, parent[32 * 64 * 4 :], (64, 64), np.float32)
    assert_same(kgen.matmul(a[:64], a[:64], out=out), data[:64] @ data[:64])


def test_from_buffer_takes_negative_and_zero_strides_and_numpy_integers(stream):
    buffer = buffer_of(stream.context, np.arange(6, dtype="f4"))
    array = kgen.from_buffer(stream.queue, buffer, np.array([2, 3]), "f32", offset=np.int8(5), strides=[0, -2])
    assert_same(array, [[5, 3, 1]] * 2)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"offset": 1}, "covers bytes 4 to 100, but the buffer has 96"),
        ({"strides": (24, 4)}, "count elements, not bytes"),
        ({"strides": (-6, 1)}, "covers bytes -72"),
        ({"strides": (1,)}, "2 axes, but there are 1 strides"),
        ({"shape": (4, -6)}, "negative"),
        ({"offset": 0.5}, "offset takes whole numbers"),
        ({"dtype": "float64"}, "float64"),
        ({"buffer": b"1234"}, "pyopencl.Buffer, not bytes"),
        ({"queue": None}, "CommandQueue, not NoneType"),
    ],
)
def test_from_buffer_refuses(changes, words):
    queue = kgen.asarray(ones(1)).queue
    buffer = buffer_of(queue.context, ones(24))
    with pytest.raises(kgen.Error, match=words):
        kgen.from_buffer(**{"queue": queue, "buffer": buffer, "shape": (4, 6), "dtype": "f32", **changes})


def test_an_out_whose_elements_share_memory_is_refused():
    memory = kgen.asarray(ones(24))
    out = kgen.from_buffer(memory.queue, memory.buffer, (4, 6), "f32", strides=(3, 1))
    with pytest.raises(kgen.ShapeError, match="share memory"):
        kgen.matmul(ones(4, 2), ones(2, 6), out=out)


def test_an_out_in_a_read_only_buffer_is_refused(stream):
    buffer = cl.Buffer(stream.context, cl.mem_flags.COPY_HOST_PTR | cl.mem_flags.READ_ONLY, hostbuf=ones(4, 4))
    array = kgen.from_buffer(stream.queue, buffer, (4, 4), "f32")
    with pytest.raises(kgen.ArgumentError, match="READ_ONLY buffer; make it READ_WRITE"):
        kgen.matmul(ones(4, 4), ones(4, 4), out=array)
    assert_same(kgen.matmul(array, array), ones(4, 4) * 4)
