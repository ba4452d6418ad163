"""A fold's training rows as a linear map, centred and scaled without being rewritten."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxlin import parallel, sparse
from jaxlin.arrays import Array, chunks, each_chunk
from jaxlin.engine.fold_data import PIECE_VALUES, FoldData
from jaxlin.engine.lanes import BUDGET_BYTES

# Centring after a product loses as many digits as the mean has over the deviation.
MOST_IMPLICIT_OFFSET = 100
# A stored value of a sparse product takes as long as this many multiply-adds of a matrix product.
SPARSE_COST, DENSE_COST = 25, 10
# A product of fewer values is over before threads have started.
LEAST_SHARED_VALUES = 2**21


class Bands:
    """A matrix cut across the order of its storage, so that a lone fit multiplies on every core."""

    def __init__(self, X: Array) -> None:
        self.by_column = X.format == "csc" if sparse.is_sparse(X) else X.flags.f_contiguous
        X = X.T if self.by_column else X
        self.bands = [(slice(None), X, X.T)]
        if X.size > LEAST_SHARED_VALUES:
            parts = chunks(X.shape[0], -(-X.shape[0] // parallel.WORKERS))
            self.bands = [(part, *_band(X, part)) for part in parts]

    def times(self, values: Array, transposed: bool = False) -> Array:
        """`values @ X.T`, or `values @ X`."""
        if transposed == self.by_column:
            parts = parallel.run(lambda band: band[1] @ values.T, self.bands, np.inf)
            return np.ascontiguousarray(np.concatenate(parts).T)
        parts = parallel.run(lambda band: band[2] @ values[:, band[0]].T, self.bands, np.inf)
        return np.ascontiguousarray(sum(parts[1:], parts[0]).T)


def _band(X: Array, rows: slice) -> tuple[Array, Array]:
    """Those rows and their transpose, as views."""
    if not sparse.is_sparse(X):
        return X[rows], X[rows].T
    # SciPy's slices and constructors would copy.
    starts = X.indptr[rows.start : rows.stop + 1]
    band, stored = type(X)((len(starts) - 1, X.shape[1])), slice(starts[0], starts[-1])
    both = band, band.T
    for view in both:
        view.data, view.indices, view.indptr = X.data[stored], X.indices[stored], starts - starts[0]
    return both


@dataclass
class Operator:
    """The columns `(X[rows][:, index] - centre) * inverse`, then one for the intercept.

    Coefficients have shape (outputs, columns + 1), and values on the rows (outputs, rows).
    """

    X: Array
    centre: Array  # (X's columns,), as is the next
    inverse: Array  # zero for a column that is constant
    intercept: bool
    offsets: Array = None  # each column's mean over its scale, which sets its rounding
    # These two select from dense data, which is too large to copy.
    rows: Array = None
    index: Array = None

    @classmethod
    def of(cls, data: FoldData, fold: int, rows: Array) -> "Operator":
        problem, (centre, scale, live, _) = data.problem, (part[fold] for part in data.scaling)
        X: Array = problem.X
        some = len(rows) < problem.rows
        scaled = live / scale, problem.fit_intercept, live * centre / scale
        if not problem.is_sparse:
            return cls(X, centre, *scaled, rows if some else None)
        X = (X[rows] if some else X).astype(float, copy=False)
        far = centre * (live & (abs(centre) > MOST_IMPLICIT_OFFSET * scale))
        if far.any():  # such columns are all but full already
            X = X - type(X)(np.ones((len(rows), 1))) @ type(X)(far[None])
        return cls(X, centre - far, *scaled)

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.X.shape
        return (
            rows if self.rows is None else len(self.rows),
            columns if self.index is None else len(self.index),
        )

    @property
    def is_sparse(self) -> bool:
        return sparse.is_sparse(self.X)

    @property
    def work(self) -> int:
        """The cost of one product, in multiply-adds."""
        return int(self.X.size * (SPARSE_COST if self.is_sparse else DENSE_COST))

    @cached_property
    def _is_direct(self) -> bool:
        """Whether a product may read X as it is stored."""
        if self.is_sparse:
            return True
        near = (abs(self.centre) * self.inverse <= MOST_IMPLICIT_OFFSET).all()
        return bool(near and self.X.dtype == float and self.X.flags.forc)

    @cached_property
    def _by_column(self) -> Array:
        return self.X.tocsc()

    @cached_property
    def _bands(self) -> Bands:
        return Bands(self.X)

    def take(self, index: Array) -> "Operator":
        """Those columns, in ascending order, of an operator that has all of its own."""
        if len(index) == self.shape[1]:
            return self
        centre, inverse = self.centre[index], self.inverse[index]
        if self.is_sparse:
            return Operator(self._by_column[:, index], centre, inverse, self.intercept)
        if 8 * self.shape[0] * len(index) > max(BUDGET_BYTES, self.X.nbytes / 4):
            return replace(self, index=index)
        X = self.X.take(index, 1) if self.rows is None else self.X[np.ix_(self.rows, index)]
        return Operator(X - centre, 0 * centre, inverse, self.intercept)

    def _centred(self, index: Array = slice(None)) -> Iterator[tuple[slice, Array]]:
        X, centre = self.X.tocsr() if self.is_sparse else self.X, self.centre[index]
        for part in each_chunk(self.shape[0], PIECE_VALUES // max(X.shape[1], 1)):
            parallel.checkpoint()
            piece = X[part if self.rows is None else self.rows[part]]
            yield part, sparse.dense(piece)[:, index] - centre

    def pieces(self) -> Iterator[tuple[slice, Array]]:
        """The columns written out, a few rows at a time."""
        index = slice(None) if self.index is None else self.index
        for part, piece in self._centred(index):
            ones = np.full(len(piece), float(self.intercept))
            yield part, np.column_stack([piece * self.inverse[index], ones])

    def times(self, coef: Array) -> Array:
        slopes = coef[:, :-1]
        if self.index is not None:
            slopes = np.zeros((len(coef), self.X.shape[1]))
            slopes[:, self.index] = coef[:, :-1]
        slopes, level = slopes * self.inverse, coef[:, -1:] * self.intercept
        if not self._is_direct:
            return np.hstack([slopes @ piece.T for _, piece in self._centred()]) + level
        z = self._bands.times(slopes)
        z = z if self.rows is None else z[:, self.rows]
        return z + (level - slopes @ self.centre[:, None])

    def _gathered(self, sums: Array, total: Array) -> Array:
        sums = sums if self.index is None else sums[:, self.index]
        return np.concatenate([sums, total * self.intercept], axis=1)

    def _sums(self, values: Array) -> Array:
        """`values @ X`."""
        if self.rows is not None:
            values, given = np.zeros((len(values), self.X.shape[0])), values
            values[:, self.rows] = given
        return self._bands.times(values, transposed=True)

    def transposed_times(self, values: Array) -> Array:
        total = values.sum(1, keepdims=True)
        if self._is_direct:
            sums = self._sums(values) - total * self.centre
        else:
            sums = sum(values[:, part] @ piece for part, piece in self._centred())
        return self._gathered(sums * self.inverse, total)

    def squares(self, weight: Array) -> Array:
        """Each column's weighted sum of squares."""
        total = weight.sum(1, keepdims=True)
        if self.is_sparse:
            sums = weight @ sparse.with_values(self.X, self.X.data**2)
            sums = abs(sums + self.centre * (total * self.centre - 2 * self._sums(weight)))
        else:
            sums = sum(weight[:, part] @ piece**2 for part, piece in self._centred())
        return self._gathered(sums * self.inverse**2, total)
