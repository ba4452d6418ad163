"""Sparse input gives the answers of its dense copy, or is refused by name."""

import pickle
import tracemalloc
from fractions import Fraction

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlin as jl
from jaxlin.engine.fold_data import FoldData
from jaxlin.planning import plan

rng = np.random.default_rng(0)
X = rng.integers(1, 9, (120, 8)) * (rng.random((120, 8)) < [1, 0.9, 0.5, 0.2, 0.1, 0.1, 0.1, 0])
y = X @ rng.normal(size=8) + rng.normal(size=120)
S, WEIGHT = sparse.csr_array(X), rng.integers(0, 4, 120)


def untidy():
    """Each entry in two halves, in reverse order, and a stored zero in each row."""
    values = np.column_stack([X / 2, X / 2])[:, ::-1]
    columns = np.tile(np.arange(8), (120, 2))[:, ::-1]
    return sparse.csr_matrix((values.ravel(), columns.ravel(), 16 * np.arange(121)), X.shape)


FORMS = [S.asformat(name) for name in ("csr", "csc", "coo", "lil", "dok", "bsr")]
FORMS += [S.astype(kind) for kind in (np.uint8, np.float32, float)] + [untidy(), untidy().tocoo()]


@pytest.mark.parametrize("given", FORMS)
def test_any_form_is_least_squares_and_stays_unchanged(given):
    before = {name: pickle.dumps(value) for name, value in vars(given).items()}
    model = jl.fit(given, y)
    design = np.column_stack([X, np.ones(120)])
    assert_allclose(model.predict(given), design @ np.linalg.lstsq(design, y)[0], atol=1e-10)
    assert before == {name: pickle.dumps(vars(given)[name]) for name in before}


@pytest.mark.parametrize("gram", [False, True])
@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_moments_keep_their_digits_beside_a_large_offset(gram, weight):
    shifted = X + np.eye(8)[0] * 1e12
    study = plan(sparse.csr_array(shifted), y, sample_weight=weight)
    data = FoldData(study.problem, study._batches[0], gram)
    found = data.cell_moments.merge(data.batch.train)
    exact = np.vectorize(Fraction)(np.column_stack([shifted, y]))
    counts = np.ones(120, object) if weight is None else weight.astype(object)
    centred = exact - counts @ exact / counts.sum()
    covariance = ((centred.T * counts) @ centred / counts.sum()).astype(float)
    assert_allclose(found.square[0], covariance.diagonal(), rtol=1e-13)
    assert_allclose(found.product[0], covariance[0 if gram else 8 :, :8], atol=1e-13)


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": ["mse", "mae"], "standardize": True, "sample_weight": WEIGHT},
        {"fit_intercept": False, "penalty_factor": np.arange(8), "offset": y / 3},
    ],
)
def test_a_sweep_equals_the_dense_one(options):
    options = options | {"alpha": "auto", "l1_ratio": 1, "tol": 1e-12}
    found, dense = (jl.sweep(data, y, **options) for data in (S, X))
    assert_allclose(found.axes["alpha"], dense.axes["alpha"], rtol=1e-10)
    for name, scores in dense.all_scores.items():
        assert_allclose(found.all_scores[name], scores, rtol=1e-8)
    assert_allclose(found.held_out_predictions(S), dense.held_out_predictions(X), atol=1e-8)


@pytest.mark.parametrize(("train", "held_out"), [(S, S), (S, X), (X, S)])
def test_validation_rows_may_be_stored_either_way(train, held_out):
    result = jl.sweep(train[:90], y[:90], cv=None, validation=(held_out[90:], y[90:]))
    error = jl.fit(X[:90], y[:90]).predict(X[90:]) - y[90:]
    assert_allclose(result.mean_score, np.mean(error**2))


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units(unit):
    assert_allclose(jl.fit(S * unit, y).coef * unit, jl.fit(X, y).coef, atol=1e-10)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_is_named_by_row_and_column(bad):
    spoilt = X.astype(float)
    spoilt[17, 7] = bad
    for call in (lambda data: jl.fit(data, y), jl.fit(X, y).predict):
        with pytest.raises(ValueError, match="X at row 17, column 7"):
            call(sparse.csc_array(spoilt))


