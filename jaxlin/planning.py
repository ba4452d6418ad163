"""The arguments of `fit` and `sweep`, as one checked study."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlin import inputs
from jaxlin.descent import GradientDescent
from jaxlin.engine.grid import POINTS
from jaxlin.engine.row_space import has_row_space
from jaxlin.folds import ALL_ROWS, Fold
from jaxlin.inputs import settings
from jaxlin.inputs.problem import Schema
from jaxlin.inputs.settings import Axis
from jaxlin.inputs.tables import Table
from jaxlin.losses import Squared
from jaxlin.problem import Problem
from jaxlin.study import Study

MOST_RESULT_BYTES = 4 * 2**30
DATA_OPTIONS = (
    "loss", "standardize", "fit_intercept", "sample_weight", "class_weight", "penalty_factor",
    "offset", "bounds", "n_classes",
)  # fmt: skip


def _alpha_axis(alpha: Any) -> Axis:
    if isinstance(alpha, str):
        settings.choice(alpha, "alpha", ["auto"])
        return Axis(None, np.empty(POINTS))
    return settings.axis(alpha, "alpha", settings.number)


def _with_validation(
    problem: Problem,
    schema: Schema,
    folds: list[Fold],
    validation: Any,
    solver: Any,
    holds_out: bool,
    carve: Any,
) -> tuple[Problem, list[Fold]]:
    """`folds` ends with the one that trains on all rows."""
    patient = solver is not None and solver.patience is not None
    if validation is None:
        if patient:
            raise ValueError(
                "patience needs validation rows. Pass validation=(X, y), or a fraction of the "
                "training rows such as validation=0.2."
            )
        return problem, folds
    fraction = inputs.validation.is_fraction(validation)
    scored = holds_out and not fraction
    watched = patient or (solver is not None and solver.record is not None)
    if not scored and not watched:
        raise ValueError(
            "validation would go unused: only GradientDescent with patience= or record= watches "
            "it. To score on it, call sweep with cv=None and validation=(X, y)."
        )
    if fraction:
        return problem, carve(folds, fraction=validation)
    rows, problem = problem.rows, inputs.validation.append(problem, schema, validation)
    folds = inputs.validation.watching(folds, rows, problem.rows)
    if scored:
        folds = [folds[0]._replace(test=folds[0].watch), *folds]
    if scored and patient:
        warnings.warn(
            "With cv=None the validation rows both stop the descent and score it, so the scores "
            "are optimistic. Pass cv= to score on rows that early stopping never sees.",
            stacklevel=4,
        )
    return problem, folds


def _shortcut(cv: Any, problem: Problem, axes: dict[str, Axis], needs_refits: bool) -> str | None:
    """Whether rows can be left out by formula."""
    if not isinstance(cv, str) or problem.rows < 2:
        return None
    if cv == "alo" and needs_refits:
        raise ValueError(
            'cv="alo" has no fold models, so it cannot serve gradient descent, groups, validation, '
            'training scores or refits. Use cv="loo" or a number of folds.'
        )
    equal = problem.weight is None or np.ptp(problem.weight) == 0
    smooth = problem.bounds is None and not _has_l1(axes)
    ridge = isinstance(problem.family, Squared) and smooth and not problem.standardize
    if not problem.is_narrow:
        if cv == "alo" and problem.is_sparse:
            raise ValueError('cv="alo" does not take a wide sparse X. Use a number of folds.')
        if cv == "alo" and not _is_all_l1(axes):
            raise ValueError(
                'With many more features than rows, cv="alo" needs an L1 penalty at every point. '
                'Use cv="loo" or a number of folds.'
            )
        ridge &= has_row_space(problem)
    return cv if cv == "alo" or (cv == "loo" and ridge and equal and not needs_refits) else None


def _is_all_l1(axes: dict[str, Axis]) -> bool:
    alphas = axes["alpha"].values
    return all(axes["l1_ratio"].values) and (alphas is None or all(alphas))


def _require_descendable(problem: Problem, batch_sizes: Axis) -> None:
    """Descent holds its rows dense, unless it steps on moments."""
    on_moments = problem.family == Squared() and problem.is_narrow and not any(batch_sizes.values)
    if problem.is_sparse and not on_moments:
        raise TypeError(
            "GradientDescent takes a sparse X only for the squared loss of one target, with no "
            "batch_size, on data that is not wide. Use solver=None, or pass X.toarray()."
        )


def _has_l1(axes: dict[str, Axis]) -> bool:
    alphas = axes["alpha"].values
    return any(axes["l1_ratio"].values) and (alphas is None or any(alphas))


def _require_room(problem: Problem, points: int, folds: int, shortcut: str | None) -> None:
    values = folds * (problem.outputs * (problem.features + 1) + 5)
    size = 8 * points * (values + bool(shortcut) * problem.rows * (problem.outputs + 1))
    if size > MOST_RESULT_BYTES:
        raise ValueError(
            f"The results of {points:,} grid points on these folds need {size / 2**30:,.1f} GiB of "
            f"memory, past the limit of {MOST_RESULT_BYTES >> 30} GiB. Use a smaller grid or "
            "fewer folds."
        )


def plan(
    X: Any,
    y: Any,
    *,
    sweeping: bool = False,
    scored: bool = False,
    scores_training: bool = False,
    keeps_folds: bool = False,
    traced: bool = False,
    refits: Callable[[Problem, list[Fold]], list[Fold]] | None = None,
    cv: Any = None,
    groups: Any = None,
    seed: Any = 0,
    alpha: Any = 0.0,
    l1_ratio: Any = 0.0,
    degree: Any = 1,
    solver: Any = None,
    validation: Any = None,
    tol: Any = None,
    max_iter: Any = None,
    **data_options: Any,
) -> Study:
    """`sweeping` allows axes, and `scored` a hold-out set. `refits` turns the folds into others."""
    if solver is not None and not isinstance(solver, GradientDescent):
        raise TypeError(f"solver must be None or jl.GradientDescent(...), not {solver!r}.")
    if solver is not None and max_iter is not None:
        raise ValueError(
            "max_iter limits the exact solvers. Set GradientDescent(epochs=...) instead."
        )
    axes = {
        "degree": settings.axis(degree, "degree", settings.count),
        "l1_ratio": settings.axis(l1_ratio, "l1_ratio", partial(settings.number, high=1)),
        "alpha": _alpha_axis(alpha),
    }
    for name in data_options:
        settings.choice(name, "argument", DATA_OPTIONS)
    if traced:
        inputs.tables.require_plain(X, "A call under jit, vmap or grad")
    # The exact solvers start from the moments, which show a bad value at no further cost.
    others = solver, validation, refits
    by_moments = not traced and axes["degree"].values == [1] and all(one is None for one in others)
    problem, schema = inputs.problem.problem(
        X,
        y,
        squares="coefficients" if traced else None,
        degree=max(axes["degree"].values),
        reads=not by_moments,
        **data_options,
    )
    if solver is not None:
        axes |= inputs.descent.axes(solver, problem)
        _require_descendable(problem, axes["batch_size"])
    swept = {name: axis.labels for name, axis in axes.items() if axis.labels is not None}
    if swept and not sweeping:
        raise TypeError(
            f"fit takes one value of {next(iter(swept))}. To try several, call jl.sweep."
        )

    if any(isinstance(given, jax.core.Tracer) for given in (cv, groups)):
        raise TypeError("cv and groups must be concrete. Keep them outside jit, vmap and grad.")
    given_rows, strata = problem.rows, problem.y if problem.family.classifies else None
    groups, seed = inputs.cv.group_codes(groups, given_rows, X), settings.count(seed, "seed", 0)
    beyond_formula = any(given is not None for given in (solver, groups, validation, refits))
    shortcut = _shortcut(cv, problem, axes, beyond_formula or keeps_folds or scores_training)
    folds = [] if shortcut else inputs.cv.resolve(cv, X, y, given_rows, strata, groups, seed)
    carve = partial(
        inputs.validation.carve,
        rows=given_rows,
        seed=axes.get("seed", Axis([0])).values[0],
        strata=strata,
        groups=groups,
    )
    problem, folds = _with_validation(
        problem, schema, [*folds, ALL_ROWS], validation, solver, scored and cv is None, carve
    )
    folds = folds if refits is None else refits(problem, folds)
    inputs.cv.require_weight(folds, problem)

    points = math.prod(map(len, swept.values()))
    _require_room(problem, points, len(folds), shortcut)
    alphas, descent = axes["alpha"].values, None
    if solver is not None:
        rows = max(fold.training_size(problem.rows) for fold in folds)
        descent = inputs.descent.grid(
            solver, axes, problem, schema, _has_l1(axes), points * len(folds), rows
        )
        if descent.init is not None and len(axes["degree"].values) > 1:
            raise ValueError("init fits one degree only. Sweep the degrees from zeros.")
    in_range = partial(inputs.ranges.in_range, problem, Table(problem.X, schema.names), 1)
    return Study(
        problem=problem,
        schema=schema,
        folds=folds,
        axes=swept,
        degrees=axes["degree"].values,
        l1_ratios=axes["l1_ratio"].values,
        alphas=None if alphas is None else np.array(alphas),
        descent=descent,
        tol=None if tol is None else settings.number(tol, "tol", above=True),
        max_iter=None if max_iter is None else settings.count(max_iter, "max_iter"),
        given_rows=given_rows,
        scores_training=scores_training,
        shortcut=shortcut,
        in_range=in_range if by_moments else None,
    )
