"""Wide data with no L1 penalty: the coefficients lie in the span of the training rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlin import parallel
from jaxlin.arrays import EPS, Array, bucket
from jaxlin.engine.lanes import Accuracy, Lanes
from jaxlin.engine.wide_fold import WideFold
from jaxlin.problem import MOST_COEFFICIENTS, Problem
from jaxlin.solvers.newton import SAFETY
from jaxlin.status import Status

# The rows' inner products square the condition. Past this, the rows are factorised instead.
MOST_KERNEL_CONDITION = 1e6


def has_row_space(problem: Problem) -> bool:
    """Whether the reduction applies, and leaves a problem that is cheap to factorise."""
    width = problem.rows + np.count_nonzero(problem.penalty_factor == 0)
    order = width * (problem.outputs if problem.family.shift_invariant else 1)
    small = order <= MOST_COEFFICIENTS / 2 and width < problem.features
    return bool(small) and problem.bounds is None and not problem.is_sparse


class RowSpan:
    """A fold as a ridge on at most as many columns as rows, followed by any unpenalised ones."""

    def __init__(self, fold: WideFold) -> None:
        self.fold, ridge, problem = fold, fold.weights.ridge, fold.problem
        self.free = np.flatnonzero(fold.live & (ridge == 0))
        # On columns times `stretch`, the ridge is plain and has the weight `strength`.
        self.strength = ridge[fold.live & (ridge > 0)].min(initial=1e300)
        self.stretch = np.sqrt(
            np.divide(self.strength, ridge, out=0 * ridge, where=fold.live & (ridge > 0))
        )
        self.basis: Array = None
        kernel = sum(rows @ rows.T for rows in map(self._rows, fold.slabs()))
        values, left = np.linalg.eigh(kernel)
        values, left = values[problem.fit_intercept :], left[:, problem.fit_intercept :]
        if len(values) and values[0] > values[-1] / MOST_KERNEL_CONDITION:
            self.dual, scores = left / np.sqrt(values), left * np.sqrt(values)
        else:
            scores = self._factorised()
        # A few widths, so that the folds share compiled code.
        width = bucket(problem.rows) + len(self.free)
        X, factor = np.zeros((problem.rows, width)), np.full(width, self.strength)
        X[fold.rows, : scores.shape[1]] = scores / np.sqrt(fold.share[fold.rows, None])
        X[:, width - len(self.free) :], factor[width - len(self.free) :] = (
            fold.columns(self.free),
            0,
        )
        self.rank = scores.shape[1]
        self.data = fold.narrow(
            replace(problem, X=X, standardize=False, penalty_factor=factor, unit=np.ones(width))
        )

    def _rows(self, part: slice) -> Array:
        fold = self.fold
        rows = fold.problem.X[fold.rows, part] - fold.centre[part]
        rows *= fold.gain[part] * self.stretch[part]
        rows *= np.sqrt(fold.share[fold.rows, None])
        return rows

    def _factorised(self) -> Array:
        """Householder's QR keeps the digits of small columns if the large ones come first."""
        order = np.argsort(-self.stretch, kind="stable")
        columns = self._rows(slice(None)).T[order]
        basis, upper = np.linalg.qr(columns)
        left, singular, _ = np.linalg.svd(upper)
        basis = basis @ left[:, singular > EPS * (16 + len(singular) / 2) * singular[0]]
        self.basis = basis[np.argsort(order)]
        return columns.T @ basis

    def solve(
        self, solver_for: Callable[..., Any], alpha: Array, accuracy: Accuracy, into: Lanes
    ) -> None:
        """Fills `into` (alphas,)."""
        fold, problem = self.fold, self.fold.problem
        lanes = (
            solver_for(self.data, len(alpha))
            .path(alpha, 0.0, accuracy, lambda lanes: parallel.checkpoint())
            .take(0)
        )
        small = lanes.coef.reshape(len(alpha) * problem.outputs, -1)
        coef = into.coef.reshape(len(small), -1)
        z, free = np.zeros((len(small), problem.rows)), small[:, small.shape[1] - len(self.free) :]
        dual = small[:, : self.rank] @ self.dual.T if self.basis is None else None
        for part in fold.slabs():
            mixed = (
                small[:, : self.rank] @ self.basis[part].T
                if dual is None
                else dual @ self._rows(part)
            )
            np.multiply(mixed, self.stretch[part], out=coef[:, part])
        coef[:, self.free] = free
        for part in fold.slabs():
            z += coef[:, part] @ fold.columns(part).T
        z = (z + lanes.intercept.reshape(-1, 1)).reshape(len(alpha), problem.outputs, -1)
        gap = np.maximum(lanes.gap, SAFETY * self._overlooked(alpha, coef, z))
        level = lanes.intercept.reshape(z.shape[:2])
        fold.store(into, slice(None), coef.reshape(*level.shape, -1), level, z)
        missed = (lanes.status == Status.CONVERGED) & ~(gap <= accuracy.tol)
        into.status[:] = np.where(missed, Status.STALLED, lanes.status)
        into.gap[:], into.n_iter[:] = gap, lanes.n_iter

    def _overlooked(self, alpha: Array, coef: Array, z: Array) -> Array:
        """The most that any one column could still gain, which checks the change of basis."""
        fold, most = self.fold, np.zeros(len(coef))
        residual, alpha = fold.residual(z).reshape(len(coef), -1), alpha.repeat(z.shape[1])[:, None]
        family, offset = fold.problem.family, fold.problem.offsets(slice(None))
        curvature = family.curvature(fold.y, z + offset)[..., fold.rows].max(-1).reshape(-1, 1)
        curvature = np.maximum(curvature, min(fold.null, 1))
        for part in fold.slabs():
            ridge = alpha * fold.weights.ridge[part]
            slope = residual @ fold.columns(part) + ridge * coef[:, part]
            most = np.maximum(most, (slope**2 / (curvature + ridge)).max(1))
        return most.reshape(z.shape[:2]).max(1) / 2 / fold.null
