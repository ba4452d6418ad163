"""The result of a sweep."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.arrays import Array, chunks, is_traced
from jaxlin.display import Report, label
from jaxlin.history import History
from jaxlin.inputs import settings, tables
from jaxlin.mapped import SLAB_VALUES, is_mapped
from jaxlin.model import Model, status_counts
from jaxlin.predictor import METHODS
from jaxlin.status import Status, worst

# The repr lists this many of the best grid points.
SHOWN_POINTS = 5


class Choice(NamedTuple):
    point: Array  # the position in the flattened grid; one for each target with `alpha_per_target`
    model: Model


class HeldOut(NamedTuple):
    """The best point's fold models, and the rows that each did not see."""

    models: Model  # (folds,)
    rows: Array  # every fold's test rows, one fold after another
    ends: Array  # (folds,): where each fold's rows end
    shift: (
        Array  # (outputs, rows), added to z: any offset, and with no refits what leaving out does
    )
    table_rows: Array


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """A cross-validated grid. It keeps no reference to the data."""

    axes: dict[str, np.ndarray]
    """Each swept hyperparameter's values, in the order of the arrays' axes."""
    scoring: str
    higher_is_better: bool
    models: Model
    """Fitted on all rows, shape `axes`: the regularisation path."""
    status: Array
    """Per lane, shape `(*axes, folds)`, as are `gap`. With no folds, those of `models`."""
    gap: Array
    history: History | None
    all_scores: dict[str, Array] | None = None
    """For each metric, each lane's score on its held-out rows. NaN for a lane that diverged."""
    all_mean_scores: dict[str, Array] | None = None
    train_scores: Array = None
    score_se: Array = None
    fold_models: Model | None = None
    choices: tuple[Choice, Choice] | None = None
    """The best point, and the one-standard-error rule's."""
    held_out: HeldOut | None = None
    target_scores: Array = None
    """With `alpha_per_target`, each target's mean score: shape `(*axes, targets)`."""

    def tree_flatten(self) -> tuple[Any, Any]:
        """Concrete axes are static, since their labels need not be numbers."""
        axes, scoring, higher_is_better, *leaves = vars(self).values()
        static = tuple(
            (
                name,
                (values.dtype, tuple(values.tolist())) if isinstance(values, np.ndarray) else None,
            )
            for name, values in axes.items()
        )
        traced = [axes[name] for name, labels in static if labels is None]
        return (traced, *leaves), (static, scoring, higher_is_better)

    @classmethod
    def tree_unflatten(cls, static: Any, children: Any) -> "Sweep":
        traced = iter(children[0])
        axes = {
            name: next(traced) if labels is None else np.fromiter(labels[1], labels[0])
            for name, labels in static[0]
        }
        return cls(axes, *static[1:], *children[1:])

    @property
    def scores(self) -> Array:
        """The deciding metric's, shape `(*axes, folds)`. None with no folds."""
        return self.all_scores and self.all_scores[self.scoring]

    @property
    def mean_score(self) -> Array:
        """Shape `axes`. Folds count by their held-out weight."""
        return self.all_mean_scores and self.all_mean_scores[self.scoring]

    def _choice(self, one_se: bool) -> Choice:
        if self.scores is None:
            raise ValueError("This sweep has no scores to choose by. Pass cv= or validation=.")
        if self.choices is None:
            raise ValueError("No grid point has a finite score. If descent diverged, lower eta.")
        return self.choices[bool(one_se)]

    def _params(self, point: Array) -> dict[str, Any]:
        xp = jnp if is_traced(point) else np
        index = xp.unravel_index(point, self.models.shape) if self.axes else ()

        def value(values: Array, position: Array) -> Any:
            if xp is np:
                return values.tolist()[position]
            return jnp.asarray(values)[position] if values.dtype.kind in "iuf" else position

        return dict(zip(self.axes, map(value, self.axes.values(), index), strict=True))

    def best_params(self, one_se: bool = False) -> dict[str, Any]:
        """The values of the axes at the best mean score. Seeds are averaged, never chosen.

        With `one_se`, the largest `alpha` within one standard error of it, other axes held.
        """
        point, model = self._choice(one_se)
        params = self._params(point.ravel()[0])
        if self.target_scores is not None:
            params["alpha"] = model.alpha
        params.pop("seed", None)
        return params

    def best_model(self, one_se: bool = False) -> Model:
        """The model of `best_params`, fitted on all rows."""
        return self._choice(one_se).model

    def held_out_predictions(self, X: Any, method: str = "predict") -> Array:
        """Each row's prediction, at the best point, by the model that did not see it.

        `X` is the table that was swept, or the hold-out set. `method` may also be "predict_proba"
        or "decision_function". A row tested often gets its mean score, one never tested NaN.
        """
        self._choice(False)
        if self.held_out is None:
            raise ValueError(
                "held_out_predictions is not supported after a sweep of sharded rows. Pass "
                "keep_fold_models=True and fold ids as cv, and predict with fold_models."
            )
        models, rows, ends, shift, count = jax.device_get(self.held_out)
        schema, finish = models.schema, METHODS[settings.choice(method, "method", METHODS)]
        table = tables.matching_table(X, schema.names, schema.features)
        if table.shape[0] != count:
            raise ValueError(f"X has {table.shape[0]} rows, but the folds were cut from {count}.")
        parts = zip(models, np.split(rows, ends[:-1]), strict=True)
        # Only a file needs its rows gathered a few at a time.
        size = SLAB_VALUES // schema.features if is_mapped(table) else len(rows)
        pieces = ((model, part[some]) for model, part in parts for some in chunks(len(part), size))
        z = np.concatenate([model._predictor(table[part]) for model, part in pieces], axis=-1)
        times = np.bincount(rows, minlength=count)
        if method == "predict" and schema.labels is not None and not times.all():
            raise ValueError(
                'Some rows were never held out, so they have no label. Pass method="predict_proba".'
            )
        z = np.array([np.bincount(rows, line, count) for line in z]) / np.where(
            times, times, np.nan
        )
        return tables.like_input(finish(schema, z if shift is None else z + shift), X)  # type: ignore[operator]

    def to_frame(self) -> Any:
        """A pandas DataFrame with one row per grid point. `status` is that of its worst lane."""
        import pandas as pd

        points = int(np.prod(self.models.shape))
        index = np.indices(self.models.shape).reshape(-1, points)
        columns = {
            name: values[at] for (name, values), at in zip(self.axes.items(), index, strict=True)
        }
        if self.all_mean_scores is not None:
            columns |= {"mean_score": self.mean_score, "score_se": self.score_se}
            columns |= {
                f"mean_{name}": mean
                for name, mean in self.all_mean_scores.items()
                if name != self.scoring
            }
        if self.train_scores is not None:
            columns["mean_train_score"] = np.mean(self.train_scores, -1)
        codes = np.column_stack(
            [np.reshape(self.status, (points, -1)), np.ravel(self.models.status)]
        )
        columns["status"] = np.array([Status(code).name for code in worst(codes, 1)])
        return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()})

    def _report(self) -> Report:
        grid = (
            " x ".join(f"{len(values)} {name}" for name, values in self.axes.items()) or "1 point"
        )
        folds = "no folds" if self.scores is None else f"{self.scores.shape[-1]} folds"
        lines = [f"Sweep of loss={self.models.schema.family.name!r}: {grid}, {folds}"]
        if is_traced(self):
            return Report(lines, [])
        lines.append(f"lanes: {status_counts(self.status)}")
        if self.choices is None:
            return Report(lines, [])
        for title, one_se in (("best", False), ("within one standard error", True)):
            chosen = self.best_params(one_se)
            if self.target_scores is not None:
                chosen["alpha"] = "one for each target"
            if chosen and (not one_se or "alpha" in chosen):
                lines.append(f"{title}: " + ", ".join(f"{k}={label(v)}" for k, v in chosen.items()))
        mean, error = np.ravel(self.mean_score), np.ravel(self.score_se)
        order = np.argsort(-mean if self.higher_is_better else mean, kind="stable")
        table = [[*self.axes, self.scoring, "std. error"]]
        for point in order[:SHOWN_POINTS]:
            values = map(label, self._params(point).values())
            table.append([*values, f"{mean[point]:.6g}", f"{error[point]:.3g}"])
        more = len(order) - SHOWN_POINTS
        return Report(lines, table, f"and {more} more points" * (more > 0))

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()
