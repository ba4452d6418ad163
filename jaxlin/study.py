"""A grid of hyperparameters on some folds, and the walk over its degrees and batches."""

import math
from collections.abc import Callable, Iterator
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxlin import polynomial, scoring
from jaxlin.arrays import Array, chunks, namespace
from jaxlin.engine import descent, exact, leave_one_out
from jaxlin.engine.descent_job import Grid
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.grid import auto_alphas
from jaxlin.engine.lanes import BUDGET_BYTES, Accuracy, Lanes, join
from jaxlin.engine.step_space import StepSpace
from jaxlin.folds import Batch, Fold, batches
from jaxlin.inputs.problem import Schema
from jaxlin.losses import Squared
from jaxlin.model import Model
from jaxlin.moments import Moments
from jaxlin.penalty import Penalty
from jaxlin.problem import Problem

DEFAULT_TOL = 1e-6
# Far more than a lane needs; the solvers end sooner by noticing that they have stalled.
MOST_NEWTON_STEPS, MOST_QUADRATIC_STEPS = 1000, 20_000
# Beyond this many folds in a batch, combining their cells costs more than another pass.
MOST_FOLDS = 48
# Overlapping folds cut the rows into many cells. Each costs a matrix, or a padded block of rows.
MOST_MOMENT_CELLS, MOST_BLOCK_CELLS = 256, 32


def _with_coef(lanes: Lanes, change: Callable[[Array], Array]) -> Lanes:
    history = lanes.history
    if history is not None and history.coef is not None:
        history = history._replace(coef=change(history.coef))
    return lanes._replace(coef=change(lanes.coef), history=history)


