"""Collects a descent's readings, call by call, into a history."""

import jax
import numpy as np

from jaxlin.arrays import Array
from jaxlin.engine.sampling import Sampler
from jaxlin.engine.step_space import StepSpace
from jaxlin.history import History
from jaxlin.solvers.training import Reading, Run

# One compiled call fills a buffer of at most this many bytes, or this many readings.
BUFFER_BYTES, MOST_SLOTS = 2**22, 1024


def _by_lane(reading: Reading, leading: int) -> Reading:
    """With the sets of rows last, so that every array starts with folds and lanes."""
    return reading._replace(losses=np.moveaxis(reading.losses, leading, -1))


class Recorder:
    def __init__(
        self, unit: str | None, times: int, first: Reading, params: bool, sampler: Sampler | None
    ) -> None:
        """`unit` is "epoch", "step", or None to record nothing."""
        self.unit = unit
        folds = len(first.objective)
        self.per_epoch = sampler.steps_per_epoch if sampler and unit == "step" else np.ones(folds, int)
        first = _by_lane(first if params else first._replace(params=None), 0)
        self.capacity = min(BUFFER_BYTES // sum(part.nbytes for part in jax.tree.leaves(first)), MOST_SLOTS)

        def allocate(start: Array) -> Array:
            kept = np.full((*start.shape[:2], times, *start.shape[2:]), np.nan)
            kept[:, :, 0] = start
            return kept

        self.kept = jax.tree.map(allocate, first) if unit else None

    def most_ticks(self, ticks_per_epoch: int) -> float:
        return {"step": self.capacity, "epoch": self.capacity * ticks_per_epoch, None: np.inf}[self.unit]

    def slots(self, ticks: int, ticks_per_epoch: int) -> int:
        return {"step": ticks, "epoch": ticks // ticks_per_epoch + 2, None: 0}[self.unit]

    def add(self, records: Reading | None, ticks: slice, ticks_per_epoch: int) -> None:
        if records is None:
            return
        epoch, within = np.divmod(np.arange(ticks.start, ticks.stop), ticks_per_epoch)
        if self.unit == "epoch":
            epoch = epoch[within == ticks_per_epoch - 1]
            within = np.zeros_like(epoch)
        new = jax.tree.leaves(_by_lane(jax.device_get(records), 1))
        for fold, per_epoch in enumerate(self.per_epoch):
            slots = np.flatnonzero(within < per_epoch)
            times = 1 + epoch[slots] * per_epoch + within[slots]
            for kept, values in zip(jax.tree.leaves(self.kept), new, strict=True):
                kept[fold][:, times] = values[slots, fold].swapaxes(0, 1)

    def history(self, space: StepSpace, run: Run, patient: bool) -> History | None:
        best_epoch = run.best_epoch if patient else None
        if self.kept is None:
            return History(best_epoch=best_epoch) if patient else None
        losses, objective, params = self.kept
        last = np.where(run.running, np.inf, run.epochs * self.per_epoch[:, None])
        stopped = np.arange(objective.shape[2]) > last[..., None]
        for part in jax.tree.leaves(self.kept):
            part[stopped] = np.nan
        held_out = space.data.batch.test.any(1)[:, None, None]
        validation = np.where(held_out, losses[..., 1], losses[..., 2])
        coef, intercept = (None, None) if params is None else space.to_input(params)
        return History(coef, intercept, objective, losses[..., 0].copy(), validation, best_epoch)
