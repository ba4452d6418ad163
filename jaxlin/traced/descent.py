"""Gradient descent unrolled by `lax.scan`, so that every step can be differentiated."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.arrays import Array, matmul
from jaxlin.engine import sampling
from jaxlin.engine.descent_job import Goal, Grid, ceiling, verdict
from jaxlin.engine.lanes import Lanes
from jaxlin.history import History
from jaxlin.penalty import Penalty
from jaxlin.solvers import descent, training
from jaxlin.solvers.descent import Params, Rule, State
from jaxlin.solvers.lanewise import where
from jaxlin.traced.columns import Columns, Form, Rows, within
from jaxlin.traced.exact import Data
from jaxlin.traced.minimum import one_at_a_time

# Every step's rows are constants of the program.
MOST_DRAWN_ROWS = 2**25


class Plan(NamedTuple):
    form: Form
    rule: Rule
    epochs: int
    patience: int | None
    record: str | None


class Sets(NamedTuple):
    """One fold's rows."""

    shares: Array  # (3, rows): in the training, the held-out and the watched mean loss
    # For mini-batches: (epochs, steps, width). See `_batches` for the padding.
    order: Array = None
    share: Array = None


def _run(
    plan: Plan, rows: Rows, sets: Sets, weights: Penalty, start: State, numbers: training.Numbers
) -> tuple[training.Run, Any, Any]:
    """The final state of some lanes, their records, and a function that reads any parameters."""
    family, stops = plan.form.family, plan.patience is not None or numbers.goal is not None
    numbers = numbers._replace(goal=-jnp.inf if numbers.goal is None else numbers.goal)

    def read(params: Params) -> training.Reading:
        z = jax.vmap(descent.linear, (0, None, None))(params, rows.X, rows.offset)
        counted = jnp.where(sets.shares[:, None] > 0, family.value(rows.y, z), 0)
        losses = (counted * sets.shares[:, None]).sum(-1).T
        return training.reading(losses, numbers.penalty, weights, params)

    def step(epoch: Array, run: training.Run, batch: Any) -> tuple[training.Run, Any]:
        X, y, share, offset = rows
        if batch[0] is not None:
            order, share = batch
            X, y, offset = X[order], y[:, order], None if offset is None else offset[order]

        def lane(state: State, eta: Array, penalty: Penalty) -> State:
            gradient = descent.loss_gradient(family, state.params, X, y, share, offset)
            return descent.update(plan.rule, state, gradient, eta, penalty.times(weights), epoch)

        # A fold with fewer rows than another has steps that are all padding.
        moving = run.running & (share >= 0).all()
        state = where(moving, jax.vmap(lane)(run.state, numbers.eta, numbers.penalty), run.state)
        record = (read(state.params), moving) if plan.record == "step" else None
        return run._replace(state=state), record

    def epoch(run: training.Run, item: tuple[Array, Any]) -> tuple[training.Run, Any]:
        (index, batches), running = item, run.running
        run, records = lax.scan(
            partial(step, index), run, batches, 1 if batches[0] is None else None
        )
        now = read(run.state.params)
        if plan.record == "epoch":
            records = jax.tree.map(lambda part: part[None], (now, running))
        return training.observe(numbers, run, now) if stops else run, records

    first, zeros = read(start.params), jnp.zeros(len(numbers.eta), int)
    running = ~(first.objective <= numbers.goal)
    run = training.Run(start, running, zeros, start.params, first.losses[:, 2], zeros)
    epochs = numbers.first_epoch + jnp.arange(plan.epochs)
    run, records = lax.scan(epoch, run, (epochs, sets[1:]))
    if records is not None:
        records, taken = jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), records)
        order = jnp.argsort(~taken.any(1), stable=True)
        records = where(taken, records, jax.tree.map(lambda part: jnp.nan, records))
        records = jax.tree.map(
            lambda start, rest: jnp.concatenate([start[None], rest[order]]).swapaxes(0, 1),
            first,
            records,
        )
    return run, records, read


