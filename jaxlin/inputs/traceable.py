"""Lets a user's function be a static argument that is equal when it computes the same."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.arrays import is_traced
from jaxlin.losses import Loss
from jaxlin.solvers.descent import Params


class Traced:
    """`function`, compared by the program that `probe` traces from it.

    Identity would not do: a notebook makes an equal optax schedule anew in each run of a cell,
    and an unchanged function may read a global that has changed.
    """

    def __init__(
        self, function: Callable[..., Any], probe: Callable[..., Any], *example: Any
    ) -> None:
        self.function = function
        program = jax.make_jaxpr(lambda *arguments: probe(*arguments))(*example)
        if is_traced(program.consts):
            raise ValueError(
                "A loss, schedule, optimizer or metric cannot close over a traced value."
            )
        self.key = (
            str(program),
            tuple(np.asarray(constant).tobytes() for constant in program.consts),
        )

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def loss(given: Loss) -> Loss:
    def traced(function: Any, *example: Any) -> Any:
        if function is None or isinstance(function, Traced):
            return function
        try:
            checked = Traced(function, function, *example)
            shape = jnp.shape(jax.eval_shape(checked, *example))
        except TypeError as error:
            raise TypeError(
                "jl.Loss needs fn(y, z) and inverse_link(z) written with jax.numpy, and without if."
            ) from error
        if shape:
            raise ValueError(f"jl.Loss needs one number for one row, not shape {shape}.")
        return checked

    if given.fn is None:
        raise TypeError("jl.Loss needs a function fn(y, z).")
    one = jnp.ones(())
    return Loss(traced(given.fn, one, one), traced(given.inverse_link, one))


def schedule(function: Any, name: str) -> Traced | None:
    if function is None:
        return None
    if not callable(function):
        raise TypeError(f"{name} must be a function of the step, such as an optax schedule.")
    try:
        return Traced(function, function, 0)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            f"{name} cannot be traced. Write it with jax.numpy, and without if."
        ) from error


def optimizer(function: Any, name: str, like: Params) -> Traced | None:
    if function is None:
        return None
    if hasattr(function, "update") or not callable(function):
        raise TypeError(
            f"{name} must be a function from a learning rate to an optax optimizer: pass "
            "optax.adam, not optax.adam(0.1), and give the rate as eta."
        )

    def probe(rate: Any, params: Params) -> Any:
        built = function(rate)
        return built.update(params, built.init(params), params)

    return Traced(function, probe, jnp.zeros(()), like)
