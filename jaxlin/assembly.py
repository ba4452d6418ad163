"""Builds a `Sweep` from evaluated lanes."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxlin import scoring, selection
from jaxlin.arrays import Array, namespace
from jaxlin.engine.lanes import Lanes
from jaxlin.evaluation import Evaluation, pooled
from jaxlin.result import Choice, HeldOut, Sweep
from jaxlin.scorers import Scorer
from jaxlin.status import has_failed
from jaxlin.study import Study


def on_axes(study: Study, tree: Any) -> Any:
    """From (folds, points, ...) to (*axes, folds, ...)."""
    return jax.tree.map(
        lambda part: part.swapaxes(0, 1).reshape(*study.shape, len(part), *part.shape[2:]), tree
    )


def _summary(
    study: Study, found: Evaluation, index: int, scorer: Scorer, weight: Array
) -> tuple[Array, Array]:
    """Each point's mean score by one scorer, and its standard error."""
    mean, error = selection.summarize(on_axes(study, found.scores[:, index]), weight)
    xp, failed = namespace(mean), has_failed(found.lanes.status[:-1]).any(0)
    # Where some fold cannot define the metric, all points are pooled alike, to stay comparable.
    undefined = (xp.isnan(mean) & ~failed.reshape(study.shape)).any() & (len(weight) > 1)
    if found.pooled is None and (xp is not np or not undefined):
        return mean, error
    together = pooled(study, found, scorer) if found.pooled is None else found.pooled[index]
    mean = xp.where(undefined, together.reshape(study.shape), mean)[()]
    return mean, xp.where(undefined, np.nan, error)[()]


def held_out(study: Study, lanes: Lanes, left_out: Array) -> HeldOut:
    """From one point's `lanes` (folds,), and its `left_out` z if rows were left out by formula."""
    problem = study.problem
    if study.shortcut:
        rows = np.arange(problem.rows)
        fitted = scoring.predictor(
            replace(problem, offset=None), rows, lanes.coef, lanes.intercept
        )[0]
        return HeldOut(
            study.model(lanes),
            rows,
            np.array([problem.rows]),
            left_out - fitted,
            np.int32(problem.rows),
        )
    tests = [fold.test for fold in study.folds[:-1]]
    rows = namespace(*tests).concatenate(tests)
    # A hold-out set was appended to the data, and is predicted from its own table.
    skipped = study.given_rows if study.holds_out else 0
    count = problem.rows - skipped if skipped else study.given_rows
    models = jax.tree.map(
        lambda part: part.copy(),
        study.model(lanes._replace(history=None, state=None).take(np.s_[:-1])),
    )
    offset = None if problem.offset is None else problem.offset[None, skipped:][:, :count].copy()
    return HeldOut(
        models, rows - skipped, np.cumsum(list(map(len, tests))), offset, np.int32(count)
    )


def assemble(
    study: Study, scorers: list[Scorer], found: Evaluation, keep_fold_models: bool
) -> Sweep:
    problem, lanes, first = study.problem, found.lanes, scorers[0]
    path = jax.tree.map(lambda part: part[-1:].copy(), lanes)
    models = study.model(
        jax.tree.map(lambda part: part.reshape(study.shape + part.shape[2:])[()], path)
    )
    result = Sweep(
        study.axes,
        first.name,
        first.higher_is_better,
        models,
        models.status,
        models.gap,
        models.history,
    )
    if not len(found.scores):
        return result

    if study.shortcut:
        weight = problem.weights(np.arange(problem.rows))
        status, gap = (
            np.broadcast_to(part[..., None], (*study.shape, problem.rows))
            for part in (models.status, models.gap)
        )
        result = replace(result, status=status, gap=gap)
    else:
        weight = namespace(lanes.coef).array(
            [problem.weights(fold.test).sum() for fold in study.folds[:-1]]
        )
        folds = study.model(on_axes(study, lanes.take(np.s_[:-1])))
        history = folds.history and folds.history._replace(coef=None, intercept=None)
        result = replace(
            result,
            status=folds.status,
            gap=folds.gap,
            history=history,
            fold_models=folds if keep_fold_models else None,
        )
    scores = {one.name: on_axes(study, found.scores[:, index]) for index, one in enumerate(scorers)}
    summaries = {
        one.name: _summary(study, found, index, one, weight) for index, one in enumerate(scorers)
    }
    mean, error = summaries[first.name]
    result = replace(
        result,
        all_scores=scores,
        all_mean_scores={name: summary[0] for name, summary in summaries.items()},
        score_se=error,
        train_scores=on_axes(study, found.train_scores),
    )
    xp = namespace(mean)
    cost = xp.where(has_failed(models.status), np.nan, -mean if first.higher_is_better else mean)
    points = selection.choose(study.axes, cost, error, study.alphas)
    if (
        xp is np
        and not np.isfinite(cost.reshape(-1, len(study.axes.get("seed", [0])))).all(1).any()
    ):
        return result
    best, simplest = (
        Choice(point.astype(np.int32), model)
        for point, model in zip(points, study.finish(path, points), strict=True)
    )
    choices = best, simplest
    left_out = found.left_out[points[0]] if study.shortcut else None
    return replace(
        result, choices=choices, held_out=held_out(study, lanes.take(np.s_[:, points[0]]), left_out)
    )
