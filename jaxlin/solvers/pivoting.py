"""An L1 path on few rows, one coefficient joining or leaving at a time.

The non-zero coefficients fill a fixed number of slots, with the inverse of their Hessian. A change
of members updates it by rank one, and it is rebuilt only once the curvature has moved.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.arrays import Array, matmul
from jaxlin.losses import Family, Squared, pair_positions
from jaxlin.penalty import Penalty
from jaxlin.solvers import iterative
from jaxlin.solvers.compilation import large_jit

# This share of each diagonal entry lets a dependent column join, and push another out.
DAMPING = 1e-10
# An update with a smaller pivot, as a share of the diagonal, costs the inverse too many digits.
LEAST_PIVOT = 1e-6
# The inverse is rebuilt when a score has moved this far, or a ridge has fallen to this share.
MOST_DRIFT, LEAST_RIDGE = 1.0, 0.7


class Table(NamedTuple):
    """Coordinates are each output's columns."""

    columns: Array  # (columns, rows)
    y: Array  # (outputs, rows)
    share: Array  # (rows,), as is the offset
    offset: Array
    weights: Penalty  # (coordinates,), at unit alpha. An infinite `l1` holds one at zero.


class Lanes(NamedTuple):
    member: Array  # (alphas, slots)
    coef: Array  # (alphas, slots)
    decrement: Array  # (alphas,): infinite where a lane was not reached
    n_iter: Array


class _Built(NamedTuple):
    """Where the inverse was last built."""

    alpha: Array
    z: Array
    second: Array


class _State(NamedTuple):
    member: Array  # (slots,): each slot's coordinate
    used: Array
    side: Array  # the sign that its coefficient keeps, or zero if it has no L1 penalty
    coef: Array
    values: Array  # (slots, rows): its column
    inverse: Array  # (slots, slots)
    owed: tuple[Array, Array]  # the factors of an update that `inverse` still lacks
    z: Array  # (outputs, rows)
    leaving: Array  # the slot that the last step brought to zero, or -1
    decrement: Array
    lane: Array
    steps: Array
    stale: Array
    lanes: Lanes


def _second(family: Family, table: Table, z: Array) -> Array:
    """The rows' weighted Hessians, shape (outputs, outputs, rows)."""
    return family.hessian(table.y, z)[pair_positions(len(z))] * table.share


def _scores(table: Table, member: Array, coef: Array, values: Array) -> Array:
    output = member // len(table.columns)
    if len(table.y) == 1:
        return matmul(coef, values)[None]
    return matmul(coef * (output == np.arange(len(table.y))[:, None]), values)


