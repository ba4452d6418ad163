"""The arguments of the metrics, which may be concrete or traced."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlin.arrays import Array, is_traced
from jaxlin.inputs import tables


def _weight(sample_weight: Any, rows: int, y_true: Any) -> Array:
    if not rows:
        raise ValueError("y_true is empty. A metric needs at least one row.")
    weight = tables.weights(sample_weight, rows, y_true, rescale=False)
    return np.ones(rows) if weight is None else weight


def _together(*arrays: Array) -> list[Array]:
    return list(map(jnp.asarray, arrays) if is_traced(arrays) else arrays)


def quantities(y_true: Any, y_pred: Any, sample_weight: Any) -> list[Array]:
    """Several targets come back with shape (targets, rows)."""
    if len(shape := tables.shape_of(y_true, "y_true")) == 2 and shape[1] > 1:
        if (other := tables.shape_of(y_pred, "y_pred")) != shape:
            raise ValueError(f"y_true has shape {shape}, but y_pred has {other}. They must match.")
        y = tables.real_columns(y_true, "y_true", None)
        prediction = tables.real_columns(y_pred, "y_pred", len(y), y_true)
        return _together(y.T, prediction.T, _weight(sample_weight, len(y), y_true))
    y = tables.real_vector(y_true, "y_true", None)
    prediction = tables.real_vector(y_pred, "y_pred", len(y), y_true)
    return _together(y, prediction, _weight(sample_weight, len(y), y_true))


def _is_text(labels: np.ndarray) -> bool:
    return isinstance(labels[0], str | bytes)


def coded(vectors: dict[str, Array], labels: Any) -> tuple[np.ndarray, list[Array]]:
    """The labels, and each vector's positions in them; one past the end for any other value."""
    found = {name: tables.distinct(v, name) for name, v in vectors.items() if not is_traced(v)}
    seen = [classes for classes, _ in found.values()]
    if len({_is_text(classes) for classes in seen}) > 1:
        raise TypeError("y_true and y_pred mix text and numeric labels. Use one kind for both.")
    if labels is not None:
        labels = tables.vector(labels, "labels", None)
        if len(set(labels.tolist())) != len(labels) or not len(labels):
            raise ValueError("labels must name each class once.")
    elif len(found) < len(vectors):
        raise ValueError("Traced labels do not show how many classes there are. Pass labels=.")
    else:
        labels = np.unique(np.concatenate(seen))
    position = {label: index for index, label in enumerate(labels.tolist())}

    def code(name: str) -> Array:
        if name in found:
            classes, codes = found[name]
            return np.array([position.get(label, len(labels)) for label in classes.tolist()])[codes]
        matches = vectors[name][:, None] == labels
        return jnp.where(matches.any(1), matches.argmax(1), len(labels))

    return labels, list(map(code, vectors))


def label_pair(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[dict[str, Array], Array]:
    y = tables.vector(y_true, "y_true", None)
    predicted = tables.vector(y_pred, "y_pred", len(y), y_true)
    fractional = (
        not is_traced(predicted) and predicted.dtype.kind == "f" and (predicted % 1 > 0).any()
    )
    if fractional and not is_traced(y) and not (y.dtype.kind == "f" and (y % 1 > 0).any()):
        raise ValueError("y_pred holds scores, not labels. Pass model.predict(X).")
    return {"y_true": y, "y_pred": predicted}, _weight(sample_weight, len(y), y_true)


def scored(y_true: Any, y_score: Any, sample_weight: Any, labels: Any) -> tuple[Any, ...]:
    """The sorted classes, `y_true` as codes, scores of shape (rows, columns), and the weights."""
    y = tables.vector(y_true, "y_true", None)
    weight, score = _weight(sample_weight, len(y), y_true), tables.table(y_score, "y_score").values
    tables.vector(y_score if np.ndim(y_score) == 1 else score[:, 0], "y_score", len(y), y_true)
    if not is_traced(score):
        tables.require_finite(score := score.astype(float, copy=False), "y_score")
    count = max(score.shape[1], 2)
    if labels is None and is_traced(y):
        labels = np.arange(count)
    classes, (codes,) = coded({"y_true": y}, None if labels is None else np.sort(labels))
    if labels is None and count == 2 and classes.tolist() in ([0], [1]):
        classes, codes = np.arange(2), codes + int(classes[0])
    if len(classes) != count or (not is_traced(codes) and codes.max() == count):
        raise ValueError(
            f"The scores are for {count} classes, but the labels are {tables.listing(classes)}. "
            "Pass one column per class, and name every class in labels=."
        )
    return classes, *_together(codes, score, weight)
