"""Wide data with an L1 penalty: solve on the likeliest columns, then check all the others."""

from collections.abc import Callable

import jax
import numpy as np

from jaxlin import parallel
from jaxlin.arrays import EPS, Array, aligned_zeros, bucket
from jaxlin.engine.lanes import Accuracy, Lanes, padded
from jaxlin.engine.wide_fold import WideFold
from jaxlin.penalty import Penalty
from jaxlin.solvers import newton, pivoting

# The likeliest columns are a good guess only nearby, so no step down the path is longer.
LONGEST_STEP = 0.7
# Alphas to a working set, and the least share of its first alpha that the last may be.
BLOCK_ALPHAS, BLOCK_SPAN = 25, 0.25
# The sizes that are compiled, in non-zero coefficients. Past them, matrix-free steps are cheaper.
SLOTS, SPARE_SLOTS = (64, 224, 320, 640), 16
# A spare column costs one product a step, and no factorisation.
COLUMNS_PER_SLOT = 3
# Columns are checked at a lane's last point, not at its minimum, so lanes aim well below `tol`.
AIM, POLISHED = 1e-2, 1e-24


class Outgrown(Exception):
    """The model is too large for a working set, or a lane did not converge on one."""


def _with_short_steps(top: float, alpha: Array) -> tuple[Array, Array]:
    """`alpha` with more values in its long gaps, and where its own lie among them."""
    before = np.r_[top, alpha[:-1]]
    counts = np.ceil(np.log(alpha / before) / np.log(LONGEST_STEP)).clip(1, 40).astype(int)
    place = counts.cumsum() - 1
    steps = np.exp(np.interp(np.arange(place[-1] + 1), np.r_[-1, place], np.log(np.r_[top, alpha])))
    steps[place] = alpha
    return steps, place


