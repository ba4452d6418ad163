"""What lets one formula serve NumPy arrays and JAX tracers alike."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.tree_util import tree_leaves

# NumPy on the host, JAX inside compiled code. Docstrings state the shapes.
Array: TypeAlias = Any

EPS = float(np.finfo(np.float64).eps)


def namespace(*arrays: Array) -> ModuleType:
    """`jax.numpy` if any argument is a JAX array or tracer, else `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in tree_leaves(trees))


def is_sharded(array: Any) -> bool:
    """Whether `array` is concrete, and no one device holds all of it."""
    return isinstance(array, jax.Array) and not is_traced(array) and not array.is_fully_replicated


@contextmanager
def lenient() -> Iterator[None]:
    """The solvers broadcast ranks and mix precisions on purpose, whatever the caller forbids."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@contextmanager
def float64() -> Iterator[None]:
    """Run JAX at once and in float64, whatever the caller's settings. For concrete input only."""
    with (
        jax.core.eval_context(),
        jax.enable_x64(True),
        lenient(),
        jax.debug_nans(False),
        # A diverging lane overflows by design; its status reports it.
        np.errstate(all="ignore"),
    ):
        yield


def precision_of(*trees: Any) -> AbstractContextManager[None]:
    """The caller's own if anything is traced, and otherwise `float64`."""
    return nullcontext() if is_traced(trees) else float64()


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def matmul(left: Array, right: Array) -> Array:
    """A full-precision product: a GPU rounds float32 operands to 10 bits unless told not to."""
    if namespace(left, right) is np:
        return left @ right
    # A CPU never rounds, and asking makes its matrix-vector products 8 times slower (JAX 0.12).
    return jnp.matmul(left, right, precision="default" if on_cpu() else "highest")


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Float64 zeros on a 64-byte boundary, which JAX's CPU backend adopts without a copy."""
    size = math.prod(shape)
    buffer = np.zeros(size + 8)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + size].reshape(shape)


def bucket(count: int) -> int:
    """Rounded up to four significant bits, so that similar sizes share compiled code."""
    grain = 1 << max(count.bit_length() - 4, 0)
    return -(-count // grain) * grain


def each_chunk(count: int, size: int) -> Iterator[slice]:
    """Slices that cover `range(count)` in order, `size` at a time."""
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def chunks(count: int, size: int) -> list[slice]:
    return list(each_chunk(count, size))


def even_size(count: int, most: int) -> int:
    """The chunk size, at most `most`, that splits `count` with the least padding."""
    return -(-count // -(-count // max(most, 1)))
