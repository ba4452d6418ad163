"""Results as JSON and named arrays, and back. A file can name only the types that are listed here.

The names of these types and of their fields are the file format: renaming one needs a new version.
A new field does not, if it has a default, which older files then take.
"""

import dataclasses
import datetime
from collections import namedtuple
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from importlib import import_module
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import jax
import numpy as np

from jaxlin.discriminant import QuadraticModel
from jaxlin.display import label
from jaxlin.history import History
from jaxlin.inputs.problem import Schema
from jaxlin.losses import FAMILIES, Family, Loss, Targets
from jaxlin.model import Model
from jaxlin.preprocessing import Scaler
from jaxlin.result import Choice, HeldOut, Sweep
from jaxlin.solvers.descent import Params, State

RESULTS = Model, QuadraticModel, Scaler, Sweep
RECORDS = {
    kind.__name__: kind for kind in (*RESULTS, Choice, HeldOut, History, Params, Schema, State)
}
LOSSES = FAMILIES | {"targets": Targets()}


class NewerFormat(Exception):
    """The file is intact, but holds something that this release does not know."""


def _pandas() -> Any:
    return import_module("pandas")


def _zoned(moment: Any, zone: str | None) -> Any:
    return moment if zone is None else moment.astimezone(ZoneInfo(zone))


def _moment(value: Any) -> tuple[str, str | None]:
    return value.isoformat(), getattr(value.tzinfo, "key", None)


# Labels and containers, by package and type: how to take one apart, and how to rebuild it.
VALUES: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "builtins.tuple": (tuple, lambda *items: items),
    "builtins.list": (tuple, lambda *items: list(items)),
    "builtins.dict": (dict.items, lambda *pairs: dict(pairs)),
    "builtins.bytes": (lambda value: [value.hex()], bytes.fromhex),
    "numpy.ndarray": (tuple, lambda *items: np.fromiter(items, object)),
    "decimal.Decimal": (lambda value: [str(value)], Decimal),
    "uuid.UUID": (lambda value: [str(value)], UUID),
    "datetime.date": (lambda value: [value.isoformat()], datetime.date.fromisoformat),
    "datetime.time": (lambda value: [value.isoformat()], datetime.time.fromisoformat),
    "datetime.datetime": (
        _moment,
        lambda text, zone: _zoned(datetime.datetime.fromisoformat(text), zone),
    ),
    "datetime.timedelta": (
        lambda value: [value.days, value.seconds, value.microseconds],
        datetime.timedelta,
    ),
    "pandas.Timestamp": (_moment, lambda text, zone: _zoned(_pandas().Timestamp(text), zone)),
    "pandas.Timedelta": (lambda value: [value.asm8], lambda span: _pandas().Timedelta(span)),
    "pandas.Period": (
        lambda value: [value.ordinal, value.freqstr],
        lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    ),
    "pandas.Interval": (
        lambda value: [value.left, value.right, value.closed],
        lambda *parts: _pandas().Interval(*parts),
    ),
}


def _not_stored(*arguments: Any) -> Any:
    raise ValueError(
        "This model was fitted with a jl.Loss, whose functions a file cannot hold. Pass it back: "
        "jl.load(path, loss=...)."
    )


def _kind(value: Any) -> str:
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def _fields(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(kind._fields)


def encode(value: Any, place: str, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON. Its arrays go into `arrays`, named by their `place` in the result."""

    def inner(part: Any, name: Any) -> Any:
        return encode(part, f"{place}.{name}" if place else name, arrays)

    def stored(kind: str, array: Any) -> Any:
        arrays[place] = np.asarray(array)
        return {"type": kind, "entry": place}

    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, jax.core.Tracer):
        raise TypeError("save needs a concrete result. Call it outside jit, vmap and grad.")
    if isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype.kind in "biufcmMSU":
        return stored("scalar" if isinstance(value, np.generic) else "array", value)
    if type(value) is tuple and len(set(map(type, value))) == 1 and _is_plain_scalar(value[0]):
        return stored("scalars", value)
    if isinstance(value, np.dtype):
        return {"type": "dtype", "name": "T" if value.kind == "T" else value.str}
    if isinstance(value, Loss):
        return {"type": "custom_loss", "inverse_link": value.inverse_link is not None}
    if isinstance(value, Family):
        return {"type": "loss", "name": next(key for key in LOSSES if LOSSES[key] == value)}
    if (known := type(value) in RECORDS.values()) or hasattr(value, "_fields"):
        names = _fields(type(value))
        head = {"type": type(value).__name__}
        if not known:
            head = {"type": "namedtuple", "module": type(value).__module__, "name": head["type"]}
        return head | {"fields": {name: inner(getattr(value, name), name) for name in names}}
    if callable(value) and place.startswith("axes."):
        return label(value)
    if _kind(value) in VALUES and (not isinstance(value, np.ndarray) or value.dtype.kind == "O"):
        parts = VALUES[_kind(value)][0](value)
        return {"type": _kind(value), "parts": [inner(part, at) for at, part in enumerate(parts)]}
    remedy = (
        "Drop the optimizer's state with dataclasses.replace(model, state=None)"
        if "opt_state" in place
        else "Use text, numbers or dates for labels and names"
    )
    raise TypeError(f"{place} holds a {type(value).__name__}, which cannot be saved. {remedy}.")


def _is_plain_scalar(value: Any) -> bool:
    return isinstance(value, np.generic) and value.dtype.kind != "V"


@cache
def _named_tuple(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """optax's own class, among those it has loaded, or else a stand-in with the same fields."""
    import optax  # noqa: F401

    found = [
        kind
        for kind in tuple.__subclasses__()
        if kind.__module__.startswith("optax.")
        and (kind.__name__, getattr(kind, "_fields", None)) == (name, fields)
    ]
    # optax moves classes between modules, so the module only settles a tie.
    found.sort(key=lambda kind: kind.__module__ != module)
    return found[0] if found and module.startswith("optax.") else namedtuple(name, fields)


def decode(node: Any, array: Callable[[str], np.ndarray], custom: Callable[[Loss], Loss]) -> Any:
    """The inverse of `encode`. `custom` may replace the placeholder of a user's loss."""
    if not isinstance(node, dict):
        return node
    fields = {name: decode(part, array, custom) for name, part in node.get("fields", {}).items()}
    match node["type"]:
        case "array":
            return array(node["entry"])
        case "scalar":
            return array(node["entry"])[()]
        case "scalars":
            return tuple(array(node["entry"]))
        case "dtype":
            return np.dtype(node["name"])
        case "loss":
            return LOSSES[node["name"]]
        case "custom_loss":
            return custom(Loss(_not_stored, _not_stored if node["inverse_link"] else None))
        case "namedtuple":
            return _named_tuple(node["module"], node["name"], tuple(fields))(**fields)
        case kind if kind in RECORDS:
            if unknown := fields.keys() - _fields(RECORDS[kind]):
                raise NewerFormat(f"its {kind} has the field {min(unknown)}")
            return RECORDS[kind](**fields)
        case kind:
            return VALUES[kind][1](*(decode(part, array, custom) for part in node["parts"]))
