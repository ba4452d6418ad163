"""How the large solver programs are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

# The cores are busy with other folds, so splitting one small operation between them only waits.
_OPTIONS: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# On JAX 0.10, XLA's older CPU emitters compile them in a third of the memory and two thirds of the
# time, and the code is as fast. JAX 0.12 has no such option.
if jax.__version_info__ < (0, 11):
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False

# A jit with options must be outermost.
large_jit = partial(jax.jit, compiler_options=_OPTIONS)


def nested(program: Callable[..., Any]) -> Callable[..., Any]:
    """A `large_jit` function, for use inside another program."""
    return program.__wrapped__  # type: ignore[attr-defined]
