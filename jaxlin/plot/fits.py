"""Figures of fitted curves, and of descents on their way there."""

from typing import Any

import numpy as np

from jaxlin.arrays import Array, chunks
from jaxlin.inputs import batch, tables
from jaxlin.model import Model
from jaxlin.penalty import Penalty
from jaxlin.plot import canvas
from jaxlin.status import Status
from jaxlin.verbs import fit

GRID = 71
# A diverged path sets the view by its first steps alone.
DIVERGED_STEPS = 3


def fitted_curve(models: Any, X: Any, y: Any, *, ax: Any = None) -> Any:
    """The predictions of models of one feature, over the data."""
    models = canvas.labelled(models)
    data = canvas.Data.of(next(iter(models.values())), X, y, 1, "fitted_curve")
    ax = canvas.axes(ax, data.names[0], data.target)
    ax.scatter(data.X, data.y, s=12, color=canvas.GREY, linewidths=0)
    grid = np.linspace(data.X.min(), data.X.max(), 500)[:, None]
    for index, (label, model) in enumerate(models.items()):
        ax.plot(grid, model.predict(data.like_given(grid)), label=label, **canvas.line(index))
    # A wild polynomial must not flatten the data.
    if data.y.dtype.kind in "iuf":
        ax.set_ylim(canvas.padded_range(data.y, 0.2))
    return canvas.legend(ax)


def _recorded(model: Any, name: str) -> Array:
    values = getattr(getattr(model, "history", None), name, None)
    if values is None:
        raise ValueError('This model has no history. Fit it with GradientDescent(record="epoch").')
    return np.asarray(values, float)


