"""The rows of the benchmark table. Each builds its data when called."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import optax
from sklearn import datasets as bundled
from sklearn import linear_model
from sklearn.preprocessing import PolynomialFeatures

import jaxlin as jl
from benchmarks import datasets, interfaces, loops, models, peers, selection, sparse
from benchmarks.datasets import fold_ids, synthetic
from benchmarks.reference import Reference, worst_excess
from benchmarks.timing import Workload, best_threads, warm_seconds


def path(table, folds, alpha="auto", loss="squared", l1_ratio=0.0, standardize=False, degree=1):
    X, y = table
    X = PolynomialFeatures(degree, include_bias=False).fit_transform(X) if degree > 1 else X
    ids = fold_ids(len(y), folds)
    options = {"loss": loss, "l1_ratio": l1_ratio, "standardize": standardize}
    call = partial(jl.sweep, X, y, cv=ids, alpha=alpha, **options)

    def error():
        result = call(keep_fold_models=True)
        assert (result.status == jl.Status.CONVERGED).all()
        slow = result.models.coef[0].size > 400 or loss == "poisson"
        return worst_excess(result, X, y, ids, every=5 if slow else 1, **options)

    def timed(peer):
        return lambda: peer(X, y, ids, call().axes["alpha"], **options)

    others = {"scikit-learn": timed(peers.scikit_learn), "glmnet": timed(peers.glmnet)}
    if loss == "poisson":
        del others["scikit-learn"]  # it has no Poisson path
    if loss == "softmax" and l1_ratio:
        del others["scikit-learn"]  # its only solver for this, saga, takes minutes
    return Workload(call, error, others)


def batch_descent():
    X, y = synthetic(5000, 50)
    ids, alphas, etas = fold_ids(len(y), 5), np.geomspace(1e-4, 1, 16), np.geomspace(1e-3, 0.3, 16)
    call = partial(
        jl.sweep, X, y, cv=ids, alpha=alphas, solver=jl.GradientDescent(etas, epochs=500)
    )
    grid = X, y, ids, alphas, etas, 500

    def error():
        result, expected = call(), loops.batched_sweep(*grid)
        diverged = result.status == jl.Status.DIVERGED
        assert not (expected[diverged] < y.var()).any()
        return abs(result.scores / expected - 1)[~diverged].max()

    return Workload(
        call,
        error,
        {
            "NumPy, batched": lambda: best_threads(
                lambda _: loops.batched_sweep(*grid), jobs=False
            ),
            "NumPy, textbook": lambda: best_threads(
                lambda _: loops.textbook_sweep(*grid), jobs=False
            ),
        },
    )


def stochastic(loss, batch_size, etas, optimizer=None):
    X, y = synthetic(5000, 50, loss)
    ids, alphas, epochs = fold_ids(len(y), 5), np.geomspace(1e-4, 1, 16), 5
    solver = partial(jl.GradientDescent, etas, epochs, batch_size, optimizer=optimizer)
    sweep = partial(jl.sweep, X, y, cv=ids, loss=loss, alpha=alphas)
    grid = X, y, ids, alphas, etas, epochs
    loop = partial(
        loops.optax_sweep, loops.optax_runner(optimizer or optax.sgd, loss, batch_size), *grid
    )

    def error():
        ours = sweep(solver=solver("cyclic"), keep_fold_models=True).fold_models.coef
        return abs(np.moveaxis(ours, 2, 0).reshape(5, -1, 50) - loop()[:-1]).max()

    sgd = partial(loops.scikit_learn_sgd, *grid, classify=loss == "logistic")
    others = {"scikit-learn": lambda: best_threads(sgd), "optax loop": lambda: warm_seconds(loop)}
    return Workload(partial(sweep, solver=solver()), error, others)


def one_sgd_fit():
    X, y = synthetic(50_000, 50)
    solver = partial(jl.GradientDescent, 1e-3, 5, 1)
    peer = partial(
        linear_model.SGDRegressor,
        alpha=1e-3,
        eta0=1e-3,
        learning_rate="constant",
        max_iter=5,
        tol=None,
    )
    fit = partial(jl.fit, X, y, alpha=1e-3)
    return Workload(
        partial(fit, solver=solver()),
        lambda: abs(fit(solver=solver("cyclic")).coef - peer(shuffle=False).fit(X, y).coef_).max(),
        {"scikit-learn": lambda: warm_seconds(lambda: peer().fit(X, y))},
    )


def one_fit(rows, features, loss="squared", alpha=0.0, l1_ratio=0.0):
    X, y = synthetic(rows, features, loss)
    call = partial(jl.fit, X, y, loss=loss, alpha=alpha, l1_ratio=l1_ratio)
    if loss != "squared":
        peer = linear_model.LogisticRegression(C=1 / (alpha * rows))
    elif l1_ratio:
        peer = linear_model.Lasso(alpha, precompute=True)
    else:
        peer = linear_model.Ridge(alpha * rows) if alpha else linear_model.LinearRegression()

    def error():
        model = call()
        return Reference(X, y, loss).excess(model.coef, model.intercept, alpha, l1_ratio)

    return Workload(
        call, error, {"scikit-learn": lambda: best_threads(lambda _: peer.fit(X, y), jobs=False)}
    )


def workloads(data: Path | None) -> dict[str, Callable[[], Workload]]:
    """Rows on Hitters, California housing and spam need the folder `data`."""
    l2, l1 = np.geomspace(1, 1e-4, 50), np.geomspace(0.2, 2e-4, 50)
    rows = {
        "lasso, tall": lambda: path(synthetic(50_000, 200), 10, l1_ratio=1),
        "lasso, small": lambda: path(synthetic(500, 20), 10, l1_ratio=1),
        "lasso, square": lambda: path(synthetic(2000, 500), 5, l1_ratio=1),
        "lasso, wide": lambda: path(synthetic(200, 10_000), 5, l1_ratio=1),
        "elastic net, wide": lambda: path(synthetic(200, 10_000), 5, l1_ratio=0.5),
        "ridge": lambda: path(synthetic(20_000, 500), 10),
        "logistic, L2": lambda: path(synthetic(20_000, 100, "logistic"), 5, l2, "logistic"),
        "logistic, L1": lambda: path(synthetic(20_000, 100, "logistic"), 5, l1, "logistic", 1),
        "softmax, L2": lambda: path(
            synthetic(10_000, 50, "softmax"), 5, np.geomspace(1, 1e-4, 20), "softmax"
        ),
        "Poisson, L1": lambda: path(synthetic(20_000, 100, "poisson"), 5, 4 * l1, "poisson", 1),
        "descent, batch": batch_descent,
        "descent, SGD": lambda: stochastic("squared", 1, np.geomspace(1e-5, 1e-2, 16)),
        "descent, mini-batch logistic": lambda: stochastic(
            "logistic", 40, np.geomspace(1e-3, 0.5, 16)
        ),
        "descent, Adam": lambda: stochastic(
            "squared", 40, np.geomspace(1e-4, 3e-2, 16), optax.adam
        ),
        "fit, SGD": one_sgd_fit,
    }
    rows |= interfaces.WORKLOADS | selection.WORKLOADS | models.WORKLOADS | sparse.WORKLOADS
    for size, shape in {"tiny": (100, 2), "large": (100_000, 100)}.items():
        rows[f"fit, least squares, {size}"] = partial(one_fit, *shape)
        rows[f"fit, ridge, {size}"] = partial(one_fit, *shape, alpha=0.01)
        rows[f"fit, lasso, {size}"] = partial(one_fit, *shape, alpha=0.01, l1_ratio=1)
        rows[f"fit, logistic, {size}"] = partial(one_fit, *shape, "logistic", 1e-3)

    def real(load, **options):
        return lambda: path(load(), 5, standardize=True, **options)

    rows["real, diabetes lasso"] = real(partial(bundled.load_diabetes, return_X_y=True), l1_ratio=1)
    cancer = partial(bundled.load_breast_cancer, return_X_y=True)
    rows["real, breast cancer L1"] = real(cancer, loss="logistic", l1_ratio=1)
    rows["real, wine softmax"] = real(partial(bundled.load_wine, return_X_y=True), loss="softmax")
    if data is not None:
        for degree in (1, 2):
            for name in ("hitters", "california"):
                load = partial(getattr(datasets, name), data)
                rows[f"real, {name} lasso, degree {degree}"] = real(load, l1_ratio=1, degree=degree)
        rows["real, Khan softmax L1"] = real(
            partial(datasets.khan, data), loss="softmax", l1_ratio=1
        )
        rows["real, spam L1"] = real(partial(datasets.spam, data), loss="logistic", l1_ratio=1)
        rows["real, spam L2"] = real(partial(datasets.spam, data), loss="logistic")
    return rows
