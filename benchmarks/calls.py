"""Every public call that scikit-learn has an equivalent of, warm, worst ratio first.

Run `python -m benchmarks.calls [regular expression]`. The tests check these calls' answers.
"""

import os
import re
import sys
import warnings
from functools import partial

for _variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_variable, None)  # they slow NumPy's peers

import jax
import numpy as np
import pandas as pd
from sklearn import discriminant_analysis as discriminant
from sklearn import linear_model as linear
from sklearn import metrics, model_selection, preprocessing
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import jaxlin as jl
from benchmarks.datasets import synthetic
from benchmarks.timing import CORES, seconds
from jaxlin.sklearn import Classifier, Regressor

SIZES = {"tiny": (60, 3), "usual": (3000, 25), "large": (200_000, 30)}
ALPHAS = np.geomspace(0.3, 1e-3, 10)


def fits(X, y, labels, classes, weight):
    rows, scaled = len(y), partial(make_pipeline, preprocessing.StandardScaler())
    logistic, counts = linear.LogisticRegression, np.round(np.exp(y / 4))
    frame, on_device = pd.DataFrame(X).add_prefix("x"), jax.numpy.asarray(X)
    text, both = np.array(["no", "yes"])[labels], np.c_[y, y**2]
    ridge, classify = {"alpha": 1 / rows}, {"alpha": 1 / rows, "loss": "logistic"}
    cases = {
        "least squares": (X, y, {}, linear.LinearRegression()),
        "ridge": (X, y, ridge, linear.Ridge()),
        "ridge, DataFrame": (frame, y, ridge, linear.Ridge()),
        "ridge, JAX array": (on_device, y, ridge, linear.Ridge()),
        "ridge, two targets": (X, both, ridge, linear.Ridge()),
        "ridge, standardize": (X, y, ridge | {"standardize": True}, scaled(linear.Ridge())),
        "lasso": (X, y, {"alpha": 0.02, "l1_ratio": 1}, linear.Lasso(0.02)),
        "non-negative": (X, y, {"bounds": (0, np.inf)}, linear.LinearRegression(positive=True)),
        "logistic": (X, labels, classify, logistic()),
        "logistic, DataFrame and text": (frame, text, classify, logistic()),
        "logistic, L1": (
            X,
            labels,
            classify | {"l1_ratio": 1},
            logistic(l1_ratio=1, solver="liblinear"),
        ),
        "softmax": (X, classes, ridge | {"loss": "softmax"}, logistic()),
        "Poisson": (
            X,
            counts,
            {"alpha": 0.01, "loss": "poisson"},
            linear.PoissonRegressor(alpha=0.01),
        ),
    }
    for name, (table, target, options, peer) in cases.items():
        yield (
            f"fit, {name}",
            partial(jl.fit, table, target, **options),
            partial(peer.fit, table, target),
        )
    yield (
        "fit, ridge, weights",
        partial(jl.fit, X, y, **ridge, sample_weight=weight),
        partial(linear.Ridge().fit, X, y, weight),
    )
    yield "fit, Regressor", partial(Regressor(**ridge).fit, X, y), partial(linear.Ridge().fit, X, y)
    yield (
        "fit, Classifier",
        partial(Classifier(**ridge).fit, X, labels),
        partial(logistic().fit, X, labels),
    )
    for name, target, options, peer in (
        ("ridge", y, ridge, linear.Ridge()),
        ("logistic", labels, classify, logistic()),
    ):
        traced = jax.jit(partial(jl.fit, **options))
        yield (
            f"fit, {name}, under jit",
            partial(_waited, traced, on_device, target),
            partial(peer.fit, X, target),
        )
    yield (
        "lda",
        partial(jl.lda, X, classes),
        partial(discriminant.LinearDiscriminantAnalysis().fit, X, classes),
    )
    yield (
        "qda",
        partial(jl.qda, X, classes),
        partial(discriminant.QuadraticDiscriminantAnalysis().fit, X, classes),
    )


def _waited(function, *arguments):
    return jax.block_until_ready(function(*arguments))


def sweeps(X, y, labels, classes, weight):
    lasso, peer = partial(jl.sweep, X, y, alpha=ALPHAS, l1_ratio=1), linear.LassoCV(alphas=ALPHAS)
    yield "sweep, lasso", lasso, partial(peer.fit, X, y)
    yield (
        "sweep, lasso, weights",
        partial(lasso, sample_weight=weight),
        partial(peer.fit, X, y, weight),
    )
    ridge = linear.RidgeCV(ALPHAS * len(y))
    yield (
        "sweep, ridge, leave-one-out",
        partial(jl.sweep, X, y, alpha=ALPHAS, cv="loo"),
        partial(ridge.fit, X, y),
    )
    ridge = linear.RidgeCV(ALPHAS * len(y), cv=5, scoring="neg_mean_absolute_error")
    yield (
        "sweep, ridge, mae",
        partial(jl.sweep, X, y, alpha=ALPHAS, scoring="mae"),
        partial(ridge.fit, X, y),
    )
    for scoring in ("accuracy", "roc_auc", "f1"):
        ours = partial(jl.sweep, X, labels, loss="logistic", alpha=ALPHAS, scoring=scoring)
        peer = linear.LogisticRegressionCV(Cs=1 / ALPHAS / len(y), scoring=scoring)
        yield f"sweep, logistic, {scoring}", ours, partial(peer.fit, X, labels)


