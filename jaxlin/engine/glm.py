"""Every other loss: Newton's method, walking down the alphas a block at a time."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from jaxlin import parallel
from jaxlin.arrays import EPS, Array, even_size
from jaxlin.engine import baseline
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.lanes import (
    WORK_PER_CALL,
    Accuracy,
    Lanes,
    device_gain,
    fold_groups,
    join,
    padded,
)
from jaxlin.engine.layout import SAMPLED_SHARE, is_one_cell
from jaxlin.engine.reduction import RowSpace
from jaxlin.penalty import Path, Penalty
from jaxlin.problem import Problem
from jaxlin.solvers import newton
from jaxlin.status import Status

# Alphas in a block share Hessians and passes. More would start further from their solutions.
BLOCK_ALPHAS = 5
# Folds in a group share passes too, but all wait for the slowest.
MOST_GROUP_FOLDS = 12
# The gap of a polished lane. Its last Newton step, taken unchecked, goes further still.
POLISHED = 1e-16
# Unpenalised lanes stop here: close enough for one exact step to reach full precision, and
# early enough that separated rows still show in the Hessian.
UNPENALISED = 1e-11
# With this many rows to a coefficient, a fraction of them gives a good start.
SAMPLED_ROWS = 300
# Further steps would fit the sample's own noise, or follow its separation.
SAMPLED_GAP, SAMPLED_STEPS = 0.1, 6
# A Hessian whose condition is below this hides no direction from the certificate.
MOST_RESOLVED_CONDITION = 1e10


class Glm:
    def __init__(self, data: FoldData, alphas: int) -> None:
        self.data, problem = data, data.problem
        self.chunk, self.groups = (
            even_size(alphas, BLOCK_ALPHAS),
            fold_groups(data.folds, MOST_GROUP_FOLDS),
        )
        self.blocks, self.centre, self.scale = data.blocks(standard=True)
        outputs = problem.outputs

        def coordinates(features: Array, intercept: float) -> Array:
            return np.tile(np.column_stack([features, np.full(data.folds, intercept)]), outputs)

        live = data.scaling.live
        self.live = coordinates(live, problem.fit_intercept) > 0
        weights = data.penalty_weights(self.scale)
        bounds = weights.bounds and tuple(map(coordinates, weights.bounds, (-np.inf, np.inf)))
        self.weights = Penalty(coordinates(weights.l1, 0), coordinates(weights.ridge, 0), bounds)

        empty = baseline.empty_model(data)
        coef: Array = np.zeros((data.folds, outputs, problem.features + 1))
        coef[:, :, -1] = empty.level
        coef = coef.reshape(data.folds, -1)
        start, loss = self.weights.clip(coef), empty.loss
        if empty.slope is None or (start != coef).any():
            # Anything improves on an infinite loss, so the first pass measures the start.
            gradient, loss = np.nan * coef, np.full(data.folds, np.inf)
        else:
            slope = (empty.slope - empty.bias * self.centre) / self.scale
            gradient = np.concatenate([slope, empty.bias], axis=-1).reshape(coef.shape) * self.live
        self.empty = newton.Point(start[:, None], gradient[:, None], loss[:, None])
        self.null, self.unbounded = empty.null, empty.unbounded
        if empty.floor is not None:
            self.blocks = self.blocks._replace(floor=empty.floor[data.layout[0]])
        self._spaces: dict[int, RowSpace] = {}
        if (free := problem.penalty_factor == 0).any():
            self._fit_unpenalised(free)

    def _fit_unpenalised(self, free: Array) -> None:
        """Paths start from the columns with no penalty, which may also separate the classes."""
        lanes = baseline.unpenalised(self.data, Glm).take(np.s_[:, 0])
        self.unbounded = self.unbounded | (lanes.status == Status.SEPARABLE)
        coef = np.zeros((*lanes.coef.shape[:-1], len(free)))
        coef[..., free] = lanes.coef
        start = self.weights.clip(self.in_solver_units(coef, lanes.intercept))[:, None]
        self.empty = newton.Point(start, np.nan * start, np.full((len(start), 1), np.inf))

    def path(
        self,
        alpha: Array,
        l1_ratio: float,
        accuracy: Accuracy,
        advance: Callable[[float], None],
        mends: bool = True,
    ) -> Lanes:
        """The lanes of every fold for descending `alpha`."""
        penalised = alpha[alpha > 0]

        def descend(folds: Array) -> Lanes:
            walk, parts = Walk(self, folds, l1_ratio, accuracy, mends), []
            rest = penalised
            while len(block := rest[: self.chunk]):
                count = (
                    len(block)
                    if walk.kinked
                    else (block >= block[0] / newton.MOST_SMOOTH_SPAN).sum()
                )
                parts.append(walk.solve(block[:count]))
                advance(parts[-1].status.size)
                rest = rest[count:]
            if zeros := len(alpha) - len(penalised):
                parts.append(walk.solve(alpha[-1:]).take(np.s_[:, np.zeros(zeros, int)]))
                advance(parts[-1].status.size)
            return join(parts, axis=1)

        return join(parallel.run(descend, self.groups, np.inf), axis=0)

    def polish(self, alpha: Array, l1_ratio: float, accuracy: Accuracy, start: Lanes) -> Lanes:
        """Lanes of the last fold to nearly full precision, by the program that solved the path."""
        guess = self.in_solver_units(start.coef[0], start.intercept[0])

        def finish(lane: int) -> Lanes:
            if alpha[lane] == 0:  # finished already
                return start.take(np.s_[:, lane, None])
            return Walk(self, self.groups[-1][-1:], l1_ratio, accuracy, True).solve(
                alpha[lane, None], guess[lane]
            )

        return join(parallel.run(finish, range(len(alpha)), 100 * self.blocks.X.size), axis=1)

    def in_solver_units(self, coef: Array, intercept: Array) -> Array:
        coef = coef * self.data.problem.unit
        level = intercept + coef @ self.centre
        return np.concatenate([coef * self.scale, level[..., None]], axis=-1).reshape(len(coef), -1)

    def in_input_units(self, coef: Array) -> tuple[Array, Array]:
        problem = self.data.problem
        coef = coef.reshape(*coef.shape[:2], *problem.coef_shape[:-1], -1)
        slopes = coef[..., :-1] / self.scale
        if problem.bounds is not None:
            slopes = slopes.clip(*problem.bounds * problem.unit)
        intercept = coef[..., -1] - slopes @ self.centre
        if problem.family.shift_invariant:
            intercept = intercept - intercept.mean(-1, keepdims=True)
        return slopes / problem.unit, intercept

    def mend(
        self, fold: int, alpha: Array, l1_ratio: float, accuracy: Accuracy, lanes: Lanes
    ) -> None:
        """Redo, in place, the fold's `lanes` whose penalty leaves some direction unresolved."""
        data = self.data
        if fold not in self._spaces:
            self._spaces[fold] = RowSpace.of(data, fold)
        space, live = self._spaces[fold], data.scaling.live[fold]
        weights = data.penalty_weights(data.scaling.scale).take(fold)
        strength = Penalty.elastic_net(alpha[:, None], l1_ratio)
        stiffness = strength.ridge * weights.ridge + (strength.l1 * weights.l1).clip(0, 1) ** 2
        curvature = space.singular**2 + np.where(live, stiffness, 1) @ space.directions.T**2
        smooth = (alpha * l1_ratio == 0) & (weights.bounds is None)
        # Along an exact dependency only an L1 part can gain, and the certificate sees that.
        hidden = ~smooth & ((curvature < 100 * EPS) & (space.singular > 0)).any(1)
        lanes.status[hidden], lanes.gap[hidden] = Status.STALLED, np.inf
        redo = smooth & (curvature < len(live) / MOST_RESOLVED_CONDITION).any(1)
        if redo.any() and space.singular.any():
            better = self._whitened(fold, space.whitening(weights.ridge), alpha[redo], accuracy)
            for part, new in zip(lanes[:5], better[:5], strict=True):
                part[redo] = new

    def _whitened(
        self, fold: int, whitening: tuple[Array, ...], alpha: Array, accuracy: Accuracy
    ) -> Lanes:
        """Ridge lanes of one fold, solved on orthonormal combinations of its columns."""
        problem, scaling = self.data.problem, self.data.scaling
        basis, rotation, weight = whitening
        basis = basis * (scaling.live / scaling.scale)[fold, :, None]

        def narrow(part: FoldData) -> Problem:
            problem, (rows, row_weight) = part.problem, part.training_weights(fold)
            return replace(
                problem,
                X=(problem.X[rows] - scaling.centre[fold]) @ basis @ rotation,
                y=problem.y[rows],
                offset=None if problem.offset is None else problem.offset[rows],
                weight=row_weight,
                class_weight=None,
                standardize=False,
                penalty_factor=np.maximum(weight, np.finfo(float).tiny),
                unit=np.ones(len(weight)),
            )

        data = self.data.derived(narrow)
        lanes = Glm(data, 1).path(alpha, 0.0, accuracy, lambda lanes: None, mends=False).take(0)
        coef = lanes.coef @ rotation.T @ basis.T
        intercept = lanes.intercept - coef @ scaling.centre[fold]
        return lanes._replace(coef=coef / problem.unit, intercept=intercept)


