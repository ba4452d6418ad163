"""The descent loop over the lanes of one fold: batches, stopping rules and records."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.arrays import Array
from jaxlin.losses import Family
from jaxlin.penalty import Penalty
from jaxlin.solvers import descent, sgd
from jaxlin.solvers.compilation import large_jit
from jaxlin.solvers.descent import Params, Rule, State
from jaxlin.solvers.lanewise import where
from jaxlin.solvers.sources import MomentSource, RowSource

Source = MomentSource | RowSource


class Plan(NamedTuple):
    """What is static about a run."""

    family: Family
    rule: Rule
    stops: bool  # on `tol` or `patience`
    record: str | None
    record_params: bool
    fused: bool  # whether SGD takes several rows at a time, through `sgd.several_steps`


class Numbers(NamedTuple):
    eta: Array  # (lanes,)
    penalty: Penalty  # (lanes,)
    goal: Array  # (lanes,): the objective at which a lane has converged
    patience: Array
    first_epoch: Array  # the epochs that an initial state has behind it
    steps_per_epoch: Array
    weights: Penalty | None  # (features,): penalty factors and bounds


class Batches(NamedTuple):
    X: Array  # (steps, rows): where the rows lie in the blocks, until they are gathered
    y: Array  # (steps, rows): targets or class codes
    share: Array  # (steps, rows): each row's weight in its batch's mean loss, zero in the padding
    offset: Array = None  # (steps, rows)


class Reading(NamedTuple):
    losses: Array  # (lanes, 3)
    objective: Array
    params: Params | None


class Run(NamedTuple):
    state: State
    running: Array  # (lanes,), as are the rest
    epochs: Array
    best: Params  # at the least loss on the watched rows
    best_loss: Array
    best_epoch: Array


def reading(losses: Array, penalty: Penalty, weights: Penalty | None, params: Params) -> Reading:
    by_lane = penalty.take(np.s_[:, None, None])
    by_lane = by_lane if weights is None else by_lane.times(weights)
    coef = params.coef.reshape(len(losses), -1, params.coef.shape[-1])
    return Reading(losses, losses[:, 0] + by_lane.value(coef).sum(1), params)


@partial(jax.jit, static_argnames="rule")
def init(rule: Rule, params: Params, eta: Array) -> State:
    return jax.vmap(partial(descent.init, rule))(params, eta)


def _steps(
    plan: Plan,
    source: Source,
    numbers: Numbers,
    batches: Batches | None,
    state: State,
    span: tuple[Array, ...],
) -> State:
    """The steps from `start` to `stop` of a call that began at step `first`."""
    first, start, stop = span
    family, rule, origin = plan.family, plan.rule, state.step
    # Stopped lanes lag behind, and what happens to them here is discarded.
    before, outputs = origin.max() - start, state.params.intercept[0].size

    def epoch(index: Array) -> Array:
        return numbers.first_epoch + (first + index) // numbers.steps_per_epoch

    def one(state: State, gradient: Params, eta: Array, penalty: Penalty, index: Array) -> State:
        # A counter in the loop's state would cost an operation a step.
        state = state._replace(step=before + index)
        penalty = penalty if numbers.weights is None else penalty.times(numbers.weights)
        return descent.update(rule, state, gradient, eta, penalty, epoch(index))._replace(step=None)

    def step(index: Array, state: State) -> State:
        if batches is None:
            gradient = source.gradient(family, state.params)
        else:
            X, y, *rest = jax.tree.map(
                lambda part: lax.dynamic_index_in_dim(
                    part, index, 0, False, allow_negative_indices=False
                ),
                batches,
            )
            y = family.encode(y, outputs)
            gradient = jax.vmap(lambda params: descent.loss_gradient(family, params, X, y, *rest))(
                state.params
            )
        return jax.vmap(one, (0, 0, 0, 0, None))(
            state, gradient, numbers.eta, numbers.penalty, index
        )

    def several(group: Array, params: Params) -> Params:
        assert batches is not None
        at = start + group * sgd.ROWS
        X, y, share = (lax.dynamic_slice_in_dim(part, at, sgd.ROWS)[:, 0] for part in batches[:3])
        index = at + jnp.arange(sgd.ROWS)
        rate = jax.vmap(rule.rate, (None, 0, 0))(numbers.eta, before + index, epoch(index))
        rate = jnp.where(index[:, None] < stop, rate, 0)
        push, keep = rate * share[:, None], 1 - rate * numbers.penalty.ridge
        return sgd.several_steps(
            family, params, X, family.encode(y, outputs), push, keep, rule.fit_intercept
        )

    if plan.fused:
        groups = -((start - stop) // sgd.ROWS)
        state = state._replace(params=lax.fori_loop(0, groups, several, state.params))
    else:
        state = lax.fori_loop(start, stop, step, state._replace(step=None))
    return state._replace(step=origin + stop - start)


def observe(numbers: Numbers, run: Run, reading: Reading) -> Run:
    """The stopping rules, at the end of an epoch."""
    epochs, watched = run.epochs + run.running, reading.losses[:, 2]
    improved = run.running & (watched < run.best_loss)
    best, best_loss, best_epoch = where(improved, (run.state.params, watched, epochs), run[3:])
    unconverged = (reading.objective > numbers.goal) & jnp.isfinite(reading.objective)
    running = run.running & unconverged & (epochs - best_epoch < numbers.patience)
    return Run(run.state, running, epochs, best, best_loss, best_epoch)


@partial(large_jit, static_argnames=("plan", "slots"))
def advance(
    plan: Plan,
    source: Source,
    rows: RowSource | None,
    numbers: Numbers,
    batches: Batches | None,
    run: Run,
    first: Array,
    count: Array,
    slots: int,
) -> tuple[Run, Reading | None]:
    """Take `count` steps from step `first`, and return up to `slots` recorded readings."""
    per_epoch = numbers.steps_per_epoch
    if rows is not None and batches is not None:
        batches = batches._replace(X=rows.gather(batches.X))

    def steps(run: Run, start: Array, stop: Array) -> Run:
        state = _steps(plan, source, numbers, batches, run.state, (first, start, stop))
        return run._replace(state=where(run.running, state, run.state) if plan.stops else state)

    if not plan.stops and plan.record is None:
        return steps(run, 0 * count, count), None

    def measure(run: Run) -> Reading:
        params = run.state.params
        now = reading(source.losses(plan.family, params), numbers.penalty, numbers.weights, params)
        return now if plan.record_params else now._replace(params=None)

    def leg(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        """The steps up to the next reading."""
        run, records, start, slot = carry
        length = 1 if plan.record == "step" else per_epoch - (first + start) % per_epoch
        stop = jnp.minimum(start + length, count)
        run = steps(run, start, stop)
        now = measure(run)
        if records is not None:
            records = jax.tree.map(lambda kept, new: kept.at[slot].set(new), records, now)
        if plan.stops:
            run = where((first + stop) % per_epoch == 0, observe(numbers, run, now), run)
        return run, records, stop, slot + 1

    shapes = jax.eval_shape(measure, run) if plan.record else None
    records = jax.tree.map(lambda part: jnp.full((slots, *part.shape), jnp.nan, part.dtype), shapes)
    carry = run, records, 0 * count, 0
    return lax.while_loop(lambda carry: (carry[2] < count) & carry[0].running.any(), leg, carry)[:2]
