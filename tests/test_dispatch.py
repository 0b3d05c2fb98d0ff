"""What every library call does with overlapping arrays, updated arrays, stray indices and repeated calls."""

from dataclasses import dataclass
from random import Random

import numpy as np
import pyopencl.array as cl_array
import pytest
from autograd import assert_close, noise

import kgen
from kgen.api import operands
from kgen.api.dispatch import call
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Sweep
from kgen.ir.tensor import Tensor
from kgen.ir.value import lookup
from kgen.ops.indexed import Indexed, IndexRange
from kgen.problems.text import parse_problem
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import planner


@dataclass(frozen=True, kw_only=True)
class Centre(Op):
    """out = x - the sum of its row, reversed along the row if asked; total += that sum"""

    name = "centre"
    x: Tensor
    out: Tensor = RESULT
    total: Tensor = RESULT
    reverse: bool = False

    def results(self):
        return {"out": Tensor.dense(self.x.shape), "total": Tensor.dense(self.x.shape[:1])}

    def lowerings(self):
        def formula(at, row):
            (j,), (total,) = row.position, row.sums(self.x.load(*at, *row.position))
            value = self.x.load(*at, self.x.shape[1] - 1 - j if self.reverse else j) - total
            return [self.out.store(*at, j, value=value), self.total.store(*at, value=self.total.load(*at) + total)]

        return {"direct": [Sweep.reduce(self.x.shape[:1], self.x.shape[1:], formula)]}

    def reference(self, data):
        sums = data["x"].sum(1)
        return {"out": data["x"][:, :: -1 if self.reverse else 1] - sums[:, None], "total": data["total"] + sums}


@dataclass(frozen=True, kw_only=True)
class Pick(Indexed):
    name = "pick"
    x: Tensor
    index: Tensor
    out: Tensor = RESULT

    def results(self):
        return {"out": Tensor.dense(self.index.shape)}

    def index_ranges(self):
        return {"index": IndexRange(self.x.shape[0], ignored=-100)}

    def lowerings(self):
        def formula(at):
            return self.out.store(*at, value=self.x.load(lookup(self.index.load(*at), self.x.shape[0])))

        return {"direct": [Sweep.map(self.index.shape, formula)]}

    def reference(self, data):
        return {"out": data["x"].take(data["index"], mode="clip")}


KINDS = {
    "numpy": np.array,
    "kgen": lambda x: kgen.asarray(x),
    "pyopencl": lambda x: cl_array.to_device(choose_stream().queue, x),
}
X = np.arange(4 * 40, dtype="f").reshape(4, 40) % 7
CENTRED = X - X.sum(1, keepdims=True)


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


@pytest.fixture
def copied(monkeypatch):
    names, set_aside = [], operands.Operands.set_aside
    monkeypatch.setattr(operands.Operands, "set_aside", lambda self, name: names.append(name) or set_aside(self, name))
    return names


def fetch(array):
    return array.get() if isinstance(array, cl_array.Array) else np.asarray(array)


def centre(x, out, total, **attributes):
    return call(Centre, {"x": x}, {"out": out, "total": total}, attributes, {}, {})


def test_true_in_place_copies_nothing_and_updates_state(make, copied):
    x, total = make(X), make(np.ones(4, "f"))
    out, new_total = centre(x, x, total)
    assert out is x and new_total is total and not copied
    np.testing.assert_array_equal(fetch(x), CENTRED)
    np.testing.assert_array_equal(fetch(total), 1 + X.sum(1))


@pytest.mark.parametrize("name", ["softmax", "rms_norm"])
def test_rows_are_normalised_in_place_under_sampled_configs(name, copied):
    x, random = noise(3, 1500), Random(name)
    plans = planner(parse_problem(f"{name} x=3x1500"), choose_stream().device.target)
    for config in [plans.complete({"split": 4}), plans.sample(random), plans.sample(random)]:
        array = kgen.asarray(x)
        getattr(kgen, name)(array, out=array, config=config)
        assert_close(array, getattr(kgen, name)(x))
    assert not copied


