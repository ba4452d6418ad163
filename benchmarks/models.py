"""Workloads of many targets and of the bootstrap."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from joblib import Parallel, delayed
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit

import jaxlin as jl
from benchmarks.datasets import fold_ids, synthetic
from benchmarks.reference import Reference
from benchmarks.timing import Workload, best_threads, seconds

RESAMPLES = 1000
# A loop's time is proportional to its length, so the peer's is measured on this many fits.
TIMED_RESAMPLES = 100


def many_targets(rows, alpha_per_target=False):
    X, rng = synthetic(rows, 200)[0], np.random.default_rng(2)
    Y = X @ rng.normal(size=(200, 1000)) * np.geomspace(0.003, 0.3, 1000)
    Y += rng.normal(size=Y.shape)
    ids, alphas = fold_ids(len(X), 5), np.geomspace(100, 1e-3, 20)
    call = partial(jl.sweep, X, Y, alpha=alphas, cv=ids, alpha_per_target=alpha_per_target)

    def error():
        result, scores = call(), np.zeros((len(alphas), Y.shape[1]))
        for fold in range(5):
            train, test = ids != fold, ids == fold
            centred, level = X - X[train].mean(0), Y[train].mean(0)
            gram, cross = centred[train].T @ centred[train], centred[train].T @ Y[train]
            held_out, target = centred[test], Y[test] - level
            for score, alpha in zip(scores, alphas, strict=True):
                coef = np.linalg.solve(gram + alpha * train.sum() * np.eye(len(gram)), cross)
                score += ((held_out @ coef - target) ** 2).sum(0) / len(X)
        ours, scores = (
            (result.target_scores, scores)
            if alpha_per_target
            else (result.mean_score, scores.mean(1))
        )
        best = linear_model.Ridge(alphas[scores.argmin(0)] * len(X)).fit(X, Y)
        return max(abs(ours / scores - 1).max(), abs(result.best_model().coef - best.coef_).max())

    def timed(peer):
        # Seconds of large products, which a warm-up does not change.
        return best_threads(lambda _: peer.fit(X, Y), jobs=False, timer=seconds)

    def himalaya():
        if find_spec("himalaya") is None:
            return None
        from himalaya.ridge import RidgeCV

        options = {"cv": PredefinedSplit(ids), "solver_params": {"local_alpha": alpha_per_target}}
        return timed(RidgeCV(alphas * 0.8 * len(X), fit_intercept=True, **options))

    # Leave-one-out, its only ridge path.
    peer = linear_model.RidgeCV(alphas * len(X), alpha_per_target=alpha_per_target)
    peers = {"scikit-learn": partial(timed, peer), "himalaya": himalaya}
    if rows > 2000:
        del peers["himalaya"]  # the slower one already there, and here it takes a minute
    return Workload(call, error, peers)


def _resample(number, rows):
    return np.random.default_rng([0, number]).integers(rows, size=rows)


def _loop(peer, X, y, numbers):
    for number in numbers:
        rows = _resample(number, len(y))
        peer.fit(X[rows], y[rows])


def bootstrap(rows, features, loss="logistic"):
    """Logistic fits have scikit-learn's default penalty, and least squares has none."""
    X, y = synthetic(rows, features, loss)
    logistic = loss == "logistic"
    alpha = logistic / rows
    call = partial(jl.bootstrap, X, y, resamples=RESAMPLES, loss=loss, alpha=alpha)
    peer = linear_model.LogisticRegression() if logistic else linear_model.LinearRegression()

    def error():
        models, worst = call(), 0.0
        assert (models.status == jl.Status.CONVERGED).all()
        for number in range(0, RESAMPLES, 7):
            drawn, model = _resample(number, rows), models[number]
            reference = Reference(X[drawn], y[drawn], loss)
            worst = np.maximum(worst, reference.excess(model.coef, model.intercept, alpha))
        return worst

    def loop(jobs):
        shares = (range(job, TIMED_RESAMPLES, jobs) for job in range(jobs))
        Parallel(jobs)(delayed(_loop)(peer, X, y, numbers) for numbers in shares)

    return Workload(
        call, error, {"scikit-learn": lambda: best_threads(loop) * RESAMPLES / TIMED_RESAMPLES}
    )


WORKLOADS = {
    "targets, tall": partial(many_targets, 10_000),
    "targets, tall, an alpha each": partial(many_targets, 10_000, True),
    "targets, short": partial(many_targets, 2000),
    "bootstrap, logistic, small": partial(bootstrap, 500, 10),
    "bootstrap, logistic, medium": partial(bootstrap, 2000, 20),
    "bootstrap, logistic, large": partial(bootstrap, 10_000, 30),
    "bootstrap, least squares": partial(bootstrap, 10_000, 30, "squared"),
}
