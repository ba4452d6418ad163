"""`python -m jaxlin`: two sweeps on the bundled diabetes data, timed beside plain NumPy loops."""

import time
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import Any

import numpy as np

import jaxlin as jl

ALPHAS = [0.0, 0.001, 0.01, 0.1, 1.0]
ETAS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0]
EPOCHS, FOLDS = 500, 5


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def standardised_folds(
    X: np.ndarray, y: np.ndarray, ids: np.ndarray
) -> Iterator[tuple[np.ndarray, ...]]:
    for fold in range(FOLDS):
        train = ids != fold
        Z = (X - X[train].mean(0)) / X[train].std(0)
        yield Z[train], y[train], Z[~train], y[~train]


def numpy_descent(X: np.ndarray, y: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The textbook loop, one lane at a time. Returns the held-out MSE of each lane."""
    scores = np.empty((len(ALPHAS), len(ETAS), FOLDS))
    for fold, (Z, target, test_Z, test_y) in enumerate(standardised_folds(X, y, ids)):
        for i, j in np.ndindex(scores.shape[:2]):
            coef, intercept = np.zeros(Z.shape[1]), 0.0
            for _ in range(EPOCHS):
                residual = Z @ coef + intercept - target
                coef -= ETAS[j] * (residual @ Z / len(Z) + ALPHAS[i] * coef)
                intercept -= ETAS[j] * residual.mean()
            scores[i, j, fold] = np.mean((test_Z @ coef + intercept - test_y) ** 2)
    return scores


def numpy_lasso(X: np.ndarray, y: np.ndarray, ids: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """Coordinate descent on the Gram matrix, each alpha started from the last."""
    scores = np.empty((len(alphas), FOLDS))
    for fold, (Z, target, test_Z, test_y) in enumerate(standardised_folds(X, y, ids)):
        gram, cross, coef = Z.T @ Z / len(Z), target @ Z / len(Z), np.zeros(Z.shape[1])
        for i, alpha in enumerate(alphas):
            before = coef + 1
            while abs(coef - before).max() > 1e-4:
                before = coef.copy()
                for j in range(len(coef)):
                    free = coef[j] + cross[j] - gram[j] @ coef
                    coef[j] = np.sign(free) * max(abs(free) - alpha, 0)
            scores[i, fold] = np.mean((test_Z @ coef + target.mean() - test_y) ** 2)
    return scores


def race(
    sweep: Callable[[], jl.Sweep], loop: Callable[[jl.Sweep], np.ndarray]
) -> tuple[jl.Sweep, str]:
    result, first = timed(sweep)
    warm = np.median([timed(sweep)[1] for _ in range(5)])
    with np.errstate(all="ignore"):
        scores, plain = timed(lambda: loop(result))
    difference = np.nanmax(abs(result.scores / scores - 1))
    return result, (
        f"jaxlin: first call {first:.2f} s (it compiles), then {warm * 1e3:.1f} ms. "
        f"NumPy loop: {plain * 1e3:.0f} ms, {plain / warm:.0f}x as long.\n"
        f"Largest relative difference between their scores: {difference:.0e}"
    )


def main() -> None:
    lines = files("jaxlin").joinpath("data/diabetes.csv").read_text("utf-8").splitlines()
    table, names = np.loadtxt(lines, delimiter=","), lines[2].removeprefix("# ").split(",")
    X, y = table[:, :-1], table[:, -1]
    ids = np.random.default_rng(0).permutation(len(y)) % FOLDS
    print(f"Diabetes progression (Efron et al. 2004): {len(y)} rows, {X.shape[1]} features\n")

    solver = jl.GradientDescent(eta=ETAS, epochs=EPOCHS)
    result, times = race(
        lambda: jl.sweep(X, y, alpha=ALPHAS, solver=solver, standardize=True, cv=ids),
        lambda _: numpy_descent(X, y, ids),
    )
    print(f"Ridge by gradient descent, {EPOCHS} epochs: mean squared error over {FOLDS} folds")
    print("alpha \\ eta" + "".join(f"{eta:>10g}" for eta in ETAS))
    for alpha, row in zip(ALPHAS, result.mean_score, strict=True):
        print(
            f"{alpha:>11g}"
            + "".join(f"{'diverged':>10}" if np.isnan(v) else f"{v:10.1f}" for v in row)
        )
    print(f"chosen: {result.best_params()}\n{times}\n")

    result, times = race(
        lambda: jl.sweep(X, y, alpha="auto", l1_ratio=1, standardize=True, cv=ids),
        lambda result: numpy_lasso(X, y, ids, result.axes["alpha"]),
    )
    print(f"The exact lasso path\n{result}\n\n{'chosen model':>12}{'best':>12}{'one s.e.':>12}")
    chosen = [np.r_[model.coef, model.intercept] for model in map(result.best_model, (False, True))]
    for name, best, simplest in zip([*names[:-1], "intercept"], *chosen, strict=True):
        print(f"{name:>12}{best:12.4g}{simplest:12.4g}")
    print(times)


if __name__ == "__main__":
    main()
