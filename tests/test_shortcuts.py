"""The routes that exist only for speed give the answers of the general ones."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear

import jaxlin as jl
from benchmarks.datasets import synthetic
from benchmarks.reference import Reference
from jaxlin import verbs
from jaxlin.blocks import Blocks
from jaxlin.losses import Softmax
from jaxlin.solvers import passes

X, Y = synthetic(80, 6)


@pytest.mark.parametrize(
    ("table", "y", "options"),
    [
        (X, Y, {}),
        (X.astype(np.float32), Y[:, None], {"alpha": 0.1, "l1_ratio": 0.7, "standardize": True}),
        (pd.DataFrame(X > 0), np.c_[Y, Y**2], {"alpha": 0.05, "l1_ratio": 1}),
        (X * 1e6, Y, {"alpha": 1e4, "l1_ratio": 1, "fit_intercept": False, "bounds": (0, 1e-6)}),
        (X, Y, {"alpha": 1, "sample_weight": np.arange(80) % 3, "penalty_factor": np.arange(6)}),
    ],
)
def test_a_small_fit_needs_no_study_and_equals_one(table, y, options, monkeypatch, no_compilation):
    with monkeypatch.context() as patch, no_compilation():
        patch.setattr(verbs, "plan", None)
        quick = jl.fit(table, y, **options)
    monkeypatch.setattr("jaxlin.engine.least_squares.FEW_LANES", 0)
    general = jl.fit(table, y, **options, tol=1e-6)
    assert_allclose(quick.coef, general.coef, rtol=1e-10, strict=True)
    assert_allclose(quick.intercept, general.intercept, rtol=1e-10, strict=True)
    assert jax.tree.structure(quick) == jax.tree.structure(general)
    assert_array_equal(quick.status, general.status, strict=True)


@pytest.mark.parametrize("seed", range(20))
def test_guessed_faces_equal_bounded_least_squares(seed):
    table, y = synthetic(30, 6, seed=seed)
    lower = np.random.default_rng(seed).uniform(-1, 0.3, 6)
    expected = lsq_linear(table, y, (lower, lower + 0.7), "bvls", 1e-14).x
    model = jl.fit(table, y, fit_intercept=False, bounds=(lower, lower + 0.7))
    assert_allclose(model.coef, expected, atol=1e-10)


def test_a_sampled_start_survives_sorted_classes_and_a_rare_column(monkeypatch, no_compilation):
    monkeypatch.setattr(passes, "LEAST_SPLIT", 0)
    table, y = synthetic(21_000, 7, "logistic")
    table, y = table[np.argsort(y)], np.sort(y)
    # The sample sees this column in one class alone.
    table[:, 0] = np.isin(np.arange(len(y)), [0, 1, 2, 3, len(y) - 1500])
    model = jl.fit(table[:20_000], y[:20_000], loss="logistic")
    assert (
        Reference(table[:20_000], y[:20_000], "logistic").excess(model.coef, model.intercept)
        < 1e-13
    )
    with no_compilation():
        for rows in (19_800, 21_000):
            jl.fit(table[:rows], y[:rows], loss="logistic")


def test_a_tabled_softmax_hessian_equals_the_derivative():
    y, coef = np.eye(5)[np.arange(80) % 5].T, np.sin(np.arange(30.0))
    blocks = Blocks(X[None], y[None], np.ones((1, 1, 80)), np.full((1, 1), 1 / 80), 1)
    with jax.enable_x64(True):
        found = jax.jit(lambda blocks: passes.hessians(Softmax(), blocks, coef, float)[0])(blocks)
        loss = jax.hessian(lambda coef: Softmax().value(y, coef.reshape(5, 6) @ X.T).mean())
        assert_allclose(found[0], jax.jit(loss)(coef), atol=1e-14)
