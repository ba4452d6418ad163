"""Poisson, offsets, penalty factors, bounds, a loss of one's own, and many targets."""

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from sklearn.linear_model import RidgeCV

import jaxlin as jl
from benchmarks.reference import worst_excess
from tests.data import ALPHAS, FEATURES, IDS, ROWS, parameters, table

RNG = np.random.default_rng(3)
OFFSET, WEIGHT = RNG.normal(size=ROWS), RNG.uniform(0.2, 2, ROWS)
FACTOR = np.array([0, 1, 3, 0.5, 1])
BOUNDS = np.array([-0.1, 0, -np.inf, 0.05, -1]), np.array([0.1, np.inf, 0, 1, 1])
HUBER = jl.Loss(lambda y, z: optax.huber_loss(z, y))
MEANS = {"squared": lambda z: z, "logistic": special.expit, "poisson": np.exp}


def violation(model, X, y, loss, alpha, l1_ratio, offset, scale=1):
    """The worst breach of the optimality conditions, by plain NumPy."""
    coef = np.atleast_2d(model.coef)
    z = X @ coef.T + model.intercept + offset[:, None]
    if loss == "softmax":
        residual = special.softmax(z, 1) - np.eye(3)[y]
    else:
        residual = MEANS[loss](z) - y[:, None]
    slope = residual.T @ X / len(y) + alpha * (1 - l1_ratio) * FACTOR * scale**2 * coef
    l1 = alpha * l1_ratio * FACTOR * scale
    up = np.where(coef < BOUNDS[1] - 1e-14, slope + np.where(coef < 0, -l1, l1), 0)
    down = np.where(coef > BOUNDS[0] + 1e-14, slope + np.where(coef > 0, l1, -l1), 0)
    assert ((BOUNDS[0] <= coef) & (coef <= BOUNDS[1])).all()
    return max(-up.min(), down.max(), abs(residual.mean(0)).max())


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "softmax"])
def test_factors_bounds_and_offsets_meet_the_optimality_conditions(loss):
    X, y = table(loss)
    options = {"loss": loss, "penalty_factor": FACTOR, "bounds": BOUNDS, "offset": OFFSET}
    result = jl.sweep(
        X, y, alpha=[*ALPHAS[:3], 0], l1_ratio=[0, 0.5, 1], cv=IDS, standardize=True,
        keep_fold_models=True, tol=1e-10, **options,
    )  # fmt: skip
    for (row, column, fold), _ in np.ndenumerate(result.status):
        rows, model = fold != IDS, result.fold_models[row, column, fold]
        point = result.axes["alpha"][column], result.axes["l1_ratio"][row]
        assert violation(model, X[rows], y[rows], loss, *point, OFFSET[rows], X[rows].std(0)) < 1e-5
    best = result.best_params()
    assert (
        violation(result.best_model(), X, y, loss, *list(best.values())[::-1], OFFSET, X.std(0))
        < 1e-9
    )


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_offsets_and_weights_equal_statsmodels(loss):
    X, y = table(loss)
    family = {"squared": "Gaussian", "logistic": "Binomial", "poisson": "Poisson"}[loss]
    family = getattr(sm.families, family)()
    peer = sm.GLM(y, sm.add_constant(X, False), family, OFFSET, var_weights=WEIGHT).fit(tol=1e-13)
    model = jl.fit(X, y, loss=loss, offset=OFFSET, sample_weight=WEIGHT)
    assert_allclose(parameters(model), peer.params, atol=1e-10)
    predict = model.predict_proba if loss == "logistic" else model.predict
    assert_allclose(predict(X, offset=OFFSET).reshape(ROWS, -1)[:, -1], peer.mu, atol=1e-9)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("size", [1, 1e6])
def test_a_poisson_path_reaches_every_optimum(l1_ratio, size):
    X, y = table("poisson")
    options = {"loss": "poisson", "l1_ratio": l1_ratio}
    result = jl.sweep(X, y * size, alpha="auto", cv=IDS, keep_fold_models=True, **options)
    assert worst_excess(result, X, y * size, IDS, every=7, **options) < 1e-6
    assert abs(result.models.coef[0]).max() < (0.01, 1e-300)[l1_ratio]
    assert_allclose(result.models.coef[-1], jl.fit(X, y, loss="poisson").coef, atol=1e-3)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("cv", [IDS, "loo"])
