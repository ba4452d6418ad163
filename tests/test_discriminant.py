import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal

import jaxlin as jl
from tests.data import ROWS, table


@pytest.mark.parametrize("fit", [jl.lda, jl.qda])
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
@pytest.mark.parametrize("shrinkage", [0, 0.3])
def test_probabilities_follow_bayes_rule(fit, loss, shrinkage):
    X, y = table(loss)
    parts = [X[y == code] for code in np.unique(y)]
    priors = np.arange(1, len(parts) + 1) / sum(range(len(parts) + 1)) if shrinkage else None
    pooled = sum((len(part) - 1) * np.cov(part.T) for part in parts) / (ROWS - len(parts))

    def log_density(part):
        own = pooled if fit is jl.lda else np.cov(part.T)
        return multivariate_normal(
            part.mean(0), (1 - shrinkage) * own + shrinkage * np.diag(pooled.diagonal())
        ).logpdf(X)

    expected = softmax(
        np.column_stack(list(map(log_density, parts)))
        + np.log(np.bincount(y) if priors is None else priors),
        axis=1,
    )
    odd = X * [1e-9, 1, 1e9, 1, 1] + [0, 1e6, 0, 0, 0]
    model = fit(odd, np.array(list("abc"))[y], shrinkage=shrinkage, priors=priors)
    assert_allclose(model.predict_proba(odd), expected, atol=1e-8)
    assert_array_equal(model.predict(odd), model.classes[expected.argmax(1)])
    plain = fit(X, y, shrinkage=shrinkage, priors=priors)
    assert_allclose(jax.jit(lambda model, X: model.predict_proba(X))(plain, X), expected, atol=1e-4)


@pytest.mark.parametrize("fit", [jl.lda, jl.qda])
def test_weights_count_rows_and_constant_columns_are_ignored(fit):
    X, y = table("softmax")
    counts, padded = np.arange(ROWS) % 3, np.column_stack([X, np.full(ROWS, 0.7)])
    repeated = fit(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(
        fit(padded, y, sample_weight=counts).predict_proba(padded),
        repeated.predict_proba(X),
        atol=1e-10,
    )


def test_lda_ignores_a_repeated_column():
    X, y = table("softmax")
    repeated = np.column_stack([X, X[:, 0] + 273.15])
    assert_allclose(
        jl.lda(repeated, y).predict_proba(repeated), jl.lda(X, y).predict_proba(X), atol=1e-9
    )


def test_singular_covariances_are_named():
    X, y = table("softmax")
    X[y == 1, 2] = 4
    with pytest.raises(ValueError, match=r"class 1 .*shrinkage"):
        jl.qda(X, y)
    assert (jl.qda(X, y, shrinkage=0.1).predict(X)[y == 1] == 1).all()
    with pytest.raises(ValueError, match="shrinkage"):
        jl.lda(*table("softmax", rows=12, features=30))
    with pytest.raises(ValueError, match="column 5 is constant within"):
        jl.lda(np.column_stack([X, y]), y)
