"""The process's memory over 100,000 calls that nobody waits for, and over as many on NumPy arrays."""

import argparse

import numpy as np
import psutil

import kgen

STEPS = 5

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    calls, host = parser.parse_args().calls, np.ones((160, 160), np.float32)
    for kind, a in {"kgen.Array": kgen.asarray(host), "NumPy": host}.items():
        np.asarray(kgen.softmax(kgen.matmul(a, a)))
        sizes = [psutil.Process().memory_info().rss]
        for _ in range(STEPS):
            for _ in range(calls // STEPS // 2):
                result = kgen.softmax(kgen.matmul(a, a))
            sizes.append(psutil.Process().memory_info().rss)
        np.asarray(result)
        print(f"{kind:10} MB after every {calls // STEPS} calls:", *(f"{size / 1e6:.1f}" for size in sizes))
