"""Ordinary inputs that linear-model libraries have been reported to get wrong."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from threadpoolctl import threadpool_info

import jaxlin as jl
from benchmarks.accuracy import PROBLEMS, digits, exact_solution
from benchmarks.reference import Reference
from jaxlin import Status
from tests.data import ALPHAS, IDS, LOSSES, ROWS, parameters, table

each_loss = pytest.mark.parametrize("loss", LOSSES)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["fit", "sweep"])
def solve(request):
    def by_sweep(X, y, alpha=0.0, **options):
        return jl.sweep(
            X, y, alpha=[alpha + 1, alpha, alpha + 2, alpha + 3], cv=None, **options
        ).models[1]

    return jl.fit if request.param == "fit" else by_sweep


def test_a_small_feature_survives_the_rank_decision(solve, rng):
    X = (rng.normal(size=(20000, 2)) * [1000, 1]).astype(np.float32)
    assert_allclose(solve(X, X @ [0.001, 2]).coef, [0.001, 2], rtol=1e-12)


def test_a_large_offset(solve):
    assert_allclose(solve(1.7e9 + np.arange(50), 4 + 0.25 * np.arange(50)).coef, [0.25], rtol=1e-13)


def test_float32_sums_do_not_drift(solve, rng):
    X = rng.integers(5000, 5010, (200_000, 2)).astype(np.float32)
    assert_allclose(parameters(solve(X, 2 * X[:, 0] - X[:, 1] + 7)), [2, -1, 7], rtol=1e-9)


@each_loss
@pytest.mark.parametrize("alpha", [0, 1e-14])
def test_collinear_columns_share_their_slope(solve, loss, alpha):
    X, y = table(loss, features=4)
    X[:, 3] *= 1e-5
    alone, both = (
        solve(X, y, loss=loss),
        solve(np.column_stack([X, X[:, 0] + 273.15]), y, loss=loss, alpha=alpha),
    )
    assert_allclose(
        both.coef,
        alone.coef[..., [0, 1, 2, 3, 0]] * [0.5, 1, 1, 1, 0.5],
        rtol=1e-7 if not alpha else 1e-2,
    )


def test_with_more_columns_than_rows_the_fit_is_the_limit_of_ridge(solve, rng):
    X, y = rng.normal(size=(6, 15)) * np.geomspace(0.01, 100, 15), rng.normal(size=6)
    assert_allclose(
        solve(X, y).coef, np.linalg.pinv(X - X.mean(0), rcond=1e-12) @ (y - y.mean()), rtol=1e-7
    )


@each_loss
@pytest.mark.parametrize("solver", [None, jl.GradientDescent(0.1, 20)])
def test_a_constant_column_with_weights_gets_exactly_zero(loss, solver, rng):
    X, y = table(loss, features=4)
    options = {
        "loss": loss,
        "sample_weight": rng.random(ROWS),
        "standardize": True,
        "solver": solver,
    }
    model = jl.fit(np.column_stack([X, np.full(ROWS, 0.7)]), y, **options)
    assert not model.coef[..., 4].any()
    assert_allclose(model.coef[..., :4], jl.fit(X, y, **options).coef, atol=1e-9)


@each_loss
@pytest.mark.parametrize("unit", [1e-13, 1e-200, 1e200])
def test_extreme_units_are_only_units(solve, loss, unit):
    X, y = table(loss)
    units = np.array([unit, 1, 1, 1, 1])
    assert_allclose(
        solve(X * units, y, loss=loss).coef * units, solve(X, y, loss=loss).coef, rtol=1e-7
    )


@each_loss
def test_a_column_that_is_zero_in_a_training_fold_gets_zero_there(loss):
    X, y = table(loss)
    X[:, 0] = IDS == 1
    models = jl.sweep(
        X, y, loss=loss, alpha=[1, 0.1, 0.01, 0], cv=IDS, keep_fold_models=True
    ).fold_models
    assert not models[:, 1].coef[..., 0].any() and models[:, 0].coef[..., 0].all()


@pytest.mark.parametrize("level", [2.5, 0.1, 0.0])
def test_a_constant_target(level):
    result = jl.sweep(table()[0], np.full(ROWS, level), alpha="auto", l1_ratio=1)
    assert np.isfinite(result.axes["alpha"]).all() and (result.status == Status.CONVERGED).all()
    assert not result.models.coef.any() and (result.models.intercept == level).all()
    assert result.best_model().intercept == level


@each_loss
def test_the_ends_of_the_grid(loss):
    X, y = table(loss)
    result = jl.sweep(X, y, loss=loss, l1_ratio=[0, 0.5, 1], alpha=[0, 0.3, 0, 1], cv=IDS)
    assert (result.status == Status.CONVERGED).all()
    for model in result.models[:, 0]:
        assert_allclose(parameters(model), parameters(jl.fit(X, y, loss=loss)), atol=1e-4)


@each_loss
def test_integer_weights_reach_the_grid_the_scores_and_the_choice(loss, rng):
    X, y = table(loss)
    counts, options = (
        rng.integers(0, 4, ROWS),
        {"loss": loss, "alpha": "auto", "l1_ratio": 0.5, "standardize": True, "tol": 1e-10},
    )
    weighted = jl.sweep(X, y, cv=IDS, sample_weight=counts, **options)
    repeated = jl.sweep(X.repeat(counts, 0), y.repeat(counts), cv=IDS.repeat(counts), **options)
    assert_allclose(weighted.axes["alpha"], repeated.axes["alpha"])
    assert_allclose(weighted.scores, repeated.scores, rtol=1e-4)
    assert_allclose(parameters(weighted.best_model()), parameters(repeated.best_model()), atol=1e-8)


@each_loss
@pytest.mark.parametrize("solver", [None, jl.GradientDescent(0.1, 20)])
@pytest.mark.filterwarnings("ignore::jaxlin.ConvergenceWarning")
def test_a_held_out_outlier_does_not_reach_its_folds_model(loss, solver):
    X, y = table(loss)
    options = {
        "loss": loss,
        "alpha": ALPHAS,
        "standardize": True,
        "cv": IDS,
        "keep_fold_models": True,
        "solver": solver,
    }
    options |= {} if solver else {"tol": 1e-12}
    before = jl.sweep(X, y, **options).fold_models[:, IDS[0]]
    X[0, 2] = 1e9
    assert_allclose(
        parameters(jl.sweep(X, y, **options).fold_models[:, IDS[0]]), parameters(before), atol=1e-5
    )


@pytest.mark.parametrize("loss", ["softmax", "one_vs_all"])
def test_a_class_absent_from_a_training_fold(loss):
    X, codes = table("logistic")
    y = np.array(["a", "c"])[codes]
    y[0] = "b"
    with pytest.warns(jl.ConvergenceWarning, match="class 'b'"):
        result = jl.sweep(X, y, loss=loss, alpha=ALPHAS, cv=IDS, keep_fold_models=True)
    proba = result.fold_models[1, IDS[0]].predict_proba(X)
    assert (
        np.isfinite(result.scores).all() and proba.shape == (ROWS, 3) and proba[:, 1].max() < 1e-5
    )


@pytest.mark.parametrize("loss", ["logistic", "softmax", "one_vs_all"])
@pytest.mark.parametrize(
    "x", [[-3, -2, -1, 1, 2, 3], [-3, -2, 0, 0, 2, 3]], ids=["whole", "partial"]
)
def test_separable_classes(solve, loss, x):
    y = np.arange(6) > 2
    with pytest.warns(jl.ConvergenceWarning, match="SEPARABLE.*alpha"):
        model = solve(x, y, loss=loss)
    assert model.status == Status.SEPARABLE and np.isfinite(parameters(model)).all()
    assert_array_equal(model.predict(x)[np.nonzero(x)], y[np.nonzero(x)])


@pytest.mark.filterwarnings("ignore::jaxlin.ConvergenceWarning")
@pytest.mark.parametrize("classes", [2, 3])
def test_separability_agrees_with_a_linear_program(classes, rng):
    verdicts = []
    for _ in range(60):
        X = rng.standard_t(3, (24, 3))
        X[:, 2] = X[:, 2] > 0.8
        y = np.r_[
            :classes,
            (X @ rng.normal(size=(3, classes)) * 2 + rng.gumbel(size=(24, classes))).argmax(1)[
                classes:
            ],
        ]
        design, one_hot = np.column_stack([X, np.ones(24)]), np.eye(classes)
        margins = ((one_hot[y][:, None] - one_hot)[..., None] * design[:, None, None]).reshape(
            -1, classes * 4
        )
        verdicts.append(
            -linprog(-margins.sum(0), -margins, 0 * margins[:, 0], bounds=(-1, 1)).fun > 1e-7
        )
        status = jl.fit(X, y, loss="logistic" if classes == 2 else "softmax").status
        assert status == (Status.SEPARABLE if verdicts[-1] else Status.CONVERGED)
    assert 5 < sum(verdicts) < 55


def test_each_fold_of_a_sweep_gets_its_own_verdict_on_separation():
    X, y = table("logistic")
    # One positive row in each of folds 0 and 1 has the feature, and one negative row in fold 1.
    X[:, 0] = 0
    for fold, label in ((0, 1), (1, 1), (1, 0)):
        X[np.flatnonzero((fold == IDS) & (y == label))[0], 0] = 1
    X[:, 1] = np.where(IDS == 1, X[:, 1], (2 * y - 1) * abs(X[:, 1]) * (np.arange(ROWS) % 2))
    for columns in ([0, 2, 3, 4], [1, 2, 3, 4]):
        with pytest.warns(jl.ConvergenceWarning, match="SEPARABLE in 1 of 4"):
            result = jl.sweep(X[:, columns], y, loss="logistic", cv=IDS)
        assert_array_equal(result.status == Status.SEPARABLE, [False, True, False])
    separated = np.column_stack([(2 * y - 1) * (np.arange(ROWS) % 7 == 0), X[:, 2:]])
    with pytest.warns(jl.ConvergenceWarning, match="SEPARABLE in 4 of 4"):
        jl.sweep(separated, y, loss="logistic", cv=IDS)


def test_logistic_regression_far_from_the_origin(solve):
    model = solve(2e6 + np.repeat([0, 10], 4), [1, 0, 0, 0, 1, 1, 1, 0], loss="logistic")
    assert_allclose(model.coef, [np.log(9) / 10], rtol=1e-10)


def test_logistic_regression_on_ill_conditioned_powers(solve, rng):
    x = rng.uniform(5, 9, 400)
    y = np.sin(3 * x) + rng.logistic(size=400) > 0
    orthogonal = np.polynomial.legendre.legvander((x - 7) / 2, 9)[:, 1:]
    expected = jl.fit(orthogonal, y, loss="logistic").decision_function(orthogonal)
    assert_allclose(
        solve(x, y, loss="logistic", degree=9).decision_function(x), expected, atol=1e-4
    )


def test_a_square_problem_with_a_column_vector_target(rng):
    X, y = rng.normal(size=(4, 4)), rng.normal(size=4)
    assert_array_equal(
        *(jl.sweep(X, target, alpha=ALPHAS, cv=2).scores for target in (y, y[:, None]))
    )


def test_descent_that_blows_up_names_a_stable_step():
    x = np.linspace(500, 3000, 40)
    with pytest.warns(
        jl.ConvergenceWarning, match=r"eta=\S+ is stable.*standardize=True"
    ) as caught:
        assert jl.fit(x, 2 * x, solver=jl.GradientDescent(0.1)).status == Status.DIVERGED
    eta = float(str(caught[0].message).split("eta=")[1].split()[0])
    assert_allclose(jl.fit(x, 2 * x, solver=jl.GradientDescent(eta)).coef, [2], rtol=1e-5)


def test_lasso_on_polynomial_features(solve):
    random = np.random.RandomState(42)
    X = 3 * random.rand(20, 1)
    y = 1 + 0.5 * X + random.randn(20, 1) / 1.5
    model = (
        jl.fit
        if solve is jl.fit
        else lambda *data, **options: jl.sweep(*data, cv=None, **options).models
    )(X, y, degree=10, standardize=True, alpha=1e-7, l1_ratio=1)
    size = abs(model.coef) @ jl.polynomial_features(X, 10).std(0)
    assert jl.metrics.mse(y, model.predict(X)) / 2 + 1e-7 * size == pytest.approx(0.10187, abs=1e-5)


@pytest.mark.parametrize("name", PROBLEMS)
def test_least_squares_keeps_the_digits_that_the_conditioning_allows(solve, name):
    X, y = PROBLEMS[name]()
    condition = np.linalg.cond((X - X.mean(0)) / X.std(0))
    assert digits(parameters(solve(X, y)), exact_solution(X, y)) > 12.5 - np.log10(condition)


def test_a_tolerance_past_the_arithmetic_is_stalled_not_converged():
    X, y = table("logistic")
    with pytest.warns(jl.ConvergenceWarning, match="STALLED"):
        model = jl.fit(X, y, loss="logistic", alpha=0.1, tol=1e-60)
    assert Reference(X, y, "logistic").excess(model.coef, model.intercept, 0.1) < 1e-15


def test_calls_from_several_threads():
    def run(job):
        loss = LOSSES[job % 3]
        return jl.sweep(
            *table(loss, seed=job), loss=loss, alpha=ALPHAS, l1_ratio=job % 2, cv=IDS
        ).scores

    expected = list(map(run, range(12)))
    threads = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(6) as pool:
        for scores, alone in zip(pool.map(run, range(12)), expected, strict=True):
            assert_array_equal(scores, alone)
    assert [library["num_threads"] for library in threadpool_info()] == threads


def test_a_result_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"[\d,.]+ GiB"):
        jl.sweep(*table(), alpha=np.ones(10**4), solver=jl.GradientDescent(np.ones(10**4)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_many_lanes_and_many_folds_stay_under_two_gigabytes():
    program = """
import numpy as np, jaxlin as jl
X = np.random.default_rng(0).normal(size=(20000, 20))
y = X.sum(1) + np.sin(np.arange(20000))
jl.sweep(X, y, alpha=np.geomspace(1, 1e-3, 20000), l1_ratio=1, scoring="mse")
jl.sweep(X, y, alpha="auto", cv="loo")
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert (
        int(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)
        < 2e6
    )
