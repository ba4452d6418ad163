"""One logistic problem per class, all on one copy of the rows."""

from collections.abc import Callable

import jax
import numpy as np

from jaxlin.arrays import Array
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.glm import Glm
from jaxlin.engine.lanes import Accuracy, Lanes
from jaxlin.status import worst


def _combined(parts: list[Lanes]) -> Lanes:
    each = jax.tree.map(lambda *leaves: np.stack(leaves, 2), *parts)
    return Lanes(
        each.coef,
        each.intercept,
        worst(each.status, 2),
        each.gap.max(2),
        each.n_iter.max(2),
        parts[0].known_loss,
    )


class OneVsAllSolver:
    def __init__(self, data: FoldData, alphas: int) -> None:
        self.solvers = [Glm(data.one_class(code), alphas) for code in range(data.problem.outputs)]
        self.null = np.sum([solver.null for solver in self.solvers], 0)

    def path(
        self, alpha: Array, l1_ratio: float, accuracy: Accuracy, advance: Callable[[float], None]
    ) -> Lanes:
        def share(lanes: float) -> None:
            advance(lanes / len(self.solvers))

        return _combined([solver.path(alpha, l1_ratio, accuracy, share) for solver in self.solvers])

    def polish(self, alpha: Array, l1_ratio: float, accuracy: Accuracy, start: Lanes) -> Lanes:
        starts = (
            start._replace(coef=start.coef[:, :, k], intercept=start.intercept[:, :, k])
            for k in range(len(self.solvers))
        )
        return _combined(
            [
                solver.polish(alpha, l1_ratio, accuracy, one)
                for solver, one in zip(self.solvers, starts, strict=True)
            ]
        )
