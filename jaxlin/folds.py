"""Folds, and their grouping into batches that share passes over the rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxlin.arrays import even_size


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
    train: np.ndarray  # (folds, cells): how much the cell counts in the training set
    test: np.ndarray  # (folds, cells)
    watch: np.ndarray  # (folds, cells)


def _disjoint_batch(folds: Sequence[Fold], rows: int) -> Batch:
    cell = np.full(rows, len(folds), np.uint16)
    for index, fold in enumerate(folds):
        cell[fold.test] = index
    test = np.eye(len(folds), len(folds) + 1)
    return Batch(folds, cell, 1 - test, test, 0 * test)


def _refined(cell: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Cells cut further by a small whole number per row, and renumbered from zero."""
    pattern = cell * (int(part.max()) + 1) + part
    return (np.cumsum(np.bincount(pattern) > 0) - 1)[pattern]


def _members(cell: np.ndarray) -> np.ndarray:
    """One row of each cell."""
    member = np.empty(cell.max() + 1, np.intp)
    member[cell] = np.arange(len(cell))
    return member


def _overlapping_batch(folds: Sequence[Fold], rows: int, most_cells: int) -> Batch:
    """As many of `folds` as make at most `most_cells` cells, and at least one."""
    cell = np.zeros(rows, np.intp)
    parts: list[tuple[np.ndarray, int]] = []
    for fold in folds:
        # One number holds a row's training count, whether it is watched, and its test count.
        part = np.bincount(fold.training_rows(rows), minlength=rows)
        most = int(part.max())
        np.add.at(part, fold.test, 2 * (most + 1))
        part[fold.watch] += most + 1
        finer = _refined(cell, part)
        if parts and finer.max() >= most_cells:
            break
        cell = finer
        parts.append((part, most + 1))
    member = _members(cell)
    rest, train = np.divmod([part[member] for part, _ in parts], [[base] for _, base in parts])
    return Batch(
        folds[: len(parts)], cell.astype(np.uint16), train * 1.0, rest // 2 * 1.0, rest % 2 * 1.0
    )


def batches(folds: Sequence[Fold], rows: int, most: int, most_cells: int = 0) -> Iterator[Batch]:
    """The folds in order, at most `most` to a batch."""
    size, start = even_size(len(folds), most), 0
    while start < len(folds):
        next_folds, taken = folds[start : start + size], np.zeros(rows, bool)
        for fold in next_folds:
            if fold.train is not None or taken[fold.test].any():
                batch = _overlapping_batch(next_folds, rows, most_cells)
                break
            taken[fold.test] = True
        else:
            batch = _disjoint_batch(next_folds, rows)
        yield batch
        start += len(batch.folds)


def by_class(
    batch: Batch, codes: np.ndarray, weight: np.ndarray | None, class_weight: np.ndarray | str
) -> Batch:
    """With cells of one class each, which count in training by their class's weight."""
    cell = _refined(batch.cell.astype(np.intp), codes.astype(np.intp))
    member = _members(cell)
    train, test, watch = (part[:, batch.cell[member]] for part in batch[2:])
    code = codes[member].astype(np.intp)
    if isinstance(class_weight, str):
        totals = (train * np.bincount(cell, weight)) @ np.eye(code.max() + 1)[code]
        factor = 1 / np.where(totals > 0, totals, np.inf)[:, code]
    else:
        factor = class_weight[code]
    return Batch(batch.folds, cell, train * factor, test, watch * factor)
