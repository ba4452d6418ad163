"""One run of gradient descent: some lanes of one fold, driven in short calls and then judged."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.arrays import Array, each_chunk, namespace
from jaxlin.engine import least_squares
from jaxlin.engine.lanes import WORK_PER_CALL, Lanes
from jaxlin.engine.recording import Recorder
from jaxlin.engine.sampling import Sampler
from jaxlin.engine.step_space import StepSpace
from jaxlin.losses import Squared
from jaxlin.penalty import Penalty
from jaxlin.problem import Problem
from jaxlin.solvers import chebyshev, sgd, training
from jaxlin.solvers.descent import Params, Rule, State
from jaxlin.solvers.sources import MomentSource, RowSource
from jaxlin.status import Status

# A stable plain full-batch step never raises the objective. Other steps wander, so they have
# blown up only when they end this many times above where they could have started.
PLAIN_LIMIT, NOISY_LIMIT = 1.01, 100.0
# The rows gathered for one compiled call hold at most this many values, and are at most this many.
MOST_BATCH_VALUES, MOST_BATCH_ROWS = 2**19, 2**14
FEWEST_FUSED_LANES = 16
# A step's fixed cost, and a memory-bound update's cost per coefficient, in multiply-adds.
STEP_OVERHEAD, UPDATE_COST = 5e4, 20

row_losses = jax.jit(RowSource.losses, static_argnums=1)


class Grid(NamedTuple):
    """Checked descent settings. The first four are axes, in the order in which lanes vary."""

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

    def needs_gram(self, problem: Problem, points: int) -> bool:
        pays = problem.features < min(2 * problem.rows, 4 * points * self.epochs)
        by_moments = problem.family == Squared() and (pays or not problem.is_plain)
        return problem.is_narrow and (self.etas is None or by_moments)


class Goal(NamedTuple):
    """What the exact solver knows of each lane's minimum, against which `tol` is checked."""

    lower_bound: Array
    null: Array
    separable: Array
    objective: Array  # at or below this, the lane has converged


class Job(NamedTuple):
    """Lanes that run together: every array has shape (lanes,)."""

    penalty: Penalty
    eta: Array
    goal: Goal | None


def step_cost(problem: Problem, rows: int) -> float:
    """The multiply-adds of one lane's step on that many rows."""
    return problem.outputs * (problem.features + 20) * (2 * rows + UPDATE_COST)


def ceiling(worst: Array, rule: Rule, sampled: bool, penalty: Penalty) -> Array:
    """The objective above which lanes that could have started at `worst` have blown up."""
    plain = (not sampled and rule.optimizer is None) & (rule.proximal | ~penalty.l1.any())
    return worst + (namespace(worst).where(plain, PLAIN_LIMIT, NOISY_LIMIT) - 1) * abs(worst)


def verdict(
    running: Array, stable: Array, goal: Goal | None, objective: Array
) -> tuple[Array, ...]:
    """Each lane's status and gap. Only a `goal` needs the `objective`."""
    xp = namespace(running, stable)
    status = xp.where(running, Status.MAX_ITER if goal else Status.COMPLETED, Status.STOPPED_EARLY)
    gap = xp.full(len(status), np.nan)
    if goal is not None:
        gap = xp.maximum(objective - goal.lower_bound, 0) / goal.null
        reached = xp.where(goal.separable, Status.SEPARABLE, Status.CONVERGED)
        status = xp.where(objective <= goal.objective, reached, status)
    return xp.where(stable, status, Status.DIVERGED).astype(np.int32), gap


def spread(params: Params, lanes: int) -> Params:
    return Params(*(np.broadcast_to(part, (lanes, *part.shape[1:])) for part in params))


