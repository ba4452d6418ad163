import gc
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, metrics
from sklearn.preprocessing import PolynomialFeatures

import jaxlin as jl
from benchmarks.reference import worst_excess
from tests.data import ALPHAS, IDS, LOSSES, ROWS, parameters, table


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_every_lane_is_at_its_optimum_and_scored_on_its_fold(
    loss, l1_ratio, standardize, fit_intercept
):
    X, y = table(loss)
    X = X * [0.01, 1, 100, 1, 1]
    weight = np.random.default_rng(3).integers(0, 4, ROWS) * 1.0
    options = {
        "loss": loss,
        "l1_ratio": l1_ratio,
        "standardize": standardize,
        "fit_intercept": fit_intercept,
    }
    result = jl.sweep(
        X,
        y,
        alpha=[0.01, 0.3, 0, 0.001],
        cv=IDS,
        sample_weight=weight,
        keep_fold_models=True,
        **options,
    )
    assert (result.status == jl.Status.CONVERGED).all() and (result.gap <= 1e-6).all()
    assert worst_excess(result, X, y, IDS, weight=weight, **options) <= 1e-6
    for index, fold in np.ndindex(result.scores.shape):
        model, rows = result.fold_models[index, fold], fold == IDS
        if loss == "squared":
            score = metrics.mean_squared_error(
                y[rows], model.predict(X[rows]), sample_weight=weight[rows]
            )
        else:
            score = metrics.log_loss(
                y[rows],
                model.predict_proba(X[rows]),
                sample_weight=weight[rows],
                labels=model.classes,
            )
        assert_allclose(result.scores[index, fold], score, rtol=1e-8)


@pytest.mark.parametrize(
    ("load", "loss", "degree"),
    [
        (lambda **options: datasets.load_diabetes(scaled=False, **options), "squared", 2),
        (datasets.load_breast_cancer, "logistic", 1),
        (datasets.load_wine, "softmax", 1),
    ],
)
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("standardize", [False, True])
def test_automatic_paths_converge_on_real_unscaled_data(load, loss, degree, l1_ratio, standardize):
    X, y = load(return_X_y=True)
    ids = np.arange(len(y)) % 3
    options = {"loss": loss, "l1_ratio": l1_ratio, "standardize": standardize}
    result = jl.sweep(X, y, alpha="auto", degree=degree, cv=ids, keep_fold_models=True, **options)
    assert (result.status == jl.Status.CONVERGED).all()
    expanded = PolynomialFeatures(degree, include_bias=False).fit_transform(X)
    assert worst_excess(result, expanded, y, ids, every=11, **options) <= 1e-6


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_automatic_alphas_span_empty_to_unpenalised_in_any_units(l1_ratio):
    X, y = table()
    X, y = X * [1e-5, 1, 1e6, 1, 1], y * 1e4
    result = jl.sweep(X, y, alpha="auto", l1_ratio=l1_ratio, cv=None)
    alphas, fits = result.axes["alpha"], result.models.predict(X)
    assert len(alphas) == 100 and alphas[1] < alphas[0] and result.scores is None
    assert_allclose(alphas[1:] / alphas[:-1], alphas[1] / alphas[0])
    assert fits[0].std() < 0.01 * y.std()
    assert not l1_ratio or (not result.models.coef[0].any() and result.models.coef[1].any())
    assert_allclose(fits[-1], jl.fit(X, y).predict(X), atol=0.01 * y.std())


def test_wide_data_stops_at_a_hundredth():
    X, y = table(rows=20, features=70)
    ids = np.arange(20) % 2
    result = jl.sweep(X, y, alpha="auto", l1_ratio=1, cv=ids, keep_fold_models=True)
    assert_allclose(result.axes["alpha"][-1], result.axes["alpha"][0] / 100)
    assert worst_excess(result, X, y, ids, l1_ratio=1, every=7) <= 1e-6


