"""Workloads of model selection and classification, each checked against scikit-learn's answer."""

from functools import partial

import numpy as np
from sklearn import (
    discriminant_analysis,
    linear_model,
    metrics,
    model_selection,
    pipeline,
    preprocessing,
)

import jaxlin as jl
from benchmarks.datasets import fold_ids, synthetic
from benchmarks.timing import Workload, best_threads

MSE = "neg_mean_squared_error"


def against(ours, theirs, difference, jobs=True):
    return Workload(
        ours,
        lambda: difference(ours(), theirs(1)),
        {"scikit-learn": lambda: best_threads(theirs, jobs)},
    )


def degrees():
    X, y = synthetic(5000, 5)
    ids, alphas = fold_ids(len(y), 5), np.geomspace(1, 1e-4, 20)
    steps = (
        preprocessing.PolynomialFeatures(include_bias=False),
        preprocessing.StandardScaler(),
        linear_model.Ridge(),
    )
    grid = {"polynomialfeatures__degree": [1, 2, 3, 4], "ridge__alpha": alphas * 4000}
    search = partial(
        model_selection.GridSearchCV,
        pipeline.make_pipeline(*steps),
        grid,
        scoring=MSE,
        cv=model_selection.PredefinedSplit(ids),
    )
    return against(
        partial(jl.sweep, X, y, degree=[1, 2, 3, 4], alpha=alphas, standardize=True, cv=ids),
        lambda jobs: search(n_jobs=jobs).fit(X, y),
        lambda ours, theirs: abs(
            ours.mean_score.ravel() / theirs.cv_results_["mean_test_score"] + 1
        ).max(),
    )


def learning_curve():
    X, y = synthetic(20_000, 50)
    ids, sizes = fold_ids(len(y), 5), np.linspace(800, 16_000, 20).astype(int)
    curve = partial(
        model_selection.learning_curve,
        train_sizes=sizes,
        scoring=MSE,
        cv=model_selection.PredefinedSplit(ids),
    )
    return against(
        partial(jl.learning_curve, X, y, sizes=sizes, cv=ids),
        lambda jobs: curve(linear_model.LinearRegression(), X, y, n_jobs=jobs),
        lambda ours, theirs: abs(np.divide([ours.train_scores, ours.scores], theirs[1:]) + 1).max(),
    )


def leave_one_out():
    X, y = synthetic(20_000, 200)
    alphas = np.geomspace(10, 1e-4, 100)
    return against(
        partial(jl.sweep, X, y, alpha=alphas, cv="loo"),
        lambda _: linear_model.RidgeCV(alphas * (len(y) - 1)).fit(X, y),
        lambda ours, theirs: abs(ours.mean_score.min() / theirs.best_score_ + 1),
        jobs=False,
    )


def discriminant(fit, peer):
    X, y = synthetic(1_000_000, 20, "logistic")
    # The divisors differ by one part in a million, and the probabilities by less.
    return against(
        lambda: fit(X, y).predict_proba(X),
        lambda _: peer.fit(X, y).predict_proba(X),
        lambda ours, theirs: abs(ours - theirs).max(),
        jobs=False,
    )


def roc_auc():
    X, y = synthetic(1_000_000, 1, "logistic")
    return against(
        partial(jl.metrics.roc_auc, y, X[:, 0]),
        lambda _: metrics.roc_auc_score(y, X[:, 0]),
        lambda ours, theirs: abs(ours - theirs),
        jobs=False,
    )


WORKLOADS = {
    "selection, degree x alpha": degrees,
    "selection, learning curve": learning_curve,
    "selection, ridge leave-one-out": leave_one_out,
    "classes, LDA": partial(
        discriminant, jl.lda, discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr")
    ),
    "classes, QDA": partial(
        discriminant, jl.qda, discriminant_analysis.QuadraticDiscriminantAnalysis()
    ),
    "classes, ROC AUC": roc_auc,
}
