"""Many more features than rows. Each fold is reduced to narrow problems for the other solvers."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from jaxlin import parallel
from jaxlin.arrays import Array
from jaxlin.engine import baseline
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.lanes import Accuracy, Lanes, join
from jaxlin.engine.matrix_free import MatrixFree
from jaxlin.engine.outputs import EachOutput
from jaxlin.engine.row_space import RowSpan, has_row_space
from jaxlin.engine.wide_fold import WideFold
from jaxlin.engine.working_sets import Outgrown, WorkingSets
from jaxlin.losses import Squared
from jaxlin.problem import NEVER_WIDE
from jaxlin.status import Status

# The largest square matrix that is formed for lanes that nothing else has certified.
MOST_RESCUED = 1500
# Far enough above the damping of `pivoting` for its decrement to be true.
LEAST_FREE_CURVATURE = 1e-8


class Wide:
    def __init__(
        self, narrow_solver: Callable[[FoldData, int], Any], data: FoldData, alphas: int
    ) -> None:
        self.narrow_solver, self.data, self.alphas = narrow_solver, data, alphas
        self.weights = data.penalty_weights(data.scaling.scale)
        self.empty = baseline.empty_model(data)
        self.null = self.empty.null

    @cached_property
    def _matrix_free(self) -> MatrixFree:
        return MatrixFree(self.data, self.alphas)

    @cached_property
    def _square(self) -> Any:
        """The last resort: only the narrow solvers decide the rank on columns of unit size."""
        problem = self.data.problem
        if problem.features * problem.outputs > MOST_RESCUED:
            return None
        data = self.data.same_folds(problem, isinstance(problem.family, Squared))
        return self.narrow_solver(data, self.alphas)

    def _blank(self, folds: int, alphas: int) -> Lanes:
        problem, shape = self.data.problem, (folds, alphas)
        return Lanes(
            np.zeros((*shape, *problem.coef_shape)),
            np.zeros((*shape, *problem.coef_shape[:-1])),
            np.zeros(shape, np.int32),
            np.zeros(shape),
            np.zeros(shape, np.int32),
            np.full((*shape, 2), np.nan),
        )

    @cached_property
    def _has_dependent_free_columns(self) -> bool:
        """Nothing but the data then limits their coefficients, and damping would hide that."""
        free = self.data.problem.penalty_factor == 0
        for index in range(self.data.folds if 1 < free.sum() <= NEVER_WIDE else 0):
            fold = WideFold(self.data, index, self.weights, self.empty)
            columns = fold.columns(np.flatnonzero(free & fold.live)) * np.sqrt(fold.share)[:, None]
            if np.linalg.eigvalsh(columns.T @ columns).min(initial=1) < LEAST_FREE_CURVATURE:
                return True
        return False

    @cached_property
    def _can_pivot(self) -> bool:
        """Pivoting needs a curvature that moves smoothly, and a minimum."""
        problem = self.data.problem
        if problem.bounds is not None or not problem.family.saturates or self.empty.unbounded.any():
            return False
        free = (problem.penalty_factor == 0).sum()
        if free > NEVER_WIDE or self._has_dependent_free_columns:
            return False
        if not free or isinstance(problem.family, Squared):
            return True
        return (
            baseline.unpenalised(self.data, self.narrow_solver).status == Status.CONVERGED
        ).all()

    def _solve(
        self,
        folds: range,
        alpha: Array,
        l1_ratio: float,
        accuracy: Accuracy,
        advance: Callable[[float], None],
        start: Lanes | None = None,
    ) -> Lanes:
        """The first lanes have an L1 part and the rest none."""
        kinked, lanes = int((alpha * l1_ratio > 0).sum()), self._blank(len(folds), len(alpha))
        if (kinked and not self._can_pivot) or (
            kinked < len(alpha) and not has_row_space(self.data.problem)
        ):
            raise Outgrown

        def solve(position: int) -> None:
            fold = WideFold(self.data, folds[position], self.weights, self.empty)
            if kinked:
                sets = WorkingSets(fold, l1_ratio, accuracy)
                sets.walk(alpha[:kinked], lanes.take(np.s_[position, :kinked]), advance, start)
            if kinked < len(alpha):
                into = lanes.take(np.s_[position, kinked:])
                RowSpan(fold).solve(self.narrow_solver, alpha[kinked:], accuracy, into)
                advance(len(alpha) - kinked)

        parallel.run(solve, range(len(folds)), np.inf)
        return lanes

    def row_span(self) -> FoldData:
        """The last fold as a narrow problem, with the same ridge fits on any of its rows."""
        return RowSpan(WideFold(self.data, -1, self.weights, self.empty)).data

    def _apart(self, l1_ratio: float) -> EachOutput | None:
        """Outputs that are not coupled have their own working sets."""
        problem = self.data.problem
        if l1_ratio and problem.outputs > 1 and not problem.family.shift_invariant:
            return EachOutput(lambda *one: Wide(self.narrow_solver, *one), self.data, self.alphas)
        return None

    def path(
        self, alpha: Array, l1_ratio: float, accuracy: Accuracy, advance: Callable[[float], None]
    ) -> Lanes:
        if apart := self._apart(l1_ratio):
            return apart.path(alpha, l1_ratio, accuracy, advance)
        try:
            lanes = self._solve(range(self.data.folds), alpha, l1_ratio, accuracy, advance)
        except Outgrown:
            solver = (self._has_dependent_free_columns and self._square) or self._matrix_free
            lanes = solver.path(alpha, l1_ratio, accuracy, advance)
        if (lanes.status == Status.STALLED).any() and self._square is not None:
            return self._square.path(alpha, l1_ratio, accuracy, lambda lanes: parallel.checkpoint())
        return lanes

    def polish(self, alpha: Array, l1_ratio: float, accuracy: Accuracy, start: Lanes) -> Lanes:
        if apart := self._apart(l1_ratio):
            return apart.polish(alpha, l1_ratio, accuracy, start)
        if vars(self).get("_square"):
            return self._square.polish(alpha, l1_ratio, accuracy, start)
        last = range(self.data.folds - 1, self.data.folds)

        def finish(lane: int) -> Lanes:
            return self._solve(
                last,
                alpha[lane, None],
                l1_ratio,
                accuracy,
                lambda lanes: None,
                start.take((0, lane)),
            )

        try:
            if not l1_ratio:
                return self._solve(last, alpha, 0.0, accuracy, lambda lanes: None)
            return join(parallel.run(finish, range(len(alpha)), np.inf), 1)
        except Outgrown:
            return self._matrix_free.polish(alpha, l1_ratio, accuracy, start)
