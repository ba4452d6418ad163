"""One training set's path by the exact solvers, to nearly full precision. Not differentiable."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxlin.arrays import Array, matmul
from jaxlin.blocks import Blocks
from jaxlin.engine.lanes import Accuracy
from jaxlin.losses import Squared
from jaxlin.penalty import Path
from jaxlin.solvers import constant, iterative, newton, quadratic
from jaxlin.solvers.compilation import nested
from jaxlin.traced.columns import Form, Rows
from jaxlin.traced.rank import Rank

# Powers of the precision's eps. Below the first condition per feature, a Gram matrix gives nearly
# every digit, and below the second a Hessian hides no direction. Unpenalised lanes stop at the
# third, while separated rows still show in the Hessian.
POLISHED_CONDITION, RESOLVED_CONDITION, UNPENALISED_GAP = -0.2, -0.64, 0.7
# In units of eps: the gap that is left when separated rows have no loss that could show.
SEPARATED_GAP = 5e5


class Task(NamedTuple):
    """Coordinates are each output's features and then its intercept, whose column ends `rows.X`."""

    rows: Rows
    path: Path  # of one fold
    live: Array  # (coordinates,)
    offsets: Array  # (features,): each column's centre over its scale


class Minimum(NamedTuple):
    coef: Array  # (alphas, coordinates)
    gap: Array  # (alphas,), as are the rest
    n_iter: Array
    separable: Array
    null: Array


