"""The part of the Oclgrind tests that runs under the simulator."""

import re
from dataclasses import replace
from random import Random

import drawing
import numpy as np

from kgen.ir.in_place import in_place
from kgen.ir.target import Target
from kgen.problems.suites import read_suite
from kgen.problems.text import parse_problem
from kgen.runtime import host
from kgen.runtime.array import Array
from kgen.runtime.driver import cl
from kgen.runtime.executable import Executable
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import planner
from kgen.verify.cases import make_case, span
from kgen.verify.compare import failing

TARGETS = {"cpu": Target("cpu", True, 2, 256, 32768, vector_width=16), "gpu": Target("gpu", False, 4, 256, 32768)}
_MAX_FLOPS = 100_000  # the simulator interprets each instruction


def is_right(op, plan):
    """Every buffer has its exact size, with no guard zones or pool, so that the simulator sees any stray access."""
    stream, case = choose_stream("oclgrind"), make_case(op, whole=True)

    def exact(tensor):
        buffer = cl.Buffer(
            stream.context, cl.mem_flags.READ_WRITE, int(tensor.bytes) + lead(tensor) * tensor.dtype.size
        )
        return Array(stream, buffer, lead(tensor) - int(tensor.layout.bounds[0]), tensor, [])

    arrays = {name: exact(tensor) for name, tensor in op.tensors.items()}
    for name, array in arrays.items():
        array.copy_from(Array.uploaded(stream, array.tensor, span(case.memory[name], array.tensor)))
    scratch = {tensor.name: exact(tensor) for tensor in plan.scratch}
    written = [arrays[name] for name in op.outputs]
    Executable(plan, stream, keep_binary=False).run(stream, arrays, op.example_scalars(), written, scratch)

    def matches(array, expected):
        wanted = host.elements(span(expected.memory, array.tensor), array.tensor)
        return not failing(array.numpy(), wanted, expected.absolute, expected.relative).any()

    return all(matches(arrays[name], expected) for name, expected in case.expected.items())


def lead(tensor):
    """The fewest elements before the span that give its origin the alignment that the tensor claims."""
    return int(tensor.layout.bounds[0]) % (16 // tensor.dtype.size) + (not tensor.aligned)


def run_samples(target, family, count):
    for seed in range(count):
        random = Random(f"{target} {family} {seed}")
        while (op := drawing.contraction(random, largest=36)).flops > _MAX_FLOPS:
            pass
        plans = planner(op, TARGETS[target])
        plan = plans.plan(plans.sample(random, family) if seed % 3 else {"family": family})
        print(plan.config["family"], is_right(op, plan), op, plan.config, flush=True)


def run_other_ops(target):
    """The smallest problem of each op in the `ops` suite, under its default config."""
    by_size = sorted((op for op, _ in read_suite("ops", 1)), key=elements, reverse=True)
    for op in {op.name: op for op in by_size if not op.flops}.values():
        plan = planner(op, TARGETS[target]).plan()
        print(op.name, is_right(op, plan), op, plan.config, flush=True)


def elements(op):
    return sum(tensor.size for tensor in op.tensors.values())


def run_with_fault(old, new):
    op = parse_problem("matmul m=17 n=17 k=40")
    plan = planner(op, TARGETS["gpu"]).plan("family=tiled")
    is_right(op, replace(plan, code=re.sub(old, new, plan.code)))


def run_in_place(config):
    op = in_place(parse_problem("softmax x=1x5x7 axis=1"), {"x": "out"})
    out = Array.uploaded(choose_stream("oclgrind"), op.out, np.ones(35, "float32"))
    Executable(planner(op, TARGETS["gpu"]).plan(config), out.stream).run(out.stream, {"out": out}, {}, [out])
    print(np.allclose(out.numpy(), 0.2))
