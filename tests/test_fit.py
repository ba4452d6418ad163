import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.preprocessing import PolynomialFeatures

import jaxlin as jl
from benchmarks.reference import Reference
from tests.data import ALPHAS, LOSSES, ROWS, parameters, table


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (0.1, 0), (0.1, 0.5), (0.2, 1)])
def test_squared_loss_equals_scikit_learn(alpha, l1_ratio, fit_intercept):
    X, y = table()
    weight = np.random.default_rng(1).random(ROWS)
    if l1_ratio:
        peer = linear_model.ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**5)
    else:
        peer = linear_model.Ridge(alpha * weight.sum())
    peer.set_params(fit_intercept=fit_intercept).fit(X, y, weight)
    model = jl.fit(
        X, y, alpha=alpha, l1_ratio=l1_ratio, fit_intercept=fit_intercept, sample_weight=weight
    )
    assert model.status == jl.Status.CONVERGED
    assert_allclose(model.coef, peer.coef_, rtol=1e-9)
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-9)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
@pytest.mark.parametrize("alpha", [0, 0.02])
def test_classifiers_equal_scikit_learn(loss, alpha):
    X, y = table(loss)
    C = 1 / (alpha * ROWS) if alpha else np.inf
    peer = linear_model.LogisticRegression(C=C, solver="newton-cg", tol=1e-13).fit(X, y)
    if loss == "softmax":  # its unpenalised solution is free to drift from a zero sum
        peer.coef_ -= peer.coef_.mean(0)
        peer.intercept_ -= peer.intercept_.mean()
    model = jl.fit(X, y, loss=loss, alpha=alpha)
    assert_allclose(model.coef, peer.coef_.squeeze(), atol=1e-7)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-7)
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-6)
    assert_array_equal(model.predict(X), peer.predict(X))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_l1_solutions_meet_the_optimality_conditions(loss, fit_intercept):
    X, y = table(loss)
    alpha = 0.2 if loss == "squared" else 0.05
    model = jl.fit(X, y, loss=loss, alpha=alpha, l1_ratio=1, fit_intercept=fit_intercept)
    slope = jl.gradient(model, X, y, loss=loss)
    zero = model.coef == 0
    assert zero.any() and not zero.all()
    assert_allclose(slope.coef[~zero], -alpha * np.sign(model.coef[~zero]), atol=1e-9)
    assert (abs(slope.coef[zero]) <= alpha).all()
    assert_allclose(slope.intercept if fit_intercept else model.intercept, 0, atol=1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_standardize_penalises_unit_variance_columns(loss):
    X, y = table(loss)
    X = X * [1e-4, 1, 1e5, 3, 0.1] + [0, 50, -1e6, 0, 1]
    Z = (X - X.mean(0)) / X.std(0)
    options = {"loss": loss, "alpha": 0.05, "l1_ratio": 0.5}
    model, scaled = jl.fit(X, y, standardize=True, **options), jl.fit(Z, y, **options)
    assert_allclose(model.coef * X.std(0), scaled.coef, atol=1e-8)
    # Softmax scores may differ by a constant: intercepts sum to zero in each model's units.
    method = "predict" if loss == "squared" else "predict_proba"
    assert_allclose(getattr(model, method)(X), getattr(scaled, method)(Z), atol=1e-8)


def test_degree_uses_scikit_learns_columns():
    X, y = table(features=3)
    expanded = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    model, peer = jl.fit(X, y, degree=3), linear_model.LinearRegression().fit(expanded, y)
    assert_allclose(model.coef, peer.coef_, atol=1e-9)
    assert_allclose(model.predict(X), peer.predict(expanded), atol=1e-9)
    assert_allclose(jax.jit(jl.Model.predict)(model, X), peer.predict(expanded), atol=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
def test_running_out_of_iterations_is_reported(loss):
    X, y = table(loss)
    X[:, 1:] = X[:, :1] + 0.1 * X[:, 1:]
    with pytest.warns(jl.ConvergenceWarning, match="MAX_ITER.*max_iter") as caught:
        model = jl.fit(X, y, loss=loss, alpha=0.003, l1_ratio=1, max_iter=1)
    assert model.status == jl.Status.MAX_ITER and caught[0].filename == __file__
    assert model.gap >= Reference(X, y, loss).excess(model.coef, model.intercept, 0.003, 1) > 1e-6


@pytest.mark.parametrize("loss", LOSSES)
def test_objective_and_gradient(loss):
    X, y = table(loss)
    rng = np.random.default_rng(2)
    shape = (3, 5) if loss == "softmax" else (5,)
    params = jl.Params(rng.normal(size=shape) * [1, 0, 1, 1, 1], rng.normal(size=shape[:-1]))
    weight = rng.random(ROWS)
    options = {"loss": loss, "alpha": 0.3, "l1_ratio": 0.4, "sample_weight": weight}
    z = X @ params.coef.T + params.intercept
    losses = {
        "squared": lambda: (z - y) ** 2 / 2,
        "logistic": lambda: np.logaddexp(0, z) - y * z,
        "softmax": lambda: np.logaddexp.reduce(z, axis=1) - z[np.arange(ROWS), y],
    }[loss]()
    penalty = 0.3 * (0.4 * abs(params.coef).sum() + 0.3 * (params.coef**2).sum())
    assert_allclose(
        jl.objective(params, X, y, **options),
        np.average(losses, weights=weight) + penalty,
        rtol=1e-13,
    )
    for point in (params, jax.tree.map(np.zeros_like, params)):
        with jax.enable_x64(True):
            automatic = parameters(
                jax.jit(jax.grad(lambda p: jl.objective(p, X, y, **options)))(point)
            )
        assert_allclose(parameters(jl.gradient(point, X, y, **options)), automatic, atol=1e-13)


def test_a_model_is_an_immutable_pytree():
    X, y = table("softmax")
    labels = np.array(["pear", "apple", "fig"])[y]
    model = jl.fit(X, labels, loss="softmax", alpha=0.1)
    assert_allclose(jax.jit(jl.Model.predict_proba)(model, X), model.predict_proba(X), atol=1e-5)
    assert_array_equal(model.classes[jax.jit(jl.Model.predict)(model, X)], model.predict(X))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert "apple" in repr(model) and "CONVERGED" in repr(model)
    with pytest.raises(AttributeError):
        model.coef = 0


@pytest.mark.parametrize("loss", LOSSES)
def test_batched_models_index_and_predict(loss):
    X, y = table(loss)
    models = jl.sweep(X, y, loss=loss, l1_ratio=[0, 1], alpha=ALPHAS, cv=3).models
    assert models.shape == (2, 4) and models[..., 1].shape == (2,) and len(list(models)) == 2
    assert_allclose(models.decision_function(X)[1, 2], models[1, 2].decision_function(X))
    assert models.predict(X).shape == (2, 4, ROWS)
    mapped = jax.vmap(lambda model: model.decision_function(jnp.asarray(X)))(models[0])
    assert_allclose(mapped, models[0].decision_function(X), atol=1e-4)
    with pytest.raises(IndexError):
        models[0, 0, 0]


def test_threshold_moves_the_decision():
    X, y = table("logistic")
    model = jl.fit(X, np.where(y, "yes", "no"), loss="logistic")
    assert_array_equal(model.predict(X, threshold=0.8) == "yes", model.predict_proba(X)[:, 1] > 0.8)
