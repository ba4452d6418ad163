"""Every lane's minimum, as differentiable functions of the data and the penalty."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxlin.arrays import Array, matmul
from jaxlin.engine.grid import span
from jaxlin.engine.lanes import Accuracy, Lanes
from jaxlin.losses import Logistic, OneVsAll, Squared, Targets
from jaxlin.penalty import Path, Penalty
from jaxlin.solvers import constant
from jaxlin.status import Status, worst
from jaxlin.traced import implicit
from jaxlin.traced.columns import Columns, Form, Rows, within
from jaxlin.traced.minimum import Task


class Data(NamedTuple):
    rows: Rows  # whose shares are those of the folds: (folds, rows)
    factor: Array  # (features,)
    bounds: Array  # (2, features), or None
    terms: Array  # (degrees, features): the columns that each degree has


def _path(
    form: Form, accuracy: Accuracy, data: Data, alphas: Array, place: tuple[Array, ...]
) -> tuple[Lanes, Array]:
    """The lanes of one fold, degree and `l1_ratio`, and their objective with no features."""
    (share, terms, l1_ratio), (X, y, _, offset), family = place, data.rows, form.family
    columns = Columns.of(X * terms, share, form.fit_intercept, form.standardize)
    design = jnp.column_stack([columns.values, jnp.full_like(share, form.fit_intercept)])
    apart = {OneVsAll(): Logistic(), Targets(): Squared()}.get(family)
    together = 1 if apart else len(y)

    def coordinates(features: Array, intercept: float) -> Array:
        return jnp.tile(jnp.append(features, intercept), together)[None]

    l1, ridge, bounds = columns.weights(data.factor, data.bounds)
    bounds = bounds and tuple(map(coordinates, bounds, (-jnp.inf, jnp.inf)))
    path = Path(alphas, l1_ratio, Penalty(coordinates(l1, 0), coordinates(ridge, 0), bounds))
    live = coordinates(columns.live, form.fit_intercept)[0]

    def solve(y: Array) -> implicit.Minimum:
        task = Task(Rows(design, y, share, offset), path, live, columns.centre / columns.scale)
        return implicit.solve(form._replace(family=apart or family), accuracy, task)

    found = jax.vmap(solve, 0, 1)(y.reshape(-1, together, len(X)))
    coef = found.coef.reshape(len(alphas), len(y), -1)
    if family.shift_invariant:
        kinked = path.penalty().kinked()[0, :, None, : coef.shape[-1]]
        coef = coef - coef.mean(1, keepdims=True) * ~kinked
    slopes = within(coef[..., :-1] * (columns.live / columns.scale), data.bounds)
    intercept = coef[..., -1] - matmul(slopes, columns.centre)
    if family.shift_invariant:
        intercept = intercept - intercept.mean(1, keepdims=True)
    gap, null = lax.stop_gradient((found.gap.max(1), found.null.sum(1)))
    status = jnp.where(found.separable, Status.SEPARABLE, accuracy.status(found.gap, found.n_iter))
    return Lanes(slopes, intercept, worst(status, 1), gap, found.n_iter.max(1), None), null


@partial(jax.jit, static_argnums=(0, 1))
def solve(
    form: Form, accuracy: Accuracy, data: Data, l1_ratios: Array, alphas: Array
) -> tuple[Lanes, Array]:
    """Shape (folds, points), with an axis for the outputs even if there is one."""
    order, axes = jnp.argsort(-alphas), (data.rows.share, data.terms, l1_ratios)
    index = jnp.indices(tuple(map(len, axes))).reshape(3, -1).T

    def path(at: Array) -> tuple[Lanes, Array]:
        place = tuple(values[position] for values, position in zip(axes, at, strict=True))
        return _path(form, accuracy, data, alphas[order], place)

    def arrange(part: Array) -> Array:
        return part[:, jnp.argsort(order)].reshape(len(axes[0]), -1, *part.shape[2:])

    # Inside a loop, JAX 0.10 forgets the implicit rule after one reverse derivative.
    paths = (
        jax.tree.map(lambda part: part[None], path(index[0]))
        if len(index) == 1
        else lax.map(path, index)
    )
    return jax.tree.map(arrange, paths)


@partial(jax.jit, static_argnums=(0, 1, 2))
def auto_alphas(
    form: Form, accuracy: Accuracy, all_penalised: bool, data: Data, l1_ratios: Array
) -> Array:
    """Measured on the last fold, as `engine.grid.auto_alphas` is."""
    (X, y, shares, offset), family = data.rows, form.family
    share, offset = shares[-1], 0.0 if offset is None else offset
    if all_penalised:
        z = constant.fit(family, y, offset, share[None], form.fit_intercept).level.T + offset
    else:
        place = share, data.factor == 0, l1_ratios[0]
        top = _path(form, accuracy, data, jnp.zeros(1), place)[0].take(0)
        z = matmul(top.coef, X.T) + top.intercept[:, None] + offset
    z = jnp.broadcast_to(z, y.shape)
    columns = Columns.of(X, share, form.fit_intercept, form.standardize)
    weights = columns.weights(data.factor * columns.live, None)
    pull = abs(matmul(family.derivative(y, z) * share, columns.values)).max(0) * (weights.l1 > 0)
    curvature: Array = family.max_curvature
    if curvature == jnp.inf:
        curvature = matmul(family.curvature(y, z), share).max()
        curvature = jnp.where(curvature > 0, curvature, 1)
    return span(pull, weights, curvature, l1_ratios, X.shape[1] > (share > 0).sum())
