"""The columns that descent steps on: the user's own, or each fold's standardised ones."""

from functools import cached_property

import numpy as np

from jaxlin.arrays import Array, chunks
from jaxlin.engine.fold_data import PIECE_VALUES, FoldData
from jaxlin.solvers.descent import Params
from jaxlin.solvers.sources import MomentSource, RowSource


class StepSpace:
    """A fold steps on `(problem.X - centre) * gain`."""

    def __init__(self, data: FoldData) -> None:
        self.data, problem, scaling = data, data.problem, data.scaling
        self.centre = scaling.centre * problem.standardize
        self.gain = (scaling.live | (not problem.standardize)) / scaling.penalty_unit
        self.sets = data.batch.train, data.batch.test, data.batch.watch

    def to_steps(self, params: Params) -> Params:
        """Parameters (folds, ...) in the units of the input, as each fold steps on them."""
        spread = (slice(None),) + (None,) * (params.coef.ndim - 2)
        coef = params.coef * self.data.problem.unit
        intercept = params.intercept + (coef * self.centre[spread]).sum(-1)
        return Params(coef * self.data.scaling.penalty_unit[spread], intercept)

    def to_input(self, params: Params) -> Params:
        """The inverse of `to_steps`."""
        if not self.data.problem.standardize:
            return params
        spread = (slice(None),) + (None,) * (params.coef.ndim - 2)
        coef = params.coef * self.gain[spread]
        intercept = params.intercept - (coef * self.centre[spread]).sum(-1)
        return Params(coef / self.data.problem.unit, intercept)

    @cached_property
    def moments(self) -> MomentSource:
        """Of the features and the first target."""
        data, columns = self.data, self.data.problem.features + 1
        merged = data.cell_moments.merge(np.concatenate(self.sets))
        gain = np.tile(np.pad(self.gain, ((0, 0), (0, 1)), constant_values=1), (3, 1))
        centre = np.tile(np.pad(self.centre, ((0, 0), (0, 1))), (3, 1))
        mean = np.where(merged.weight[:, None] > 0, (merged.mean[:, :columns] - centre) * gain, np.nan)
        covariance = merged.product[:, :columns, :columns] * gain[:, None] * gain[:, :, None]
        return MomentSource(*(part.reshape(3, -1, *part.shape[1:]) for part in (mean, covariance)))

    @cached_property
    def rows(self) -> RowSource:
        data = self.data
        if data.problem.standardize:
            blocks, centre, scale = data.standard_blocks
        else:
            centre, scale = np.zeros(1), np.ones(1)
            blocks = data.blocks(centre, scale)
        shares = np.stack([data.block_shares(counts) for counts in self.sets], axis=1)
        return RowSource(blocks, shares, scale * self.gain, (centre - self.centre) * self.gain)

    @cached_property
    def hessian(self) -> Array:
        """The training rows' second moments with the intercept last: (folds, columns, columns)."""
        mean, covariance = (part[0].copy() for part in self.moments)
        mean[:, -1], covariance[:, -1], covariance[:, :, -1] = self.data.problem.fit_intercept, 0, 0
        return covariance + mean[:, None] * mean[:, :, None]

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(np.nan_to_num(self.hessian, posinf=1e300, neginf=-1e300))
        return values, vectors[:, -1] ** 2

    def top_eigenvalue(self, ridge: Array) -> Array:
        """Of `hessian` plus each ridge, which spares the intercept: shape (folds, ridges).

        Sparing it is a change of rank one, so the answer is the top root of a secular equation.
        """
        values, intercept_share = (part[:, None] for part in self._spectrum)
        high = values[..., -1] + ridge
        low = np.maximum(values[..., -1], values[..., -2] + ridge)
        with np.errstate(divide="ignore", invalid="ignore"):
            while (high - low > 1e-7 * high).any():
                middle = (low + high) / 2
                pull = ridge * (intercept_share / (values + (ridge - middle)[..., None])).sum(-1)
                low, high = np.where(pull < 1, middle, low), np.where(pull < 1, high, middle)
        return np.maximum(high, np.finfo(float).tiny ** 0.5)

    @cached_property
    def _longest_row(self) -> Array:
        """Each fold's largest squared row norm, times the row's weight over the mean weight."""
        problem, longest = self.data.problem, np.zeros(self.data.folds)
        for index, fold in enumerate(self.data.batch.folds):
            rows = fold.training_rows(problem.rows)
            weight = problem.weights(rows) / problem.weights(rows).mean()
            for part in chunks(len(rows), PIECE_VALUES // problem.features):
                values = (problem.X[rows[part]] - self.centre[index]) * self.gain[index]
                norms = np.einsum("ij,ij->i", values, values) + problem.fit_intercept
                longest[index] = max(longest[index], (norms * weight[part]).max())
        return longest

    def stable_eta(self, ridge: Array, batch_size: int | None) -> Array:
        """One over the largest curvature that a step meets: shape (folds, ridges)."""
        problem, curvature = self.data.problem, self._spectrum[0][:, -1]
        if batch_size is not None:
            sizes = np.array([len(fold.training_rows(problem.rows)) for fold in self.data.batch.folds])
            # The shortest batch of an epoch sets the limit.
            shortest = (sizes - 1) % batch_size + 1
            curvature = curvature + np.maximum(self._longest_row - curvature, 0) / shortest
        total = problem.family.max_curvature * curvature[:, None] + ridge
        return 1 / np.where(total > 0, total, 1)
