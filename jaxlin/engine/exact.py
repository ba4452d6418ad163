"""Finds the minimum of every lane of an `l1_ratio` x `alpha` grid."""

from collections.abc import Callable

import numpy as np

from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.glm import Glm
from jaxlin.engine.lanes import Accuracy, Lanes, join
from jaxlin.engine.least_squares import LeastSquares
from jaxlin.engine.matrix_free import MatrixFree
from jaxlin.engine.outputs import EachOutput
from jaxlin.engine.targets import ManyTargets
from jaxlin.engine.wide import Wide
from jaxlin.losses import OneVsAll, Squared, Targets

Solver = LeastSquares | Glm | EachOutput | ManyTargets | Wide | MatrixFree


def solver_for(data: FoldData, alphas: int) -> Solver:
    """A solver for paths of that many alphas."""
    problem = data.problem
    if problem.is_narrow and (isinstance(problem.family, Squared) or not problem.is_sparse):
        return _narrow_solver(data, alphas)
    return MatrixFree(data, alphas) if problem.is_sparse else Wide(_narrow_solver, data, alphas)


def _narrow_solver(data: FoldData, alphas: int) -> Solver:
    if isinstance(data.problem.family, OneVsAll):
        return EachOutput(Glm, data, alphas)
    if isinstance(data.problem.family, Targets):
        return ManyTargets(data, alphas)
    return (LeastSquares if isinstance(data.problem.family, Squared) else Glm)(data, alphas)


def solve(
    solver: Solver,
    l1_ratios: list[float],
    alphas: np.ndarray,
    accuracy: Accuracy,
    advance: Callable[[float], None],
) -> Lanes:
    """Lanes in the order of the grid. Paths are solved from the largest alpha down."""
    order = np.argsort(-alphas, kind="stable")
    paths = []
    for l1_ratio in l1_ratios:
        path = solver.path(alphas[order], l1_ratio, accuracy, advance)
        in_order = (order[1:] > order[:-1]).all()
        paths.append(path if in_order else path.take(np.s_[:, np.argsort(order)]))
    return join(paths, axis=1)
