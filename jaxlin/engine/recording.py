"""Collects a descent's readings, call by call, into a history."""

import jax
import numpy as np

from jaxlin.arrays import Array
from jaxlin.engine.step_space import StepSpace
from jaxlin.history import History
from jaxlin.solvers.training import Plan, Reading, Run

# One compiled call fills a buffer of at most this many bytes, or this many readings.
BUFFER_BYTES, MOST_SLOTS = 2**22, 1024


class Recorder:
    def __init__(self, plan: Plan, times: int, first: Reading, steps_per_epoch: int) -> None:
        self.steps_per_epoch = steps_per_epoch
        self.stride = 1 if plan.record == "step" else steps_per_epoch
        first = first if plan.record_params else first._replace(params=None)
        size = sum(part.nbytes for part in jax.tree.leaves(first))
        self.slots = max(min(BUFFER_BYTES // size, MOST_SLOTS), 3) if plan.record else 0
        # A call may start and end within an epoch, and those readings take a slot each.
        self.most_steps = (self.slots - 2) * self.stride if plan.record else np.inf

        def allocate(start: Array) -> Array:
            kept = np.full((len(start), times, *start.shape[1:]), np.nan)
            kept[:, 0] = start
            return kept

        self.kept = jax.tree.map(allocate, first) if plan.record else None

    def add(self, records: Reading | None, steps: slice) -> None:
        start, stop = steps.start // self.stride + 1, steps.stop // self.stride + 1
        for kept, new in zip(jax.tree.leaves(self.kept), jax.tree.leaves(records), strict=True):
            kept[:, start:stop] = np.asarray(new)[: stop - start].swapaxes(0, 1)

    def history(self, space: StepSpace, run: Run, patient: bool) -> History | None:
        best_epoch = run.best_epoch if patient else None
        if self.kept is None:
            return History(best_epoch=best_epoch) if patient else None
        losses, objective, params = self.kept
        last = np.where(run.running, np.inf, run.epochs * self.steps_per_epoch // self.stride)
        for part in jax.tree.leaves(self.kept):
            part[np.arange(objective.shape[1]) > last[:, None]] = np.nan
        validation = losses[..., 1 if space.sets[1].any() else 2]
        coef, intercept = (None, None) if params is None else space.to_input(params)
        return History(coef, intercept, objective, losses[..., 0], validation, best_epoch)
