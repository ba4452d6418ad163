"""What the engine returns for folds x grid points."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin import parallel
from jaxlin.arrays import Array, chunks, even_size, namespace, on_cpu
from jaxlin.status import Status

# The size of the largest working array. A solver holds about ten of them.
BUDGET_BYTES = 32 * 2**20
# Multiply-adds in one compiled call, so that Ctrl-C is heard within about a second.
WORK_PER_CALL = 5e9
# An accelerator does about this many times the work of a core in the same time.
ACCELERATOR_GAIN = 200


def device_gain() -> int:
    return 1 if on_cpu() else ACCELERATOR_GAIN


class Lanes(NamedTuple):
    coef: Array  # (folds, points, features), or (..., outputs, features); in the input's units
    intercept: Array  # (folds, points), or (..., outputs)
    status: Array  # (folds, points), as are the rest
    gap: Array
    n_iter: Array
    # (folds, points, 2): the mean loss per output on the held-out and on the training rows,
    # where it came cheaply and accurately, else NaN.
    known_loss: Array
    history: Any = None
    state: Any = None
    alpha: Array = None  # (folds, points), which the study fills in

    def take(self, index: Any) -> "Lanes":
        return jax.tree.map(lambda part: part[index], self)


def join(parts: Sequence[Any], axis: int) -> Any:
    """Concatenate pytrees of arrays, leaf by leaf."""
    if len(parts) == 1:
        return parts[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *parts)


def padded(values: np.ndarray, size: int) -> np.ndarray:
    """`values` with its last entry repeated, so that a short chunk reuses the compiled code."""
    return values[np.minimum(np.arange(size), len(values) - 1)]


def fold_groups(folds: int, most: int) -> list[np.ndarray]:
    """Equal runs of folds, at most `most` long, and on a CPU enough of them to occupy the cores."""
    size = even_size(folds, min(most, -(-folds // (parallel.workers() if on_cpu() else 1))))
    return [np.arange(folds)[part] for part in chunks(folds, size)]


class Accuracy(NamedTuple):
    tol: float
    max_iter: int
    polish: bool  # go on past `tol`, to nearly full precision

    def status(self, gap: Array, n_iter: Array) -> Array:
        xp = namespace(gap)
        missed = xp.where(n_iter >= self.max_iter, Status.MAX_ITER, Status.STALLED)
        return xp.where(gap <= self.tol, Status.CONVERGED, missed).astype(np.int32)
