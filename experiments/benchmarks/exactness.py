"""How far a plane is from the optimum of log-loss, in NumPy, from rows that come in blocks."""

import numpy as np
from scipy.special import expit


def gap(blocks, theta, l2):
    """What a Newton step would gain, relatively. A block is X, y, weight."""
    theta, sums = np.asarray(theta, float), [0.0] * 4
    for X, y, weight in blocks:
        Z, signs = np.column_stack([X, np.ones(len(X))]), 2.0 * y - 1
        margins = signs * (Z @ theta)
        slopes, bends = -weight * signs * expit(-margins), weight * expit(margins) * expit(-margins)
        own = (
            weight.sum(dtype=float),
            weight @ np.logaddexp(0, -margins),
            slopes @ Z,
            Z.T * bends @ Z,
        )
        sums = [total + part for total, part in zip(sums, own, strict=True)]
    value, gradient, hessian = (part / sums[0] for part in sums[1:])
    ridge = np.append(np.full(theta.size - 1, l2), 0)
    gradient += ridge * theta
    gain = gradient @ np.linalg.solve(hessian + np.diag(ridge), gradient) / 2
    return gain / (value + ridge @ theta**2 / 2)
