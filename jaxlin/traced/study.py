"""Every lane of a traced study."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin import polynomial
from jaxlin.arrays import Array, matmul
from jaxlin.assembly import assemble
from jaxlin.engine.descent_job import Goal
from jaxlin.engine.lanes import Accuracy, Lanes
from jaxlin.evaluation import study_scorers
from jaxlin.model import Model
from jaxlin.penalty import Penalty
from jaxlin.result import Sweep
from jaxlin.status import Status
from jaxlin.study import Study
from jaxlin.traced import arguments, descent, exact
from jaxlin.traced.arguments import Given
from jaxlin.traced.columns import Columns, Form, Rows
from jaxlin.traced.evaluation import evaluate

# The least `tol` that a precision can show, in units of its eps.
LEAST_TOL = 200


@dataclass
class Solved(Study):
    """A study whose lanes are all at full precision already."""

    def finish(self, path: Lanes, points: tuple[Array, ...]) -> list[Model]:
        return [self.model(path.take((0, point))) for point in points]


def _shares(study: Study) -> Array:
    """Each row's share in each fold's training, held-out and watched loss: (folds, 3, rows)."""
    problem, rows = study.problem, study.problem.rows
    sets = [part for f in study.folds for part in (f.training_rows(rows), f.test, f.watch)]
    xp = jnp if any(isinstance(part, jax.Array) for part in sets) else np
    places = xp.concatenate([part + rows * index for index, part in enumerate(sets)])
    # Hidden from XLA, which would spend seconds folding it, and all that follows, into constants.
    places = lax.optimization_barrier(jnp.asarray(places))
    weight = jnp.zeros(len(sets) * rows).at[places].add(1).reshape(-1, 3, rows)
    weight = weight if problem.weight is None else weight * problem.weight
    if problem.class_weight is not None:
        codes, factor = problem.y.astype(int), problem.class_weight
        if isinstance(factor, str):
            totals = matmul(weight[:, :1], jax.nn.one_hot(codes, len(study.schema.labels or ())))
            factor = (totals > 0) / jnp.where(totals > 0, totals, 1)
        weight = weight * jnp.where(
            np.array([[True], [False], [True]]), jnp.asarray(factor)[..., codes], 1
        )
    total = weight.sum(-1, keepdims=True)
    return weight / jnp.where(total > 0, total, 1)


def _goal(
    form: Form, accuracy: Accuracy, data: exact.Data, l1_ratios: Array, alphas: Array
) -> Goal:
    """The exact minimum, against which descent's `tol` is checked."""
    least, null = exact.solve(form, accuracy, data, l1_ratios, alphas)
    penalty = Penalty.grid(alphas, jnp.tile(l1_ratios, len(data.terms))).take(np.s_[:, None, None])
    X, y, shares, offset = data.rows

    def objective(fold: tuple[Array, ...]) -> Array:
        share, coef, intercept = fold
        z = matmul(coef, X.T) + intercept[..., None] + (0 if offset is None else offset)
        unit = Columns.of(X, share, form.fit_intercept, form.standardize).penalty_unit
        value = penalty.times(Penalty(data.factor, data.factor)).value(coef * unit).sum(-1)
        return matmul(form.family.value(y, z), share) + value

    bound = lax.map(objective, (shares, least.coef, least.intercept)) - least.gap * null
    return Goal(bound, null, least.status == Status.SEPARABLE, bound + accuracy.tol * null)