def test_in_place_with_other_work_items_readers_gives_the_out_of_place_result(make):
    x = make(X)
    centre(x, x, make(np.ones(4, "f")), reverse=True)
    np.testing.assert_array_equal(fetch(x), CENTRED[:, ::-1])


def test_shifted_out_gives_the_out_of_place_result(make):
    both = make(np.concatenate([X, X[:1]]))
    centre(both[:4], both[1:], make(np.ones(4, "f")))
    np.testing.assert_array_equal(fetch(both), np.concatenate([X[:1], CENTRED]))


def test_matmul_into_its_own_operand(make):
    a = make(X[:, :4].copy())
    kgen.matmul(a, a, bias=a, out=a)
    np.testing.assert_array_equal(fetch(a), X[:, :4] @ X[:, :4] + X[:, :4])


def test_interleaved_arrays_are_apart(make, copied):
    table = make(np.concatenate([X, X, np.ones((4, 1), "f")], axis=1))
    centre(table[:, :40], table[:, 40:80], table[:, 80])
    np.testing.assert_array_equal(fetch(table), np.concatenate([X, CENTRED, 1 + X.sum(1, keepdims=True)], axis=1))
    assert not copied


def test_outputs_that_share_memory_are_refused(make):
    out = make(X)
    with pytest.raises(kgen.ArgumentError, match="out and total are both written, but share memory"):
        centre(make(X), out, out[:, 3])
    np.testing.assert_array_equal(fetch(out), X)


def test_an_updated_array_may_be_passed_as_an_input(make):
    total = make(np.ones(8, "f"))
    call(Centre, {"x": kgen.asarray(X), "total": total[::2]}, {"out": None}, {}, {}, {})
    np.testing.assert_array_equal(fetch(total).reshape(4, 2).T, [1 + X.sum(1), np.ones(4)])


def test_an_updated_array_must_be_given_and_writable():
    with pytest.raises(kgen.ArgumentError, match="total is read as well as written"):
        centre(X, None, None)
    frozen = np.ones(4, "f")
    frozen.flags.writeable = False
    with pytest.raises(kgen.ArgumentError, match="total is read-only"):
        centre(X, None, frozen)


@pytest.mark.parametrize("stray", [-1, 40, 2**40])
def test_a_stray_index_is_named_before_anything_is_written(make, stray):
    out, inputs = make(np.ones(3, "f")), {"x": make(X[0]), "index": make(np.array([-100, 2, stray]))}
    with pytest.raises(kgen.Error, match=rf"pick: index\[2\] is {stray}, .* 0 <= index < 40, or -100"):
        call(Pick, inputs, {"out": out}, {}, {}, {})
    np.testing.assert_array_equal(fetch(out), 1)
    call(Pick, inputs, {"out": out}, {}, {}, {"check_indices": False})
    np.testing.assert_array_equal(fetch(out), X[0, [0, 2, 0 if stray < 0 else 39]])


@pytest.mark.parametrize(
    ("good", "bad"),
    [({"groups": 1}, {"groups": 1.0}), ({"stride": (1,)}, {"stride": (1.0,)}), ({"stride": [1]}, {"stride": [1.0]})],
)
def test_an_equal_attribute_of_another_type_is_still_checked(good, bad):
    x, w = np.ones((1, 1, 4), "f"), np.ones((1, 1, 2), "f")
    np.testing.assert_array_equal(kgen.conv(x, w, **good), [[[2, 2, 2]]])
    with pytest.raises(kgen.Error):
        kgen.conv(x, w, **bad)


@pytest.mark.parametrize("option", [{"deterministic": "no"}, {"check_indices": np.ones(2)}], ids=min)
def test_an_option_that_is_neither_true_nor_false_is_refused(option):
    with pytest.raises(kgen.DTypeError, match=f"{min(option)} is a .*; pass True or False"):
        kgen.relu(X, **option)


@pytest.mark.parametrize(("name", "arguments"), [("relu", [[1.0]]), ("add_backward", [X, X, X[:3]]), ("sum", [X, 7])])
def test_an_error_names_the_call_and_not_the_op_behind_it(name, arguments):
    with pytest.raises(kgen.Error, match=f"^{name}: "):
        getattr(kgen, name)(*arguments)
