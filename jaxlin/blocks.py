"""Rows laid out for repeated passes."""

from typing import NamedTuple

from jaxlin.arrays import Array


class Blocks(NamedTuple):
    """Equal blocks of rows. Each lies in one cell, so a fold weighs it with one number."""

    X: Array  # (blocks, rows, features + 1), the last column all ones
    y: Array  # (blocks, outputs, rows)
    weight: Array  # (blocks, rows), zero in the padding
    share: Array  # (blocks, folds): a block's weights times this sum to one over a training set
    used: Array  # (): the blocks after these are empty
