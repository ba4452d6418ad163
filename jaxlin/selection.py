"""From lanes' scores to a chosen grid point."""

import numpy as np

from jaxlin.arrays import Array


def summarize(scores: Array, weight: Array) -> tuple[Array, Array]:
    """The mean over folds, which count by their held-out `weight`, and its standard error."""
    scores, share = scores[..., weight > 0], weight[weight > 0] / weight.sum()
    mean = (scores * share).sum(-1)
    variance = ((scores - mean[..., None]) ** 2 * share).sum(-1)
    return mean, np.sqrt(variance / (len(share) - 1 or np.nan))


def choose(
    axes: dict[str, Array], cost: Array, error: Array, alphas: Array
) -> tuple[int, int] | None:
    """The flat positions of the least `cost`, and of the one-standard-error rule's choice."""
    seeds = len(axes.get("seed", [0]))
    shape = [len(values) for name, values in axes.items() if name != "seed"] or [1]
    cost, error = (part.reshape(*shape, seeds).mean(-1) for part in (cost, error))
    cost = np.where(np.isfinite(cost), cost, np.inf)
    if not np.isfinite(cost).any():
        return None
    best = simplest = np.unravel_index(cost.argmin(), shape)
    if "alpha" in axes:
        axis = list(axes).index("alpha")
        within = cost[(*best[:axis], slice(None), *best[axis + 1 :])] <= cost[best] + np.nan_to_num(
            error[best]
        )
        simplest = (*best[:axis], np.where(within, alphas, -1).argmax(), *best[axis + 1 :])
    first, second = (seeds * int(np.ravel_multi_index(index, shape)) for index in (best, simplest))
    return first, second
