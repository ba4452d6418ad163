"""Validation rows: given beside the data, or set aside from each training set."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlin.folds import Fold
from jaxlin.inputs import cv, settings, sparse, tables
from jaxlin.inputs.problem import Schema, expanded, quantities
from jaxlin.problem import Problem
from jaxlin.sparse import dense, over


def is_fraction(validation: Any) -> bool:
    return validation is not None and not isinstance(validation, tuple | list)


def rows_like(
    problem: Problem, schema: Schema, X: Any, y: Any, name: str, offset: Any = None
) -> Problem:
    """Other rows, read as those of `problem` were."""
    values = tables.matching_table(X, schema.names, schema.features, f"{name} X")
    if not (rows := values.shape[0]):
        raise ValueError(f"{name} X has no rows.")
    tables.require_finite(values, f"{name} X", schema.names)
    if schema.classes is None:
        if schema.targets and hasattr(y, "columns") and set(y.columns) == set(schema.targets):
            y = y[list(schema.targets)]
        target = quantities(problem.family, y, f"{name} y", rows, X)
        if target.shape[1:] != problem.y.shape[1:]:
            raise ValueError(f"{name} y must have {problem.outputs} columns, as y has.")
    else:
        found, codes = tables.distinct(tables.vector(y, f"{name} y", rows, X), f"{name} y")
        target = tables.recode(found, schema.classes, f"{name} y")[codes].astype(float)
    if (offset is None) != (problem.offset is None):
        raise ValueError(
            f"The {name} rows need an offset exactly when the training rows have one: "
            "validation=(X, y, offset)."
        )
    if offset is not None:
        offset = tables.real_vector(offset, f"{name} offset", rows, X)
    if schema.degree > 1:
        tables.require_in_memory(values, f"degree={schema.degree}")
    values = over(expanded(values, schema.degree), problem.unit)
    return replace(problem, X=values, y=target, weight=None, offset=offset)


def append(problem: Problem, schema: Schema, validation: Any) -> Problem:
    """`problem` with the rows of `validation=(X, y)` after its own."""
    if len(validation) not in (2, 3):
        raise ValueError("validation must be a pair (X, y), or a fraction of the training rows.")
    more = rows_like(problem, schema, validation[0], validation[1], "validation", *validation[2:])
    for part in (problem, more):
        tables.require_in_memory(part.X, "validation=(X, y), unlike cv=[(train, test)],")
    weight = None if problem.weight is None else np.r_[problem.weight, np.ones(more.rows)]
    offset = None if problem.offset is None else np.r_[problem.offset, more.offset]
    X = sparse.stacked(problem.X, more.X) if problem.is_sparse else np.r_[problem.X, dense(more.X)]
    return replace(problem, X=X, y=np.r_[problem.y, more.y], weight=weight, offset=offset)


def watching(folds: list[Fold], rows: int, total: int) -> list[Fold]:
    """Folds of the first `rows` rows that watch the appended ones."""
    return [Fold(fold.test, fold.training_rows(rows), np.arange(rows, total)) for fold in folds]


def carve(
    folds: list[Fold], rows: int, fraction: Any, seed: int, strata: Any, groups: Any
) -> list[Fold]:
    """Folds that watch a fraction of their training rows, and train on the rest."""
    fraction = settings.number(fraction, "validation", 0, 1, above=True)
    scored = [fold for fold in folds if len(fold.test)]
    # Where every fold tests on later rows, so does early stopping.
    ordered = bool(scored) and all(f.training_rows(rows).max() < f.test.min() for f in scored)
    carved = []
    for fold in folds:
        train = fold.training_rows(rows)
        units = train if groups is None else groups[train]
        names, first, unit = np.unique(units, return_index=True, return_inverse=True)
        count = max(1, round(fraction * len(names)))
        if count >= len(names):
            raise ValueError(
                f"validation={fraction} leaves no rows to train on. Use a smaller fraction."
            )
        if ordered:
            chosen = np.argsort(train[first])[-count:]
        else:
            spread = None if strata is None or groups is not None else strata[names]
            chosen = cv.shuffled(len(names), seed, spread)[cv.evenly_spaced(count, len(names))]
        watched = np.isin(unit, chosen)
        carved.append(Fold(fold.test, train[~watched], train[watched]))
    return carved
