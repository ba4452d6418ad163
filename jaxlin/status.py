"""How a lane ended."""

import enum

import numpy as np

from jaxlin.arrays import Array, namespace


class Status(enum.IntEnum):
    """The codes in `Model.status` and `Sweep.status`."""

    CONVERGED = 0
    """The objective is within `tol` of its minimum, and `gap` is the evidence."""
    MAX_ITER = 1
    """`tol` was missed because the iterations ran out."""
    STALLED = 2
    """`tol` was missed at the limit of the arithmetic."""
    SEPARABLE = 3
    """No finite minimum exists; `coef` is finite and classifies rightly."""
    COMPLETED = 4
    """Gradient descent ran all its epochs."""
    STOPPED_EARLY = 5
    """Gradient descent stopped on `patience`."""
    DIVERGED = 6
    """Gradient descent blew up."""
    INVALID_INPUT = 7
    """Traced input held a bad value."""


MILDEST_FIRST = [
    Status.CONVERGED, Status.STOPPED_EARLY, Status.COMPLETED, Status.SEPARABLE, Status.MAX_ITER,
    Status.STALLED, Status.DIVERGED, Status.INVALID_INPUT,
]  # fmt: skip


def has_failed(status: Array) -> Array:
    """Whether a lane has no model worth scoring."""
    return (status == Status.DIVERGED) | (status == Status.INVALID_INPUT)


def worst(status: Array, axis: int) -> Array:
    codes = namespace(status).asarray(np.array(MILDEST_FIRST, np.int32))
    return codes[codes.argsort()[status].max(axis)]


class ConvergenceWarning(UserWarning):
    """Some lanes did not end as asked. The message says how many, and what to change."""
