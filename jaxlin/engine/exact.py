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
from jaxlin.losses import OneVsAll, Squared, Targets

Solver = LeastSquares | Glm | EachOutput | ManyTargets


def solver_for(data: FoldData, alphas: int) -> Solver:
    """A solver for paths of that many alphas."""
    squared = isinstance(data.problem.family, Squared)
    if not data.problem.is_narrow or (data.problem.is_sparse and not squared):
        return MatrixFree(data, alphas)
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