class Walk:
    """Some folds on their way down a path, each block started from the last."""

    def __init__(
        self, glm: Glm, folds: Array, l1_ratio: float, accuracy: Accuracy, mends: bool
    ) -> None:
        self.glm, self.l1_ratio, self.accuracy, self.mends = glm, l1_ratio, accuracy, mends
        self.count, self.folds = len(folds), padded(folds, len(glm.groups[0]))
        self.point = newton.Point(*(part[self.folds] for part in glm.empty))
        self.alpha, self.kinked = np.zeros(0), l1_ratio > 0 or glm.weights.bounds is not None
        self.blocks = glm.blocks
        if not np.array_equal(self.folds, np.arange(glm.data.folds)):
            weight, share = map(glm.blocks.host, (glm.blocks.weight, glm.blocks.share))
            self.blocks = self.blocks._replace(weight=weight, share=share).of_folds(self.folds)
        count, size = glm.live[self.folds].shape
        reference = self.blocks.zeros(count)
        self.curvature = newton.Curvature(
            np.zeros((count, size, size)), reference, np.True_, np.True_
        )

    def _extrapolate(self, alpha: Array) -> tuple[Array, Array]:
        """A guess at the next coefficients, and at the gradient there, from the last block."""
        coef, gradient, _ = self.point
        reach = np.zeros((len(alpha), 1))
        if len(self.alpha) > 1 and self.alpha[-2] > self.alpha[-1] and alpha[-1] > 0:
            reach[:, 0] = np.log(alpha / self.alpha[-1]) / np.log(self.alpha[-1] / self.alpha[-2])
            # A straight line is no guide far beyond a halving of alpha.
            reach = reach * np.minimum(1, 1 / np.log(self.alpha[-1] / alpha).clip(EPS))[:, None]
            reach = np.minimum(reach, 2 * BLOCK_ALPHAS)
        guess = (
            part[:, -1:] + reach * (part[:, -1:] - part[:, -2:][:, :1]) for part in (coef, gradient)
        )
        return next(guess), next(guess)

    def _has_many_rows(self) -> bool:
        data, size = self.glm.data, self.glm.live.shape[1]
        many = data.problem.rows > max(SAMPLED_ROWS * size, 2**14) and data.folds == 1
        # A poor guess must have the empty model to fall back on.
        has_start = bool(np.isfinite(self.point.loss).all())
        return many and has_start and not self.blocks.spread and is_one_cell(data.cell_rows)

    def _on_a_sample(
        self, path: Path, setting: newton.Setting, start: Array, wanted: Array
    ) -> Array:
        """The first steps, which need no precision, on a fraction of the rows."""
        used = np.int32(-(-int(self.blocks.used) // SAMPLED_SHARE))
        weight, share = np.asarray(self.blocks.weight), np.asarray(self.blocks.share)
        total = share[:used, 0] @ weight[:used, 0].sum(1)
        sample = self.blocks._replace(used=used, share=share / (total + EPS))
        unknown = self.point._replace(loss=self.point.loss + np.inf)
        state = newton.begin(unknown, start, None, self.curvature, wanted, self.kinked)
        rough = setting._replace(aim=np.float64(SAMPLED_GAP), exact=np.False_)
        state = newton.advance(
            self.glm.data.problem.family, sample, path, rough, state, SAMPLED_STEPS
        )
        return np.asarray(state.trial) if np.isfinite(np.asarray(state.trial)).all() else start

    def solve(self, alpha: Array, guess: Array | None = None, hasty: bool = False) -> Lanes:
        """The next block: alphas that are all positive, or one zero.

        If `hasty`, unpenalised lanes stop at `tol`, and are STALLED unless that shows a minimum.
        """
        glm, folds, accuracy = self.glm, self.folds, self.accuracy
        real, alpha = np.s_[: self.count, : len(alpha)], padded(alpha, glm.chunk)
        wanted = np.zeros((len(folds), len(alpha)), bool)
        wanted[real] = True
        family, unpenalised = glm.data.problem.family, alpha[-1] == 0 and not hasty
        aim = min(accuracy.tol, UNPENALISED if unpenalised else POLISHED if accuracy.polish else 1)
        setting = newton.Setting(
            glm.live[folds], glm.null[folds], np.float64(aim), unpenalised, accuracy.max_iter
        )
        path = Path(alpha, self.l1_ratio, glm.weights.take(folds))
        last = newton.Point(*(part[:, -1:] for part in self.point))
        trial = self._extrapolate(alpha)
        if guess is not None:
            trial[0][real], trial = guess, (trial[0], None)
        start = path.weights.take(np.s_[:, None]).clip(trial[0])
        if guess is None and not len(self.alpha) and self._has_many_rows():
            start, trial = self._on_a_sample(path, setting, start, wanted), (None, None)
        state = self.blocks.beside(
            newton.begin(last, start, trial[1], self.curvature, wanted, self.kinked)
        )

        work = self.blocks.X.size * glm.data.problem.outputs * state.trial[..., 0].size
        per_call = int(
            max(
                1,
                device_gain()
                * WORK_PER_CALL
                // (work + self.blocks.X.size * state.trial.shape[-1]),
            )
        )
        until = 0
        while not np.asarray(state.done).all():
            parallel.checkpoint()
            until += per_call
            state = newton.advance(family, self.blocks, path, setting, state, until)

        point = jax.device_get(state.point)
        self.point, self.alpha = newton.Point(*(part[:, real[1]] for part in point)), alpha[real[1]]
        gap, n_iter = np.array(state.gap), np.array(state.n_iter)
        # Where the path has all but stopped moving, the Hessians serve the next block too.
        self.curvature = state.curvature._replace(stale=n_iter.max() > 2)
        status, coef = accuracy.status(gap, n_iter), point.coef
        close = gap <= 10 * UNPENALISED
        separable = glm.unbounded[folds, None] & (gap <= accuracy.tol)
        if unpenalised:
            separable |= close & np.asarray(newton.is_separable(family, self.blocks, state))
        status[separable] = Status.SEPARABLE
        if hasty and alpha[-1] == 0:
            status[~np.asarray(newton.has_minimum(family, self.blocks, state))] = Status.STALLED
        if unpenalised or accuracy.polish:
            coef = np.where((close & ~separable)[..., None], state.trial, coef)
        slopes, intercept = glm.in_input_units(coef)
        if family.shift_invariant:
            kinked = path.penalty().kinked()[0, 0, : slopes.shape[-1]]
            slopes -= slopes.mean(-2, keepdims=True) * ~kinked
        lanes = Lanes(
            slopes, intercept, status, gap, n_iter, np.full((*gap.shape, 2), np.nan)
        ).take(real)

        unresolved = ~(np.asarray(state.factors.condition)[: self.count] < MOST_RESOLVED_CONDITION)
        for index in np.flatnonzero(unresolved & self.mends):
            glm.mend(folds[index], self.alpha, self.l1_ratio, accuracy, lanes.take(index))
        return lanes