@dataclass
class Study:
    problem: Problem  # at the highest degree
    schema: Schema
    folds: list[Fold]  # in `fit` and `sweep`, the last one trains on all rows
    axes: dict[str, np.ndarray]
    degrees: list[int]
    l1_ratios: list[float]
    alphas: Array  # None until an automatic grid is measured
    descent: Grid | None
    tol: float | None
    max_iter: int | None
    given_rows: int  # any after these were appended from `validation`
    scores_training: bool = False
    # "loo" or "alo": rows are left out by formula, and the only fold trains on all of them.
    shortcut: str | None = None
    data_type: type[FoldData] = FoldData
    # The latest data and solver, by degree and batch: finishing the best models reuses them.
    _latest: dict[tuple[int, int], tuple[FoldData, list[Any]]] = field(default_factory=dict)
    # If the values of X are still unchecked: the problem, checked by its moments.
    in_range: InitVar[Callable[[Moments], Problem] | None] = None

    def __post_init__(self, in_range: Callable[[Moments], Problem] | None) -> None:
        if in_range is not None:
            first_needed = len(self._batches) - 1 if self.alphas is None else 0
            problem = in_range(self._data(1, first_needed)[0].cell_moments)
            if problem is not self.problem:
                self.problem, self._latest = problem, {}
        if self.alphas is None:
            data = self._data(self.schema.degree, len(self._batches) - 1)[0]
            self.alphas = self.axes["alpha"] = auto_alphas(data, self.l1_ratios)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def points(self) -> int:
        return math.prod(self.shape)

    @property
    def alpha_of_points(self) -> Array:
        outer = len(self.degrees) * len(self.l1_ratios)
        each = self.alphas.repeat(self.points // outer // len(self.alphas))
        return namespace(each).tile(each, outer)

    @property
    def holds_out(self) -> bool:
        """Whether the scored rows are those of `validation`."""
        test = self.folds[0].test
        return (
            isinstance(test, np.ndarray) and test.min(initial=self.problem.rows) >= self.given_rows
        )

    @property
    def _squared(self) -> bool:
        return isinstance(self.problem.family, Squared)

    @cached_property
    def _batches(self) -> list[Batch]:
        problem = self.problem
        order = problem.outputs * (problem.features + 1)
        values = (
            (problem.features + 1) * (problem.features + problem.outputs)
            if self._squared
            else order**2
        )
        if not problem.is_narrow:
            values = problem.features * problem.outputs
        cells = min(MOST_MOMENT_CELLS, 2 * BUDGET_BYTES // (8 * values))
        if not self._squared or self.descent is not None:
            values, cells = (
                max(values, problem.rows * problem.outputs),
                min(cells, MOST_BLOCK_CELLS),
            )
        most = min(MOST_FOLDS, 2 * BUDGET_BYTES // (8 * values))
        return list(batches(self.folds, problem.rows, most, cells))

    def _data(self, degree: int, batch: int) -> tuple[FoldData, list[Any]]:
        if (degree, batch) not in self._latest:
            width = polynomial.width(self.schema.features, degree)
            problem = self.problem.without_offset()
            problem = problem if width == problem.features else problem.columns(slice(width))
            gram = self._squared and problem.is_narrow
            if self.descent is not None:
                gram = self.descent.needs_gram(problem, self.points)
            data = self.data_type(problem, self._batches[batch], gram, self.scores_training)
            self._latest = {(degree, batch): (data, [])}
        return self._latest[degree, batch]

    def _solver(self, degree: int, batch: int) -> Any:
        data, kept = self._data(degree, batch)
        if not kept:
            kept.append(exact.solver_for(data, len(self.alphas)))
        return kept[0]

    def accuracy(self, polish: bool) -> Accuracy:
        most = MOST_QUADRATIC_STEPS if self._squared else MOST_NEWTON_STEPS
        return Accuracy(self.tol or DEFAULT_TOL, self.max_iter or most, polish)

    def _widened(self, lanes: Lanes) -> Lanes:
        """With zeros for the terms of higher degrees."""

        def widen(coef: Array) -> Array:
            return np.pad(
                coef, [(0, 0)] * (coef.ndim - 1) + [(0, self.problem.features - coef.shape[-1])]
            )

        return lanes if len(self.degrees) == 1 else _with_coef(lanes, widen)._replace(state=None)

    def run(self, polish: bool, advance: Callable[[float], None]) -> Iterator[tuple[Batch, Lanes]]:
        """Every lane, a batch of folds at a time."""
        accuracy = self.accuracy(polish)
        for index, batch in enumerate(self._batches):
            parts = []
            for degree in self.degrees:
                if self.descent is None:
                    lanes = exact.solve(
                        self._solver(degree, index), self.l1_ratios, self.alphas, accuracy, advance
                    )
                else:
                    checked = self.accuracy(False) if self.tol else None
                    data = self._data(degree, index)[0]
                    lanes = descent.solve(
                        data, self.descent, self.l1_ratios, self.alphas, checked, advance
                    )
                parts.append(self._widened(lanes))
            lanes = join(parts, axis=1)
            yield batch, lanes._replace(alpha=np.tile(self.alpha_of_points, (len(batch.folds), 1)))

    def left_out(self, path: Lanes, advance: Callable[[float], None]) -> Array:
        """Each row's z without it, (points, outputs, rows), by formula from `path` (1, points)."""
        penalties, parts = Penalty.grid(self.alphas, self.l1_ratios), []
        for degree, points in zip(
            self.degrees, chunks(self.points, len(penalties.l1)), strict=True
        ):
            data = self._data(degree, 0)[0]
            if self.shortcut == "loo":
                data = data if data.problem.is_narrow else self._solver(degree, 0).row_span()
                parts.append(leave_one_out.ridge(data, penalties.ridge))
            else:
                lanes = path.take((0, points))
                lanes = lanes._replace(coef=lanes.coef[..., : data.problem.features])
                parts.append(leave_one_out.approximate(data, lanes, penalties, advance))
        z = join(parts, axis=0)
        if self._squared and self.problem.offset is not None:
            z += self.problem.offset
        rows = np.flatnonzero(np.isnan(z).any((0, 1)))
        if len(rows):
            refits = replace(self, folds=list(map(Fold, rows[:, None])), shortcut=None, _latest={})
            lanes = join([lanes for _, lanes in refits.run(False, advance)], axis=0)
            for fold, *model in zip(refits.folds, lanes.coef, lanes.intercept, strict=True):
                z[..., fold.test] = scoring.predictor(self.problem, fold.test, *model)
        return z

    def model(self, lanes: Lanes, degree: int | None = None) -> Model:
        schema = self.schema if degree is None else self.schema._replace(degree=degree)
        return Model(*lanes[:5], lanes.alpha, lanes.history, lanes.state, schema)

    def finish(self, path: Lanes, points: tuple[Array, ...]) -> list[Model]:
        """Models of `path` (1, points) that differ in alpha alone, to nearly full precision."""
        sizes = len(self.degrees), len(self.l1_ratios), len(self.alphas)
        distinct = np.unique(points)
        place = np.unravel_index(distinct * math.prod(sizes) // self.points, sizes)
        degree, l1_ratio, alphas = (
            self.degrees[place[0][0]],
            self.l1_ratios[place[1][0]],
            self.alphas[place[2]],
        )
        order = np.argsort(-alphas, kind="stable")
        width = polynomial.width(self.schema.features, degree)
        lanes = _with_coef(path.take(np.s_[:, distinct[order]]), lambda coef: coef[..., :width])
        if self.descent is None:
            solver = self._solver(degree, len(self._batches) - 1)
            lanes = solver.polish(
                alphas[order], l1_ratio, self.accuracy(True), lanes._replace(alpha=None)
            )
            lanes = lanes._replace(alpha=alphas[None, order])
        position = distinct[order].tolist().index
        return [self.model(lanes.take((0, position(point))), degree) for point in points]

    def stable_eta(self) -> float:
        """A step that is stable on all rows, for every penalty and batch size."""
        assert self.descent is not None
        self._latest = {}
        space = StepSpace(
            FoldData(
                self.problem.without_offset(),
                next(batches(self.folds[-1:], self.problem.rows, 1)),
                self.problem.is_narrow,
            ),
            0,
        )
        ridge = np.array([self.alphas.max() * (1 - min(self.l1_ratios))])
        return min(space.stable_eta(ridge, size).item() for size in self.descent.batch_sizes)
