"""Traced arguments as a study. Concrete stand-ins go through the usual checks in their place."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import polynomial
from jaxlin.arrays import Array, float64, is_traced
from jaxlin.descent import GradientDescent
from jaxlin.engine.grid import POINTS
from jaxlin.folds import Fold
from jaxlin.inputs import batch, cv, settings, tables
from jaxlin.inputs.problem import family_of, per_feature
from jaxlin.losses import Poisson
from jaxlin.planning import plan
from jaxlin.solvers.descent import State
from jaxlin.study import Study

DIFFERENTIABLE = (
    "X",
    "y",
    "sample_weight",
    "offset",
    "penalty_factor",
    "alpha",
    "l1_ratio",
    "validation",
)

# The share of its range by which a cast may move a concrete column.
MOST_ROUNDING = 1e-5


class Given(NamedTuple):
    study: Study  # of the stand-ins, but with the true problem, folds and numbers
    valid: Array  # whether the data could be used; if not, the study holds harmless values
    centre: Array  # (features,): taken from concrete columns, before they lost any digits
    kinked: bool
    first_step: int  # of a descent that resumes


def _replaced(value: Any, stand_in: Callable[[tuple[int, ...]], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: _replaced(item, stand_in) for key, item in value.items()}
    if not is_traced(value):
        return value
    if any(jnp.iscomplexobj(part) for part in jax.tree.leaves(value) if is_traced(part)):
        raise TypeError("A traced argument is complex. Convert it to real numbers.")
    return jax.tree.map(lambda part: stand_in(part.shape) if is_traced(part) else part, value)


def is_any_traced(arguments: Mapping[str, Any]) -> bool:
    solver = arguments["solver"]
    inner = (solver.eta, solver.init) if isinstance(solver, GradientDescent) else ()
    values = (*(arguments[name] for name in DIFFERENTIABLE), *inner)
    return any(is_traced(list(one.values()) if isinstance(one, Mapping) else one) for one in values)


def _stand_ins(arguments: dict[str, Any]) -> dict[str, Any]:
    fake = arguments | {name: _replaced(arguments[name], np.ones) for name in DIFFERENTIABLE}
    family, solver, validation = family_of(arguments["loss"]), fake["solver"], fake["validation"]
    if family.classifies and is_traced(arguments["y"]) and fake["n_classes"] is None:
        if family.per_class:
            raise ValueError(
                "Traced labels cannot be counted. Pass n_classes=, and integers below it as y."
            )
        fake["n_classes"] = 2
    if is_traced(arguments["validation"]):
        if not isinstance(validation, tuple | list):
            raise TypeError("A validation fraction must be concrete. Pass a number.")
        if family.classifies and is_traced(arguments["validation"][1:2]):
            labels = tables.distinct(tables.vector(fake["y"], "y", None), "y")[0].tolist()
            if not set(labels) <= set(range(fake["n_classes"] or len(labels))):
                raise ValueError("With a traced validation y, the labels must be integers from 0.")
    if isinstance(fake["alpha"], str):
        fake["alpha"] = np.ones(POINTS) * bool(settings.choice(fake["alpha"], "alpha", ["auto"]))
    if isinstance(solver, GradientDescent):
        init = _replaced(solver.init, np.zeros)
        fake["solver"] = replace(solver, eta=_replaced(solver.eta, np.ones), init=init)
    if isinstance(fake.get("cv"), str) and fake["cv"] == "alo":
        raise ValueError('cv="alo" cannot be traced. Use cv="loo" or a number of folds.')
    if (
        hasattr(fake.get("cv"), "split")
        and not isinstance(fake["cv"], str)
        and is_traced(arguments["y"])
    ):
        # A splitter must not take the stand-in for the labels.
        try:
            fake["cv"] = list(fake["cv"].split(fake["X"], None, fake["groups"]))
        except (TypeError, ValueError) as error:
            raise ValueError(
                "This splitter needs a concrete y. Pass cv=list(splitter.split(X, y))."
            ) from error
    return fake


def _numbers(given: Any, checked: Any) -> Array:
    if isinstance(given, Mapping):
        given = list(given.values())
    return jnp.asarray(given if is_traced(given) else checked, float).ravel()


def _overlaid(checked: Array, rows: int, own: Any, appended: Any, prepare: Any = None) -> Array:
    """`checked`, with the traced values in place of their stand-ins."""
    if checked is None:
        return None
    parts = [
        (prepare or jnp.asarray)(given).reshape(part.shape) if is_traced(given) else part
        for given, part in ((own, checked[:rows]), (appended, checked[rows:]))
    ]
    return jnp.concatenate([jnp.asarray(part, float) for part in parts])


def _require_precision(values: Array, name: str, centred: bool) -> None:
    """Concrete float64 columns must survive the cast to JAX's precision."""
    with np.errstate(all="ignore"):
        error = abs(values.astype(jnp.result_type(float)) - values).max(0)
        spread = np.ptp(values, axis=0) if centred else abs(values).max(0)
    if ((error > MOST_ROUNDING * spread) & (spread > 0)).any():
        raise ValueError(
            f"{name} has an offset or a size that float32 cannot hold, and a traced call computes "
            "in JAX's precision. Centre and rescale it, or set jax_enable_x64."
        )


