"""The time of a kernel that takes one extent at run time, beside the literal problem's own.

python benchmarks/general_kernels.py [DEVICE]
"""

import sys
from functools import partial

from kgen.autotune.measure import race
from kgen.autotune.prepare import prepare
from kgen.ir.general import generalised, sizes_of
from kgen.problems.text import parse_problem
from kgen.runtime.stream import choose_stream
from kgen.verify.trial import Trial

PROBLEMS = [
    "matmul m={} n=768 k=768 b=transposed",
    "matmul batch=12 m={0} n={0} k=64 b=transposed",
    "conv x=8x64x{} w=64x64x3 padding=1",
    "conv x=1x32x{0}x{0} w=32x32x3x3 padding=1",
    "batch_norm x=8x64x{}",
    "softmax x=1000x{}",
    "rms_norm x={}x1024",
    "unary x={}x1024 function=gelu",
]

stream = choose_stream(sys.argv[1] if len(sys.argv) > 1 else None)
for problem in PROBLEMS:
    for length in (75, 200):
        op = parse_problem(problem.format(length))
        general, extents = generalised(op, [[place for place, size in enumerate(sizes_of(op)) if size == length]])
        trial = Trial(general, stream, extents)
        literal, shared = race([partial(trial.time, prepare(each, stream)[0]) for each in (op, general)])
        print(f"{op.text:58} {literal * 1e6:8.1f} us literal {shared * 1e6:8.1f} us general {shared / literal:5.2f}x")
