"""The one derivative rule: the minimum moves so that its optimality conditions keep holding."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxlin.arrays import Array, lenient, matmul
from jaxlin.engine.lanes import Accuracy
from jaxlin.losses import Family, Squared
from jaxlin.penalty import Penalty
from jaxlin.solvers import iterative, newton, passes
from jaxlin.solvers.forms import damping
from jaxlin.traced import minimum
from jaxlin.traced.columns import Form, Rows
from jaxlin.traced.minimum import Minimum, Task
from jaxlin.traced.rank import Rank

solve = jax.custom_jvp(minimum.solve, nondiff_argnums=(0, 1))


def _conditions(family: Family, task: Task, coef: Array) -> Array:
    """The objective's gradient, which is zero in the coordinates that are free to move."""
    X, y, share, _ = task.rows
    residual = family.derivative(y, minimum.one_block(task.rows).predictor(0, coef)) * share
    gradient = matmul(residual.reshape(-1, len(X)), X).reshape(coef.shape)
    return gradient + task.path.penalty().take(0).subgradient(coef)


def _hessian(family: Family, rows: Rows, coef: Array) -> tuple[Array, Array]:
    (hessian,), (curvature,) = passes.hessians(family, minimum.one_block(rows), coef, coef.dtype)
    return hessian, curvature


def _inverse_root(
    family: Family, task: Task, second: tuple[Array, Array], penalty: Penalty, free: Array
) -> Array:
    """`R`, where `R @ R.T` inverts one lane's Hessian in its `free` coordinates."""
    (hessian, curvature), rows = second, task.rows
    stiff = newton.regular(
        family, hessian[None], free[None], penalty.take(np.s_[None, None]), len(rows.y)
    )
    hessian = stiff[0] + jnp.diag(penalty.ridge)
    size = jnp.sqrt(jnp.diagonal(hessian))
    hessian = hessian / size / size[:, None]
    root = iterative.inverse_root(hessian[None], jnp.full_like(size[None], damping(hessian)))[0]

    def accurate() -> Array:
        if len(curvature) == 1:
            weighted = rows.X * jnp.sqrt(curvature[0] * rows.share)[:, None] * free / size
            square = jnp.concatenate(
                [weighted, jnp.diag(jnp.where(free, penalty.ridge**0.5 / size, 1))]
            )
        else:
            values, vectors = jnp.linalg.eigh(hessian)
            square = (vectors * jnp.where(values > damping(hessian), values, 0) ** 0.5).T
        return Rank.of(square).inverse_root(task.path.weights.ridge[0] / size**2)

    sharp = (root**2).sum() * damping(hessian) < jnp.finfo(root.dtype).eps ** 0.25
    return lax.cond(sharp, lambda: root, accurate) * (free / size)[:, None]


def _push(family: Family, task: Task, tangent: Task, coef: Array) -> Array:
    """How the conditions change at a fixed `coef`. Arguments that do not move cost nothing."""
    leaves, structure = jax.tree.flatten(task)
    moving = {
        at: one
        for at, one in enumerate(jax.tree.leaves(tangent))
        if not isinstance(one, SymbolicZero)
    }

    def conditions(moved: dict[int, Array]) -> Array:
        return _conditions(
            family,
            jax.tree.unflatten(structure, [moved.get(*item) for item in enumerate(leaves)]),
            coef,
        )

    return jax.jvp(conditions, ({at: leaves[at] for at in moving},), (moving,))[1]


@partial(solve.defjvp, symbolic_zeros=True)
@lenient()
def _tangent(
    form: Form, accuracy: Accuracy, primals: Any, tangents: Any
) -> tuple[Minimum, Minimum]:
    (task,), family = primals, form.family
    found = solve(form, accuracy, task)
    coef, penalty = found.coef, task.path.penalty().take(0)
    free = task.live & penalty.is_smooth_at(coef)
    inverse_root = minimum.one_at_a_time(partial(_inverse_root, family))

    def curve(step: Array) -> Array:
        change = jax.jvp(partial(_conditions, family, task), (coef,), (step * free,))[1]
        return change * free

    @lenient()
    def divide(curve: Any, right: Array) -> Array:
        """Lane by lane, so that only one Hessian exists at a time."""
        shared = _hessian(family, task.rows, coef[0]) if isinstance(family, Squared) else None

        def lane(item: tuple[Array, Penalty, Array, Array]) -> Array:
            coef, penalty, free, right = item
            second = shared or _hessian(family, task.rows, coef)
            root = inverse_root(task, second, penalty, free)
            step = matmul(root, matmul(right, root))
            # A second step removes the damping's error.
            left = right - matmul(step, second[0]) - penalty.ridge * step
            return step + matmul(root, matmul(left, root))

        return lax.map(lane, (coef, penalty, free, right))

    push = _push(family, task, tangents[0], coef)
    step = lax.custom_linear_solve(lenient()(curve), -push * free, divide, symmetric=True)
    still = jax.tree.map(zero_from_primal, found)
    return found, still._replace(coef=step)
