"""A few well-conditioned least-squares lanes in NumPy, quicker than a call into compiled code."""

import numpy as np

from jaxlin.arrays import EPS, Array
from jaxlin.penalty import Penalty

# Guessing every sign at once usually settles in a few rounds, but it can go round in circles.
MOST_ROUNDS = 12


def condition_of(hessian: Array) -> float:
    """The trace of the inverse, or infinity."""
    try:
        return abs(np.linalg.inv(hessian).diagonal()).sum()
    except np.linalg.LinAlgError:
        return np.inf


def solve(
    hessian: Array, cross: Array, kinks: Penalty, start: Array, condition: float
) -> tuple[Array, float, int]:
    """Minimise `coef @ hessian @ coef / 2 - cross @ coef` plus `kinks`, which has no ridge.

    Returns the coefficients, an absolute gap that is infinite on failure, and the rounds taken.
    """
    coef, side, step = start, np.sign(start) * (kinks.l1 > 0), 1 / hessian.diagonal()
    gradient = hessian @ coef - cross
    for rounds in range(1, MOST_ROUNDS + 1):
        # A step in each coordinate alone guesses the face. One that changed sign stops at zero.
        coef = kinks.prox(coef - step * gradient, step)
        coef = kinks.clip(np.where(coef * side < 0, 0, coef))
        free, side = kinks.is_smooth_at(coef), np.sign(coef) * (kinks.l1 > 0)
        right = cross - kinks.l1 * side - hessian @ (coef * ~free)
        coef[free] = np.linalg.solve(hessian[free][:, free], right[free])
        gradient = hessian @ coef - cross
        residual = kinks.residual(coef, gradient)
        if np.where(free, (side * coef >= 0) & (kinks.clip(coef) == coef), residual == 0).all():
            noise = 2 * EPS * abs(coef).sum()
            return coef, condition * (residual @ residual + noise**2), rounds
    return start, np.inf, MOST_ROUNDS
