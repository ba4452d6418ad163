"""Many more features than rows."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from benchmarks.datasets import fold_ids, synthetic
from benchmarks.reference import Reference, worst_excess
from jaxlin.engine import wide

ROWS, FEATURES = 48, 700
IDS, WEIGHT = fold_ids(ROWS, 3), np.arange(ROWS) % 4 * 1.0
X, Y = synthetic(ROWS, FEATURES)
TARGETS = {
    "squared": Y,
    "logistic": 1 * (Y > 0),
    "softmax": np.digitize(Y, np.quantile(Y, [0.25, 0.5, 0.75])),
    "poisson": np.round(np.exp(Y / 3)),
}
# Twins, a constant, odd units and a large offset.
AWKWARD = np.c_[X[:, :-101], X[:, :100], np.ones(ROWS)] * np.geomspace(1e-3, 1e3, FEATURES) + 1e6


@pytest.fixture
def reductions_alone(monkeypatch):
    monkeypatch.setattr(wide, "MatrixFree", None)


@pytest.mark.parametrize("loss", TARGETS)
@pytest.mark.parametrize(
    ("table", "options"),
    [
        (X, {"l1_ratio": 1}),
        (AWKWARD, {"l1_ratio": 1, "standardize": True}),
        (X.astype(np.float32), {"l1_ratio": 0.9, "fit_intercept": False}),
    ],
)
def test_an_l1_path_reaches_every_optimum(loss, table, options, reductions_alone):
    y = TARGETS[loss]
    options = options | {"loss": loss}
    result = jl.sweep(
        table, y, alpha="auto", cv=IDS, sample_weight=WEIGHT, keep_fold_models=True, **options
    )
    assert (result.status == jl.Status.CONVERGED).all() and not result.models.coef[0].any()
    assert worst_excess(result, table, y, IDS, weight=WEIGHT, every=49, **options) < 1e-7
    if loss == "squared":
        error = (result.fold_models[:, 0].predict(table[IDS == 0]) - y[IDS == 0]) ** 2
        assert_allclose(result.scores[:, 0], np.average(error, 1, WEIGHT[IDS == 0]), rtol=1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
def test_one_fit_far_down_a_path_meets_the_conditions(loss, reductions_alone):
    y, factor, offset = TARGETS[loss], np.r_[0, np.linspace(0.5, 2, FEATURES - 1)], 0 * Y + 3
    model = jl.fit(X, y, loss=loss, alpha=1e-4, l1_ratio=1, penalty_factor=factor, offset=offset)
    slope = jl.gradient(model, X, y, loss=loss, offset=offset)
    limit = np.broadcast_to(1e-4 * factor, model.coef.shape)
    assert (abs(slope.coef) <= limit + 1e-11).all()
    used = model.coef != 0
    assert_allclose(slope.coef[used], -(limit * np.sign(model.coef))[used], atol=1e-11)
    assert_allclose(slope.intercept, 0, atol=1e-11)


@pytest.mark.parametrize("unit", [1, np.r_[1e9, np.ones(FEATURES - 1)]], ids=["even", "one huge"])
def test_ridge_and_its_limit_meet_their_formula(unit, reductions_alone):
    table, both = X * unit, np.c_[Y, X[:, 5] ** 2]
    result = jl.sweep(table, both, alpha=[0, 0.5], cv=None)
    assert_allclose(result.models[0].predict(table), both, atol=1e-9)
    factor = np.r_[np.max(unit) == 1, np.ones(FEATURES - 1)]
    centred = X - X.mean(0)
    for model, alpha in zip(result.models, [1e-7, 0.5], strict=True):
        gram = centred.T @ centred / ROWS + alpha * np.diag(factor)
        expected = np.linalg.solve(gram, centred.T @ both / ROWS).T
        assert_allclose(model.coef * unit, expected, atol=1e-7)


@pytest.mark.parametrize("loss", ["logistic", "one_vs_all"])
def test_smooth_classifiers_have_no_gradient_left(loss, reductions_alone):
    y, factor = TARGETS["logistic"], np.r_[0, np.ones(FEATURES - 1)]
    options = {"loss": loss, "alpha": 0.1, "sample_weight": WEIGHT, "penalty_factor": factor}
    slope = jl.gradient(jl.fit(X, y, **options), X, y, **options)
    assert max(abs(part).max() for part in slope) < 1e-10
    with pytest.warns(jl.ConvergenceWarning, match="SEPARABLE"):
        assert_array_equal(jl.fit(X, y, loss=loss).predict(X), y)


def test_outputs_have_working_sets_of_their_own(reductions_alone):
    y, options = TARGETS["softmax"], {"alpha": 0.03, "l1_ratio": 1}
    together = jl.sweep(X, y, loss="one_vs_all", **options).best_model()
    assert_allclose(together.coef[2], jl.fit(X, y == 2, loss="logistic", **options).coef, atol=1e-8)


def test_leaving_one_out_by_formula_equals_refits():
    alphas = [0.1, 10]
    refits = jl.sweep(X, Y, alpha=alphas, cv=np.arange(ROWS))
    assert_allclose(jl.sweep(X, Y, alpha=alphas, cv="loo").scores, refits.scores, rtol=1e-6)
    with pytest.raises(ValueError, match="needs an L1 penalty"):
        jl.sweep(X, Y, alpha=alphas, cv="alo")


def test_what_no_working_set_holds_is_solved_without_matrices():
    model = jl.fit(X, Y, alpha=0.1, l1_ratio=1e-3)
    assert np.count_nonzero(model.coef) > 640
    assert Reference(X, Y).excess(model.coef, model.intercept, 0.1, 1e-3) < 1e-12
    bounded = jl.fit(X, Y, alpha=0.1, l1_ratio=1, bounds=(0, np.inf))
    assert bounded.coef.min() == 0 and jl.gradient(bounded, X, Y).coef.min() > -0.1 - 1e-9


def test_no_square_matrix_is_formed():
    table = np.tile(X, 100) + np.random.default_rng(0).normal(size=(ROWS, 100 * FEATURES))
    tracemalloc.start()
    jl.sweep(table, Y, alpha=[1, 0.5], l1_ratio=[0, 1], cv=IDS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * table.nbytes + 100e6


@pytest.mark.parametrize(("features", "l1_ratio"), [(60, 0), (FEATURES, 0), (300, 1)])
def test_unpenalised_columns_that_nearly_cancel_lose_nothing(features, l1_ratio):
    plain, factor = X[:, :features], 1.0 * (np.arange(features) > 2)
    near, twins = plain.copy(), plain.copy()
    near[:, 1], twins[:, 1] = X[:, 0] + 1e-9 * X[:, 1], X[:, 0]
    options = {"alpha": 0.1, "l1_ratio": l1_ratio, "penalty_factor": factor}
    expected = jl.fit(plain, Y, **options).predict(plain)
    assert_allclose(jl.fit(near, Y, **options).predict(near), expected, atol=1e-4)
    assert_allclose(jl.sweep(near, Y, **options, cv=None).models.predict(near), expected, atol=1e-3)
    assert_allclose(*jl.fit(twins, Y, **options).coef[:2])
