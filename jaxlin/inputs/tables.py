"""Features, targets and weights as users hold them, turned into checked arrays."""

import numbers
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.arrays import Array, is_sharded, is_traced
from jaxlin.inputs import sparse
from jaxlin.mapped import is_mapped, slabs
from jaxlin.sparse import is_sparse

Names = tuple[Hashable, ...] | None

# A float target with more distinct fractional values than this is a measurement, not a label.
MOST_FRACTIONAL_CLASSES = 20
# Larger targets have squares that overflow.
LARGEST_TARGET = 1e140


class Table(NamedTuple):
    values: Array  # (rows, features)
    names: Names


def listing(items: Any, most: int = 6) -> str:
    """The first few `items`, for a message."""
    shown = ", ".join(
        repr(item.item() if isinstance(item, np.generic) else item) for item in items[:most]
    )
    return shown + (f" and {len(items) - most} more" if len(items) > most else "")


def _place(name: str, index: tuple[int, ...], names: Names) -> str:
    where = f" at row {index[0]}" if index else ""
    if len(index) > 1:
        where += f", column {listing([names[index[1]] if names else index[1]])}"
    return name + where


def _is_missing(value: Any) -> bool:
    # pandas' NA is not even unequal to itself: the comparison is NA again.
    return value is None or not isinstance(same := value == value, bool | np.bool_) or not same


def _from_objects(values: np.ndarray, name: str, names: Names) -> np.ndarray:
    if set(map(type, values.ravel())) <= {int, float, bool}:
        return values.astype(float)
    result: Array = np.empty(values.shape)
    for index, value in np.ndenumerate(values):
        if isinstance(value, numbers.Number | np.bool_) and not isinstance(value, complex):
            result[index] = value
        elif _is_missing(value):
            result[index] = np.nan
        else:
            kind = "text" if isinstance(value, str | bytes) else type(value).__name__
            remedy = "Encode it as numbers (pandas.get_dummies does for categories), or drop it."
            if name == "y":
                remedy = 'For class labels, pass loss="logistic" or loss="softmax".'
            raise TypeError(
                f"{_place(name, index, names)} holds {kind}, {listing([value])}. {remedy}"
            )
    return result


def _require_whole(data: Any, name: str) -> None:
    if is_sharded(data):
        raise TypeError(
            f"{name} is sharded over several devices, which is supported only by fit, sweep and "
            f"predictions, on a sharded X and with nothing traced. To gather it, pass "
            f"numpy.asarray({name})."
        )


def _as_array(data: Any, name: str) -> np.ndarray:
    _require_whole(data, name)
    if is_sparse(data):
        raise TypeError(f"{name} is a sparse matrix, but must be dense. Pass {name}.toarray().")
    if np.ma.is_masked(data):
        return np.ma.masked_array(data, dtype=object).filled(np.nan)
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise ValueError(
            f"The rows of {name} differ in length. Pass a rectangular table."
        ) from error
    # NumPy turns a list that mixes numbers and text into text throughout.
    mixed = values.dtype.kind == "U" and isinstance(data, list | tuple)
    return np.asarray(data, object) if mixed else values


def _frame_values(frame: Any, name: str, names: Sequence[Hashable]) -> np.ndarray:
    dtypes = list(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(dtypes)):
        return frame.to_numpy(None if len(set(dtypes)) == 1 else float)
    values = np.empty(frame.shape, order="F")
    for index, (label, dtype) in enumerate(zip(names, dtypes, strict=True)):
        column = np.asarray(frame.iloc[:, index] if hasattr(frame, "iloc") else frame[:, index])
        if str(dtype) == "category":
            raise TypeError(
                f"{name} column {label!r} is categorical. Encode it with pandas.get_dummies, or "
                "convert it with astype(float) if its values are quantities."
            )
        values[:, index] = _real(column[:, None], name, (label,))[:, 0]
    return values


def _real(values: np.ndarray, name: str, names: Names = None) -> np.ndarray:
    if values.dtype.kind in "biuf" and values.dtype.itemsize <= 8:
        return values
    if values.dtype.kind in "OUST":
        return _from_objects(values.astype(object), name, names)
    if values.dtype.kind in "cmM" or values.dtype.names:
        column = f" column {names[0]!r}" if names else ""
        raise TypeError(f"{name}{column} has dtype {values.dtype}. Convert it to real numbers.")
    require_in_memory(values, f"Converting {values.dtype} to float64")
    return values.astype(float)


