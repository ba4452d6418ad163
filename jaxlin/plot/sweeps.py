"""Figures of a sweep. Axes that a figure does not show are held at the best point."""

from typing import Any

import numpy as np

from jaxlin.arrays import Array
from jaxlin.curves import LearningCurve
from jaxlin.display import label, term_names
from jaxlin.inputs import settings
from jaxlin.plot import canvas
from jaxlin.result import Sweep
from jaxlin.status import Status

MOST_NAMED_PATHS, MOST_TICKS = 10, 12


def _axis(sweep: Sweep, given: str | None, preferred: str, taken: str | None = None) -> str:
    others = [name for name in sweep.axes if name != taken]
    if not others:
        raise ValueError("This sweep has too few axes for the figure. Give sweep more sequences.")
    if given is not None:
        return settings.choice(given, "axis", others)
    return preferred if preferred in others else others[0]


def _position(sweep: Sweep, one_se: bool = False) -> dict[str, int]:
    point = 0 if sweep.choices is None else int(np.ravel(sweep.choices[one_se].point)[0])
    index = np.unravel_index(point, sweep.models.shape)
    return dict(zip(sweep.axes, map(int, index), strict=True))


def _slice(sweep: Sweep, values: Array, *shown: str) -> Array:
    """`values` (*axes, ...) along the `shown` axes, in their order."""
    values = np.moveaxis(
        np.asarray(values), [list(sweep.axes).index(name) for name in shown], range(len(shown))
    )
    held = [at for name, at in _position(sweep).items() if name not in shown]
    return values[(*[slice(None)] * len(shown), *held)]


def _scores(sweep: Sweep, *shown: str) -> Array:
    if sweep.scores is None:
        raise ValueError("This sweep has no scores to draw. Pass cv= or validation=.")
    return _slice(sweep, sweep.mean_score, *shown)


