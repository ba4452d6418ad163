from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, linear_model, metrics, model_selection
from sklearn.utils import compute_sample_weight

import jaxlin as jl
from tests.data import ALPHAS, IDS, LOSSES, ROWS, parameters, table

GROUPS = np.arange(ROWS) // 6
PRECISE = {"tol": 1e-12}


def test_degree_is_an_axis_padded_with_zeros():
    X, y = table(features=2)
    y = y + X[:, 0] ** 2
    result = jl.sweep(X, y, degree=[3, 1, 2], alpha=ALPHAS, cv=IDS)
    assert list(result.axes) == ["degree", "alpha"] and not result.models.coef[1, :, 2:].any()
    for index, degree in enumerate([3, 1, 2]):
        alone = jl.sweep(jl.polynomial_features(X, degree), y, alpha=ALPHAS, cv=IDS)
        assert_allclose(result.scores[index], alone.scores)
    assert result.best_model().degree == result.best_params()["degree"] == 2
    assert_allclose(result.best_model().predict(X), jl.fit(X, y, **result.best_params()).predict(X))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("reach", [3, 9])
def test_degree_300_on_100_rows_fits(standardize, reach):
    rng = np.random.default_rng(0)
    x = rng.uniform(-reach, reach, 100)
    y = x**2 / 2 + x + rng.normal(size=100)
    errors = [
        jl.metrics.mse(y, jl.fit(x, y, degree=degree, standardize=standardize).predict(x))
        for degree in (2, 300)
    ]
    assert errors[1] < 0.8 * errors[0]


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.TimeSeriesSplit(3),
        model_selection.ShuffleSplit(3, test_size=0.3, train_size=0.6, random_state=0),
        model_selection.GroupKFold(3),
    ],
    ids=type,
)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_splitters_and_pairs_equal_refits(splitter, loss):
    X, y = table(loss)
    groups = GROUPS if isinstance(splitter, model_selection.GroupKFold) else None
    pairs = list(splitter.split(X, y, groups))
    options = {"loss": loss, "standardize": True, **PRECISE}
    result = jl.sweep(
        X, y, alpha=ALPHAS, cv=splitter, groups=groups, keep_train_scores=True, **options
    )
    assert_array_equal(
        jl.sweep(X, y, alpha=ALPHAS, cv=iter(pairs), **options).scores, result.scores
    )
    for fold, (train, test) in enumerate(pairs):
        model = jl.fit(X[train], y[train], alpha=ALPHAS[1], **options)
        for scores, rows in ((result.scores, test), (result.train_scores, train)):
            expected = jl.objective(model, X[rows], y[rows], loss=loss) * (
                2 if loss == "squared" else 1
            )
            assert_allclose(scores[1, fold], expected, rtol=1e-5)


@pytest.mark.parametrize("cv", [4, "loo"])
def test_groups_stay_whole(cv):
    X, y = table()
    held_out = jl.sweep(
        X, y, alpha=1e30, cv=cv, groups=[f"g{group}" for group in GROUPS]
    ).held_out_predictions(X)
    assert len(np.unique(held_out)) == (15 if cv == "loo" else 4)
    assert not np.ptp(held_out.reshape(-1, 6), axis=1).any()


def test_a_hold_out_set_is_the_one_fold():
    X, y = table()
    result = jl.sweep(X[:60], y[:60], alpha=ALPHAS, cv=None, validation=(X[60:], y[60:]))
    expected = [
        jl.metrics.mse(y[60:], jl.fit(X[:60], y[:60], alpha=alpha).predict(X[60:]))
        for alpha in ALPHAS
    ]
    assert_allclose(result.scores, np.c_[expected])
    assert_allclose(result.held_out_predictions(X[60:]), result.best_model().predict(X[60:]))


