"""Times jaxlin beside its peers, checks its answers, and prints a Markdown table."""

import argparse
import multiprocessing
import os
import platform
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

TOLERANCE = 1e-6


def measure(name: str, data: Path | None, alone: bool) -> tuple[str, bool]:
    """One row of the table, and whether its answer was right. Runs in a fresh process."""
    from joblib.externals.loky import get_reusable_executor

    from benchmarks import timing
    from benchmarks.workloads import workloads

    workload = workloads(data)[name]()
    peak = timing.peak_gauge()
    first = timing.seconds(workload.call)
    warm = timing.warm_seconds(workload.call, first)
    cells = [name, f"{first:.2f}", f"{warm:.3g}", f"{peak():.0f}"]
    if alone:
        return " | ".join(cells), True
    error = workload.error()
    os.environ["PYTHONWARNINGS"] = "ignore"
    with warnings.catch_warnings(action="ignore"):
        times = {peer: run() for peer, run in workload.peers.items()}
    get_reusable_executor().shutdown()
    fastest = min((time for time in times.values() if time is not None), default=None)
    listed = ", ".join(
        f"{peer} {f'{time:.3g}' if time else 'missing'}" for peer, time in times.items()
    )
    right = error <= TOLERANCE
    speed_up = "no peer" if fastest is None else f"{fastest / warm:.1f}x"
    cells += [f"{error:.0e}", listed, speed_up if right else "WRONG"]
    return " | ".join(cells), right


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for row names")
    parser.add_argument("--data", type=Path, help="a folder with islr/, esl/ and california/")
    parser.add_argument("--alone", action="store_true", help="skip the peers and the check")
    parser.add_argument("--write", action="store_true", help="put the table and a chart in docs/")
    arguments = parser.parse_args()
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)  # they slow NumPy's peers
    from benchmarks.workloads import workloads

    names = [name for name in workloads(arguments.data) if re.search(arguments.filter, name)]
    if not names:
        parser.error("no row matches; the rows are: " + "; ".join(workloads(arguments.data)))
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scikit-learn"))
    header = ["row", "first call, s", "warm, s", "peak MB", "error", "peers, s", "speed-up"]
    header = header[:4] if arguments.alone else header
    lines = [f"{os.cpu_count()} cores, Python {platform.python_version()}, {packages}", ""]
    lines += [f"| {' | '.join(header)} |", "|" + "---|" * len(header)]
    print(*lines, sep="\n")
    failures = 0
    for name in names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            from benchmarks.__main__ import measure as importable

            row, right = pool.submit(importable, name, arguments.data, arguments.alone).result()
        lines.append(f"| {row} |")
        print(lines[-1], flush=True)
        failures += not right
    if arguments.write:
        from benchmarks import report

        report.write(lines)
    return failures


if __name__ == "__main__":
    sys.exit(main())