def _places(ax: Any, side: str, values: Array, even: bool = False) -> Array:
    """Where an axis's values lie, with the scale or ticks to suit. `even` needs equal cells."""
    numeric = values.dtype.kind in "iuf" and len(set(values.tolist())) == len(values) > 1
    if numeric:
        ordered = np.sort(values)
        steps = np.diff(ordered)
        linear = np.allclose(steps, steps[0])
        if ordered[0] > 0 and not linear and (ordered[-1] > 20 * ordered[0] or even):
            getattr(ax, f"set_{side}scale")("log")
            return values
        if linear or not (even or ordered[0] == 0):
            if values.dtype.kind != "f":
                ax.locator_params(side, integer=True)
            return values
    places = values.argsort().argsort() if numeric else np.arange(len(values))
    shown = places.argsort()[:: -(-len(values) // MOST_TICKS)]
    getattr(ax, f"set_{side}ticks")(places[shown], [canvas.text(label(v)) for v in values[shown]])
    return places


def _mark_choices(ax: Any, sweep: Sweep, axis: str, places: Array) -> None:
    rules = [("best", "--"), ("one s.e.", ":")][: 1 + (axis == "alpha")]
    for one_se, (title, dashes) in enumerate(
        rules if sweep.choices and sweep.target_scores is None else []
    ):
        at = _position(sweep, bool(one_se))[axis]
        title = canvas.text(f"{title}: {label(sweep.axes[axis][at])}")
        ax.axvline(places[at], color="black", linestyle=dashes, lw=1, label=title)


def _band(ax: Any, x: Array, mean: Array, error: Array, title: str, index: int) -> None:
    order = np.argsort(x)
    x, mean, error = x[order], mean[order], error[order]
    ax.plot(x, mean, marker="." * (len(x) < 30), label=title, **canvas.line(index))
    ax.fill_between(x, mean - error, mean + error, color=canvas.colour(index), alpha=0.2, lw=0)


def validation_curve(sweep: Sweep, *, axis: str | None = None, ax: Any = None) -> Any:
    """The held-out score along `axis`, within one standard error, and the chosen values."""
    axis = _axis(sweep, axis, "alpha")
    mean, ax = _scores(sweep, axis), canvas.axes(ax, axis, sweep.scoring)
    places = _places(ax, "x", sweep.axes[axis])
    _band(ax, places, mean, _slice(sweep, sweep.score_se, axis), "held out", 0)
    if sweep.train_scores is not None:
        train = _slice(sweep, sweep.train_scores, axis).mean(-1)
        _band(ax, places, train, 0 * train, "training", 1)
    _mark_choices(ax, sweep, axis, places)
    return canvas.legend(ax)


def _edges(places: Array, scale: str) -> Array:
    centres = np.log(places) if scale == "log" else places * 1.0
    steps = np.diff(centres) if len(centres) > 1 else np.ones(1)
    edges = np.r_[centres[0] - steps[0] / 2, centres + np.r_[steps, steps[-1]][: len(centres)] / 2]
    return np.exp(edges) if scale == "log" else edges


def heatmap(sweep: Sweep, *, x: str | None = None, y: str | None = None, ax: Any = None) -> Any:
    """The mean score over two axes, by default `eta` and `alpha`, with diverged cells crossed."""
    x = _axis(sweep, x, "eta", y or ("alpha" if len(sweep.axes) > 1 and x is None else None))
    y = _axis(sweep, y, "alpha", x)
    mean, ax = _scores(sweep, y, x), canvas.axes(ax, x, y)
    across, up = _places(ax, "x", sweep.axes[x], True), _places(ax, "y", sweep.axes[y], True)
    diverged = (sweep.status == Status.DIVERGED).any(-1) | (sweep.models.status == Status.DIVERGED)
    diverged = _slice(sweep, diverged, y, x)
    mean = np.ma.masked_where(diverged | ~np.isfinite(mean), mean)
    wide = mean.count() and 0 < 20 * mean.min() < mean.max()
    mesh = ax.pcolormesh(
        _edges(np.sort(across), ax.get_xscale()),
        _edges(np.sort(up), ax.get_yscale()),
        mean[np.ix_(up.argsort(), across.argsort())],
        cmap="viridis" if sweep.higher_is_better else "viridis_r",
        norm="log" if wide else None,
    )
    ax.figure.colorbar(mesh, ax=ax).set_label(canvas.text(sweep.scoring))
    if diverged.any():
        rows, columns = np.nonzero(diverged)
        size = min(7, 90 / max(diverged.shape))
        ax.plot(across[columns], up[rows], "x", ms=size, color=canvas.GREY, label="diverged")
    if sweep.choices is not None:
        canvas.star(ax, across[_position(sweep)[x]], up[_position(sweep)[y]], "best")
    # Above the cells, since any place among them would hide some.
    return canvas.legend(ax, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)


def coef_path(sweep: Sweep, *, names: Any = None, output: int | None = None, ax: Any = None) -> Any:
    """The all-rows coefficients against `alpha`, the largest ten named.

    `names` are those of the input's columns. `output` picks a class or target by position.
    """
    axis, schema = _axis(sweep, None, "alpha"), sweep.models.schema
    if names is not None and len(names) != schema.features:
        raise ValueError(f"names has {len(names)} entries for {schema.features} features.")
    terms = term_names(schema if names is None else schema._replace(names=tuple(names)))
    coef = _slice(sweep, sweep.models.coef, axis).astype(float)
    coef[_slice(sweep, sweep.models.status, axis) == Status.DIVERGED] = np.nan
    if coef.ndim == 3 and output is None:
        terms = [f"{term}, {name}" for name in schema.output_names for term in terms]
    elif coef.ndim == 3:
        coef = coef[:, output]
    ax = canvas.axes(ax, axis, "coefficient")
    places = _places(ax, "x", sweep.axes[axis])
    order = places.argsort()
    coef = coef[order].reshape(len(order), -1)
    size = np.nan_to_num(abs(coef)).max(0)
    ranked = np.argsort(-size, kind="stable")
    if len(rest := [term for term in ranked[MOST_NAMED_PATHS:] if size[term]]):
        ax.plot(places[order], coef[:, rest], color=canvas.GREY, lw=0.5)
    for index, term in enumerate(np.sort(ranked[:MOST_NAMED_PATHS])):
        ax.plot(places[order], coef[:, term], label=canvas.text(terms[term]), **canvas.line(index))
    _mark_choices(ax, sweep, axis, places)
    return canvas.legend(ax, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def learning_curve(curve: LearningCurve, *, ax: Any = None) -> Any:
    """Held-out and training scores against the training rows, within one standard error."""
    ax = canvas.axes(ax, "training rows", curve.scoring)
    parts = {"held out": curve.scores, "training": curve.train_scores}
    for index, (title, scores) in enumerate(parts.items()):
        error = np.std(scores, -1) / np.sqrt(max(scores.shape[-1] - 1, 1))
        _band(ax, np.asarray(curve.sizes), np.mean(scores, -1), error, title, index)
    # A fit on a few rows can miss by orders of magnitude, which would flatten the rest.
    means: Array = np.mean([curve.scores, curve.train_scores], -1)
    typical = abs(means[0, len(curve.sizes) // 2])
    if np.nanmax(abs(means)) > 20 * typical > 0:
        ax.set_ylim(canvas.padded_range(means[abs(means) <= 5 * typical], 0.1))
    return canvas.legend(ax)