def _step(
    family: Family, table: Table, alphas: Array, aim: Array, built: _Built, state: _State
) -> _State:
    member, used, side, coef, values, inverse, owed, z, leaving, before, lane, steps, _, lanes = (
        state
    )
    # Applied a step late: XLA would otherwise recompute its factors for every entry.
    inverse = inverse + owed[0][:, None] * owed[1]
    l1, ridge, _ = table.weights
    width, outputs, slots = len(table.columns), len(z), jnp.arange(len(member))
    pull = family.derivative(table.y, z) * table.share
    gradient = (
        matmul(table.columns, pull[0]) if outputs == 1 else matmul(pull, table.columns.T)
    ).ravel()

    def residual(alpha: Array, member: Array, side: Array, used: Array) -> Array:
        return jnp.where(
            used, gradient[member] + alpha * (ridge[member] * coef + l1[member] * side), 0
        )

    # A column joins only if it pulls harder than any member's error, so a member's twin never does.
    slope = residual(alphas[lane], member, side, used)
    decrement = (matmul(slope, inverse) * slope).sum() / 2
    excess = abs(gradient) - alphas[lane] * l1 * (1 + 1e-11)
    excess = excess.at[jnp.where(used, member, len(excess))].set(-1, mode="drop")
    newcomer, leaves = excess.argmax(), leaving >= 0
    joins = ~leaves & (excess[newcomer] > 1.01 * abs(slope).max())
    settled = (decrement <= aim[0]) | ((decrement <= aim[1]) & (decrement > before / 4))
    finished = ~leaves & ~joins & settled
    record = member, coef, jnp.where(finished, decrement, jnp.inf), steps
    lanes = Lanes(*(kept.at[lane].set(new) for kept, new in zip(lanes, record, strict=True)))
    lane = lane + finished
    alpha = alphas[lane.clip(max=len(alphas) - 1)]

    slot = jnp.where(leaves, leaving, used.argmin())
    full, joins, chosen = joins & used[slot], joins & ~used[slot], slots == slot
    moving = jnp.where(joins, newcomer, member[slot])
    column = table.columns[moving % width]
    member, values = member.at[slot].set(moving), values.at[slot].set(column)
    weighted = built.second[moving // width] * column
    if outputs == 1:
        overlap = matmul(values, weighted[0])
    else:
        overlap = (values * weighted[member // width]).sum(1)
    diagonal = overlap[slot] + built.alpha * ridge[moving]
    part = matmul(jnp.where(leaves, chosen, overlap * used), inverse) * used
    pivot = jnp.maximum(diagonal - (overlap * part).sum(), 0) + DAMPING * diagonal
    change = jnp.where(chosen & joins, -1, part)
    owed = jnp.where(joins, 1 / pivot, jnp.where(leaves, -1 / part[slot], 0)) * change, change
    used = jnp.where(chosen & (joins | leaves), joins, used)
    side = jnp.where(chosen & joins, -jnp.sign(gradient[newcomer]), side)

    slope = residual(alpha, member, side, used)
    step = -(matmul(slope, inverse) + owed[0] * (owed[1] * slope).sum()) * used
    move = _scores(table, member, step, values)
    curvature = (_second(family, table, z) * move * move[:, None]).sum()
    curvature += alpha * (ridge[member] * step**2).sum()
    length = jnp.where(curvature > 0, -(slope * step).sum() / curvature, 1)
    bends = not isinstance(family, Squared)
    if bends:
        # The curvature grows at most exponentially in the scores, so this much always descends.
        reach = outputs.bit_length() * jnp.where(table.share > 0, abs(move), 0).max() + 1e-100
        length = jnp.log1p(length * reach) / reach
    to_zero = jnp.where(used & (step * side < 0), -coef / step, jnp.inf)
    first = to_zero.argmin()
    blocked, length = to_zero[first] <= length, jnp.minimum(length, to_zero[first])
    coef = jnp.where(blocked & (slots == first), 0, coef + length * step)
    z = z + length * move

    plain = ~(leaves | joins | finished)
    stale = jnp.where(
        plain, decrement > before / 10, leaves & (part[slot] * diagonal > 1 / LEAST_PIVOT)
    )
    stale |= (alpha < LEAST_RIDGE * built.alpha) & ridge.any()
    if bends:
        stale |= jnp.where(table.share > 0, abs(z - built.z), 0).max() > MOST_DRIFT
    return _State(
        member, used, side, coef, values, inverse, owed, z, jnp.where(blocked, first, -1),
        jnp.where(plain, decrement, jnp.inf), jnp.where(full, len(alphas), lane),
        jnp.where(finished, 1, steps + 1), stale, lanes,
    )  # fmt: skip


@partial(large_jit, static_argnames=("family", "slots"))
def solve(
    family: Family,
    table: Table,
    start: Array,
    alphas: Array,
    count: Array,
    aim: Array,
    most_steps: Array,
    slots: int,
) -> Lanes:
    """The first `count` of the descending `alphas`, or as many as fit in the slots.

    A lane ends at a Newton decrement of `aim[0]`, or of `aim[1]` if it has stopped falling.
    """
    (l1, ridge, _), width = table.weights, len(table.columns)

    def unfinished(state: _State) -> Array:
        return (state.lane < count) & (state.steps < most_steps)

    def rebuild(state: _State) -> _State:
        member, used, _, coef, values = state[:5]
        z = _scores(table, member, coef, values) + table.offset
        second, output, alpha = _second(family, table, z), member // width, alphas[state.lane]
        hessian: Array = sum(
            matmul(values * (output == index)[:, None], (values * row[output]).T)
            for index, row in enumerate(second)
        )
        shift = jnp.where(used, alpha * ridge[member] + DAMPING * hessian.diagonal(), 1)
        half = (
            iterative.inverse_root((hessian * (used & used[:, None]))[None], shift[None])[0] * used
        )
        inverse, paid = matmul(half, half.T), (0 * coef, 0 * coef)
        state = state._replace(inverse=inverse, owed=paid, z=z, stale=jnp.array(False))
        step = partial(_step, family, table, alphas, aim, _Built(alpha, z, second))
        return lax.while_loop(lambda state: unfinished(state) & ~state.stale, step, state)

    free = (start != 0) | (l1 == 0)
    (member,) = jnp.nonzero(free, size=slots)
    used, shape = jnp.arange(slots) < free.sum(), (len(alphas), slots)
    coef, zero, never = start[member] * used, jnp.zeros((), int), jnp.array(jnp.inf, float)
    lanes = Lanes(
        jnp.zeros(shape, int),
        jnp.zeros(shape),
        jnp.full(len(alphas), never),
        jnp.zeros(len(alphas), int),
    )
    first = _State(
        member, used, jnp.sign(coef) * (l1[member] > 0), coef, table.columns[member % width],
        jnp.zeros((slots, slots)), (coef, coef), jnp.zeros_like(table.y), zero - 1, never, zero,
        zero, jnp.array(True), lanes,
    )  # fmt: skip
    return lax.while_loop(unfinished, rebuild, first).lanes
