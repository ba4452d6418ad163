"""Every form of `cv`, as a list of folds."""

import heapq
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxlin.folds import Fold
from jaxlin.inputs import settings, tables
from jaxlin.problem import Problem

SHORTCUTS = "loo", "alo"


def _from_ids(ids: np.ndarray) -> list[Fold]:
    order = np.argsort(ids.astype(np.min_scalar_type(ids.max())), kind="stable")
    ends = np.bincount(ids).cumsum().tolist()
    return [Fold(order[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


def shuffled(rows: int, seed: int, strata: np.ndarray | None) -> np.ndarray:
    """A random order of the rows, in which each stratum's rows are adjacent."""
    order = np.random.default_rng(seed).permutation(rows)
    return order if strata is None else order[np.argsort(strata[order], kind="stable")]


def evenly_spaced(count: int, total: int) -> np.ndarray:
    """`count` positions below `total`. In a `shuffled` order they take each stratum's share."""
    return ((np.arange(count) + 0.5) * total / max(count, 1)).astype(int)


def group_codes(groups: Any, rows: int, X: Any) -> np.ndarray | None:
    return (
        None
        if groups is None
        else tables.distinct(tables.vector(groups, "groups", rows, X), "groups")[1]
    )


def _dealt(folds: int, rows: int, seed: int, strata: np.ndarray | None) -> np.ndarray:
    ids = np.empty(rows, int)
    ids[shuffled(rows, seed, strata)] = np.arange(rows) % folds
    return ids


def _dealt_groups(
    folds: int, groups: np.ndarray, seed: int, strata: np.ndarray | None
) -> np.ndarray:
    """Each group goes to the emptiest fold: largest first within each commonest class."""
    sizes = np.bincount(groups)
    commonest = np.zeros_like(sizes)
    if strata is not None:
        table = np.zeros((len(sizes), int(strata.max()) + 1), int)
        np.add.at(table, (groups, strata.astype(int)), 1)
        commonest = table.argmax(1)
    order = shuffled(len(sizes), seed, None)
    order = order[np.lexsort((-sizes[order], commonest[order]))]
    loads, ids = [(0, fold) for fold in range(folds)], np.empty_like(sizes)
    for group in order:
        load, ids[group] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[group]), loads[0][1]))
    return ids[groups]


def _indices(given: Any, name: str, rows: int) -> np.ndarray:
    values = np.asarray(given)
    values = np.flatnonzero(values) if values.dtype == bool and values.shape == (rows,) else values
    if not values.size:
        raise ValueError(f"{name} is empty. Every fold needs rows to train on and rows to test on.")
    if (
        values.ndim != 1
        or values.dtype.kind not in "iu"
        or not 0 <= values.min() <= values.max() < rows
    ):
        raise ValueError(
            f"{name} must hold row positions from 0 to {rows - 1}, or a mask of the rows."
        )
    return values.astype(np.intp)


def _from_pairs(pairs: Iterable[Any], rows: int) -> list[Fold]:
    folds = []
    for index, pair in enumerate(pairs):
        if not settings.is_sequence(pair) or len(pair) != 2:
            raise ValueError(f"cv fold {index} is not a pair (train, test) of row positions.")
        train, test = (
            _indices(part, f"The {name} set of cv fold {index}", rows)
            for name, part in zip(("training", "test"), pair, strict=True)
        )
        tested = np.zeros(rows, bool)
        tested[test] = True
        if tested[train].any():
            raise ValueError(
                f"In cv fold {index}, rows {tables.listing(train[tested[train]])} are in both the "
                "training and the test set. Remove the overlap."
            )
        is_rest = len(train) + len(test) == rows and np.array_equal(train, np.flatnonzero(~tested))
        folds.append(Fold(test, None if is_rest else train))
    if not folds:
        raise ValueError("cv gave no folds. A generator can be used only once; pass a list.")
    return folds


def _given_folds(cv: Any, X: Any, y: Any, rows: int, groups: np.ndarray | None) -> list[Fold]:
    if hasattr(cv, "split"):
        return _from_pairs(cv.split(X, y, groups), rows)
    if not settings.is_sequence(cv) or (
        len(cv) and isinstance(next(iter(cv)), tuple | list) and len(next(iter(cv))) == 2
    ):
        return _from_pairs(cv, rows)
    names, ids = tables.distinct(tables.vector(cv, "cv", rows, X), "cv")
    if len(names) < 2:
        raise ValueError("cv puts every row in one fold, which leaves none to train on.")
    return _from_ids(ids)


def resolve(
    cv: Any,
    X: Any,
    y: Any,
    rows: int,
    strata: np.ndarray | None,
    groups: np.ndarray | None,
    seed: int,
) -> list[Fold]:
    """`strata` are the class codes, which a number of folds spreads evenly."""
    if cv is None:
        return []
    units, kind = (rows, "rows") if groups is None else (int(groups.max()) + 1, "groups")
    if isinstance(cv, str):
        if settings.choice(cv, "cv", SHORTCUTS) == "alo" and groups is not None:
            raise ValueError(
                'cv="alo" leaves out single rows. To leave out whole groups, use cv="loo".'
            )
        if units < 2:
            raise ValueError(f"Leaving one out needs at least two {kind}.")
        return _from_ids(np.arange(rows) if groups is None else groups)
    if not (hasattr(cv, "split") or hasattr(cv, "__next__") or settings.is_sequence(cv)):
        count = settings.count(cv, "cv", 2)
        if count > units:
            raise ValueError(
                f"cv asks for {count} folds of only {units} {kind}. Use at most {units}."
            )
        if groups is None:
            return _from_ids(_dealt(count, rows, seed, strata))
        return _from_ids(_dealt_groups(count, groups, seed, strata))
    folds = _given_folds(cv, X, y, rows, groups)
    for index, fold in enumerate(folds if groups is not None else []):
        if np.isin(
            np.asarray(groups)[fold.test], np.asarray(groups)[fold.training_rows(rows)]
        ).any():
            raise ValueError(
                f"cv fold {index} trains and tests on the same group. Pass a number of folds, or "
                "drop groups."
            )
    return folds


def require_weight(folds: list[Fold], problem: Problem) -> None:
    counted, name = problem.weights(np.arange(problem.rows)) > 0, "sample_weight"
    if isinstance(problem.class_weight, np.ndarray) and not problem.class_weight.all():
        counted, name = counted & (problem.class_weight > 0)[problem.y.astype(int)], "The weight"
    if counted.all():
        return
    total = counted.sum()
    for index, (test, train, _) in enumerate(folds):
        if not (total - counted[test].sum() if train is None else counted[train].sum()):
            raise ValueError(f"{name} is zero in every training row of fold {index}. Change cv.")
    tests = [fold.test for fold in folds if len(fold.test)]
    if tests and not any(counted[test].any() for test in tests):
        raise ValueError(f"{name} is zero in every held-out row. Change cv.")
