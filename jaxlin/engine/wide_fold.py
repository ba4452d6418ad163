"""One training set of a wide table, read a few columns at a time."""

from dataclasses import replace

import numpy as np

from jaxlin.arrays import Array, chunks
from jaxlin.engine.baseline import Empty
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.lanes import BUDGET_BYTES, Lanes
from jaxlin.folds import ALL_ROWS, batches
from jaxlin.losses import Squared
from jaxlin.penalty import Penalty
from jaxlin.problem import Problem


class WideFold:
    """Coefficients are those of unit-scaled columns, of shape (lanes, outputs, columns)."""

    def __init__(self, data: FoldData, fold: int, weights: Penalty, empty: Empty) -> None:
        self.data, self.fold, self.problem = data, fold, data.problem
        self.null, self.level = empty.null[fold], empty.level[fold]
        self.centre, self.scale, self.live, _ = (part[fold] for part in data.scaling)
        self.gain, self.weights = self.live / self.scale, weights.take(fold)
        rows, weight = data.training_weights(fold)
        self.share = np.bincount(rows, weight, self.problem.rows) / weight.sum()
        self.rows, self.y = np.flatnonzero(self.share), self.problem.encoded(slice(None))

    def columns(self, index: Array) -> Array:
        """Of all the rows, centred and scaled as the training rows are."""
        X = self.problem.X
        # `take` is faster, but first copies an array whose rows are not contiguous.
        takes = X.flags.c_contiguous and not isinstance(index, slice)
        values = (X.take(index, 1) if takes else X[:, index]) - self.centre[index]
        values *= self.gain[index]
        return values

    def slabs(self) -> list[slice]:
        return chunks(self.problem.features, BUDGET_BYTES // (16 * self.problem.rows))

    def residual(self, z: Array) -> Array:
        """Each row's part in the gradient. `z` (lanes, outputs, rows) lacks the offset."""
        slope = self.problem.family.derivative(self.y, z + self.problem.offsets(slice(None)))
        return np.where(self.share > 0, slope, 0) * self.share

    def narrow(self, problem: Problem) -> FoldData:
        """The training rows of `problem`, which has other columns, as a problem of their own."""
        rows = self.rows
        problem = replace(
            problem,
            X=problem.X[rows],
            y=problem.y[rows],
            offset=None if problem.offset is None else problem.offset[rows],
            weight=self.share[rows] * len(rows),
            class_weight=None,
        )
        gram = isinstance(problem.family, Squared)
        return FoldData(problem, next(batches([ALL_ROWS], len(rows), 1)), gram)

    def store(self, into: Lanes, index: Array, coef: Array, level: Array, z: Array) -> None:
        """Writes models of those columns, with their scores `z`, in the units of the input."""
        problem, data = self.problem, self.data
        coef = coef * self.gain[index]
        intercept = level - coef @ self.centre[index]
        if problem.family.shift_invariant:
            intercept -= intercept.mean(1, keepdims=True)
        into.coef.reshape(*level.shape, -1)[..., index] = coef / problem.unit[index]
        into.intercept[:] = intercept.reshape(into.intercept.shape)
        for kind, sets in enumerate(data.scored_sets):
            weight = sets[self.fold, data.batch.cell] * problem.weights(np.arange(problem.rows))
            if isinstance(problem.family, Squared) and weight.any():
                loss = problem.family.value(self.y, z)[:, weight > 0] @ weight[weight > 0]
                into.known_loss[:, kind] = loss / weight.sum() / problem.outputs
