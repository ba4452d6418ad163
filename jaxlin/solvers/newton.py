"""Proximal Newton for a block of neighbouring alphas on every fold.

The lanes of a fold share one Hessian. At first all folds take theirs from one float32 pass. Where
that converges slowly each fold gets its own, in float64, at a lane that is still unfinished, so the
worst case is exact Newton with a line search, one lane after another.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

from jaxlin.arrays import Array, matmul, namespace
from jaxlin.blocks import AXIS, Blocks
from jaxlin.losses import Family
from jaxlin.penalty import Path, Penalty
from jaxlin.solvers import active_set, iterative, passes
from jaxlin.solvers.compilation import large_jit
from jaxlin.solvers.forms import Gram
from jaxlin.solvers.lanewise import where

# The Newton decrement is no bound: it has misled at `tol`, and never at a hundredth of it.
SAFETY = 100.0
# An inner solve may leave this share of its decrease undone.
FORCING = 1e-3
# The share of the predicted decrease that a step must deliver.
SUFFICIENT = 1e-4
# A float32 Hessian keeps two digits of its smallest eigenvalue up to this condition.
MOST_FLOAT32_CONDITION = 1e5
# Passes without progress, each on the lane's own Hessian, after which rounding is the cause.
MOST_IDLE = 15
# Steps of the active-set method per Newton step; an unfinished inner solve still descends.
INNER_STEPS = 1000
# Conjugate gradients, steered by the weakest ridge, solve one this much stronger in time.
MOST_SMOOTH_SPAN = 100.0
# Flattened by more than two, a step could overshoot in a direction where the Hessian was right.
MOST_BOOST = 1.6
# A polished model, or the stragglers of a block, get a pass of only this many lanes.
FEW_LANES = 2


class Setting(NamedTuple):
    live: Array  # (folds, coordinates): false where a column is constant in the fold
    null: Array  # (folds,): the objective with no features
    aim: Array  # the gap at which a lane stops, relative to its own objective
    exact: Array  # whether a lane may stop only on its own fresh Hessian
    max_iter: Array


class Point(NamedTuple):
    """Each lane's last accepted iterate."""

    coef: Array
    gradient: Array
    loss: Array


class Curvature(NamedTuple):
    hessian: Array  # (folds, coordinates, coordinates)
    reference: Array  # (blocks, folds, outputs, rows): the row curvatures behind `hessian`
    shared: Array  # whether one float32 pass still serves all folds
    stale: Array  # whether the next iteration should replace it


class State(NamedTuple):
    point: Point
    trial: Array  # the next point to evaluate
    trial_gradient: Array  # an estimate, used by the first iteration in place of a pass
    length: Array  # of the trial step, as a share of the Newton step
    slope: Array  # the objective's predicted change along the trial step
    rejected: Array
    gap: Array
    idle: Array
    done: Array
    n_iter: Array
    iteration: Array
    curvature: Curvature
    hessian: Array  # that of `curvature`, made regular
    factors: iterative.Factors


def begin(
    last: Point,
    trial: Array,
    trial_gradient: Array | None,
    curvature: Curvature,
    wanted: Array,
    kinked: bool,
) -> State:
    """The state of a block that falls back on `last` (folds, 1, ...) if its guess is poor.

    Given an estimate of the gradient at `trial`, the first step is taken without a pass. Unless
    the penalty is `kinked`, the block's alphas must lie within `MOST_SMOOTH_SPAN`.
    """
    xp = namespace(*last, trial, trial_gradient)
    if trial_gradient is None:
        trial_gradient = trial * xp.nan
    lanes = trial.shape[:2]
    point = Point(*(xp.broadcast_to(part, lanes + part.shape[2:]) for part in last))
    zeros, counts = xp.zeros(lanes, trial.dtype), xp.zeros(lanes, "int32")
    square = curvature.hessian
    admm = xp.zeros(square.shape, "float32"), xp.zeros_like(trial[:, 0])
    factors = iterative.Factors(square, zeros[:, 0], *(admm if kinked else (None, None)))
    no = zeros > 0
    return State(
        point, trial, trial_gradient, zeros + 1, zeros, no, zeros + xp.inf, counts, ~wanted, counts,
        counts[0, 0], curvature, square, factors,
    )  # fmt: skip


