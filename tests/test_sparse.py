"""Sparse input gives the answers of its dense copy, or is refused by name."""

import pickle
from fractions import Fraction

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
