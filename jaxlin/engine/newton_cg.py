"""Projected Newton on one training set, with every certificate taken on all of its columns."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxlin import parallel
from jaxlin.arrays import EPS, Array
from jaxlin.engine import certificate, newton_step
from jaxlin.engine.glm import UNPENALISED
from jaxlin.engine.lanes import Accuracy
from jaxlin.engine.newton_step import Matrix, Products, RowHessian
from jaxlin.engine.operator import Operator
from jaxlin.losses import Family, Poisson, Squared
from jaxlin.penalty import Penalty
from jaxlin.solvers.newton import SAFETY, SUFFICIENT
from jaxlin.status import Status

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
FORCING = 5e-3
# Steps that lower neither the objective nor its gradient, after which rounding is the cause.
MOST_IDLE = 4
# A loss of unknown shape may be flat; it gets between these shares of the usual curvature.
LEAST_DAMPING, FIRST_DAMPING = 1e-12, 1e-2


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
    loss: float

    def rise(self, other: "Point", penalty: Penalty) -> float:
        """Of the objective, from here to `other`."""
        return other.loss - self.loss + penalty.change(self.coef, other.coef).sum()


class Step(NamedTuple):
    target: Array  # the coefficients that minimise the model
    move: Array  # of z
    gain: float  # the model's decrease
    exact: bool  # whether no step could gain more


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
        return self._point(coef, z + on.offset)

    def empty(self) -> Point:
        coef = np.zeros((len(self.on.y), len(self.live)))
        coef[:, -1] = self.on.level
        return self.at(self.on.weights.clip(coef))

    def _point(self, coef: Array, z: Array) -> Point:
        on = self.on
        return Point(coef, z, float((on.family.excess(on.y, z) - on.floor) @ on.share))

    def _noise(self, loss: float) -> float:
        return 32 * EPS * (abs(loss) + self.on.null)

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
            shift -= shift.mean() * self.on.family.shift_invariant
            doubt = np.sqrt(abs(shift @ slope) / self.on.null)
            # If the intercept alone can gain the aim, the lane needs another step anyway.
            if last or self.unbounded or not aim / 10 < doubt < aim**0.5:
                break
            z = point.z + shift[:, None]
            trial = self._rows(z, damping)
            if not np.linalg.norm(trial[0].sum(1)) < np.linalg.norm(slope):
                break
            coef = np.column_stack([point.coef[:, :-1], point.coef[:, -1] + shift])
            point, (derivative, rows) = self._point(coef, z), trial
        return point, derivative, rows, doubt**2 * SAFETY if self.unbounded else doubt

    def _working_set(self, penalty: Penalty, coef: Array, gradient: Array) -> tuple[Array, bool]:
        """The columns that a step may move, and whether that is all that would."""
        used = (penalty.is_smooth_at(coef).any(0) & self.live)[:-1]
        eased = penalty._replace(l1=NEARLY_ACTIVE * penalty.l1)
        pull = abs(eased.residual(coef, gradient)).max(0)
        near = np.flatnonzero((pull > 0)[:-1] & ~used)
        violation = pull[near] - (1 - NEARLY_ACTIVE) * penalty.l1[near]
        # Doubling at most keeps the free columns fewer than the rows, and their Hessian regular.
        room = max(int(used.sum()), 32 + self.on.columns.shape[0] // 50)
        used[near if len(near) <= room else near[np.argpartition(-violation, room)[:room]]] = True
        return np.flatnonzero(used), bool((violation > 0).sum() <= room)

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
    ) -> Step:  # fmt: skip
        """By conjugate gradients, until they have cost as much as the Hessian would."""
        on, kinked = self.on, penalty.kinked().any()
        columns, complete, width = on.columns, True, int(np.count_nonzero(self.live[:-1]))
        index: Array = slice(None)
        if kinked:
            index, complete = self._working_set(penalty, coef, gradient)
            columns, width, index = columns.take(index), len(index), np.r_[index, -1]
        part, start = penalty.take(index), coef[:, index]
        work, noise = self._matrix_work(width, kinked), (2 * EPS) ** 2 * on.null * self.usual
        budget = work / (2 * columns.work * len(coef) + STEP_OVERHEAD)
        unpenalised = not (kinked or penalty.ridge.any())
        self.needs_matrix |= unpenalised and work < RANK_WORK
        target, exact = coef.copy(), budget < FEWEST_STEPS or (self.needs_matrix and work < np.inf)
        move = None
        if not exact:
            model = Products(columns, rows, self._diagonal(columns, rows, part), ~part.kinked())
            most = int(min(budget, MOST_STEPS))
            target[:, index], gain, solved = newton_step.minimize(
                model, part, start, gradient[:, index], forcing, most, noise
            )
            self.needs_matrix |= not solved and work < np.inf
            move = model.moved
        elif kinked:
            matrix = Matrix(newton_step.full_hessian(columns, rows), part.ridge)
            target[:, index], gain, exact = newton_step.minimize(
                matrix, part, start, gradient[:, index], 1e-12, 100 + 3 * width, noise
            )
        else:
            target, gain = self._whitened_step(penalty, coef, derivative, rows)
        target = np.where(self.live, target, coef)
        if on.family.shift_invariant:  # or rounding would carry all the classes away together
            target -= (target - coef).mean(0) * ~penalty.kinked()
        move = columns.times(target[:, index] - start) if move is None else move
        return Step(target, move, gain, exact and complete)

    def _diagonal(self, columns: Operator, rows: RowHessian, penalty: Penalty) -> Array:
        """The preconditioner."""
        weight, ridge = rows.diagonal(), penalty.ridge
        if penalty.kinked().any() or not ridge[:-1].all():
            diagonal = columns.squares(weight) + ridge
            return np.where(diagonal > 0, diagonal, self.usual)
        # The columns have unit scale, and a ridge covers those whose rows have little curvature.
        diagonal = weight.sum(1, keepdims=True) + ridge
        if columns.shape[1] > columns.shape[0]:
            # Steps in the ridge's own metric keep to the row space, which has fewer eigenvalues.
            typical = np.median((diagonal / ridge)[:, :-1:17])
            diagonal = np.maximum(diagonal, 2 * typical * ridge)
        return diagonal

    def _least_norm(self, coef: Array) -> Array:
        """The same predictions by the limit of ridge, if conjugate gradients can find it."""
        on, ridge = self.on, self.on.weights.ridge[:-1]
        # Unpenalised columns take all that they can; the intercept is orthogonal to the rest.
        least = ridge[self.live[:-1] & (ridge > 0)].min(initial=1e300)
        metric = np.r_[np.maximum(ridge / least, 1e-8), 1]
        model = Products(
            on.columns, RowHessian(np.broadcast_to(on.share, on.y.shape)), metric, None
        )
        size, go = model.along(coef)
        nothing = Penalty(np.zeros(1), np.zeros(1))
        found = newton_step.minimize(model, nothing, 0 * coef, go(-1), 1e-28, MOST_STEPS)[0]
        return found if (model.moved**2 @ on.share).sum() <= 1e-20 * size else coef

    def _measure(
        self, penalty: Penalty, point: Point, gradient: Array, objective: float
    ) -> tuple[float, bool, float]:
        """The gap, whether it is of the first order in the gradient, and the gradient's square."""
        null, slopes = self.on.null, penalty.take(np.s_[:-1])
        coef, gradient = point.coef[:, :-1], gradient[:, :-1]
        residual = slopes.residual(coef, gradient)
        curved, dual = certificate.by_curvature(slopes, residual, self.usual), objective
        if slopes.kinked().any():
            dual = certificate.by_duality(slopes, coef, gradient, point.loss)
        size = (residual**2 / (self.usual + slopes.ridge)).sum()
        return min(curved, dual) / null, dual < curved, size / null

    def solve(
        self, penalty: Penalty, point: Point, accuracy: Accuracy, aim: float
    ) -> tuple[Point, int, float, int]:
        """The minimum, its status, its gap and the steps taken. An `aim` of zero is rounding's."""
        on, family, kinked = self.on, self.on.family, penalty.kinked().any()
        free = self.live & (penalty.l1 == 0) & (penalty.ridge == 0)
        can_separate = family.classifies or isinstance(family, Poisson)
        # Separated rows pass every test of the gap, so a minimum must first be shown to exist.
        unproven = can_separate and free[:-1].any() and not self.unbounded
        damping, separable = FIRST_DAMPING * (not family.saturates), self.unbounded
        least_size, lowest, idle, n_iter = np.inf, np.inf, 0, 0
        while True:
            parallel.checkpoint()
            point, derivative, rows, doubt = self._balanced(point, damping, max(aim, 100 * EPS))
            coef, gradient = point.coef, on.columns.transposed_times(derivative)
            objective = point.loss + penalty.value(coef).sum()
            gap, linear, size = self._measure(penalty, point, gradient, objective)
            gap, size = gap + doubt, size + doubt**2
            goal = aim * (np.clip(objective / on.null, 1e-4, 1) if family.saturates else 1)
            fell = objective < lowest - self._noise(point.loss)
            idle = 0 if fell or size < least_size / 2 else idle + 1
            least_size, lowest = min(size, least_size), min(objective, lowest)
            if unproven and family.classifies and not kinked and (free == self.live).all():
                # If every row's own class is the likeliest, doubling the model always gains.
                separable = family.value(on.y, point.z - on.offset).max() < np.log(2) / 2
                unproven = not separable
            finished = separable or gap <= goal or idle or size < (10 * EPS) ** 2
            if finished and gap <= accuracy.tol and not unproven:
                break

            # Solve the model no better than it is true, nor than the certificate needs.
            needed = (max(goal, EPS**2) / gap) ** (1 + linear) / 4
            true = 0 if isinstance(family, Squared) and not kinked else size
            forcing = min(max(true, needed, EPS, separable), FORCING)
            step = self._step(penalty, coef, gradient, derivative, rows, forcing)
            gain = step.gain / on.null
            if step.exact and damping <= 100 * LEAST_DAMPING:
                # A kink can hide a gain of the first order from the model.
                gap = min(gap, (SAFETY * gain) ** (0.5 if kinked else 1))
            if unproven and max(gain, size) <= UNPENALISED:
                unproven, drift = False, on.columns.times((step.target - coef) * free)
                if family.shrinkage(on.y, point.z, drift).max() > 0.5:
                    separable, gap = True, min(gap, SAFETY * gain)
                    # With some columns penalised, every later lane has these free ones too.
                    self.unbounded = bool((self.live & ~free).any())
            met = not unproven and gap <= (accuracy.tol if separable else goal)
            if met or idle >= MOST_IDLE or n_iter >= accuracy.max_iter:
                break
            point, length = self._search(penalty, point, gradient, step)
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
        return moved if point.rise(moved, penalty) <= UNPENALISED * self.on.null else point

    def _search(
        self, penalty: Penalty, point: Point, gradient: Array, step: Step
    ) -> tuple[Point, float]:
        """The next point, and the share of the step that it took."""
        change, noise = step.target - point.coef, self._noise(point.loss)
        slope = min(np.vdot(gradient, change) + penalty.change(point.coef, step.target).sum(), 0)
        for length in 0.4 ** np.arange(60):
            coef = step.target if length == 1 else penalty.clip(point.coef + length * change)
            trial = self._point(coef, point.z + length * step.move)
            if point.rise(trial, penalty) <= SUFFICIENT * length * slope + noise:
                return trial, length
        return point, length
