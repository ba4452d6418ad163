"""The squared loss: one pass over the rows, and the rest on features x features matrices."""

from collections.abc import Callable
from itertools import product

import jax
import numpy as np

from jaxlin import parallel
from jaxlin.arrays import EPS, Array, aligned_zeros, chunks, even_size
from jaxlin.engine import direct
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.lanes import (
    BUDGET_BYTES,
    Accuracy,
    Lanes,
    device_gain,
    fold_groups,
    join,
    padded,
)
from jaxlin.engine.reduction import RowSpace
from jaxlin.mapped import is_mapped
from jaxlin.moments import Moments
from jaxlin.penalty import Path, Penalty
from jaxlin.solvers import quadratic

# Up to this condition per feature, a Gram matrix gives coefficients to about twelve digits.
MOST_POLISHED_CONDITION = 1e3
# A smaller ridge on a unit-scaled column is too near the Gram matrix's rounding to steady it.
FAINT_RIDGE = 1e-10
# A held-out loss from moments is kept if rounding has left it this many digits.
TRUSTED_SHARE = 1e-9
# More alphas than this gain nothing by sharing a call, and would delay an interruption.
MOST_ALPHAS = 1024
# Folds share a call only while their lanes hold this few coefficients, and overhead dominates.
GROUP_VALUES = 2**14
# Up to this many lanes are tried in NumPy, which needs no compilation.
FEW_LANES = 4


def _padded_size(features: int) -> int:
    """Tiny problems come in a few sizes, so that a sweep over degrees compiles only a few times."""
    return features if features > 16 else max(4, 1 << (features - 1).bit_length())


