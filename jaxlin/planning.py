"""The arguments of `fit` and `sweep`, as one checked study."""

import math
import warnings
from functools import partial
from typing import Any

import numpy as np

from jaxlin import inputs
from jaxlin.descent import GradientDescent
from jaxlin.engine.grid import POINTS
from jaxlin.folds import ALL_ROWS, Fold
from jaxlin.inputs import settings
from jaxlin.inputs.problem import Schema
from jaxlin.inputs.settings import Axis
from jaxlin.problem import Problem
from jaxlin.study import Study

MOST_RESULT_BYTES = 8 * 2**30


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
    sweeping: bool,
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
    scored = sweeping and len(folds) == 1 and not fraction
    watched = patient or (solver is not None and solver.record is not None)
    if not scored and not watched:
        raise ValueError(
            "validation would go unused: only GradientDescent with patience= or record= watches it. "
            "To score on it, call sweep with cv=None and validation=(X, y)."
        )
    if fraction:
        return problem, carve(folds, fraction=validation)
    rows, problem = problem.rows, inputs.validation.append(problem, schema, validation)
    folds = inputs.validation.watching(folds, rows, problem.rows)
    if scored:
        folds = [folds[0]._replace(test=folds[0].watch), *folds]
    if scored and patient:
        warnings.warn(
            "With cv=None the validation rows both stop the descent and score it, so the scores are "
            "optimistic. Pass cv= to score on rows that early stopping never sees.",
            stacklevel=4,
        )
    return problem, folds


def plan(
    X: Any,
    y: Any,
    *,
    sweeping: bool,
    cv: Any = None,
    seed: Any = 0,
    alpha: Any,
    l1_ratio: Any,
    degree: Any,
    solver: Any,
    validation: Any,
    tol: Any,
    max_iter: Any,
    **data_options: Any,
) -> Study:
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
    problem, schema = inputs.problem.problem(
        X, y, degree=max(axes["degree"].values), **data_options
    )
    if solver is not None:
        axes |= inputs.descent.axes(solver, problem)
    swept = {name: axis.labels for name, axis in axes.items() if axis.labels is not None}
    if swept and not sweeping:
        raise TypeError(
            f"fit takes one value of {next(iter(swept))}. To try several, call jl.sweep."
        )

    strata = problem.y if problem.family.classifies else None
    folds = inputs.cv.resolve(cv, X, problem.rows, strata, settings.count(seed, "seed", 0))
    carve = partial(
        inputs.validation.carve,
        rows=problem.rows,
        seed=axes.get("seed", Axis([0])).values[0],
        strata=strata,
        groups=None,
    )
    problem, folds = _with_validation(
        problem, schema, [*folds, ALL_ROWS], validation, solver, sweeping, carve
    )
    inputs.cv.require_weight(folds, problem.weight)

    points = math.prod(map(len, swept.values()))
    size = 8 * points * (problem.outputs * (problem.features + 1) + 5) * len(folds)
    if size > MOST_RESULT_BYTES:
        raise ValueError(
            f"{points:,} grid points on {len(folds) - 1} folds need {size / 2**30:,.1f} GiB for their results, "
            f"past the limit of {MOST_RESULT_BYTES >> 30} GiB. Use a smaller grid or fewer folds."
        )
    alphas, l1_ratios = axes["alpha"].values, axes["l1_ratio"].values
    descent = None
    if solver is not None:
        has_l1 = any(l1_ratios) and (alphas is None or any(alphas))
        rows = max(fold.training_size(problem.rows) for fold in folds)
        descent = inputs.descent.grid(solver, axes, problem, schema, has_l1, points * len(folds), rows)
        if descent.init is not None and len(axes["degree"].values) > 1:
            raise ValueError("init fits one degree only. Sweep the degrees from zeros.")
    return Study(
        problem=problem,
        schema=schema,
        folds=folds,
        axes=swept,
        degrees=axes["degree"].values,
        l1_ratios=l1_ratios,
        alphas=None if alphas is None else np.array(alphas),
        descent=descent,
        tol=None if tol is None else settings.number(tol, "tol", above=True),
        max_iter=None if max_iter is None else settings.count(max_iter, "max_iter"),
    )
