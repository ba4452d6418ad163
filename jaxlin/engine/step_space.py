"""The columns that a fold's descent steps on: the user's own, or its standardised ones."""

from functools import cached_property

import jax
import numpy as np

from jaxlin.arrays import Array, chunks
from jaxlin.engine.fold_data import PIECE_VALUES, FoldData
from jaxlin.losses import Squared
from jaxlin.penalty import Penalty
from jaxlin.solvers.descent import Params
from jaxlin.solvers.sources import MomentSource, RowSource

# A step is stable unless the curvature is twice its estimate. After this many products, the chance
# of that is under 1e-6 for ten million features.
POWER_STEPS = 32

_gradient = jax.jit(RowSource.gradient, static_argnums=1)


class StepSpace:
    """The fold steps on `(problem.X - centre) * gain`."""

    def __init__(self, data: FoldData, fold: int) -> None:
        self.data, self.fold, self.problem = data, fold, data.problem
        self.centre, self.unit = np.zeros(self.problem.features), 1 / self.problem.unit
        self.gain = self.problem.unit
        if self.problem.standardize:
            self.centre, _, live, self.unit = (part[fold] for part in data.scaling)
            self.gain = live / self.unit
        self.sets = np.array(
            [data.batch.train[fold], data.batch.test[fold], data.batch.watch[fold]]
        )

    def to_steps(self, params: Params) -> Params:
        """Parameters in the units of the input, as the fold steps on them."""
        coef = params.coef * self.problem.unit
        return Params(coef * self.unit, params.intercept + coef @ self.centre)

    def to_input(self, params: Params) -> Params:
        if not self.problem.standardize:
            return params
        coef = params.coef * self.gain
        if self.problem.bounds is not None:
            coef = coef.clip(*self.problem.bounds * self.problem.unit)
        return Params(coef / self.problem.unit, params.intercept - coef @ self.centre)

    @cached_property
    def moments(self) -> MomentSource:
        """Of the features and the first target."""
        merged, features = self.data.cell_moments.merge(self.sets), self.problem.features
        gain, centre = np.append(self.gain, 1), np.append(self.centre, 0)
        mean = (merged.mean[:, : features + 1] - centre) * gain
        product = merged.product[:, : features + 1]
        last = np.column_stack([product[:, -1], merged.square[:, features]])
        covariance = np.concatenate([product, last[..., None]], axis=2) * gain * gain[:, None]
        return MomentSource(np.where(merged.weight[:, None] > 0, mean, np.nan), covariance)

    @cached_property
    def weights(self) -> Penalty | None:
        """The penalty factors and the bounds, where there are any."""
        factor, bounds = self.problem.penalty_factor, self.problem.bounds
        if bounds is not None:
            return Penalty(factor, factor, (*(bounds * self.problem.unit * self.unit),))
        return None if (factor == 1).all() else Penalty(factor, factor)

    @cached_property
    def column_sizes(self) -> Array:
        """Root mean squares over the training rows."""
        train, columns = self.data.train, np.s_[self.fold, : self.problem.features]
        return (
            np.hypot(train.mean[columns] - self.centre, np.sqrt(train.square[columns])) * self.gain
        )

    @cached_property
    def rows(self) -> RowSource:
        blocks, centre, scale = self.data.blocks(standard=self.problem.standardize)
        blocks = blocks._replace(share=self.data.block_shares(self.sets))
        return RowSource(blocks, scale * self.gain, (centre - self.centre) * self.gain)

    @cached_property
    def hessian(self) -> Array:
        """The training rows' second moments, with the intercept last."""
        mean, covariance = (part[0].copy() for part in self.moments)
        mean[-1], covariance[-1], covariance[:, -1] = self.problem.fit_intercept, 0, 0
        return np.nan_to_num(covariance + mean * mean[:, None], posinf=1e300, neginf=-1e300)

    def top_eigenvalue(self, ridge: Array, tolerance: float) -> Array:
        """An upper bound for `hessian` plus each ridge, which spares the intercept.

        Sparing it is a change of rank one, so the answer is the top root of a secular equation.
        """
        values, vectors = np.linalg.eigh(self.hessian)
        low, high = np.maximum(values[-1], values[-2] + ridge), values[-1] + ridge
        while (high - low > tolerance * high).any():
            trials = low[:, None] + (high - low)[:, None] * np.arange(34) / 33
            apart = values + (ridge[:, None] - trials[:, 1:-1])[..., None]
            below = (ridge[:, None] * ((1 / apart) @ vectors[-1] ** 2) < 1).sum(1)
            low, high = (trials[np.arange(len(ridge)), below + side] for side in (0, 1))
        return np.maximum(high, np.finfo(float).tiny ** 0.5)

    def _power_method(self) -> float:
        """The top eigenvalue of `hessian`, without forming it."""
        # With no targets, the gradient of the squared loss is a product with that matrix.
        blocks = self.rows.blocks
        source = self.rows._replace(blocks=blocks._replace(y=0 * blocks.weight, offset=None))
        vector = np.random.default_rng(0).normal(size=self.problem.features + 1)
        for _ in range(POWER_STEPS):
            vector /= np.hypot.reduce(vector) or 1
            product = _gradient(source, Squared(), Params(vector[None, :-1], vector[-1:]))
            vector = np.nan_to_num(np.append(*product), posinf=1e300, neginf=-1e300)
        return np.hypot.reduce(vector)

    def _longest_row(self, rows: Array, weight: Array) -> float:
        """The largest squared row norm, times the row's weight over the mean weight."""
        problem, longest = self.problem, 0.0
        for part in chunks(len(rows), PIECE_VALUES // problem.features):
            values = (problem.X[rows[part]] - self.centre) * self.gain
            norms = np.einsum("ij,ij->i", values, values) + problem.fit_intercept
            longest = max(longest, (norms * weight[part]).max())
        return longest

    def stable_eta(self, ridge: Array, batch_size: int | None) -> Array:
        """For each ridge, one over the largest curvature that a step meets."""
        curvature = np.linalg.eigvalsh(self.hessian)[-1] if self.data.gram else self._power_method()
        if batch_size is not None:
            rows, weight = self.data.training_weights(self.fold)
            # The shortest batch of an epoch sets the limit.
            shortest = (len(rows) - 1) % batch_size + 1
            curvature += (
                max(self._longest_row(rows, weight / weight.mean()) - curvature, 0) / shortest
            )
        ridge = ridge * self.problem.penalty_factor.max()
        total = self.problem.family.max_curvature * curvature + ridge
        return 1 / np.where(total > 0, total, 1)
