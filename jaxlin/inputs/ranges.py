"""Checks that the features are finite, and brings extreme columns to where squares exist."""

from dataclasses import replace

import numpy as np

from jaxlin import mapped, sparse
from jaxlin.arrays import Array
from jaxlin.inputs import tables
from jaxlin.moments import Moments
from jaxlin.problem import Problem

# Columns whose squares lie outside this are rescaled before anything multiplies them.
SAFE_SQUARES = 1e-200, 1e200
# A row of less weight, beside a largest of about one, could hide a bad value from the moments.
LEAST_TELLING_WEIGHT = 1e-30


def refuse_overflow(raw: tables.Table, degree: int) -> None:
    """For an expansion that is not finite: names the bad input, or else the degree."""
    tables.require_finite(raw.values, "X", raw.names)
    raise ValueError(f"degree={degree} overflows float64. Scale X first, or lower the degree.")


def _is_safe(squares: Array) -> Array:
    return (SAFE_SQUARES[0] < squares) & (squares < SAFE_SQUARES[1])


def _squares(X: Array, measured: Moments | None) -> Array:
    """Each column's sum of squares, or NaN where that is not worth a pass."""
    if measured is not None:
        return (measured.weight @ (measured.square + measured.mean**2))[: X.shape[1]]
    if sparse.is_sparse(X):
        return np.bincount(X.indices, X.data**2, X.shape[1])
    if mapped.is_mapped(X):
        return np.full(X.shape[1], np.nan)
    return np.einsum("ij,ij->j", X, X).astype(float)


def _largest(X: Array, columns: Array) -> Array:
    if sparse.is_sparse(X):
        return abs(X[:, columns]).max(0).toarray().ravel()
    return np.max([abs(X[slab, columns]).max(0) for slab in mapped.slabs(X)], 0).astype(float)


@np.errstate(all="ignore")
def in_range(
    problem: Problem, raw: tables.Table, degree: int, measured: Moments | None = None
) -> Problem:
    """`problem` itself if it needs no units. The moments of its cells may spare a pass."""
    X = problem.X
    if problem.weight is not None and problem.weight.min() < LEAST_TELLING_WEIGHT:
        measured = None
    if X.dtype.kind != "f" or not len(odd := np.flatnonzero(~_is_safe(_squares(X, measured)))):
        return problem
    largest = _largest(X, odd)
    if not np.isfinite(largest).all():
        refuse_overflow(raw, degree)
    if not (extreme := (largest > 0) & ~_is_safe(largest**2)).any():
        return problem
    tables.require_in_memory(X, "Rescaling columns beyond 1e-100 to 1e100")
    unit = np.ones(problem.features)
    unit[odd[extreme]] = np.ldexp(1.0, np.frexp(largest[extreme])[1].clip(-1000, 1000))
    return replace(problem, X=sparse.over(X, unit), unit=unit)
