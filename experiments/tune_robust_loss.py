"""Tune the shape of a robust loss by gradient descent on the validation loss.

The loss is (1 − p^shape) / shape, where p is the probability given to a row's label. It is log-loss
at shape 0, and gives up on badly fitted rows ever sooner as the shape grows. A fifth of the
training labels are flipped, and the validation labels are clean.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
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


def main():
    train, validation, test = load(np.random.default_rng(0))

    def validation_loss(log_shape):
        loss = geo.MarginLoss(tempered, params=(jnp.exp(log_shape),))
        plane = geo.solve(*train, loss, geo.Penalty(l2=0.01)).plane
        return geo.objective(plane, *validation, geo.losses.log), plane

    evaluate = jax.jit(jax.value_and_grad(validation_loss, has_aux=True))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.4, STEPS), b1=0.5, b2=0.8)
    log_shape = np.log(0.05)
    state = optimizer.init(log_shape)
    print("step  shape  validation loss  test loss  test accuracy")
    for step in range(STEPS + 1):
        (value, plane), slope = evaluate(log_shape)
        if step % 10 == 0:
            tested = geo.objective(plane, *test, geo.losses.log)
            accuracy = np.mean(geo.geometry.margin(plane, *test) > 0)
            shape = jnp.exp(log_shape)
            print(f"{step:4}  {shape:.3f}  {value:<15.4f}  {tested:<9.4f}  {accuracy:.3f}")
        update, state = optimizer.update(slope, state)
        log_shape = optax.apply_updates(log_shape, update)

    shapes = np.linspace(0.05, 2, 40)
    values = [evaluate(np.log(shape))[0][0] for shape in shapes]
    print(f"The best of a grid: shape {shapes[np.argmin(values)]:.3f}, loss {min(values):.4f}")


if __name__ == "__main__":
    with jax.enable_x64(True):
        main()
