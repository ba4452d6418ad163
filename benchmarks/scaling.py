"""`python -m benchmarks.scaling`: time and memory at ten times the rows or the lanes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import jaxlin as jl
from benchmarks import timing
from benchmarks.datasets import synthetic

# name: loss, l1_ratio, cv, rows, alphas
CASES = {
    "lasso, 5 folds": ("squared", 1, 5, 20_000, 2000),
    "logistic L2, 5 folds": ("logistic", 0, 5, 20_000, 20),
    "ridge, leave-one-out": ("squared", 0, "loo", 20_000, 50),
    "lasso, leave-one-out by refits": ("squared", 1, "loo", 2000, 10),
}


def measure(loss, l1_ratio, cv, rows, alphas):
    X, y = synthetic(rows, 20, loss)
    call = partial(
        jl.sweep, X, y, loss=loss, l1_ratio=l1_ratio, cv=cv, alpha=np.geomspace(1, 1e-4, alphas)
    )
    peak = timing.peak_gauge()
    first = timing.seconds(call)
    warm = timing.seconds(call) if first > timing.SLOW_SECONDS else timing.warm_seconds(call, first)
    return f"{warm:.3g} s, {peak():.0f} MB"


def main():
    print(
        "| 20 features | rows x alphas | as given | 10x the rows | 10x the alphas |\n"
        + "|---" * 5
        + "|"
    )
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name, (*model, rows, alphas) in CASES.items():
            sizes = (rows, alphas), (10 * rows, alphas), (rows, 10 * alphas)
            cells = [pool.submit(measure, *model, *size).result() for size in sizes]
            print(f"| {name} | {rows:,} x {alphas:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