def left_out(X, y, method="predict", weight=None, **options):
    def refit(row):
        kept = np.arange(len(y)) != row
        model = jl.fit(
            X[kept], y[kept], sample_weight=None if weight is None else weight[kept], **options
        )
        return getattr(model, method)(X[[row]])[0]

    return np.array([refit(row) for row in range(len(y))])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit_intercept": False},
        {"standardize": True},
        {"l1_ratio": 0.5},
        {"weight": np.arange(1.0, 31)},
        {"degree": 3},
    ],
    ids=lambda options: "-".join(options) or "ridge",
)
def test_leave_one_out_equals_real_refits(options):
    X, y = table(rows=30)
    X[:, 0] = np.arange(30) == 4  # a leverage of one
    alphas, weight = [0.3, 0], options.get("weight")
    shared = {name: value for name, value in options.items() if name != "weight"}
    result = jl.sweep(
        X,
        y,
        alpha=alphas,
        cv="loo",
        scoring=["mse", "r2"],
        sample_weight=weight,
        **shared,
        **PRECISE,
    )
    expected = np.array([left_out(X, y, alpha=alpha, **options) for alpha in alphas])
    assert_allclose(result.scores, (expected - y) ** 2, rtol=1e-5, atol=1e-9)
    assert_allclose(result.held_out_predictions(X), expected[result.mean_score.argmin()], atol=1e-6)
    assert_allclose(
        result.all_mean_scores["r2"],
        [metrics.r2_score(y, z, sample_weight=weight) for z in expected],
        rtol=1e-5,
    )


def test_a_metric_that_a_fold_cannot_define_is_pooled():
    X, y = table("logistic", rows=30)
    result = jl.sweep(
        X, y, loss="logistic", alpha=[1, 0.05], cv="loo", scoring=["roc_auc", "f1"], **PRECISE
    )
    z = left_out(X, y, "decision_function", loss="logistic", alpha=0.05)
    assert np.isnan(result.scores).all()
    assert_allclose(result.mean_score[1], metrics.roc_auc_score(y, z))
    assert_allclose(result.all_mean_scores["f1"][1], metrics.f1_score(y, z > 0))


@pytest.mark.parametrize(
    ("load", "loss", "l1_ratio", "alphas", "closeness"),
    [
        (datasets.load_diabetes, "squared", 1, [5, 1, 0.1], 0.01),
        (datasets.load_breast_cancer, "logistic", 0, [0.1, 0.03, 0.01], 0.01),
        (datasets.load_breast_cancer, "logistic", 1, [0.1, 0.03, 0.01], 0.1),
        (datasets.load_iris, "softmax", 0, [0.1, 0.03, 0.01], 0.01),
        (datasets.load_iris, "one_vs_all", 0, [0.1, 0.03, 0.01], 0.01),
    ],
)
def test_alo_is_near_real_refits_on_real_data(load, loss, l1_ratio, alphas, closeness):
    X, y = load(return_X_y=True)
    X = jl.standard_scaler(X)(X)
    exact, approximate = (
        jl.sweep(X, y, loss=loss, alpha=alphas, l1_ratio=l1_ratio, cv=cv) for cv in ("loo", "alo")
    )
    assert approximate.scores.shape == exact.scores.shape
    assert_allclose(approximate.mean_score, exact.mean_score, rtol=closeness)


def test_alo_is_exact_for_ridge():
    X, y = table()
    assert_allclose(
        *(jl.sweep(X, y, alpha=ALPHAS, cv=cv).scores for cv in ("loo", "alo")), rtol=1e-7
    )


