"""Penalised least squares on a Gram matrix or its square root, with a duality gap."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlin.arrays import Array, matmul
from jaxlin.penalty import Path, Penalty
from jaxlin.solvers import active_set, iterative, spectral
from jaxlin.solvers.compilation import large_jit
from jaxlin.solvers.forms import Gram, Root, damping
from jaxlin.solvers.lanewise import where

# Scores move with the square root of the gap, so lanes aim well below `tol`.
AIM = 1e-2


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


class Quadratic(NamedTuple):
    """`null - cross @ coef + coef @ gram @ coef / 2`, plus each penalty of `path`."""

    gram: Array  # (folds, coordinates, coordinates), with a unit diagonal
    cross: Array  # (folds, coordinates)
    null: Array  # (folds,)
    path: Path

    def form(self) -> Gram:
        zeros = jnp.zeros_like(self.path.penalty().l1)
        return Gram(self.gram, zeros - self.cross[:, None], zeros)

    def measure(
        self, factors: iterative.Factors, tol: Array, coef: Array, gradient: Array
    ) -> tuple[Array, Array]:
        """The absolute gap, and the gap to aim for."""
        penalty, null, condition = (
            self.path.penalty(),
            self.null[:, None],
            factors.condition[:, None],
        )
        eps, residual = jnp.finfo(coef.dtype).eps, penalty.residual(coef, gradient)
        objective = jnp.clip(null - self.form().decrease(penalty, coef, gradient), eps * null, None)
        noise = 2 * eps * (abs(coef).sum(-1) + jnp.sqrt(2 * null))
        by_curvature = factors.newton_gain(residual) + condition * noise**2
        # An eigenvalue near the damping may hide a direction in which the objective still falls.
        resolved = condition * damping(self.gram) < 0.05
        gap = jnp.fmin(
            jnp.where(resolved, 1.1 * by_curvature, jnp.inf),
            _penalty_gap(penalty, abs(residual) + noise[..., None], objective),
        )
        # With no gradient at zero there is nothing to gain, and no rounding to allow for.
        gap = jnp.where(((residual == 0) & (coef == 0)).all(-1), 0, gap)
        return gap, AIM * tol * jnp.minimum(objective, null)


@partial(large_jit, static_argnames="kinked")
def approach(
    problem: Quadratic, start: Array, request: Request, kinked: bool
) -> tuple[Solution, Array, iterative.Factors]:
    """All lanes together. Also returns which are short of their aim, and what `finish` needs."""
    penalty, form = problem.path.penalty(), problem.form()
    factors = iterative.factorize(problem.gram, penalty, kinked)

    def excess(coef: Array, gradient: Array) -> tuple[Array, Array]:
        gap, aim = problem.measure(factors, request.tol, coef, gradient)
        return jnp.where(request.wanted, gap / aim, 0), gap

    if kinked:
        coef, (ratio, gap), steps = iterative.admm(
            form, factors, penalty, penalty.clip(start), excess, request.max_iter - 1
        )
    else:
        coef, steps = factors.divide(-form.slope), jnp.int32(1)
        if len(problem.path.alpha) > 1:
            coef = spectral.solve(form, problem.path)
        ratio, gap = excess(coef, form.gradient(coef))
    found = Solution(
        coef, gap / problem.null[:, None], jnp.full(gap.shape, steps), factors.condition
    )
    return found, request.wanted & (request.polish | ~(ratio <= 1)) & (gap != 0), factors


@large_jit
def finish(
    problem: Quadratic, near: Solution, pending: Array, factors: iterative.Factors, request: Request
) -> Solution:
    """The `pending` lanes, one after another, by the exact method."""
    form, spent = problem.form(), near.n_iter.max()
    aim = problem.measure(factors, request.tol, near.coef, form.gradient(near.coef))[1]
    target = jnp.where(request.polish, 0, aim)
    coef, steps = active_set.solve(
        form, problem.path.penalty(), near.coef, pending, target, request.max_iter - spent
    )
    gap = problem.measure(factors, request.tol, coef, form.gradient(coef))[0]
    return near._replace(coef=coef, gap=gap / problem.null[:, None], n_iter=near.n_iter + steps)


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