def loss_curve(models: Any, *, ax: Any = None) -> Any:
    """Training and validation loss against the epoch, with the best epoch marked."""
    models, ax = canvas.labelled(models), canvas.axes(ax, "epoch", "mean loss")
    for index, (label, model) in enumerate(models.items()):
        train, held_out = _recorded(model, "train_loss"), _recorded(model, "validation_loss")
        diverged = model.status == Status.DIVERGED
        steps = len(train) - 1 if diverged else np.count_nonzero(~np.isnan(train)) - 1
        stride = max(steps // max(int(model.n_iter), 1), 1)
        epoch = np.arange(len(train)) / stride
        if diverged:
            train, held_out = (np.where(v < 1e3 * train[0], v, np.nan) for v in (train, held_out))
        prefix, colour = "" if label is None else f"{label}, ", canvas.colour(index)
        if np.isnan(held_out).all():
            ax.plot(epoch, train, label=label or "training", **canvas.line(index))
            continue
        ax.plot(epoch, train, "--", color=colour, label=prefix + "training")
        colour = canvas.colour(1) if len(models) == 1 else colour
        ax.plot(epoch, held_out, color=colour, label=prefix + "validation")
        best = int(np.nanargmin(held_out[::stride]))
        canvas.star(ax, best, held_out[best * stride], f"{prefix}best epoch: {best}", colour)
    shown = np.concatenate([drawn.get_ydata() for drawn in ax.lines])
    if 0 < 20 * np.nanmin(shown) < np.nanmax(shown):
        ax.set_yscale("log")
    return canvas.legend(ax)


class _Plane:
    """Two parameters: both coefficients, or the intercept and the only one."""

    def __init__(self, minimum: Model, X: Any, y: Any) -> None:
        if minimum.coef.shape not in ((1,), (2,)):
            raise ValueError(
                f"Contours need one or two coefficients, not shape {minimum.coef.shape}."
            )
        self.minimum, self.slopes = minimum, len(minimum.coef)
        self.given = batch.checked(minimum, X, y, minimum.schema.loss, 0, 0, None)
        names = minimum.feature_names or ["x0", "x1"][: self.slopes]
        self.names = ["intercept", *(f"coef of {name}" for name in names)][-2:]

    def points(self, coef: Array, intercept: Array) -> Array:
        return np.concatenate([np.asarray(intercept)[..., None], coef], axis=-1)[..., -2:]

    def path(self, model: Model) -> Array:
        return self.points(_recorded(model, "coef"), _recorded(model, "intercept"))

    def loss(self, points: Array) -> Array:
        """With two coefficients, the intercept is held at the minimum's."""
        given, coef = self.given, points[:, -self.slopes :]
        level = points[:, 0] if self.slopes == 1 else np.full(len(coef), self.minimum.intercept)
        return np.concatenate(
            [
                given.family.value(given.y, (coef[part] @ given.X.T + level[part, None])[:, None])
                @ given.share
                for part in chunks(len(points), 2**18 // len(given.X))
            ]
        )

    def draw(self, ax: Any, models: dict, penalty: Penalty, shown: list[Array]) -> Array:
        """Contours around `shown` points and the models' paths, then those. Returns the grid."""
        paths = {label: self.path(model) for label, model in models.items()}
        best = self.points(self.minimum.coef, self.minimum.intercept)
        for path, model in zip(paths.values(), models.values(), strict=True):
            shown = [*shown, path[:DIVERGED_STEPS] if model.status == Status.DIVERGED else path]
        view = np.vstack([*shown, best])
        limits = [canvas.padded_range(side, 0.2) for side in view[np.isfinite(view).all(1)].T]
        grid = np.stack(np.meshgrid(*(np.linspace(*ends, GRID) for ends in limits)), axis=-1)
        flat = grid.reshape(-1, 2)
        height = (self.loss(flat) + penalty.value(flat[:, -self.slopes :])).reshape(GRID, GRID)
        levels = height.min() + np.ptp(height) * np.linspace(0.03, 1, 14) ** 2
        ax.contour(*grid.transpose(2, 0, 1), height, levels, colors=canvas.GREY, linewidths=0.6)
        for index, (label, path) in enumerate(paths.items()):
            near = (abs(path - best) < 1e3 * np.ptp(limits)).all(1)
            ax.plot(*path[near].T, marker=".", ms=3, lw=1, label=label, **canvas.line(index))
        canvas.star(ax, best[0], best[1], "minimum")
        ax.set(xlim=limits[0], ylim=limits[1])
        return grid


def _in_order(models: dict, X: Any) -> Any:
    names = next((model.feature_names for model in models.values()), None)
    return X[list(names)] if names and hasattr(X, "columns") else X


def descent_paths(
    models: Any,
    X: Any,
    y: Any,
    *,
    alpha: float = 0.0,
    l1_ratio: float = 0.0,
    fit_intercept: bool = True,
    ax: Any = None,
) -> Any:
    """Recorded descents over the contours of the objective, for one feature or two."""
    models = canvas.labelled(models)
    X, loss = _in_order(models, X), next(iter(models.values())).schema.loss
    if any(model.degree > 1 for model in models.values()):
        raise ValueError("descent_paths draws models of degree 1. Expand the columns first.")
    minimum = fit(X, y, loss=loss, alpha=alpha, l1_ratio=l1_ratio, fit_intercept=fit_intercept)
    plane = _Plane(minimum, X, y)
    ax = canvas.axes(ax, *plane.names)
    plane.draw(ax, models, Penalty.elastic_net(alpha, l1_ratio), [])
    return canvas.legend(ax)


def penalty_geometry(
    X: Any,
    y: Any,
    *,
    alpha: float,
    l1_ratio: float,
    paths: Any = None,
    fit_intercept: bool = True,
    ax: Any = None,
) -> Any:
    """For two features: the squared loss's contours, and the penalty's level set that they touch.

    `paths` are recorded descents to draw on top.
    """
    models = {} if paths is None else canvas.labelled(paths)
    X = _in_order(models, X)
    tables.require_plain(X, "penalty_geometry")
    if (features := tables.table(X).values.shape[1]) != 2:
        raise ValueError(f"penalty_geometry draws 2 of X's columns, not {features}.")
    minimum = fit(X, y, alpha=alpha, l1_ratio=l1_ratio, fit_intercept=fit_intercept)
    free, plane = fit(X, y, fit_intercept=fit_intercept).coef, _Plane(minimum, X, y)
    if fit_intercept:  # centred, so that every point of the plane has its best intercept
        X, target = plane.given.X, plane.given.y
        level = minimum.intercept - target.mean()
        plane.given = plane.given._replace(X=X - X.mean(0), y=target + level)
    ax, reach = canvas.axes(ax, *plane.names), abs(minimum.coef).sum() * np.eye(2)
    grid = plane.draw(ax, models, Penalty(0, 0), [free, reach, -reach])
    shape = Penalty.elastic_net(1, l1_ratio)
    if level := shape.value(minimum.coef):
        inside = *grid.transpose(2, 0, 1), shape.value(grid), [-1, level]
        ax.contourf(*inside, colors=canvas.colour(4), alpha=0.35)
        ax.fill([], [], color=canvas.colour(4), alpha=0.35, label="no greater penalty")
    touching = plane.loss(grid.reshape(-1, 2)).reshape(GRID, GRID), plane.loss(minimum.coef[None])
    ax.contour(*grid.transpose(2, 0, 1), *touching, colors="black", linewidths=1)
    ax.plot(*free, "k+", ms=10, label="least squares")
    ax.axhline(0, color="black", lw=0.5)
    ax.axvline(0, color="black", lw=0.5)
    ax.set_aspect("equal")
    return canvas.legend(ax)
