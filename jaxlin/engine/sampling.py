"""Which rows each fold's batches hold."""

from functools import lru_cache

import numpy as np

from jaxlin.engine.fold_data import FoldData
from jaxlin.solvers.training import Batches

SAMPLINGS = "shuffle", "replacement", "cyclic"
# Short epochs are drawn together, this many rows at a time, since a generator is slow to start.
GROUP_ROWS = 2**13


class Sampler:
    """A fold's batches depend on the seed, the epoch and its number of training rows alone."""

    def __init__(self, data: FoldData, sampling: str, seed: int, batch_size: int, fused: int) -> None:
        """A tick takes one batch, or `fused` batches of one row."""
        problem, places = data.problem, data.layout[0].ravel()
        self.sampling, self.seed, self.fused = sampling, seed, bool(fused)
        place = np.zeros(problem.rows + 1, np.int32)
        place[places] = np.arange(len(places))
        members = [fold.training_rows(problem.rows) for fold in data.batch.folds]
        self.sizes = np.array([len(rows) for rows in members])
        self.places = [place[rows] for rows in members]
        # Dividing by each batch's own weight would bias the steps, and erase the weights in SGD.
        self.weights = [weight / weight.mean() for weight in map(problem.weights, members)]
        self.width = fused or min(batch_size, problem.rows)
        self.steps_per_epoch = -(-self.sizes // batch_size)
        self.ticks_per_epoch = int(-(-self.sizes.max() // self.width))
        self._group = lru_cache(2 * data.folds)(self._draw)

    def _draw(self, rows: int, group: int) -> np.ndarray:
        """Positions among `rows` training rows, one line for each epoch of a group."""
        order = np.tile(np.arange(rows), (max(GROUP_ROWS // rows, 1), 1))
        generator = np.random.default_rng([self.seed, group])
        if self.sampling == "replacement":
            return generator.integers(rows, size=order.shape)
        return generator.permuted(order, axis=1, out=order) if self.sampling == "shuffle" else order

    def _positions(self, rows: int, first_epoch: int, first: int, ticks: int) -> np.ndarray:
        """Shape (ticks, width), with -1 in the padding."""
        per_epoch, per_group = self.ticks_per_epoch, max(GROUP_ROWS // rows, 1)
        start = (first + first_epoch * per_epoch) * self.width
        span, parts = per_group * per_epoch * self.width, []
        for group in range(start // span, (start + ticks * self.width - 1) // span + 1):
            lines = np.full((per_group, per_epoch * self.width), -1, np.int32)
            lines[:, :rows] = self._group(rows, group)
            parts.append(lines.ravel())
        return np.concatenate(parts)[start % span :][: ticks * self.width].reshape(ticks, -1)

    def batches(self, first_epoch: np.ndarray, first: int, ticks: int, room: int) -> Batches:
        """The batches of `ticks` ticks from tick `first`, in arrays with `room` for more."""
        shape = room, len(self.sizes), self.width
        batches = Batches(np.zeros(shape, np.int32), np.zeros(shape), np.zeros(shape[:2], int))
        for fold, rows in enumerate(self.sizes.tolist()):
            positions = self._positions(rows, int(first_epoch[fold]), first, ticks)
            real = positions >= 0
            count = real.sum(1)
            share = self.weights[fold][positions] * real
            batches.places[:ticks, fold] = self.places[fold][positions]
            batches.share[:ticks, fold] = share if self.fused else share / np.maximum(count, 1)[:, None]
            batches.count[:ticks, fold] = count
        return batches
