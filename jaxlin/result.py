"""The result of a sweep."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.arrays import Array
from jaxlin.history import History
from jaxlin.model import Model, status_counts

# The repr lists this many of the best grid points.
SHOWN_POINTS = 5


class Choice(NamedTuple):
    point: Array  # the position in the flattened grid
    model: Model


def _label(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else getattr(value, "__name__", str(value))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """A cross-validated grid. It keeps no reference to the data."""

    axes: dict[str, np.ndarray] = field(metadata={"static": True})
    """Each swept hyperparameter's values, in the order of the arrays' axes."""
    scoring: str = field(metadata={"static": True})
    higher_is_better: bool = field(metadata={"static": True})
    models: Model
    """Fitted on all rows, shape `axes`: the regularisation path."""
    status: Array
    """Per lane, shape `(*axes, folds)`, as are `gap`. With no folds, those of `models`."""
    gap: Array
    history: History | None
    scores: Array = None
    """Per lane, on its held-out rows. NaN for a lane that diverged."""
    mean_score: Array = None
    """Shape `axes`. Folds count by their held-out weight."""
    score_se: Array = None
    fold_models: Model | None = None
    choices: tuple[Choice, Choice] | None = None
    """The best point, and the one-standard-error rule's."""

    def _choice(self, one_se: bool) -> Choice:
        if self.scores is None:
            raise ValueError("This sweep has no scores to choose by. Pass cv= or validation=.")
        if self.choices is None:
            raise ValueError("No grid point has a finite score. If descent diverged, lower eta.")
        return self.choices[bool(one_se)]

    def _params(self, point: int) -> dict[str, Any]:
        index = np.unravel_index(point, self.models.shape) if self.axes else ()
        pairs = zip(self.axes.items(), index, strict=True)
        return {name: values.tolist()[position] for (name, values), position in pairs}

    def best_params(self, one_se: bool = False) -> dict[str, Any]:
        """The values of the axes at the best mean score. Seeds are averaged, never chosen.

        With `one_se`, the largest `alpha` within one standard error of it, other axes held.
        """
        params = self._params(int(self._choice(one_se).point))
        params.pop("seed", None)
        return params

    def best_model(self, one_se: bool = False) -> Model:
        """The model of `best_params`, fitted on all rows."""
        return self._choice(one_se).model

    def __repr__(self) -> str:
        grid = (
            " x ".join(f"{len(values)} {name}" for name, values in self.axes.items()) or "1 point"
        )
        folds = "no folds" if self.scores is None else f"{self.scores.shape[-1]} folds"
        lines = [f"Sweep of loss={self.models.schema.family.name!r}: {grid}, {folds}"]
        lines.append(f"lanes: {status_counts(self.status)}")
        if self.choices is not None:
            for title, one_se in (("best", False), ("within one standard error", True)):
                chosen = self.best_params(one_se)
                if chosen and (not one_se or "alpha" in chosen):
                    lines.append(
                        f"{title}: " + ", ".join(f"{k}={_label(v)}" for k, v in chosen.items())
                    )
            mean, error = np.ravel(self.mean_score), np.ravel(self.score_se)
            order = np.argsort(-mean if self.higher_is_better else mean, kind="stable")
            table = [[*self.axes, self.scoring, "std. error"]]
            for point in order[:SHOWN_POINTS]:
                values = map(_label, self._params(point).values())
                table.append([*values, f"{mean[point]:.6g}", f"{error[point]:.3g}"])
            widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)]
            lines += ["".join(map(str.rjust, row, widths)) for row in table]
            if len(order) > SHOWN_POINTS:
                lines.append(f"  and {len(order) - SHOWN_POINTS} more points")
        return "\n".join(lines)
