"""Scores lanes on sets of rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.arrays import EPS, Array, chunks
from jaxlin.losses import Family
from jaxlin.problem import Problem

# Predictions are scored this many at a time, which keeps them in cache.
PIECE_VALUES = 2**16
MOST_PREDICTIONS = 2**22


class Scorer(NamedTuple):
    name: str
    # Maps the family, y (rows,), z (lanes, outputs, rows) and weights (rows,) to (lanes,).
    score: Callable[[Family, Array, Array, Array], Array]
    higher_is_better: bool = False
    # Maps the mean loss to the score, where that determines it.
    from_loss: Callable[[Array], Array] | None = None


def _mse(family: Family, y: Array, z: Array, weight: Array) -> Array:
    return (family.predict(z) - y) ** 2 @ weight / weight.sum()


def _log_loss(family: Family, y: Array, z: Array, weight: Array) -> Array:
    losses = family.value(family.encode(y, z.shape[-2]), z)
    return np.minimum(losses, -np.log(EPS)) @ weight / weight.sum()


SCORERS = {
    "mse": Scorer("mse", _mse, from_loss=lambda loss: 2 * loss),
    "log_loss": Scorer("log_loss", _log_loss),
}


def predictor(problem: Problem, rows: Array, coef: Array, intercept: Array) -> Array:
    """Shape (lanes, outputs, rows), reading the rows a piece at a time."""
    flat = (coef * problem.unit).reshape(-1, problem.features)
    z = np.empty((len(flat), len(rows)))
    for part in chunks(len(rows), max(4 * PIECE_VALUES // problem.features, 64)):
        np.matmul(flat, problem.X[rows[part]].astype(float, copy=False).T, out=z[:, part])
    z += intercept.reshape(-1, 1)
    return z.reshape(len(coef), problem.outputs, len(rows))


def score_predictions(problem: Problem, scorer: Scorer, rows: Array, z: Array) -> Array:
    y, weight = problem.y[rows], problem.weights(rows)
    parts = chunks(len(z), PIECE_VALUES // z[0].size)
    return np.concatenate([scorer.score(problem.family, y, z[part], weight) for part in parts])


def score(
    problem: Problem, scorers: list[Scorer], rows: Array, coef: Array, intercept: Array, loss: Array
) -> Array:
    """Shape (scorers, lanes). `loss` is each lane's mean loss on `rows`, or NaN if unknown."""
    scores = np.full((len(scorers), len(coef)), np.nan)
    for index, scorer in enumerate(scorers):
        if scorer.from_loss is not None:
            scores[index] = scorer.from_loss(loss)
    missing = np.flatnonzero(np.isnan(scores).any(0))
    rows = rows if problem.weight is None else rows[problem.weight[rows] > 0]
    if len(missing) and len(rows):
        missing = missing[np.isfinite(intercept[missing].reshape(len(missing), -1)).all(1)]
        for part in chunks(len(missing), MOST_PREDICTIONS // (len(rows) * problem.outputs)):
            lanes = missing[part]
            z = predictor(problem, rows, coef[lanes], intercept[lanes])
            for index, scorer in enumerate(scorers):
                scores[index, lanes] = score_predictions(problem, scorer, rows, z)
    return scores