def _stable_eta(form: Form, rows: Rows, sets: Sets, ridge: Array) -> Array:
    """As `StepSpace.stable_eta`."""
    X = jnp.column_stack([rows.X, jnp.full_like(rows.share, form.fit_intercept)])
    top = one_at_a_time(lambda hessian: jnp.linalg.eigvalsh(hessian)[-1])
    curvature = top(matmul(X.T * rows.share, X))
    if sets.order is not None:
        counts = ((sets.order[:1] >= 0) & (sets.share[:1] >= 0)).sum(-1)
        longest = ((X**2).sum(1) * rows.share).max() * counts.sum()
        shortest = jnp.where(counts > 0, counts, len(X)).min(initial=len(X))
        curvature += jnp.maximum(longest - curvature, 0) / shortest
    total = form.family.max_curvature * curvature + ridge
    return 1 / jnp.where(total > 0, total, 1)


def _lanes(
    plan: Plan, data: Data, init: Any, penalty: Penalty, etas: Array, place: tuple[Any, ...]
) -> Lanes:
    """The lanes of one fold and degree, in which `etas` vary fastest."""
    (sets, terms, goal), form = place, plan.form
    rows = data.rows._replace(X=data.rows.X * terms, share=sets.shares[0])
    centre, unit = jnp.zeros_like(rows.X[0]), jnp.ones_like(rows.X[0])
    gain = unit
    if form.standardize:
        columns = Columns.of(rows.X, rows.share, form.fit_intercept, True)
        unit, gain = columns.penalty_unit, columns.live / columns.penalty_unit
        centre = matmul(rows.share, rows.X) * form.fit_intercept
        rows = rows._replace(X=(rows.X - centre) * gain)
    weights = Penalty(
        data.factor, data.factor, None if data.bounds is None else (*(data.bounds * unit),)
    )

    def to_input(params: Params) -> Params:
        coef = within(params.coef * gain, data.bounds)
        return Params(coef, params.intercept - matmul(coef, centre))

    if etas is None:
        eta = _stable_eta(form, *lax.stop_gradient((rows, sets, penalty.ridge * data.factor.max())))
    else:
        eta = jnp.tile(etas, len(penalty.l1))
        penalty, goal = jax.tree.map(lambda part: part.repeat(len(etas)), (penalty, goal))
    given = init.params if isinstance(init, State) else init
    params = Params(weights.clip(given.coef * unit), given.intercept + matmul(given.coef, centre))
    start = jax.vmap(partial(descent.init, plan.rule, params))(eta)
    per_epoch = 1 if sets.order is None else (sets.share[:1] >= 0).all(-1).sum().clip(1)
    if isinstance(init, State):
        start = State(
            start.params, *jax.tree.map(lambda part: jnp.repeat(part[None], len(eta), 0), init[1:])
        )
    numbers = training.Numbers(
        eta, penalty, goal and goal.objective, plan.patience or plan.epochs + 1,
        start.step[0] // per_epoch, per_epoch, weights,
    )  # fmt: skip
    run, records, read = _run(plan, rows, sets, weights, start, numbers)

    params = run.best if plan.patience else run.state.params
    zeros = jax.tree.map(jnp.zeros_like, params)
    worst = jnp.maximum(read(start.params).objective, read(zeros).objective)
    limit = ceiling(worst, plan.rule, sets.order is not None, penalty)
    stable = read(run.state.params).objective <= limit
    status, gap = verdict(run.running, stable, *lax.stop_gradient((goal, read(params).objective)))
    history = History(best_epoch=run.best_epoch) if plan.patience else None
    if records is not None:
        losses, objective, kept = records
        other = jnp.where(sets.shares[1:].any(1), losses[..., 1:], jnp.nan)
        validation = jnp.where(sets.shares[1].any(), other[..., 0], other[..., 1])
        best = history and history.best_epoch
        history = History(*to_input(kept), objective, losses[..., 0], validation, best)
    epochs = jnp.where(run.running, plan.epochs, run.epochs).astype(jnp.int32)
    state = run.state._replace(params=to_input(run.state.params))
    return Lanes(*to_input(params), status, gap, epochs, None, history, state)


