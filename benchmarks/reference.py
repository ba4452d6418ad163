"""A slow, plain NumPy solver that shares nothing with jaxlin. It checks the tests too."""

from functools import cached_property, partial

import numpy as np


def _feature_sign(root, target, l1, coef):
    """Minimise |root @ coef - target|^2 / 2 + l1 @ |coef|, changing one coordinate at a time."""
    coef, signs = coef.copy(), np.sign(coef)
    for _ in range(50 * len(coef)):
        free = np.flatnonzero((signs != 0) | (l1 == 0))
        step = np.zeros_like(coef)
        if len(free):
            left, singular, right = np.linalg.svd(root[:, free], full_matrices=False)
            pull = right @ (l1 * signs)[free]
            fit = np.where(singular > 1e-13 * singular[0], left.T @ (target - root @ coef), 0)
            singular = np.maximum(singular, 1e-13 * singular[0] + 1e-150)
            step[free] = (fit / singular - pull / singular**2) @ right
        crossing = (l1 > 0) & ((coef + step) * signs < 0)
        if crossing.any():
            reach = np.where(crossing, -coef / np.where(crossing, step, 1), np.inf)
            if reach.min() == 0 and np.count_nonzero(signs) > np.count_nonzero(coef):
                break
            coef += reach.min() * step
            coef[reach.argmin()] = 0
            signs = np.sign(coef)
            continue
        coef += step
        gradient = root.T @ (root @ coef - target)
        violation = np.where((coef == 0) & (l1 > 0), abs(gradient) - l1 * (1 + 1e-10), 0)
        if violation.max() <= 1e-15:
            break
        signs = np.sign(coef)
        signs[violation.argmax()] = -np.sign(gradient[violation.argmax()])
    return coef


