"""Scores lanes on sets of rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jaxlin import mapped, parallel
from jaxlin.arrays import Array, chunks, even_size
from jaxlin.engine.lanes import padded
from jaxlin.losses import Squared
from jaxlin.problem import Problem
from jaxlin.scorers import Scorer

# Predictions are scored this many at a time, which keeps them in cache.
PIECE_VALUES = 2**16
MOST_PREDICTIONS = 2**22
# Picking out columns beats copying whole rows when the lanes use at most this share of them.
MOST_USED = 0.2


def predictor(problem: Problem, rows: Array, coef: Array, intercept: Array) -> Array:
    """Shape (lanes, outputs, rows), reading the rows a piece at a time."""
    flat = coef.reshape(-1, problem.features)
    used = np.flatnonzero(flat.any(0))
    few = len(used) <= MOST_USED * problem.features
    flat = flat[:, used] * problem.unit[used] if few else flat * problem.unit
    z = np.empty((len(flat), len(rows)))
    if problem.is_sparse:
        z[:] = ((problem.X[rows][:, used] if few else problem.X[rows]) @ flat.T).T
    else:
        for part in chunks(len(rows), max(4 * PIECE_VALUES // (flat.shape[1] or 1), 64)):
            piece = problem.X[rows[part, None], used] if few else problem.X[rows[part]]
            np.matmul(flat, piece.astype(float, copy=False).T, out=z[:, part])
    z += intercept.reshape(-1, 1)
    if problem.offset is not None:
        z += problem.offset[rows]
    return z.reshape(len(coef), problem.outputs, len(rows))


def in_one_pass(problem: Problem, models: list[tuple[Array, Array, Array]]) -> list[Array]:
    """`predictor` for each of several `(rows, coef, intercept)`, walking a file once for all."""
    found = [
        mapped.zeros_beside(problem.X, (len(coef), problem.outputs, len(rows)))
        for rows, coef, _ in models
    ]
    orders = [np.argsort(rows, kind="stable") for rows, _, _ in models]
    for slab in mapped.slabs(problem.X):
        for (rows, *model), order, z in zip(models, orders, found, strict=True):
            inside = order[slice(*rows.searchsorted([slab.start, slab.stop], sorter=order))]
            z[..., inside] = predictor(problem, rows[inside], *model)
    return found


def _in_pieces(score: Callable[[Array, Array], Array], z: Array, weight: Array) -> Array:
    """Equal pieces, so that a user's compiled metric meets one shape."""
    size = even_size(len(z), PIECE_VALUES // z[0].size)
    pieces = (
        z[part] if part.stop - part.start == size else padded(z[part], size)
        for part in chunks(len(z), size)
    )
    return np.concatenate([score(piece, weight) for piece in pieces])[: len(z)]


def score_rows(
    problem: Problem,
    scorers: list[Scorer],
    rows: Array,
    lanes: int,
    predict: Callable[[Array], Array],
) -> Array:
    """Shape (scorers, lanes); NaN where undefined. `predict(lanes)` gives their z on `rows`."""
    scores = np.full((len(scorers), lanes), np.nan)
    counted = slice(None) if problem.weight is None else problem.weight[rows] > 0
    y, weight = problem.y[rows][counted], problem.weights(rows)[counted]
    if not len(y):
        return scores
    varied = True
    if any(scorer.needs_variety for scorer in scorers):
        varied = len(np.unique(y if y.ndim == 1 else y.sum(1))) >= max(
            problem.outputs * problem.family.classifies, 2
        )
    for part in chunks(lanes, even_size(lanes, MOST_PREDICTIONS // (len(rows) * problem.outputs))):
        parallel.checkpoint()
        z = predict(np.arange(part.start, part.stop))[..., counted]
        finite = np.isfinite(z.sum((1, 2)))
        z[~finite] = 0
        for index, scorer in enumerate(scorers):
            if varied or not scorer.needs_variety:
                values = _in_pieces(partial(scorer.score, problem.family, y), z, weight)
                scores[index, part] = np.where(finite, values, np.nan)
    return scores


def score_models(
    problem: Problem,
    scorers: list[Scorer],
    rows: Array,
    coef: Array,
    intercept: Array,
    loss: Array,
    z: Array = None,
) -> Array:
    """Shape (scorers, lanes). `loss` is each lane's mean loss on `rows`, or NaN if unknown.

    `z` is their `predictor`, if the rows have been read already.
    """
    scores = np.array([(one.from_loss or (lambda loss: loss * np.nan))(loss) for one in scorers])
    missing = np.flatnonzero(np.isnan(scores).any(0))

    def predict(lanes: Array) -> Array:
        if z is not None:
            return z[missing[lanes]]
        return predictor(problem, rows, coef[missing[lanes]], intercept[missing[lanes]])

    if len(missing):
        scores[:, missing] = score_rows(problem, scorers, rows, len(missing), predict)
    return scores


def score_each_target(problem: Problem, scorer: Scorer, rows: Array, z: Array) -> Array:
    """From one lane's z (targets, *rows.shape) to a score for each target and set of rows."""
    y, weight = np.moveaxis(problem.y[rows], -1, 0), problem.weights(rows)
    return scorer.score(Squared(), y, z[..., None, :], weight)


def score_each_row(problem: Problem, scorers: list[Scorer], z: Array) -> Array:
    """Every row as a fold of its own: from z (lanes, outputs, rows) to (scorers, lanes, rows)."""
    scores = np.full((len(scorers), len(z), problem.rows), np.nan)
    y, weight = problem.y[:, None], problem.weights(np.arange(problem.rows))[:, None]
    for index, scorer in enumerate(scorers):
        if not scorer.needs_variety:
            for part in chunks(len(z), even_size(len(z), PIECE_VALUES // z[0].size)):
                scores[index, part] = scorer.score(
                    problem.family, y, z[part].swapaxes(1, 2)[..., None], weight
                )
    return scores
