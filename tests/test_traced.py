"""`fit` and `sweep` under `jit`, `vmap` and `grad`, against the concrete calls."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl

ROWS, FEATURES = 62, 4
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, FEATURES)) * [1, 3, 0.5, 1] + [0, 2, 0, -1]
SIGNAL = X @ [1, -0.3, 0, 0.02] + rng.normal(size=ROWS)
TARGETS = {
    "squared": SIGNAL,
    "logistic": 1.0 * (SIGNAL > -0.5),
    "softmax": 1.0 * np.digitize(SIGNAL, [-1.3, 0]),
    "poisson": 1.0 * rng.poisson(np.exp(SIGNAL / 3)),
}
WEIGHT, OFFSET = rng.uniform(0.5, 2, ROWS), rng.normal(size=ROWS) / 5
HUBER = jl.Loss(lambda y, z: optax.huber_loss(z, y))


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def same_models(traced, concrete, atol=1e-8):
    assert_allclose(traced.coef, concrete.coef, atol=atol)
    assert_allclose(traced.intercept, concrete.intercept, atol=atol)
    assert_array_equal(traced.status, concrete.status)


@pytest.mark.parametrize(
    ("loss", "y", "options"),
    [
        ("squared", SIGNAL, {"standardize": True}),
        ("squared", np.c_[SIGNAL, X[:, 1] ** 2], {"bounds": (-0.2, 0.6), "fit_intercept": False}),
        ("logistic", TARGETS["logistic"], {"class_weight": "balanced"}),
        ("softmax", TARGETS["softmax"], {"n_classes": 3}),
        ("poisson", TARGETS["poisson"], {}),
        (HUBER, SIGNAL, {}),
    ],
    ids=["squared", "targets", "logistic", "softmax", "poisson", "huber"],
)
def test_derivatives_equal_central_differences(loss, y, options):
    point = {
        "X": X, "alpha": 0.05, "l1_ratio": 0.7, "sample_weight": WEIGHT, "offset": OFFSET,
        "penalty_factor": np.array([0.5, 1, 2, 1]),
    }  # fmt: skip
    if loss not in ("logistic", "softmax"):
        point["y"] = y + 0.5

    def value(point):
        model = jl.fit(**({"y": y} | point), loss=loss, **options)
        return jnp.sin(model.coef).sum() + (model.intercept**2).sum(), model

    gradient, model = jax.jit(jax.grad(value, has_aux=True))(point)
    same_models(model, value(point)[1])
    assert_array_equal(model.coef == 0, value(point)[1].coef == 0)
    for name, at in point.items():
        step = 1e-5 * np.random.default_rng(1).normal(size=np.shape(at))
        ends = [value(point | {name: at + side * step})[0] for side in (1, -1)]
        assert_allclose((gradient[name] * step).sum(), (ends[0] - ends[1]) / 2, 1e-4, 1e-13)


def test_forward_and_second_derivatives_equal_the_ridge_formula():
    centred = X - X.mean(0)

    def formula(alpha):
        gram = centred.T @ centred / ROWS + alpha * jnp.eye(FEATURES)
        return jnp.linalg.solve(gram, centred.T @ SIGNAL / ROWS)

    def second(function):
        return jax.jit(jax.jacfwd(jax.jacrev(function)))(0.3)

    assert_allclose(second(lambda alpha: jl.fit(X, SIGNAL, alpha=alpha).coef), second(formula))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_hard_and_bad_data_in_float32_under_vmap(loss):
    y, dummy = TARGETS[loss], 1.0 * (X[:, 0] > 0.5)
    tables = np.array([X, X * [1e12, 1, 1e-12, 1], np.c_[X[:, 1:3], dummy, 3 - 3 * dummy], X, X])
    tables[3, :, 3], tables[4, 5, 1] = y, np.nan
    tables = tables.astype(np.float32)
    with (
        jax.enable_x64(False),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        models = jax.vmap(lambda X: jl.fit(X, y, loss=loss))(jnp.asarray(tables))
    assert models.coef.dtype == np.float32
    for model, table in zip(models[:3], tables, strict=False):
        expected = jl.fit(table, y, loss=loss)
        assert model.status == jl.Status.CONVERGED
        assert_allclose(model.coef, expected.coef, rtol=2e-4)
    assert models.status[3] == (jl.Status.SEPARABLE if loss == "logistic" else jl.Status.CONVERGED)
    assert models.status[4] == jl.Status.INVALID_INPUT and np.isnan(models.coef[4]).all()


def test_float32_says_what_it_cannot_show():
    years, spoiled = 1985.0 + np.arange(ROWS) % 40, np.r_[[[1e20, 0, 0, 0]], X[1:]]
    tables, weight = (
        np.array([spoiled, years[:, None] ** [1, 2, 3, 0]]),
        1.0 * (np.arange(ROWS) > 0),
    )
    with jax.enable_x64(False):
        models = jax.vmap(lambda X: jl.fit(X, SIGNAL, sample_weight=weight))(tables.astype("f"))
        with pytest.raises(ValueError, match="y has an offset"):
            jax.jit(lambda one: jl.fit(X, SIGNAL + 1e7, penalty_factor=[one, 1, 1, 1]))(1.0)
    assert_allclose(models.coef[0], jl.fit(X[1:], SIGNAL[1:]).coef, atol=1e-5)
    assert_array_equal(models.status, [jl.Status.CONVERGED, jl.Status.STALLED])


def test_a_list_may_hold_a_tracer():
    shapes = jax.eval_shape(lambda one: jl.fit(X, SIGNAL, penalty_factor=[one, 1, 1, 1]), 1.0)
    assert shapes.coef.shape == (FEATURES,)


def test_the_derivative_on_dependent_columns_is_that_of_the_shortest_solution():
    table = np.c_[X, 2 * X[:, 0] - X[:, 1]]
    jacobian = jax.jit(jax.jacrev(lambda y: jl.fit(table, y).coef))(SIGNAL)
    assert_allclose(jacobian, np.linalg.pinv(table - table.mean(0), 1e-10), atol=1e-10)


def test_a_sweep_passes_through_jit_and_a_bad_alpha_spoils_only_its_lanes():
    options = {
        "loss": "one_vs_all", "n_classes": 3, "l1_ratio": [0, 1], "degree": [1, 2], "cv": 3,
        "scoring": ["log_loss", "roc_auc", "f1"], "keep_train_scores": True, "tol": 1e-12,
    }  # fmt: skip
    y, alphas = TARGETS["softmax"], np.array([0.01, 1.0, 0.1])

    @jax.jit
    def run(X, y, alpha):
        result = jl.sweep(X, y, alpha=alpha, **options)
        return result, result.best_params(one_se=True)

    (traced, chosen), concrete = run(X, y, alphas), jl.sweep(X, y, alpha=alphas, **options)
    same_models(traced.models, concrete.models, 1e-5)
    for name, scores in concrete.all_scores.items():
        assert_allclose(traced.all_scores[name], scores, atol=1e-5)
    assert_allclose(traced.train_scores, concrete.train_scores, atol=1e-5)
    assert chosen == traced.best_params(one_se=True) == concrete.best_params(one_se=True)
    assert_array_equal(traced.held_out_predictions(X), concrete.held_out_predictions(X))

    spoiled = run(X, y, alphas * [1, -1, 1])[0]
    assert (spoiled.status[:, :, 1] == jl.Status.INVALID_INPUT).all()
    assert_allclose(spoiled.scores[:, :, ::2], traced.scores[:, :, ::2], atol=1e-7)
    assert (run(X, y + 1, alphas)[0].status == jl.Status.INVALID_INPUT).all()


def test_an_automatic_grid_and_a_pooled_metric():
    options = {"alpha": "auto", "l1_ratio": 1, "cv": "loo", "scoring": "r2"}
    traced = jax.jit(lambda y: jl.sweep(X[:12], y, **options))(SIGNAL[:12])
    concrete = jl.sweep(X[:12], SIGNAL[:12], **options, tol=1e-12)
    assert_allclose(traced.axes["alpha"], concrete.axes["alpha"])
    assert_allclose(traced.mean_score, concrete.mean_score, atol=1e-6)


def test_the_hypergradient_of_a_cross_validated_score():
    def score(factor):
        options = {"alpha": [0.1], "l1_ratio": 0.5, "penalty_factor": factor, "tol": 1e-12}
        return jl.sweep(X, SIGNAL, sample_weight=WEIGHT, **options).mean_score[0]

    ones, steps = np.ones(FEATURES), 1e-4 * np.eye(FEATURES)
    differences = [(score(ones + step) - score(ones - step)) / 2e-4 for step in steps]
    assert_allclose(jax.grad(score)(ones), differences, atol=1e-6)


@pytest.mark.parametrize(
    ("solver", "options"),
    [
        ({"epochs": 60, "record": "epoch"}, {"tol": 1e-3, "l1_ratio": 0.5, "standardize": True}),
        (
            {"eta": [0.02, 50], "batch_size": 41, "epochs": 9, "patience": 2, "record": "step"},
            {"validation": (X[:9] + 1, SIGNAL[:9]), "sample_weight": WEIGHT},
        ),
        ({"batch_size": [8, None], "epochs": 3}, {"loss": "logistic", "bounds": (-1, 0.1)}),
    ],
)
def test_descent_takes_the_same_steps(solver, options):
    y = TARGETS[options.get("loss", "squared")]

    def run(X, y):
        descent = jl.GradientDescent(**solver)
        return jl.sweep(X, y, alpha=[0.01, 0.3], cv=3, solver=descent, **options)

    traced, concrete = jax.jit(run)(X, y), run(X, y)
    assert_array_equal(traced.status, concrete.status)
    assert_array_equal(traced.models.n_iter, concrete.models.n_iter)
    assert_allclose(traced.scores, concrete.scores, rtol=1e-7)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-7), traced.history, concrete.history)


def test_descent_is_differentiable_in_eta_and_its_start():
    def value(eta, start):
        solver = jl.GradientDescent(
            eta=eta, epochs=4, batch_size=16, optimizer=optax.adam, init=jl.Params(start, 0.0)
        )
        return (jl.fit(X, SIGNAL, alpha=0.1, solver=solver).coef ** 2).sum()

    start = np.full(FEATURES, 0.1)
    by_eta, by_start = jax.grad(value, (0, 1))(0.05, start)
    assert_allclose(by_eta, (value(0.050001, start) - value(0.049999, start)) / 2e-6, rtol=1e-5)
    difference = value(0.05, start + 1e-6) - value(0.05, start - 1e-6)
    assert_allclose(by_start.sum(), difference / 2e-6, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: jl.fit(X, y, loss="softmax"), "n_classes"),
        (lambda y: jl.fit(X, y[:5]), "5 values for 62 rows"),
        (lambda y: jl.fit(X, y, tol=y[0]), "tol must be concrete"),
        (lambda y: jl.fit(X, y, bounds=(0, y[0])), "bounds must be concrete"),
        (lambda y: jl.sweep(X, y, cv=y), "cv and groups must be concrete"),
        (lambda y: jl.sweep(X, y, cv="alo"), "alo"),
        (lambda y: jl.fit(X, y * 1j), "complex"),
        (lambda y: jl.sweep(X, np.sign(SIGNAL), loss="logistic", validation=(X, y)), "from 0"),
    ],
)
def test_what_cannot_be_traced_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jax.jit(call)(SIGNAL)
