"""The sweep family and the C emitter, against the IR's interpreter."""

from dataclasses import dataclass, replace
from itertools import islice
from random import Random

import drawing_sweeps
import numpy as np
import ptx
import pytest

from kgen.ir.dtype import DType
from kgen.ir.interpret import FUNCTIONS
from kgen.ir.op import RESULT, Op
from kgen.ir.stage import Sweep, stage_nodes
from kgen.ir.target import Target, named_target
from kgen.ir.tensor import Tensor
from kgen.ir.value import Apply, from_index
from kgen.problems.text import parse_problem
from kgen.runtime.executable import Executable
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import planner
from kgen.verify.trial import Trial

# Any device can run what is written for a plain GPU, whose teams and aligned vectors a CPU's own plans never use.
PLAIN_GPU = Target("gpu", False, 2, 256, 32768)
needs_ptxas = pytest.mark.skipif(not ptx.AVAILABLE, reason="needs clang-15, libclc-15 and ptxas")


def test_the_random_sweeps_use_every_function():
    stages = (drawing_sweeps.sweep(seed).stages()[0] for seed in range(24))
    used = {node.function for stage in stages for node in stage_nodes(stage) if isinstance(node, Apply)}
    assert used >= {*FUNCTIONS, "cast", "bitcast"}


def test_a_random_sweep_matches_the_interpreter(seed):
    op, stream, random = drawing_sweeps.sweep(seed), choose_stream(), Random(seed)
    extents = {name: random.randint(1, extent.high) for name, extent in op.runtime_extents.items()}
    trial, targets = Trial(op, stream, extents), random.sample([stream.device.target, PLAIN_GPU], 2)
    trial.check(Executable(planner(op, targets[0]).plan(), stream))
    plans = planner(op, targets[1])
    trial.check(Executable(plans.plan(plans.sample(random)), stream))


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        ("reorder x=2x24x5x8 out=nhwc", "tile=across width=4 unroll=4"),
        ("reorder x=37x50 out=transposed:f16", "tile=across width=8 unroll=8"),
        ("conv x=2x3x9x12 w=3x1x3x3 groups=3 padding=1", "tile=across width=4 unroll=2 keep=1"),
        ("conv x=2x3x9x37 w=3x1x3x3 groups=3 padding=1 stride=2", "tile=lines width=8 keep=1"),
        ("conv_backward_data dy=2x3x5x14 w=3x1x3x3 groups=3 padding=1 stride=2 image=10,28", "tile=lines width=4"),
        ("layer_norm_backward x=50x77 dy=50x77", "along=row keep=1 width=4 team=4 points=2 chunk=4"),
        ("layer_norm_backward x=50x77 dy=50x77", "along=row keep=0 split=4"),
        ("softmax x=40x70 axis=0", "along=point keep=1 width=4 team=16 points=4 chunk=2"),
        ("batch_norm x=9x5x7x7", "along=row tile=lines width=8 team=64 points=1 split=2"),
    ],
)
def test_each_way_to_walk_is_right(stream, problem, config):
    op = parse_problem(problem)
    trial = Trial(op, stream)
    for target in (replace(PLAIN_GPU, is_cpu=True), PLAIN_GPU):
        trial.check(Executable(planner(op, target).plan(config), stream))


@pytest.mark.parametrize(
    ("problem", "config"),
    [("reduce x=512x1024 axis=0", "split=512"), ("matmul m=32 n=32 k=4096", "family=vector width=4 split_k=512")],
)
def test_the_merge_of_many_parts_may_be_split_too(stream, problem, config):
    op = parse_problem(problem)
    plan = planner(op, replace(PLAIN_GPU, compute_units=132, max_group_size=64)).plan(config)
    assert len(plan.launches) == 3
    Trial(op, stream).check(Executable(plan, stream))


