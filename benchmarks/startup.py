"""What a fresh process pays: the import, compilation, and a new number of rows."""

import json
import os
import subprocess
import sys
import tempfile

import numpy as np

IMPORT = """
import time, jax
start = time.perf_counter()
import jaxlin
print(time.perf_counter() - start)
"""
CALLS = """
import jaxlin as jl
from benchmarks.datasets import synthetic
from benchmarks.timing import seconds
X, y = synthetic(22_000, 100, {loss!r})
def call(rows):
    options = dict(alpha=[0.1 * 0.87**step for step in range(50)], l1_ratio={l1_ratio})
    return seconds(lambda: jl.sweep(X[:rows], y[:rows], loss={loss!r}, **options))
first, warm = call(20_000), min(call(20_000) for _ in range(3))
more = max(call(rows) - call(rows) for rows in (16_000, 18_500, 20_001, 21_000, 22_000))
print([first - warm, more])
"""


def run(program, **environment):
    command, environment = [sys.executable, "-c", program], os.environ | environment
    return json.loads(
        subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        # As an installed package has, whatever the environment says about writing bytecode.
        compiled = {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        times = [run(IMPORT, **compiled) for _ in range(6)][1:]
        print(f"`import jaxlin` adds {np.median(times):.3f} s to `import jax`.\n")
        print("| sweep | first call adds, s | with a filled cache, s | a new row count adds, s |")
        print("|---|---|---|---|")
        cache = {
            "JAX_COMPILATION_CACHE_DIR": os.path.join(folder, "cache"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        for name, loss, l1_ratio in (
            ("lasso", "squared", 1),
            ("logistic, L2", "logistic", 0),
            ("logistic, L1", "logistic", 1),
        ):
            program = CALLS.format(loss=loss, l1_ratio=l1_ratio)
            (cold, more), (cached, _) = (run(program, **cache, **compiled) for _ in range(2))
            print(f"| {name} | {cold:.2f} | {cached:.2f} | {max(more, 0):.3f} |")


if __name__ == "__main__":
    main()
