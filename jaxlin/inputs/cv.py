"""Every form of `cv`, as a list of folds."""

from typing import Any

import numpy as np

from jaxlin.folds import Fold
from jaxlin.inputs import settings, tables


def _from_ids(ids: np.ndarray) -> list[Fold]:
    order = np.argsort(ids.astype(np.min_scalar_type(ids.max())), kind="stable")
    ends = np.bincount(ids).cumsum().tolist()
    return [Fold(order[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


def shuffled(rows: int, seed: int, strata: np.ndarray | None) -> np.ndarray:
    """A random order of the rows, in which each stratum's rows are adjacent."""
    order = np.random.default_rng(seed).permutation(rows)
    return order if strata is None else order[np.argsort(strata[order], kind="stable")]


def _dealt(folds: int, rows: int, seed: int, strata: np.ndarray | None) -> np.ndarray:
    ids = np.empty(rows, int)
    ids[shuffled(rows, seed, strata)] = np.arange(rows) % folds
    return ids


def resolve(cv: Any, X: Any, rows: int, strata: np.ndarray | None, seed: int) -> list[Fold]:
    """`strata` are the class codes, which a number of folds spreads evenly."""
    if cv is None:
        return []
    if not settings.is_sequence(cv):
        folds = settings.count(cv, "cv", 2)
        if folds > rows:
            raise ValueError(f"cv asks for {folds} folds of only {rows} rows. Use at most {rows}.")
        return _from_ids(_dealt(folds, rows, seed, strata))
    names, ids = tables.distinct(tables.vector(cv, "cv", rows, X), "cv")
    if len(names) < 2:
        raise ValueError("cv puts every row in one fold, which leaves none to train on.")
    return _from_ids(ids)


def require_weight(folds: list[Fold], weight: np.ndarray | None) -> None:
    if weight is None:
        return
    counted = weight > 0
    total = counted.sum()
    for index, (test, train, _) in enumerate(folds):
        if not (total - counted[test].sum() if train is None else counted[train].sum()):
            raise ValueError(
                f"sample_weight is zero in every training row of fold {index}. Change cv."
            )
    if len(folds) > 1 and not any(counted[fold.test].any() for fold in folds):
        raise ValueError("sample_weight is zero in every held-out row. Change cv.")
