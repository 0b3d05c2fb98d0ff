"""Gather, scatter-add and embedding look-up, against PyTorch."""

import numpy as np
import pytest
import torch
from autograd import assert_close, differentiated, noise, ones
from using import assert_same, whole

import kgen
from kgen.api.operands import Operands
from kgen.ir.stage import volume
from kgen.problems.text import parse_problem

either_way = pytest.mark.parametrize("deterministic", [False, True])


def indices(limit, *shape):
    return np.random.default_rng(shape).integers(limit, size=shape)


@either_way
def test_gather_and_its_gradient_match_pytorch(deterministic):
    x, index = noise(7, 5, 4).transpose(2, 1, 0), indices(5, 3, 3, 6)
    y, dy, dx = differentiated(lambda x: torch.gather(x, -2, torch.tensor(index)), x)
    assert_same(kgen.gather(x, index, -2), y)
    assert_close(kgen.gather_backward(dy, index, x.shape, -2, deterministic=deterministic), dx)


@either_way
def test_scatter_add_and_its_gradient_match_pytorch_in_place_too(deterministic):
    x, index, source = noise(4, 6), indices(4, 9, 6), noise(9, 6)
    source[0, :2] = np.nan, np.inf
    y, dy, _, dsource = differentiated(lambda x, s: x.scatter_add(0, torch.tensor(index), s), x, source)
    assert_same(kgen.gather(dy, index), dsource)
    x = kgen.asarray(x)
    kgen.scatter_add(x, index, source, out=x, deterministic=deterministic)
    assert_close(x, y)


@either_way
def test_embedding_and_its_gradient_match_pytorch_and_leave_no_holes(deterministic):
    table, index = noise(40, 16), indices(9, 3, 20)
    y, dy, dtable = differentiated(lambda t: torch.nn.functional.embedding(torch.tensor(index), t, 2), table)
    assert_same(kgen.embedding(table, index), y)
    out = np.full_like(table, np.nan)
    kgen.embedding_backward(dy, index, table.shape, padding_index=2, out=out, deterministic=deterministic)
    assert_close(out, dtable)


@either_way
def test_half_precision_sums_are_kept_in_float32(deterministic):
    dy, index = ones(5000, 16, dtype="f2"), np.ones(5000, "i4")
    assert_same(kgen.embedding_backward(dy, index, (2, 16), deterministic=deterministic), [[0] * 16, [5000] * 16])


def test_a_deterministic_gradient_has_no_atomics_and_its_work_grows_about_linearly():
    def work(count):
        text = f"embedding_backward dy={count}x64 index={count}:s64 table_shape={count},64 deterministic=1"
        op = parse_problem(text)
        stages = [stage for name in op.lowering_names for stage in op.stages(name)]
        assert not any(store.atomic for stage in stages for store in stage.stores)
        return sum(volume(stage.axes + stage.row) for stage in stages)

    assert work(2**20) < 2 * 256 * work(2**12)


def test_empty_and_0d_indices():
    table, none = whole(5, 3), np.zeros((0, 2), "i8")
    assert_same(kgen.embedding(table, np.int64(4)), table[4])
    assert_same(kgen.embedding_backward(table[4], np.int64(1), (2, 3), deterministic=True), [[0] * 3, table[4]])
    assert kgen.embedding(table, none).shape == (0, 2, 3)
    assert_same(kgen.embedding_backward(ones(0, 2, 3), none, (5, 3)), 0 * table)
    assert_same(kgen.scatter_add(table, none, ones(0, 2)), table)
    assert kgen.gather(table[:0], none).shape == (0, 2)


@pytest.mark.parametrize("make", [np.array, kgen.asarray])
@pytest.mark.parametrize(
    "attempt",
    [
        lambda index, out: kgen.gather(ones(2, 2), index, out=out),
        lambda index, out: kgen.gather_backward(ones(2, 2), index, (2, 2), out=out),
        lambda index, out: kgen.scatter_add(out, index, ones(2, 2), out=out),
        lambda index, out: kgen.embedding(ones(2, 2), index[1], out=out),
        lambda index, out: kgen.embedding_backward(ones(2, 2), index[1], (2, 2), out=out),
    ],
)
def test_an_index_out_of_range_is_an_error_and_changes_nothing(attempt, make):
    out = make(whole(2, 2))
    with pytest.raises(IndexError, match=r"1\] is 2, which is out of range; use 0 <= index < 2"):
        attempt(make(np.array([[0, 1], [1, 2]])), out)
    assert_same(out, whole(2, 2))


def test_many_indices_are_checked_on_the_device(monkeypatch):
    x, index = whole(9), indices(9, 200_000)
    for stray in (-1, 9):
        with pytest.raises(kgen.RangeError, match=rf"index\[199999\] is {stray}"):
            kgen.gather(x, kgen.asarray(np.append(index[1:], stray)))
    monkeypatch.delattr(Operands, "contents")
    assert_same(kgen.gather(x, kgen.asarray(index)), x[index])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: kgen.gather(ones(2, 2), ones(2, 2)), "index is float32"),
        (lambda: kgen.gather(ones(2, 2), indices(2, 2)), "as many axes"),
        (lambda: kgen.gather(ones(2, 2), indices(2, 2, 3)), "no longer on any but axis 0"),
        (lambda: kgen.gather(ones(2, 2), indices(2, 2, 2), 2), "axis=2"),
        (lambda: kgen.gather(ones(0), indices(1, 2)), "0 <= index < 0"),
        (lambda: kgen.gather_backward(ones(2), indices(2, 2), (-2,)), "none of them negative"),
        (lambda: kgen.scatter_add(ones(2), indices(2, 2), ones(3)), r"source has shape \(3,\)"),
        (lambda: kgen.embedding(ones(2), indices(2, 2)), r"\(rows, width\)"),
        (lambda: kgen.embedding_backward(ones(2, 3), indices(2, 2), (2, 4)), "one row for each index"),
        (lambda: kgen.embedding_backward(ones(2, 3), indices(2, 2), (2, 3), padding_index=2), "one of 2 rows"),
    ],
)
def test_bad_input_is_refused_in_words(attempt, message):
    with pytest.raises(kgen.Error, match=message):
        attempt()
