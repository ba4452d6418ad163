"""Batched iterations that finish well-conditioned lanes in a few matrix products."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxlin.arrays import Array, matmul
from jaxlin.penalty import Penalty
from jaxlin.solvers.forms import Gram, cholesky, damping
from jaxlin.solvers.lanewise import each_matrix, where

# Maps coefficients and their gradient to each lane's gap over the gap that it may have, and to one
# more number that the caller wants of the best point.
Excess = Callable[[Array, Array], tuple[Array, Array]]

# Over-relaxation nearly halves ADMM's iterations; at 2 it need not converge.
RELAXATION = 1.8
# A check costs as much as five iterations. After the first, it comes when the lanes should be done.
FIRST_ROUND, SHORTEST_ROUND, LONGEST_ROUND = 8, 4, 32
# Lanes that need more than this are cheaper to finish exactly.
MOST_STEPS = 80


def inverse_root(hessian: Array, shift: Array) -> Array:
    """An upper triangle `U` with `U @ U.T == inverse(hessian + diag(shift))`."""

    def invert(hessian: Array, shift: Array) -> Array:
        identity = jnp.eye(len(hessian), dtype=hessian.dtype)
        return solve_triangular(cholesky(hessian, shift), identity, lower=True).T

    return each_matrix(invert, hessian, shift)


class Factors(NamedTuple):
    """What the lanes of a fold share."""

    inverse_root: Array  # of the Hessian plus the weakest ridge, so it bounds every lane's gap
    condition: Array  # (folds,): the trace of that inverse at unit diagonal
    admm_inverse: Array  # float32, of the Hessian plus `admm_shift`; None if all is smooth
    admm_shift: Array  # (folds, coordinates)

    def newton_gain(self, residual: Array) -> Array:
        """An upper bound on what a step from a point with this residual can gain."""
        return (matmul(residual, self.inverse_root) ** 2).sum(-1) / 2

    def divide(self, right: Array) -> Array:
        return matmul(matmul(right, self.inverse_root), self.inverse_root.mT)


def factorize(hessian: Array, penalty: Penalty, kinked: bool) -> Factors:
    diagonal = jnp.diagonal(hessian, axis1=-2, axis2=-1)
    root = inverse_root(hessian, penalty.ridge[:, -1] + damping(hessian) * diagonal)
    condition = ((root**2).sum(-1) * diagonal).sum(-1)
    if not kinked:
        return Factors(root, condition, None, None)
    # The best shift follows the harmonic mean of the spectrum; the factor was measured. Faces are
    # better conditioned than the whole, hence the floor, which also lets float32 do.
    share = jnp.clip(2.6 * hessian.shape[-1] / condition, 0.1, 1)[:, None]
    unit = lax.rsqrt(diagonal)
    scaled = (hessian * unit[:, None] * unit[..., None]).astype(jnp.float32)
    half = inverse_root(scaled, jnp.broadcast_to(share, unit.shape).astype(jnp.float32))
    half *= unit[..., None].astype(jnp.float32)
    return Factors(root, condition, matmul(half, half.mT), share * diagonal)


def admm(
    form: Gram, factors: Factors, penalty: Penalty, start: Array, excess: Excess, max_iter: Array
) -> tuple[Array, tuple[Array, Array], Array]:
    """ADMM in its Douglas-Rachford form. Returns coefficients, their `excess` and a step count.

    Products are float32, but act on the distance from the last check's float64 gradient, so their
    rounding shrinks with it.
    """
    shift = factors.admm_shift[:, None]
    step = 1 / shift
    unit = abs(form.slope).max() + jnp.finfo(start.dtype).tiny

    def run(state: tuple[Any, ...]) -> tuple[Any, ...]:
        point, base, slope, best, (least, noted), steps, length, _ = state

        def iterate(_: int, point: Array) -> Array:
            coef = penalty.prox(point, step)
            right = (shift * (2 * coef - point - base) - slope) * (1 / unit)
            move = matmul(right.astype(jnp.float32), factors.admm_inverse)
            return point + RELAXATION * (base + unit * move - coef)

        # The first round only checks `start`.
        opening, steps = length == 0, steps + length
        point = lax.fori_loop(0, length, iterate, point)
        coef = jnp.where(opening, start, penalty.prox(point, step))
        gradient = form.gradient(coef)
        point = jnp.where(
            opening, coef + step * (penalty.residual(coef, gradient) - gradient), point
        )
        now, note = excess(coef, gradient)
        better = (now < least) & (least > 1)
        # Go on while some lane, at twice its present pace, would finish in time.
        needed = jnp.where(opening, FIRST_ROUND, length * jnp.log(now) / jnp.log(least / now))
        hopeful = (now > 1) & (opening | (better & (needed < 2 * (MOST_STEPS - steps))))
        length = jnp.clip(
            jnp.where(hopeful, needed + 2 * ~opening, 0).max(), SHORTEST_ROUND, LONGEST_ROUND
        )
        length = jnp.minimum(length, max_iter - steps).astype(jnp.int32)
        best, found = where(better | opening, (coef, (now, note)), (best, (least, noted)))
        return point, coef, gradient, best, found, steps, length, hopeful.any() & (length > 0)

    never, zero = jnp.full_like(start[..., 0], jnp.inf), jnp.int32(0)
    state = start, start, start, start, (never, never), zero, zero, True
    *_, best, found, steps, _, _ = lax.while_loop(lambda state: state[-1], run, state)
    return best, found, steps


def conjugate_gradient(
    form: Gram, factors: Factors, penalty: Penalty, start: Array, goal: Array
) -> Array:
    """Smooth lanes, preconditioned by the weakest ridge, until their gain bound is `goal`."""

    def precondition(residual: Array) -> tuple[Array, Array]:
        half = matmul(residual, factors.inverse_root)
        return matmul(half, factors.inverse_root.mT), (half**2).sum(-1, keepdims=True)

    def iterate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        coef, residual, direction, size, steps = state
        curved = form.curve(direction) + (penalty.ridge + form.damping()[:, None]) * direction
        curvature = (direction * curved).sum(-1, keepdims=True)
        length = jnp.where((size > enough) & (curvature > 0), size / curvature, 0)
        residual = residual + length * curved
        downhill, new_size = precondition(residual)
        turn = jnp.where(length > 0, new_size / size, 0)
        return coef + length * direction, residual, turn * direction - downhill, new_size, steps + 1

    residual = penalty.residual(start, form.gradient(start))
    downhill, size = precondition(residual)
    enough = goal[..., None]
    state = start, residual, -downhill, size, jnp.int32(0)
    return lax.while_loop(lambda s: (s[3] > enough).any() & (s[4] < MOST_STEPS), iterate, state)[0]
