"""Losses of all scores in NumPy, and SciPy's optimum of them. Scores and targets are (n, K)."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax


def averaged(of_p):
    """A loss of the class's softmax probability, averaged over the target."""
    return lambda z, t: np.sum(t * of_p(softmax(z, axis=1)), axis=1)


def against_the_rest(of_margin):
    def loss(z, t):
        z, t = (2 * z[:, 1:], t[:, 1:]) if z.shape[1] == 2 else (z, t)
        return np.sum(t * of_margin(z) + (1 - t) * of_margin(-z), axis=1)

    return loss


def cross_entropy(z, t):
    return -np.sum(t * log_softmax(z, axis=1), axis=1)


def transitions(classes):
    """Each class is mistaken for the next, and the first more often than the others."""
    wrong = np.diag(np.linspace(0.3, 0.1, classes))
    return np.eye(classes) - wrong + np.roll(wrong, 1, axis=1)


PUBLISHED = {
    "focal": averaged(lambda p: -((1 - p) ** 2) * np.log(p)),
    "gce": averaged(lambda p: (1 - p**0.7) / 0.7),
    "mae": averaged(lambda p: 1 - p),
    "sce": averaged(lambda p: -0.1 * np.log(p) + 4 * (1 - p)),
    "poly": averaged(lambda p: -np.log(p) + 1 - p),
    "smoothed": lambda z, t: cross_entropy(z, 0.9 * t + 0.1 / t.shape[1]),
    "forward": lambda z, t: -np.sum(t * np.log(softmax(z, axis=1) @ transitions(t.shape[1])), 1),
    "modified_huber": against_the_rest(
        lambda m: np.where(m >= -1, np.maximum(0, 1 - m) ** 2, -4 * m)
    ),
}


def classes_of(n, d, classes, seed=0):
    """Columns in mixed units, labels drawn from a softmax, and its probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    chances = softmax(X @ rng.normal(size=(d, classes)) * 2 / d**0.5, axis=1)
    y = np.argmax(np.log(chances) + rng.gumbel(size=chances.shape), axis=1)
    return X * np.geomspace(0.7, 3, d) + 0.5, y, chances


class Reference:
    """The objective of a plane, and its least value. `targets` are labels, or (n, K)."""

    def __init__(self, loss, X, targets, l2=0.0, penalty=None, weight=None):
        self.loss, self.X, self.l2, self.weight = loss, X, l2, weight
        self.targets = np.eye(targets.max() + 1)[targets] if targets.ndim == 1 else targets
        self.penalty = penalty or (lambda w: 0)

    def __call__(self, plane):
        w, scores = plane[0], self.X @ plane[0].T + plane[1]
        scores = np.column_stack([-scores, scores]) / 2 if w.ndim == 1 else scores
        mean = np.average(self.loss(scores, self.targets), weights=self.weight)
        return mean + self.l2 / 2 * np.sum(w**2) + self.penalty(w)

    def least(self):
        """By BFGS from 0, on central differences."""
        classes, d = self.targets.shape[1], self.X.shape[1]
        shape = (classes,) * (classes > 2) + (d + 1,)

        def value(flat):
            return self((flat.reshape(shape)[..., :-1], flat.reshape(shape)[..., -1]))

        return minimize(value, np.zeros(shape).ravel(), jac="3-point", tol=1e-9).fun

    def check(self, fit):
        assert fit.status == "converged"
        np.testing.assert_allclose(fit.objective, self(fit.plane), rtol=1e-10)
        assert fit.objective <= self.least() * (1 + 1e-8)  # SciPy's optimum may be only local.