@pytest.mark.parametrize(
    "problem",
    [
        "rms_norm x=300x256 weight=256",
        "unary x=70001:unaligned out=unaligned function=exp",
        "reorder x=3x48x25x20 out=nhwc",
        "reduce x=300x256 axis=0",
        "max_pool x=2x8x70x70 window=3 stride=2 padding=1",
        "embedding table=300x256 index=301:s64",
        "scatter_add x=300x256 index=300x250:s64 source=300x250 axis=1",
    ],
)
def test_cache_hints_change_no_result(stream, problem):
    if not stream.device.target.prefetches:
        pytest.skip("only CPUs take cache hints")
    op = parse_problem(problem)
    plan = planner(op, stream.device.target).plan("prefetch=16 bypass=1")
    assert "ask_for(" in plan.code
    Trial(op, stream).check(Executable(plan, stream))


@pytest.mark.parametrize(
    "problem",
    [
        "embedding_backward dy=70x37 index=70:s64 table_shape=5,37",
        "embedding_backward dy=9x1 index=9:s32 table_shape=2,1 dtype=f16",
        "gather_backward dy=40x19 index=40x19:s64 x_shape=3,19 axis=0",
        "scatter_add x=6x4 index=6x50:s64 source=6x50 axis=1",
    ],
)
def test_a_cpu_scatters_without_atomics_under_any_config(stream, problem):
    op, random = parse_problem(problem), Random(problem)
    plans, trial = planner(op, replace(PLAIN_GPU, is_cpu=True)), Trial(op, stream)
    drawn = (plans.sample(random) for _ in range(99))
    for config in (None, *islice((config for config in drawn if config["lowering"] == "atomic"), 2)):
        assert "add_float" not in plans.plan(config).code
        trial.check(Executable(plans.plan(config), stream))


@dataclass(frozen=True, kw_only=True)
class FarApart(Op):
    """Arithmetic on positions past 2**32, without the memory that such a tensor would take."""

    name = "far_apart"
    x: Tensor
    out: Tensor = RESULT

    def results(self):
        return {"out": Tensor.dense(self.x.shape, DType.S64)}

    def lowerings(self):
        def formula(at):
            far = at[0] * (2**32 + 5)
            return self.out.store(*at, value=from_index(far) + self.x.load(far // 7 % 40))

        return {"direct": [Sweep.map(self.x.shape, formula)]}

    def reference(self, data):
        far = np.arange(40) * (2**32 + 5)
        return {"out": far + data["x"][far // 7 % 40]}


@pytest.mark.parametrize("width", [1, 8])
def test_indices_past_32_bits_do_not_wrap(stream, width):
    op = FarApart(x=Tensor.dense([40], DType.S32))
    Trial(op, stream).check(Executable(planner(op, stream.device.target).plan({"width": width}), stream))


@pytest.mark.parametrize("problem", ["rms_norm x={}x32768", "reduce x={}x32768", "reorder x={}x32768 out=transposed"])
def test_only_tensors_past_32_bits_get_64_bit_indices(problem):
    small, large = (planner(parse_problem(problem.format(rows)), PLAIN_GPU).plan().code for rows in (4096, 65537))
    assert "const int group" in small
    assert "const long group" not in small
    assert "const long group" in large


@needs_ptxas
@pytest.mark.parametrize(
    "problem",
    [
        "softmax x=16384x4096 dtype=f16",
        "layer_norm_backward x=16384x4096 dy=16384x4096 weight=4096",
        "batch_norm x=64x64x112x112:nhwc scale=64 shift=64 activation=relu",
        "reduce x=64x1000000 axis=1 kind=argmax dtype=s64",
    ],
)
def test_large_sweeps_assemble_for_hopper_without_spills(problem, tmp_path):
    report = ptx.assemble(planner(parse_problem(problem), named_target("h100")).plan().source, tmp_path)
    assert report.count(" 0 bytes stack frame, 0 bytes spill stores") == report.count("bytes spill stores") > 0
