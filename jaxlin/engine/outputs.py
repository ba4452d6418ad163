"""One problem for each class or target, all on the same summaries of the rows."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxlin.arrays import Array
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.lanes import Accuracy, Lanes
from jaxlin.status import worst


def combined(parts: list[Lanes]) -> Lanes:
    each = jax.tree.map(lambda *leaves: np.stack(leaves, 2), *parts)
    return Lanes(
        each.coef,
        each.intercept,
        worst(each.status, 2),
        each.gap.max(2),
        each.n_iter.max(2),
        each.known_loss.mean(2),
    )


class EachOutput:
    def __init__(self, kind: Callable[[FoldData, int], Any], data: FoldData, alphas: int) -> None:
        self.kind, self.data, self.alphas = kind, data, alphas

    @property
    def solvers(self) -> Iterator[Any]:
        """Made one at a time, since each holds its own copy of the moments."""
        outputs = range(self.data.problem.outputs)
        return (self.kind(self.data.one_output(index), self.alphas) for index in outputs)

    @property
    def null(self) -> Array:
        return np.sum([solver.null for solver in self.solvers], 0)

    def path(
        self, alpha: Array, l1_ratio: float, accuracy: Accuracy, advance: Callable[[float], None]
    ) -> Lanes:
        def share(lanes: float) -> None:
            advance(lanes / self.data.problem.outputs)

        return combined([solver.path(alpha, l1_ratio, accuracy, share) for solver in self.solvers])

    def polish(self, alpha: Array, l1_ratio: float, accuracy: Accuracy, start: Lanes) -> Lanes:
        starts = (
            start._replace(coef=start.coef[:, :, k], intercept=start.intercept[:, :, k])
            for k in range(self.data.problem.outputs)
        )
        return combined(
            [
                solver.polish(alpha, l1_ratio, accuracy, one)
                for solver, one in zip(self.solvers, starts, strict=True)
            ]
        )
