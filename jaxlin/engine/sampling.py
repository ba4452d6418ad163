"""Which rows a fold's batches hold."""

import jax
import numpy as np

from jaxlin.arrays import Array
from jaxlin.engine.fold_data import FoldData
from jaxlin.solvers.training import Batches

SAMPLINGS = "shuffle", "replacement", "cyclic"
# Short epochs are drawn together, this many rows at a time, since a generator is slow to start.
GROUP_ROWS = 2**12


def group_epochs(rows: int) -> int:
    return max(GROUP_ROWS // rows, 1)


def draw(sampling: str, seed: int, group: int, rows: int, width: int) -> tuple[Array, Array]:
    """A group of epochs: each batch's rows, (steps, width), and their shares in its mean."""
    order = np.tile(np.arange(rows), (group_epochs(rows), 1))
    generator = np.random.default_rng([seed, group])
    if sampling == "replacement":
        order = generator.integers(rows, size=order.shape)
    elif sampling == "shuffle":
        generator.permuted(order, axis=1, out=order)
    padding = -rows % width
    order = np.pad(order, ((0, 0), (0, padding))) if padding else order
    share = np.full(order.shape, 1 / width)
    share[:, -width:] = 1 / (width - padding)
    share[:, rows:] = 0
    return order.reshape(-1, width), share.reshape(-1, width)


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
        offset = None if problem.offset is None else problem.offset[rows]
        # Dividing by each batch's own weight would bias the steps, and erase the weights in SGD.
        self.members = Batches(place[rows], problem.y[rows], weight / weight.mean(), offset)
        self.drawn: tuple[int, Batches] | None = None

    def _group(self, group: int) -> Batches:
        if self.drawn is None or self.drawn[0] != group:
            order, share = draw(self.sampling, self.seed, group, self.rows, self.width)
            batches = jax.tree.map(lambda part: part[order], self.members)
            self.drawn = group, batches._replace(share=batches.share * share)
        return self.drawn[1]

    def batches(self, first: int, count: int, room: int) -> Batches:
        """The batches of `count` steps from step `first`, in arrays with `room` for more."""
        result = jax.tree.map(
            lambda part: np.zeros((room, self.width, *part.shape[1:]), part.dtype), self.members
        )
        per_group, done = group_epochs(self.rows) * self.steps_per_epoch, 0
        while done < count:
            group, skipped = divmod(first + done, per_group)
            taken = min(count - done, per_group - skipped)
            for part, drawn in zip(
                *map(jax.tree.leaves, (result, self._group(group))), strict=True
            ):
                part[done : done + taken] = drawn[skipped : skipped + taken]
            done += taken
        return result