def _neediest(state: State) -> Array:
    """Each fold's lane with the shortest steps, or else its middle unfinished one."""
    pending = ~state.done
    middle = (2 * pending.cumsum(1) > pending.sum(1, keepdims=True)).argmax(1)
    length = jnp.where(pending, state.length, 1)
    return jnp.where(length.min(1) < 1, length.argmin(1), middle)


def _refresh(family: Family, blocks: Blocks, state: State) -> Curvature:
    """New Hessians, each at the neediest lane of its fold."""
    pending = ~state.done
    points = where(state.rejected, state.point.coef, state.trial)
    at = points[jnp.arange(len(points)), _neediest(state)]
    old = state.curvature

    def shared() -> tuple[Array, Array]:
        last = len(at) - 1 - pending.any(1)[::-1].argmax()
        hessian, rows = passes.hessians(family, blocks, at[last], jnp.float32)
        return hessian, jnp.broadcast_to(rows[:, None], old.reference.shape)

    def replace(position: Array, both: tuple[Array, Array]) -> tuple[Array, Array]:
        fold = jnp.searchsorted(pending.any(1).cumsum(), position + 1, method="compare_all")
        hessian, rows = passes.hessians(family, blocks.of_folds(fold[None]), at[fold], at.dtype)
        return both[0].at[fold].set(hessian[0]), both[1].at[:, fold].set(rows)

    def own() -> tuple[Array, Array]:
        return lax.fori_loop(0, pending.any(1).sum(), replace, (old.hessian, old.reference))

    can_share = blocks.weight.shape[1] == 1
    hessian, reference = lax.cond(old.shared, shared, own) if can_share else own()
    return old._replace(hessian=hessian, reference=reference)


def _evaluate(
    family: Family, blocks: Blocks, state: State, reference: Array, slack: Array, guessing: Array
) -> tuple[Array, Array, Array]:
    """`passes.evaluate` at the trial points, in a narrower pass once few lanes are unfinished."""
    unknown = state.point.loss, state.trial_gradient, jnp.zeros_like(state.point.loss)

    def every_lane() -> tuple[Array, Array, Array]:
        return passes.evaluate(family, blocks, state.trial, reference, slack)

    def few_lanes() -> tuple[Array, ...]:
        fold, alpha = jnp.divmod(jnp.argsort(state.done.ravel())[:FEW_LANES], state.done.shape[1])
        narrow = blocks.of_folds(fold)
        found = passes.evaluate(
            family, narrow, state.trial[fold, alpha, None], reference[:, fold], slack[fold]
        )
        return tuple(
            old.at[fold, alpha].set(new[:, 0]) for old, new in zip(unknown, found, strict=True)
        )

    # On few rows and lanes the second pass would cost more to compile than it could save.
    large = blocks.X.size * blocks.y.shape[1] > 2**17 or state.done.size > 64
    worthwhile = state.done.size > 2 * FEW_LANES and large
    route = jnp.where(guessing, 0, 1 + ((~state.done).sum() <= FEW_LANES))
    return lax.switch(route, [lambda: unknown, every_lane, few_lanes][: 2 + worthwhile])


