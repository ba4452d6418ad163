"""What every fitted model does with its scores."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlin.arrays import Array, chunks, is_traced
from jaxlin.inputs import settings, tables
from jaxlin.inputs.problem import Schema
from jaxlin.inputs.shards import shard_by_shard
from jaxlin.losses import Logistic


def decision(schema: Schema, z: Array) -> Array:
    return z.swapaxes(-1, -2) if z.shape[-2] > 1 else z[..., 0, :]


def probabilities(schema: Schema, z: Array) -> Array:
    if not schema.family.classifies:
        raise TypeError(f'loss="{schema.family.name}" gives no probabilities. Use predict.')
    return schema.family.probabilities(z)


def prediction(schema: Schema, z: Array, threshold: Any = None) -> Array:
    family, classes = schema.family, schema.classes
    if threshold is not None and type(family) is not Logistic:
        raise ValueError(f'threshold applies to loss="logistic", not to loss="{family.name}".')
    if classes is None:
        return family.predict(z)
    if threshold is None:
        codes = family.codes(z)
    else:
        cut = threshold if is_traced(threshold) else settings.number(threshold, "threshold", 0, 1)
        codes = (family.predict(z) > cut).astype(int)
    if not is_traced(codes):
        return classes[codes]
    # JAX arrays cannot hold text, so such labels are traced as their positions in `classes`.
    return jnp.asarray(classes)[codes] if classes.dtype.kind in "biuf" else codes


METHODS = {"predict": prediction, "predict_proba": probabilities, "decision_function": decision}


def classes_of(model: Any) -> Any:
    """The labels of a classifier of this library or of scikit-learn, else None."""
    return getattr(model, "classes", getattr(model, "classes_", None))


class Predictor:
    schema: Schema

    def _predictor(self, X: Any) -> Array:
        """Shape (*batch, outputs, rows): float64 NumPy unless something is traced."""
        raise NotImplementedError

    def _in_pieces(
        self, rows: Array, lines: int, size: int, score: Callable[[Array], Array]
    ) -> Array:
        """`score` (lines, rows) of concrete rows, `size` at a time."""
        z = np.empty((lines, rows.shape[0]))
        with np.errstate(over="ignore", invalid="ignore"):
            for part in chunks(rows.shape[0], size):
                z[:, part] = score(rows[part])
        # A bad value shows in its prediction, so clean input needs no pass of its own.
        if not np.isfinite(z[:1]).all():
            tables.require_finite(rows, "X", self.schema.names)
        return z

    @property
    def classes(self) -> np.ndarray | None:
        """The sorted labels of a classifier."""
        return self.schema.classes

    @property
    def feature_names(self) -> tables.Names:
        """The columns of the DataFrame that was fitted."""
        return self.schema.names

    def _scores(self, X: Any, offset: Any) -> Array:
        z = self._predictor(X)
        return z if offset is None else z + tables.real_vector(offset, "offset", z.shape[-1], X)

    @shard_by_shard
    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The scores before any link, of shape (*batch, rows) or (*batch, rows, classes)."""
        return tables.like_input(decision(self.schema, self._scores(X, offset)), X)

    @shard_by_shard
    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Shape (*batch, rows, classes), the columns in the order of `classes`."""
        return tables.like_input(probabilities(self.schema, self._scores(X, offset)), X)

    @shard_by_shard
    def predict(self, X: Any, *, threshold: Any = None, offset: Any = None) -> Array:
        """Values or labels, of shape (*batch, rows), or (*batch, rows, targets).

        A logistic model predicts `classes[1]` where its probability is above `threshold` (a half).
        """
        return tables.like_input(prediction(self.schema, self._scores(X, offset), threshold), X)
