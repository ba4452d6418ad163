"""A fold's training rows as a linear map, centred and scaled without being rewritten."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxlin import parallel
from jaxlin.arrays import Array, each_chunk
from jaxlin.engine.fold_data import PIECE_VALUES, FoldData
from jaxlin.engine.lanes import BUDGET_BYTES

# Centring after a product loses as many digits as the mean has over the deviation.
MOST_IMPLICIT_OFFSET = 100
# A stored value of a sparse product takes as long as this many multiply-adds of a matrix product.
SPARSE_COST, DENSE_COST = 25, 10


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
        return not isinstance(self.X, np.ndarray)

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
    def _transposed(self) -> Array:
        return self.X.T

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
            yield part, (piece.toarray() if self.is_sparse else piece)[:, index] - centre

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
        z = np.ascontiguousarray((self.X @ slopes.T).T)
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
        return (self._transposed @ values.T).T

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
            X = self._transposed
            sums = (type(X)((X.data**2, X.indices, X.indptr), X.shape) @ weight.T).T
            sums = abs(sums + self.centre * (total * self.centre - 2 * self._sums(weight)))
        else:
            sums = sum(weight[:, part] @ piece**2 for part, piece in self._centred())
        return self._gathered(sums * self.inverse**2, total)