class Reference:
    """One training set. Classes are coded from 0."""

    def __init__(self, X, y, loss="squared", weight=None, standardize=False, fit_intercept=True):
        X, self.loss = np.asarray(X, float), loss
        self.share = np.full(len(X), 1 / len(X)) if weight is None else weight / weight.sum()
        self.centre = self.share @ X * fit_intercept
        constant = np.ptp(X[self.share > 0], axis=0) == 0
        deviation = np.sqrt(self.share @ (X - self.share @ X) ** 2)
        centred = (X - self.centre) * ~(constant & fit_intercept)
        self.scale = np.sqrt(self.share @ centred**2)
        self.scale[self.scale == 0] = 1
        self.design = np.column_stack([centred / self.scale, np.full(len(X), float(fit_intercept))])
        self.cost = np.r_[np.where(constant | (not standardize), 1, deviation) / self.scale, 0]
        self.y = np.eye(int(max(y)) + 1)[y] if loss == "softmax" else np.asarray(y, float)[:, None]
        mean = self.share @ self.y
        if loss == "squared":
            self.null = self.share @ (self.y[:, 0] - mean * fit_intercept) ** 2 / 2
        elif loss == "poisson":
            y = self.y[:, 0]
            self.null = self.share @ (y * np.log(np.maximum(y, 1e-300) / mean))
        else:
            shares = mean if loss == "softmax" else np.r_[mean, 1 - mean]
            entropy = -shares @ np.log(shares + 1e-300)
            self.null = entropy if fit_intercept else np.log(len(shares))

    @cached_property
    def factor(self):
        both = np.column_stack([self.design, self.y]) * np.sqrt(self.share)[:, None]
        return np.linalg.qr(np.vstack([both, np.zeros((both.shape[1],) * 2)]), mode="r")

    def _logits(self, theta):
        z = self.design @ theta.T
        return np.column_stack([z, 0 * z]) if self.loss == "logistic" else z

    def _value(self, theta, l1, ridge):
        if self.loss == "squared":
            loss = ((self.factor @ np.r_[theta[0], -1]) ** 2).sum() / 2
        elif self.loss == "poisson":
            z = self.design @ theta[0]
            loss = self.share @ (np.exp(z) - self.y[:, 0] * z)
        else:
            z = self._logits(theta)
            own = (self.y * z[:, : self.y.shape[1]]).sum(1)
            loss = self.share @ (np.logaddexp.reduce(z, axis=1) - own)
        return loss + (l1 * abs(theta) + ridge * theta**2 / 2).sum()

    def _model(self, theta):
        """A root and target whose least-squares problem is the loss's local quadratic."""
        if self.loss == "squared":
            return self.factor[:, :-1], self.factor[:, -1]
        z, outputs = self._logits(theta), range(len(theta))
        mean = np.exp(z - np.logaddexp.reduce(z, axis=1)[:, None])
        counts = self.loss == "poisson"
        mean = np.exp(z) if counts else mean
        gradient = ((mean[:, : len(theta)] - self.y).T * self.share @ self.design).ravel()

        def block(a, b):
            weight = self.share * mean[:, a] * (1 if counts else (a == b) - mean[:, b])
            return self.design.T * weight @ self.design

        values, vectors = np.linalg.eigh(
            np.block([[block(a, b) for b in outputs] for a in outputs])
        )
        spread = np.sqrt(np.maximum(values, 1e-14 * values[-1] + 1e-100))
        root = spread[:, None] * vectors.T
        return root, root @ theta.ravel() - vectors.T @ gradient / spread

    def _improve(self, theta, l1, ridge):
        for _ in range(1 if self.loss == "squared" else 100):
            before = self._value(theta, l1, ridge)
            root, target = self._model(theta)
            root = np.vstack([root, np.diag(np.sqrt(np.tile(ridge, len(theta))))])
            norms = np.maximum(np.linalg.norm(root, axis=0), 1e-8)
            target, weights = np.r_[target, np.zeros(theta.size)], np.tile(l1, len(theta)) / norms
            best = _feature_sign(root / norms, target, weights, theta.ravel() * norms) / norms
            for length in 0.5 ** np.arange(40):
                trial = theta + length * (best.reshape(theta.shape) - theta)
                if self._value(trial, l1, ridge) <= before:
                    theta = trial
                    break
            if before - self._value(theta, l1, ridge) < 1e-11 * self.null:
                break
        return theta

    def pull(self, coef, intercept):
        """Each column's largest gradient, over its L1 cost."""
        coef = np.atleast_2d(coef)
        z = self._logits(np.column_stack([coef * self.scale, intercept + coef @ self.centre]))
        if self.loss != "squared":
            z = np.exp(z - (self.loss != "poisson") * np.logaddexp.reduce(z, axis=1)[:, None])
        gradient = (z[:, : len(coef)] - self.y).T * self.share @ self.design
        return abs(gradient).max(0)[:-1] / self.cost[:-1]

    def excess(self, coef, intercept, alpha=0.0, l1_ratio=0.0):
        """How far the objective can still fall, relative to the model with no features."""
        coef = np.atleast_2d(coef)
        theta = np.column_stack([coef * self.scale, intercept + coef @ self.centre])
        penalty = alpha * l1_ratio * self.cost, alpha * (1 - l1_ratio) * self.cost**2
        fall = self._value(theta, *penalty) - self._value(self._improve(theta, *penalty), *penalty)
        return fall / self.null


def worst_excess(result, X, y, ids, loss="squared", l1_ratio=0.0, weight=None, every=1, **options):
    """The largest excess among the fold models and the path of a sweep over `alpha`."""
    worst = 0.0
    for fold in range(ids.max() + 2):
        rows = ids != fold
        on = partial(
            Reference,
            y=y[rows],
            loss=loss,
            weight=None if weight is None else weight[rows],
            **options,
        )
        whole, models = on(X[rows]), result.models if rows.all() else result.fold_models[:, fold]
        for index in range(fold % every, len(models), every):
            coef, intercept, alpha = (
                models.coef[index],
                models.intercept[index],
                result.axes["alpha"][index],
            )
            reference = whole
            if l1_ratio and X.shape[1] > 2 * len(X):
                # A column that pulls less than nine tenths of its penalty is far from mattering.
                pull = whole.pull(coef, intercept)
                near = (pull >= min(0.9 * alpha * l1_ratio, pull.max())) | np.atleast_2d(coef).any(
                    0
                )
                reference, coef = on(X[rows][:, near]), coef[..., near]
            worst = np.maximum(worst, reference.excess(coef, intercept, alpha, l1_ratio))
    return float(worst)
