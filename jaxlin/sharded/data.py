"""A problem whose rows lie in shards, and its summaries, which every host holds whole."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxlin import parallel
from jaxlin.arrays import Array
from jaxlin.blocks import Blocks
from jaxlin.engine.fold_data import FoldData
from jaxlin.engine.lanes import join
from jaxlin.engine.layout import tight
from jaxlin.folds import ALL_ROWS, Batch, Fold, batches
from jaxlin.losses import Logistic
from jaxlin.moments import Moments
from jaxlin.problem import Problem
from jaxlin.sharded.hosts import Hosts


def _never_empty(shard: Problem, kind: Array) -> tuple[Problem, Array]:
    """A device with no rows gets one that has no weight."""
    if shard.rows:
        return shard, kind
    zero = np.zeros(1)
    offset = None if shard.offset is None else zero
    X = np.zeros((1, shard.features))
    return replace(shard, X=X, y=zero, weight=zero, offset=offset), np.zeros(1, int)


@dataclass(frozen=True, kw_only=True)
class ShardedProblem(Problem):
    """Its own rows are one for each kind of row (a fold id and a class), with their total weight.

    So folds, their weights and their classes are the same on every host. Its own `X` is NaN.
    """

    shards: list[Problem]  # one for each of this host's devices
    kinds: list[Array]  # each shard's rows, as rows of this problem
    longest: int  # the most rows in any host's shard
    hosts: Hosts

    @classmethod
    def of(
        cls, shards: list[Problem], kinds: list[Array], y: Array, hosts: Hosts
    ) -> "ShardedProblem":
        """`y` is the class of each kind."""
        shards, kinds = map(list, zip(*map(_never_empty, shards, kinds), strict=True))
        weight = hosts.total(
            lambda one: np.bincount(one[1], one[0].weight, len(y)).astype(float),
            list(zip(shards, kinds, strict=True)),
        )
        X = np.broadcast_to(np.nan, (len(y), shards[0].features))
        offset = None if shards[0].offset is None else np.full(len(y), np.nan)
        own = replace(shards[0], X=X, y=y, weight=weight, offset=offset)
        longest = int(hosts.gather(max(shard.rows for shard in shards)).max())
        return cls(**vars(own), shards=shards, kinds=kinds, longest=longest, hosts=hosts)

    @property
    def is_narrow(self) -> bool:
        """Wide problems have been refused."""
        return True

    def columns(self, index: Any, X: Any = None) -> Problem:
        shards = [shard.columns(index) for shard in self.shards]
        return replace(super().columns(index), shards=shards)  # type: ignore[call-arg]

    def without_offset(self) -> Problem:
        shards = [shard.without_offset() for shard in self.shards]
        return replace(super().without_offset(), shards=shards)  # type: ignore[call-arg]

    def members(self, kinds: Array) -> list[Array]:
        """Each shard's rows of those kinds."""
        wanted = np.bincount(kinds, minlength=self.rows) > 0
        return [np.flatnonzero(wanted[kind]) for kind in self.kinds]


class Part(FoldData):
    """One shard's rows. Once they are merged, its moments are those of all shards."""

    longest: int

    @cached_property
    def layout(self) -> tuple[Array, Array]:
        """In the shape of the longest shard's, since every device runs one program."""
        X = np.broadcast_to(np.nan, (self.longest, self.problem.features))
        longest = FoldData(replace(self.problem, X=X), self.batch, self.gram)
        longest.cell_rows = self.cell_rows
        longest.room = tight
        return longest.layout

    def block_shares(self, counts: Array) -> Array:
        return counts.T[self.layout[1]] / (counts @ self.cell_moments.weight)


