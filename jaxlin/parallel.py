"""Spreads independent tasks over the CPU's cores.

The solvers are loops of small operations, which XLA and BLAS split between threads poorly. Whole
folds side by side, one thread each, run about twice as fast on two cores.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import jax
from threadpoolctl import ThreadpoolController

from jaxlin.arrays import float64

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# With fewer multiply-adds to a task, threads only wait for each other's turn in the interpreter.
LEAST_WORK = 1e6

_task = threading.local()
_lock = threading.Lock()
_limits: list[Any] = []


@cache
def _blas(scipy_is_loaded: bool) -> Any:
    """Looked up anew once JAX has brought in SciPy's copy of BLAS."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def computing() -> Iterator[None]:
    """The setting of a call on concrete data: float64, and BLAS on one thread until it returns.

    Idle BLAS threads spin for a while after each product, on the cores that the solvers need.
    """
    with _lock:
        _limits.append(_blas("scipy.linalg" in sys.modules).limit(limits=1))
    try:
        with float64():
            yield
    finally:
        # Last in, first out, whichever thread this is: the last to leave restores the original.
        with _lock:
            _limits.pop().restore_original_limits()


@contextmanager
def threads(allowed: bool) -> Iterator[None]:
    """Collectives must come in one order on every host, so they cannot run beside other tasks."""
    before, _task.alone = getattr(_task, "alone", False), not allowed
    try:
        yield
    finally:
        _task.alone = before


def workers() -> int:
    return 1 if getattr(_task, "alone", False) else WORKERS


def checkpoint() -> None:
    """Ends a task whose caller was interrupted, or whose sibling failed."""
    if getattr(_task, "abandoned", None) and _task.abandoned.is_set():
        raise CancelledError


def run(function: Callable[[Item], Result], items: Sequence[Item], work: float) -> list[Result]:
    """`[function(item) for item in items]`. `work` estimates its multiply-adds."""
    if (
        min(len(items), workers()) < 2
        or work < LEAST_WORK * len(items)
        or hasattr(_task, "abandoned")
    ):
        return [function(item) for item in items]
    abandoned, device = threading.Event(), jax.default_device.value

    def task(item: Item) -> Result:
        _task.abandoned = abandoned
        checkpoint()
        with float64(), jax.default_device(device):
            return function(item)

    with ThreadPoolExecutor(WORKERS) as pool:
        try:
            return list(pool.map(task, items))
        finally:
            abandoned.set()