def _solve(given: Given, automatic: bool, all_penalised: bool) -> tuple[Solved, Lanes]:
    study, problem, grid = Solved(**vars(given.study)), given.study.problem, given.study.descent
    accuracy = study.accuracy(True)
    accuracy = accuracy._replace(
        tol=max(accuracy.tol, LEAST_TOL * float(jnp.finfo(problem.X.dtype).eps))
    )
    shares = _shares(study)
    filled = shares[:, 0].any(1, keepdims=True)
    shares = shares.at[:, 0].set(jnp.where(filled, shares[:, 0], 1 / problem.rows))
    widths = [polynomial.width(study.schema.features, degree) for degree in study.degrees]
    form = Form(problem.family, problem.fit_intercept, problem.standardize, given.kinked)
    data = exact.Data(
        Rows(problem.X, problem.encoded(slice(None)), shares[:, 0], problem.offset),
        problem.penalty_factor,
        None if problem.bounds is None else jnp.asarray(problem.bounds, float),
        np.arange(problem.features) < np.array(widths)[:, None],
    )
    ratios = jnp.asarray(study.l1_ratios)
    usable: list[Array] = [(ratios >= 0) & (ratios <= 1)]
    ratios = jnp.where(usable[0], ratios, 0)
    if automatic:
        fixed = lax.stop_gradient((data, ratios))
        study.alphas = study.axes["alpha"] = exact.auto_alphas(
            form, accuracy, all_penalised, *fixed
        )
    usable.append((study.alphas >= 0) & (study.alphas < jnp.inf))
    alphas = jnp.where(usable[1], study.alphas, 1)

    if grid is None:
        lanes = exact.solve(form, accuracy, data, ratios, alphas)[0]
        coef = lanes.coef.reshape(*lanes.status.shape, *problem.coef_shape)
        lanes = lanes._replace(coef=coef, intercept=lanes.intercept.reshape(coef.shape[:-1]))
    else:
        if grid.etas is not None:
            usable.append((grid.etas > 0) & (grid.etas < jnp.inf))
        goal = (
            _goal(form, accuracy, *lax.stop_gradient((data, ratios, alphas))) if study.tol else None
        )
        members = [fold.training_rows(problem.rows) for fold in study.folds]
        penalty = Penalty.grid(alphas, ratios)
        lanes = descent.solve(form, grid, data, shares, members, given.first_step, penalty, goal)

    good = jnp.ones(len(study.degrees), bool)
    for part in usable:
        good = (good[:, None] & part).ravel()
    good = given.valid & filled & good.repeat(study.points // len(good))
    # Bad data spoils the derivatives too, which a plain selection would leave at zero.
    spoiled = jnp.where(given.valid, 1, jnp.nan)
    coef, intercept, gap = (
        jnp.where(good.reshape(good.shape + (1,) * (part.ndim - 2)), part, jnp.nan)
        for part in (lanes.coef, lanes.intercept, lanes.gap)
    )
    return study, lanes._replace(
        coef=coef * spoiled,
        intercept=intercept * spoiled,
        gap=gap,
        status=jnp.where(good, lanes.status, Status.INVALID_INPUT).astype(jnp.int32),
        alpha=jnp.tile(study.alpha_of_points, (len(good), 1)),
    )


def _lanes(given: dict[str, Any], **purpose: Any) -> tuple[Solved, Lanes, Lanes]:
    """The lanes on the study's own columns, and on the user's."""
    checked = arguments.given(given, **purpose)
    study, lanes = _solve(checked, isinstance(given["alpha"], str), given["penalty_factor"] is None)
    intercept = lanes.intercept - matmul(lanes.coef, jnp.asarray(checked.centre))
    if study.problem.family.shift_invariant and study.descent is None:
        intercept = intercept - intercept.mean(-1, keepdims=True)
    return study, lanes, lanes._replace(intercept=intercept)


def fit(given: dict[str, Any]) -> Model:
    study, _, lanes = _lanes(given)
    return study.model(lanes.take((0, 0)))


def sweep(given: dict[str, Any], scoring: Any, keep_fold_models: bool, **purpose: Any) -> Sweep:
    study, centred, lanes = _lanes(given, **purpose)
    scorers = study_scorers(study, scoring)
    found = evaluate(study, scorers, centred)._replace(lanes=lanes)
    return assemble(study, scorers, found, keep_fold_models)
