"""Bootstrap resamples as folds that weigh the same rows apart.

Resamples overlap too much to be unions of a few cells. A sum over each of them is instead one
product: of their weights (resamples, rows) with a table of every row's terms.
"""

from collections.abc import Sequence
from functools import cached_property

import jax
import numpy as np

from jaxlin.arrays import Array, aligned_zeros
from jaxlin.blocks import Blocks
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.lanes import BUDGET_BYTES, join
from jaxlin.engine.layout import tight
from jaxlin.folds import ALL_ROWS, Batch, Fold, batches, by_class
from jaxlin.moments import Moments
from jaxlin.problem import Problem

MOST_TABLE_BYTES = 4 * BUDGET_BYTES
# A variance this far below the square about the shared centre has lost too many digits.
MOST_CANCELLATION = 100


def pair_table(columns: Array, first: Array, second: Array) -> Array:
    """The products of those pairs of `columns` (columns, rows), shape (pairs, rows)."""
    table = np.empty((len(first), columns.shape[1]), columns.dtype)
    for row, left, right in zip(table, first, second, strict=True):
        np.multiply(columns[left], columns[right], out=row)
    return table


class Sample(FoldData):
    """All the rows, and what their resamples share."""

    room = staticmethod(tight)  # every resample has a weight for each place

    def __init__(self, problem: Problem, gram: bool) -> None:
        super().__init__(problem, next(batches([ALL_ROWS], problem.rows, 1)), gram)
        features, columns = problem.features, problem.features + problem.outputs
        # Where `Moments.square` and `Moments.product` lie in a matrix of all the columns.
        diagonal = np.arange(columns) * (columns + 1)
        kept = np.arange(0 if gram else features, columns)[:, None]
        cells = np.minimum(kept, np.arange(features)) * columns
        cells += np.maximum(kept, np.arange(features))
        pairs = np.unique(np.r_[diagonal, cells.ravel()])
        self.square_at, self.product_at = pairs.searchsorted(diagonal), pairs.searchsorted(cells)
        self.first, self.second = np.divmod(pairs, columns)
        self.table: Array = None
        if 8 * problem.rows * (len(pairs) + columns) <= MOST_TABLE_BYTES:
            self.columns = np.empty((columns, problem.rows))
            self.columns[:features] = problem.X.T
            self.columns[features:] = problem.encoded(slice(None))
            # A value of the column, so that a constant one has a variance of exactly zero.
            counted = self.columns[:, np.concatenate(self.cell_rows)]
            self.anchor = np.quantile(counted, 0.5, axis=1, method="lower")
            self.columns -= self.anchor[:, None]
            self.table = pair_table(self.columns, self.first, self.second)


class Resamples(FoldData):
    """Each fold is its own one cell, and cells share rows."""

    def __init__(self, sample: Sample, folds: Sequence[Fold]) -> None:
        problem, own = sample.problem, np.eye(len(folds))
        self.sample, self.problem, self.gram = sample, problem, sample.gram
        self.batch = Batch(folds, np.zeros(0, int), own, 0 * own, 0 * own)
        self.scored_sets, self.folds, self.cells, self._blocks = [], len(folds), len(folds), {}
        weight = np.empty((len(folds), problem.rows))
        for counts, fold in zip(weight, folds, strict=True):
            counts[:] = np.bincount(fold.training_rows(problem.rows), minlength=problem.rows)
        if problem.class_weight is not None:
            each_row = Batch(folds, np.arange(problem.rows), weight, weight[:1], weight[:1])
            weight = by_class(each_row, problem.y, problem.weight, problem.class_weight).train
        if problem.weight is not None:
            weight *= problem.weight
        self.total = weight.sum(1)
        weight /= self.total[:, None]
        self.share = weight

    def _alone(self, fold: int) -> FoldData:
        problem = self.sample.problem
        return FoldData(
            problem, next(batches([self.batch.folds[fold]], problem.rows, 1)), self.gram
        )

    def row_shares(self) -> Array:
        return self.share

    def training_weights(self, fold: int) -> tuple[Array, Array]:
        rows = np.flatnonzero(self.share[fold])
        return rows, self.share[fold, rows]

    def same_folds(self, problem: Problem, gram: bool) -> FoldData:
        return Resamples(Sample(problem, gram), self.batch.folds)

    def root(self, fold: int) -> Array:
        return self._alone(fold).root(0)

    def _measured(self, fold: int) -> Moments:
        alone = self._alone(fold)
        return alone.cell_moments.merge(alone.batch.train)

    @cached_property
    def cell_moments(self) -> Moments:
        sample = self.sample
        if sample.table is None:
            return join(list(map(self._measured, range(self.folds))), 0)
        offset, raw = self.share @ sample.columns.T, self.share @ sample.table.T
        centred = raw - offset[:, sample.first] * offset[:, sample.second]
        square, product = centred[:, sample.square_at], centred[:, sample.product_at]
        anchor = np.tile(sample.anchor, (self.folds, 1))
        moments = Moments(self.total.copy(), anchor, offset, square, product)
        sound = (raw[:, sample.square_at] <= MOST_CANCELLATION * square).all(1)
        for fold in np.flatnonzero(~sound).tolist():
            for part, measured in zip(moments, self._measured(fold), strict=True):
                part[fold] = measured[0]
        return moments

    @cached_property
    def train(self) -> Moments:
        moments = self.cell_moments
        return moments._replace(product=moments.product[:, -self.problem.outputs :])

    @cached_property
    def layout(self) -> tuple[Array, Array]:
        return self.sample.layout

    def blocks(self, standard: bool) -> tuple[Blocks, Array, Array]:
        if standard not in self._blocks:
            (blocks, centre, scale), places = self.sample.blocks(standard), self.layout[0]
            weight = aligned_zeros((len(places), self.folds, places.shape[1]))
            for block, rows in zip(weight, places, strict=True):
                np.take(self.share, rows, axis=1, out=block, mode="clip")
                block[:, rows < 0] = 0
            blocks = blocks._replace(weight=weight, share=np.ones(weight.shape[:2]))
            self._blocks[standard] = jax.device_put(blocks), centre, scale
        return self._blocks[standard]
