"""Runs and scores a sharded study."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jaxlin import evaluation, parallel, scoring, selection
from jaxlin.arrays import Array
from jaxlin.problem import Problem
from jaxlin.scorers import Scorer
from jaxlin.sharded.data import ShardedProblem
from jaxlin.sharded.planning import POWERS, plan
from jaxlin.study import Study

__all__ = ["evaluate", "in_step", "plan"]


@contextmanager
def in_step() -> Iterator[None]:
    """`parallel.computing`, with one task at a time and outside any mesh of the caller's."""
    with parallel.computing(), parallel.threads(False), jax.set_mesh(None):
        yield


def _score_models(
    problem: ShardedProblem, scorers: list[Scorer], kinds: Array, *lanes: Array
) -> Array:
    """`scoring.score_models`, from each shard's weighted sums."""
    power = np.array([POWERS[scorer.name] for scorer in scorers])[:, None]

    def sums(part: tuple[Problem, Array]) -> Array:
        shard, rows = part
        if not (weight := shard.weights(rows).sum()):
            return np.zeros((len(scorers), len(lanes[0])))
        return weight * scoring.score_models(shard, scorers, rows, *lanes) ** power

    total = problem.hosts.total(
        sums, list(zip(problem.shards, problem.members(kinds), strict=True))
    )
    return (total / problem.weights(kinds).sum()) ** (1 / power)


def evaluate(study: Study, scorers: list[Scorer], advance: Callable[[float], None]) -> Any:
    found = evaluation.evaluate(study, scorers, advance, _score_models)
    if not len(found.scores):
        return found
    # A mean over the pooled rows is the weighted mean of the folds' means.
    weight = np.array([study.problem.weights(fold.test).sum() for fold in study.folds[:-1]])
    return found._replace(pooled=selection.summarize(np.moveaxis(found.scores, 0, -1), weight)[0])
