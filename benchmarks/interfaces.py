"""Workloads through the other ways in: derivatives, and the scikit-learn estimators."""

from functools import partial

import jax
import numpy as np

import jaxlin as jl
from benchmarks.datasets import synthetic
from benchmarks.timing import Workload, seconds, warm_seconds
from jaxlin.sklearn import Classifier, Regressor, RegressorCV


def gradient(rows, features, loss, l1_ratio):
    """With respect to a penalty for each feature and a weight for each row, in float64."""
    X, y = synthetic(rows, features, loss)
    point = np.ones(features), np.ones(rows)

    def size(point, X, y):
        options = {"penalty_factor": point[0], "sample_weight": point[1], "l1_ratio": l1_ratio}
        return (jl.fit(X, y, loss=loss, alpha=0.01, **options).coef ** 2).sum()

    def call(function):
        with jax.enable_x64(True):
            return jax.device_get(function(point, X, y))

    slope = partial(call, jax.jit(jax.grad(size)))

    def error():
        ends = [size((point[0] + step, point[1]), X, y) for step in (1e-4, -1e-4)]
        return abs(slope()[0].sum() / ((ends[0] - ends[1]) / 2e-4) - 1)

    value = partial(call, jax.jit(size))
    return Workload(slope, error, {"the fit": lambda: warm_seconds(value, seconds(value))})


def estimator(kind, verb, rows, features, **options):
    X, y = synthetic(rows, features, options.get("loss", "squared"))
    wrapped = partial(verb, X, y, **options)

    def error():
        model = wrapped() if verb is jl.fit else wrapped().best_model()
        return abs(kind(**options).fit(X, y).coef_ - model.coef).max()

    return Workload(
        lambda: kind(**options).fit(X, y), error, {"the function": lambda: warm_seconds(wrapped)}
    )


WORKLOADS = {
    "gradient, lasso": partial(gradient, 20_000, 100, "squared", 1.0),
    "gradient, logistic": partial(gradient, 20_000, 100, "logistic", 0.0),
    "estimator, Regressor, tiny": partial(estimator, Regressor, jl.fit, 100, 2),
    "estimator, Classifier": partial(
        estimator, Classifier, jl.fit, 5000, 30, loss="logistic", alpha=1e-3
    ),
    "estimator, RegressorCV": partial(
        estimator, RegressorCV, jl.sweep, 500, 20, alpha="auto", l1_ratio=1
    ),
}
