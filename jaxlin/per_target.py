"""A best `alpha` for each of many targets."""

from dataclasses import replace

import jax
import numpy as np

from jaxlin import parallel, scoring, selection
from jaxlin.arrays import Array
from jaxlin.assembly import held_out
from jaxlin.engine.lanes import Lanes
from jaxlin.evaluation import Evaluation
from jaxlin.problem import Problem
from jaxlin.result import Choice, Sweep
from jaxlin.scorers import Scorer, is_named
from jaxlin.status import worst
from jaxlin.study import Study


def require_possible(study: Study, scorer: Scorer) -> None:
    scored = study.shortcut or len(study.folds) > 1
    if not (study.schema.targets and "alpha" in study.axes and scored):
        raise ValueError("alpha_per_target needs a y of several columns, several alphas and folds.")
    if study.descent is not None or not is_named(scorer):
        raise ValueError("alpha_per_target needs solver=None, and a metric of jl.metrics.")


def _mean_loss(problem: Problem, rows: Array, coef: Array, intercept: Array) -> Array:
    """Shape (points, targets). A QR factor stands in for the many `rows`, and nothing cancels."""
    weight = problem.weights(rows)
    share = weight / weight.sum()
    X, y = problem.X[rows].astype(float, copy=False), problem.y[rows]
    y -= np.reshape(problem.offsets(rows), (-1, 1))
    centre, level, root = share @ X, share @ y, np.sqrt(share)[:, None]
    basis, factor = np.linalg.qr((X - centre) * root)
    y -= level
    y *= root
    within = y.T @ basis
    y -= basis @ within.T
    error = (coef @ (centre * problem.unit) + intercept - level) ** 2 + np.einsum("ij,ij->j", y, y)
    factor *= problem.unit
    for total, one in zip(error, coef, strict=True):
        parallel.checkpoint()
        miss = one @ factor.T
        miss -= within
        total += np.vecdot(miss, miss)
    return error / 2


def _summary(study: Study, scorer: Scorer, found: Evaluation) -> tuple[Array, Array]:
    """The mean score and its standard error, each of shape (points, targets)."""
    problem, lanes = study.problem, found.lanes
    everything = np.arange(problem.rows)
    tests = [everything] if study.shortcut else [fold.test for fold in study.folds[:-1]]
    weight = np.array([problem.weights(rows).sum() for rows in tests])

    work = lanes.coef[0].size * problem.rows
    if scorer.from_loss and not study.shortcut and problem.is_plain:
        folds = list(zip(tests, lanes.coef, lanes.intercept, strict=False))
        losses = parallel.run(lambda fold: _mean_loss(problem, *fold), folds, work)
        return selection.summarize(scorer.from_loss(np.stack(losses, -1)), weight)

    def summarize(point: int) -> tuple[Array, Array]:
        parallel.checkpoint()
        models = zip(tests, lanes.coef[:, point, None], lanes.intercept[:, point], strict=False)
        z = (
            [found.left_out[point]]
            if study.shortcut
            else [scoring.predictor(problem, *model)[0] for model in models]
        )
        if study.shortcut and not scorer.needs_variety:
            each_row = everything[:, None], z[0][..., None]
            scores = scoring.score_each_target(problem, scorer, *each_row)
            return selection.summarize(scores, problem.weights(everything))
        if scorer.needs_variety and min(map(len, tests)) < 2:
            pooled = np.concatenate(tests), np.concatenate(z, axis=-1)
            return scoring.score_each_target(problem, scorer, *pooled), np.nan * z[0][:, 0]
        scores = [
            scoring.score_each_target(problem, scorer, *one) for one in zip(tests, z, strict=True)
        ]
        return selection.summarize(np.transpose(scores), weight)

    mean, error = zip(*parallel.run(summarize, range(study.points), work), strict=True)
    return np.array(mean), np.array(error)


def _mixed(lanes: Lanes, points: Array) -> Lanes:
    """Each target's coefficients from its own point, for every fold."""
    own = np.s_[:, points, np.arange(len(points))]
    status, gap, n_iter = (part[:, points] for part in lanes[2:5])
    return Lanes(
        lanes.coef[own], lanes.intercept[own], worst(status, 1), gap.max(1), n_iter.max(1), None,
        alpha=lanes.alpha[:, points],
    )  # fmt: skip


def choose(study: Study, scorer: Scorer, found: Evaluation, result: Sweep) -> Sweep:
    """The other axes stay where the mean over the targets is best."""
    if result.choices is None:
        return result
    mean, error = _summary(study, scorer, found)
    count = len(study.alphas)
    first = int(result.choices[0].point) // count * count
    cost = np.nan_to_num(-mean if scorer.higher_is_better else mean, nan=np.inf)[first:][:count]
    best, targets = cost.argmin(0), np.arange(cost.shape[1])
    within = cost <= cost[best, targets] + np.nan_to_num(error[first + best, targets])
    rules = first + best, first + np.where(within, study.alphas[:, None], -1).argmax(0)
    path = jax.tree.map(lambda part: part[-1:], found.lanes)
    choices = [
        Choice(points.astype(np.int32), study.model(_mixed(path, points).take(0)))
        for points in rules
    ]
    left_out = found.left_out[rules[0], targets] if study.shortcut else None
    return replace(
        result,
        choices=(choices[0], choices[1]),
        held_out=held_out(study, _mixed(found.lanes, rules[0]), left_out),
        target_scores=mean.reshape(*study.shape, -1),
    )
