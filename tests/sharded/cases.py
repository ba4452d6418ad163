"""Problems, and their comparison with the same call on one device."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl

PER_ROW = "y", "sample_weight", "offset", "cv"
LOGISTIC = {"loss": "logistic", "alpha": [1, 0.1, 0.01], "cv": 3}


def problem(loss, rows=240):
    """Sorted by target, so that shards differ, and lack classes."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 4)).astype(np.float32)
    z = X @ [1, -0.5, 0, 0.3] + rng.logistic(size=rows)
    y = {
        "squared": z,
        "poisson": rng.poisson(np.exp(z / 3)),
        "logistic": np.where(z > 0, 7, -1),
    }.get(loss, np.digitize(z, [-1, 1]))
    order = np.argsort(y, kind="stable")
    y = y.astype(np.float32 if loss == "squared" else np.int32)
    return {"X": (X * np.float32([1, 30, 0.1, 1]) + 5)[order], "y": y[order], "loss": loss}


def extras(rows=240):
    rng = np.random.default_rng(1)
    weight = rng.uniform(size=rows) * np.linspace(1, 50, rows) * (np.arange(rows) >= rows // 4)
    return {
        "sample_weight": weight.astype(np.float32),
        "offset": rng.normal(size=rows).astype(np.float32),
        "cv": np.arange(rows, dtype=np.int32) * 3 // rows,
        "penalty_factor": [1, 2, 1, 0.5],
        "bounds": (-0.2, 0.5),
        "standardize": True,
    }


def placed(arguments, place, place_X=None):
    rows = {k: place(v) for k, v in arguments.items() if k in PER_ROW and np.ndim(v)}
    return arguments | rows | {"X": (place_X or place)(arguments["X"])}


def same_model(found, expected, rtol=1e-6):
    assert_array_equal(found.status, expected.status)
    assert_array_equal(found.classes, expected.classes)
    assert_allclose(found.coef, expected.coef, rtol, 1e-9)
    assert_allclose(found.intercept, expected.intercept, rtol, 1e-9)


def same_sweep(arguments, *place):
    found = jl.sweep(**placed(arguments, *place), tol=1e-12, keep_train_scores=True)
    expected = jl.sweep(**arguments, tol=1e-12, keep_train_scores=True)
    assert_array_equal(found.status, expected.status)
    # An unpenalised column is fitted first, which one device repeats only to 3e-9 on shuffled rows.
    fitted_first = 0 in arguments.get("penalty_factor", ())
    assert_allclose(found.axes["alpha"], expected.axes["alpha"], 1e-7 if fitted_first else 1e-9)
    for name, scores in expected.all_scores.items():
        assert_allclose(found.all_scores[name], scores, 1e-5)
    assert_allclose(found.mean_score, expected.mean_score, 1e-5)
    assert_allclose(found.train_scores, expected.train_scores, 1e-5)
    same_model(found.best_model(), expected.best_model())
    return found
