"""The squared loss: one pass over the rows, and the rest on features x features matrices."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxlin.arrays import EPS, Array, chunks, even_size
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.lanes import BUDGET_BYTES, Accuracy, Lanes, padded
from jaxlin.engine.reduction import RowSpace
from jaxlin.penalty import Path, Penalty
from jaxlin.solvers import quadratic

# Up to this condition per feature, a Gram matrix gives coefficients to about twelve digits.
MOST_POLISHED_CONDITION = 1e3
# A held-out loss from moments is kept if rounding has left it this many digits.
TRUSTED_SHARE = 1e-9
# More alphas than this gain nothing by sharing a call, and would delay an interruption.
MOST_ALPHAS = 1024


def _padded_size(features: int) -> int:
    """Tiny problems come in a few sizes, so that a sweep over degrees compiles only a few times."""
    return features if features > 16 else max(4, 1 << (features - 1).bit_length())


class LeastSquares:
    def __init__(self, data: FoldData) -> None:
        self.data = data
        features, train, scaling = data.problem.features, data.train, data.scaling
        product = train.product
        if not data.problem.fit_intercept:
            product = product + train.mean[:, :, None] * train.mean[:, None]
        size = _padded_size(features)
        inverse = scaling.live / scaling.scale
        self.gram = np.zeros((data.folds, size, size))
        corner = self.gram[:, :features, :features]
        np.multiply(product[:, :features, :features], inverse[:, None], out=corner)
        corner *= inverse[:, :, None]
        self.gram[:, np.arange(size), np.arange(size)] = 1
        self.cross, *weights = np.zeros((3, data.folds, size))
        self.cross[:, :features] = product[:, -1, :features] * inverse
        for part, weight in zip(weights, data.penalty_weights(scaling.scale), strict=True):
            part[:] = 1
            part[:, :features] = np.where(scaling.live, weight, 1)
        self.weights = Penalty(*weights)
        floor = (EPS * train.mean[:, -1]) ** 2 + np.finfo(float).tiny / EPS**2
        self.null = np.maximum(product[:, -1, -1] / 2, floor)
        self._spaces: dict[int, RowSpace] = {}

    def path(self, alpha: np.ndarray, l1_ratio: float, accuracy: Accuracy) -> Iterator[Lanes]:
        """The lanes of every fold for descending `alpha`, a chunk of alphas at a time."""
        size = even_size(len(alpha), min(MOST_ALPHAS, BUDGET_BYTES // self.cross.nbytes // 2))
        for part in chunks(len(alpha), size):
            lanes = self._solve(slice(None), padded(alpha[part], size), l1_ratio, accuracy)
            yield lanes.take(np.s_[:, : part.stop - part.start])

    def polish(
        self, fold: int, alpha: float, l1_ratio: float, accuracy: Accuracy, start: Lanes
    ) -> Lanes:
        return self._solve(slice(fold, fold + 1), np.array([alpha]), l1_ratio, accuracy)

    def _solve(self, folds: slice, alpha: np.ndarray, l1_ratio: float, accuracy: Accuracy) -> Lanes:
        features = self.data.problem.features
        path = Path(alpha, l1_ratio, Penalty(self.weights.l1[folds], self.weights.ridge[folds]))
        moments = self.gram[folds], self.cross[folds], self.null[folds]
        solution = quadratic.solve(*moments, path, accuracy.tol, accuracy.polish, accuracy.max_iter)
        coef, gap, n_iter, condition = (np.array(part) for part in solution)
        coef = coef[..., :features]
        doubtful = ~(gap <= accuracy.tol)
        if accuracy.polish:
            doubtful |= ~(condition <= MOST_POLISHED_CONDITION * features)[:, None]
        doubtful &= n_iter < accuracy.max_iter
        for index in np.flatnonzero(doubtful.any(1)):
            fold, redo = range(self.data.folds)[folds][index], doubtful[index]
            better = self._solve_accurately(fold, alpha, l1_ratio, coef[index], redo, accuracy)
            coef[index, redo], gap[index, redo] = better.coef[0, redo], better.gap[0, redo]
            n_iter[index, redo] += better.n_iter[0, redo]
        scaling = self.data.scaling
        coef *= (scaling.live / scaling.scale)[folds, None]
        return finish(self.data, folds, coef, accuracy.status(gap, n_iter), gap, n_iter)

    def _solve_accurately(
        self, fold: int, alpha: Array, l1_ratio: float, start: Array, redo: Array, accuracy: Accuracy
    ) -> quadratic.Solution:
        """The same lanes from a QR factor of the rows, which does not square the condition."""
        if fold not in self._spaces:
            self._spaces[fold] = RowSpace.of(self.data, fold)
        space = self._spaces[fold]
        features, target = len(space.singular), space.target[:, 0]
        weights = Penalty(*(part[fold : fold + 1, :features] for part in self.weights))
        start = np.nan_to_num(start)
        smooth = redo & (alpha * l1_ratio == 0)
        if smooth.any():
            basis, rotation, weight = space.whitening(weights.ridge[0])
            shrunk = target[space.singular > 0] @ rotation / (1 + alpha[smooth, None] * weight)
            start[smooth] = shrunk @ rotation.T @ basis.T
        solution = quadratic.solve_root(
            space.singular, space.directions, target, self.null[fold], Path(alpha, l1_ratio, weights),
            start[None], redo[None], accuracy.tol, accuracy.max_iter,
        )  # fmt: skip
        return jax.device_get(solution)


def finish(data: FoldData, folds: slice, coef: Array, *outcome: Array) -> Lanes:
    """Lanes with their best intercepts, from `coef` (folds, points, features) on `problem.X`."""
    mean = data.train.mean[folds] * data.problem.fit_intercept
    intercept = mean[:, -1:] - (coef @ mean[:, :-1, None])[..., 0]
    held_out = held_out_loss(data, folds, coef, intercept)
    return Lanes(coef / data.problem.unit, intercept, *outcome, held_out)


def held_out_loss(data: FoldData, folds: slice, coef: Array, intercept: Array) -> Array:
    """The mean squared loss from the held-out moments, or NaN where they cancel too far."""
    if not data.batch.test[folds].any():
        return np.full(intercept.shape, np.nan)
    test = data.cell_moments.merge(data.batch.test[folds])
    signed = np.concatenate([coef, -np.ones_like(coef[..., :1])], axis=-1)
    bias = (signed @ test.mean[:, :, None])[..., 0] + intercept
    error = np.einsum("fpc,fpc->fp", signed @ test.product, signed) + bias**2
    rounding = EPS * (abs(signed) @ np.sqrt(test.square)[:, :, None])[..., 0] ** 2
    return np.where((rounding < TRUSTED_SHARE * error) & (test.weight > 0)[:, None], error / 2, np.nan)
