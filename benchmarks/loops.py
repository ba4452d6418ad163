"""Gradient descent without jaxlin: the baselines for the descent sweeps."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from joblib import Parallel, delayed
from sklearn.linear_model import SGDClassifier, SGDRegressor


def splits(X, y, ids):
    """Each fold's training and test rows, then all rows for the path."""
    for fold in range(ids.max() + 2):
        train = ids != fold
        yield X[train], y[train], X[~train], y[~train]


def textbook(X, y, alpha, eta, epochs):
    coef, intercept = np.zeros(X.shape[1]), 0.0
    for _ in range(epochs):
        residual = X @ coef + intercept - y
        coef = coef - eta * (residual @ X / len(y) + alpha * coef)
        intercept = intercept - eta * residual.mean()
    return coef, intercept


def textbook_sweep(X, y, ids, alphas, etas, epochs):
    scores = []
    for train_X, train_y, test_X, test_y in splits(X, y, ids):
        for alpha in alphas:
            for eta in etas:
                coef, intercept = textbook(train_X, train_y, alpha, eta, epochs)
                scores.append(((test_X @ coef + intercept - test_y) ** 2).sum())
    return scores


def batched_sweep(X, y, ids, alphas, etas, epochs):
    """All lanes at once on Gram matrices, in place. Returns (alphas, etas, folds) MSE."""
    table = np.column_stack([X, np.ones(len(X)), y])
    parts = [table[ids == fold] for fold in range(ids.max() + 1)]
    held = np.array([part.T @ part for part in parts] + [np.zeros((table.shape[1],) * 2)])
    train = held.sum(0) - held
    train /= train[:, -2:-1, -2:-1]
    alpha, eta = (grid.reshape(-1, 1) for grid in np.meshgrid(alphas, etas, indexing="ij"))
    keep = 1 - eta * alpha * (np.arange(X.shape[1] + 1) < X.shape[1])
    rate, scores = eta * np.ones_like(keep), []
    for gram, test in zip(train, held, strict=True):
        hessian, push = gram[:-1, :-1].copy(), eta * gram[-1, :-1]
        theta, step = np.zeros((2, *keep.shape))
        for _ in range(epochs):
            np.matmul(theta, hessian, out=step)
            step *= rate
            theta *= keep
            theta -= step
            theta += push
        signed = np.column_stack([theta, -np.ones(len(theta))])
        scores.append((signed @ test * signed).sum(1) / max(test[-2, -2], 1))
    return np.transpose(scores[:-1]).reshape(len(alphas), len(etas), -1)


def scikit_learn_sgd(X, y, ids, alphas, etas, epochs, jobs, classify=False):
    def lane(split, alpha, eta):
        options = {
            "alpha": alpha,
            "eta0": eta,
            "max_iter": epochs,
            "tol": None,
            "learning_rate": "constant",
        }
        model = SGDClassifier("log_loss", **options) if classify else SGDRegressor(**options)
        model.fit(*split[:2])
        return split[2] @ model.coef_.ravel()

    def fold(split, alphas):
        return [lane(split, alpha, eta) for alpha in alphas for eta in etas]

    halves = np.array_split(alphas, jobs)
    return Parallel(jobs)(
        delayed(fold)(split, half) for split in splits(X, y, ids) for half in halves
    )


def optax_runner(optimizer, loss, batch_size):
    """One compiled optax run over given batches, to be looped over the lanes."""

    @jax.jit
    def run(X, y, order, alpha, eta):
        def objective(params, rows):
            z = X[rows] @ params[0] + params[1]
            losses = (
                optax.l2_loss(z, y[rows])
                if loss == "squared"
                else optax.sigmoid_binary_cross_entropy(z, y[rows])
            )
            return losses.mean() + alpha * params[0] @ params[0] / 2

        def step(carry, rows):
            updates, state = optimizer(eta).update(jax.grad(objective)(carry[0], rows), carry[1])
            return (optax.apply_updates(carry[0], updates), state), None

        params = jnp.zeros(X.shape[1]), jnp.zeros(())
        return jax.lax.scan(
            step, (params, optimizer(eta).init(params)), order.reshape(-1, batch_size)
        )[0][0]

    return run


def optax_sweep(run, X, y, ids, alphas, etas, epochs):
    """Shape (folds, alphas * etas, features), for rows taken in order."""
    coefs = []
    with jax.enable_x64(True):
        for train_X, train_y, *_ in splits(X, y, ids):
            data = jax.device_put(
                (train_X, train_y * 1.0, np.tile(np.arange(len(train_y)), epochs))
            )
            coefs.append([run(*data, alpha, eta)[0] for alpha in alphas for eta in etas])
        return np.array(jax.device_get(coefs))
