"""Seeded tables. Most tests share one shape, and with it the compiled code."""

import numpy as np

LOSSES = ["squared", "logistic", "softmax"]
ROWS, FEATURES = 90, 5
IDS = np.random.default_rng(7).choice(3, ROWS, p=[0.5, 0.3, 0.2])
ALPHAS = [0.3, 0.03, 0.003, 0.0003]


def table(loss="squared", seed=0, rows=ROWS, features=FEATURES):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features)) + 0.7 * rng.normal(size=(rows, 1))
    signal = X @ rng.normal(size=(features, 3)) / features**0.5
    X += rng.normal(size=features) / 2
    if loss == "softmax":
        return X, (signal + rng.gumbel(size=signal.shape)).argmax(1)
    if loss == "poisson":
        return X, rng.poisson(np.exp(signal[:, 0] / 2 + 1))
    if loss == "logistic":
        return X, (signal[:, 0] + rng.logistic(size=rows) > 0).astype(int)
    return X, 2 + signal[:, 0] + rng.normal(size=rows) / 2


def parameters(model):
    return np.r_[np.ravel(model.coef), np.ravel(model.intercept)]