class LeastSquares:
    def __init__(self, data: FoldData, alphas: int) -> None:
        self.data, self.size = data, _padded_size(data.problem.features)
        self.chunk = even_size(alphas, min(MOST_ALPHAS, BUDGET_BYTES // (16 * self.size)))
        self.groups = fold_groups(
            data.folds, device_gain() * GROUP_VALUES // (self.chunk * self.size)
        )
        train, scaling = data.train, data.scaling
        square = train.square[:, -1] + (not data.problem.fit_intercept) * train.mean[:, -1] ** 2
        floor = (EPS * train.mean[:, -1]) ** 2 + np.finfo(float).tiny / EPS**2
        self.null = np.maximum(square / 2, floor)
        self.inverse_scale = scaling.live / scaling.scale
        weights = data.penalty_weights(scaling.scale)

        def padded_with(filler: float, values: Array) -> Array:
            whole = np.full((data.folds, self.size), filler)
            np.copyto(whole[:, : data.problem.features], values, where=scaling.live)
            return whole

        bounds = weights.bounds and tuple(map(padded_with, (-np.inf, np.inf), weights.bounds))
        self.weights = Penalty(
            padded_with(1.0, weights.l1), padded_with(1.0, weights.ridge), bounds
        )
        self._spaces: dict[int, RowSpace] = {}
        # By fold and l1_ratio: the conditions that a path has met.
        self._conditions: dict[tuple[int, float], list[float]] = {}

    def path(
        self,
        alpha: np.ndarray,
        l1_ratio: float,
        accuracy: Accuracy,
        advance: Callable[[float], None],
    ) -> Lanes:
        """The lanes of every fold for descending `alpha`."""

        def solve(task: tuple[np.ndarray, slice]) -> Lanes:
            lanes = self._solve(task[0], alpha[task[1]], l1_ratio, accuracy)
            advance(lanes.status.size)
            return lanes

        parts = chunks(len(alpha), self.chunk)
        work = 100 * self.data.folds * len(alpha) * self.size**2
        done = parallel.run(solve, list(product(self.groups, parts)), work)
        return join([join(done[group], 1) for group in chunks(len(done), len(parts))], 0)

    def polish(self, alpha: Array, l1_ratio: float, accuracy: Accuracy, start: Lanes) -> Lanes:
        """Lanes of the last fold to nearly full precision, by the path's compiled code."""
        coef = start.coef * self.data.problem.unit * self.data.scaling.scale[-1]
        return self._solve(self.groups[-1][-1:], alpha, l1_ratio, accuracy, coef)

    def _normal_equations(self, folds: Array, size: int) -> tuple[Array, Array]:
        """For unit-scaled columns. A dead or padding column is a unit vector with no target."""
        features, inverse = self.data.problem.features, self.inverse_scale[folds]
        moments = self.data.second_moments(folds)
        gram = aligned_zeros((len(folds), size, size))
        cross = np.zeros((len(folds), size))
        corner = gram[:, :features, :features]
        np.multiply(moments[:, :features, :features], inverse[:, None], out=corner)
        corner *= inverse[:, :, None]
        gram.reshape(len(folds), -1)[:, :: size + 1] = 1
        cross[:, :features] = moments[:, -1, :features] * inverse
        return gram, cross

    def _directly(
        self, folds: Array, alpha: Array, l1_ratio: float, accuracy: Accuracy, guess: Array
    ) -> tuple[Array, ...] | None:
        """The coefficients, gaps and step counts, or None unless all lanes are easy."""
        features, shape = self.data.problem.features, (len(folds), len(alpha))
        if len(folds) * len(alpha) > FEW_LANES:
            return None
        coef, gap, n_iter = (
            np.zeros((*shape, features)) + guess,
            np.empty(shape),
            np.empty(shape, np.int32),
        )
        for place, (fold, gram, cross) in enumerate(
            zip(folds, *self._normal_equations(folds, features), strict=True)
        ):
            l1, ridge, bounds = self.weights.take(np.s_[fold, :features])
            met = self._conditions.get((fold, l1_ratio))
            condition = float(np.max(met)) if met and accuracy.polish else 0.0
            # The weakest ridge comes first, and its condition bounds the others'.
            for lane in reversed(range(len(alpha))):
                strength = Penalty.elastic_net(alpha[lane], l1_ratio)
                gram.flat[:: features + 1] = 1 + strength.ridge * ridge
                condition = condition or direct.condition_of(gram)
                if not condition <= MOST_POLISHED_CONDITION * features:
                    return None
                at = place, lane
                coef[at], gap[at], n_iter[at] = direct.solve(
                    gram, cross, Penalty(strength.l1 * l1, 0.0, bounds), coef[at], condition
                )
                gap[at] /= self.null[fold]
        return (
            (coef, gap, n_iter)
            if gap.max() <= accuracy.tol and n_iter.max() < accuracy.max_iter
            else None
        )

    def _compiled(
        self, folds: Array, alpha: Array, l1_ratio: float, accuracy: Accuracy, guess: Array
    ) -> tuple[Array, ...]:
        features, real = self.data.problem.features, np.s_[: len(folds), : len(alpha)]
        group, alphas = padded(folds, len(self.groups[0])), padded(alpha, self.chunk)
        start = np.zeros((len(group), self.chunk, self.size))
        wanted = np.zeros(start.shape[:2], bool)
        start[real][..., :features], wanted[real] = guess, True
        path = Path(alphas, l1_ratio, self.weights.take(group))
        request = quadratic.Request(wanted, accuracy.tol, accuracy.polish, accuracy.max_iter)
        problem = quadratic.Quadratic(
            *self._normal_equations(group, self.size), self.null[group], path
        )
        kinked = l1_ratio > 0 or self.weights.bounds is not None
        solution, pending, factors = quadratic.approach(problem, start, request, kinked)
        if np.asarray(pending).any():
            solution = quadratic.finish(problem, solution, pending, factors, request)
        coef, gap, n_iter, condition = (np.array(part) for part in solution)
        for fold, value in zip(folds, condition, strict=False):
            self._conditions.setdefault((fold, l1_ratio), []).append(value)
        coef = coef[..., :features]
        # Without a penalty to steady them, coefficients can be far off at a tiny gap.
        weakest = alphas * path.weights.ridge[:, :features].min(1, keepdims=True)
        unsteady = (alphas * l1_ratio == 0) & (weakest < FAINT_RIDGE)
        blurred = ~(condition <= MOST_POLISHED_CONDITION * features)[:, None]
        doubtful = ~(gap <= accuracy.tol) | (blurred & (accuracy.polish | unsteady))
        doubtful &= wanted & (n_iter < accuracy.max_iter)
        for index in np.flatnonzero(doubtful.any(1)):
            redo = doubtful[index]
            better = self._solve_accurately(
                group[index], alphas, l1_ratio, coef[index], request._replace(wanted=redo[None])
            )
            coef[index, redo], gap[index, redo] = better.coef[0, redo], better.gap[0, redo]
            n_iter[index, redo] += better.n_iter[0, redo]

        return coef[real], gap[real], n_iter[real]

    def _solve(
        self, folds: Array, alpha: Array, l1_ratio: float, accuracy: Accuracy, guess: Array = 0
    ) -> Lanes:
        arguments = folds, alpha, l1_ratio, accuracy, guess
        coef, gap, n_iter = self._directly(*arguments) or self._compiled(*arguments)
        coef = coef * self.inverse_scale[folds, None]
        if (bounds := self.data.problem.bounds) is not None:
            coef = coef.clip(*bounds * self.data.problem.unit)
        mean = self.data.train.mean[folds] * self.data.problem.fit_intercept
        intercept = mean[:, -1:] - (coef @ mean[:, :-1, None])[..., 0]
        held_out = known_loss(self.data, folds, coef, intercept)
        status = accuracy.status(gap, n_iter)
        return Lanes(coef / self.data.problem.unit, intercept, status, gap, n_iter, held_out)

    def _solve_accurately(
        self, fold: int, alpha: Array, l1_ratio: float, start: Array, request: quadratic.Request
    ) -> quadratic.Solution:
        """The same lanes from a QR factor of the rows, which does not square the condition."""
        if fold not in self._spaces:
            self._spaces[fold] = RowSpace.of(self.data, fold)
        space = self._spaces[fold]
        features, problem = len(space.singular), self.data.problem
        free = (problem.penalty_factor == 0) & self.data.scaling.live[fold]
        if problem.bounds is not None:
            free &= np.isinf(problem.bounds).all(0)
        space, change = space.with_orthonormal(free)
        target = space.target[:, 0]
        weights = self.weights.take(np.s_[fold : fold + 1, :features])
        # A twin that `change` leaves empty is held at zero, as a dead column is.
        weights = weights._replace(
            ridge=weights.ridge + ~change.any(0), l1=weights.l1 + ~change.any(0)
        )
        start = np.nan_to_num(start) * (~free | (free.sum() < 2))
        smooth = request.wanted[0] & (alpha * l1_ratio == 0)
        if smooth.any():
            basis, rotation, weight = space.whitening(weights.ridge[0])
            shrunk = target[space.singular > 0] @ rotation / (1 + alpha[smooth, None] * weight)
            start[smooth] = shrunk @ rotation.T @ basis.T
        solution = quadratic.solve_root(
            space.singular, space.directions, target, self.null[fold],
            Path(alpha, l1_ratio, weights), start[None], request,
        )  # fmt: skip
        solution = jax.device_get(solution)
        return solution._replace(coef=solution.coef @ change.T) if free.sum() > 1 else solution


def trusted_loss(error: Array, size: Array) -> Array:
    """Half of a squared `error` that is a difference of terms of this `size`, if it has digits."""
    return np.where(EPS * size < TRUSTED_SHARE * error, error / 2, np.nan)


def _mean_loss(rows: Moments, coef: Array, intercept: Array) -> Array:
    mean, deviation = rows.mean, np.sqrt(rows.square)
    bias = (coef @ mean[:, :-1, None])[..., 0] + intercept - mean[:, -1:]
    pull = coef @ rows.product[:, :-1] - 2 * rows.product[:, -1:]
    error = np.vecdot(pull, coef) + rows.square[:, -1:] + bias**2
    size = ((abs(coef) @ deviation[:, :-1, None])[..., 0] + deviation[:, -1:]) ** 2
    return trusted_loss(error, np.where(rows.weight[:, None] > 0, size, np.inf))


def known_loss(data: FoldData, folds: Array, coef: Array, intercept: Array) -> Array:
    """`Lanes.known_loss` from the moments, or NaN where they cancel too far."""
    known = np.full((*intercept.shape, 2), np.nan)
    for index, sets in enumerate(data.scored_sets):
        if sets[folds].any():
            known[..., index] = _mean_loss(data.cell_moments.merge(sets[folds]), coef, intercept)
            if is_mapped(data.problem.X):
                # The QR route's pass over a file then serves the scores too.
                scored = sets[folds] @ data.cell_moments.weight > 0
                for at in np.flatnonzero(np.isnan(known[..., index]).any(1) & scored):
                    rows = data.few_rows(sets[folds[at]], np.zeros(coef.shape[-1] + 1))
                    miss = np.c_[intercept[at], coef[at]] @ rows[:, :-1].T - rows[:, -1]
                    known[at, :, index] = np.vecdot(miss, miss) / 2
    return known
