"""The metrics on clean arrays. Rows are the last axis, and any leading axes broadcast."""

import jax
import numpy as np

from jaxlin.arrays import Array, namespace


def mean(values: Array, weight: Array) -> Array:
    return namespace(values, weight).vecdot(values, weight) / weight.sum(-1)


def mse(y: Array, prediction: Array, weight: Array) -> Array:
    return mean((prediction - y) ** 2, weight)


def rmse(y: Array, prediction: Array, weight: Array) -> Array:
    return mse(y, prediction, weight) ** 0.5


def mae(y: Array, prediction: Array, weight: Array) -> Array:
    return mean(abs(prediction - y), weight)


def r2(y: Array, prediction: Array, weight: Array) -> Array:
    """For a constant `y`: one if it is predicted exactly, and zero otherwise."""
    xp, error = namespace(y, prediction, weight), mse(y, prediction, weight)
    shifted = y - y[..., weight.argmax(), None]
    variance = mse(shifted, mean(shifted, weight)[..., None], weight)
    return xp.where(variance > 0, 1 - error / xp.where(variance > 0, variance, 1), error == 0)


def poisson_deviance(y: Array, prediction: Array, weight: Array) -> Array:
    xp = namespace(y, prediction)
    return 2 * mean(y * xp.log(xp.where(y > 0, y, 1) / prediction) - y + prediction, weight)


def log_loss(surprise: Array, weight: Array) -> Array:
    """`surprise` is minus the log of the true class's probability, which is floored at rounding."""
    xp = namespace(surprise)
    return mean(xp.minimum(surprise, -np.log(xp.finfo(surprise.dtype).eps)), weight)


def accuracy(y: Array, predicted: Array, weight: Array) -> Array:
    return mean((y == predicted) * 1.0, weight)


def tally(codes: Array, weight: Array, size: int) -> Array:
    """The total weight of each code below `size`: shape (..., size)."""
    xp = namespace(codes, weight)
    lanes = int(np.prod(codes.shape[:-1]))
    spread = (codes.reshape(lanes, -1) + size * np.arange(lanes)[:, None]).ravel()
    length = {"minlength" if xp is np else "length": lanes * size}
    totals = xp.bincount(spread, xp.broadcast_to(weight, codes.shape).ravel(), **length)
    return totals.reshape(*codes.shape[:-1], size)


def _ratio(top: Array, bottom: Array) -> Array:
    return top / namespace(bottom).where(bottom > 0, bottom, 1)


def class_score(
    name: str, y: Array, predicted: Array, weight: Array, classes: int, average: str | None
) -> Array:
    """Precision, recall or F1. The code `classes` stands for any label that is not scored.

    `average` is None, "micro", "macro", "weighted", or "present": macro over those that occur.
    """
    hits, actual, claimed = (
        tally(codes, share, classes + 1)[..., :classes]
        for codes, share in (
            (predicted, weight * (y == predicted)),
            (y, weight),
            (predicted, weight),
        )
    )
    total = {"precision": claimed, "recall": actual, "f1": (claimed + actual) / 2}[name]
    if average == "micro":
        return _ratio(hits.sum(-1), total.sum(-1))
    scores = _ratio(hits, total)
    if average is None:
        return scores
    share = {"macro": 0 * total + 1, "weighted": actual, "present": actual + claimed > 0}[average]
    return _ratio((scores * share).sum(-1), share.sum(-1))


def roc_auc(positive: Array, score: Array, weight: Array) -> Array:
    """The chance that a positive row outranks a negative one, ties counting half."""
    xp = namespace(positive, score, weight)
    order = xp.argsort(score, axis=-1)
    ranked = xp.take_along_axis(score, order, axis=-1)
    signed = xp.where(positive, weight, -weight)[order]
    good, bad = xp.maximum(signed, 0), xp.maximum(-signed, 0)
    edge = xp.ones_like(ranked[..., :1], bool)
    starts = xp.concatenate([edge, ranked[..., 1:] != ranked[..., :-1]], axis=-1)

    def strictly_below(weights: Array) -> Array:
        before = xp.where(starts, weights.cumsum(-1) - weights, 0)
        return (
            np.maximum.accumulate(before, -1)
            if xp is np
            else jax.lax.cummax(before, before.ndim - 1)
        )

    lead = xp.vecdot(good, strictly_below(bad)) - xp.vecdot(bad, strictly_below(good))
    return 0.5 + lead / (2 * good.sum(-1) * bad.sum(-1))
