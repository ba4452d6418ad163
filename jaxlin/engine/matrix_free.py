"""Paths with no large square matrix, for sparse data and where both dimensions are large."""

from collections.abc import Callable
from itertools import product
from typing import Any

import jax
import numpy as np

from jaxlin import parallel
from jaxlin.arrays import EPS, Array
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.lanes import Accuracy, Lanes
from jaxlin.engine.newton_cg import Newton, Point, Training
from jaxlin.engine.operator import Operator
from jaxlin.losses import Family, Logistic, OneVsAll, Squared
from jaxlin.penalty import Penalty
from jaxlin.solvers import constant
from jaxlin.status import worst

# Past this many stored values each further digit takes noticeable time, and polishing stops
# at this share of `tol`, not at rounding.
MOST_POLISHED_VALUES, LARGE_POLISH = 2**21, 1e-3


class MatrixFree:
    def __init__(self, data: FoldData, alphas: int) -> None:
        self.data, problem = data, data.problem
        self.family: Family = problem.family
        self.parts = [slice(None)]
        if not self.family.shift_invariant:  # each output is a problem of its own
            self.parts = [slice(output, output + 1) for output in range(problem.outputs)]
        if isinstance(self.family, Squared | OneVsAll):
            self.family = Logistic() if self.family.classifies else Squared()
        self.weights = data.penalty_weights(data.scaling.scale)
        self.share, self.y = data.row_shares(), problem.encoded(slice(None))
        self.empty = [self._empty_model(part) for part in self.parts]
        self.null = np.sum([empty.null for empty in self.empty], 0)

    def _empty_model(self, part: slice) -> constant.Constant:
        problem, y = self.data.problem, self.y[part]
        if not isinstance(self.family, Squared):
            offset = problem.offsets(slice(None))
            found = constant.fit(self.family, y, offset, self.share, problem.fit_intercept)
            return jax.device_get(found)
        mean = self.data.train.mean[:, problem.features :][:, part]
        level = mean * problem.fit_intercept
        loss = np.where(self.share > 0, self.family.value(y, level[..., None]), 0)
        floor = (EPS * mean[:, 0]) ** 2 + np.finfo(float).tiny / EPS**2
        return constant.Constant(level, np.maximum(np.vecdot(loss, self.share), floor))

    def _newton(self, fold: int, part: int) -> tuple[Newton, Array]:
        """The solver of one training set, and what was taken off its targets."""
        problem, (level, null, floor) = self.data.problem, self.empty[part]
        rows = np.flatnonzero(self.share[fold])
        y, share = self.y[self.parts[part]][:, rows], self.share[fold, rows]
        # A large mean in the targets would round every residual.
        taken = level[fold] * isinstance(self.family, Squared)
        l1, ridge, bounds = self.weights.take(fold)
        bounds = bounds and (np.append(bounds[0], -np.inf), np.append(bounds[1], np.inf))
        training = Training(
            self.family, Operator.of(self.data, fold, rows), y - taken[:, None], share,
            problem.offsets(rows), 0.0 if floor is None else floor[rows], level[fold] - taken,
            null[fold], Penalty(np.append(l1, 0), np.append(ridge, 0), bounds),
        )  # fmt: skip
        mean = np.where(y.min(1) == y.max(1), y[:, 0], y @ share)
        unbounded = problem.fit_intercept and self.family.lacks_minimum(mean)
        return Newton(training, bool(unbounded)), taken

    def path(
        self, alpha: Array, l1_ratio: float, accuracy: Accuracy, advance: Callable[[float], None]
    ) -> Lanes:
        """The lanes of every fold for descending `alpha`."""
        return self._solve(range(self.data.folds), alpha, l1_ratio, accuracy, advance)

    def polish(self, alpha: Array, l1_ratio: float, accuracy: Accuracy, start: Lanes) -> Lanes:
        """Lanes of the last fold to nearly full precision."""
        last = range(self.data.folds)[-1:]
        return self._solve(last, alpha, l1_ratio, accuracy, lambda lanes: None, start)

    def _solve(
        self, folds: range, alpha: Array, l1_ratio: float, accuracy: Accuracy,
        advance: Callable[[float], None], start: Any = None,
    ) -> Lanes:  # fmt: skip
        problem, shape = self.data.problem, (len(folds), len(alpha))
        coef = np.empty((*shape, problem.outputs, problem.features))
        intercept = np.empty((*shape, problem.outputs))
        status, gap, n_iter = (np.empty((*shape, len(self.parts)), kind) for kind in "idi")
        aim = accuracy.tol
        if accuracy.polish:
            aim *= LARGE_POLISH * (problem.X.size > MOST_POLISHED_VALUES)

        def walk(task: tuple[int, int]) -> None:
            (place, part), fold, outputs = task, folds[task[0]], self.parts[task[1]]
            newton, taken = self._newton(fold, part)
            centre, scale = self.data.scaling.centre[fold], self.data.scaling.scale[fold]
            trail: list[tuple[float, Point]] = []
            for lane, strength in enumerate(alpha):
                penalty = Penalty.elastic_net(strength, l1_ratio).times(newton.on.weights)
                if start is None or strength == 0:
                    point = _guess(newton, penalty, strength, trail)
                else:
                    slopes = np.atleast_2d(start.coef[0, lane])[outputs] * problem.unit
                    level = np.atleast_1d(start.intercept[0, lane])[outputs] + slopes @ centre
                    level -= level.mean() * self.family.shift_invariant
                    point = newton.at(penalty.clip(np.c_[slopes * scale, level - taken]))
                at = place, lane, part
                point, status[at], gap[at], n_iter[at] = newton.solve(penalty, point, accuracy, aim)
                trail = [*trail[-2:], (strength, point)]
                slopes, level = self._in_input_units(fold, point.coef, penalty)
                coef[place, lane, outputs], intercept[place, lane, outputs] = slopes, level + taken
                advance(1 / len(self.parts))

        tasks = list(product(range(len(folds)), range(len(self.parts))))
        parallel.run(walk, tasks, 10 * problem.X.size * len(tasks))
        return Lanes(
            coef.reshape(*shape, *problem.coef_shape),
            intercept.reshape(*shape, *problem.coef_shape[:-1]),
            worst(status, 2), gap.max(2), n_iter.max(2), np.full((*shape, 2), np.nan),
        )  # fmt: skip

    def _in_input_units(self, fold: int, coef: Array, penalty: Penalty) -> tuple[Array, Array]:
        problem, scaling = self.data.problem, self.data.scaling
        if self.family.shift_invariant:
            coef = coef - coef.mean(0) * ~penalty.kinked()
        slopes = coef[:, :-1] / scaling.scale[fold]
        if problem.bounds is not None:
            # Scaling back must not leave a coefficient a hair from its bound.
            for side, bound in zip(penalty.bounds or (), problem.bounds, strict=True):
                slopes = np.where(coef[:, :-1] == side[:-1], bound * problem.unit, slopes)
            slopes = slopes.clip(*problem.bounds * problem.unit)
        level = coef[:, -1] - slopes @ scaling.centre[fold]
        return slopes / problem.unit, level - level.mean() * self.family.shift_invariant


def _guess(
    newton: Newton, penalty: Penalty, alpha: float, trail: list[tuple[float, Point]]
) -> Point:
    """Where the last solutions point, if that is better than the last of them."""
    if not trail or alpha == 0:  # separation shows only on the way there
        return newton.empty()
    known, last = np.log([strength / alpha for strength, _ in trail]), trail[-1][1]
    # A curve is no guide far beyond the span that it was drawn through.
    if len(trail) < 2 or newton.unbounded or not 0 < known[-1] < -3 * np.diff(known).max():
        return last
    used = slice(-2 if penalty.kinked().any() else 0, None)  # kinks spoil a parabola
    mix = np.linalg.inv(np.vander(known[used], increasing=True))[0]
    coef = sum(weight * point.coef for weight, (_, point) in zip(mix, trail[used], strict=True))
    guess = newton.at(penalty.clip(np.where((coef * last.coef > 0) | (penalty.l1 == 0), coef, 0)))
    return guess if last.rise(guess, penalty) < 0 else last