class FoldDescent:
    def __init__(self, space: StepSpace, grid: Grid, advance: Callable[[float], None]) -> None:
        self.space, self.grid, self.advance, problem = space, grid, advance, space.problem
        self.by_moments = space.data.gram and problem.family == Squared()
        self.source: Any = space.moments if self.by_moments else space.rows
        self.pass_rows = problem.features if self.by_moments else problem.rows
        shape = 1, *problem.coef_shape
        self.start = self.zeros = Params(np.zeros(shape), np.zeros(shape[:-1]))
        if grid.init is not None:
            given = grid.init.params if isinstance(grid.init, State) else grid.init
            self.start = space.to_steps(Params(*(part[None] for part in given)))
        if space.weights is not None:
            self.start = self.start._replace(coef=space.weights.clip(self.start.coef))

    def read(self, penalty: Penalty, params: Params) -> training.Reading:
        """`params` has a lane for each penalty, or one for all."""
        lanes, problem = len(penalty.l1), self.space.problem
        measure = MomentSource.losses if self.by_moments else row_losses
        losses = np.broadcast_to(measure(self.source, problem.family, params), (lanes, 3))
        params = spread(params, lanes)
        return training.reading(losses, penalty, self.space.weights, params)

    def solve(
        self, rule: Rule, batch_size: int | None, seed: int, job: Job, leap_etas: int
    ) -> Lanes:
        """`leap_etas` is the number of etas per penalty if all epochs may go at once, else zero."""
        grid, space = self.grid, self.space
        stops = job.goal is not None or grid.patience is not None
        problem = space.problem
        usual = space.weights is None and problem.offset is None and problem.y.ndim == 1
        smooth = usual and rule.optimizer is None and not job.penalty.l1.any()
        fused = (
            smooth
            and batch_size == 1
            and grid.record != "step"
            and len(job.eta) >= FEWEST_FUSED_LANES
        )
        plan = training.Plan(
            space.problem.family, rule, stops, grid.record, grid.record_params, fused
        )
        sampler = (
            Sampler(space.data, space.fold, grid.sampling, seed, batch_size) if batch_size else None
        )
        first = self.read(job.penalty, self.start)
        run = self._begin(rule, job, first)
        recorder = Recorder(plan, grid.times, first, sampler.steps_per_epoch if sampler else 1)
        run = (
            self._leap(job, run, leap_etas)
            if leap_etas
            else self._step(plan, sampler, job, run, recorder)
        )
        lanes = self._judge(job, run, first, rule, sampler is not None)
        return lanes._replace(history=recorder.history(space, run, grid.patience is not None))

    def _begin(self, rule: Rule, job: Job, first: training.Reading) -> training.Run:
        lanes, given = len(job.eta), self.grid.init
        start, zeros = spread(self.start, lanes), np.zeros(lanes, int)
        if isinstance(given, State):
            state = State(
                start, *jax.tree.map(lambda part: np.repeat(part[None], lanes, 0), given[1:])
            )
        else:
            state = (
                training.init(rule, start, job.eta) if rule.optimizer else State(start, (), zeros)
            )
        running = zeros == 0 if job.goal is None else ~(first.objective <= job.goal.objective)
        return training.Run(state, running, zeros, start, first.losses[:, 2], zeros)

    def _leap(self, job: Job, run: training.Run, etas: int) -> training.Run:
        ridge, epochs, space = job.penalty.ridge[::etas], self.grid.epochs, self.space
        steps = job.eta.reshape(-1, etas), epochs, chebyshev.degree_for(epochs)
        params = chebyshev.leap(
            self.source,
            space.hessian,
            self.start,
            ridge,
            space.top_eigenvalue(ridge, 0.5 / (epochs + 1)),
            *steps,
        )
        self.advance(len(job.eta))
        return run._replace(
            state=State(Params(*map(np.asarray, params)), (), run.state.step + epochs)
        )

    def _step(
        self,
        plan: training.Plan,
        sampler: Sampler | None,
        job: Job,
        run: training.Run,
        recorder: Recorder,
    ) -> training.Run:
        grid, lanes, problem = self.grid, len(job.eta), self.space.problem
        per_epoch = recorder.steps_per_epoch
        first_epoch = int(np.asarray(run.state.step)[0]) // per_epoch
        goal = np.full(lanes, -np.inf) if job.goal is None else job.goal.objective
        patience = grid.patience or grid.epochs + 1
        numbers = training.Numbers(
            job.eta, job.penalty, goal, patience, first_epoch, per_epoch, self.space.weights
        )
        rows = self.space.rows if sampler else None

        cost = STEP_OVERHEAD + lanes * step_cost(
            problem, sampler.width if sampler else self.pass_rows
        )
        if plan.stops or plan.record:
            cost += lanes * step_cost(problem, self.pass_rows) / recorder.stride
        most_rows = min(MOST_BATCH_VALUES // problem.features, MOST_BATCH_ROWS)
        room = max(most_rows // sampler.width, 1) if sampler else np.inf
        total = grid.epochs * per_epoch
        for part in each_chunk(total, int(min(WORK_PER_CALL / cost, recorder.most_steps, room))):
            count = part.stop - part.start
            # Drawn while the last call still runs.
            batches = sampler and sampler.batches(
                first_epoch * per_epoch + part.start, count, int(room) + sgd.ROWS * plan.fused
            )
            if not np.asarray(run.running).any():
                self.advance(lanes * (total - part.start) / total)
                break
            run, records = training.advance(
                plan, self.source, rows, numbers, batches, run, part.start, count, recorder.slots
            )
            recorder.add(records, part)
            self.advance(lanes * count / total)
        return jax.tree.map(np.asarray, run)

    def _is_below(self, job: Job, params: Params, first: training.Reading, ceiling: Array) -> Array:
        """Whether each lane's objective is at most `ceiling`."""
        if self.space.problem.family.classifies:
            # A log loss rises no faster than its scores move, which often spares a pass.
            coef, intercept = (abs(new - old) for new, old in zip(params, self.start, strict=True))
            moved = (coef @ self.space.column_sizes + intercept).reshape(len(coef), -1).sum(1)
            below = (
                training.reading(
                    first.losses + moved[:, None], job.penalty, self.space.weights, params
                ).objective
                <= ceiling
            )
            if below.all():
                return below
        return self.read(job.penalty, params).objective <= ceiling

    def _judge(
        self, job: Job, run: training.Run, first: training.Reading, rule: Rule, sampled: bool
    ) -> Lanes:
        grid, space, held_out = self.grid, self.space, np.full((len(job.eta), 2), np.nan)
        params, worst = run.best if grid.patience else run.state.params, first.objective
        if grid.init is not None:
            worst = np.maximum(worst, self.read(job.penalty, self.zeros).objective)
        limit = ceiling(worst, rule, sampled, job.penalty)
        stable = self._is_below(job, run.state.params, first, limit)
        objective = job.goal and self.read(job.penalty, params).objective
        status, gap = verdict(run.running, stable, job.goal, objective)

        coef, intercept = space.to_input(params)
        if self.by_moments:
            on_columns = coef[None] * space.problem.unit
            held_out = least_squares.known_loss(
                space.data, [space.fold], on_columns, intercept[None]
            )[0]
        epochs = np.where(run.running, grid.epochs, run.epochs).astype(np.int32)
        state = run.state._replace(params=space.to_input(run.state.params))
        return Lanes(coef, intercept, status, gap, epochs, held_out, None, state)
