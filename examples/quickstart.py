"""A fused linear layer. After `kgen tune --suite quick`, the log line shows that it runs the tuned winner."""

import logging
import math

import numpy as np

import kgen

logging.basicConfig(format="%(name)s: %(message)s")
logging.getLogger("kgen").setLevel(logging.INFO)

random = np.random.default_rng(0)
x = random.standard_normal((128, 256), np.float32)
weight = random.standard_normal((512, 256), np.float32) / 16
bias = random.standard_normal(512, np.float32)

y = kgen.matmul(x, weight.T, bias=bias, activation="gelu")

linear = x.astype(np.float64) @ weight.T + bias
expected = linear * (1 + np.vectorize(math.erf)(linear / math.sqrt(2))) / 2
np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-5)
print(f"y is {y.dtype} {y.shape}, at most {np.abs(y - expected).max():.1e} from NumPy's float64 result")