@pytest.mark.parametrize("loss", ["logistic", "softmax", "one_vs_all"])
def test_class_scores_equal_scikit_learns(loss):
    X, codes = table("logistic" if loss == "logistic" else "softmax")
    y, weight = np.array(["x", "y", "z"])[codes], np.arange(ROWS) % 4

    def brier(y, proba, weight):
        return jnp.average(((proba - jnp.eye(proba.shape[1])[y]) ** 2).sum(1), weights=weight)

    scoring = [
        "accuracy",
        "f1",
        jl.metrics.roc_auc,
        "log_loss",
        brier,
        partial(jl.metrics.recall, average="weighted"),
    ]
    result = jl.sweep(
        X,
        y,
        loss=loss,
        alpha=ALPHAS,
        cv=IDS,
        scoring=scoring,
        sample_weight=weight,
        keep_fold_models=True,
    )
    assert result.best_params()["alpha"] == ALPHAS[result.mean_score.argmax()]
    model, rows = result.fold_models[2, 1], IDS == 1
    truth, labels, proba, options = (
        y[rows],
        model.predict(X[rows]),
        model.predict_proba(X[rows]),
        {"sample_weight": weight[rows]},
    )
    binary = loss == "logistic"
    expected = {
        "accuracy": metrics.accuracy_score(truth, labels, **options),
        "f1": metrics.f1_score(
            truth, labels, **({"pos_label": "y"} if binary else {"average": "macro"}), **options
        ),
        "roc_auc": metrics.roc_auc_score(
            truth, proba[:, 1] if binary else proba, multi_class="ovr", **options
        ),
        "log_loss": metrics.log_loss(truth, proba, **options),
        "brier": metrics.brier_score_loss(truth, proba, scale_by_half=False, **options),
        "recall": metrics.recall_score(truth, labels, average="weighted", **options),
    }
    assert {name: scores[2, 1] for name, scores in result.all_scores.items()} == pytest.approx(
        expected
    )
    best = result.fold_models[result.mean_score.argmax(), 1]
    assert_allclose(
        result.held_out_predictions(X, "predict_proba")[rows], best.predict_proba(X[rows])
    )


def test_to_frame_has_a_row_per_point():
    X, y = table()
    result = jl.sweep(
        X,
        y,
        alpha=[0, 1],
        solver=jl.GradientDescent([0.1, 9]),
        scoring=["r2", "mae"],
        keep_train_scores=True,
    )
    frame = result.to_frame()
    assert list(frame) == [
        "alpha",
        "eta",
        "mean_score",
        "score_se",
        "mean_mae",
        "mean_train_score",
        "status",
    ]
    assert list(frame.eta) == [0.1, 9] * 2 and list(frame.status) == ["COMPLETED", "DIVERGED"] * 2
    assert_array_equal(frame.mean_score, result.mean_score.ravel())


@pytest.mark.parametrize("solver", [None, jl.GradientDescent(0.1, 5, 16)])
def test_one_vs_all_is_a_logistic_model_per_class(solver):
    X, y = table("softmax")
    options = {"alpha": 0.02, "l1_ratio": 0.5, "solver": solver}
    model = jl.fit(X, y, loss="one_vs_all", **options)
    each = [jl.fit(X, y == code, loss="logistic", **options) for code in range(3)]
    assert_allclose(model.coef, [one.coef for one in each], atol=1e-9)
    proba = np.column_stack([one.predict_proba(X)[:, 1] for one in each])
    assert_allclose(model.predict_proba(X), proba / proba.sum(1, keepdims=True), atol=1e-9)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0.5}])
@pytest.mark.parametrize("solver", [None, jl.GradientDescent("auto", 5, 16)])
def test_class_weights_come_from_each_training_set(class_weight, solver):
    X, y = table("softmax")
    options = {
        "loss": "softmax",
        "alpha": 0.05,
        "standardize": True,
        "solver": solver,
        **({} if solver else PRECISE),
    }
    result = jl.sweep(X, y, class_weight=class_weight, cv=IDS, keep_fold_models=True, **options)
    rows = IDS != 0
    model = jl.fit(
        X[rows], y[rows], sample_weight=compute_sample_weight(class_weight, y[rows]), **options
    )
    assert_allclose(parameters(result.fold_models[0]), parameters(model), atol=1e-5)
    assert_allclose(
        result.scores[0], metrics.log_loss(y[~rows], model.predict_proba(X[~rows])), rtol=1e-5
    )


