"""The trajectory of a descent."""

from typing import NamedTuple

from jaxlin.arrays import Array


class History(NamedTuple):
    """Time follows any batch axes and starts at the initial point. Entries after a stop are NaN.

    Whatever was not recorded is None.
    """

    coef: Array = None  # (time, features) or (time, classes, features), in the units of the input
    intercept: Array = None
    objective: Array = None  # (time,), as are the losses
    train_loss: Array = None  # without the penalty
    validation_loss: Array = None
    best_epoch: Array = None  # with `patience`: where the validation loss was least
