"""Each resample against a plain NumPy solver on its own rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import jaxlin as jl
from benchmarks.reference import Reference
from jaxlin.engine import refits, resamples
from tests.data import ROWS, table

RESAMPLES = 11
DRAWS = [np.random.default_rng([4, b]).integers(ROWS, size=ROWS) for b in range(RESAMPLES)]
WEIGHT = np.random.default_rng(3).uniform(0.2, 2, ROWS) * (np.arange(ROWS) % 10 > 0)
OFFSET = np.random.default_rng(5).normal(size=ROWS)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Two chunks, the second of them padded."""
    monkeypatch.setattr(refits, "MOST_RESAMPLES", 6)


def bootstrap(X, y, **options):
    return jl.bootstrap(X, y, resamples=RESAMPLES, seed=4, **options)


def assert_optimal(models, X, y, loss, alpha=0.0, l1_ratio=0.0, sample_weight=None, **options):
    assert models.shape == (RESAMPLES,)
    for model, rows in zip(models, DRAWS, strict=True):
        weight = None if sample_weight is None else sample_weight[rows]
        reference = Reference(X[rows], y[rows], loss, weight, **options)
        assert model.status == jl.Status.CONVERGED
        assert reference.excess(model.coef, model.intercept, alpha, l1_ratio) < 1e-6


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0.03, "l1_ratio": 0.7, "standardize": True, "sample_weight": WEIGHT},
        {"alpha": 0.01, "fit_intercept": False},
    ],
)
def test_every_resample_reaches_its_optimum(loss, options):
    X, y = table(loss)
    X = X * [1, 100, 0.01, 1, 1] + [0, 0, 0, 50, 0]
    assert_optimal(bootstrap(X, y, loss=loss, **options), X, y, loss, **options)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_data_too_large_for_a_table_of_products(loss, monkeypatch):
    monkeypatch.setattr(refits, "MOST_TABLE_BYTES", 0)
    monkeypatch.setattr(resamples, "MOST_TABLE_BYTES", 0)
    X, y = table(loss)
    assert_optimal(bootstrap(X, y, loss=loss), X, y, loss)


def test_poisson_with_an_offset_bounds_and_factors():
    X, y = table("poisson")
    factor = np.array([1, 2, 3, 0.5, 1])
    models = bootstrap(
        X, y, loss="poisson", alpha=0.1, offset=OFFSET, penalty_factor=factor, bounds=(0, 0.2)
    )

    def objective(theta, rows):
        z = X[rows] @ theta[:-1] + theta[-1] + OFFSET[rows]
        return np.mean(np.exp(z) - y[rows] * z) + 0.05 * factor @ theta[:-1] ** 2

    assert models.coef.min() >= 0 and models.coef.max() <= 0.2
    for model, rows in zip(models, DRAWS, strict=True):
        box = [(0, 0.2)] * 5 + [(None, None)]
        best = optimize.minimize(objective, np.zeros(6), (rows,), bounds=box, tol=1e-13)
        assert objective(np.r_[model.coef, model.intercept], rows) < best.fun + 1e-6


def test_frames_labels_and_balanced_classes_against_the_rest():
    X, y = table("softmax")
    frame, labels = pd.DataFrame(X, columns=list("abcde")), np.array(["p", "q", "r"])[y]
    models = bootstrap(frame, labels, loss="one_vs_all", alpha=0.01, class_weight="balanced")
    assert list(models.classes) == ["p", "q", "r"]
    assert models.predict(frame[list("edcba")]).shape == (RESAMPLES, ROWS)
    for model, rows in zip(models, DRAWS, strict=True):
        weight = 1 / np.bincount(y[rows])[y[rows]]
        for code in range(3):
            reference = Reference(X[rows], y[rows] == code, "logistic", weight)
            assert reference.excess(model.coef[code], model.intercept[code], 0.01) < 1e-6


def test_many_targets_with_an_offset_and_an_outlier():
    X, y = table()
    X[0, 0], Y = 1e9, np.column_stack([y, 1e6 + y**2])
    for model, rows in zip(bootstrap(X, Y, offset=OFFSET), DRAWS, strict=True):
        centred, target = X[rows] - X[rows].mean(0), Y[rows] - OFFSET[rows, None]
        scale = centred.std(0)
        expected = np.linalg.lstsq(centred / scale, target - target.mean(0))[0].T
        assert_allclose(model.coef * scale, expected, atol=1e-7)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_column_that_a_resample_leaves_constant_gets_zero(loss):
    X, y = table(loss)
    X[:, 0] = 0.3 + (np.arange(ROWS) == 0)
    constant = np.array([0 not in rows for rows in DRAWS])
    models = bootstrap(X, y, loss=loss, alpha=0.01)
    assert 0 < constant.sum() < RESAMPLES
    assert_array_equal(models.coef[:, 0] == 0, constant)
    assert_optimal(models, X, y, loss, 0.01)


def test_separable_resamples_are_named_in_one_warning():
    X, y = table("logistic")
    # The column marks one row of each class, so a resample with just one of them is separable.
    marked = [y.argmin(), y.argmax()]
    X[:, 0] = np.isin(np.arange(ROWS), marked)
    separable = np.array([np.isin(marked, rows).sum() == 1 for rows in DRAWS])
    assert 0 < separable.sum() < RESAMPLES
    with pytest.warns(jl.ConvergenceWarning, match=f"SEPARABLE in {separable.sum()} of 11") as seen:
        models = bootstrap(X, y, loss="logistic")
    assert len(seen) == 1
    assert_array_equal(models.status, np.where(separable, jl.Status.SEPARABLE, jl.Status.CONVERGED))


def test_descent_takes_the_textbook_steps_on_each_resample():
    X, y = table()
    models = bootstrap(X, y, solver=jl.GradientDescent(0.05, 3), fit_intercept=False)
    for model, rows in zip(models, DRAWS, strict=True):
        coef = np.zeros(5)
        for _ in range(3):
            coef -= 0.05 * (X[rows] @ coef - y[rows]) @ X[rows] / ROWS
        assert_allclose(model.coef, coef, atol=1e-13)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resamples": 0}, "resamples"),
        ({"alpha": [1, 2]}, "one value of alpha"),
        ({"groups": np.arange(ROWS)}, "takes no groups"),
        ({"sample_weight": np.arange(ROWS) == 0}, "weight is zero"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jl.bootstrap(*table(), **options)
