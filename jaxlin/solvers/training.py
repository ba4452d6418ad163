"""The descent loop over folds x lanes: batches, stopping rules and records.

Time runs in ticks. A tick is one batch for every fold, and all folds take the same number of ticks
for an epoch; a fold with fewer rows sits the last ones out.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxlin.arrays import Array
from jaxlin.losses import Family
from jaxlin.penalty import Penalty
from jaxlin.solvers import descent, shortcuts
from jaxlin.solvers.descent import Params, Rule, State
from jaxlin.solvers.sources import MomentSource, RowSource

Source = MomentSource | RowSource


class Plan(NamedTuple):
    """What is static about a run."""

    family: Family
    rule: Rule
    stops: bool  # on `tol` or `patience`
    record: str | None
    record_params: bool
    fused: bool  # whether a tick is one SGD step per row, not one step on all its rows


class Numbers(NamedTuple):
    eta: Array  # (folds, lanes)
    penalty: Penalty  # (lanes,)
    goal: Array  # (folds, lanes): the objective at which a lane has converged
    patience: Array
    first_epoch: Array  # (folds,): the epochs that an initial state has behind it
    ticks_per_epoch: Array


class Batches(NamedTuple):
    places: Array  # (ticks, folds, rows): where the rows lie in the blocks
    share: Array  # likewise: each row's weight in its batch's mean loss
    count: Array  # (ticks, folds): the rows that are not padding


class Reading(NamedTuple):
    losses: Array  # (3, folds, lanes)
    objective: Array
    params: Params | None


class Run(NamedTuple):
    state: State
    running: Array  # (folds, lanes), as are the rest
    epochs: Array
    best: Params  # at the least loss on the watched rows
    best_loss: Array
    best_epoch: Array


def _where(mask: Array, chosen: Array, other: Array) -> Array:
    def pick(new: Array, old: Array) -> Array:
        return jnp.where(mask.reshape(mask.shape + (1,) * (new.ndim - mask.ndim)), new, old)

    return jax.tree.map(pick, chosen, other)


@partial(jax.jit, static_argnames="family")
def read(family: Family, source: Source, penalty: Penalty, params: Params) -> Reading:
    losses = source.losses(family, params)
    coef = params.coef.reshape(*losses.shape[1:], -1)
    penalty = Penalty(penalty.l1[:, None], penalty.ridge[:, None])
    return Reading(losses, losses[0] + penalty.value(coef), params)


@partial(jax.jit, static_argnames="rule")
def init(rule: Rule, params: Params, eta: Array) -> State:
    return jax.vmap(jax.vmap(partial(descent.init, rule)))(params, eta)


def _fused_tick(
    plan: Plan, rows: RowSource, numbers: Numbers, state: State, batch: Batches, epoch: Array
) -> State:
    order = jnp.arange(batch.places.shape[1])

    def one_fold(state: State, eta: Array, X: Array, y: Array, batch: Batches, epoch: Array) -> State:
        # Stopped lanes lag behind, and what happens to them is discarded.
        steps = state.step.max() + order
        rate = jax.vmap(plan.rule.rate, (None, 0, None))(eta, steps, epoch)
        keep = 1 - rate * numbers.penalty.ridge * (order < batch.count)[:, None]
        push = rate * batch.share[:, None]
        params = shortcuts.stochastic_run(
            plan.family, state.params, X, y, push, keep, plan.rule.fit_intercept
        )
        return State(params, state.opt_state, state.step + batch.count)

    return jax.vmap(one_fold)(state, numbers.eta, *rows.batch(batch.places), batch, epoch)


def _observe(numbers: Numbers, run: Run, reading: Reading) -> Run:
    """The stopping rules, at the end of an epoch."""
    epochs = run.epochs + run.running
    improved = run.running & (reading.losses[2] < run.best_loss)
    best, best_loss, best_epoch = _where(
        improved, (run.state.params, reading.losses[2], epochs), (run.best, run.best_loss, run.best_epoch)
    )
    unconverged = (reading.objective > numbers.goal) & jnp.isfinite(reading.objective)
    running = run.running & unconverged & (epochs - best_epoch < numbers.patience)
    return Run(run.state, running, epochs, best, best_loss, best_epoch)


@partial(jax.jit, static_argnames=("plan", "slots"))
def advance(
    plan: Plan,
    source: Source,
    rows: RowSource | None,
    numbers: Numbers,
    batches: Batches | None,
    run: Run,
    first: Array,
    ticks: Array,
    slots: int,
) -> tuple[Run, Reading | None]:
    """Take `ticks` ticks from tick `first`, and return up to `slots` recorded readings."""
    update = jax.vmap(jax.vmap(partial(descent.update, plan.rule), (0, 0, 0, 0, None)), (0, 0, 0, None, 0))
    per_epoch = numbers.ticks_per_epoch

    def step(index: Array, run: Run) -> Run:
        state, epoch = run.state, numbers.first_epoch + (first + index) // per_epoch
        if batches is None or rows is None:
            gradient = source.gradient(plan.family, state.params)
            state = update(state, gradient, numbers.eta, numbers.penalty, epoch)
        else:
            batch = Batches(*(part[index] for part in batches))
            if plan.fused:
                state = _fused_tick(plan, rows, numbers, state, batch, epoch)
            else:
                gradient = rows.batch_gradient(plan.family, state.params, batch.places, batch.share)
                state = update(state, gradient, numbers.eta, numbers.penalty, epoch)
                state = _where(batch.count > 0, state, run.state)
        return run._replace(state=_where(run.running, state, run.state) if plan.stops else state)

    if not plan.stops and plan.record is None:
        return lax.fori_loop(0, ticks, step, run), None

    def measure(run: Run) -> Reading:
        reading = read(plan.family, source, numbers.penalty, run.state.params)
        return reading if plan.record_params else reading._replace(params=None)

    def leg(carry: tuple[Run, Reading | None, Array, Array]) -> tuple[Run, Reading | None, Array, Array]:
        """The ticks up to the next reading."""
        run, records, index, slot = carry
        length = 1 if plan.record == "step" else per_epoch - (first + index) % per_epoch
        end = jnp.minimum(index + length, ticks)
        run = lax.fori_loop(index, end, step, run)
        reading = measure(run)
        if records is not None:
            records = jax.tree.map(lambda kept, new: kept.at[slot].set(new), records, reading)
        if plan.stops:
            run = lax.cond((first + end) % per_epoch == 0, _observe, lambda _, run, __: run, numbers, run, reading)
        return run, records, end, slot + 1

    shapes = jax.eval_shape(measure, run) if plan.record else None
    records = jax.tree.map(lambda part: jnp.full((slots, *part.shape), jnp.nan, part.dtype), shapes)
    carry = run, records, jnp.zeros_like(ticks), 0
    return lax.while_loop(lambda carry: (carry[2] < ticks) & carry[0].running.any(), leg, carry)[:2]


@partial(jax.jit, static_argnames=("family", "degree"))
def leap(
    family: Family,
    source: MomentSource,
    hessian: Array,
    top: Array,
    start: Params,
    ridge: Array,
    eta: Array,
    epochs: Array,
    degree: int,
) -> Params:
    """All epochs of a smooth squared loss at once, for lanes of alphas x etas.

    `hessian` has the intercept last, as zeros if there is none; `start` has shape (folds, alphas).
    """
    slopes, bias = source.gradient(family, start)
    gradient = jnp.concatenate(
        [slopes + ridge[:, None] * start.coef, bias[..., None] * hessian[:, -1:, -1:]], axis=-1
    )
    ridges = ridge[:, None] * (jnp.arange(gradient.shape[-1]) < slopes.shape[-1])
    move = shortcuts.full_batch_move(hessian, ridges, top, gradient, eta, epochs, degree)
    coef, intercept = start.coef[:, :, None] + move[..., :-1], start.intercept[..., None] + move[..., -1]
    return Params(coef.reshape(len(coef), -1, coef.shape[-1]), intercept.reshape(len(coef), -1))