def test_held_out_rows_are_scored_with_their_offset(loss, cv):
    X, y = table(loss)
    result = jl.sweep(X, y, loss=loss, alpha=ALPHAS, offset=OFFSET, cv=cv, scoring="mae")
    predicted, train = result.held_out_predictions(X), np.arange(ROWS) > 0
    train = train if isinstance(cv, str) else IDS[0] != IDS
    refit = jl.fit(X[train], y[train], loss=loss, offset=OFFSET[train], **result.best_params())
    assert_allclose(predicted[0], refit.predict(X[:1], offset=OFFSET[:1]), rtol=1e-3)
    assert_allclose(result.mean_score.min(), abs(predicted - y).mean())


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_the_automatic_grid_starts_with_the_unpenalised_columns_alone(loss):
    X, y = table(loss)
    options = {"loss": loss, "l1_ratio": 1, "penalty_factor": FACTOR, "offset": OFFSET}
    coef = jl.sweep(X, y, alpha="auto", cv=IDS, **options).models.coef
    assert coef[0, 0] and abs(coef[0, 1:]).max() < 1e-6 < abs(coef[1, 1:]).max()


def test_minima_at_infinity_are_reported():
    X, y = table("poisson")
    X[:, 0] = y == 0
    with pytest.warns(jl.ConvergenceWarning, match="count of zero"):
        assert jl.fit(X, y, loss="poisson").status == jl.Status.SEPARABLE
    with pytest.warns(jl.ConvergenceWarning, match="penalise every column"):
        jl.fit(X, y == 0, loss="logistic", alpha=0.1, penalty_factor=FACTOR)
    with pytest.warns(jl.ConvergenceWarning, match="count of zero"):
        assert jl.fit(X, 0 * y, loss="poisson", alpha=1).predict(X).max() < 1e-9


def test_non_negative_least_squares_equals_scipy():
    X, y = table()
    model = jl.fit(X, y, bounds=(0, None), fit_intercept=False)
    assert_allclose(model.coef, optimize.nnls(X, y)[0], atol=1e-12)


@pytest.mark.parametrize("size", [1, 1e4])
def test_huber_zeroes_its_gradient_at_any_scale(size):
    X, y = table()
    y = (y + 50 * (np.arange(ROWS) % 9 == 0)) * size
    residual = np.clip(jl.fit(X, y, loss=HUBER).predict(X) - y, -1, 1)
    assert abs(residual @ sm.add_constant(X)).max() < 1e-6


def test_a_loss_of_ones_own_equals_the_built_in_one(no_compilation):
    X, y = table("poisson")
    options = {"alpha": ALPHAS, "l1_ratio": 0.5, "cv": IDS}

    def own():
        return jl.sweep(X, y, loss=jl.Loss(lambda y, z: jnp.exp(z) - y * z, jnp.exp), **options)

    ours, built_in = own(), jl.sweep(X, y, loss="poisson", scoring="loss", **options)
    assert_allclose(ours.scores, built_in.scores, atol=1e-3)
    assert_allclose(ours.best_model().predict(X), built_in.best_model().predict(X), rtol=1e-8)
    with no_compilation():
        own()


@pytest.mark.parametrize("batch_size", [None, 16])
def test_descent_takes_factors_bounds_and_offsets(batch_size):
    X, y = table("poisson")
    solver = jl.GradientDescent(0.02, 3, batch_size, "cyclic")
    options = {"alpha": 0.2, "l1_ratio": 0.5, "penalty_factor": FACTOR, "bounds": BOUNDS}
    model = jl.fit(X, y, loss="poisson", offset=OFFSET, solver=solver, **options)
    coef, level = np.clip(np.zeros(FEATURES), *BOUNDS), 0
    for start in 3 * [*range(0, ROWS, batch_size or ROWS)]:
        rows = slice(start, start + (batch_size or ROWS))
        residual = np.exp(X[rows] @ coef + level + OFFSET[rows]) - y[rows]
        coef = coef - 0.02 * (residual @ X[rows] / len(residual) + 0.1 * FACTOR * coef)
        coef = np.clip(np.sign(coef) * np.maximum(abs(coef) - 0.002 * FACTOR, 0), *BOUNDS)
        level -= 0.02 * residual.mean()
    assert_allclose(parameters(model), [*coef, level], atol=1e-13)


