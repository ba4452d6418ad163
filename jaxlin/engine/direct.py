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
    hessian: Array, cross: Array, l1: Array, start: Array, condition: float
) -> tuple[Array, float, int]:
    """Minimise `coef @ hessian @ coef / 2 - cross @ coef + l1 @ |coef|`.

    Returns the coefficients, an absolute gap that is infinite on failure, and the rounds taken.
    """
    coef, smooth, side = start, l1 == 0, np.sign(start)
    gradient = hessian @ coef - cross
    for rounds in range(1, MOST_ROUNDS + 1):
        side = np.where(
            coef == 0, -np.sign(gradient) * (abs(gradient) > l1), side * (side * coef > 0)
        )
        free = np.flatnonzero(smooth | (side != 0))
        face = hessian if len(free) == len(coef) else hessian[free[:, None], free]
        coef = np.zeros(len(coef))
        coef[free] = np.linalg.solve(face, (cross - l1 * side)[free])
        gradient = hessian @ coef - cross
        if (smooth | np.where(side == 0, abs(gradient) <= l1, side * coef > 0)).all():
            residual, noise = Penalty(l1, 0.0).residual(coef, gradient), 2 * EPS * abs(coef).sum()
            return coef, condition * (residual @ residual + noise**2), rounds
    return start, np.inf, MOST_ROUNDS
