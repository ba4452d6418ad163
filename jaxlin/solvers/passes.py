"""Passes over the rows, each serving every lane at once."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.arrays import Array, matmul
from jaxlin.blocks import Blocks
from jaxlin.losses import Family, pair_positions

# The share of the secant below that a row's curvature has at least.
STIFFNESS = 0.01
# A table of the products of more columns than this falls out of cache.
MOST_TABLED = 128
# On fewer values than this, a second loop is not worth compiling.
LEAST_SPLIT = 2**21


def _pmin(values: Array, axis: str) -> Array:
    """`lax.pmin` may drop a NaN on some devices and not on others, which would then part ways."""
    return lax.all_gather(values, axis).min(0)


def _over(blocks: Blocks, lanes: int, add: Callable[..., Any], start: Any, merges: Any) -> Any:
    """`add(index, totals)` for each block. A lone lane runs two loops, to use two cores."""
    if lanes > 1 or blocks.X.size < LEAST_SPLIT or isinstance(blocks.used, int):
        return lax.fori_loop(0, blocks.used, add, start)
    halves = (
        lax.fori_loop(*ends, add, start) for ends in pairwise((0, blocks.used // 2, blocks.used))
    )
    return tuple(merge(*both) for merge, *both in zip(merges, *halves, strict=True))


def _stiffened(family: Family, blocks: Blocks, index: Array, z: Array, curvature: Array) -> Array:
    """Where a user's loss is straight, as Huber's tails are, Newton's steps would have no limit.

    The secant is the curvature of the parabola that has the row's slope and its least loss.
    """
    if blocks.floor is None:
        return curvature
    y, floor, info = blocks.y[index], blocks.floor[index], jnp.finfo(z.dtype)
    above = abs(family.value(y, z) - floor) + info.eps**0.5 * abs(floor) + info.tiny**0.5
    secant = family.derivative(y, z) ** 2 / (2 * above[..., None, :])
    return jnp.maximum(curvature, STIFFNESS * secant)


def evaluate(
    family: Family, blocks: Blocks, coef: Array, reference: Array, slack: Array
) -> tuple[Array, Array, Array]:
    """Each lane's mean loss, its gradient, and how much of a reference Hessian it surely has.

    The last is the least ratio of a row's curvature to its `reference` curvature, of shape
    (blocks, folds, outputs, rows). Curvatures below `slack` (folds,) are too small to matter.
    """

    def add(index: Array, totals: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        loss, gradient, ratio = totals
        X, y = blocks.X[index], blocks.y[index]
        weight = blocks.weights(index)[:, None]
        z = blocks.predictor(index, coef)
        residual = family.derivative(y, z) * weight[:, :, None]
        small = slack[:, None, None]
        inverse = jnp.where(weight > 0, 1 / (reference[index] + small), jnp.inf)
        curvature = _stiffened(family, blocks, index, z, family.curvature(y, z))
        kept = (curvature + small[:, None]) * inverse[:, None]
        return (
            loss + (family.excess(y, z) * weight).sum(-1),
            gradient + matmul(residual.reshape(-1, len(X)), X).reshape(coef.shape),
            jnp.minimum(ratio, kept.min((-2, -1))),
        )

    zeros = jnp.zeros_like(coef)
    start, merges = (zeros[..., 0], zeros, zeros[..., 0] + 1), (jnp.add, jnp.add, jnp.minimum)
    loss, gradient, ratio = _over(blocks, zeros[..., 0].size, add, start, merges)
    return *blocks.across(lax.psum, (loss, gradient)), blocks.across(_pmin, ratio)


def hessians(family: Family, blocks: Blocks, coef: Array, dtype: Any) -> tuple[Array, Array]:
    """The Hessian at one point `coef`, over the training set of each fold of `blocks`.

    Products are taken in `dtype`. Also returns the rows' curvatures, shaped like `blocks.y`.
    """
    outputs, columns = blocks.y.shape[1], blocks.X.shape[2]
    # With many pairs of outputs, one table of the products of pairs of columns serves them all.
    by_table, (first, last) = outputs > 3 and columns <= MOST_TABLED, np.triu_indices(columns)

    def add(index: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        pairs, curvature = totals
        X, y = blocks.X[index], blocks.y[index]
        z = blocks.predictor(index, coef)
        second = _stiffened(family, blocks, index, z, family.hessian(y, z))
        weight = (second * blocks.weight[index]).astype(dtype)
        rows = X.astype(dtype)
        if by_table:
            # A product makes XLA transpose the rows once, and not for every entry that reads them.
            lines = matmul(jnp.eye(columns, dtype=dtype), rows.T)
            product = matmul(lines[first] * lines[last], weight.T).astype(X.dtype)
        else:
            product = matmul((weight[:, None] * rows.T).reshape(-1, len(X)), rows).astype(X.dtype)
        return (
            pairs + blocks.share[index][:, None, None] * product,
            curvature.at[index].set(_stiffened(family, blocks, index, z, family.curvature(y, z))),
        )

    sets = blocks.share.shape[1]
    count = outputs * (outputs + 1) // 2
    shape = (len(first), count) if by_table else (count * columns, columns)
    zeros = jnp.zeros((sets, *shape), coef.dtype), jnp.zeros_like(blocks.y)
    pairs, curvature = _over(blocks, sets, add, zeros, (jnp.add, jnp.add))
    pairs, position = blocks.across(lax.psum, pairs), pair_positions(outputs)
    if by_table:
        pairs = pairs.mT[..., pair_positions(columns)]
    full = pairs.reshape(sets, -1, columns, columns)[:, position].transpose(0, 1, 3, 2, 4)
    full = full.reshape(sets, len(coef), len(coef))
    return (full + full.mT) / 2, curvature


def _largest(blocks: Blocks, coef: Array, step: Array, measure: Callable[..., Array]) -> Array:
    """Each lane's largest `measure(block, z, the move of z along step)` on its training rows."""

    def widen(index: Array, largest: Array) -> Array:
        z, move = blocks.predictor(index, coef), blocks.predictor(index, step, with_offset=False)
        counted = blocks.weights(index)[:, None] > 0
        return jnp.maximum(largest, jnp.where(counted, measure(index, z, move), 0).max(-1))

    largest = lax.fori_loop(0, blocks.used, widen, jnp.zeros_like(coef[..., 0]))
    return -blocks.across(_pmin, -largest)


def largest_shrinkage(family: Family, blocks: Blocks, coef: Array, step: Array) -> Array:
    """The largest share of a row's residual that `step` removes, to first order.

    If `step` is the Newton step and this is below one, the stepped residuals are a strictly
    feasible dual point, so a finite minimum exists. Separable classes keep it at one or more.
    """
    return _largest(
        blocks, coef, step, lambda index, z, move: family.shrinkage(blocks.y[index], z, move)
    )


def shrinkage_bound(
    family: Family, blocks: Blocks, coef: Array, step: Array, reference: Array
) -> Array:
    """A bound on the same, for a `step` taken on the Hessian of the curvatures `reference`.

    It moves a residual by at most twice `reference * |move|`, and a residual that must keep its
    sign is at least the row's own curvature.
    """

    def bound(index: Array, z: Array, move: Array) -> Array:
        curvature = family.curvature(blocks.y[index], z)
        ratio = jnp.where(curvature > 0, reference[index][:, None] / curvature, jnp.inf)
        return 2 * ratio.max(-2) * (abs(move).max(-2) + jnp.finfo(z.dtype).eps)

    return _largest(blocks, coef, step, bound)