def predictions(X, y, labels, classes, weight):
    frame = pd.DataFrame(X).add_prefix("x")
    for name, table in {"": X, ", DataFrame": frame}.items():
        models = jl.fit(table, y), linear.LinearRegression().fit(table, y)
        yield f"predict{name}", *(partial(model.predict, table) for model in models)
        yield f"predict, one row{name}", *(partial(model.predict, table[:1]) for model in models)
    for loss, target in {"logistic": labels, "softmax": classes}.items():
        models = (
            jl.fit(X, target, loss=loss, alpha=0.01),
            linear.LogisticRegression().fit(X, target),
        )
        yield f"predict, {loss}", *(partial(model.predict, X) for model in models)
        yield f"predict_proba, {loss}", *(partial(model.predict_proba, X) for model in models)
    if len(X) > 100_000:
        models, many = (jl.fit(X, y), linear.LinearRegression().fit(X, y)), np.tile(X, (5, 1))
        yield "predict, a million rows", *(partial(model.predict, many) for model in models)


def helpers(X, y, labels, classes, weight):
    guess, chance = 1 * (weight > 1), weight / 2
    for name, theirs, pair in (
        ("mse", metrics.mean_squared_error, (y, weight)),
        ("mae", metrics.mean_absolute_error, (y, weight)),
        ("r2", metrics.r2_score, (y, weight)),
        ("log_loss", metrics.log_loss, (labels, chance)),
        ("accuracy", metrics.accuracy_score, (labels, guess)),
        ("f1", metrics.f1_score, (labels, guess)),
        ("confusion_matrix", metrics.confusion_matrix, (labels, guess)),
        ("roc_curve", metrics.roc_curve, (labels, chance)),
        ("roc_auc", metrics.roc_auc_score, (labels, chance)),
    ):
        yield f"metrics.{name}", partial(getattr(jl.metrics, name), *pair), partial(theirs, *pair)
    for ours, theirs in (
        (jl.standard_scaler, preprocessing.StandardScaler()),
        (jl.min_max_scaler, preprocessing.MinMaxScaler()),
    ):
        yield ours.__name__, lambda ours=ours: ours(X)(X), partial(theirs.fit_transform, X)
    expand, few = preprocessing.PolynomialFeatures(3, include_bias=False), X[:, :6].copy()
    yield (
        "polynomial_features",
        partial(jl.polynomial_features, few, 3),
        partial(expand.fit_transform, few),
    )
    yield "split", partial(jl.split, X, y), partial(model_selection.train_test_split, X, y)
    yield (
        "cross_validate",
        partial(jl.cross_validate, jl.fit, X, y, scoring="r2"),
        partial(model_selection.cross_validate, linear.LinearRegression(), X, y),
    )


def warm(call):
    """The median of as many calls as fit in a tenth of a second, and at least three."""
    call()
    times = [seconds(call)]
    times += [seconds(call) for _ in range(int(np.clip(0.1 / times[0], 2, 200)))]
    return np.median(times)


def ratios(pattern):
    """Each call's speed-up at each size, over scikit-learn with its better number of threads."""
    found = {}
    for size, shape in SIZES.items():
        (X, y), labels = synthetic(*shape, seed=5), synthetic(*shape, "logistic", seed=5)[1]
        noisy = y + np.random.default_rng(0).normal(size=len(y))
        classes = np.digitize(noisy, np.quantile(noisy, [1 / 3, 2 / 3]))
        weight = np.random.default_rng(1).uniform(0.1, 1.9, len(y))
        for group in (fits, sweeps, predictions, helpers):
            for name, ours, theirs in group(X, y, labels, classes, weight):
                if re.search(pattern, f"{name}, {size}") and (name, size) != (
                    "sweep, ridge, mae",
                    "large",
                ):
                    own, peer = warm(ours), []
                    for threads in {1, CORES if size == "large" else 1}:
                        with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
                            first = seconds(theirs)
                            peer.append(first if first > 0.5 else warm(theirs))
                    found.setdefault(name, {})[size] = min(peer) / own, own
    return found


def main():
    found = ratios(sys.argv[1] if len(sys.argv) > 1 else "")
    print("| call |", " | ".join(f"{rows:,} x {columns}" for rows, columns in SIZES.values()), "|")
    print("|---" * (len(SIZES) + 1) + "|")
    for name in sorted(found, key=lambda name: min(found[name].values())):
        cells = (found[name].get(size) for size in SIZES)
        print(
            f"| {name} |",
            " | ".join(
                f"{cell[0]:.1f}x, {1000 * cell[1]:.3g} ms" if cell else "" for cell in cells
            ),
            "|",
        )


if __name__ == "__main__":
    main()
