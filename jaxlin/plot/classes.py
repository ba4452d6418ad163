"""Figures of any classifier with `predict_proba`, scikit-learn's included, and of its scores."""

from typing import Any

import numpy as np

from jaxlin import metrics
from jaxlin.arrays import Array
from jaxlin.inputs import predictions
from jaxlin.plot import canvas
from jaxlin.predictor import classes_of

GRID = 200
CONTOURS = 0.6, 0.75, 0.9
MARKED_THRESHOLDS = 5


def _probabilities(model: Any, data: canvas.Data, grid: Array) -> Array:
    proba = np.asarray(model.predict_proba(data.like_given(grid)))
    if proba.ndim != 2:
        raise ValueError("This figure draws one model. Index the batch, as in models[0].")
    return proba


def _marks(index: int) -> dict[str, Any]:
    marker = canvas.MARKERS[index % len(canvas.MARKERS)]
    return {"color": canvas.colour(index), "marker": marker, "s": 18, "linewidths": 0.4}


def probability_curves(model: Any, X: Any, y: Any, *, ax: Any = None) -> Any:
    """Each class's probability along one feature, with the rows above and the boundaries dotted."""
    model = canvas.chosen(model)
    data = canvas.Data.of(model, X, y, 1, "probability_curves")
    grid = np.linspace(*canvas.padded_range(data.X), 5 * GRID)
    proba = _probabilities(model, data, grid[:, None])
    ax = canvas.axes(ax, data.names[0], "probability")
    for index, label in enumerate(classes_of(model)):
        ax.plot(grid, proba[:, index], label=canvas.text(label), **canvas.line(index))
        rows = data.X[data.y == label, 0]
        ax.scatter(rows, np.full(len(rows), 1.06 + 0.05 * index), **_marks(index))
    for edge in np.flatnonzero(np.diff(proba.argmax(1))):
        ax.axvline(grid[edge : edge + 2].mean(), color="black", linestyle=":", lw=1)
    ax.set_yticks(np.linspace(0, 1, 5))
    return canvas.legend(ax)


def decision_regions(model: Any, X: Any, y: Any, *, ax: Any = None) -> Any:
    """The likeliest class over two features, with contours of its probability."""
    model = canvas.chosen(model)
    data = canvas.Data.of(model, X, y, 2, "decision_regions")
    mesh = np.meshgrid(*(np.linspace(*canvas.padded_range(side, 0.1), GRID) for side in data.X.T))
    proba = _probabilities(model, data, np.reshape(mesh, (2, -1)).T).T.reshape(-1, GRID, GRID)
    ax = canvas.axes(ax, *data.names)
    for index, label in enumerate(classes_of(model)):
        own, colour = proba[index], canvas.colour(index)
        lead = own - np.delete(proba, index, 0).max(0)
        ax.contourf(*mesh, lead, [0, 2], colors=colour, alpha=0.15)
        if lead.min() < 0 < lead.max():
            ax.contour(*mesh, lead, [0], colors="black", linewidths=1)
        if levels := [level for level in CONTOURS if own.min() < level < own.max()]:
            ax.clabel(ax.contour(*mesh, own, levels, colors=colour, linewidths=0.6), fontsize=7)
        rows = data.X[data.y == label].T
        ax.scatter(*rows, label=canvas.text(label), edgecolors="white", zorder=3, **_marks(index))
    return canvas.legend(ax)


def confusion_matrix(
    y_true: Any, y_pred: Any, sample_weight: Any = None, *, labels: Any = None, ax: Any = None
) -> Any:
    """Counts, with a row for each true label and a column for each predicted one."""
    labels = predictions.coded(predictions.label_pair(y_true, y_pred, None)[0], labels)[0]
    counts = np.asarray(metrics.confusion_matrix(y_true, y_pred, sample_weight, labels=labels))
    ax = canvas.axes(ax, "predicted", "true")
    ax.imshow(counts, cmap="Blues", vmin=0)
    for (row, column), count in np.ndenumerate(counts):
        shown = f"{count:,}" if sample_weight is None else f"{count:.4g}"
        ink = "white" if count > 0.6 * counts.max() else "black"
        ax.text(column, row, shown, ha="center", va="center", color=ink)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(range(len(labels)), list(map(canvas.text, labels)))
    return ax


def roc(
    y_true: Any,
    y_score: Any,
    sample_weight: Any = None,
    *,
    pos_label: Any = None,
    label: Any = None,
    ax: Any = None,
) -> Any:
    """The ROC curve with its area, and a few thresholds. Call it again on `ax` to compare."""
    arguments = y_true, y_score, sample_weight
    false, true, thresholds = map(np.asarray, metrics.roc_curve(*arguments, pos_label=pos_label))
    ax = canvas.axes(ax, "false positive rate", "true positive rate")
    earlier = len(ax.get_legend_handles_labels()[0])
    title = f"AUC {metrics.roc_auc(*arguments, pos_label=pos_label):.3f}"
    title = title if label is None else f"{canvas.text(label)}, {title}"
    ax.plot(false, true, label=title, **canvas.line(earlier))
    if not earlier:
        ax.plot([0, 1], [0, 1], ":", color=canvas.GREY)
    along = np.linspace(0, 2, MARKED_THRESHOLDS + 2)[1:-1]
    for at in np.unique(abs(false + true - along[:, None])[:, 1:].argmin(1) + 1):
        point, colour = (false[at], true[at]), canvas.colour(earlier)
        ax.plot(*point, "o", ms=4, color=colour)
        place = {"xytext": (2, -3), "textcoords": "offset points", "rotation": -45, "va": "top"}
        ax.annotate(f"{thresholds[at]:.2g}", point, fontsize=8, color=colour, **place)
    ax.set(aspect="equal", xlim=(-0.03, 1.08))
    return canvas.legend(ax, loc="lower right")
