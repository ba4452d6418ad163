"""Projected Newton on one training set, with every certificate taken on all of its columns."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxlin import parallel
from jaxlin.arrays import EPS, Array
from jaxlin.engine import newton_step
from jaxlin.engine.glm import UNPENALISED
from jaxlin.engine.lanes import Accuracy
from jaxlin.engine.newton_step import Matrix, Products, RowHessian
from jaxlin.engine.operator import Operator
from jaxlin.losses import Family, Poisson, Squared
from jaxlin.penalty import Penalty
from jaxlin.solvers.newton import SAFETY, SUFFICIENT
from jaxlin.status import Status

# Where no gap can close, a gradient must be too small to matter at this share of the usual
# curvature, which is the least that a float64 Hessian could show.
FAINTEST_CURVATURE = EPS
# The largest Hessian that is ever written out takes 32 MB, and about a second to factorise.
MOST_ORDER = 2000
# The interpreter's time for one conjugate-gradient step, in multiply-adds.
STEP_OVERHEAD = 2e6
# A Hessian that costs fewer conjugate-gradient steps than this is the cheaper way at once.
FEWEST_STEPS = 20
# Beyond this many steps, a fresh gradient helps more than conjugacy, which rounding wears away.
MOST_STEPS = 2000
# Only a factorisation finds the rank exactly; an unpenalised lane gets one for up to a second.
RANK_WORK = 1e10
# The working set takes columns whose gradient is this close to their L1 weight.
NEARLY_ACTIVE = 0.9
# An inner solve may leave this share of its residual's square.
FORCING = 1e-2
# Steps that lower neither the objective nor its gradient, after which rounding is the cause.
MOST_IDLE = 4
# A loss of unknown shape may be flat; it keeps at least this share of the usual curvature.
LEAST_DAMPING = 1e-12


class Training(NamedTuple):
    family: Family
    columns: Operator
    y: Array  # (outputs, rows)
    share: Array  # (rows,): sums to one
    offset: Array
    floor: Array  # each row's least loss, where `family.excess` does not take it off
    level: Array  # (outputs,): the intercepts of the model with no features
    null: float  # its loss
    weights: Penalty  # (features + 1,), at unit strength


class Point(NamedTuple):
    coef: Array  # (outputs, features + 1), for unit-scaled columns
    z: Array


class Newton:
    """Solves lanes one after another, and remembers what they showed of the data."""

    def __init__(self, training: Training, unbounded: bool) -> None:
        self.on, self.unbounded = training, unbounded
        self.live = np.r_[training.columns.inverse > 0, training.columns.intercept]
        self.needs_matrix = False
        family, y, share = training.family, training.y, training.share
        z = np.broadcast_to(training.level[:, None] + training.offset, y.shape)
        self.usual = (family.curvature(y, z) @ share).mean()
        if not family.saturates:
            self.usual = (family.derivative(y, z) ** 2 @ share)[0] / training.null or 1.0

    def at(self, coef: Array) -> Point:
        on = self.on
        z = on.columns.times(coef) if coef[:, :-1].any() else coef[:, -1:] + np.zeros(on.y.shape)
        return Point(coef, z + on.offset)

    def empty(self) -> Point:
        coef = np.zeros((len(self.on.y), len(self.live)))
        coef[:, -1] = self.on.level
        return self.at(self.on.weights.clip(coef))

    def loss(self, z: Array) -> float:
        return float((self.on.family.excess(self.on.y, z) - self.on.floor) @ self.on.share)

    def _rows(self, z: Array, damping: float) -> tuple[Array, RowHessian]:
        family, y, share = self.on.family, self.on.y, self.on.share
        curvature = family.curvature(y, z)
        weight = (curvature + damping * self.usual) * share
        hessian = RowHessian(weight, curvature if family.shift_invariant else None)
        return family.derivative(y, z) * share, hessian

    def _balanced(
        self, point: Point, damping: float, aim: float
    ) -> tuple[Point, Array, RowHessian, float]:
        """With the best intercept, without which no gap is a bound; and what it may still hide."""
        derivative, rows = self._rows(point.z, damping)
        for last in (False, False, False, True):
            slope = derivative.sum(1) * self.on.columns.intercept
            shift = -newton_step.solve(rows.total(), slope)
            doubt = np.sqrt(abs(shift @ slope) / self.on.null)
            if last or self.unbounded or not aim / 10 < doubt < 1:
                break
            z = point.z + shift[:, None]
            trial = self._rows(z, damping)
            if not np.linalg.norm(trial[0].sum(1)) < np.linalg.norm(slope):
                break
            point, (derivative, rows) = Point(point.coef.copy(), z), trial
            point.coef[:, -1] += shift
        return point, derivative, rows, doubt**2 * SAFETY if self.unbounded else doubt

    def _working_set(self, penalty: Penalty, coef: Array, gradient: Array) -> tuple[Array, bool]:
        """The columns that a step may move, and whether that is all that would."""
        used = (penalty.is_smooth_at(coef).any(0) & self.live)[:-1]
        eased = penalty._replace(l1=NEARLY_ACTIVE * penalty.l1)
        pull = abs(eased.residual(coef, gradient)).max(0)[:-1] * (~used & self.live[:-1])
        # Doubling at most keeps the free columns fewer than the rows, and their Hessian regular.
        room = max(int(used.sum()), 32 + self.on.columns.shape[0] // 50)
        if np.count_nonzero(pull) <= room:
            return np.flatnonzero(used | (pull > 0)), True
        pull -= (1 - NEARLY_ACTIVE) * penalty.l1[:-1]
        pull[used | ~self.live[:-1] | (pull == -(1 - NEARLY_ACTIVE) * penalty.l1[:-1])] = -np.inf
        best = np.argpartition(-pull, room)
        used[best[:room]] = True
        return np.flatnonzero(used), pull[best[room]] <= 0

    @cached_property
    def _whitening(self) -> tuple[Operator, Array, Array, Array]:
        on, index = self.on, np.flatnonzero(self.live[:-1])
        columns, offsets = on.columns.take(index), on.columns.offsets[index]
        found = newton_step.whitening(columns, on.share, on.weights.ridge[index], offsets)
        return columns, np.r_[index, -1], *found

    def _whitened_step(
        self, penalty: Penalty, coef: Array, derivative: Array, rows: RowHessian
    ) -> tuple[Array, float]:
        """A smooth lane's exact Newton step, however nearly dependent its columns are."""
        columns, index, basis, _ = self._whitening
        ridge = penalty.ridge[index]
        hessian = newton_step.full_hessian(columns, rows, basis)
        hessian += np.kron(np.eye(len(coef)), basis.T * ridge @ basis)
        slope = sum(derivative[:, part] @ (piece @ basis) for part, piece in columns.pieces())
        slope = slope + (ridge * coef[:, index]) @ basis
        step = -newton_step.solve(hessian, slope.ravel()).reshape(slope.shape)
        if rows.coupling is not None:
            step -= step.mean(0)
        target = coef.copy()
        target[:, index] += step @ basis.T
        return target, abs(np.vdot(step, slope)) / 2

    def _matrix_work(self, width: int, kinked: bool) -> float:
        """Infinite where the Hessian is too large to hold."""
        order, rows = len(self.on.y) * (width + 1), self.on.columns.shape[0]
        work = rows * order * (order + 100) * (1 if kinked else 3) + 5 * order**3
        return work if order <= MOST_ORDER else np.inf

    def _step(
        self, penalty: Penalty, coef: Array, gradient: Array, derivative: Array, rows: RowHessian,
        forcing: float,
    ) -> tuple[Array, Array, float, bool]:  # fmt: skip
        """The model's minimiser, its move of z, its gain, and whether that gain is exact."""
        on, kinked = self.on, penalty.kinked().any()
        columns, complete, width = on.columns, True, int(np.count_nonzero(self.live[:-1]))
        index: Array = slice(None)
        if kinked:
            index, complete = self._working_set(penalty, coef, gradient)
            columns, width, index = columns.take(index), len(index), np.r_[index, -1]
        part, start = penalty.take(index), coef[:, index]
        work = self._matrix_work(width, kinked)
        budget = work / (2 * columns.work * len(coef) + STEP_OVERHEAD)
        unpenalised = not (kinked or penalty.ridge.any())
        self.needs_matrix |= unpenalised and work < RANK_WORK
        target, exact = coef.copy(), budget < FEWEST_STEPS or (self.needs_matrix and work < np.inf)
        if not exact:
            model = Products(columns, rows, self._diagonal(columns, rows, part), ~part.kinked())
            most = int(min(budget, MOST_STEPS))
            noise = (10 * EPS) ** 2 * on.null
            target[:, index], gain, solved = newton_step.minimize(
                model, part, start, gradient[:, index], forcing, most, noise
            )
            self.needs_matrix |= not solved and work < np.inf
        elif kinked:
            matrix = Matrix(newton_step.full_hessian(columns, rows), part.ridge)
            target[:, index], gain, exact = newton_step.minimize(
                matrix, part, start, gradient[:, index], 1e-12, 100 + 3 * width, EPS**2 * on.null
            )
        else:
            target, gain = self._whitened_step(penalty, coef, derivative, rows)
        target = np.where(self.live, target, coef)
        return target, columns.times(target[:, index] - start), gain, exact and complete

    def _diagonal(self, columns: Operator, rows: RowHessian, penalty: Penalty) -> Array:
        """The preconditioner."""
        weight, ridge = rows.diagonal(), penalty.ridge
        if penalty.kinked().any() or not ridge[:-1].all():
            diagonal = columns.squares(weight) + ridge
            return np.where(diagonal > 0, diagonal, np.inf)
        # The columns have unit scale, and a ridge covers those whose rows have little curvature.
        diagonal = weight.sum(1, keepdims=True) + ridge
        if columns.shape[1] > columns.shape[0]:
            # Steps in the ridge's own metric keep to the row space, which has fewer eigenvalues.
            typical = np.median((diagonal / ridge)[:, :-1:17])
            diagonal = np.maximum(diagonal, 2 * typical * ridge)
        return diagonal

    def _least_norm(self, coef: Array) -> Array:
        """The same predictions by the limit of ridge, if conjugate gradients can find it."""
        on, metric = self.on, np.where(self.live, self.on.weights.ridge, np.inf)
        least = metric[metric > 0].min(initial=1e300)
        # Unpenalised columns take all that they can; the intercept is orthogonal to the rest.
        metric = np.r_[np.maximum(metric[:-1] / least, 1e-8), 1]
        rows = RowHessian(np.broadcast_to(on.share, on.y.shape))
        model = Products(on.columns, rows, metric, None)
        size, pull = model.along(coef)
        nothing = Penalty(np.zeros(1), np.zeros(1))
        found = newton_step.minimize(model, nothing, 0 * coef, -pull(), 1e-28, 5 * MOST_STEPS)[0]
        return found if model.along(found - coef)[0] <= 1e-20 * size else coef

    def solve(
        self, penalty: Penalty, point: Point, accuracy: Accuracy, aim: float
    ) -> tuple[Point, int, float, int]:
        """The minimum, its status, its gap and the steps taken. An `aim` of zero is rounding's."""
        on, family, kinked = self.on, self.on.family, penalty.kinked().any()
        free = self.live & (penalty.l1 == 0) & (penalty.ridge == 0)
        can_separate = family.classifies or isinstance(family, Poisson)
        unproven = can_separate and free[:-1].any() and not self.unbounded
        damping, separable = 1e-2 * (not family.saturates), self.unbounded
        least_size, idle, fell, gain, n_iter = np.inf, 0, True, np.inf, 0
        while True:
            parallel.checkpoint()
            point, derivative, rows, doubt = self._balanced(point, damping, max(aim, 1e-14))
            coef, loss = point.coef, self.loss(point.z)
            gradient = on.columns.transposed_times(derivative)
            objective = loss + penalty.value(coef).sum()
            residual = penalty.residual(coef, gradient)[:, :-1] ** 2
            stiffness = penalty.ridge[:-1]
            size = (residual / (self.usual + stiffness)).sum() / on.null + doubt**2
            gap = (residual / np.maximum(stiffness, FAINTEST_CURVATURE * self.usual)).sum() / 2
            dual = _duality_gap(penalty, coef, gradient, loss) if kinked else objective
            gap, linear = min(gap, dual) / on.null + doubt, dual < gap
            goal = aim * (np.clip(objective / on.null, 1e-4, 1) if family.saturates else 1)
            idle = 0 if fell or size < least_size / 2 else idle + 1
            least_size, met = min(size, least_size), gap <= accuracy.tol and not unproven
            if met and (gap <= goal or idle or size < (10 * EPS) ** 2):
                break

            # Solve the model no better than it is true, nor than the certificate needs.
            needed = (max(goal, EPS**2) / gap) ** (1 + linear) / 10
            true = 0 if isinstance(family, Squared) and not kinked else min(size**0.5, FORCING)
            forcing = min(max(true, needed, 1e-16), FORCING)
            target, move, gain, exact = self._step(
                penalty, coef, gradient, derivative, rows, forcing
            )
            gain /= on.null
            if exact and damping <= 100 * LEAST_DAMPING:
                # A kink can hide a gain of the first order from the model.
                gap = min(gap, (SAFETY * gain) ** (0.5 if kinked else 1))
            if unproven and SAFETY * gain <= UNPENALISED and size <= UNPENALISED:
                unproven, drift = False, on.columns.times((target - coef) * free)
                if family.shrinkage(on.y, point.z, drift).max() > 0.5:
                    separable, gap = True, min(gap, SAFETY * gain)
                    self.unbounded = bool((self.live & ~free).any())
                    break
            met = gap <= accuracy.tol and not unproven
            if idle >= MOST_IDLE or n_iter >= accuracy.max_iter or (met and gap <= goal):
                break
            if met and separable:
                break
            point, length, fell = self._search(penalty, point, gradient, loss, target, move)
            n_iter += 1
            if damping:
                damping = np.clip(damping * (0.03 if length == 1 else 2 / length), LEAST_DAMPING, 1)
        status = int(accuracy.status(np.inf if unproven else gap, n_iter))
        if separable and gap <= accuracy.tol:
            status = Status.SEPARABLE
        elif not kinked and free[:-1].sum() > 1:
            point = self._limit_of_ridge(point, penalty)
        return point, status, gap, n_iter

    def _limit_of_ridge(self, point: Point, penalty: Penalty) -> Point:
        coef = point.coef.copy()
        if "_whitening" in self.__dict__:
            _, index, basis, onto = self._whitening
            if basis.shape[1] < len(basis):
                coef[:, index] = coef[:, index] @ onto @ basis.T
        elif not penalty.ridge.any():
            coef = self._least_norm(coef)
        moved = self.at(coef)
        harm = self.loss(moved.z) - self.loss(point.z) + penalty.change(point.coef, coef).sum()
        return moved if harm <= UNPENALISED * self.on.null else point

    def _search(
        self, penalty: Penalty, point: Point, gradient: Array, loss: float, target: Array,
        move: Array,
    ) -> tuple[Point, float, bool]:  # fmt: skip
        """The next point, the share of the step taken, and whether the objective visibly fell."""
        step, noise = target - point.coef, 32 * EPS * (abs(loss) + self.on.null)
        slope = min(np.vdot(gradient, step) + penalty.change(point.coef, target).sum(), 0)
        for length in 0.4 ** np.arange(60):
            coef = target if length == 1 else penalty.clip(point.coef + length * step)
            z = point.z + length * move
            change = self.loss(z) - loss + penalty.change(point.coef, coef).sum()
            if change <= SUFFICIENT * length * slope + noise:
                return Point(coef, z), length, change < -noise
        return point, length, False


def _duality_gap(penalty: Penalty, coef: Array, gradient: Array, loss: float) -> float:
    """With the rows' derivatives shrunk until the L1 weights and bounds can balance them.

    The ridge counts as part of the loss. By convexity the shrinking costs at most its share of
    that loss, so no conjugate is needed.
    """
    coef, penalty = coef[:, :-1], penalty.take(np.s_[:-1])
    pull = penalty.ridge * coef
    slope = gradient[:, :-1] + pull
    strength, best = abs(slope), 0.0
    if penalty.bounds is not None:
        wall = np.where(slope > 0, *penalty.bounds)
        strength = strength * np.isinf(wall)
    shrink = 1 / np.fmax.reduce(strength / penalty.l1, None, initial=1)
    if penalty.bounds is not None:
        best = penalty.clip(
            np.where(np.isfinite(wall) & (shrink * abs(slope) > penalty.l1), wall, 0)
        )
    rest = (penalty.l1 * (abs(coef) - abs(best)) + shrink * slope * (coef - best)).sum()
    return max((1 - shrink) * (loss + np.vdot(pull, coef) / 2) + rest, 0)
