"""What tests of the library share: data whose products are exact, families to pin, and fresh processes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import kgen
from kgen.runtime.device import find_device

ROOT = Path(__file__).parent.parent
FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]
every_family = pytest.mark.parametrize("family", ["vector", "tiled", "tensor", "sweep"])


def seeded(examples):
    """Hypothesis draws the same examples on every run."""
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


def whole(*shape, dtype=np.float32, seed=0):
    """Small integers, so that any order of summation gives the same bits."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def pinned(family, **settings):
    if family == "tensor" and not find_device().target.wgmma_local_bytes:
        pytest.skip("needs a Hopper GPU")
    return {"family": family, **settings}


def assert_same(got, expected):
    """Equal in shape and in every value, NaNs included."""
    np.testing.assert_array_equal(np.asarray(got, np.float64), np.asarray(expected, np.float64), strict=True)


def start_python(code, launcher=(), **environment):
    """A new process that has imported `kgen` and `np`, and can import the tests' own modules."""
    paths = os.pathsep.join([str(Path(kgen.__file__).parent.parent), str(ROOT / "tests"), *sys.path])
    return subprocess.Popen(
        [*launcher, sys.executable, "-c", f"import kgen, numpy as np\n{textwrap.dedent(code)}"],
        env={**os.environ, "PYTHONPATH": paths, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Its stdout and stderr. It must succeed."""
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors


def run_python(code, launcher=(), **environment):
    return finish(start_python(code, launcher, **environment))
