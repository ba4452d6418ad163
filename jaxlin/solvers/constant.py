"""The best intercept alone, for any loss and offset."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxlin.arrays import Array, matmul, namespace
from jaxlin.losses import Family, Poisson

# Trial steps run from 8**-REACH to 8**REACH, which covers any sensible unit.
REACH = 14
ROUNDS = 8


class Constant(NamedTuple):
    level: Array  # (folds, outputs)
    null: Array  # (folds,): the loss above that of perfect predictions, floored at rounding level
    floor: Array = None  # (rows,): each row's least loss, where the family does not know it


def fit(
    family: Family,
    y: Array,
    offset: Array,
    share: Array,
    fit_intercept: bool,
    gather: Callable[[Array], Array] = lambda values: values[None],
) -> Constant:
    """`y` is (outputs, rows) and `share` (folds, rows). This only starts and scales a solver.

    Where other hosts hold more rows, `gather` stacks every host's values.
    """

    def total(values: Array) -> Array:
        return gather(values.sum(-1)).sum(0)

    xp = namespace(y, offset, share)
    eps, mean = xp.finfo(share.dtype).eps, gather(matmul(share, y.T)).sum(0)
    if not family.saturates:
        return _search(family, y, offset, share, fit_intercept)
    if isinstance(family, Poisson):
        shift = gather(xp.max(offset)).max()
        exposure = total(share * xp.exp(offset - shift))[:, None]
        mean = xp.where(mean > 0, mean, eps)
        level, floor = xp.log(mean / exposure) - shift, mean[:, 0] * eps**0.5
    else:
        level, floor = family.link(xp.clip(mean, eps, 1 - eps)), eps**0.5
        level = level - total(share * offset)[:, None]
        if xp.ndim(offset) and fit_intercept:
            for _ in range(ROUNDS):
                z = level[..., None] + offset
                slope = total(family.derivative(y, z) * share[:, None])
                curvature = total(family.curvature(y, z) * share[:, None])
                level = level - xp.clip(slope / (curvature + eps), -2, 2)
    level = level * fit_intercept
    loss = total(family.excess(y, level[..., None] + offset) * share)
    return Constant(level, xp.maximum(loss, floor))


@partial(jax.jit, static_argnames=("family", "fit_intercept"))
def _search(family: Family, y: Array, offset: Array, share: Array, fit_intercept: bool) -> Constant:
    """For a loss of unknown shape: steps of every size, downhill, for a fold and for each row."""
    steps = 8.0 ** jnp.arange(REACH, -REACH - 1, -1, dtype=share.dtype)

    def descend(total: Array, start: Array, times: int) -> tuple[Array, Array]:
        """`total` sums the rows' values to the shape of `start`."""

        def measure(at: Array) -> tuple[Array, Array]:
            z = at[..., None, :] + offset
            return total(family.value(y, z)), total(family.derivative(y, z)[..., 0, :])

        def attempt(index: Array, best: tuple[Array, ...]) -> tuple[Array, ...]:
            at, value, slope = best
            trial = jnp.where(index < 0, at, at - jnp.sign(slope) * steps[index // times])
            found = trial, *measure(trial)
            return tuple(
                jnp.where(found[1] < value, new, old) for new, old in zip(found, best, strict=True)
            )

        return lax.fori_loop(-1, times * len(steps), attempt, (start, start + jnp.inf, start))[:2]

    def by_fold(values: Array) -> Array:
        return jnp.where(share > 0, values * share, 0).sum(-1, keepdims=True)

    level, loss = descend(by_fold, jnp.zeros_like(share[:, :1]), 4 * fit_intercept)
    least = descend(lambda values: values, jnp.broadcast_to(level[-1], y.shape[1:]), 5)[1]
    floor = jnp.finfo(share.dtype).eps ** 0.5 * abs(loss) + jnp.finfo(share.dtype).tiny ** 0.25
    return Constant(level, jnp.maximum(loss - by_fold(least), floor)[:, 0], least)
