"""Arrays whose rows lie on several devices, as the shards that this process can read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxlin.arrays import Array, is_sharded, is_traced
from jaxlin.inputs import tables


@dataclass(frozen=True)
class LocalRows:
    """This process's rows of a table that continues on every other process of `jax.distributed`.

    Pass it as `X` to `fit` or `sweep` on all of them. `y`, `sample_weight`, `offset` and any fold
    ids are then this process's own too. Processes may hold different numbers of rows.

    >>> jl.fit(jl.LocalRows([[0], [1], [2]]), [1, 3, 5]).coef.round(9)
    array([2.])
    """

    X: Any

    def __array__(self, *arguments: Any, **options: Any) -> Array:
        raise TypeError(
            "jl.LocalRows is supported only as the X of fit and sweep, with nothing traced. To "
            "use this process's rows alone, pass them unwrapped."
        )


class Shard(NamedTuple):
    device: Any
    rows: slice  # of the array, or of this process's own table
    X: Array


def is_spread(X: Any) -> bool:
    return isinstance(X, LocalRows) or is_sharded(X)


def _pieces(array: Array, name: str) -> list[Shard]:
    if array.sharding.shard_shape(array.shape)[1:] != array.shape[1:]:
        raise ValueError(
            f"{name} is sharded by columns, which is not supported. Shard it by rows alone, as "
            'PartitionSpec("rows") does.'
        )
    return [
        Shard(one.device, slice(*one.index[0].indices(len(array))[:2]), one.data)
        for one in array.addressable_shards
    ]


def of_table(X: Any) -> list[Shard]:
    """One for each local device. A device that repeats another's rows gets none."""
    if isinstance(X, LocalRows):
        values, devices = tables.table(X.X).values, jax.local_devices()
        ends = np.linspace(0, len(values), len(devices) + 1).astype(int).tolist()
        parts = map(slice, ends, ends[1:])
        return [Shard(one, part, values[part]) for one, part in zip(devices, parts, strict=True)]
    nothing = slice(0, 0), tables.table(np.empty((0, *X.shape[1:]))).values
    return [
        Shard(device, *(nothing if one.replica_id else (rows, tables.table(values).values)))
        for (device, rows, values), one in zip(_pieces(X, "X"), X.addressable_shards, strict=True)
    ]


def beside(X: Any, shards: list[Shard], given: Any, name: str) -> list[Array]:
    """A value for each row, whole or sharded as `X` is, cut like its `shards`."""
    if given is None:
        return [None] * len(shards)
    table = X.X if isinstance(X, LocalRows) else X
    rows = len(table)
    if isinstance(X, LocalRows) or not is_sharded(given):
        values = tables.vector(given, name, rows, table)
        return [values[shard.rows] for shard in shards]
    tables.vector(np.broadcast_to(0, given.shape), name, rows)
    pieces = _pieces(given, name)

    def find(wanted: slice) -> Array:
        for _, held, values in pieces:
            if held.start <= wanted.start <= wanted.stop <= held.stop or not wanted.stop:
                skipped, count = wanted.start - held.start, wanted.stop - wanted.start
                return np.asarray(values).ravel()[skipped:][:count]
        raise ValueError(f"{name} is not sharded as X is. Shard both alike, or pass it whole.")

    return [find(shard.rows) for shard in shards]


def shard_by_shard(method: Callable[..., Array]) -> Callable[..., Array]:
    """Lets a model's method take a sharded `X`, and give a result that is sharded alike."""

    @wraps(method)
    def apply(model: Any, X: Any, **options: Any) -> Array:
        if not is_sharded(X) or is_traced(model, options):
            return method(model, X, **options)
        shards = _pieces(X, "X")
        offsets = beside(X, shards, options.pop("offset", None), "offset")
        with jax.set_mesh(None):
            parts = [
                method(model, shard.X, offset=offset, **options)
                for shard, offset in zip(shards, offsets, strict=True)
            ]
            if not isinstance(parts[0], jax.Array):
                raise TypeError(
                    "Labels of text cannot stay sharded. Use predict_proba, or fit on numbers."
                )
            parts = jax.device_put(parts, [shard.device for shard in shards])
        axis, shape = len(getattr(model, "shape", ())), parts[0].shape
        return jax.make_array_from_single_device_arrays(
            (*shape[:axis], len(X), *shape[axis + 1 :]),
            NamedSharding(X.sharding.mesh, PartitionSpec(*[None] * axis, X.sharding.spec[0])),
            parts,
        )

    return apply
