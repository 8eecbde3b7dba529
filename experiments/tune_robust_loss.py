"""Tune the shape of a robust loss by gradient descent on the validation loss.

The loss is (1 − p^shape) / shape, where p is the probability given to a row's label. It is log-loss
at shape 0, and gives up on badly fitted rows ever sooner as the shape grows. A fifth of the
training labels are flipped, and the validation labels are clean.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from common import main, panels
from sklearn.datasets import load_breast_cancer

import geolr_jax as geo

STEPS = 60


def tempered(margin, shape):
    return -jnp.expm1(shape * jax.nn.log_sigmoid(margin)) / shape


def load(rng):
    X, y = load_breast_cancer(return_X_y=True)
    train, validation, test = np.split(rng.permutation(y.size), [300, 435])
    X, signs = (X - X[train].mean(0)) / X[train].std(0), 2.0 * y - 1
    signs[train[:60]] *= -1
    return [(X[rows], signs[rows]) for rows in (train, validation, test)]


@jax.enable_x64(True)
def run(small=False):
    train, validation, test = load(np.random.default_rng(0))

    def validation_loss(log_shape):
        loss = geo.MarginLoss(tempered, params=(jnp.exp(log_shape),))
        plane = geo.solve(*train, loss, geo.Penalty(l2=0.01)).plane
        return geo.objective(plane, *validation, geo.losses.log), plane

    evaluate = jax.jit(jax.value_and_grad(validation_loss, has_aux=True))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.4, STEPS), b1=0.5, b2=0.8)
    log_shape, track = np.log(0.05), []
    state = optimizer.init(log_shape)
    for _ in range(STEPS + 1):
        (value, plane), slope = evaluate(log_shape)
        tested = geo.objective(plane, *test, geo.losses.log)
        accuracy = np.mean(geo.geometry.margin(plane, *test) > 0)
        track.append([jnp.exp(log_shape), value, tested, accuracy])
        update, state = optimizer.update(slope, state)
        log_shape = optax.apply_updates(log_shape, update)

    shapes, track = np.linspace(0.05, 2, 40), np.array(track)
    values = np.array([evaluate(np.log(shape))[0][0] for shape in shapes])
    figure, ax = panels(1, width=6.4)
    ax.plot(shapes, values, color="0.7", linewidth=4, label="a grid of shapes")
    ax.plot(*track[:, :2].T, "o", color=geo.plots.color("tempered"), label="steps of Adam")
    ax.set(xlabel="shape of the loss", ylabel="validation log-loss")
    ax.legend(frameon=False)
    names = "shape", "validation loss", "test loss", "test accuracy"
    return {
        "start": dict(zip(names, track[0], strict=True)),
        "end": dict(zip(names, track[-1], strict=True)),
        "best of a grid": {"shape": shapes[values.argmin()], "validation loss": values.min()},
    }, figure


if __name__ == "__main__":
    main(run)
