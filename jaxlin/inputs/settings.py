"""Checks on hyperparameters and options."""

import difflib
import numbers
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlin.arrays import is_traced
from jaxlin.inputs.tables import listing


class Axis(NamedTuple):
    """A hyperparameter's values. A scalar has one value and no labels, and makes no axis."""

    values: Any
    labels: Any = None


def choice(value: Any, name: str, options: Collection[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    close = difflib.get_close_matches(str(value).lower(), options, 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(f"Unknown {name} {value!r}. Choose from {listing(list(options), 20)}.{hint}")


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _scalar(value: Any, name: str) -> Any:
    if is_traced(value):
        raise TypeError(f"{name} must be concrete here. Keep it outside jit, vmap and grad.")
    return value.item() if getattr(value, "ndim", None) == 0 else value


def number(
    value: Any, name: str, low: float = 0, high: float = np.inf, above: bool = False
) -> float:
    """A finite number in `[low, high]`; `above` leaves out `low`."""
    value = _scalar(value, name)
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not low <= float(value) <= high or value == np.inf or (above and value == low):
        span = (
            f"between {low} and {high}"
            if high < np.inf
            else "finite and " + ("positive" if above else "not negative")
        )
        raise ValueError(f"{name} must be {span}, not {value!r}.")
    return float(value)


def count(value: Any, name: str, least: int = 1) -> int:
    value = _scalar(value, name)
    if (
        not isinstance(value, numbers.Real)
        or isinstance(value, bool)
        or not float(value).is_integer()
    ):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}.")
    return int(value)  # type: ignore[call-overload]


def is_sequence(value: Any) -> bool:
    if hasattr(value, "_fields"):  # a record, such as an optax optimizer
        return False
    return (
        hasattr(value, "__len__") and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    )


def axis(value: Any, name: str, check: Any) -> Axis:
    """`check(item, name)` cleans each value. A dict labels its values."""
    if not is_sequence(value):
        return Axis([check(value, name)])
    if isinstance(value, set | frozenset):
        raise TypeError(f"{name} is a set, which has no order. Pass a list.")
    if isinstance(value, Mapping):
        items = list(value.values())
    else:
        items = np.asarray(value).tolist() if hasattr(value, "dtype") else list(value)
    if not items:
        raise ValueError(f"{name} is empty. Give it at least one value.")
    values = [check(item, f"{name}[{index}]") for index, item in enumerate(items)]
    labels = (
        list(value)
        if isinstance(value, Mapping)
        else [item if callable(item) else clean for item, clean in zip(items, values, strict=True)]
    )
    plain = {type(label) for label in labels} in ({int}, {float}, {str})
    return Axis(values, np.array(labels) if plain else np.fromiter(labels, object))


def float_dtype(value: Any) -> np.dtype | None:
    if value is not None and np.dtype(value) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(value)}.")
    return None if value is None else np.dtype(value)


def progress(value: Any) -> bool | str:
    return (
        choice(value, "progress", ["auto"]) if isinstance(value, str) else flag(value, "progress")
    )
