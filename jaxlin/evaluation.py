"""Runs a study's lanes and scores them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin import parallel, scoring
from jaxlin.arrays import Array
from jaxlin.engine.lanes import Lanes
from jaxlin.folds import Fold
from jaxlin.mapped import is_mapped
from jaxlin.problem import Problem
from jaxlin.scorers import Scorer, resolve
from jaxlin.status import Status
from jaxlin.study import Study


class Evaluation(NamedTuple):
    lanes: Lanes  # (folds, points), for every fold of the study
    scores: Array  # (folds, scorers, points), for the scored folds
    train_scores: Array  # (folds, points), by the first scorer, or None
    # With no refits: each row's z by the model that did not see it, (points, outputs, rows).
    left_out: Array = None
    pooled: Array = None  # (scorers, points), where traced lanes may need it


def study_scorers(study: Study, given: Any) -> list[Scorer]:
    schema = study.schema
    return resolve(given, schema.family, schema.classes, len(schema.targets or ()))


def _stored(kept: Lanes | None, lanes: Lanes, start: int, folds: int) -> Lanes:
    """`kept` with a batch written into it. Joining them at the end would double the memory."""
    if len(lanes.status) == folds:
        return lanes
    kept = kept or jax.tree.map(lambda part: np.empty((folds, *part.shape[1:]), part.dtype), lanes)
    for whole, part in zip(jax.tree.leaves(kept), jax.tree.leaves(lanes), strict=True):
        whole[start : start + len(part)] = part
    return kept


def _from_file(
    problem: Problem, scorers: list[Scorer], items: list[tuple[Fold, Lanes]]
) -> list[Array]:
    """Each fold's held-out z if scoring must read a mapped X, or else None for each."""
    by_loss = all(one.from_loss for one in scorers)
    if not is_mapped(problem.X) or (
        by_loss and not any(np.isnan(lanes.known_loss[:, 0]).any() for _, lanes in items)
    ):
        return [None] * len(items)
    models = [(fold.test, lanes.coef, lanes.intercept) for fold, lanes in items]
    return scoring.in_one_pass(problem, models) if models else []


def evaluate(
    study: Study,
    scorers: list[Scorer],
    advance: Callable[[float], None],
    score_models: Callable[..., Array] = scoring.score_models,
) -> Evaluation:
    problem = study.problem
    kept: Any = None
    start = 0
    scores: list[tuple[Array, Array]] = []

    def score(item: tuple[tuple[Fold, Lanes], Array]) -> tuple[Array, Array]:
        (fold, lanes), z = item

        def on(rows: Array, scorers: list[Scorer], loss: Array, z: Array = None) -> Array:
            values = score_models(problem, scorers, rows, lanes.coef, lanes.intercept, loss, z)
            return np.where(lanes.status == Status.DIVERGED, np.nan, values)

        held_out = on(fold.test, scorers, lanes.known_loss[:, 0], z)
        if not study.scores_training:
            return held_out, None
        return held_out, on(fold.training_rows(problem.rows), scorers[:1], lanes.known_loss[:, 1])[
            0
        ]

    for batch, lanes in study.run(False, advance):
        kept, start = _stored(kept, lanes, start, len(study.folds)), start + len(batch.folds)
        items = [
            (fold, lanes.take(index)) for index, fold in enumerate(batch.folds) if len(fold.test)
        ]
        known = all(one.from_loss for one in scorers) and not np.isnan(lanes.known_loss[0, 0, 0])
        rows = (
            problem.rows * len(items)
            if study.scores_training
            else sum(len(fold.test) for fold, _ in items)
        )
        tasks = list(zip(items, _from_file(problem, scorers, items), strict=True))
        scores += parallel.run(score, tasks, (not known) * rows * lanes.coef[0].size * 2)
    lanes = kept
    if study.shortcut is not None:
        z = study.left_out(lanes, advance)
        return Evaluation(
            lanes, scoring.score_each_row(problem, scorers, z).transpose(2, 0, 1), None, z
        )
    train_scores = np.array([train for _, train in scores]) if study.scores_training else None
    return Evaluation(lanes, np.array([held_out for held_out, _ in scores]), train_scores)


def pooled(study: Study, found: Evaluation, scorer: Scorer) -> Array:
    """Each point's score on all the held-out predictions together."""
    problem, lanes = study.problem, found.lanes
    tests = (
        [np.arange(problem.rows)] if study.shortcut else [fold.test for fold in study.folds[:-1]]
    )

    def predict(points: Array) -> Array:
        if study.shortcut:
            return found.left_out[points]
        models = zip(tests, lanes.coef[:-1, points], lanes.intercept[:-1, points], strict=True)
        return np.concatenate([scoring.predictor(problem, *model) for model in models], axis=-1)

    scores = scoring.score_rows(problem, [scorer], np.concatenate(tests), study.points, predict)[0]
    return np.where((lanes.status[:-1] == Status.DIVERGED).any(0), np.nan, scores)
