"""Bounds on how far an objective is above its minimum, from one gradient on all the columns.

They hold where the intercepts are the best for the other coefficients. Arrays leave them out.
"""

import numpy as np

from jaxlin.arrays import EPS, Array
from jaxlin.penalty import Penalty

# Where no gap can close, a gradient must be too small to matter at this share of the usual
# curvature, which is the least that a float64 Hessian could show.
FAINTEST_CURVATURE = EPS


def by_curvature(penalty: Penalty, residual: Array, usual: float) -> float:
    """What strong convexity allows. The curvature that a ridge does not supply is assumed."""
    return (residual**2 / np.maximum(penalty.ridge, FAINTEST_CURVATURE * usual)).sum() / 2


def by_duality(penalty: Penalty, coef: Array, gradient: Array, loss: float) -> float:
    """The gap with the rows' derivatives shrunk until the L1 weights and bounds balance them.

    The ridge counts as part of the loss. By convexity the shrinking costs at most its share of
    that loss, so no conjugate is needed.
    """
    pull = penalty.ridge * coef
    slope = gradient + pull
    strength, best = abs(slope), 0.0
    if penalty.bounds is not None:
        wall = np.where(slope > 0, *penalty.bounds)
        strength = strength * np.isinf(wall)
    shrink = 1 / np.fmax.reduce(strength / penalty.l1, None, initial=1)
    if penalty.bounds is not None:
        pressed = np.isfinite(wall) & (shrink * abs(slope) > penalty.l1)
        best = penalty.clip(np.where(pressed, wall, 0))
    rest = (penalty.l1 * (abs(coef) - abs(best)) + shrink * slope * (coef - best)).sum()
    return max((1 - shrink) * (loss + np.vdot(pull, coef) / 2) + rest, 0)