def targets():
    X, y = table()
    return X, np.column_stack([y, 100 + RNG.normal(size=ROWS), X[:, 0] * 3 + y / 10])


@pytest.mark.parametrize(
    "options",
    [
        {"sample_weight": WEIGHT, "standardize": True, "penalty_factor": FACTOR},
        {"fit_intercept": False, "offset": OFFSET},
        {"l1_ratio": 1},
        {"cv": "loo"},
        {"solver": jl.GradientDescent(0.05, 5, 16)},
    ],
)
def test_many_targets_equal_one_at_a_time(options):
    X, Y = targets()
    options = {"alpha": ALPHAS, "cv": IDS} | options
    for scoring in ("mse", ["mae", "r2"]):
        result = jl.sweep(X, Y, scoring=scoring, **options)
        each = [jl.sweep(X, y, scoring=scoring, **options) for y in Y.T]
        for name, scores in result.all_mean_scores.items():
            assert_allclose(scores, np.mean([one.all_mean_scores[name] for one in each], 0), 1e-7)
    assert_allclose(result.models.predict(X).T, [one.models.predict(X).T for one in each], 1e-7)


@pytest.mark.parametrize("cv", [IDS, "loo"])
def test_each_target_may_choose_its_alpha(cv):
    X, Y = targets()
    alphas = np.array([30, 0.3, 0.01, 1e-4])
    result = jl.sweep(X, Y, alpha=alphas, cv=cv, alpha_per_target=True)
    for index, y in enumerate(Y.T):
        one = jl.sweep(X, y, alpha=alphas, cv=cv)
        for one_se in (False, True):
            assert result.best_params(one_se)["alpha"][index] == one.best_params(one_se)["alpha"]
            assert_allclose(result.best_model(one_se).coef[index], one.best_model(one_se).coef)
        assert_allclose(result.held_out_predictions(X)[:, index], one.held_out_predictions(X))
    if isinstance(cv, str):
        peer = RidgeCV(alphas * (ROWS - 1), alpha_per_target=True).fit(X, Y)
        assert_allclose(result.best_params()["alpha"] * (ROWS - 1), peer.alpha_)


def test_each_targets_score_counts_weights_and_offsets():
    X, Y = targets()
    options = {"alpha": ALPHAS, "cv": IDS, "sample_weight": WEIGHT, "offset": OFFSET}
    scores = jl.sweep(X, Y, alpha_per_target=True, **options).target_scores
    assert_allclose(scores.T, [jl.sweep(X, y, **options).mean_score for y in Y.T])


def test_factors_and_bounds_may_name_their_columns():
    X, y = table()
    frame = pd.DataFrame(X, columns=list("abcde"))
    factor = pd.Series(FACTOR, list("abcde"))[::-1]
    named = jl.fit(frame, y, alpha=1, penalty_factor=factor, bounds=({"b": 0.5}, None))
    lower = np.where(np.arange(5) == 1, 0.5, -np.inf)
    assert_array_equal(
        named.coef, jl.fit(X, y, alpha=1, penalty_factor=FACTOR, bounds=(lower, np.inf)).coef
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factor": [1, 2]}, "5 coefficients"),
        ({"penalty_factor": -FACTOR}, "not negative"),
        ({"bounds": (1, 0)}, "lower must not exceed"),
        ({"bounds": (np.nan, 1)}, "missing value"),
        ({"offset": OFFSET[1:]}, "offset has 89 values"),
        ({"loss": "poisson"}, "is negative"),
        ({"loss": lambda y, z: z}, "jl.Loss"),
        ({"loss": jl.Loss(lambda y, z: np.exp(z))}, "jax.numpy"),
        ({"offset": OFFSET, "cv": None, "validation": table()}, "need an offset"),
        ({"alpha_per_target": True}, "several columns"),
    ],
)
def test_mistakes_are_named(options, message):
    X, y = table()
    with pytest.raises((ValueError, TypeError), match=message):
        jl.sweep(X, y - 2, **options)
