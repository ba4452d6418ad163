"""A problem seen through one batch of folds. Each summary is computed once, when first needed."""

import copy
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin import mapped, moments, parallel, sparse
from jaxlin.arrays import EPS, Array, chunks
from jaxlin.blocks import Blocks
from jaxlin.engine.layout import BLOCK_VALUES, arrange, roomy
from jaxlin.folds import ALL_ROWS, Batch, batches, by_class
from jaxlin.losses import Logistic, Squared
from jaxlin.moments import Moments, Piece
from jaxlin.penalty import Penalty
from jaxlin.problem import Problem

# Pieces of this many values stay in cache between the few operations that each one meets.
PIECE_VALUES = 2**18
# A median of this many rows is a centre that no outlier moves.
SAMPLE_ROWS = 101
# Keeps a penalty weight's square, times alpha, within the range of float64.
WEIGHT_RANGE = 1e-130, 1e130


class Scaling(NamedTuple):
    """Each fold's training columns, shape (folds, features)."""

    centre: Array  # the mean, or zero without an intercept
    scale: Array  # the root mean square about `centre`; one where that is zero
    live: Array  # false where it is zero
    penalty_unit: Array  # the penalty applies to coef * penalty_unit


class FoldData:
    room = staticmethod(roomy)

    def __init__(
        self, problem: Problem, batch: Batch, gram: bool, scores_training: bool = False
    ) -> None:
        """`gram` asks for the features' covariances, and not only their variances."""
        self.given_batch = batch
        if problem.class_weight is not None:
            batch = by_class(batch, problem.y, problem.weight, problem.class_weight)
        self.problem, self.batch, self.gram = problem, batch, gram
        self.scored_sets = [batch.test, batch.train][: 1 + scores_training]
        self.folds, self.cells = batch.train.shape
        self._blocks: dict[bool, tuple[Blocks, Array, Array]] = {}
        self._lock = threading.Lock()

    @cached_property
    def cell_rows(self) -> list[np.ndarray]:
        """The rows of each cell that have any weight."""
        cell, weight = self.batch.cell, self.problem.weight
        order = np.argsort(cell, kind="stable")
        if weight is not None:
            order = order[weight[order] > 0]
        ends = np.bincount(cell[order], minlength=self.cells).cumsum().tolist()
        return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def training_weights(self, fold: int) -> tuple[Array, Array]:
        """The fold's training rows in order, repeats included, and their weights in the fit."""
        rows = self.batch.folds[fold].training_rows(self.problem.rows)
        weight = self.problem.weights(rows)
        if self.problem.class_weight is not None:
            repeats = self.given_batch.train[fold, self.given_batch.cell[rows]]
            weight = weight * self.batch.train[fold, self.batch.cell[rows]] / repeats
        return rows, weight

    def row_shares(self) -> Array:
        """Shape (folds, rows): the weights in the fit, which sum to one in each fold."""
        share = self.batch.train[:, self.batch.cell] / self.train.weight[:, None]
        return share if self.problem.weight is None else share * self.problem.weight

    def same_folds(self, problem: Problem, gram: bool) -> "FoldData":
        """Another problem on the same rows."""
        return type(self)(problem, self.given_batch, gram)

    # Whatever else reads the rows goes through the next four, which sharded data overrides.

    def summed(self, measure: Callable[["FoldData"], Any]) -> Any:
        """Sums over all rows, given how to `measure` some of them."""
        return measure(self)

    def derived(self, make: Callable[["FoldData"], Problem]) -> "FoldData":
        """The problem that `make` builds row by row, with no folds."""
        problem = make(self)
        return FoldData(problem, next(batches([ALL_ROWS], problem.rows, 1)), gram=False)

    def host_rows(self) -> tuple[Array, Array, Array]:
        """The encoded targets, the offsets and the `row_shares` of this host's rows."""
        rows = slice(None)
        return self.problem.encoded(rows), self.problem.offsets(rows), self.row_shares()

    def gather(self, values: Array) -> Array:
        """Every host's `values`, stacked."""
        return values[None]

    def one_output(self, index: int) -> "FoldData":
        """The problem of one target, or of one class against the rest, on the same summaries."""
        view, problem, features = copy.copy(self), self.problem, self.problem.features
        columns = np.r_[:features, features + index]

        def narrowed(whole: Moments, kept: Array) -> Moments:
            parts = (part[:, columns] for part in whole[1:4])
            return Moments(whole.weight, *parts, whole.product[:, kept])  # type: ignore[call-arg]

        def few_rows(counts: Array, origin: Array) -> Array:
            whole = np.zeros(features + problem.outputs)
            whole[columns] = origin
            return self.few_rows(counts, whole)[:, np.r_[0, 1 + columns]]

        view.__dict__.pop("cell_roots", None)
        view.few_rows = few_rows  # type: ignore[method-assign]
        view.train = narrowed(self.train, [index])
        view.cell_moments = narrowed(self.cell_moments, columns if self.gram else [index])
        if problem.family.classifies:
            view.problem = replace(
                problem, y=1.0 * (problem.y == index), family=Logistic(), outputs=1
            )
            if problem.is_narrow:
                blocks, centre, scale = self.blocks(standard=True)
                blocks = blocks._replace(y=blocks.host(blocks.y)[:, index, None].copy())
                view._blocks = {True: (blocks, centre, scale)}
        else:
            view.problem = replace(problem, y=problem.y[:, index], family=Squared(), outputs=1)
        view.root = lambda fold: self.root(fold)[:, columns]  # type: ignore[method-assign]
        return view

    def pieces(self, rows: np.ndarray) -> Iterator[Piece]:
        """Those rows of the features and the encoded targets, side by side, in float64."""
        problem = self.problem
        columns = problem.features + problem.outputs
        size = max(PIECE_VALUES // columns, 2 * problem.features if self.gram else 1)
        buffer = np.empty((min(size, len(rows)), columns))
        for part in chunks(len(rows), size):
            index = rows[part]
            piece = buffer[: len(index)]
            piece[:, : problem.features] = sparse.dense(problem.X[index])
            piece[:, problem.features :] = problem.encoded(index).T
            yield piece, None if problem.weight is None else problem.weight[index]

    def _read(
        self, sets: list[np.ndarray], add: Callable[[Iterator[Piece], int], None], row_cost: float
    ) -> None:
        """Gives `add` each set's pieces and index. A file is walked once, for all sets together."""
        X = self.problem.X
        for slab in mapped.slabs(X) if mapped.is_mapped(X) else [slice(0, self.problem.rows)]:
            inside = [rows[slice(*rows.searchsorted([slab.start, slab.stop]))] for rows in sets]
            parallel.run(
                lambda item: add(self.pieces(item[1]), item[0]),
                [(index, rows) for index, rows in enumerate(inside) if len(rows)],
                row_cost * (slab.stop - slab.start),
            )

    def _mapped_moments(self, sets: list[np.ndarray]) -> Moments:
        sums = moments.zeros(len(sets), self.problem.features, self.problem.outputs, self.gram)
        self._read(sets, lambda pieces, index: moments.add(pieces, sums, index), sums.row_cost)
        for index in range(len(sets)):
            moments.finish(sums, index)
        return sums

    def _sparse_moments(self, sets: list[np.ndarray]) -> Moments:
        problem = self.problem
        measured = moments.zeros(len(sets), problem.features, problem.outputs, self.gram)

        def measure(index: int) -> None:
            rows = sets[index]
            weight = None if problem.weight is None else problem.weight[rows]
            sparse.measure(problem.X[rows], problem.encoded(rows).T, weight, measured, index)

        parallel.run(measure, range(len(sets)), 50 * problem.X.size)
        return measured

    @cached_property
    def cell_moments(self) -> Moments:
        rows, features, outputs = self.problem.rows, self.problem.features, self.problem.outputs
        columns = features + outputs
        # A cell that holds most of the rows is shared out, or it would keep one thread busy alone.
        size = max(-(-rows // parallel.WORKERS), PIECE_VALUES // columns)
        in_file, parts = mapped.is_mapped(self.problem.X), []
        for cell, members in enumerate(self.cell_rows):
            runs = chunks(max(len(members), 1), size)
            # In a file the threads take alternate rows, so as to stay in the same slab.
            for turn, run in enumerate(runs):
                parts.append((cell, members[turn :: len(runs)] if in_file else members[run]))
        if self.problem.is_sparse:
            measured = self._sparse_moments([members for _, members in parts])
        elif in_file:
            measured = self._mapped_moments([members for _, members in parts])
        else:
            sets = (self.pieces(members) for _, members in parts)
            measured = moments.measure(list(sets), features, outputs, self.gram, rows)
        if len(parts) == self.cells:
            return measured
        return measured.merge(np.arange(self.cells)[:, None] == [cell for cell, _ in parts])

    @cached_property
    def train(self) -> Moments:
        """Each training set's moments, with the covariances of the targets alone."""
        return self.cell_moments.merge(self.batch.train, self.problem.outputs)

    def second_moments(self, folds: Array) -> Array:
        """Of those training sets, about their means if there is an intercept. Needs `gram`."""
        train = self.cell_moments.merge(self.batch.train[folds])
        if self.problem.fit_intercept:
            return train.product
        return train.product + train.mean[:, :, None] * train.mean[:, None, : self.problem.features]

    @cached_property
    def scaling(self) -> Scaling:
        problem = self.problem
        mean = self.train.mean[:, : problem.features]
        deviation = np.sqrt(self.train.square[:, : problem.features])
        # A column that varies in its last bit alone, like 0.3 and 0.1 + 0.2, is constant.
        varies = deviation > EPS * abs(mean)
        if problem.fit_intercept:
            centre, spread, live = mean, deviation, varies
        else:
            spread = np.hypot(mean, deviation)
            centre, live = np.zeros_like(mean), spread > 0
        unit = np.where(varies & problem.standardize, deviation, 1 / problem.unit)
        return Scaling(centre, np.where(live, spread, 1), live, unit)

    def penalty_weights(self, scale: Array) -> Penalty:
        """The penalty on the coefficients of columns divided by `scale`, at unit strength."""
        weight = np.clip(self.scaling.penalty_unit / scale, *WEIGHT_RANGE)
        factor = self.problem.penalty_factor
        bounds = self.problem.bounds
        if bounds is not None:
            bounds = np.broadcast_to(
                bounds[:, None] * self.problem.unit * scale, (2, *weight.shape)
            )
        return Penalty(factor * weight, factor * weight**2, None if bounds is None else (*bounds,))

    @cached_property
    def typical_row(self) -> Array:
        """A centre for the columns that suits every fold, since no few rows can move it."""
        problem = self.problem
        if not problem.fit_intercept:
            return np.zeros(problem.features)
        rows = np.concatenate(self.cell_rows)
        sample = sparse.dense(problem.X[rows[:: -(-len(rows) // SAMPLE_ROWS)]])
        return np.sort(sample, axis=0)[len(sample) // 2].astype(float)

    @cached_property
    def layout(self) -> tuple[Array, Array]:
        """See `layout.arrange`."""
        cells = min(self.cells, self.problem.rows)
        if self.batch.folds[0].train is not None or self.problem.class_weight is not None:
            cells = 1 << (cells - 1).bit_length()
        return arrange(self.cell_rows, self.problem.X.shape, cells, self.room)

    def block_shares(self, counts: Array) -> Array:
        """For sets made of `counts` (sets, cells), what turns a block's weights into a mean."""
        total = counts @ np.bincount(self.batch.cell, self.problem.weight, self.cells)
        return counts.T[self.layout[1]] / np.where(total > 0, total, np.nan)

    def _fill_blocks(self, centre: Array, scale: Array) -> Blocks:
        problem, (places, _) = self.problem, self.layout
        filled, changes = places >= 0, centre.any() or (scale != 1).any()
        X = mapped.zeros_beside(problem.X, (*places.shape, problem.features + 1))

        def fill(part: slice) -> None:
            for block, index, count in zip(X[part], places[part], filled[part].sum(1), strict=True):
                values = problem.X[index[:count]].astype(float, copy=False)
                if changes:
                    values -= centre
                    values /= scale
                block[:count, :-1], block[:count, -1] = values, problem.fit_intercept

        parallel.run(fill, chunks(len(X), -(-len(X) // parallel.WORKERS)), 10 * X.size)
        y = problem.encoded(places.ravel()).reshape(-1, *places.shape).swapaxes(0, 1)
        weight = problem.weights(places.ravel()).reshape(places.shape) * filled
        share, used = self.block_shares(self.batch.train), np.int32(filled[:, 0].sum())
        offset = None if problem.offset is None else problem.offset[places]
        blocks = Blocks(X, y, weight[:, None], share, used, offset)
        # Each call copies a few rows for less than one explicit transfer costs.
        return blocks if X.size < BLOCK_VALUES else jax.device_put(blocks)

    def blocks(self, standard: bool) -> tuple[Blocks, Array, Array]:
        """The one float64 copy of the rows on the device, as `(X - centre) / scale`, and those two.

        `standard` columns are near zero and of about unit size in every fold; others are as given.
        """
        with self._lock:
            if standard not in self._blocks:
                centre, scale = np.zeros(self.problem.features), np.ones(self.problem.features)
                if standard:
                    centre = self.typical_row
                    scale = np.sort(self.scaling.scale, axis=0)[(self.folds - 1) // 2]
                self._blocks = {standard: (self._fill_blocks(centre, scale), centre, scale)}
            return self._blocks[standard]

    @cached_property
    def cell_roots(self) -> list[Array]:
        """Each cell's triangular factor of a column of ones, then its columns less their anchor."""
        anchors = self.cell_moments.anchor
        roots: list[Array] = [np.zeros((0, len(anchor) + 1)) for anchor in anchors]

        def factor(pieces: Iterator[Piece], cell: int) -> None:
            for piece, weight in pieces:
                parallel.checkpoint()
                piece = np.column_stack([np.ones(len(piece)), piece - anchors[cell]])
                if weight is not None:
                    piece *= np.sqrt(weight)[:, None]
                roots[cell] = np.linalg.qr(np.concatenate([roots[cell], piece]), mode="r")

        self._read(self.cell_rows, factor, 4 * self.problem.features**2)
        return roots

    def few_rows(self, counts: Array, origin: Array) -> Array:
        """A few rows whose products are the mean ones of `[1, columns - origin]` in those cells."""
        with self._lock:  # or each thread would read the rows for itself
            cells = zip(self.cell_roots, self.cell_moments.anchor, counts, strict=True)
        total = counts @ self.cell_moments.weight
        return np.concatenate(
            [
                (root + root[:, :1] * np.r_[0, anchor - origin]) * np.sqrt(count / total)
                for root, anchor, count in cells
                if count
            ]
        )

    def root(self, fold: int) -> Array:
        """A triangular square root of the fold's centred moments, features then targets."""
        intercept = self.problem.fit_intercept
        origin = self.train.anchor[fold] * intercept
        rows = self.few_rows(self.batch.train[fold], origin)
        stacked = np.concatenate([rows, np.zeros((len(origin) + 1,) * 2)])
        if intercept:
            return np.asarray(np.linalg.qr(stacked, mode="r"))[1:, 1:]
        return np.linalg.qr(stacked[:, 1:], mode="r")
