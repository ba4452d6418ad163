"""From lanes' scores to a chosen grid point."""

import math

import numpy as np

from jaxlin.arrays import Array, namespace


def summarize(scores: Array, weight: Array) -> tuple[Array, Array]:
    """The mean over folds, which count by their held-out `weight`, and its standard error."""
    xp = namespace(scores, weight)
    scores, share, folds = (
        xp.where(weight > 0, scores, 0),
        weight / weight.sum(),
        (weight > 0).sum(),
    )
    mean = (scores * share).sum(-1)
    variance = ((scores - mean[..., None]) ** 2 * share).sum(-1)
    return mean, xp.sqrt(variance / xp.where(folds > 1, folds - 1, np.nan))


def choose(axes: dict[str, Array], cost: Array, error: Array, alphas: Array) -> tuple[Array, Array]:
    """The flat positions of the least `cost`, and of the one-standard-error rule's choice."""
    xp, seeds = namespace(cost), len(axes.get("seed", [0]))
    cost, error = (xp.reshape(part, (-1, seeds)).mean(-1) for part in (cost, error))
    cost = xp.where(xp.isfinite(cost), cost, np.inf)
    best = simplest = cost.argmin()
    if "alpha" in axes:
        later = list(axes.values())[list(axes).index("alpha") + 1 :]
        stride = math.prod(map(len, later)) // seeds
        line = best + stride * (xp.arange(len(alphas)) - best // stride % len(alphas))
        within = cost[line] <= cost[best] + xp.nan_to_num(error[best])
        simplest = line[xp.where(within, alphas, -1).argmax()]
    return seeds * best, seeds * simplest
