"""Penalty factors, bounds, offsets and weights against the paths that glmnet/paths.R printed."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl
from tests.data import IDS

FOLDER = Path(__file__).with_name("glmnet")
FACTOR = np.array([0, 1, 3, 0.5, 1])
BOUNDS = [-np.inf, -0.2, 0, 0, -1], [np.inf, np.inf, 0.4, 1, 1]
LOSSES = {"gaussian": "squared", "binomial": "logistic", "poisson": "poisson"}


@pytest.mark.parametrize("family", LOSSES)
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_a_path_equals_glmnets(family, l1_ratio):
    rows, paths = pd.read_csv(FOLDER / "rows.csv"), pd.read_csv(FOLDER / "paths.csv")
    path = paths[(paths.family == family) & (paths.l1_ratio == l1_ratio)]
    l1, ridge = l1_ratio, 1 - l1_ratio
    if family == "gaussian":
        ridge /= np.sqrt(np.cov(rows.gaussian - rows.offset, aweights=rows.weight, ddof=0))
    models = jl.sweep(
        rows.iloc[:, :5], rows[family], loss=LOSSES[family], cv=IDS, tol=1e-13,
        alpha=path["lambda"].to_numpy() * (l1 + ridge), l1_ratio=l1 / (l1 + ridge),
        penalty_factor=FACTOR / FACTOR.mean(), bounds=BOUNDS, standardize=True,
        offset=rows.offset, sample_weight=rows.weight,
    ).models  # fmt: skip
    ours, theirs = np.column_stack([models.intercept, models.coef]), path.iloc[:, 3:].to_numpy()
    assert_allclose(ours, theirs, atol=1e-6)
    assert_array_equal(ours == 0, theirs == 0)