def test_a_learning_curve_equals_scikit_learns(no_compilation):
    X, y = table()
    cv, sizes = model_selection.KFold(3), [1, 2, 4, 9, 60]
    curve = jl.learning_curve(X, y, sizes=sizes, cv=cv)
    _, train, test = model_selection.learning_curve(
        linear_model.LinearRegression(),
        X,
        y,
        train_sizes=sizes,
        cv=cv,
        scoring="neg_mean_squared_error",
    )
    assert_allclose(curve.train_scores, -train, atol=1e-12)
    assert_allclose(curve.scores, -test)
    with no_compilation():
        assert list(jl.learning_curve(X, y, sizes=[0.05, 0.1, 0.3, 0.5, 1.0], cv=3).sizes) == [
            3,
            6,
            18,
            30,
            60,
        ]


def test_a_learning_curve_mixes_sorted_classes():
    X, y = datasets.load_iris(return_X_y=True)
    curve = jl.learning_curve(
        X, y, sizes=[20, 100], cv=3, loss="softmax", alpha=0.01, scoring="accuracy"
    )
    assert (curve.scores > 0.8).all()


def test_bias_and_variance_follow_their_theory():
    rng = np.random.default_rng(0)
    x, grid = rng.uniform(-1, 1, 200), np.linspace(-1, 1, 201)
    found = jl.bias_variance(
        x,
        3 * x**2 + rng.normal(size=200) / 2,
        grid,
        3 * grid**2,
        noise=0.25,
        degree=[1, 2, 4],
        resamples=90,
    )
    assert_allclose(found.error, found.bias_squared + found.variance + 0.25)
    assert_allclose(found.bias_squared, [0.8, 0, 0], atol=0.05)  # the variance of 3 x^2 is 0.8
    assert_allclose(found.variance[1:], 0.25 * np.array([3, 5]) / 200, rtol=0.35)


@pytest.mark.parametrize("loss", LOSSES)
def test_cross_validate_uses_the_folds_of_sweep(loss):
    X, y = table(loss)
    scoring = ["mae", "r2"] if loss == "squared" else ["log_loss", "f1"]
    found = jl.cross_validate(
        partial(jl.fit, loss=loss, alpha=0.1), X, y, cv=3, seed=5, scoring=scoring
    )
    swept = jl.sweep(X, y, loss=loss, alpha=0.1, cv=3, seed=5, scoring=scoring, **PRECISE)
    for name in scoring:
        assert_allclose(found.all_scores[name], swept.all_scores[name], rtol=1e-5)
    assert_allclose(
        (found.mean_score, found.score_se), (swept.mean_score, swept.score_se), rtol=1e-4
    )


def test_cross_validate_nests_a_sweep_and_takes_other_libraries():
    X, y = table()
    nested = jl.cross_validate(partial(jl.sweep, alpha=ALPHAS, cv=3), X, y, cv=IDS, scoring="mse")
    assert_allclose(
        nested.scores[1],
        jl.metrics.mse(y[IDS == 1], nested.models[1].best_model().predict(X[IDS == 1])),
    )
    peer = jl.cross_validate(
        lambda X, y: linear_model.LinearRegression().fit(X, y), X, y, cv="loo", scoring="r2"
    )
    assert_allclose(peer.mean_score, jl.sweep(X, y, cv="loo", scoring="r2").mean_score)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": [([0, 1, 2], [2, 3])]}, "rows 2 are in both"),
        ({"cv": [([0, 1], [90])]}, "from 0 to 89"),
        ({"cv": [([], [1])]}, "empty"),
        ({"cv": iter([])}, "no folds"),
        ({"cv": "lol"}, "Did you mean 'loo'"),
        ({"cv": 20, "groups": GROUPS}, "only 15 groups"),
        ({"cv": IDS, "groups": GROUPS}, "same group"),
        ({"cv": "alo", "keep_fold_models": True}, "no fold models"),
        ({"scoring": "accuracy"}, "does not suit"),
        ({"scoring": lambda y, prediction: 0.0}, "sample_weight"),
        ({"class_weight": "balanced"}, "classifier"),
    ],
)
def test_bad_folds_and_scores_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jl.sweep(*table(), **options)
