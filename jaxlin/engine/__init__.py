"""Turns a problem, its folds and a grid into calls of the solvers, within a memory budget."""
