"""The synthetic and real tables that the benchmarks run on."""

from pathlib import Path

import numpy as np
import pandas as pd

Table = tuple[np.ndarray, np.ndarray]

CORRELATION = 0.7


def synthetic(rows: int, features: int, loss: str = "squared", seed: int = 0) -> Table:
    """AR(1) columns, of which a fifth (20 in a wide table) carry the signal."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    for column in range(1, features):
        X[:, column] = CORRELATION * X[:, column - 1] + np.sqrt(1 - CORRELATION**2) * X[:, column]
    used = 20 if features > rows else max(features // 5, 1)
    coef = np.zeros((features, 10 if loss == "softmax" else 1))
    for output in coef.T:
        output[rng.choice(features, used, replace=False)] = rng.normal(size=used)
    signal = X @ coef
    signal *= 2 / signal.std()
    if loss == "softmax":
        return X, (signal + rng.gumbel(size=signal.shape)).argmax(axis=1)
    if loss == "poisson":
        return X, rng.poisson(np.exp(signal[:, 0] / 4 + 1))
    if loss == "logistic":
        return X, (signal[:, 0] + rng.logistic(size=rows) > 0).astype(int)
    return X, signal[:, 0] + rng.normal(size=rows)


def fold_ids(rows: int, folds: int) -> np.ndarray:
    return np.random.default_rng(1).permutation(rows) % folds


def hitters(folder: Path) -> Table:
    table = pd.read_csv(folder / "islr" / "Hitters.csv").dropna()
    X = pd.get_dummies(table.drop(columns="Salary"), drop_first=True)
    return X.to_numpy(float), table.Salary.to_numpy(float)


def california(folder: Path) -> Table:
    table = pd.read_csv(folder / "california" / "housing.csv").dropna()
    X = table.drop(columns=["median_house_value", "ocean_proximity"])
    return X.to_numpy(float), table.median_house_value.to_numpy(float)


def khan(folder: Path) -> Table:
    X, y = (pd.read_csv(folder / "islr" / f"Khan_{part}train.csv") for part in "xy")
    return X.to_numpy(float), y.to_numpy(int)[:, 0] - 1


def spam(folder: Path) -> Table:
    table = np.loadtxt(folder / "esl" / "spam.data")
    return table[:, :-1].copy(), table[:, -1].astype(int)