@pytest.mark.parametrize("loss", LOSSES)
def test_summaries_and_choices(loss):
    X, y = table(loss, seed=4)
    alphas, ratios = np.array([0.003, 0.3, 0.03, 0.1]), [1.0, 0.2]
    result = jl.sweep(X, y, loss=loss, alpha=alphas, l1_ratio=ratios, cv=IDS)
    assert list(result.axes) == ["l1_ratio", "alpha"] and result.scores.shape == (2, 4, 3)
    sizes = np.bincount(IDS)
    mean = np.average(result.scores, axis=-1, weights=sizes)
    error = np.sqrt(np.average((result.scores - mean[..., None]) ** 2, axis=-1, weights=sizes) / 2)
    assert_allclose(result.mean_score, mean)
    assert_allclose(result.score_se, error)
    i, j = np.unravel_index(mean.argmin(), mean.shape)
    assert result.best_params() == {"l1_ratio": ratios[i], "alpha": alphas[j]}
    simplest = alphas[mean[i] <= mean[i, j] + error[i, j]].max()
    assert result.best_params(one_se=True) == {"l1_ratio": ratios[i], "alpha": simplest}
    for one_se in (False, True):
        refit = jl.fit(X, y, loss=loss, **result.best_params(one_se))
        assert_allclose(parameters(result.best_model(one_se)), parameters(refit), atol=1e-8)


def test_a_number_of_folds_is_seeded_and_stratified():
    X, y = table("softmax")

    def class_shares(seed):
        empty = jl.sweep(X, y, loss="softmax", alpha=1e9, cv=3, seed=seed, keep_fold_models=True)
        return empty.fold_models.predict_proba(X[:1])[:, 0]

    assert (np.ptp(class_shares(0) * 60, axis=0) < 1.01).all()
    X, y = table()
    assert_array_equal(jl.sweep(X, y, seed=1).scores, jl.sweep(X, y, seed=1).scores)
    assert (jl.sweep(X, y, seed=1).scores != jl.sweep(X, y, seed=2).scores).all()


def test_a_nearly_perfect_fit_is_scored_without_cancellation():
    X, _ = table()
    y = X @ np.arange(1e6, 6e6, 1e6) + 1e-4 * np.random.default_rng(0).normal(size=ROWS)
    result = jl.sweep(X, y, alpha=[1e-6, 1e-9, 0, 1e-3], cv=IDS)
    assert result.best_params() == {"alpha": 0}
    assert 0.5e-8 < result.mean_score[2] < 2e-8


def test_a_sweep_stands_alone_and_prints():
    X, y = table()
    result = jl.sweep(X, y, alpha={"weak": 0.01, "strong": 10}, cv=IDS)
    alive = weakref.ref(X)
    del X
    gc.collect()
    assert alive() is None
    assert pickle.loads(pickle.dumps(result)).best_params() == {"alpha": "weak"}
    assert "best: alpha=weak" in repr(result) and "6 CONVERGED" in repr(result)


def test_choosing_needs_scores():
    with pytest.raises(ValueError, match="cv="):
        jl.sweep(*table(), alpha=ALPHAS, cv=None).best_model()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("descent", [False, True])
def test_new_values_compile_nothing(loss, descent, no_compilation):
    def run(seed, l1_ratio, **options):
        solver = jl.GradientDescent([0.1 / seed, 0.01], epochs=20 + seed) if descent else None
        X, y = table(loss, seed)
        alphas = np.array(ALPHAS) / seed
        jl.sweep(
            X,
            y,
            loss=loss,
            alpha=alphas,
            l1_ratio=l1_ratio,
            cv=3,
            seed=seed,
            solver=solver,
            **options,
        )

    run(1, 1)
    with no_compilation():
        run(2, 0.5, standardize=True, sample_weight=np.arange(ROWS))
        if not descent:
            run(3, 0, tol=1e-8)


def test_the_demonstration_runs(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "jaxlin"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    differences = [
        float(line.split()[-1]) for line in done.stdout.splitlines() if "difference" in line
    ]
    assert len(differences) == 2 and max(differences) < 1e-3 and "diverged" in done.stdout
