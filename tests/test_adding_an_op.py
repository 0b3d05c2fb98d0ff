"""The example in docs/adding-an-op.md works as the page says."""

import re
from pathlib import Path

import numpy as np
import pytest

from kgen.ir.dtype import DType
from kgen.ir.layout import Layout
from kgen.ir.tensor import Tensor
from kgen.runtime.executable import Executable
from kgen.runtime.stream import choose_stream
from kgen.schedules.planner import planner
from kgen.verify.trial import Trial


@pytest.fixture(scope="module")
def example():
    page, names = Path(__file__).parents[1] / "docs" / "adding-an-op.md", {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, names)
    return names


def test_the_example_call_gives_its_formula(example):
    np.testing.assert_allclose(example["l2_normalize"](np.float32([[3, 4], [0, 2]])), [[0.6, 0.8], [0, 1]], rtol=1e-6)


def test_the_example_op_passes_the_check_in_a_layout_that_it_never_mentions(example):
    blocked, stream = Tensor(DType.F16, Layout.tagged((7, 33), "aB8b")), choose_stream()
    op = example["L2Normalize"](x=blocked, out=blocked)
    assert op.text == "l2_normalize x=7x33:nC8c out=nC8c dtype=f16"
    Trial(op, stream).check(Executable(planner(op, stream.device.target).plan(), stream))
