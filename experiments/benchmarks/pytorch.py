"""The accelerator's workloads, as fast as we can write them in PyTorch.

They use the ideas that geolr_jax does, in float32 without TF32. They check no input, need columns
of like scale, and prove nothing. Each returns θ with the intercept last, and any counts of rows.
"""

import torch

GOAL = 1e-9  # For the gap. The objective is about 0.5.
CELLS = 2**28  # Of an array with a value for each member and row.


def _ridge(X, l2):
    return torch.cat([X.new_full((X.shape[-1],), l2), X.new_zeros(1)])


def _with_ones(X):
    return torch.nn.functional.pad(X, (0, 1), value=1.0)


def _newton(Z, y, ridge, goal):
    """On a stack of problems. Also gives the last Hessians' factors."""
    theta, n = Z.new_zeros(len(Z), Z.shape[-1], 1), Z.shape[1]
    for _ in range(30):
        p = torch.sigmoid(Z @ theta)
        gradient = Z.mT @ (p - y[..., None]) / n + ridge[:, None] * theta
        hessian = torch.baddbmm(ridge.diag(), Z.mT, Z * (p * (1 - p)), alpha=1 / n)
        factor = torch.linalg.cholesky_ex(hessian).L
        step = torch.cholesky_solve(gradient, factor)
        theta -= step
        if (gradient * step).sum(1).max() / 2 < goal:
            break
    return theta[..., 0], factor


def _lbfgs(gradient_at, theta, inverse):
    """For each row of θ, on top of one inverse Hessian that all share."""
    gradient, pairs = gradient_at(theta), []
    for _ in range(50):
        step, alphas = gradient, []
        for s, y, rho in reversed(pairs):
            alphas.append(rho * (s * step).sum(1, True))
            step = step - alphas[-1] * y
        step = step @ inverse
        for (s, y, rho), alpha in zip(pairs, reversed(alphas), strict=True):
            step = step + (alpha - rho * (y * step).sum(1, True)) * s
        theta = theta - step
        if (gradient * step).sum(1).max() / 2 < GOAL:
            break
        change = -gradient + (gradient := gradient_at(theta))
        curved = -(step * change).sum(1, True)
        pairs.append((-step, change, torch.where(curved > 0, 1 / curved, 0)))
    return theta


def _gradient(X, y, ridge, counts=None):
    def at(theta):
        residuals = torch.addmm(theta[:, -1:], theta[:, :-1], X.T).sigmoid_().sub_(y)
        if counts is not None:
            residuals.mul_(counts)
        return torch.cat([residuals @ X, residuals.sum(1, True)], 1) / len(X) + ridge * theta

    return at


def one_fit(X, y, l2, _):
    """Newton on a sample, then L-BFGS on all rows."""
    y, ridge, stride = y.float(), _ridge(X, l2), max(1, len(X) // (1000 * X.shape[1]))
    theta, factor = _newton(_with_ones(X[None, ::stride]), y[None, ::stride], ridge, 1e-4)
    return _lbfgs(_gradient(X, y, ridge), theta, torch.cholesky_inverse(factor[0])), None


def resamples(X, y, l2, count):
    """Every resample starts from the full fit, and borrows its Hessian."""
    y, ridge, n, found = y.float(), _ridge(X, l2), len(X), []
    theta, factor = _newton(_with_ones(X[None]), y[None], ridge, 1e-4)
    inverse = torch.cholesky_inverse(factor[0])
    for members in torch.arange(count).split(max(1, CELLS // n)):
        drawn = torch.randint(n, (len(members), n), device=X.device)
        counts = X.new_zeros(drawn.shape).scatter_add_(1, drawn, X.new_ones(1).expand_as(drawn))
        start = theta.expand(len(members), -1)
        found.append((_lbfgs(_gradient(X, y, ridge, counts), start, inverse), counts[:8].clone()))
    return torch.cat([theta for theta, _ in found]), found[0][1]


def many_small(X, y, l2, _):
    """Newton on a chunk of problems at once. A last step squares the gap."""
    size, ridge = max(1, CELLS // X[0].numel()), _ridge(X, l2)
    chunks = zip(X.split(size), y.split(size), strict=True)
    return torch.cat([_newton(_with_ones(x), y.float(), ridge, 1e-5)[0] for x, y in chunks]), None
