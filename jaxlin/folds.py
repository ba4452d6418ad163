"""Folds, and their grouping into batches that share passes over the rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxlin.arrays import even_size

# Overlapping folds cut the rows into up to 3**folds cells, so few of them share a batch.
MOST_OVERLAPPING = 3


class Fold(NamedTuple):
    test: np.ndarray
    train: np.ndarray | None = None  # None: every other row. A row may repeat.
    watch: np.ndarray = np.zeros(0, int)  # the rows that early stopping looks at

    def training_size(self, rows: int) -> int:
        return rows - len(self.test) if self.train is None else len(self.train)

    def training_rows(self, rows: int) -> np.ndarray:
        return np.delete(np.arange(rows), self.test) if self.train is None else self.train


ALL_ROWS = Fold(np.zeros(0, int))


class Batch(NamedTuple):
    """Folds as unions of cells: a cell's rows play the same part in every fold of the batch."""

    folds: Sequence[Fold]
    cell: np.ndarray  # (rows,)
    train: np.ndarray  # (folds, cells): how often the cell is in the training set
    test: np.ndarray  # (folds, cells)
    watch: np.ndarray  # (folds, cells)


def _disjoint_batch(folds: Sequence[Fold], rows: int) -> Batch:
    cell = np.full(rows, len(folds), np.uint16)
    for index, fold in enumerate(folds):
        cell[fold.test] = index
    test = np.eye(len(folds), len(folds) + 1)
    return Batch(folds, cell, 1 - test, test, 0 * test)


def _overlapping_batch(folds: Sequence[Fold], rows: int) -> Batch:
    sets = [fold.training_rows(rows) for fold in folds] + [fold.test for fold in folds]
    sets += [fold.watch for fold in folds]
    counts = np.array([np.bincount(members, minlength=rows) for members in sets])
    pattern = np.ravel_multi_index(tuple(counts), tuple(counts.max(1) + 1))
    _, first, cell = np.unique(pattern, return_index=True, return_inverse=True)
    return Batch(folds, cell, *np.split(counts[:, first].astype(float), 3))


def batches(folds: Sequence[Fold], rows: int, most: int) -> Iterator[Batch]:
    """The folds in order, at most `most` to a batch."""
    size, start = even_size(len(folds), most), 0
    while start < len(folds):
        taken, stop = np.zeros(rows, bool), start
        for fold in folds[start : start + size]:
            if fold.train is not None or taken[fold.test].any():
                break
            taken[fold.test] = True
            stop += 1
        if stop > start:
            yield _disjoint_batch(folds[start:stop], rows)
        else:
            stop = start + min(size, MOST_OVERLAPPING)
            yield _overlapping_batch(folds[start:stop], rows)
        start = stop