class WorkingSets:
    """One fold on its way down a path. In a working set, the intercept is the last column."""

    def __init__(self, fold: WideFold, l1_ratio: float, accuracy: Accuracy) -> None:
        self.fold, self.accuracy, problem = fold, accuracy, fold.problem
        self.weights = Penalty.elastic_net(1.0, l1_ratio).times(fold.weights)
        self.free = fold.live & (self.weights.l1 == 0)
        self.reach = fold.gain / np.where(self.weights.l1 > 0, self.weights.l1, np.inf)
        self.near_zero = (abs(fold.centre) * fold.gain).max() < EPS**-0.25
        # The last lane that passed, on all the columns.
        self.coef = np.zeros((problem.outputs, problem.features + 1))
        self.coef[:, -1] = fold.level

    def _pull(self, z: Array, alpha: Array) -> Array:
        """Shape (lanes, features). Times `reach`, a gradient over what the L1 penalty can hold."""
        fold, X = self.fold, self.fold.problem.X
        residual = (fold.residual(z) / alpha[:, None, None]).reshape(-1, len(X))
        if fold.problem.fit_intercept:
            residual -= residual.sum(1, keepdims=True) * fold.share
        if X.dtype == float and self.near_zero:
            gradient = residual @ X
        else:
            gradient = np.hstack(
                [residual @ (X[:, part] - fold.centre[part]) for part in fold.slabs()]
            )
        gradient = np.abs(gradient, out=gradient).reshape(len(z), -1, len(self.reach))
        return gradient[:, 0] if gradient.shape[1] == 1 else gradient.max(1)

    def _table(self, index: Array) -> pivoting.Table:
        fold, problem, rows = self.fold, self.fold.problem, self.fold.problem.rows
        columns = aligned_zeros((len(index) + 1, bucket(rows)))
        columns[:-1, :rows], columns[-1] = fold.columns(index).T, 1
        l1 = np.where(fold.live[index], self.weights.l1[index], np.inf)
        l1 = np.tile(np.append(l1, 0 if problem.fit_intercept else np.inf), (problem.outputs, 1))
        if problem.family.shift_invariant:
            l1[-1, l1[-1] == 0] = np.inf
        ridge = np.tile(np.append(self.weights.ridge[index], 0), problem.outputs)
        rest = aligned_zeros((problem.outputs + 2, columns.shape[1]))
        rest[:-2, :rows], rest[-2, :rows], rest[-1, :rows] = (
            fold.y,
            fold.share,
            problem.offsets(slice(None)),
        )
        return pivoting.Table(columns, rest[:-2], rest[-2], rest[-1], Penalty(l1.ravel(), ridge))

    def _block(
        self, needed: Array, score: Array, alpha: Array, room: int
    ) -> tuple[Array, Lanes, Array]:
        """A working set, its lanes for the first few of `alpha`, and their scores on the rows."""
        fold, accuracy, problem = self.fold, self.accuracy, self.fold.problem
        wanted = max(
            room,
            np.count_nonzero(self.coef) + self.free.sum() * problem.outputs + SPARE_SLOTS,
            needed.sum() // 2,
            min(problem.rows, SLOTS[0] + 1) * (problem.rows > 2 * SLOTS[0]),
        )
        slots = next((size for size in SLOTS if size >= wanted), 0)
        if not slots:
            raise Outgrown
        size = min(slots * COLUMNS_PER_SLOT, problem.features) - 1
        index = np.sort(np.argpartition(np.where(needed, -np.inf, -score), size)[: size + 1])
        table, start = self._table(index), self.coef[:, np.append(index, -1)]
        if problem.family.shift_invariant:
            start -= start[-1] * np.append(self.free[index], True)
        count = int((alpha[:BLOCK_ALPHAS] >= BLOCK_SPAN * alpha[0]).sum())
        aim = min(AIM * accuracy.tol / newton.SAFETY, POLISHED if accuracy.polish else 1)
        found = pivoting.solve(
            problem.family, table, start.ravel(), padded(alpha, BLOCK_ALPHAS), count,
            fold.null * np.array([aim, EPS]), min(accuracy.max_iter, 2 * slots), slots,
        )  # fmt: skip
        member, values, decrement, n_iter = jax.device_get(found)
        gap = newton.SAFETY * abs(decrement) / fold.null
        count = int(np.append(gap <= accuracy.tol, False).argmin())
        if not count:
            if n_iter[0] + 1 >= min(accuracy.max_iter, 2 * slots) or gap[0] < np.inf:
                raise Outgrown
            return self._block(needed, score, alpha, slots + 1)
        places = (member[:count] + start.size * np.arange(count)[:, None]).ravel()
        coef = np.bincount(places, values[:count].ravel(), count * start.size).reshape(
            count, *start.shape
        )
        z = (coef.reshape(-1, start.shape[1]) @ table.columns).reshape(count, len(start), -1)
        return (
            index,
            Lanes(coef, None, None, gap[:count], n_iter[:count], None),
            z[..., : problem.rows],
        )

    def _begin(self, start: Lanes | None, alpha: float) -> tuple[float, Array]:
        """The alpha at which the path begins, and the columns' scores there."""
        fold = self.fold
        if start is not None:
            coef = np.atleast_2d(start.coef) * fold.problem.unit
            self.coef = np.column_stack([coef * fold.scale, start.intercept + coef @ fold.centre])
        used = np.flatnonzero(self.coef[:, :-1].any(0))
        z = self.coef[:, used] @ fold.columns(used).T + self.coef[:, -1:]
        score = self._pull(z[None], np.ones(1))[0] * self.reach
        return max(score.max() * (start is None), alpha), score

    def walk(
        self, alpha: Array, into: Lanes, advance: Callable[[float], None], start: Lanes | None
    ) -> None:
        """Fills `into` (alphas,), whose coefficients are zero. A `start` solves the first alpha."""
        top, score = self._begin(start, alpha[0])
        steps, place = _with_short_steps(top, alpha)
        done, failed = 0, np.zeros(len(score), bool)
        while done < len(steps):
            parallel.checkpoint()
            needed = self.free | failed | self.coef[:, :-1].any(0)
            index, found, z = self._block(needed, score, steps[done:], 0)
            pull = self._pull(z, steps[done:][: len(z)])
            score = pull.max(0) * self.reach
            outside = np.setdiff1d(np.flatnonzero(score > 1 + 1e-9), index, assume_unique=True)
            breaks = pull[:, outside] * self.reach[outside] > 1 + 1e-9
            passed = int(np.append(breaks.any(1), True).argmax())
            score = pull[max(passed - 1, 0) :].max(0) * self.reach
            if passed:
                self.coef[:], failed[:] = 0, False
                self.coef[:, np.append(index, -1)] = found.coef[passed - 1]
            else:
                # What a failure needed is kept, so the sets cannot go round in circles.
                worst = outside[breaks[0]][np.argsort(-score[outside[breaks[0]]])]
                failed[index[found.coef[0, :, :-1].any(0)]] = failed[worst[: len(index) // 8]] = (
                    True
                )
            lanes = np.flatnonzero((done <= place) & (place < done + passed))
            if len(lanes):
                span, kept = into.take(slice(lanes[0], lanes[-1] + 1)), place[lanes] - done
                coef = found.coef[kept]
                if self.fold.problem.family.shift_invariant:
                    coef -= coef.mean(1, keepdims=True) * np.append(self.free[index], False)
                used = np.flatnonzero(coef[..., :-1].any((0, 1)))
                self.fold.store(span, index[used], coef[..., used], coef[..., -1], z[kept])
                span.gap[:], span.n_iter[:] = found.gap[kept], found.n_iter[kept]
                advance(len(lanes))
            done += passed
