"""The minimum on each resample. Newton's method starts from the fit on all the rows."""

from collections.abc import Sequence

import numpy as np

from jaxlin.arrays import Array, aligned_zeros, even_size
from jaxlin.engine import exact
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.glm import Glm, Walk
from jaxlin.engine.lanes import BUDGET_BYTES, Accuracy, Lanes
from jaxlin.engine.outputs import combined
from jaxlin.engine.resamples import MOST_TABLE_BYTES, Resamples, Sample, pair_table
from jaxlin.folds import ALL_ROWS, Fold
from jaxlin.losses import OneVsAll, Squared, pair_positions
from jaxlin.problem import Problem
from jaxlin.solvers import newton
from jaxlin.status import Status

# More resamples in a chunk share no more overhead, and all wait for the slowest.
MOST_RESAMPLES = 100
# A chunk's weights are copied and read many times, which is cheap while they stay in cache.
CHUNK_BYTES = BUDGET_BYTES // 8
FEWEST_RESAMPLES = 16


def chunk_size(problem: Problem, resamples: int) -> int:
    coupled = problem.outputs if problem.family.shift_invariant else 1
    square = coupled * (problem.features + 1) * max(coupled * problem.features, problem.outputs)
    size = 8 * max(problem.rows * coupled, square)
    most = min(max(CHUNK_BYTES // size, FEWEST_RESAMPLES), BUDGET_BYTES // size, MOST_RESAMPLES)
    return even_size(resamples, most)


def _one_group(data: FoldData) -> Glm:
    glm = Glm(data, 1)
    glm.groups = [np.arange(data.folds)]
    return glm


class _Start:
    """The fit on all rows, and each row's loss and derivatives there, block by block."""

    def __init__(self, glm: Glm, lanes: Lanes, table: Array) -> None:
        family, blocks = glm.data.problem.family, glm.blocks
        self.coef = glm.in_solver_units(lanes.coef[0], lanes.intercept[0])[0]
        X, y = np.asarray(blocks.X), np.asarray(blocks.y)
        z = self.coef.reshape(y.shape[1], -1) @ X.mT
        z += 0 if blocks.offset is None else np.asarray(blocks.offset)[:, None]
        self.loss, self.residual = family.excess(y, z), family.derivative(y, z)
        self.curvature, self.table = family.curvature(y, z), table
        self.second = family.hessian(*(np.hstack([*part]) for part in (y, z))).astype(np.float32)

    def begin(self, walk: Walk) -> None:
        """Every resample's gradient and Hessian at the start are sums of the rows'."""
        weight, X = np.asarray(walk.blocks.weight), np.asarray(walk.blocks.X)
        folds, outputs, columns = weight.shape[1], self.residual.shape[1], X.shape[2]
        gradient = np.hstack(
            [(weight @ (part[..., None] * X)).sum(0) for part in self.residual.swapaxes(0, 1)]
        )
        loss = (weight @ self.loss[..., None]).sum(0)
        coef = np.tile(self.coef, (folds, 1, 1))
        walk.point = newton.Point(coef, (gradient * walk.glm.live)[:, None], loss)
        if self.table is None:
            return
        flat = weight.swapaxes(0, 1).astype(np.float32, "C").reshape(folds, -1)
        pairs = np.stack([(flat * part) @ self.table.T for part in self.second], 1)
        at = pair_positions(outputs)[:, None, :, None], pair_positions(columns)[:, None]
        hessian = pairs[:, at[0], at[1]].reshape(walk.curvature.hessian.shape).astype(float)
        reference = aligned_zeros(walk.curvature.reference.shape)
        reference[:] = self.curvature[:, None]
        walk.curvature = newton.Curvature(hessian, reference, np.True_, np.False_)


class Refits:
    """Solves chunks of `size` resamples, from any thread."""

    def __init__(
        self, problem: Problem, size: int, alpha: Array, l1_ratio: float, accuracy: Accuracy
    ) -> None:
        self.alpha, self.l1_ratio, self.accuracy = alpha, l1_ratio, accuracy
        self.sample = Sample(problem, gram=isinstance(problem.family, Squared))
        if self.sample.gram:
            return
        table, X = None, np.asarray(self.sample.blocks(standard=True)[0].X)
        pairs = np.triu_indices(X.shape[2])
        if problem.family.saturates and 4 * X[..., 0].size * len(pairs[0]) <= MOST_TABLE_BYTES:
            table = pair_table(X.reshape(-1, X.shape[2]).T.astype(np.float32, "C"), *pairs)
        # As one lane of a chunk, so that it needs no compiled code of its own.
        self.starts: list[_Start | None] = []
        for glm in self._models([ALL_ROWS] * size):
            lanes = self._walk(glm, np.zeros(1, int)).solve(alpha)
            found = lanes.status.item() == Status.CONVERGED
            self.starts.append(_Start(glm, lanes, table) if found else None)

    def _models(self, folds: Sequence[Fold]) -> list[Glm]:
        data = Resamples(self.sample, folds)
        if isinstance(data.problem.family, OneVsAll):
            return [_one_group(data.one_output(index)) for index in range(data.problem.outputs)]
        return [_one_group(data)]

    def _walk(self, glm: Glm, folds: Array) -> Walk:
        return Walk(glm, folds, self.l1_ratio, self.accuracy, mends=True)

    def _newton(self, glm: Glm, start: _Start | None) -> Lanes:
        walk = self._walk(glm, glm.groups[0])
        if start is None:
            return walk.solve(self.alpha)
        start.begin(walk)
        lanes = walk.solve(self.alpha, hasty=glm.data.problem.family.saturates)
        # Newton's method does not move the coefficient of a column that the resample left constant.
        stranded = (~glm.live & (start.coef != 0)).any(1)
        redo = np.flatnonzero(stranded | (lanes.status[:, 0] != Status.CONVERGED))
        if len(redo):  # as `fit` would
            for part, new in zip(lanes[:5], self._walk(glm, redo).solve(self.alpha), strict=False):
                part[redo] = new
        return lanes

    def solve(self, folds: Sequence[Fold]) -> Lanes:
        """Shape (folds, 1)."""
        if self.sample.gram:
            solver = exact.solver_for(Resamples(self.sample, folds), 1)
            return solver.path(self.alpha, self.l1_ratio, self.accuracy, lambda lanes: None)
        parts = list(map(self._newton, self._models(folds), self.starts))
        return combined(parts) if len(parts) > 1 else parts[0]
