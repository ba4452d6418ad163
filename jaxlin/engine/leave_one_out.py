"""Each row's prediction by the model without it, from the all-rows fit alone."""

from collections.abc import Callable

import numpy as np

from jaxlin import parallel
from jaxlin.arrays import Array, chunks
from jaxlin.engine.fold_data import PIECE_VALUES, FoldData
from jaxlin.engine.lanes import Lanes
from jaxlin.engine.reduction import RowSpace
from jaxlin.losses import pair_positions
from jaxlin.penalty import Penalty

# Closer than this to a leverage of one, the shortcut divides rounding by rounding.
LEAST_SLACK = 1e-5


def _scaled(data: FoldData, rows: slice) -> Array:
    centre, scale, live, _ = (part[-1] for part in data.scaling)
    scaled = data.problem.X[rows] - centre
    scaled *= live / scale
    return scaled


def ridge(data: FoldData, alphas: Array) -> Array:
    """Exact, for equal weights and unstandardised columns: shape (alphas, outputs, rows).

    A row whose leverage is too near one is NaN, and must be refitted.
    """
    problem, space = data.problem, RowSpace.quickly_of(data, -1)
    rows, intercept = problem.rows, problem.fit_intercept
    basis, rotation, weight = space.whitening(data.penalty_weights(data.scaling.scale).ridge[-1])
    # The penalty of a fit on one row fewer, on the scale of all rows.
    shrink = 1 / (1 + alphas[:, None] * (rows - 1) / rows * weight)
    target, basis = space.target[space.singular > 0].T @ rotation, basis @ rotation
    coef = (shrink[:, None] * target).reshape(len(alphas) * problem.outputs, -1)
    level = data.train.mean[-1, problem.features :, None] * intercept
    z = np.empty((len(alphas), problem.outputs, rows))

    def fill(part: slice) -> None:
        white, y = _scaled(data, part) @ basis, problem.encoded(part)
        residual = (y - level) - (coef @ white.T).reshape(len(alphas), *y.shape)
        slack = 1 - (intercept + shrink @ np.square(white, out=white).T) / rows
        z[..., part] = y - residual / np.where(slack > LEAST_SLACK, slack, np.nan)[:, None]

    size = max(PIECE_VALUES // (problem.features + len(alphas)), 256)
    parallel.run(fill, chunks(rows, size), problem.X.size * (problem.features + len(alphas)))
    return z


def _one_newton_step(data: FoldData, coef: Array, intercept: Array, penalty: Penalty) -> Array:
    """Shape (outputs, rows). `coef` (outputs, features) and `penalty` are at unit scale."""
    problem, family, outputs = data.problem, data.problem.family, len(coef)
    free = penalty.is_smooth_at(coef) & data.scaling.live[-1]
    used = np.flatnonzero(free.any(0))
    width, row_weight = len(used) + 1, data.training_weights(-1)[1]

    def flat(values: Array, last: float) -> Array:
        return np.column_stack(
            [np.broadcast_to(values, coef.shape)[:, used], np.full(outputs, last)]
        ).ravel()

    def local(part: slice) -> tuple[Array, ...]:
        """The rows, their z, and their weighted first and second derivatives."""
        X = _scaled(data, part)[:, used]
        y = problem.encoded(part)
        z = coef[:, used] @ X.T + intercept[:, None] + problem.offsets(part)
        second = family.hessian(y, z)[pair_positions(outputs)] * row_weight[part]
        return (
            np.column_stack([X, np.ones(len(X))]),
            z,
            family.derivative(y, z) * row_weight[part],
            second,
        )

    parts = chunks(problem.rows, PIECE_VALUES // max(width * outputs**2, problem.features))
    hessian: Array = np.zeros((outputs, outputs, width, width))
    for X, _, _, second in map(local, parts):
        hessian += (second[:, :, None] * X.T) @ X
    hessian = hessian.swapaxes(1, 2).reshape(outputs * width, -1)
    hessian += np.diag(flat(penalty.ridge, 0) * (row_weight.sum() - row_weight.mean()))
    unit = flat(free, problem.fit_intercept) / np.sqrt(hessian.diagonal().clip(1e-100))
    inverse = (
        np.linalg.pinv(hessian * unit * unit[:, None], 1e-13, hermitian=True) * unit * unit[:, None]
    )
    # The loss is a mean, so dropping a row also strengthens the rest against the penalty.
    drift = (inverse @ flat(penalty.subgradient(coef), 0)).reshape(outputs, width)
    inverse = inverse.reshape(outputs, width, outputs, width).swapaxes(1, 2)

    result = np.empty((outputs, problem.rows))
    for part in parts:
        X, z, first, second = local(part)
        reach = np.einsum("abnw,nw->nab", X @ inverse, X)
        move = reach @ first.T[..., None] + (X @ drift.T * row_weight[part, None])[..., None]
        slack = (1 + 1e-12) * np.eye(outputs) - reach @ second.transpose(2, 0, 1)
        step = (move / slack if outputs == 1 else np.linalg.solve(slack, move))[..., 0].T
        result[:, part] = np.where(np.linalg.det(slack) > LEAST_SLACK**outputs, z + step, np.nan)
    return result


def approximate(
    data: FoldData, path: Lanes, penalties: Penalty, advance: Callable[[float], None]
) -> Array:
    """One Newton step from each model of `path` (points,), keeping its zeros and signs.

    Returns shape (points, outputs, rows), with NaN where a row must be refitted.
    """
    problem, scaling = data.problem, data.scaling
    weights = data.penalty_weights(scaling.scale)

    def step(point: int) -> Array:
        coef = np.atleast_2d(path.coef[point]) * problem.unit
        intercept = path.intercept[point] + coef @ scaling.centre[-1]
        penalty = penalties.take(point).times(weights.take(-1))
        advance(1)
        return _one_newton_step(data, coef * scaling.scale[-1], intercept, penalty)

    points = range(len(path.coef))
    return np.array(parallel.run(step, points, len(points) * problem.X.size * problem.features))
