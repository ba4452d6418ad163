"""The default grid of alphas."""

import numpy as np

from jaxlin.engine.fold_data import FoldData

POINTS = 100
# At the bottom, the penalty is this share of what would matter to the smallest column.
BOTTOM = 1e-4
# At the top, a ridge shrinks the model to about a thousandth.
RIDGE_TOP = 1e3
# With more features than rows, smaller alphas only interpolate the noise.
WIDE_SPAN = 1e-2


def auto_alphas(data: FoldData, fold: int, l1_ratios: list[float]) -> np.ndarray:
    """From an empty model to a nearly unpenalised one, for every one of `l1_ratios`."""
    problem, family = data.problem, data.problem.family
    features, live, scale = problem.features, data.scaling.live[fold], data.scaling.scale
    mean = data.train.mean[fold]
    slope = data.train.product[fold, -problem.outputs :, :features]
    if not problem.fit_intercept:
        bias = family.derivative(mean[features:, None], np.zeros((problem.outputs, 1)))
        slope = slope - bias * mean[:features]
    weights = data.penalty_weights(scale)
    counted = live & (weights.l1[fold] > 0)
    # The empty model's gradient, per unit-scaled column.
    pull = abs(slope / scale[fold]).max(0)[counted]
    if not pull.any():
        return np.geomspace(1, BOTTOM, POINTS)
    l1, ridge = (part[fold, counted] for part in weights)
    # Correlated columns act as one larger column; this is its size along the gradient.
    together = (pull**2 / ridge).sum() / (pull**2).max()
    tops, bottoms = [], []
    for ratio in l1_ratios:
        # A hair above the first knot, so that rounding leaves no coefficient.
        by_l1 = (1 + 1e-9) * (pull / l1).max() / ratio if ratio else np.inf
        by_ridge = RIDGE_TOP * family.max_curvature * max(together, 1 / ridge.min())
        tops.append(by_l1 if ratio else by_ridge)
        if ratio > 0:
            bottoms.append(BOTTOM * pull.max() / l1.max() / ratio)
        if ratio < 1:
            bottoms.append(BOTTOM * family.max_curvature / ridge.max() / (1 - ratio))
    rows = problem.rows if problem.weight is None else np.count_nonzero(problem.weight)
    top = max(tops)
    return np.geomspace(top, top * WIDE_SPAN if features > rows else min(bottoms), POINTS)
