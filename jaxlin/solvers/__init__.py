"""Pure JAX solvers. Lanes lead: arrays are (folds, alphas, coordinates) unless stated."""
