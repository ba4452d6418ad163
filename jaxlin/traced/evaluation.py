"""Scores traced lanes."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.arrays import Array, matmul
from jaxlin.engine.lanes import Lanes
from jaxlin.evaluation import Evaluation
from jaxlin.losses import Family
from jaxlin.scorers import Scorer
from jaxlin.status import has_failed
from jaxlin.study import Study


def _score(family: Family, scorer: Scorer, y: Array, z: Array, weight: Array) -> Array:
    """NaN where the metric is undefined."""
    counted = weight > 0
    defined = counted.any()
    if scorer.needs_variety:
        values = y if y.ndim == 1 else y.sum(1)
        defined = (counted & (values != values[counted.argmax()])).any()
        if family.per_class:
            defined = (counted & (y == jnp.arange(z.shape[1])[:, None])).any(1).all()
    score = scorer.score(family, y, z, jnp.where(counted.any(), weight, 1))
    return jnp.where(defined, score, jnp.nan)


def _on_sets(
    study: Study, scorers: list[Scorer], sets: list[Array], lanes: Lanes, pools: bool
) -> tuple[Array, Array]:
    """Scores (sets, scorers, points), and if asked those of all the sets together."""
    problem, sizes = study.problem, np.array(list(map(len, sets)))
    weights = jnp.ones(problem.rows) if problem.weight is None else problem.weight

    def score(rows: Array, z: Array) -> Array:
        return jnp.stack(
            [_score(problem.family, one, problem.y[rows], z, weights[rows]) for one in scorers]
        )

    def one(item: tuple[Array, ...]) -> tuple[Array, Array]:
        rows, coef, intercept = item
        z = matmul(coef.reshape(-1, problem.features), problem.X[rows].T) + intercept.reshape(-1, 1)
        z = (z + problem.offsets(rows)).reshape(len(coef), problem.outputs, len(rows))
        return score(rows, z), z if pools else None

    # Sets of one size share their compiled code.
    groups = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
    rows = [jnp.array([sets[index] for index in group]) for group in groups]
    done = [
        lax.map(one, (members, lanes.coef[group], lanes.intercept[group]))
        for group, members in zip(groups, rows, strict=True)
    ]
    scores = jnp.concatenate([scores for scores, _ in done])[np.argsort(np.concatenate(groups))]
    if not pools:
        return scores, None
    z = jnp.concatenate(
        [jnp.moveaxis(z, 0, 2).reshape(*z.shape[1:3], -1) for _, z in done], axis=-1
    )
    return scores, score(jnp.concatenate([members.ravel() for members in rows]), z)


def evaluate(study: Study, scorers: list[Scorer], lanes: Lanes) -> Evaluation:
    folds = study.folds[:-1]
    if not folds:
        return Evaluation(lanes, np.zeros(0), None)
    failed = has_failed(lanes.status[:-1, None])
    on: Any = partial(_on_sets, study, lanes=lanes)
    pools = len(folds) > 1 and any(one.needs_variety for one in scorers)
    scores, pooled = on(scorers, [fold.test for fold in folds], pools=pools)
    train = None
    if study.scores_training:
        members = [fold.training_rows(study.problem.rows) for fold in folds]
        train = jnp.where(failed, jnp.nan, on(scorers[:1], members, pools=False)[0])[:, 0]
    pooled = jax.tree.map(lambda part: jnp.where(failed.any(0), jnp.nan, part), pooled)
    return Evaluation(lanes, jnp.where(failed, jnp.nan, scores), train, pooled=pooled)
