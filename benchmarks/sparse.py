"""Workloads of sparse logistic regression, large in both dimensions."""

from functools import partial

import numpy as np
from scipy import sparse, special
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit
from threadpoolctl import threadpool_limits

import jaxlin as jl
from benchmarks import peers
from benchmarks.datasets import fold_ids
from benchmarks.timing import CORES, Workload, best_threads, seconds

ROWS, FEATURES, PER_ROW = 50_000, 100_000, 100
# Few enough lanes that the peers finish within a minute.
FOLDS, POINTS = 3, 8


def table():
    """A thousandth is filled, with positive values and column frequencies that vary as words'."""
    rng = np.random.default_rng(0)
    columns = (FEATURES * rng.random(ROWS * PER_ROW) ** 2).astype(np.int32)
    starts = np.arange(0, len(columns) + 1, PER_ROW, dtype=np.int32)
    X = sparse.csr_array((rng.exponential(size=len(columns)), columns, starts), (ROWS, FEATURES))
    X.sum_duplicates()
    z = X @ (rng.normal(size=FEATURES) * (rng.random(FEATURES) < 0.05))
    return X, (z - z.mean() + rng.logistic(size=ROWS) > 0).astype(int)


def duality_gap(X, y, model, alpha, l1_ratio):
    """Relative to the model with no features, for a pure L1 or L2 penalty."""

    def entropy(p):
        return np.mean(special.entr(p) + special.entr(1 - p))

    z = X @ model.coef + model.intercept
    penalty = abs(model.coef).sum() if l1_ratio else model.coef @ model.coef / 2
    primal = np.mean(np.logaddexp(0, z) - y * z) + alpha * penalty
    # A dual point's residuals sum to zero. Shrinking one class's keeps them probabilities.
    residual = special.expit(z) - y
    totals = np.bincount(y, abs(residual))
    residual *= (totals.min() / totals)[y]
    pull = residual @ X / len(y)
    if l1_ratio:
        dual = entropy(y + residual * min(1, alpha / abs(pull).max()))
    else:
        dual = entropy(y + residual) - pull @ pull / (2 * alpha)
    return (primal - dual) / entropy(y.mean())


def one_fit(alpha, l1_ratio):
    X, y = table()
    call = partial(jl.fit, X, y, loss="logistic", alpha=alpha, l1_ratio=l1_ratio)
    peer = partial(linear_model.LogisticRegression, C=1 / (alpha * ROWS), l1_ratio=l1_ratio)

    def scikit_learn(solver):
        return best_threads(lambda _: peer(solver=solver).fit(X, y), jobs=False, timer=seconds)

    others = {name: partial(scikit_learn, name) for name in ("lbfgs", "liblinear")[l1_ratio:]}
    others["glmnet"] = partial(peers.glmnet, X, y, None, [alpha], "logistic", l1_ratio, False)
    return Workload(call, lambda: duality_gap(X, y, call(), alpha, l1_ratio), others)


def path(top, bottom, l1_ratio):
    (X, y), ids, alphas = table(), fold_ids(ROWS, FOLDS), np.geomspace(top, bottom, POINTS)
    call = partial(jl.sweep, X, y, loss="logistic", alpha=alphas, l1_ratio=l1_ratio, cv=ids)

    def error():
        result, gaps = call(keep_fold_models=True), []
        for fold in range(FOLDS + 1):
            models = result.fold_models[:, fold] if fold < FOLDS else result.models
            training = X[ids != fold], y[ids != fold]
            gaps += [duality_gap(*training, models[k], alphas[k], l1_ratio) for k in range(POINTS)]
        return np.max(gaps)

    # On the L2 path liblinear, which has no warm start, takes several times as long as lbfgs.
    solver = "liblinear" if l1_ratio else "lbfgs"
    peer = linear_model.LogisticRegressionCV(
        Cs=1 / (alphas * ROWS * (1 - 1 / FOLDS)), l1_ratios=[l1_ratio], solver=solver,
        cv=PredefinedSplit(ids), scoring="neg_log_loss", n_jobs=CORES,
    )  # fmt: skip

    def scikit_learn():
        with threadpool_limits(1):  # sparse products use no BLAS, so the cores go to the folds
            return seconds(lambda: peer.fit(X, y))

    glmnet = partial(peers.glmnet, X, y, ids, alphas, "logistic", l1_ratio, False)
    return Workload(call, error, {solver: scikit_learn, "glmnet": glmnet})


# The fits are near the alphas that the sweeps choose.
WORKLOADS = {
    "sparse, fit, L2": partial(one_fit, 1e-3, 0),
    "sparse, fit, L1": partial(one_fit, 1.5e-4, 1),
    "sparse, sweep, L2": partial(path, 3e-2, 1e-4, 0),
    "sparse, sweep, L1": partial(path, 3e-3, 1e-4, 1),
}
