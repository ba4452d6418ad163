"""`python -m benchmarks.mapped [GB]`: a lasso sweep over a memory map. It needs Linux's /proc."""

import multiprocessing
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import jaxlin as jl
from jaxlin.arrays import chunks

FEATURES, SLAB_ROWS, MOST_BYTES = 500, 10_000, 1e9


def write(path, rows):
    """Returns y, and the centred moments of X and y, taken while writing."""
    rng, y = np.random.default_rng(0), np.empty(rows)
    coef = rng.normal(size=FEATURES) * (np.arange(FEATURES) % 5 == 0)
    total, product = 0, 0
    with path.open("wb") as file:
        for part in chunks(rows, SLAB_ROWS):
            X = rng.normal(size=(len(y[part]), FEATURES))
            X[:, 1:] += 0.7 * X[:, :-1]
            y[part] = X @ coef + 3 * rng.normal(size=len(X))
            X.tofile(file)
            both = np.column_stack([X, y[part]])
            total, product = total + both.sum(0), product + both.T @ both
    return y, product / rows - np.outer(total, total) / rows**2


def anonymous_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


def measure(path, y):
    samples, done = [anonymous_bytes()], threading.Event()

    def watch():
        while not done.wait(0.005):
            samples.append(anonymous_bytes())

    threading.Thread(target=watch, daemon=True).start()
    X, start = np.memmap(path, float, "r", shape=(len(y), FEATURES)), time.perf_counter()
    result = jl.sweep(X, y, alpha="auto", l1_ratio=1, cv=10)
    done.set()
    assert (result.status == jl.Status.CONVERGED).all()
    return time.perf_counter() - start, max(samples), result.axes["alpha"], result.models.coef


def worst_gap(moments, alpha, coef):
    """How far the path lies above its minima, relative to the objective of the empty model."""
    gram, cross = moments[:-1, :-1], moments[-1, :-1]

    def objective(coef):
        return np.vecdot(coef @ gram / 2 - cross, coef) + alpha * abs(coef).sum(1)

    # The condition number is about 32, so these steps reach the minima to rounding.
    best, step = 0 * coef, 1 / np.linalg.eigvalsh(gram)[-1]
    for _ in range(1000):
        best -= step * (best @ gram - cross)
        best -= best.clip(-step * alpha[:, None], step * alpha[:, None])
    return (objective(coef) - objective(best)).max() / (moments[-1, -1] / 2)


def main(gigabytes=4.0):
    rows = int(gigabytes * 1e9 / (8 * FEATURES))
    with tempfile.TemporaryDirectory() as folder:
        y, moments = write(path := Path(folder, "X.f64"), rows)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak, alpha, coef = pool.submit(measure, path, y).result()
    gap = worst_gap(moments, alpha, coef)
    print(
        f"Lasso, {rows:,} x {FEATURES} ({gigabytes:g} GB), 100 alphas x 10 folds: {seconds:.1f} s "
        f"with compilation, {peak / 1e6:.0f} MB of anonymous memory, worst gap {gap:.1e}"
    )
    return int(not (peak < MOST_BYTES and gap <= 1e-6))


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
