"""`fit` and `sweep` under the user's `jit`, `vmap` and `grad`: the same solvers, driven in JAX."""
