"""Gradient descent over a grid, cut into jobs that fit the memory and occupy the cores."""

from collections.abc import Callable
from itertools import product
from typing import Any

import jax
import numpy as np

from jaxlin import parallel
from jaxlin.arrays import Array, chunks, even_size
from jaxlin.engine import exact
from jaxlin.engine.descent_job import FoldDescent, Goal, Grid, Job, step_cost
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.lanes import BUDGET_BYTES, WORK_PER_CALL, Accuracy, Lanes, join, padded
from jaxlin.engine.layout import MOST_BLOCK_ROWS
from jaxlin.engine.step_space import StepSpace
from jaxlin.losses import Squared
from jaxlin.penalty import Penalty
from jaxlin.solvers import chebyshev
from jaxlin.solvers.descent import Params, Rule
from jaxlin.status import Status

MOST_CHEBYSHEV_DEGREE = 2048
# SGD rewrites every coefficient for each row, so a job's coefficients must stay in cache.
SGD_VALUES = 2**15


def _goals(
    folds: list[FoldDescent],
    l1_ratios: list[float],
    alphas: Array,
    penalty: Penalty,
    accuracy: Accuracy,
) -> list[Goal | None]:
    data = folds[0].space.data
    if isinstance(data.problem.family, Squared) and data.problem.is_narrow and not data.gram:
        data = FoldData(data.problem, data.given_batch, gram=True)
    solver, tight = exact.solver_for(data, len(alphas)), accuracy._replace(tol=accuracy.tol / 100)
    minimum = exact.solve(solver, l1_ratios, alphas, tight, lambda lanes: parallel.checkpoint())
    goals: list[Goal | None] = []
    for index, fold in enumerate(folds):
        best, null = minimum.take(index), np.full(len(penalty.l1), solver.null[index])
        objective = fold.read(
            penalty, fold.space.to_steps(Params(best.coef, best.intercept))
        ).objective
        bound = objective - best.gap * null
        goals.append(
            Goal(bound, null, best.status == Status.SEPARABLE, bound + accuracy.tol * null)
        )
    return goals


def _job_size(
    fold: FoldDescent, rule: Rule, batch_size: int | None, job: Job, etas: int
) -> tuple[int, bool]:
    """How many lanes run together, and whether they take all their epochs in one leap."""
    problem, grid, lanes = fold.space.problem, fold.grid, len(job.eta)
    degree = chebyshev.degree_for(grid.epochs)
    leap_bytes = 8 * degree * (problem.features + etas)
    watched = job.goal is not None or grid.patience or grid.record
    bent = (
        rule.optimizer or rule.schedule or batch_size or job.penalty.l1.any() or fold.space.weights
    )
    if (
        fold.by_moments
        and not (watched or bent)
        and degree <= MOST_CHEBYSHEV_DEGREE
        and leap_bytes <= BUDGET_BYTES
    ):
        return etas * even_size(lanes // etas, BUDGET_BYTES // leap_bytes), True
    rows = min(batch_size or fold.pass_rows, problem.rows)
    width = max(
        problem.features, rows if batch_size else 0, 0 if fold.by_moments else MOST_BLOCK_ROWS
    )
    most = min(
        BUDGET_BYTES // (32 * width) // problem.outputs, WORK_PER_CALL // step_cost(problem, rows)
    )
    if batch_size == 1:
        most = SGD_VALUES // problem.features // problem.outputs
    return even_size(lanes, int(most)), False


def solve(
    data: FoldData,
    grid: Grid,
    l1_ratios: list[float],
    alphas: np.ndarray,
    accuracy: Accuracy | None,
    advance: Callable[[float], None],
) -> Lanes:
    """Lanes in the order of the grid. `accuracy` is given only with a `tol`."""
    folds = [FoldDescent(StepSpace(data, fold), grid, advance) for fold in range(data.folds)]
    penalty = Penalty.grid(alphas, l1_ratios)
    goals = _goals(folds, l1_ratios, alphas, penalty, accuracy) if accuracy else [None] * len(folds)
    etas = 1 if grid.etas is None else len(grid.etas)
    lanes = len(penalty.l1) * etas
    variants = list(product(grid.rules, grid.batch_sizes, grid.seeds))
    tasks, ends = [], []
    for (fold, goal), (rule, batch_size, seed) in product(zip(folds, goals, strict=True), variants):
        if grid.etas is None:
            eta = fold.space.stable_eta(penalty.ridge, batch_size)
        else:
            eta = np.tile(grid.etas, len(penalty.l1))
        job = jax.tree.map(lambda part: part.repeat(etas), Job(penalty, None, goal))._replace(
            eta=eta
        )
        size, leaps = _job_size(fold, rule, batch_size, job, etas)
        tasks += [
            (fold, (rule, batch_size, seed), job, part, size, etas * leaps)
            for part in chunks(lanes, size)
        ]
        ends.append(len(tasks))

    def run(task: tuple[Any, ...]) -> Lanes:
        fold, variant, job, part, size, leap_etas = task
        chunk = jax.tree.map(lambda values: padded(values[part], size), job)
        return fold.solve(*variant, chunk, leap_etas).take(slice(part.stop - part.start))

    done = parallel.run(run, tasks, len(tasks) * lanes * grid.epochs * step_cost(data.problem, 1))
    runs = [join(done[start:end], axis=0) for start, end in zip([0, *ends], ends, strict=False)]
    if len({jax.tree.structure(one.state) for one in runs}) > 1:
        runs = [one._replace(state=None) for one in runs]

    def arrange(*leaves: Array) -> Array:
        rest = leaves[0].shape[1:]
        return (
            np.reshape(leaves, (len(folds), -1, lanes, *rest))
            .swapaxes(1, 2)
            .reshape(len(folds), -1, *rest)
        )

    return jax.tree.map(arrange, *runs)