def require_finite(values: Array, name: str, names: Names = None, first_row: int = 0) -> None:
    if is_mapped(values):
        for slab in slabs(values):
            require_finite(values[slab].copy(), name, names, slab.start)
    elif not (finite := np.isfinite(values.data if is_sparse(values) else values)).all():
        index = tuple(map(int, np.unravel_index(finite.argmin(), values.shape)))
        if is_sparse(values):
            index = sparse.place(values, finite.argmin())
        kind = "a missing value (NaN)" if np.isnan(values[index]) else "an infinite value"
        place = _place(name, index and (first_row + index[0], *index[1:]), names)
        raise ValueError(f"{place} holds {kind}. Drop or impute such rows.")


def table(X: Any, name: str = "X") -> Table:
    """A numeric matrix in its own dtype; a vector is one feature. NaN is left to the caller."""
    names = tuple(X.columns) if hasattr(X, "columns") else None
    values: Array
    if names is not None:
        values = _frame_values(X, name, names)
    else:
        values = X if isinstance(X, jax.core.Tracer) else _as_array(X, name)
        if values.ndim not in (1, 2):
            raise ValueError(f"{name} must have shape (rows, features), not {values.shape}.")
        values = values[:, None] if values.ndim == 1 else values
        values = values if is_traced(values) else _real(values, name)
    return Table(values, names)


def require_in_memory(X: Any, what: str) -> None:
    if is_mapped(X):
        raise ValueError(
            f"{what} would copy X, a memory map of {X.nbytes / 2**30:.2g} GiB. If it fits in "
            "memory, pass np.array(X); if not, write the rows and columns you need to a new file."
        )


def require_plain(X: Any, what: str, remedy: str = "Pass X.toarray().") -> None:
    """For `what` needs all of `X` as a dense array in memory."""
    require_in_memory(X, what)
    if is_sparse(X):
        raise TypeError(f"{what} does not take a sparse X. {remedy}")


def row_count(X: Any) -> int:
    return X.shape[0] if is_sparse(X) else len(X)


def any_table(X: Any, name: str = "X") -> Table:
    """`table`, for callers that also take sparse matrices."""
    return Table(sparse.canonical(X, name), None) if is_sparse(X) else table(X, name)


def matching_table(X: Any, names: Names, features: int, name: str = "X") -> Array:
    """New rows for a fitted model, with DataFrame columns matched by name."""
    if names is not None and hasattr(X, "columns") and tuple(X.columns) != names:
        if missing := [label for label in names if label not in set(X.columns)]:
            raise ValueError(f"{name} lacks the columns {listing(missing)}, which the fit used.")
        X = X[list(names)]
    values = any_table(X, name).values
    if values.shape[1] != features:
        hint = " For a single row, pass [row]." if np.ndim(X) == 1 else ""
        raise ValueError(
            f"{name} has {values.shape[1]} columns, but the fit used {features}.{hint}"
        )
    return values


def vector(data: Any, name: str, rows: int | None, beside: Any = None) -> Array:
    """One value per row, of any dtype. `beside` is the table whose pandas index it must share."""
    values: Array = data if isinstance(data, jax.core.Tracer) else _as_array(data, name)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{name} must hold one value per row, not shape {values.shape}.")
    if rows is not None and len(values) != rows:
        raise ValueError(f"{name} has {len(values)} values for {rows} rows. They must match.")
    if hasattr(data, "iloc") and hasattr(beside, "iloc") and not data.index.equals(beside.index):
        raise ValueError(
            f"The pandas index of {name} differs from the other argument's, so their rows may "
            f"not line up. Reindex it, or pass {name}.to_numpy() to pair them by position."
        )
    return values


def real_vector(data: Any, name: str, rows: int | None, beside: Any = None) -> Array:
    return _floats(vector(data, name, rows, beside), name)


def _floats(values: Array, name: str, names: Names = None) -> Array:
    if is_traced(values):
        return values.astype(jax.numpy.result_type(values, float))
    values = _real(values, name).astype(float, copy=False)
    if not -LARGEST_TARGET < values.min(initial=0) <= values.max(initial=0) < LARGEST_TARGET:
        require_finite(values, name, names)
        raise ValueError(f"{name} holds values beyond {LARGEST_TARGET:g}. Rescale it.")
    return values


def shape_of(data: Any, name: str) -> tuple[int, ...]:
    return data.shape if hasattr(data, "shape") else _as_array(data, name).shape


def real_columns(data: Any, name: str, rows: int | None, beside: Any = None) -> Array:
    """`real_vector` for a table."""
    values, names = table(data, name)
    vector(data.iloc[:, 0] if hasattr(data, "iloc") else values[:, 0], name, rows, beside)
    return _floats(values, name, names)


