import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing

import jaxlin as jl
from tests.data import ROWS, table


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_polynomial_features_and_their_names(frame):
    X = frame(dict(zip("abc", table(features=3)[0].T, strict=True)))
    peer = preprocessing.PolynomialFeatures(4, include_bias=False).fit(X)
    result = jl.polynomial_features(X, 4)
    assert list(result.columns) == list(peer.get_feature_names_out())
    assert_allclose(result.to_numpy(), peer.transform(X))


def test_integer_powers_do_not_wrap():
    assert jl.polynomial_features(np.int32([[1995]]), 3)[0, 2] == 7940149875


@pytest.mark.parametrize(
    ("fit", "peer"),
    [
        (jl.standard_scaler, preprocessing.StandardScaler()),
        (lambda X: jl.min_max_scaler(X, (-1, 1)), preprocessing.MinMaxScaler((-1, 1))),
    ],
)
def test_scalers(fit, peer):
    X, other = table()[0], table(seed=1)[0]
    X[:, 1] = 0.5
    scaler, expected = fit(X), peer.fit(X).transform(other)
    assert_allclose(scaler(other), expected)
    assert_allclose(scaler.inverse(expected), other)
    assert_allclose(jax.jit(lambda scaler, X: scaler(X))(scaler, other), expected, atol=1e-5)
    frame = pd.DataFrame(X, columns=list("abcde"))
    pd.testing.assert_frame_equal(fit(frame)(frame[list("edcba")]), fit(frame)(frame))


def test_split_is_a_seeded_partition_that_can_keep_class_shares():
    X, y = pd.DataFrame({"row": range(ROWS)}), pd.Series(np.arange(ROWS) % 9 == 0)
    parts = jl.split(X, y, validation=0.2, test=0.3, stratify=True)
    assert [(len(rows), labels.sum()) for rows, labels in parts] == [(45, 5), (18, 2), (27, 3)]
    assert sorted(pd.concat(rows.row for rows, _ in parts)) == list(range(ROWS))
    assert_array_equal(jl.split(X, y, seed=3).test[0], jl.split(X, y, seed=3).test[0])
    assert list(jl.split(X, y, seed=3).test[0].row) != list(jl.split(X, y, seed=4).test[0].row)
    with pytest.raises(ValueError, match="no rows to train"):
        jl.split(X, y, validation=0.5, test=0.5)
