"""A `GradientDescent`, checked against the problem that it will run on."""

from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np

from jaxlin.engine.descent_job import Grid
from jaxlin.engine.sampling import SAMPLINGS
from jaxlin.inputs import batch, settings, tables, traceable
from jaxlin.inputs.problem import Schema
from jaxlin.inputs.settings import Axis
from jaxlin.problem import Problem
from jaxlin.solvers import descent
from jaxlin.solvers.descent import Params, Rule, State

MOST_RECORD_BYTES = 4 * 2**30
# A sweep records coefficients too, while they take less than this.
MOST_SWEPT_COEF_BYTES = 2**27


def rule(solver: Any, schedule: Any, optimizer: Any, fit_intercept: bool, has_l1: bool) -> Rule:
    if isinstance(solver.eta, str) and (schedule is not None or optimizer is not None):
        raise ValueError('A schedule or an optimizer needs a number for eta, not "auto".')
    unit = settings.choice(solver.schedule_unit, "schedule_unit", ("step", "epoch"))
    l1_step = settings.choice(solver.l1_step, "l1_step", ("proximal", "subgradient"))
    if optimizer is not None and has_l1 and l1_step == "proximal":
        raise ValueError(
            'An optimizer with an L1 penalty needs l1_step="subgradient": a threshold after Adam '
            "or momentum minimises a different objective."
        )
    return Rule(schedule, unit == "epoch", optimizer, l1_step == "proximal", fit_intercept)


def axes(solver: Any, problem: Problem) -> dict[str, Axis]:
    def batch_size(value: Any, name: str) -> int | None:
        try:
            return None if value is None else settings.count(value, name)
        except ValueError as error:
            raise ValueError(f"{error} Use 1 for SGD, or None for the full batch.") from None

    like = Params(np.zeros(problem.coef_shape), np.zeros(problem.coef_shape[:-1]))
    eta = Axis(None)
    if isinstance(solver.eta, str):
        settings.choice(solver.eta, "eta", ["auto"])
        if problem.family.max_curvature == np.inf:
            raise ValueError(
                f'No step is surely stable for loss="{problem.family.name}". Give eta a number.'
            )
    else:
        eta = settings.axis(solver.eta, "eta", partial(settings.number, above=True))
    return {
        "eta": eta,
        "schedule": settings.axis(solver.schedule, "schedule", traceable.schedule),
        "optimizer": settings.axis(
            solver.optimizer, "optimizer", partial(traceable.optimizer, like=like)
        ),
        "batch_size": settings.axis(solver.batch_size, "batch_size", batch_size),
        "seed": settings.axis(solver.seed, "seed", partial(settings.count, least=0)),
    }


def _start(
    given: Any, rules: list[Rule], problem: Problem, schema: Schema
) -> Params | State | None:
    if given is None:
        return None
    if (other := getattr(given, "schema", None)) is not None:
        if other.labels != schema.labels:
            raise ValueError("init was fitted on other classes than those of y.")
        if other.names and schema.names and other.names != schema.names:
            raise ValueError(
                f"init was fitted on the columns {tables.listing(other.names)}. Order X so."
            )
    params = batch.parameters(given.params if isinstance(given, State) else given, "init")
    if params.coef.shape != problem.coef_shape:
        raise ValueError(f"init has coef of shape {params.coef.shape}, not {problem.coef_shape}.")
    if not all(np.isfinite(part).all() for part in params):
        raise ValueError(
            "init holds values that are not finite. Start from a model that has not diverged."
        )
    if not problem.fit_intercept and params.intercept.any():
        raise ValueError("init has an intercept, but fit_intercept is False. Set it to zero.")
    if not isinstance(given, State):
        return params
    wanted = [jax.eval_shape(partial(descent.init, one), params, 1.0) for one in rules]
    if len({jax.tree.structure(state.opt_state) for state in (*wanted, given)}) > 1:
        raise ValueError("init is the State of another optimizer. Pass its params to start afresh.")
    carried = jax.tree.map(
        lambda part, like: np.asarray(part, like.dtype), given[1:], wanted[0][1:]
    )
    return State(params, *carried)


def grid(
    solver: Any,
    axes: dict[str, Axis],
    problem: Problem,
    schema: Schema,
    has_l1: bool,
    lanes: int,
    rows: int,
) -> Grid:
    """`lanes` counts all the lanes of the call, and `rows` its largest training set."""
    pairs = product(axes["schedule"].values, axes["optimizer"].values)
    rules = [rule(solver, *pair, problem.fit_intercept, has_l1) for pair in pairs]
    epochs = settings.count(solver.epochs, "epochs", 0)
    record = solver.record
    if record is not None:
        settings.choice(record, "record", ("epoch", "step"))
    sizes = axes["batch_size"].values
    steps = max(-(-rows // (size or rows)) for size in sizes) if record == "step" else 1
    times = 1 + epochs * steps
    coef_bytes = 8 * lanes * times * problem.outputs * (problem.features + 1)
    record_params = record is not None and (lanes == 1 or coef_bytes <= MOST_SWEPT_COEF_BYTES)
    total = 8 * lanes * times * 6 + coef_bytes * record_params
    if record and total > MOST_RECORD_BYTES:
        raise ValueError(
            f'record="{record}" would take {total / 2**30:,.1f} GiB of memory, past the limit of '
            f"{MOST_RECORD_BYTES >> 30} GiB. Record by epoch, or use fewer epochs or lanes."
        )
    etas = axes["eta"].values
    return Grid(
        etas=None if etas is None else np.array(etas),
        rules=rules,
        batch_sizes=sizes,
        seeds=axes["seed"].values,
        epochs=epochs,
        sampling=settings.choice(solver.sampling, "sampling", SAMPLINGS),
        patience=None if solver.patience is None else settings.count(solver.patience, "patience"),
        init=_start(solver.init, rules, problem, schema),
        record=record,
        record_params=record_params,
        times=times,
    )
