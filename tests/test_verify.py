"""The check catches each kind of broken kernel. A fault is put into a real stage, which is then built and run."""

from dataclasses import fields, replace

import numpy as np
import pytest

from kgen.errors import CheckError, DeviceError
from kgen.ir.dtype import DType
from kgen.ir.index import ALWAYS
from kgen.ir.value import apply
from kgen.problems.text import parse_problem
from kgen.runtime.executable import Executable
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import Planner
from kgen.verify.cases import make_case
from kgen.verify.compare import failing
from kgen.verify.trial import Trial


def built(op, fault):
    """The op's kernels, with `fault` applied to its list of stages."""

    class Faulty(type(op)):
        def stages(self, lowering=None):
            return fault(*op.stages(lowering))

    twin, stream = Faulty(**{field.name: getattr(op, field.name) for field in fields(op)}), choose_stream()
    return Executable(Planner(twin, stream.device.target).plan(), stream)


def assert_caught(problem, fault, complaint):
    """The sound kernel runs first, so that its output could hide the fault."""
    op = parse_problem(problem)
    trial = Trial(op, choose_stream())
    trial.check(built(op, lambda *stages: stages))
    with pytest.raises(CheckError, match=complaint):
        trial.check(built(op, fault))


def with_store(stage, **changes):
    return replace(stage, stores=(replace(stage.stores[0], **changes),))


def test_a_skipped_tail_tile_is_caught():
    def fault(stage):
        return [with_store(stage, guard=stage.m[0].position < 192)]

    assert_caught("matmul m=196 n=16 k=16", fault, r"64 elements .*\n  out\[192, 0\] is nan")


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_one_dropped_tile_of_a_long_sum_is_caught(dtype):
    def fault(stage):
        return [replace(stage, a=stage.a.masked((stage.k[0].position // 16).equals(5000) < 1))]

    assert_caught(f"matmul m=8 n=8 k=200000 dtype={dtype}", fault, "on small integers")


def in_tf32(stage):
    a, b = (((factor.bitcast(DType.S32) + 0x1000) & -0x2000).bitcast(DType.F32) for factor in stage.values)
    return [replace(stage, a=a, b=b)]


@pytest.mark.parametrize("depth", [16, 1024, 200000])
def test_tf32_is_caught(depth):
    assert_caught(f"matmul m=16 n=16 k={depth}", in_tf32, "on normal noise")


def test_tf32_passes_where_it_was_asked_for():
    op = parse_problem("matmul m=16 n=16 k=1024 precision=tf32")
    Trial(op, choose_stream()).check(built(op, in_tf32))


def test_all_zeros_are_caught():
    def fault(stage):
        return [with_store(stage, value=stage.stores[0].value * 0)]

    assert_caught("matmul m=8 n=8 k=200000", fault, r"is -?0.0, not")


def test_a_repeated_batch_item_is_caught():
    def fault(stage):
        return [replace(stage, a=stage.a.substitute({stage.m[0].name: 0}))]

    assert_caught("conv x=2x3x6x6 w=4x3x3x3", fault, r"out\[1, ")


@pytest.mark.parametrize(("layout", "offset"), [("plain", -1), ("plain", 64), ("strides[9,1]", 8)])
def test_a_write_outside_the_output_is_caught(layout, offset):
    def fault(stage):
        (store,) = stage.stores
        return [replace(stage, stores=(store, replace(store, offset=ALWAYS * offset)))]

    assert_caught(f"matmul m=8 n=8 k=8 out={layout}", fault, f"stray write at offset {offset},")


def test_padding_that_is_not_zeroed_is_caught():
    assert_caught("conv x=1x3x4 w=5x3x1 out=nCw8c", lambda product, _: [product], "12 elements in the padding")


def test_a_read_of_an_inputs_padding_is_caught():
    def fault(stage):
        padding = stage.a.at(stage.a.offset + 3, ALWAYS)
        return [replace(stage, a=stage.a + 0 * padding)]

    assert_caught("conv x=1x3x4:nCw8c w=8x3x1", fault, "is nan")


def test_scratch_that_is_read_before_it_is_written_is_caught():
    def fault(find, gather):
        return [with_store(find, guard=find.axes[-1].position < 3), gather]

    assert_caught("max_pool_backward x=2x3x8 dy=2x3x4 window=2", fault, "of dx wrong")


def test_rounding_ties_the_wrong_way_is_caught():
    def fault(stage):
        (unrounded,) = stage.stores[0].value.arguments[0].arguments
        return [with_store(stage, value=apply("floor", unrounded + 0.5).cast(DType.S32))]

    assert_caught("inner_product x=16x32:u8 w=16x32:s8 scale=16:f32 out=s8", fault, "on small integers")


def test_an_8_bit_result_may_differ_only_at_a_tie():
    wanted = make_case(parse_problem("inner_product x=16x32:u8 w=16x32:s8 scale=16:f32 out=s8"), False).expected["out"]
    exact = np.float32([2.5, 2.5, 2.499, 2.499, 127])
    assert failing(np.int8([2, 3, 2, 3, 126]), exact, wanted.absolute, wanted.relative).tolist() == [0, 0, 0, 1, 1]


def test_a_problem_too_large_for_the_device_is_refused_at_once():
    with pytest.raises(DeviceError, match="use a smaller batch"):
        Trial(parse_problem("matmul m=1000000 n=1000000 k=8"), choose_stream())