def one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap` a solver would take every branch, and batched LAPACK calls can deadlock."""
    return sequential_vmap(function)


def one_block(rows: Rows, floor: Array = None) -> Blocks:
    X, y, share, offset, floor = jax.tree.map(lambda part: part[None], (*rows, floor))
    return Blocks(X, y, share[None], jnp.ones((1, 1), X.dtype), 1, offset, floor)


def _smooth(path: Path) -> Array:
    return ~path.penalty().kinked()[0].any(-1, keepdims=True)


def _least_squares(accuracy: Accuracy, task: Task) -> Minimum:
    X, (y,), share, offset = task.rows
    y, eps, features = y if offset is None else y - offset, jnp.finfo(X.dtype).eps, X.shape[1] - 1
    anchor = y[share.argmax()]
    level = (anchor + matmul(share, y - anchor)) * task.live[-1]
    root, target = X[:, :-1] * jnp.sqrt(share)[:, None], (y - level) * jnp.sqrt(share)
    gram = jnp.where(jnp.eye(features, dtype=bool), 1, matmul(root.T, root))
    null = jnp.maximum((target**2).sum() / 2, (eps * level) ** 2 + jnp.finfo(X.dtype).tiny / eps**2)
    path = task.path._replace(weights=task.path.weights.take(jnp.s_[:, :-1]))

    @one_at_a_time
    def solve(
        root: Array, target: Array, gram: Array, null: Array, path: Path, offsets: Array
    ) -> quadratic.Solution:
        wanted = jnp.ones((1, len(path.alpha)), bool)
        request = quadratic.Request(wanted, accuracy.tol, jnp.array(True), accuracy.max_iter)
        zeros, cross = jnp.zeros((*wanted.shape, features), X.dtype), matmul(target[None], root)
        # Every lane is polished, so the exact method does all the work.
        factors = iterative.factorize(gram[None], path.penalty(), False)
        near = quadratic.Solution(path.penalty().clip(zeros), None, 0 * wanted, factors.condition)
        problem = quadratic.Quadratic(gram[None], cross, null[None], path)
        quick = nested(quadratic.finish)(problem, near, wanted, factors, request)

        def accurate() -> quadratic.Solution:
            rank, ridge = Rank.of(root, offsets, target), path.weights.ridge[0]
            direct = matmul(rank.inverse_root(ridge), rank.target)
            start = jnp.where(path.alpha[:, None] == 0, direct, jnp.nan_to_num(quick.coef))
            found = nested(quadratic.solve_root)(
                *rank[:3], null, path, start, request._replace(tol=0)
            )
            coef = jnp.where(_smooth(path), rank.shortest(found.coef[0], ridge), found.coef)
            gap = jnp.where(rank.has_lost(path.penalty().take(0), accuracy.tol), jnp.inf, found.gap)
            return found._replace(coef=coef, gap=gap, n_iter=quick.n_iter + found.n_iter)

        sharp = quick.condition[0] <= eps**POLISHED_CONDITION * features
        good = (sharp & (quick.gap <= accuracy.tol)) | (quick.n_iter >= accuracy.max_iter)
        return lax.cond(good.all(), lambda: quick, accurate)

    (coef,), (gap,), (n_iter,), _ = solve(root, target, gram, null, path, task.offsets)
    coef = jnp.column_stack([coef, level - matmul(coef, matmul(share, X)[:-1]) * task.live[-1]])
    return Minimum(coef, gap, n_iter, jnp.zeros_like(gap, bool), jnp.full_like(gap, null))


def _newton(form: Form, accuracy: Accuracy, task: Task) -> Minimum:
    (family, fit_intercept, *_), (rows, path, live, _) = form, task
    outputs, size, eps = len(rows.y), len(live), jnp.finfo(rows.X.dtype).eps
    offset = 0.0 if rows.offset is None else rows.offset
    level, null, floor = constant.fit(family, rows.y, offset, rows.share[None], fit_intercept)
    blocks = one_block(rows, floor)
    unbounded = family.lacks_minimum(matmul(rows.y, rows.share)) & fit_intercept
    slopes = live.reshape(outputs, -1).at[:, -1].set(False).ravel()

    def lane(last: tuple[Array, newton.Curvature], alpha: Array) -> tuple[Any, Any]:
        start, curvature = last
        here = path._replace(alpha=alpha[None])
        unpenalised = (alpha == 0) | (slopes & (path.weights.ridge[0] == 0)).any()
        aim = jnp.minimum(accuracy.tol, jnp.where(unpenalised, eps**UNPENALISED_GAP, eps))
        setting = newton.Setting(live[None], null, aim, unpenalised, accuracy.max_iter)
        unknown = newton.Point(start, 0 * start, jnp.full((1, 1), jnp.inf, start.dtype))
        state = newton.begin(unknown, start, None, curvature, jnp.ones((1, 1), bool), form.kinked)
        state = nested(newton.advance)(family, blocks, here, setting, state, 2**30)
        gap, close = state.gap[0, 0], state.gap[0, 0] <= 10 * eps**UNPENALISED_GAP
        separable = unbounded & (gap <= accuracy.tol)
        settled = (gap <= SEPARATED_GAP * eps) & (state.n_iter[0, 0] < accuracy.max_iter)
        separable |= unpenalised & settled & newton.is_separable(family, blocks, state)[0, 0]
        coef = jnp.where(close & ~separable, state.trial, state.point.coef)
        found = Minimum(coef[0, 0], gap, state.n_iter[0, 0], separable, null[0])
        curvature = state.curvature._replace(stale=found.n_iter > 3)
        return (coef, curvature), (found, state.factors.condition[0])

    start = jnp.zeros((outputs, rows.X.shape[1]), rows.X.dtype).at[:, -1].set(level[0])
    hessian, yes = jnp.zeros((1, size, size), start.dtype), jnp.array(True)
    curvature = newton.Curvature(hessian, jnp.zeros_like(blocks.y[None]), yes, yes)
    start = path.weights.clip(start.reshape(1, 1, size))
    found, condition = lax.scan(lane, (start, curvature), path.alpha)[1]
    resolved = (condition < eps**RESOLVED_CONDITION).all()
    return lax.cond(resolved, lambda: found, lambda: _mended(task, found, accuracy.tol))


def _mended(task: Task, found: Minimum, tol: float) -> Minimum:
    """The shortest of many minima, and no certificate where a direction is too flat to show."""
    rows, path, _, offsets = task
    features, eps = len(offsets), jnp.finfo(offsets.dtype).eps
    rank = Rank.of(rows.X[:, :-1] * jnp.sqrt(rows.share)[:, None], offsets)
    coef = found.coef.reshape(len(found.coef), len(rows.y), -1)
    short = rank.shortest(coef[..., :-1].reshape(-1, features), path.weights.ridge[0, :features])
    short = coef.at[..., :-1].set(short.reshape(*coef.shape[:2], features))
    penalty = path.penalty().take(jnp.s_[0, :, :features])
    flat = (rank.singular**2 + rank.stiffness(penalty) < 100 * eps) & (rank.singular > 0)
    hidden = flat.any(1) | rank.has_lost(penalty, tol)
    return found._replace(
        coef=jnp.where(_smooth(path), short.reshape(found.coef.shape), found.coef),
        gap=jnp.where(hidden, jnp.inf, found.gap),
    )


def solve(form: Form, accuracy: Accuracy, task: Task) -> Minimum:
    if isinstance(form.family, Squared):
        return _least_squares(accuracy, task)
    return one_at_a_time(partial(_newton, form, accuracy))(task)
