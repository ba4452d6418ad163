"""Penalised least squares on a Gram matrix or its square root, with a duality gap."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxlin.arrays import Array, matmul
from jaxlin.penalty import Path, Penalty
from jaxlin.solvers import active_set, iterative, spectral
from jaxlin.solvers.compilation import large_jit
from jaxlin.solvers.forms import Gram, Root, damping
from jaxlin.solvers.lanewise import where

# Scores move with the square root of the gap, so lanes aim well below `tol`.
AIM = 1e-3
# With fewer alphas than this, a Cholesky factor each beats one spectral factorisation.
FEWEST_SPECTRAL = 4


class Request(NamedTuple):
    wanted: Array  # (folds, alphas): false in the padding
    tol: Array
    polish: Array  # whether to go on past `tol`
    max_iter: Array


class Solution(NamedTuple):
    coef: Array  # (folds, alphas, coordinates)
    gap: Array  # (folds, alphas), relative to the model with no features
    n_iter: Array  # (folds, alphas)
    condition: Array  # (folds,)


def _penalty_gap(penalty: Penalty, residual: Array, objective: Array) -> Array:
    """The gap that the penalty alone closes, whatever the conditioning.

    A ridge makes the objective strongly convex. An L1 part confines the minimiser, since its
    penalty is at most the objective.
    """
    by_ridge = jnp.where(residual > 0, residual**2 / penalty.ridge, 0).sum(-1) / 2
    by_l1 = jnp.where(residual > 0, residual / penalty.l1, 0).max(-1) * 2 * objective
    return jnp.fmin(by_ridge, by_l1)


@large_jit
def solve(
    gram: Array, cross: Array, null: Array, path: Path, start: Array, request: Request
) -> Solution:
    """Minimise `null - cross @ coef + coef @ gram @ coef / 2` plus each penalty of `path`.

    `gram` (folds, coordinates, coordinates) has a unit diagonal.
    """
    wanted, tol, polish, max_iter = request
    penalty = path.penalty()
    zeros = jnp.zeros_like(penalty.l1)
    form = Gram(gram, zeros - cross[:, None], zeros)
    factors = iterative.factorize(gram, penalty)
    null, condition = null[:, None], factors.condition[:, None]
    eps = jnp.finfo(gram.dtype).eps
    # An eigenvalue near the damping may hide a direction in which the objective still falls.
    resolved = condition * damping(gram) < 0.05

    def measure(coef: Array, gradient: Array) -> tuple[Array, Array]:
        """The gap, and the gap to aim for."""
        residual = penalty.residual(coef, gradient)
        objective = jnp.clip(null - form.decrease(penalty, coef, gradient), eps * null, None)
        noise = 2 * eps * (abs(coef).sum(-1) + jnp.sqrt(2 * null))
        by_curvature = factors.newton_gain(residual) + condition * noise**2
        gap = jnp.fmin(
            jnp.where(resolved, 1.1 * by_curvature, jnp.inf),
            _penalty_gap(penalty, abs(residual) + noise[..., None], objective),
        )
        # With no gradient at zero there is nothing to gain, and no rounding to allow for.
        gap = jnp.where(((residual == 0) & (coef == 0)).all(-1), 0, gap)
        return gap, AIM * tol * jnp.minimum(objective, null)

    def excess(coef: Array, gradient: Array) -> Array:
        gap, aim = measure(coef, gradient)
        return jnp.where(wanted, gap / aim, 0)

    def given() -> tuple[Array, Array]:
        return penalty.clip(start), jnp.int32(0)

    def smooth() -> tuple[Array, Array]:
        few = len(path.alpha) < FEWEST_SPECTRAL
        return given() if few else (spectral.solve(form, path), jnp.int32(1))

    def kinked() -> tuple[Array, Array]:
        return iterative.admm(form, factors, penalty, penalty.clip(start), excess, max_iter - 1)

    route = jnp.where(start.any(), 0, 1 + penalty.kinked().any())
    coef, shared_steps = lax.switch(route, [given, smooth, kinked])

    def finish(state: tuple[Array, ...]) -> tuple[Array, ...]:
        coef, _, steps, rounds, _ = state
        gap, aim = measure(coef, form.gradient(coef))
        pending = wanted & (polish | ~(gap <= aim)) & (gap != 0) & (rounds == 0)
        target = jnp.where(polish, 0, aim)
        coef, more = active_set.solve(form, penalty, coef, pending, target, max_iter - shared_steps)
        return coef, gap, steps + more, rounds + 1, pending.any()

    # The second round only measures; as a loop, `measure` is compiled once for both.
    steps = jnp.full(zeros.shape[:2], shared_steps)
    state = coef, zeros[..., 0], steps, 0, True
    coef, gap, steps, *_ = lax.while_loop(lambda state: state[4], finish, state)
    return Solution(coef, gap / null, steps, factors.condition)


@large_jit
def solve_root(
    singular: Array,
    directions: Array,
    target: Array,
    null: Array,
    path: Path,
    start: Array,
    request: Request,
) -> Solution:
    """The accurate route for one fold: `|singular * (directions @ coef) - target|^2 / 2`.

    Null directions have a singular value and a target of exactly zero. Of the wanted lanes,
    those whose `start` is not already good enough are solved.
    """
    penalty = path.penalty()
    pending, tol, polish, max_iter = request
    form = Root(singular[:, None] * directions, target)
    # Only the penalty varies along a null direction, and damping resolves that.
    curvature = jnp.where(singular > 0, singular**2, damping(directions))

    def measure(coef: Array) -> Array:
        misfit = matmul(coef, form.root.T) - target
        pull = penalty.residual(coef, matmul(misfit, form.root)) - matmul(misfit, form.root)
        # The loss's own part is rotated exactly, which a small singular value would not forgive.
        rotated = singular * misfit + matmul(pull, directions.T)
        objective = null + ((misfit**2).sum(-1) - (target**2).sum()) / 2 + penalty.value(coef)
        residual = abs(matmul(rotated, directions))
        by_penalty = _penalty_gap(penalty, residual, jnp.maximum(objective, 0))
        return jnp.fmin((rotated**2 / curvature).sum(-1) / 2, by_penalty) / null

    start = penalty.clip(start)
    before = measure(start)
    pending &= (polish & penalty.kinked().any(-1)) | ~(before <= AIM * tol)
    batched = jax.tree.map(lambda part: part[None], form)
    aim = jnp.full(pending.shape, jnp.where(polish, 0, AIM * tol * null))
    coef, steps = active_set.solve(batched, penalty, start, pending, aim, max_iter)
    # At the limit of the arithmetic, a step can do harm.
    after = measure(coef)
    coef, gap = where(after <= jnp.fmax(before, AIM * tol), (coef, after), (start, before))
    return Solution(coef, gap, steps, (1 / curvature).sum()[None])
