"""Gradient descent over a grid: plans the runs, drives them in short calls, and judges them."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import jax
import numpy as np

from jaxlin.arrays import Array, chunks, even_size
from jaxlin.engine import exact, least_squares
from jaxlin.engine.fold_data import MOST_BLOCK_ROWS, FoldData
from jaxlin.engine.lanes import BUDGET_BYTES, WORK_PER_CALL, Accuracy, Lanes, join, padded
from jaxlin.engine.recording import Recorder
from jaxlin.engine.sampling import Sampler
from jaxlin.engine.step_space import StepSpace
from jaxlin.losses import Squared
from jaxlin.penalty import Penalty
from jaxlin.solvers import shortcuts, training
from jaxlin.solvers.descent import Params, Rule, State
from jaxlin.status import Status

# A stable plain full-batch step never raises the objective. Other steps wander, so they have
# blown up only when they end this many times above where they could have started.
PLAIN_LIMIT, NOISY_LIMIT = 1.01, 100.0
# SGD takes this many rows in a tick, once the lanes are enough to repay the matrix products.
FUSED_ROWS, FEWEST_FUSED_LANES = 16, 16
MOST_CHEBYSHEV_DEGREE = 2048
# Row indices prepared for one compiled call.
MOST_BATCH_ROWS = 2**16
# A tick's fixed cost, and a memory-bound update's cost per coefficient, in multiply-adds.
TICK_OVERHEAD, UPDATE_COST = 2e5, 40


class Grid(NamedTuple):
    """Checked descent settings. The lists are axes, in the order in which lanes vary."""

    etas: np.ndarray | None  # None: a stable step for each lane
    rules: list[Rule]  # schedules x optimizers
    batch_sizes: list[int | None]
    seeds: list[int]
    epochs: int
    sampling: str
    patience: int | None
    init: Params | State | None
    record: str | None
    record_params: bool
    times: int  # the longest record

    def needs_gram(self, squared: bool, rows: int, features: int, points: int) -> bool:
        passes = points * self.epochs
        return self.etas is None or (squared and features < min(2 * rows, 4 * passes))


class _Minimum(NamedTuple):
    """What the exact solver knows of each lane, against which `tol` is checked."""

    lower_bound: Array
    null: Array
    separable: Array


class _Job(NamedTuple):
    """Lanes that run together. Every array has them on its last axis."""

    penalty: Penalty
    eta: Array
    minimum: _Minimum | None


class Descent:
    def __init__(
        self, data: FoldData, grid: Grid, accuracy: Accuracy | None, advance: Callable[[float], None]
    ) -> None:
        """`accuracy` is given only with a `tol`."""
        self.data, self.grid, self.accuracy, self.advance = data, grid, accuracy, advance
        self.space, self.family = StepSpace(data), data.problem.family
        self.by_moments = data.gram and isinstance(self.family, Squared)
        self.source = jax.device_put(self.space.moments if self.by_moments else self.space.rows)
        shape = data.folds, 1, *data.problem.coef_shape
        self.start = self.zeros = Params(np.zeros(shape), np.zeros(shape[:-1]))
        if grid.init is not None:
            given = grid.init.params if isinstance(grid.init, State) else grid.init
            self.start = self.space.to_steps(jax.tree.map(np.add, self.zeros, given))

    def solve(self, l1_ratios: list[float], alphas: np.ndarray) -> Lanes:
        """Lanes in the order of the grid."""
        grid, folds = self.grid, self.data.folds
        penalty = Penalty(*map(np.ravel, Penalty.elastic_net(alphas, np.array(l1_ratios)[:, None])))
        minimum = self._minimum(l1_ratios, alphas, penalty)
        etas = 1 if grid.etas is None else len(grid.etas)
        job = jax.tree.map(lambda part: part.repeat(etas, -1), _Job(penalty, None, minimum))
        runs = []
        for rule, batch_size, seed in product(grid.rules, grid.batch_sizes, grid.seeds):
            if grid.etas is None:
                eta = self.space.stable_eta(penalty.ridge, batch_size)
            else:
                eta = np.tile(grid.etas, (folds, len(penalty.l1)))
            runs.append(self._solve_job(rule, batch_size, seed, job._replace(eta=eta), etas))
        if len(runs) == 1:
            return runs[0]
        if len({jax.tree.structure(lanes.state) for lanes in runs}) > 1:
            runs = [lanes._replace(state=None) for lanes in runs]
        return jax.tree.map(
            lambda *leaves: np.stack(leaves, 2).reshape(folds, -1, *leaves[0].shape[2:]), *runs
        )

    def _spread(self, params: Params, lanes: int) -> Params:
        return Params(*(np.broadcast_to(p, (len(p), lanes, *p.shape[2:])) for p in params))

    def _read(self, penalty: Penalty, params: Params) -> training.Reading:
        params = self._spread(params, len(penalty.l1))
        return jax.device_get(training.read(self.family, self.source, penalty, params))

    def _minimum(self, l1_ratios: list[float], alphas: Array, penalty: Penalty) -> _Minimum | None:
        if self.accuracy is None:
            return None
        data = self.data
        if isinstance(self.family, Squared) and not data.gram:
            data = FoldData(data.problem, data.batch, gram=True)
        solver = exact.solver_for(data)
        tight = self.accuracy._replace(tol=self.accuracy.tol / 100)
        best = exact.solve(solver, l1_ratios, alphas, tight, lambda lanes: None)
        objective = self._read(penalty, self.space.to_steps(Params(*best[:2]))).objective
        null = np.broadcast_to(solver.null[:, None], objective.shape)
        return _Minimum(objective - best.gap * null, null, best.status == Status.SEPARABLE)

    def _tick_cost(self, sampler: Sampler | None) -> float:
        """For one lane on every fold."""
        problem = self.data.problem
        rows = sampler.width if sampler else problem.features if self.by_moments else problem.rows
        return self.data.folds * problem.outputs * (problem.features + 20) * (2 * rows + UPDATE_COST)

    def _solve_job(self, rule: Rule, batch_size: int | None, seed: int, job: _Job, etas: int) -> Lanes:
        data, grid, problem = self.data, self.grid, self.data.problem
        count = len(job.penalty.l1)
        smooth = rule.optimizer is None and not job.penalty.l1.any()
        stops = job.minimum is not None or grid.patience is not None
        fused = smooth and batch_size == 1 and grid.record != "step" and count >= FEWEST_FUSED_LANES
        plan = training.Plan(self.family, rule, stops, grid.record, grid.record_params, fused)
        sampler = None
        if batch_size is not None:
            sampler = Sampler(data, grid.sampling, seed, batch_size, FUSED_ROWS * fused)

        degree = shortcuts.chebyshev_degree(grid.epochs)
        leap_bytes = 8 * data.folds * degree * (problem.features + etas)
        leaps = smooth and self.by_moments and not (sampler or rule.schedule or stops or grid.record)
        leaps &= degree <= MOST_CHEBYSHEV_DEGREE and leap_bytes <= BUDGET_BYTES
        if leaps:
            size = etas * even_size(count // etas, BUDGET_BYTES // leap_bytes)
        else:
            width = max(problem.features, MOST_BLOCK_ROWS * (not self.by_moments), sampler.width if sampler else 0)
            by_memory = BUDGET_BYTES // (8 * data.folds * problem.outputs * width)
            size = even_size(count, min(by_memory, int(WORK_PER_CALL / self._tick_cost(sampler))))

        plain = sampler is None and rule.optimizer is None and (rule.proximal or smooth)
        parts = []
        for part in chunks(count, size):
            index = padded(np.arange(part.start, part.stop), size)
            chunk = jax.tree.map(lambda values, index=index: values[..., index], job)
            first = self._read(chunk.penalty, self.start)
            run = self._begin(rule, chunk, first)
            recorder = Recorder(grid.record, grid.times, first, grid.record_params, sampler)
            if leaps:
                run = self._leap(chunk, run, etas, degree)
            else:
                run = self._step(plan, sampler, chunk, run, recorder)
            lanes = self._judge(chunk, run, first, PLAIN_LIMIT if plain else NOISY_LIMIT)
            history = recorder.history(self.space, run, grid.patience is not None)
            parts.append(lanes._replace(history=history).take(np.s_[:, : part.stop - part.start]))
        return join(parts, axis=1)

    def _goal(self, job: _Job) -> Array:
        if job.minimum is None or self.accuracy is None:
            return np.full(job.eta.shape, -np.inf)
        return job.minimum.lower_bound + self.accuracy.tol * job.minimum.null

    def _begin(self, rule: Rule, job: _Job, first: training.Reading) -> training.Run:
        lanes, start = job.eta.shape, self._spread(self.start, job.eta.shape[1])
        zeros, given = np.zeros(lanes, int), self.grid.init
        if isinstance(given, State):
            carried = jax.tree.map(lambda part: np.broadcast_to(part, lanes + part.shape), given[1:])
            state = State(start, *carried)
        elif rule.optimizer is None:
            state = State(start, (), zeros)
        else:
            state = training.init(rule, start, job.eta)
        running = ~(first.objective <= self._goal(job))
        return training.Run(state, running, zeros, start, first.losses[2], zeros)

    def _leap(self, job: _Job, run: training.Run, etas: int, degree: int) -> training.Run:
        ridge, epochs = job.penalty.ridge[::etas], self.grid.epochs
        params = training.leap(
            self.family, self.source, self.space.hessian, self.space.top_eigenvalue(ridge),
            self._spread(self.start, len(ridge)), ridge, job.eta.reshape(len(job.eta), -1, etas),
            epochs, degree,
        )  # fmt: skip
        state = State(jax.device_get(params), (), run.state.step + epochs)
        self.advance(job.eta.size)
        return run._replace(state=state)

    def _step(
        self,
        plan: training.Plan,
        sampler: Sampler | None,
        job: _Job,
        run: training.Run,
        recorder: Recorder,
    ) -> training.Run:
        grid, lanes = self.grid, job.eta.shape[1]
        per_epoch = sampler.ticks_per_epoch if sampler else 1
        first_epoch = np.asarray(run.state.step)[:, 0] // (sampler.steps_per_epoch if sampler else 1)
        patience = grid.epochs + 1 if grid.patience is None else grid.patience
        numbers = training.Numbers(job.eta, job.penalty, self._goal(job), patience, first_epoch, per_epoch)
        numbers, rows = jax.device_put((numbers, self.space.rows if sampler else None))

        cost = TICK_OVERHEAD / (10 if job.eta.size == 1 else 1) + lanes * self._tick_cost(sampler)
        if plan.stops or plan.record:
            cost += lanes * self._tick_cost(None) / (1 if plan.record == "step" else per_epoch)
        room = min(WORK_PER_CALL / cost, recorder.most_ticks(per_epoch))
        if sampler:
            room = min(room, MOST_BATCH_ROWS / (self.data.folds * sampler.width))
        room = 1 << int(max(room, 1)).bit_length() - 1
        slots, total = recorder.slots(room, per_epoch), grid.epochs * per_epoch
        for part in chunks(total, room):
            ticks = part.stop - part.start
            # Drawn while the last call still runs.
            batches = sampler.batches(first_epoch, part.start, ticks, room) if sampler else None
            if np.asarray(run.running).any():
                run, records = training.advance(
                    plan, self.source, rows, numbers, batches, run, part.start, ticks, slots
                )
                recorder.add(records, part, per_epoch)
                self.advance(job.eta.size * ticks / total)
            else:
                self.advance(job.eta.size * (total - part.start) / total)
                break
        return jax.device_get(run)

    def _judge(self, job: _Job, run: training.Run, first: training.Reading, limit: float) -> Lanes:
        grid, last = self.grid, self._read(job.penalty, run.state.params)
        worst = first.objective
        if grid.init is not None:
            worst = np.maximum(worst, self._read(job.penalty, self.zeros).objective)
        status = np.where(run.running, Status.COMPLETED, Status.STOPPED_EARLY).astype(np.int32)
        gap = np.full(status.shape, np.nan)
        params = run.state.params if grid.patience is None else run.best
        if job.minimum is not None:
            kept = last if grid.patience is None else self._read(job.penalty, params)
            gap = np.maximum(kept.objective - job.minimum.lower_bound, 0) / job.minimum.null
            status[run.running] = Status.MAX_ITER
            reached = kept.objective <= self._goal(job)
            status[reached] = Status.CONVERGED
            status[job.minimum.separable & reached] = Status.SEPARABLE
        status[~(last.objective <= limit * worst)] = Status.DIVERGED
        watched = job.minimum is not None or grid.patience is not None
        epochs = run.epochs if watched else np.full(status.shape, grid.epochs)
        coef, intercept = self.space.to_input(params)
        held_out = np.full(status.shape, np.nan)
        if self.by_moments:
            on_columns = coef * self.data.problem.unit
            held_out = least_squares.held_out_loss(self.data, slice(None), on_columns, intercept)
        state = run.state._replace(params=self.space.to_input(run.state.params))
        return Lanes(coef, intercept, status, gap, epochs.astype(np.int32), held_out, None, state)