def weights(data: Any, rows: int, beside: Any = None, rescale: bool = True) -> Array | None:
    if data is None:
        return None
    values = real_vector(data, "sample_weight", rows, beside)
    if is_traced(values):
        return values
    if values.min() < 0:
        raise ValueError(
            f"sample_weight at row {values.argmin()} is negative. Use 0 to drop a row."
        )
    if not values.any():
        raise ValueError("sample_weight is zero in every row. Some row must have weight.")
    # Only ratios matter; a power of two brings them near one without rounding.
    return np.ldexp(values, -np.frexp(values.max())[1]) if rescale else values


def distinct(values: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels of a vector, and each row's position among them."""
    if values.dtype.kind == "O":
        items = values.tolist()
        seen = list(dict.fromkeys(items))
        if any(map(_is_missing, seen)):
            row = next(row for row, item in enumerate(items) if _is_missing(item))
            raise ValueError(f"{name} at row {row} holds a missing value. Drop such rows.")
        try:
            seen.sort()
        except TypeError as error:
            raise TypeError(
                f"{name} mixes kinds of label: {listing(seen)}. Use one kind."
            ) from error
        position = {label: index for index, label in enumerate(seen)}
        plain = all(isinstance(label, str | bytes | int | float | np.generic) for label in seen)
        classes = np.array(seen) if plain else np.fromiter(seen, object)
        return classes, np.fromiter(map(position.__getitem__, items), np.intp, len(items))
    if values.dtype.kind in "fmM":
        require_finite(values, name)
    if values.dtype.kind in "biu" and 0 <= values.min() <= values.max() < 2**16:
        small = values.astype(np.intp, copy=False)
        present = np.bincount(small) > 0
        return np.flatnonzero(present).astype(values.dtype), (present.cumsum() - 1)[small]
    classes = np.unique(values)
    return classes, np.searchsorted(classes, values)


def labels(
    data: Any, rows: int, beside: Any, n_classes: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The classes of `y` and each row's class code."""
    classes, codes = distinct(vector(data, "y", rows, beside), "y")
    if n_classes is not None:
        classes, codes = np.arange(n_classes), recode(classes, np.arange(n_classes), "y")[codes]
    if len(classes) < 2:
        raise ValueError(
            f"y holds only one class, {listing(classes)}. A classifier needs two or more."
        )
    if classes.dtype.kind == "f" and len(classes) > MOST_FRACTIONAL_CLASSES and (classes % 1).any():
        raise ValueError(
            'y looks continuous, not like class labels. For a quantity, use loss="squared".'
        )
    return classes, codes


def recode(found: np.ndarray, classes: np.ndarray, name: str) -> np.ndarray:
    """The position in `classes` of each label in `found`."""
    position = {label: index for index, label in enumerate(classes.tolist())}
    if unknown := [label for label in found.tolist() if label not in position]:
        raise ValueError(
            f"{name} holds {listing(unknown)}, not among the classes {listing(classes)}."
        )
    return np.array([position[label] for label in found.tolist()], int)


def take(data: Any, rows: np.ndarray) -> Any:
    """Those rows of a table or vector, in its own kind of container."""
    _require_whole(data, "X")
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    if is_sparse(data):
        return data.tocsr()[rows]
    return data[rows] if hasattr(data, "shape") else _as_array(data, "X")[rows]


def like_table(values: Array, X: Any, names: Sequence[Hashable] | None) -> Any:
    """`values` in the kind of container that `X` is."""
    if hasattr(X, "iloc") and hasattr(X, "columns"):
        return type(X)(values, X.index, list(names or X.columns))
    if hasattr(X, "columns"):
        return type(X)(values, list(names or X.columns), orient="row")
    return like_input(values, X)


def like_input(result: Any, X: Any, dtype: Any = None) -> Any:
    """The NumPy leaves of `result`, as JAX arrays if `X` is one, and with floats in `dtype`."""
    to_jax = isinstance(X, jax.Array)
    if not to_jax and dtype is None:
        return result

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and dtype is not None and leaf.dtype.kind == "f":
            return leaf.astype(jax.dtypes.canonicalize_dtype(dtype))
        if not isinstance(leaf, np.ndarray | np.generic) or leaf.dtype.kind not in "biuf":
            return leaf
        with np.errstate(over="ignore"):
            leaf = leaf.astype(dtype) if dtype is not None and leaf.dtype.kind == "f" else leaf
            return jax.numpy.asarray(leaf) if to_jax else leaf

    return jax.tree.map(convert, result)
