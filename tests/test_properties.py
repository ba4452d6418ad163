"""What must hold for any loss, penalty and shape. Few shapes are drawn, since each one compiles."""

import os
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxlin as jl
from benchmarks.reference import Reference
from tests.data import LOSSES

pytestmark = pytest.mark.filterwarnings("ignore::jaxlin.ConvergenceWarning")
seeded = settings(
    max_examples=int(os.environ.get("EXAMPLES", "40")),
    derandomize=True,
    deadline=None,
    database=None,
)


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    options: dict
    rng: np.random.Generator

    def __repr__(self):
        return f"Case({self.X.shape}, {self.options})"


@st.composite
def cases(draw, unique=True, least_rows=1):
    """`unique` keeps to problems with one solution, so that coefficients can be compared."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    loss = draw(st.sampled_from(LOSSES))
    rows = draw(
        st.sampled_from(
            [size for size in ([1, 6, 40] if loss == "squared" else [6, 40]) if size >= least_rows]
        )
    )
    X = rng.standard_t(4, (rows, 8)) + draw(st.sampled_from([0, 3, 100])) * rng.normal(
        size=(rows, 1)
    )
    signal = (X - X.mean(0)) / (X.std() or 1) @ rng.normal(size=8) + rng.normal(size=rows)
    y = (
        signal
        if loss == "squared"
        else signal.argsort().argsort() * (2 if loss == "logistic" else 3) // rows
    )
    if not unique:
        X[:, 7] = draw(
            st.sampled_from([X[:, 7], X[:, 0], X[:, 0] - X[:, 1], X[:, 2] > 1, 0 * X[:, 0]])
        )
        X *= 10.0 ** rng.integers(-4, 5, 8) if draw(st.booleans()) else 1
    options = {
        "loss": loss,
        "alpha": draw(
            st.sampled_from([1, 0.1, 0.01] if unique else [10, 0.1, 1e-3, 1e-6, 1e-10, 0])
        ),
        "l1_ratio": draw(st.sampled_from([0, 0.5] if unique else [0, 0.01, 0.5, 1])),
        "standardize": draw(st.booleans()),
        "fit_intercept": draw(st.booleans()),
    }
    return Case(X, y, options, rng)


def assert_same_slopes(actual, expected, tolerance=1e-6):
    assert_allclose(actual, expected, atol=tolerance * (1 + abs(expected).max()))


@seeded
@given(cases())
def test_integer_weights_equal_repeated_rows(case):
    X, y, options, rng = case
    counts = rng.integers(0, 4, len(y))
    counts[np.unique(y, return_index=True)[1][:3]] += 1
    assert_same_slopes(
        jl.fit(X, y, sample_weight=counts, **options).coef,
        jl.fit(X.repeat(counts, 0), y.repeat(counts), **options).coef,
    )


@seeded
@given(cases())
def test_the_order_of_rows_and_columns_changes_nothing(case):
    X, y, options, rng = case
    rows, columns = rng.permutation(len(y)), rng.permutation(8)
    assert_same_slopes(
        jl.fit(X[rows][:, columns], y[rows], **options).coef,
        jl.fit(X, y, **options).coef[..., columns],
    )


@seeded
@given(cases(least_rows=6))
def test_units_and_offsets_change_no_standardised_fit(case):
    X, y, options, rng = case
    options = options | {"standardize": True}
    units, offsets = (
        10.0 ** rng.integers(-12, 13, 8),
        1e4 * rng.normal(size=8) * options["fit_intercept"],
    )
    assert_same_slopes(
        jl.fit((X + offsets) * units, y, **options).coef * units, jl.fit(X, y, **options).coef
    )


@seeded
@given(cases(least_rows=40))
def test_a_lane_equals_fit_whatever_its_held_out_rows_hold(case):
    X, y, options, rng = case
    ids = np.argsort(np.argsort(y, kind="stable")) % 3
    model = jl.fit(X[ids > 0], y[ids > 0], **options)
    X = np.where(ids[:, None] > 0, X, X * 10.0 ** rng.integers(0, 7, X.shape))
    y = np.where(ids > 0, y, y[::-1])
    lane = jl.sweep(X, y, cv=ids, keep_fold_models=True, tol=1e-13, **options).fold_models[0]
    assert_same_slopes(lane.coef, model.coef, 1e-4)


@settings(seeded, max_examples=3 * seeded.max_examples)
@given(cases(unique=False))
def test_converged_is_claimed_only_at_the_minimum(case):
    X, y, options, _ = case
    alphas, l1_ratio = options["alpha"] * np.array([30, 3, 1]), options["l1_ratio"]
    models = jl.sweep(X, y, cv=None, **options | {"alpha": alphas}).models
    reference = Reference(
        X, y, options["loss"], None, options["standardize"], options["fit_intercept"]
    )
    assert (
        np.isin(models.status, [jl.Status.CONVERGED, jl.Status.SEPARABLE]).all() or alphas[0] < 1e-4
    )
    for model, alpha in zip(models, alphas, strict=True):
        if model.status == jl.Status.CONVERGED and reference.null > 0:
            assert reference.excess(model.coef, model.intercept, alpha, l1_ratio) <= 1e-6
