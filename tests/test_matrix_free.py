"""The matrix-free solver, by factorisations and by conjugate gradients, against plain NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, special

import jaxlin as jl
from benchmarks.reference import Reference, worst_excess
from jaxlin.engine import exact, newton_cg, operator
from jaxlin.engine.matrix_free import MatrixFree
from tests.data import ALPHAS, IDS, parameters, table

LOSSES = ["squared", "logistic", "softmax", "poisson"]


@pytest.fixture(autouse=True)
def always_matrix_free(monkeypatch):
    monkeypatch.setattr(exact, "solver_for", MatrixFree)


@pytest.fixture(params=["matrix", "products"])
def route(request, monkeypatch):
    if request.param == "products":
        monkeypatch.setattr(newton_cg, "MOST_ORDER", 0)


def thinned(loss, **shape):
    X, y = table(loss, **shape)
    return X * (abs(X) > 0.8), y


def gradient(model, X, y, loss, offset=0.0, weight=None):
    """Of the mean loss: (outputs, features) and (outputs,)."""
    z = X @ np.atleast_2d(model.coef).T + model.intercept + np.reshape(offset, (-1, 1))
    mean = {
        "squared": z,
        "poisson": np.exp(z.clip(max=50)),
        "softmax": special.softmax(z, 1),
    }.get(loss, special.expit(z))
    y = np.eye(z.shape[1])[y] if loss in ("softmax", "one_vs_all") else y.reshape(z.shape)
    weight = np.ones(len(y)) if weight is None else weight
    residual = (mean - y).T * weight / weight.sum()
    return residual @ X, residual.sum(1)


def violation(model, slope, l1, ridge, lower=-np.inf, upper=np.inf):
    """The length of a proximal gradient step, which is zero only at the minimum."""
    moved = model.coef - slope[0] - ridge * model.coef
    moved = (np.sign(moved) * (abs(moved) - l1).clip(0)).clip(lower, upper)
    return max(abs(moved - model.coef).max(), abs(slope[1]).max())


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_lane_reaches_its_minimum(route, loss, l1_ratio):
    X, y = thinned(loss)
    X = np.c_[X * [1e-6, 1, 1e6, 1, 1] + [0, 1e7, 0, 0, 0], 0 * y, 0 * y + 0.3, IDS == 1]
    weight = np.arange(len(y)) % 4
    options = {"loss": loss, "l1_ratio": l1_ratio, "standardize": l1_ratio == 0.5}
    result = jl.sweep(
        sparse.csr_array(X), y, alpha=ALPHAS, cv=IDS, sample_weight=weight, keep_fold_models=True,
        **options,
    )  # fmt: skip
    assert worst_excess(result, X, y, IDS, weight=weight, **options) < 1e-6
    assert not result.models.coef[..., 5:7].any()


@pytest.mark.parametrize("kind", [sparse.csr_array, np.asarray, np.float32])
@pytest.mark.parametrize("loss", [*LOSSES, "one_vs_all", "targets"])
def test_factors_bounds_and_offsets_to_full_precision(route, loss, kind):
    X, y = thinned({"one_vs_all": "softmax", "targets": "squared"}.get(loss, loss))
    X = X.astype(np.float32).astype(float)
    y, loss = (np.c_[y, np.cos(y)], "squared") if loss == "targets" else (y, loss)
    offset = None if loss in ("softmax", "one_vs_all") or y.ndim == 2 else np.sin(np.arange(len(y)))
    factor, bounds = np.array([0, 1, 2, 1, 30]), ([-9, 0.2, -np.inf, -0.05, -1], [9, 3, 0, 0.05, 1])
    for l1_ratio, limits in [(0, None), (0.7, None), (1, bounds), (0, bounds)]:
        model = jl.fit(
            kind(X), y, loss=loss, alpha=0.02, l1_ratio=l1_ratio, penalty_factor=factor,
            bounds=limits, offset=offset,
        )  # fmt: skip
        slope = gradient(model, X, y, loss, 0.0 if offset is None else offset)
        weights = 0.02 * l1_ratio * factor, 0.02 * (1 - l1_ratio) * factor
        assert violation(model, slope, *weights, *(limits or ())) < 1e-11
        assert not (l1_ratio and model.coef[..., -1].any())


@pytest.mark.parametrize("kind", [sparse.csr_array, np.ascontiguousarray, np.asfortranarray])
def test_products_in_bands_and_on_uncopied_columns(monkeypatch, kind):
    monkeypatch.setattr(operator, "LEAST_SHARED_VALUES", 0)
    monkeypatch.setattr(operator, "BUDGET_BYTES", 0)
    X, y = thinned("logistic", features=12)
    options = {"loss": "logistic", "l1_ratio": 1}
    result = jl.sweep(kind(X), y, alpha=[0.05, 0.02], cv=IDS, keep_fold_models=True, **options)
    assert worst_excess(result, X, y, IDS, **options) < 1e-6


def test_class_weights_without_an_intercept(route):
    X, y = thinned("logistic")
    model = jl.fit(
        sparse.csr_array(X), y, loss="logistic", alpha=0.01, l1_ratio=1, fit_intercept=False,
        class_weight={0: 1, 1: 5},
    )  # fmt: skip
    reference = Reference(X, y, "logistic", 1.0 + 4 * y, fit_intercept=False)
    assert model.intercept == 0
    assert reference.excess(model.coef, 0, 0.01, 1) < 1e-13


def test_a_loss_that_starts_flat(route):
    X, y = thinned("squared")
    y = 300 * y
    huber = jl.Loss(huber_loss)
    model = jl.fit(sparse.csr_array(X), y, loss=huber, alpha=1e-4)
    residual = (X @ model.coef + model.intercept - y).clip(-1, 1) / len(y)
    assert violation(model, (residual @ X, residual.sum()), 0, 1e-4) < 1e-10


def huber_loss(y, z):
    return jnp.where(abs(z - y) < 1, (z - y) ** 2 / 2, abs(z - y) - 0.5)


@pytest.mark.parametrize("features", [5, 150])
def test_dependent_columns_give_the_limit_of_ridge(route, features):
    X, y = thinned("squared", features=features)
    X = np.c_[X, 10 * X[:, 0], X[:, 1] - X[:, 2]]
    model = jl.fit(sparse.csr_array(X), y)
    expected = np.linalg.lstsq(X - X.mean(0), y - y.mean(), rcond=1e-10)[0]
    np.testing.assert_allclose(model.coef, expected, atol=1e-9)


def test_unpenalised_softmax_sums_to_zero(route):
    X, y = thinned("softmax")
    X = np.c_[X, 2 * X[:, 0]]
    model = jl.fit(sparse.csr_array(X), y, loss="softmax")
    assert violation(model, gradient(model, X, y, "softmax"), 0, 0) < 1e-11
    assert abs(np.c_[model.coef, model.intercept].sum(0)).max() < 1e-12
    np.testing.assert_allclose(model.coef[:, -1], 2 * model.coef[:, 0], atol=1e-9)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_nearly_dependent_columns(loss, l1_ratio):
    x, y = table(loss, features=1)
    X = (x + 5) ** np.arange(1, 8)
    options = {"loss": loss, "l1_ratio": l1_ratio, "standardize": True}
    alphas = np.geomspace(0.1, 1e-9, 5)
    result = jl.sweep(
        sparse.csr_array(X), y, alpha=alphas, cv=IDS, keep_fold_models=True, **options
    )
    assert worst_excess(result, X, y, IDS, **options) < 1e-6


@pytest.mark.parametrize("loss", ["logistic", "softmax", "poisson"])
def test_separation_is_reported(route, loss):
    X, y = thinned(loss)
    rare = (y == 0) & (np.cumsum(y == 0) < 3)
    free = {"alpha": 0.1, "l1_ratio": 0.5, "penalty_factor": [1] * 5 + [0]}
    for column, options in [(rare, {}), (y == 0, {}), (rare, free)]:
        with pytest.warns(jl.ConvergenceWarning, match="SEPARABLE"):
            model = jl.fit(sparse.csr_array(np.c_[X, column]), y, loss=loss, **options)
        assert np.isfinite(parameters(model)).all()
    assert jl.fit(sparse.csr_array(X), y, loss=loss).status == jl.Status.CONVERGED


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_wide_classes_are_separated(route, loss):
    X, y = thinned(loss, rows=30, features=60)
    with pytest.warns(jl.ConvergenceWarning, match="SEPARABLE"):
        model = jl.fit(sparse.csr_array(X), y, loss=loss)
    assert (model.predict(X) == y).all()


def test_the_gap_bounds_an_unfinished_lane(route):
    X, y = thinned("logistic")
    for l1_ratio in (0, 1):
        with pytest.warns(jl.ConvergenceWarning, match="MAX_ITER"):
            model = jl.fit(X, y, loss="logistic", alpha=1e-3, l1_ratio=l1_ratio, max_iter=1)
        excess = Reference(X, y, "logistic").excess(model.coef, model.intercept, 1e-3, l1_ratio)
        assert 1e-6 < excess <= model.gap


@pytest.mark.parametrize(("alpha", "l1_ratio"), [(1e-4, 0), (3e-4, 0.5), (3e-4, 1)])
@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
def test_large_in_both_dimensions(loss, alpha, l1_ratio):
    rng = np.random.default_rng(0)
    places = rng.integers(2000, size=60_000), (6000 * rng.random(60_000) ** 2).astype(int)
    X = sparse.csr_array((rng.exponential(size=60_000), places), shape=(2000, 6000))
    z = X @ rng.normal(size=(6000, 3)) / 4 + rng.gumbel(size=(2000, 3))
    y = {"squared": z[:, 0] / 8, "logistic": 1 * (z[:, 0] > z[:, 1])}.get(loss, z.argmax(1))
    model = jl.fit(X, y, loss=loss, alpha=alpha, l1_ratio=l1_ratio)
    slope = gradient(model, X, y, loss)
    assert violation(model, slope, alpha * l1_ratio, alpha * (1 - l1_ratio)) < 1e-12
