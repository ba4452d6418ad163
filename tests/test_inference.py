from dataclasses import replace

import numpy as np
import optax
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import jaxlin as jl
from jaxlin import distributions, inference
from tests.data import FEATURES, ROWS, table

WEIGHT, OFFSET = np.random.default_rng(1).uniform([[0.2], [-0.5]], [[3], [0.5]], (2, ROWS))
FAMILIES = {"logistic": sm.families.Binomial(), "poisson": sm.families.Poisson()}


def summarize(X, y, robust=False, level=0.95, **options):
    data = {name: options.get(name) for name in ("sample_weight", "offset")}
    return jl.summary(jl.fit(X, y, **options), X, y, robust=robust, level=level, **data)


def assert_equals(ours, theirs, level=0.95):
    expected = theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues
    expected = np.column_stack([*expected, theirs.conf_int(1 - level)])
    assert_allclose(ours.to_frame(), expected, rtol=1e-6)


@pytest.mark.parametrize("robust", [False, "HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_least_squares_equals_statsmodels(robust, fit_intercept, monkeypatch):
    monkeypatch.setattr(inference, "PIECE_VALUES", 1)
    X, y = table()
    options = {"sample_weight": WEIGHT, "offset": OFFSET, "fit_intercept": fit_intercept}
    theirs = sm.WLS(y - OFFSET, sm.add_constant(X) if fit_intercept else X, WEIGHT)
    theirs = theirs.fit(cov_type=robust or "nonrobust", use_t=True)
    assert_equals(summarize(X, y, robust, 0.9, **options), theirs, 0.9)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("loss", FAMILIES)
def test_a_glm_equals_statsmodels(loss, robust):
    X, y = table(loss)
    data = {"sample_weight": WEIGHT, "offset": OFFSET} if loss == "poisson" else {}
    theirs = sm.GLM(
        y, sm.add_constant(X), FAMILIES[loss], data.get("offset"),
        var_weights=data.get("sample_weight"),
    ).fit(cov_type="HC0" if robust else "nonrobust", tol=1e-13)  # fmt: skip
    assert_equals(summarize(X, y, robust, loss=loss, **data), theirs)


@pytest.mark.parametrize("robust", [False, "HC0"])
def test_softmax_equals_statsmodels(robust):
    X, y = table("softmax")
    found = summarize(X, np.array(list("abc"))[y], robust, loss="softmax")
    theirs = sm.MNLogit(y, sm.add_constant(X)).fit(cov_type=robust or "nonrobust", tol=1e-13)
    expected = [values.T.ravel() for values in (theirs.params, theirs.bse, theirs.pvalues)]
    assert_allclose([found.estimate, found.std_error, found.p_value], expected, rtol=1e-6)
    assert found.names[5:7] == ("b: x4", "c: intercept") and "against 'a'" in repr(found)


def test_polynomial_terms_are_named_and_columns_matched():
    X, y = table()
    X = pd.DataFrame(X[:, :2], columns=["a", "<b>"])
    found = jl.summary(jl.fit(X, y, degree=2), X[["<b>", "a"]], y)
    assert_equals(found, sm.OLS(y, sm.add_constant(jl.polynomial_features(X, 2))).fit())
    assert found.names == ("intercept", "a", "<b>", "a^2", "a <b>", "<b>^2")
    assert "t tests on 84 degrees" in repr(found) and "&lt;b&gt;^2" in found._repr_html_()


@pytest.mark.parametrize("robust", [False, "HC3"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_units_and_offsets_of_columns_do_not_matter(loss, robust):
    X, y = table(loss)
    unit, shift = np.array([1e-150, 1e150, 1e-7, 1, 1]), np.array([0, 0, 0, 1e9, -1e6])
    X = X + shift - shift
    plain, odd = (summarize(rows, y, robust, loss=loss) for rows in (X, X * unit + shift))
    assert_allclose(odd.std_error[1:] * unit, plain.std_error[1:], rtol=1e-6)


def test_rows_without_weight_do_not_count():
    X, y = table()
    X[:9] = 1e30
    found = summarize(X, y, sample_weight=1e-9 * (np.arange(ROWS) >= 9))
    assert_equals(found, sm.OLS(y[9:], sm.add_constant(X[9:])).fit())


def test_a_custom_loss_gets_the_sandwich():
    X, y = table()
    model = jl.fit(X, y, loss=jl.Loss(lambda y, z: optax.huber_loss(z, y, delta=0.5)))
    A, miss = sm.add_constant(X), model.predict(X) - y
    inside = A[abs(miss) < 0.5]
    influence = A @ np.linalg.inv(inside.T @ inside) * miss.clip(-0.5, 0.5)[:, None]
    found = jl.summary(model, X, y)
    assert_allclose(found.std_error, np.linalg.norm(influence, axis=0))
    assert "HC0 standard errors, z tests" in repr(found)


def test_rounding_is_not_mistaken_for_other_data():
    X, y = table()
    assert summarize(X, X @ np.arange(FEATURES) + 1).std_error.max() < 1e-12
    assert_allclose(summarize(X, y, dtype="float32").std_error, summarize(X, y).std_error, 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0.1}, "penalised"),
        ({"sample_weight": WEIGHT}, "not the unconstrained minimum"),
        ({"offset": OFFSET}, "not the unconstrained minimum"),
        ({"bounds": (0, None)}, "not the unconstrained minimum"),
    ],
)
def test_another_objective_is_refused(options, message):
    X, y = table()
    with pytest.raises(ValueError, match=message):
        jl.summary(jl.fit(X, y, **options), X, y)


def test_other_mistakes_are_refused():
    X, y = table()
    model, labels, classes = jl.fit(X, y), table("logistic")[1], table("softmax")
    dependent = np.c_[X[:, :4], X[:, 0] - X[:, 2]] + 1e6
    for message, call in {
        "not the unconstrained minimum": lambda: jl.summary(model, X[1:], y[1:]),
        "MAX_ITER": lambda: jl.summary(replace(model, status=jl.Status.MAX_ITER), X, y),
        "batch": lambda: jl.summary(jl.sweep(X, y, alpha=[0, 1], cv=None).models, X, y),
        "'x0', 'x2', 'x4' are constant or": lambda: summarize(dependent, y),
        "'x4' are constant or": lambda: summarize(np.c_[X[:, :4], np.full(ROWS, 0.1)], y),
        "leverage": lambda: summarize(np.c_[X[:, :4], np.arange(ROWS) == 3], y, "HC3"),
        "too few": lambda: jl.summary(model, X[:6], y[:6]),
        "several targets": lambda: summarize(X, np.c_[y, -y]),
        "or lda": lambda: jl.summary(jl.lda(*classes), *classes),
        "HC3 is not": lambda: jl.summary(jl.lda(*classes), *classes, robust="HC3"),
        "the classes 1, 2": lambda: jl.summary(jl.lda(X, labels), X, labels + 1),
        "level": lambda: jl.summary(model, X, y, level=95),
        "Unknown robust": lambda: jl.summary(model, X, y, robust="HC4"),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("df", [1, 2, 7, 84, 999, 1001, 10**7, np.inf])
def test_the_t_distribution_equals_scipys(df):
    t = np.array([0, 1e-3, 0.5, 1, 1.7, 1.75, 3, 10, 30, np.inf])
    assert_allclose([distributions.tail(one, df) for one in t], 2 * stats.t.sf(t, df), rtol=1e-8)
    for level in (0.01, 0.5, 0.95, 0.999999):
        expected = stats.t.isf((1 - level) / 2, df)
        assert_allclose(distributions.critical_value(level, df), expected, rtol=1e-8)