def _stratified(folds: list[Fold], rows: int, total: int, seed: int, y: Array) -> list[Fold]:
    """Folds that were dealt as if all rows had one class, dealt again by the traced classes."""
    order = cv.shuffled(rows, seed, None)
    moved: Array = (
        jnp.arange(total).at[order].set(jnp.asarray(order)[jnp.argsort(y[order], stable=True)])
    )
    return [
        Fold(*(moved[part].sort() for part in (fold.test, fold.training_rows(total), fold.watch)))
        for fold in folds
    ]


def given(arguments: dict[str, Any], **purpose: Any) -> Given:
    with float64():
        study = plan(**_stand_ins(arguments), **purpose, keeps_folds=True, traced=True)
    problem, rows, schema, solver = (
        study.problem,
        study.given_rows,
        study.schema,
        arguments["solver"],
    )
    more = [*arguments["validation"], None] if problem.rows > rows else [None] * 3

    def expand(X: Array) -> Array:
        return polynomial.expand(jnp.asarray(X, float).reshape(len(X), -1), schema.degree)

    X, centre = problem.X * problem.unit, np.zeros(problem.features)
    if problem.fit_intercept and solver is None and not is_traced(arguments["X"], more[0]):
        centre = np.median(X[:: -(-rows // 101)], axis=0)
    _require_precision(X - centre, "X", problem.fit_intercept)
    _require_precision(problem.y, "y", problem.fit_intercept)
    weight = arguments["sample_weight"]
    arrays = {
        "X": _overlaid(X - centre, rows, arguments["X"], more[0], expand),
        "y": _overlaid(problem.y, rows, arguments["y"], more[1]),
        "weight": _overlaid(problem.weight, rows, weight, None),
        "offset": _overlaid(problem.offset, rows, arguments["offset"], more[2]),
        "penalty_factor": jnp.asarray(
            per_feature(arguments["penalty_factor"], "", schema, 1), float
        ),
    }
    y, checks = arrays["y"], [jnp.isfinite(part) for part in jax.tree.leaves(arrays)]
    checks += [arrays["penalty_factor"] >= 0, (y >= 0) | (problem.family != Poisson())]
    if weight is not None:
        checks += [arrays["weight"] >= 0, arrays["weight"].any()]
    if schema.labels is not None:
        checks.append((y == y.round()) & (y >= 0) & (y < len(schema.labels)))
    valid = jnp.array([check.all() for check in checks]).all()
    arrays = jax.tree.map(lambda part: jnp.where(valid, part, 1), arrays)
    study.problem = replace(problem, **arrays, unit=np.ones(problem.features))

    dealt = isinstance(arguments.get("cv"), int | np.integer) and arguments["groups"] is None
    if dealt and schema.labels is not None and is_traced(arguments["y"]):
        study.folds = _stratified(study.folds, rows, problem.rows, arguments["seed"], y)
    kinked = any(study.l1_ratios) or problem.bounds is not None
    study.l1_ratios = _numbers(arguments["l1_ratio"], study.l1_ratios)
    study.alphas, first_step = _numbers(arguments["alpha"], study.alphas), 0
    if (grid := study.descent) is not None:
        init = grid.init or batch.Params(
            np.zeros(problem.coef_shape), np.zeros(problem.coef_shape[:-1])
        )
        if isinstance(init, State):
            first_step = int(init.step)
        if is_traced(solver.init):
            whole = isinstance(init, State)
            params = batch.parameters(solver.init.params if whole else solver.init)
            init = solver.init._replace(params=params) if whole else params
        etas = None if grid.etas is None else _numbers(solver.eta, grid.etas)
        study.descent = grid._replace(etas=etas, init=jax.tree.map(jnp.asarray, init))
    numbers = {
        "alpha": study.alphas,
        "l1_ratio": study.l1_ratios,
        "eta": study.descent and study.descent.etas,
    }
    for name in numbers.keys() & study.axes.keys():
        source = solver.eta if name == "eta" else arguments[name]
        if not isinstance(source, Mapping) and is_traced(source):
            study.axes[name] = numbers[name]
    return Given(study, valid, centre, kinked, first_step)
