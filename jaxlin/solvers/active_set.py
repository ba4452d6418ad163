"""An exact, monotone active-set method: slow per lane, but indifferent to conditioning."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxlin.arrays import Array
from jaxlin.penalty import Penalty
from jaxlin.solvers.forms import Gram, Root

Form = Gram | Root

# Below the first size a factorisation costs less than gathering the face's coordinates saves, and
# below the second no gathering repays its compilation.
SMALLEST_FACE, SMALLEST_GATHERED = 32, 128
# Moves in a row that gain nothing measurable, after which rounding is going round in circles.
MOST_IDLE = 8


class _State(NamedTuple):
    coef: Array
    gradient: Array
    free: Array  # the coordinates that the next step may move
    solved: Array  # whether the last step reached the minimum of its face
    finished: Array
    steps: Array
    idle: Array


def _face_step(form: Form, free: Array, ridge: Array, residual: Array) -> Array:
    """The Newton step on a face, factorised at the smallest of a few sizes that holds it."""
    size = len(free)
    sizes = [part for part in (size // 16, size // 5, size // 2) if part >= SMALLEST_FACE]
    sizes = sizes * (size >= SMALLEST_GATHERED)

    def whole() -> Array:
        return form.face_step(jnp.arange(size), free, ridge, residual)

    def gathered(part: int) -> Callable[[], Array]:
        def solve() -> Array:
            index = jnp.argsort(~free)[:part]
            step = form.face_step(index, free[index], ridge[index], residual[index])
            return jnp.zeros_like(residual).at[index].set(step, unique_indices=True)

        return solve

    too_small = sum(free.sum() > part for part in sizes)
    return lax.switch(too_small, [*map(gathered, sizes), whole])


def _solve_lane(
    form: Form, penalty: Penalty, start: Array, noise: Array, target: Array, max_iter: Array
) -> _State:
    """Minimise from `start`. Every step keeps the signs of its face and lowers the objective."""
    support = penalty.is_smooth_at

    def violators(coef: Array, gradient: Array) -> Array:
        return ~support(coef) & (abs(penalty.residual(coef, gradient)) > noise)

    def advance(state: _State) -> _State:
        coef, gradient, free = state.coef, state.gradient, state.free
        residual = jnp.where(free, penalty.residual(coef, gradient), 0)
        step = _face_step(form, free, penalty.ridge, residual)
        side = jnp.sign(jnp.where(coef == 0, -residual, coef))
        stepped = coef + step
        edge = penalty.clip(jnp.where((penalty.l1 > 0) & (stepped * side < 0), 0, stepped))
        crosses = free & (abs(edge - stepped) > 0)

        # Stopping at the first crossing always descends; clipping every crossing is often better.
        reach = jnp.where(crosses, (edge - coef) / jnp.where(crosses, step, 1), 1)
        blocked = crosses & (reach <= reach.min())
        moves = jnp.where(
            jnp.stack([blocked, crosses]), edge - coef, jnp.stack([reach.min() * step, step])
        )
        curved = form.curve(moves)
        change = (moves * (residual + (curved + penalty.ridge * moves) / 2)).sum(-1)
        clip = change[1] < change[0]
        coef = penalty.clip(jnp.where(clip | blocked, edge, coef + moves[0]))
        gradient = form.gradient(coef)

        solved = ~crosses.any()
        entering = violators(coef, gradient)
        moved = clip | (reach.min() > 0)
        still_free = jnp.where(moved, support(coef), free & ~blocked)
        # Damping leaves this much undone, which one more step on the same face removes.
        settled = (form.damping() * step * step).sum() <= target
        # A sole newcomer that is turned back shows that only rounding let it in.
        refused = state.solved & ~moved & (still_free == support(coef)).all()
        idle = jnp.where(-change.min() > (noise * abs(coef)).sum(), 0, state.idle + moved)
        optimal = solved & ~entering.any() & (settled | state.solved)
        finished = optimal | refused | (idle > MOST_IDLE)
        return _State(
            coef,
            gradient,
            still_free | (solved & entering),
            solved | (state.solved & ~moved),
            finished | ~jnp.isfinite(change[0]),
            state.steps + 1,
            idle,
        )

    gradient = form.gradient(start)
    free = support(start) | violators(start, gradient)
    no, zero = jnp.array(False), jnp.int32(0)
    first = _State(start, gradient, free, no, no, zero, zero)
    last = lax.while_loop(lambda s: ~s.finished & (s.steps < max_iter), advance, first)
    return last._replace(coef=jnp.where(jnp.isfinite(last.coef).all(), last.coef, start))


def solve(
    form: Form, penalty: Penalty, start: Array, pending: Array, target: Array, max_iter: Array
) -> tuple[Array, Array]:
    """Solve the `pending` lanes in order of alpha. Returns the coefficients and step counts.

    A lane starts from the better of its `start` and the previous lane's solution, whose face is
    nearly right. `pending` and `target` have shape (folds, alphas).
    """
    rounding = 4 * jnp.finfo(start.dtype).eps

    def solve_fold(fold: tuple[Form, Penalty, Array, Array, Array]) -> tuple[Array, Array]:
        form, penalty, start, pending, target = fold

        def solve_lane(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            coef, steps, pending = carry
            index = pending.argmax()
            lane, strength = form.lane(index), penalty.take(index)
            own, previous = coef[index], coef[jnp.maximum(index - 1, 0)]
            midway = lane.gradient((own + previous) / 2)
            gain = (midway * (own - previous)).sum() + strength.change(previous, own)
            first = jnp.where(gain > 0, previous, own)
            noise = rounding * (abs(midway) + strength.l1)
            last = _solve_lane(lane, strength, first, noise, target[index], max_iter)
            return (
                coef.at[index].set(last.coef),
                steps.at[index].set(last.steps),
                pending.at[index].set(False),
            )

        carry = start, jnp.zeros(len(start), jnp.int32), pending
        return lax.while_loop(lambda carry: carry[2].any(), solve_lane, carry)[:2]

    return lax.map(solve_fold, (form, penalty, start, pending, target))