class ShardedData(FoldData):
    problem: ShardedProblem

    def __init__(
        self, problem: ShardedProblem, batch: Batch, gram: bool, scores_training: bool = False
    ) -> None:
        super().__init__(problem, batch, gram, scores_training)
        self.hosts, self.parts = problem.hosts, []
        tests = zip(*(problem.members(fold.test) for fold in batch.folds), strict=True)
        for shard, kind, test in zip(problem.shards, problem.kinds, tests, strict=True):
            own = batch._replace(folds=list(map(Fold, test)), cell=batch.cell[kind])
            self.parts.append(Part(shard, own, gram))
        each = self.hosts.gather(self._merged(self._each(lambda part: part.cell_moments)))
        self.cell_moments = self._merged(list(map(Moments, *each)))
        for part in self.parts:
            part.cell_moments, part.longest = self.cell_moments, problem.longest

    def _each(self, measure: Callable[[Part], Any]) -> list[Any]:
        """For work that exchanges nothing, and so may use threads."""
        with parallel.threads(True):
            return list(map(measure, self.parts))

    def _merged(self, each: list[Moments]) -> Moments:
        return join(each, 0).merge(np.tile(np.eye(self.cells), len(each)))

    def summed(self, measure: Callable[[FoldData], Any]) -> Any:
        return self.hosts.total(measure, self.parts)

    def derived(self, make: Callable[[FoldData], Problem]) -> FoldData:
        shards = list(map(make, self.parts))
        kinds = [np.zeros(shard.rows, int) for shard in shards]
        problem = ShardedProblem.of(shards, kinds, np.zeros(1), self.hosts)
        return ShardedData(problem, next(batches([ALL_ROWS], 1, 1)), gram=False)

    def host_rows(self) -> tuple[Array, Array, Array]:
        y, offset, share = zip(*(part.host_rows() for part in self.parts), strict=True)
        return (
            np.hstack(y),
            0.0 if self.problem.offset is None else np.hstack(offset),
            np.hstack(share),
        )

    def gather(self, values: Array) -> Array:
        return self.hosts.gather(values)

    def one_output(self, index: int) -> FoldData:
        view: Any = super().one_output(index)
        view.parts = list(map(copy.copy, self.parts))
        for part in view.parts:
            y = 1.0 * (part.problem.y == index)
            part.problem = replace(part.problem, y=y, family=Logistic(), outputs=1)
            part.cell_moments, part.train = view.cell_moments, view.train
        view.problem = replace(view.problem, shards=[part.problem for part in view.parts])
        return view

    @cached_property
    def typical_row(self) -> Array:
        """The median of the shards' own, each counted by its rows."""

        def median(values: Array, counts: Array) -> Array:
            order = np.argsort(values, axis=0, kind="stable")
            middle = (2 * counts[order].cumsum(0) >= counts.sum()).argmax(0)
            return np.take_along_axis(values, order, 0)[middle, np.arange(len(middle))]

        counts = np.array([sum(map(len, part.cell_rows)) for part in self.parts])
        values = [
            part.typical_row if count else np.zeros(self.problem.features)
            for part, count in zip(self.parts, counts, strict=True)
        ]
        return median(*self.hosts.gather((median(np.array(values), counts), counts.sum())))

    def _fill_blocks(self, centre: Array, scale: Array) -> Blocks:
        spread, each = self.hosts.spread, []
        for part, device in zip(self.parts, spread.mesh.local_devices, strict=True):
            with jax.default_device(device), parallel.threads(True):
                blocks = part._fill_blocks(centre, scale)
            each.append(jax.device_put(blocks._replace(used=np.reshape(blocks.used, 1)), device))

        def joined(*leaves: Array) -> Array:
            shape = spread.mesh.size * len(leaves[0]), *leaves[0].shape[1:]
            return jax.make_array_from_single_device_arrays(shape, spread.sharding, list(leaves))

        return jax.tree.map(joined, *each)._replace(spread=spread)

    @cached_property
    def cell_roots(self) -> list[Array]:
        """All shards measure from the same anchors, so their factors merge by one more QR."""
        order = self.cell_moments.anchor.shape[1] + 1

        def merged(each: Any) -> list[Array]:
            return [
                np.linalg.qr(np.concatenate([*roots, np.zeros((order, order))]), mode="r")
                for roots in zip(*each, strict=True)
            ]

        return merged(self.hosts.gather(np.array(merged(self._each(lambda part: part.cell_roots)))))
