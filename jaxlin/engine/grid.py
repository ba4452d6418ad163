"""The default grid of alphas."""

from functools import partial

import numpy as np

from jaxlin.arrays import Array, chunks, namespace
from jaxlin.engine import baseline, exact
from jaxlin.engine.fold_data import PIECE_VALUES, FoldData
from jaxlin.losses import Squared
from jaxlin.penalty import Penalty

POINTS = 100
# At the bottom, the penalty is this share of what would matter to the smallest column.
BOTTOM = 1e-4
# At the top, a ridge shrinks the model to about a thousandth.
RIDGE_TOP = 1e3
# With more features than rows, smaller alphas only interpolate the noise.
WIDE_SPAN = 1e-2


def span(pull: Array, weights: Penalty, curvature: Array, l1_ratios: Array, wide: Array) -> Array:
    """From an empty model to a nearly unpenalised one, for every one of `l1_ratios`.

    `pull` is the size of the empty model's gradient on each unit-scaled column that is penalised,
    and zero on the others, where `weights` are zero too.
    """
    xp = namespace(pull, *weights[:2], l1_ratios)
    counted, ratio = weights.l1 > 0, xp.asarray(l1_ratios)
    l1, ridge = (xp.where(counted, part, xp.inf) for part in weights[:2])
    # Correlated columns act as one larger column; this is its size along the gradient.
    together = ((pull / pull.max()) ** 2 / ridge).sum()
    by_ridge = RIDGE_TOP * curvature * xp.maximum(together, 1 / ridge.min())
    # A hair above the first knot, so that rounding leaves no coefficient.
    hair = max(1e-9, 100 * float(xp.finfo(pull.dtype).eps))
    top = xp.where(ratio > 0, (1 + hair) * (pull / l1).max() / ratio, by_ridge).max()
    bottom = BOTTOM * xp.minimum(
        pull.max() / weights.l1.max() / ratio.max(),
        curvature / weights.ridge.max() / (1 - ratio.min()),
    )
    bottom = xp.where(wide, top * WIDE_SPAN, bottom)
    top, bottom = xp.where(pull.any(), top, 1), xp.where(pull.any(), bottom, BOTTOM)
    return top * (bottom / top) ** xp.linspace(0, 1, POINTS)


def _at_the_top(data: FoldData) -> tuple[Array, Array]:
    """The last fold's gradient and mean curvature, with only the unpenalised columns fitted."""
    problem, family, free = data.problem, data.problem.family, data.problem.penalty_factor == 0
    plain = problem.offset is None and not free.any()
    if plain and (family.classifies or isinstance(family, Squared)):
        slope, mean = -data.train.product[-1], data.train.mean[-1]
        if not problem.fit_intercept:
            targets = mean[problem.features :, None]
            slope += family.derivative(targets, 0 * targets) * mean[: problem.features]
        return slope, family.max_curvature
    if free.any():
        fitted = baseline.unpenalised(data, exact.solver_for).take((-1, 0))
        coef, level = np.atleast_2d(fitted.coef) * problem.unit[free], fitted.intercept
    else:
        coef, level = None, baseline.empty_model(data).level[-1]
    slope, curvature, spread = data.summed(partial(_sums, coef, level))
    if np.isfinite(family.max_curvature):
        return slope, family.max_curvature
    return slope, curvature.max() or spread / baseline.empty_model(data).null[-1]


def _sums(coef: Array, level: Array, data: FoldData) -> tuple[Array, Array, Array]:
    """The gradient, the curvature and the squared residual of a fit on the unpenalised columns."""
    problem, family, z = data.problem, data.problem.family, np.reshape(level, (-1, 1))
    rows, weight = data.training_weights(-1)
    if coef is not None:
        z = z + (problem.X[:, problem.penalty_factor == 0] @ coef.T)[rows].T
    y, share = problem.encoded(rows), weight / data.train.weight[-1]
    z = np.broadcast_to(z + problem.offsets(rows), y.shape)
    residual, curvature = family.derivative(y, z) * share, family.curvature(y, z) @ share
    centre = data.scaling.centre[-1]
    if problem.is_sparse:
        slope = residual @ problem.X[rows] - residual.sum(1, keepdims=True) * centre
    else:
        slope = sum(
            residual[:, part] @ (problem.X[rows[part]] - centre)
            for part in chunks(len(rows), PIECE_VALUES // problem.features)
        )
    return slope, curvature, (residual**2 / share).sum()


def auto_alphas(data: FoldData, l1_ratios: list[float]) -> np.ndarray:
    """Measured on the last fold."""
    problem, live, scale = data.problem, data.scaling.live[-1], data.scaling.scale
    weights = data.penalty_weights(scale).take(-1)
    weights = Penalty(weights.l1 * live, weights.ridge * live)
    slope, curvature = _at_the_top(data)
    pull = abs(slope / scale[-1]).max(0) * (weights.l1 > 0)
    rows = data.summed(lambda part: sum(map(len, part.cell_rows)))
    return span(pull, weights, curvature, np.array(l1_ratios), problem.features > rows)