def regular(family: Family, hessian: Array, live: Array, penalty: Penalty, outputs: int) -> Array:
    """`hessian`, stiffened in the directions that no step should take."""
    size = hessian.shape[-1]
    hessian = jnp.where(live[:, :, None] & live[:, None], hessian, 0)
    diagonal = jnp.diagonal(hessian, axis1=1, axis2=2)
    if family.shift_invariant:
        # Where the penalty is smooth, a column's coefficients keep their sum over the classes.
        smooth = live & ~penalty.kinked()[:, 0]
        stiffness = (diagonal * smooth).reshape(len(live), outputs, -1).min(1)
        column = jnp.arange(size) % (size // outputs)
        hessian += (column == column[:, None]) * stiffness[:, column, None]
    vanished = diagonal < jnp.finfo(hessian.dtype).tiny ** 0.5
    return hessian + vanished[:, None] * jnp.eye(size, dtype=hessian.dtype)


def _minimize_model(
    form: Gram,
    factors: iterative.Factors,
    penalty: Penalty,
    pending: Array,
    floor: Array,
    forcing: Array,
) -> tuple[Array, Array]:
    """The minimiser of each lane's quadratic model, and a bound on the decrease to be had."""

    def measure(coef: Array, gradient: Array) -> tuple[Array, Array, Array]:
        decrease = form.decrease(penalty, coef, gradient)
        left = factors.newton_gain(penalty.residual(coef, gradient))
        return decrease, left, jnp.maximum(forcing * decrease, floor)

    def excess(coef: Array, gradient: Array) -> tuple[Array, Array]:
        decrease, left, goal = measure(coef, gradient)
        return jnp.where(pending, left / goal, 0), jnp.maximum(decrease, 0) + left

    if factors.admm_inverse is None:
        gain = factors.newton_gain(penalty.residual(form.origin, form.slope))
        goal = jnp.where(pending, forcing * gain, jnp.inf)
        coef = iterative.conjugate_gradient(form, factors, penalty, form.origin, goal)
        return coef, excess(coef, form.gradient(coef))[1]

    near, (ratio, decrement), _ = iterative.admm(
        form, factors, penalty, form.origin, excess, INNER_STEPS
    )

    def finish() -> tuple[Array, Array]:
        goal = jnp.maximum(forcing * form.decrease(penalty, near, form.gradient(near)), floor)
        coef = active_set.solve(form, penalty, near, ~(ratio <= 1), goal, INNER_STEPS)[0]
        return coef, excess(coef, form.gradient(coef))[1]

    return lax.cond((ratio <= 1).all(), lambda: (near, decrement), finish)


def _iterate(family: Family, blocks: Blocks, path: Path, setting: Setting, state: State) -> State:
    penalty, old, pending = path.penalty(), state.point, ~state.done
    eps = jnp.finfo(old.coef.dtype).eps
    first, fresh = state.iteration == 0, state.curvature.stale
    guessing = first & ~jnp.isnan(state.trial_gradient).any()
    null = setting.null[:, None]

    curvature = lax.cond(fresh, lambda: _refresh(family, blocks, state), lambda: state.curvature)

    def factorize() -> tuple[Array, iterative.Factors]:
        hessian = regular(family, curvature.hessian, setting.live, penalty, blocks.y.shape[1])
        return hessian, iterative.factorize(
            hessian, penalty, state.factors.admm_inverse is not None
        )

    hessian, factors = lax.cond(fresh | first, factorize, lambda: (state.hessian, state.factors))
    sound = ~curvature.shared | (factors.condition < MOST_FLOAT32_CONDITION).all()

    # Rows whose curvature is this small have too little loss left to matter.
    slack = setting.null * jnp.maximum(setting.aim, eps)
    loss, gradient, ratio = _evaluate(family, blocks, state, curvature.reference, slack, guessing)
    gradient = gradient * setting.live[:, None]

    change = loss - old.loss + penalty.change(old.coef, state.trial)
    noise = 32 * eps * (jnp.nan_to_num(abs(old.loss), posinf=0) + null)
    accepted = pending & ~guessing & (change <= SUFFICIENT * state.slope + noise)
    rejected = pending & ~guessing & ~accepted
    point = where(accepted, Point(state.trial, gradient, loss), old)
    # The minimum of the parabola through what the rejected step has shown.
    parabola = jnp.clip(jnp.nan_to_num(state.slope / (2 * (state.slope - change))), 0.05, 0.5)
    length = jnp.where(accepted, jnp.minimum(1, 4 * state.length), state.length)
    length = jnp.where(rejected, length * parabola, length)

    objective = point.loss + penalty.value(point.coef)
    remaining = objective / null if family.saturates else jnp.ones_like(objective)
    aim = setting.aim * jnp.where(setting.exact, 1, jnp.clip(remaining, 1e-4, 1))
    origin = jnp.where(guessing, state.trial, point.coef)
    slope = jnp.where(guessing, gradient, point.gradient)
    # Where the last step found the loss flatter than the Hessian, the model is flattened alike.
    moved = point.coef - old.coef
    flatter = (matmul(moved, hessian) * moved).sum(-1) / (
        (point.gradient - old.gradient) * moved
    ).sum(-1)
    boost = jnp.where((flatter > 1) & ~fresh & (length == 1), jnp.minimum(flatter, MOST_BOOST), 1)
    form = Gram(hessian, slope * boost[..., None], origin)
    boosted = Penalty(boost[..., None], boost[..., None]).times(penalty)
    solving = pending & sound
    # An exact lane's last step, taken unchecked, must go the rest of the way.
    care = jnp.where(setting.exact, eps**0.5, 1)
    floor = care * aim * null / SAFETY / 10
    target, decrement = _minimize_model(form, factors, boosted, solving, floor, care * FORCING)
    step = jnp.where(solving[..., None], target - origin, 0)
    slope = length * ((slope * step).sum(-1) + penalty.change(origin, origin + step))
    trial = where((length == 1) & solving, target, origin + length[..., None] * step)
    # A finished lane keeps its last step, which the caller still needs.
    trial = where(pending, penalty.clip(trial), state.trial)

    # The true Hessian is at least `ratio` times the model's, which bounds the true decrement.
    gap = decrement / boost / null * jnp.maximum(SAFETY, 4 / ratio)
    measured = accepted & sound & (gap >= 0)
    rate = gap / state.gap
    own = fresh & ~curvature.shared & (jnp.arange(len(path.alpha)) == _neediest(state)[:, None])
    idle = jnp.where(accepted & (change < -noise), 0, state.idle + own)
    finished = measured & (gap <= aim) & (own | ~setting.exact)
    gap = jnp.where(measured, gap, jnp.where(accepted, jnp.inf, state.gap))
    n_iter = state.n_iter + (pending & ~guessing)
    at_rounding = measured & own & (decrement < eps * null) & (rate > 0.5)
    # Separated rows have no loss left that float64 could show.
    at_rounding |= measured & (remaining < 1e3 * eps)
    done = state.done | finished | at_rounding | (idle > MOST_IDLE) | (n_iter >= setting.max_iter)

    # Replace the Hessian when that is cheaper than the passes that the slowest lane still needs.
    passes_left = jnp.where(rate < 1, jnp.log(aim / gap) / jnp.log(rate), jnp.inf)
    passes_left = jnp.where(guessing | ((state.gap == jnp.inf) & (n_iter == 1)), 0, passes_left)
    price = 2 + hessian.shape[-1] / (8 * jnp.where(curvature.shared, done.size, len(path.alpha)))
    slow = (~done & (rejected | (passes_left > price))).any() | ~sound
    confirm = (~done & (gap <= aim)).any()
    shared = (
        curvature.shared & ~confirm & ~(slow & (~sound | (state.iteration > 3) | rejected.any()))
    )
    curvature = curvature._replace(shared=shared, stale=slow | confirm)
    return State(
        point, trial, gradient, length, jnp.where(guessing, 0, slope), rejected, gap, idle, done,
        n_iter, state.iteration + 1, curvature, hessian, factors,
    )  # fmt: skip


def _on_each_device(
    run: Callable[[Blocks, State], Any], blocks: Blocks, state: State, gives_state: bool = False
) -> Any:
    """Every device takes the same steps on its own blocks, and the passes combine their sums."""
    if not blocks.spread:
        return run(blocks, state)
    split, whole = PartitionSpec(AXIS), PartitionSpec()
    specs = jax.tree.map(lambda _: whole, state)
    specs = specs._replace(curvature=specs.curvature._replace(reference=split))
    return jax.shard_map(
        lambda own, state: run(own._replace(used=own.used[0]), state),
        mesh=blocks.spread.mesh,
        in_specs=(split, specs),
        out_specs=specs if gives_state else whole,
        check_vma=False,
    )(blocks, state)


def _newton_step(state: State) -> Array:
    return (state.trial - state.point.coef) / state.length[..., None]


@partial(large_jit, static_argnames="family")
def advance(
    family: Family, blocks: Blocks, path: Path, setting: Setting, state: State, until: Array
) -> State:
    """Iterate until every lane is done, or the block has had `until` iterations."""

    def run(blocks: Blocks, state: State) -> State:
        return lax.while_loop(
            lambda state: ~state.done.all() & (state.iteration < until),
            partial(_iterate, family, blocks, path, setting),
            state,
        )

    return _on_each_device(run, blocks, state, gives_state=True)


@partial(jax.jit, static_argnames="family")
def is_separable(family: Family, blocks: Blocks, state: State) -> Array:
    """Whether unpenalised lanes, finished with `exact`, have their minimum at infinity."""

    def run(blocks: Blocks, state: State) -> Array:
        return passes.largest_shrinkage(family, blocks, state.point.coef, _newton_step(state))

    return _on_each_device(run, blocks, state) > 0.5


@partial(jax.jit, static_argnames="family")
def has_minimum(family: Family, blocks: Blocks, state: State) -> Array:
    """True proves that an unpenalised lane's minimum is finite, whatever Hessian it ended on."""

    def run(blocks: Blocks, state: State) -> Array:
        step, reference = _newton_step(state), state.curvature.reference
        return passes.shrinkage_bound(family, blocks, state.point.coef, step, reference)

    return _on_each_device(run, blocks, state) < 0.5
