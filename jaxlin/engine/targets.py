"""Many targets. A ridge solves them all from one factorisation for each fold."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from jaxlin import parallel
from jaxlin.arrays import Array
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.lanes import Accuracy, Lanes
from jaxlin.engine.least_squares import LeastSquares, trusted_loss
from jaxlin.engine.outputs import EachOutput
from jaxlin.engine.reduction import RowSpace
from jaxlin.moments import Moments


class _Fold:
    """Ridge solutions are `(target * shrink) @ basis.T`, with a `shrink` for each alpha."""

    def __init__(self, data: FoldData, fold: int) -> None:
        self.data, self.fold, problem = data, fold, data.problem
        space, (_, scale, live, _) = RowSpace.quickly_of(data, fold), data.scaling
        self.ridge = data.penalty_weights(scale).ridge[fold]
        basis, rotation, self.weight = space.whitening(self.ridge)
        self.target = space.target[space.singular > 0].T @ rotation
        self.white = basis @ rotation
        self.basis = self.white * (live / scale)[fold, :, None]
        self.mean = data.train.mean[fold] * problem.fit_intercept

    def gap(self, alpha: Array, shrink: Array) -> Array:
        """The whitened columns are orthonormal; this checks that the ridge on them is diagonal."""
        square = self.data.train.square[self.fold, self.data.problem.features :]
        signs = np.random.default_rng(0).choice([-1, 1], len(square))
        # A random sum of the targets, each of unit size, misses by what they all do together.
        probe = (signs / np.sqrt(square + (self.target**2).sum(1) + 1e-300)) @ self.target
        pull = ((shrink * probe) @ self.white.T * self.ridge) @ self.white
        return ((shrink * probe - probe + alpha[:, None] * pull) ** 2 * shrink).sum(1)

    def mean_loss(self, rows: Moments, shrink: Array) -> Array:
        """Over all targets, without forming any coefficients."""
        features, basis, target = self.data.problem.features, self.basis, self.target
        apart, miss = np.split(rows.mean[0] - self.mean, [features])
        apart = apart @ basis
        gram = basis.T @ rows.product[0, :features] @ basis + apart * apart[:, None]
        cross = np.vecdot((rows.product[0, features:] @ basis).T, target.T)
        cross += miss @ target * apart
        total = rows.square[0, features:].sum() + miss @ miss
        fitted = np.vecdot(shrink @ (gram * (target.T @ target)), shrink)
        spread = np.sqrt(rows.square[0, :features]) @ abs(basis)
        size = total + (shrink @ (spread * np.linalg.norm(target, axis=0))) ** 2
        return trusted_loss(total - 2 * shrink @ cross + fitted, size) / len(target)

    def solve(self, alpha: Array, into: Lanes) -> None:
        data, problem = self.data, self.data.problem
        shrink = 1 / (1 + alpha[:, None] * self.weight)
        basis = self.basis.T / problem.unit
        for coef, factor in zip(into.coef, shrink, strict=True):
            parallel.checkpoint()
            np.matmul(self.target, factor[:, None] * basis, out=coef)
        centre, level = np.split(self.mean, [problem.features])
        into.intercept[:] = level - (shrink * (centre @ self.basis)) @ self.target.T
        into.gap[:] = self.gap(alpha, shrink)
        for index, sets in enumerate(data.scored_sets):
            if sets[self.fold].any():
                rows = data.cell_moments.merge(sets[self.fold, None])
                into.known_loss[:, index] = self.mean_loss(rows, shrink)


class ManyTargets:
    def __init__(self, data: FoldData, alphas: int) -> None:
        self.data, self.each = data, EachOutput(LeastSquares, data, alphas)

    @cached_property
    def null(self) -> Array:
        return self.each.null

    def _is_smooth(self, alpha: Array, l1_ratio: float) -> bool:
        return self.data.problem.bounds is None and not (alpha * l1_ratio).any()

    def path(
        self, alpha: Array, l1_ratio: float, accuracy: Accuracy, advance: Callable[[float], None]
    ) -> Lanes:
        if not self._is_smooth(alpha, l1_ratio):
            return self.each.path(alpha, l1_ratio, accuracy, advance)
        data, shape = self.data, (self.data.folds, len(alpha))
        lanes = Lanes(
            np.empty((*shape, *data.problem.coef_shape)),
            np.empty((*shape, data.problem.outputs)),
            np.zeros(shape, np.int32),
            np.empty(shape),
            np.ones(shape, np.int32),
            np.full((*shape, 2), np.nan),
        )

        def solve(fold: int) -> None:
            _Fold(data, fold).solve(alpha, lanes.take(fold))
            advance(len(alpha))

        data.scaling  # noqa: B018  (measured once, before the threads need it)
        parallel.run(solve, range(data.folds), lanes.coef.size * data.problem.features)
        if (lanes.gap <= min(accuracy.tol, 1e-14)).all():
            return lanes
        return self.each.path(alpha, l1_ratio, accuracy, lambda lanes: parallel.checkpoint())

    def polish(self, alpha: Array, l1_ratio: float, accuracy: Accuracy, start: Lanes) -> Lanes:
        if self._is_smooth(alpha, l1_ratio) and (start.gap <= 1e-14).all():
            return start
        return self.each.polish(alpha, l1_ratio, accuracy, start)