@partial(jax.jit, static_argnums=0)
def _variant(
    plan: Plan, data: Data, sets: Sets, init: Any, penalty: Penalty, etas: Array, goal: Goal | None
) -> Lanes:
    """Shape (folds x degrees, penalties x etas)."""
    folds, degrees = len(sets.shares), len(data.terms)
    goal = jax.tree.map(lambda part: part.reshape(folds * degrees, -1), goal)

    def one(item: tuple[Array, Goal | None]) -> Lanes:
        fold, degree = jnp.divmod(item[0], degrees)
        place = jax.tree.map(lambda part: part[fold], sets), data.terms[degree], item[1]
        return _lanes(plan, data, init, penalty, etas, place)

    return lax.map(one, (jnp.arange(folds * degrees), goal))


def _batches(
    grid: Grid, members: Sequence[Array], weights: Array, size: int, seed: int, first_step: int
) -> tuple[Array, Array]:
    """`Sets.order`, which is -1 in the padding, and `Sets.share`, -1 in steps that a fold lacks."""
    width = min(size, weights.shape[1])
    most = -(-max(map(len, members)) // width)
    if len(members) * grid.epochs * most * width > MOST_DRAWN_ROWS:
        raise ValueError(
            f"Under jit, vmap or grad, mini-batches may draw at most {MOST_DRAWN_ROWS:,} rows over "
            "all epochs and folds. Lower epochs, or write the loop with jl.descent.step."
        )
    orders, shares = [], []
    for rows, weight in zip(members, weights, strict=True):
        steps, group = -(-len(rows) // width), sampling.group_epochs(len(rows))
        first, skipped = divmod(first_step // steps, group)
        groups = range(first, first + (skipped + grid.epochs) // group + 1)
        drawn = [sampling.draw(grid.sampling, seed, one, len(rows), width) for one in groups]
        order: Array
        order, share = (
            np.concatenate(part).reshape(-1, steps, width)[skipped:][: grid.epochs]
            for part in zip(*drawn, strict=True)
        )
        weight = weight[rows] / jnp.bincount(rows, length=len(weight))[rows]
        order, share = (
            jnp.where(share > 0, jnp.asarray(rows)[order], -1),
            share * (weight / weight.mean())[order],
        )
        padding = (0, 0), (0, most - steps), (0, 0)
        orders.append(jnp.pad(order, padding))
        shares.append(jnp.pad(share, padding, constant_values=-1))
    return jnp.stack(orders), jnp.stack(shares)


def solve(
    form: Form,
    grid: Grid,
    data: Data,
    shares: Array,
    members: Sequence[Array],
    first_step: int,
    penalty: Penalty,
    goal: Goal | None,
) -> Lanes:
    """Lanes (folds, points). `shares` is (folds, 3, rows), and `members` the training rows."""
    runs = []
    for rule, size, seed in product(grid.rules, grid.batch_sizes, grid.seeds):
        drawn = _batches(grid, members, shares[:, 0], size, seed, first_step) if size else ()
        plan = Plan(form, rule, grid.epochs, grid.patience, grid.record)
        run = _variant(plan, data, Sets(shares, *drawn), grid.init, penalty, grid.etas, goal)
        if grid.record:
            history = jax.tree.map(
                partial(_lengthened, grid.times), run.history._replace(best_epoch=None)
            )
            run = run._replace(history=history._replace(best_epoch=run.history.best_epoch))
        runs.append(run)
    if len(data.terms) > 1 or len({jax.tree.structure(run.state) for run in runs}) > 1:
        runs = [run._replace(state=None) for run in runs]
    return jax.tree.map(
        lambda *parts: jnp.stack(parts, 2).reshape(len(shares), -1, *parts[0].shape[2:]), *runs
    )


def _lengthened(times: int, record: Array) -> Array:
    padding = [(0, 0), (0, 0), (0, times - record.shape[2])] + [(0, 0)] * (record.ndim - 3)
    return jnp.pad(record, padding, constant_values=jnp.nan)
