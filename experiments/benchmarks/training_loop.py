"""What a sweep replaces: a Python loop over a jitted optax step, which keeps the same curves."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jobs import as_planes
from worker import timed

jax.config.update("jax_enable_x64", True)


def objective(theta, Z, signs):
    margins = signs * (Z @ theta)
    return jax.nn.softplus(-margins).mean(), (margins > 0).mean()


@jax.jit
def step(theta, state, rate, Z, signs):
    record, gradient = jax.value_and_grad(objective, has_aux=True)(theta, Z, signs)
    updates, state = optax.adam(rate).update(gradient, state)
    return theta + updates, state, record


class TrainingLoop:
    def __init__(self, X, y, options):
        self.mean, self.spread = X.mean(0), X.std(0)
        Z = np.column_stack([(X - self.mean) / self.spread, np.ones(y.size)])
        self.data, self.options = jax.device_put((Z, 2.0 * y - 1)), options
        self.run(options["learning_rate"][0])

    def run(self, rate):
        theta, rate, curves = jnp.zeros(self.mean.size + 1), jnp.asarray(rate), []
        state = optax.adam(rate).init(theta)
        for _ in range(self.options["max_steps"]):
            theta, state, record = step(theta, state, rate, *self.data)
            curves.append(record)
        return np.asarray(theta)

    def __call__(self, request):
        seconds, theta = timed(lambda: np.array(list(map(self.run, self.options["learning_rate"]))))
        w = theta[:, :-1] / self.spread
        return seconds, as_planes(w, theta[:, -1] - w @ self.mean)
