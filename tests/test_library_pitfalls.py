"""Kinds of fault that kernel libraries are known for, in every family that the device has."""

import numpy as np
import pytest
from using import assert_same, every_family, ones, pinned, whole

import kgen
from kgen.runtime.device import find_device
from kgen.runtime.stream import Stream

SPLITS = [{"split_k": 1}, {"split_k": 4, "split_by": "scratch"}, {"split_k": 4, "split_by": "atomic"}]
every_split = pytest.mark.parametrize("split", SPLITS, ids=["whole", "scratch", "atomic"])


@every_family
def test_beta_zero_never_reads_the_old_output(family):
    out = kgen.asarray(ones(33, 33) * np.nan)
    assert_same(kgen.matmul(ones(33, 33), ones(33, 33), beta=0, out=out, config=pinned(family)), ones(33, 33) * 33)


@every_family
@every_split
def test_the_epilogue_runs_once_on_the_whole_sum(family, split):
    b = np.concatenate([ones(2048, 4), -ones(2048, 4)])
    result = kgen.matmul(ones(4, 4096), b, bias=ones(4), activation="relu", config=pinned(family, **split))
    assert_same(result, ones(4, 4))


@every_family
@every_split
def test_a_nan_stays_in_its_row_through_any_split(family, split):
    a = ones(4, 4096)
    a[0, 0] = np.nan
    result = kgen.matmul(a, ones(4096, 4), bias=ones(4), activation="relu", config=pinned(family, **split))
    assert_same(result, [[np.nan] * 4, *[[4097] * 4] * 3])


@every_family
def test_odd_offsets_and_leading_dimensions_leave_the_gaps_alone(family):
    def padded(offset, value):
        memory = np.full(80, np.nan, np.float32)
        memory[offset : offset + 72].reshape(8, 9)[:, :8] = value
        return memory

    memories = [kgen.asarray(padded(offset, value)) for offset, value in [(1, 1), (2, 1), (3, np.nan)]]
    a, b, out = (
        kgen.from_buffer(memory.queue, memory.buffer, (8, 8), "float32", offset=offset, strides=(9, 1))
        for offset, memory in enumerate(memories, 1)
    )
    kgen.matmul(a, b, out=out, config=pinned(family))
    assert_same(memories[2], padded(3, 8))


@every_family
@pytest.mark.parametrize("put", [np.asarray, kgen.asarray], ids=["numpy", "kgen"])
def test_negative_strides_count(family, put):
    a = put(np.arange(6, dtype="f4").reshape(2, 3))[::-1, ::-2]
    assert_same(kgen.matmul(a, np.eye(2, dtype="f4"), config=pinned(family)), [[5, 3], [2, 0]])


@every_family
def test_the_last_partial_tile_is_written(family):
    a, b, out = whole(196, 24), whole(24, 40), kgen.asarray(ones(196, 40) * np.nan)
    assert_same(kgen.matmul(a, b, out=out, config=pinned(family)), a @ b)


def test_an_empty_result_takes_no_command(monkeypatch):
    a, b, x, w = map(kgen.asarray, (ones(0, 3), ones(3, 4), ones(0, 2, 5, 5), ones(3, 2, 3, 3)))
    monkeypatch.setattr(Stream, "submit", lambda *_, **__: pytest.fail("a command was enqueued"))
    assert kgen.matmul(a, b).numpy().shape == (0, 4)
    assert kgen.conv(x, w).numpy().shape == (0, 3, 3, 3)


def test_indices_past_32_bits_do_not_wrap():
    rows, columns, limit = 65537, 32768, find_device().max_buffer_bytes
    a, b = kgen.asarray(ones(rows, 1, dtype="f2")), kgen.asarray(ones(1, columns, dtype="f2"))
    if 2 * rows * columns > limit:
        with pytest.raises(kgen.DeviceError, match=f"limit of {limit}"):
            kgen.matmul(a, b)
    else:
        assert_same(kgen.matmul(a, b)[-2:], ones(2, columns))


@every_family
def test_rows_further_apart_than_32_bits_are_reached(family):
    """The same arithmetic as a huge output needs, on memory that is hardly touched."""
    stream, pitch = kgen.asarray(ones(1)).stream, 2**28 + 8
    if 2 * (8 * pitch + 16) > stream.device.max_buffer_bytes:
        pytest.skip("needs buffers of over 4 GiB")
    buffer = stream.allocate(2 * (8 * pitch + 16), pooled=False)
    far = kgen.from_buffer(stream.queue, buffer, (9, 16), "float16", strides=(pitch, 1))
    a, identity = whole(9, 16, dtype="f2"), np.eye(16, dtype="f2")
    kgen.matmul(a, identity, out=far, config=pinned(family))
    assert_same(far[-1], a[-1])
    assert_same(kgen.matmul(far, identity, config=pinned(family)), a)


@every_family
def test_float32_keeps_every_bit(family):
    b = np.arange(2116, dtype="f4").reshape(46, 46)
    assert_same(kgen.matmul(np.eye(46, dtype="f4"), b, config=pinned(family)), b)


@every_family
def test_infinity_and_the_largest_float_make_no_nan(family):
    a, largest = ones(32, 32), ones(32, 32) * np.finfo("f4").max
    a[0, 0] = np.inf
    assert_same(kgen.matmul(a, ones(32, 32), config=pinned(family)), [[np.inf] * 32, *[[32] * 32] * 31])
    assert_same(kgen.matmul(largest, np.eye(32, dtype="f4"), config=pinned(family)), largest)


@every_family
def test_matmul_in_place_gives_the_out_of_place_result(family):
    a, b = whole(160, 160), whole(160, 160, seed=1)
    resident = kgen.asarray(a)
    assert_same(kgen.matmul(resident, b, out=resident, config=pinned(family)), a @ b)


@every_family
def test_a_blocked_layout_in_reused_memory_has_no_junk_in_its_padding(family):
    kgen.asarray(ones(1, 16, 4, 4) * np.nan)
    x = kgen.asarray(ones(1, 3, 4, 4), "nChw16c")
    assert_same(kgen.conv(x, ones(5, 3, 1, 1), config=pinned(family)), ones(1, 5, 4, 4) * 3)
