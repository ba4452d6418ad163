"""Which rows a fold's batches hold."""

import numpy as np

from jaxlin.engine.fold_data import FoldData
from jaxlin.solvers.training import Batches

SAMPLINGS = "shuffle", "replacement", "cyclic"
# Short epochs are drawn together, this many rows at a time, since a generator is slow to start.
GROUP_ROWS = 2**12


class Sampler:
    """Batches depend on the seed, the epoch and the number of training rows alone."""

    def __init__(
        self, data: FoldData, fold: int, sampling: str, seed: int, batch_size: int
    ) -> None:
        problem, places = data.problem, data.layout[0].ravel()
        self.sampling, self.seed, self.width = sampling, seed, min(batch_size, problem.rows)
        rows, weight = data.training_weights(fold)
        self.rows, self.steps_per_epoch = len(rows), -(-len(rows) // self.width)
        place = np.zeros(problem.rows + 1, np.int32)
        place[places] = np.arange(len(places))
        # Dividing by each batch's own weight would bias the steps, and erase the weights in SGD.
        self.members = Batches(place[rows], problem.y[rows], weight / weight.mean())
        self.drawn: tuple[int, Batches] | None = None

    def _group(self, group: int) -> Batches:
        """The batches of a group of epochs."""
        if self.drawn is None or self.drawn[0] != group:
            order = np.tile(np.arange(self.rows), (max(GROUP_ROWS // self.rows, 1), 1))
            generator = np.random.default_rng([self.seed, group])
            if self.sampling == "replacement":
                order = generator.integers(self.rows, size=order.shape)
            elif self.sampling == "shuffle":
                generator.permuted(order, axis=1, out=order)
            padding = self.steps_per_epoch * self.width - self.rows
            order = np.pad(order, ((0, 0), (0, padding))) if padding else order
            places, y, weight = (part[order] for part in self.members)
            weight[:, self.rows :] = 0
            weight[:, : -self.width] /= self.width
            weight[:, -self.width :] /= self.width - padding
            self.drawn = (
                group,
                Batches(*(part.reshape(-1, self.width) for part in (places, y, weight))),
            )
        return self.drawn[1]

    def batches(self, first: int, count: int, room: int) -> Batches:
        """The batches of `count` steps from step `first`, in arrays with `room` for more."""
        result = Batches(*(np.zeros((room, self.width), part.dtype) for part in self.members))
        per_group, done = max(GROUP_ROWS // self.rows, 1) * self.steps_per_epoch, 0
        while done < count:
            group, skipped = divmod(first + done, per_group)
            taken = min(count - done, per_group - skipped)
            for part, drawn in zip(result, self._group(group), strict=True):
                part[done : done + taken] = drawn[skipped : skipped + taken]
            done += taken
        return result