LABELS = y > np.median(y)
CALLS = {
    "loo": lambda X: jl.sweep(X, y, alpha=[0.1, 1], cv="loo").scores,
    "alo": lambda X: jl.sweep(X, y, alpha=[0.1, 1], l1_ratio=1, tol=1e-12, cv="alo").scores,
    "descent": lambda X: jl.fit(X, y, solver=jl.GradientDescent(epochs=20)).coef,
    "bootstrap": lambda X: jl.bootstrap(X, y, alpha=0.1, resamples=5).coef,
    "learning_curve": lambda X: jl.learning_curve(X, y, sizes=[50], alpha=0.1).scores,
    "bias_variance": lambda X: jl.bias_variance(X, y, X, y, resamples=5, alpha=0.1).error,
    "cross_validate": lambda X: jl.cross_validate(jl.fit, X, y, scoring="mse").scores,
    "split": lambda X: jl.split(X, y).test[0] @ np.arange(8),
    "summary": lambda X: jl.summary(jl.fit(X[:, :7], y), X[:, :7], y, robust="HC3").std_error,
    "lda": lambda X: jl.lda(X, LABELS).predict_proba(X),
    "qda": lambda X: jl.qda(X, LABELS, shrinkage=0.1).predict_proba(X),
    "standard_scaler": lambda X: jl.standard_scaler(X).scale,
    "min_max_scaler": lambda X: jl.min_max_scaler(X).scale,
    "polynomial model": lambda rows: jl.fit(X[:, :2], y, degree=2).predict(rows[:, :2]),
    "per target": lambda X: (
        jl.sweep(X, np.c_[y, y**2], alpha=[0.1, 1], alpha_per_target=True).best_model().coef
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_other_calls_equal_the_dense_ones(name):
    assert_allclose(CALLS[name](S), CALLS[name](X), rtol=1e-8, atol=1e-12)


REFUSED = {
    "degree=2": lambda: jl.fit(S, y, degree=2),
    "GradientDescent": lambda: jl.fit(S, y, solver=jl.GradientDescent(batch_size=8)),
    "squared loss": lambda: jl.fit(S, LABELS, loss="logistic", solver=jl.GradientDescent()),
    "alo": lambda: jl.sweep(sparse.hstack([S] * 40), y, alpha=1, cv="alo"),
    "polynomial_features": lambda: jl.polynomial_features(S, 2),
    "scaler": lambda: jl.standard_scaler(S)(S),
    "objective": lambda: jl.objective(jl.Params(np.zeros(8), 0.0), S, y),
    "under jit": lambda: jax.jit(lambda alpha: jl.fit(S, y, alpha=alpha))(1.0),
    "traced model": lambda: jax.jit(lambda model: model.predict(S))(jl.fit(X, y)),
    "y is": lambda: jl.fit(X, S[:, :1]),
    "complex": lambda: jl.fit(S * 1j, y),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_is_refused_by_name(name):
    with pytest.raises((TypeError, ValueError), match="sparse") as caught:
        REFUSED[name]()
    assert name in str(caught.value)


def test_a_tall_matrix_is_never_dense():
    tall = sparse.random_array((200_000, 100), density=0.002, format="csr", rng=0)
    target = tall @ np.arange(100.0)
    tracemalloc.start()
    result = jl.sweep(tall, target, alpha=[0, 1], scoring="mae")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 200_000 * 100 / 3
    assert_allclose(result.best_model().coef, np.arange(100), atol=1e-9)


@pytest.mark.parametrize("standardize", [False, True])
def test_an_automatic_step_on_wide_data_needs_no_square_matrix(standardize):
    wide = np.random.default_rng(1).normal(1, 2, size=(20, 20_000))
    tracemalloc.start()
    solver = jl.GradientDescent(epochs=1)
    model = jl.fit(wide, y[:20], standardize=standardize, solver=solver)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 20_000**2 / 20
    columns = (wide - wide.mean(0)) / wide.std(0) if standardize else wide
    curvature = np.linalg.norm(np.c_[columns, np.ones(20)], 2) ** 2 / 20
    step = model.coef * (wide.std(0) if standardize else 1) / (y[:20] @ columns / 20)
    assert_allclose(step * curvature, 1, rtol=0.05)
