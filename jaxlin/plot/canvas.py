"""What all figures share: axes, colours, and labels that stay text."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlin.arrays import Array
from jaxlin.inputs import tables
from jaxlin.model import Model
from jaxlin.result import Sweep

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
GREY = "#8a8a8a"
MARKERS, DASHES = "os^DvP*Xph", ("-", "--", ":", "-.")
# More points than this only darken a scatter plot, and slow it.
MOST_POINTS = 5000


def text(value: Any) -> str:
    """Matplotlib reads a pair of dollars as mathematics, and hides labels that start with `_`."""
    shown = str(value)
    shown = shown.replace("$", r"\$") if shown.count("$") > 1 else shown
    return " " * shown.startswith("_") + shown


def axes(ax: Any, x: Any, y: Any) -> Any:
    """`ax`, or those of a new figure, labelled."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=text(x), ylabel=text(y))
    return ax


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def line(index: int) -> dict[str, str]:
    """Dashes take over when the colours run out."""
    return {"color": colour(index), "linestyle": DASHES[index // len(COLOURS) % len(DASHES)]}


def star(ax: Any, x: Any, y: Any, label: str | None, fill: str = "white") -> None:
    ax.plot(x, y, "*", ms=14, mfc=fill, mec="black", label=label, zorder=5)


def legend(ax: Any, **options: Any) -> Any:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", **options)
    return ax


def padded_range(values: Array, margin: float = 0.05) -> tuple[float, float]:
    low, high = float(np.min(values)), float(np.max(values))
    room = margin * (high - low) or max(abs(low) / 10, 0.5)
    return low - room, high + room


def chosen(model: Any) -> Any:
    return model.best_model() if isinstance(model, Sweep) else model


def labelled(models: Any) -> dict[str | None, Any]:
    if isinstance(models, Mapping):
        return {text(label): chosen(model) for label, model in models.items()}
    if isinstance(models, Model) and models.shape:
        return {f"model {list(index)}": models[index] for index in np.ndindex(models.shape)}
    return {None: chosen(models)}


class Data(NamedTuple):
    """Rows to draw, with the columns in a model's order."""

    X: Array
    y: Array
    names: list[Any]
    target: Any
    given: Any

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, features: int, figure: str) -> "Data":
        if (names := getattr(model, "feature_names", None)) is not None and hasattr(X, "columns"):
            X = X[list(names)]
        tables.require_plain(X, figure)
        values, names = tables.table(X)
        if values.shape[1] != features:
            raise ValueError(f"{figure} draws {features} of X's columns, not {values.shape[1]}.")
        tables.require_finite(values, "X", names)
        target = tables.vector(y, "y", len(values), X)
        rows: Any = slice(None)
        if len(values) > MOST_POINTS:
            rows = np.random.default_rng(0).choice(len(values), MOST_POINTS, replace=False)
        unnamed = ["x"] if features == 1 else ["x0", "x1"]
        title = getattr(y, "name", None) or "y"
        return cls(values[rows].astype(float), target[rows], list(names or unnamed), title, X)

    def like_given(self, grid: Array) -> Any:
        """`grid` in the container that the model was given."""
        if hasattr(self.given, "iloc") and hasattr(self.given, "columns"):
            return type(self.given)(grid, columns=self.names)
        return grid
