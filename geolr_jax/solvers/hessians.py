"""A curvature matrix for each member of a batch, without a copy for each where they share one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve

from geolr_jax.operators.blocks import dot
from geolr_jax.problems.curvature import damping
from geolr_jax.problems.oracle import Oracle
from geolr_jax.solvers.factoring import for_each_member
from geolr_jax.threads import single_threaded_blas

DAMPING = {True: 1e-6, False: 1e-13}  # Of the diagonal, by whether it was read in float32.
MOST_INFLATION = {True: 3e4, False: 1e8}  # Of the inverse. Well short of 1 / damping.
LARGEST = 2048  # Coordinates, of any matrix.
HELD_CELLS = 2**24  # Of the arrays that a chunk of members holds.
PROBES = 3
MOST_BATCHED = 64  # Coordinates. With more, SciPy's Cholesky routines beat NumPy's general solve.
FEW = 24  # Coordinates. With more, it pays to cut out those that are free, member by member.


class Hessians(NamedTuple):
    """hessians[which] + diag(added) + Σ gained gainedᵀ − lost lostᵀ"""

    hessians: Any  # One for all, one for each, or with `which` a few.
    which: Any  # None if each has its own.
    added: Any
    sizes: Any = None  # What the diagonal would be if each column curved as much as any.
    updates: np.ndarray | None = None  # (members, 2 · updates, size): gained and lost in turn.

    @classmethod
    def of(
        cls, oracle: Oracle, hessians: np.ndarray, in_float32: bool, which: Any = None
    ) -> "Hessians":
        """With the ridge and damping, and stiff along directions that no step may take."""
        largest, hessians = largest_curvature(hessians), _without_shifts(oracle, hessians)
        if which is None:
            which = np.arange(len(oracle.l2)) % len(hessians)
        sizes = largest[which, None] + oracle.l2 + 1e-300
        return cls(hessians, which, oracle.l2 + DAMPING[in_float32] * sizes + ~oracle.moving, sizes)

    @classmethod
    def damped(cls, hessians: Any, share: Any) -> "Hessians":
        return cls(hessians, None, damping(hessians.diagonal(0, -2, -1), share))

    def times(self, vectors: Any) -> Any:
        """Of the shape (..., members, size)."""
        by_member = vectors.reshape(-1, *self.added.shape).swapaxes(0, 1)
        if len(self.hessians) == 1:
            flat = by_member.reshape(-1, vectors.shape[-1])
            product = dot(flat, self.hessians[0]).reshape(by_member.shape)
        else:
            product = dot(by_member, self.hessians)
        if self.updates is not None:
            product += (by_member @ self.updates.mT * self._signs) @ self.updates
        return product.swapaxes(0, 1).reshape(vectors.shape) + self.added * vectors

    def solve(self, vectors: Any, free: Any = None) -> Any:
        """For vectors (members, size, count), among the coordinates that are free."""
        size = self.added.shape[1]
        if not isinstance(vectors, np.ndarray):
            free = jnp.ones(self.added.shape, bool) if free is None else free
            return for_each_member(_by_cholesky, self.hessians, self.added, vectors, free)
        if self.which is None:
            return self._replace(which=np.arange(len(vectors))).solve(vectors, free)
        if size <= (MOST_BATCHED if free is None else FEW):
            matrices = self.hessians[self.which]
            if self.updates is not None:
                matrices += self.updates.mT * self._signs @ self.updates
            if free is not None:
                matrices *= free[:, None] & free[..., None]
            matrices.reshape(len(matrices), -1)[:, :: size + 1] += self.added
            return solved(matrices, vectors)
        with _lapack() as lapack:
            return self._solve_each(lapack.dposv, vectors, free)

    def _solve_each(self, dposv: Any, vectors: np.ndarray, free: np.ndarray | None) -> np.ndarray:
        found, everywhere = np.zeros(vectors.shape), np.arange(self.added.shape[1])
        for member in range(len(found)) if free is None else np.flatnonzero(free.any(axis=1)):
            kept = everywhere if free is None else free[member].nonzero()[0]
            face = self.hessians[self.which[member]].take(kept, axis=0)
            face = face if kept.size == everywhere.size else face.take(kept, axis=1)
            if self.updates is not None:
                updates = self.updates[member].take(kept, axis=1)
                face += updates.T * self._signs @ updates
            face.ravel()[:: kept.size + 1] += self.added[member, kept]
            _, part, failed = dposv(face.T, vectors[member, kept], lower=True, overwrite_a=True)
            found[member, kept] = np.nan if failed else part
        return found

    def are_well_conditioned(self, among: np.ndarray, in_float32: bool) -> np.ndarray:
        """Whether every direction has a fair share of curvature, which rounding cannot explain."""
        root = (np.sqrt(self.sizes) * among)[..., None]
        found = self.solve(root * _probes(among.shape[1]), None if among.all() else among)
        return np.sum((root * found) ** 2, axis=1).max(axis=1) < MOST_INFLATION[in_float32] ** 2

    @property
    def _signs(self) -> np.ndarray:
        assert self.updates is not None
        return _alternating(self.updates.shape[1])


def _without_shifts(oracle: Oracle, hessians: np.ndarray) -> np.ndarray:
    """Made stiff against moving all planes alike, where that gains nothing."""
    if (shifts := oracle.shifts) is None:
        return hessians
    alike = np.tile(np.diag(shifts), (planes := oracle.scaling.planes, planes))
    return hessians + abs(largest_curvature(hessians))[:, None, None] / planes * alike


def _by_cholesky(hessian: Any, added: Any, vectors: Any, free: Any) -> Any:
    matrix = jnp.where(free[:, None] & free, hessian, 0) + jnp.diag(added)
    return cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), vectors)


def solved(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """NaN for each singular matrix, where NumPy would refuse the whole batch."""
    try:
        return np.linalg.solve(matrices, vectors)
    except np.linalg.LinAlgError:
        regular, found = np.linalg.slogdet(matrices).sign != 0, np.full(vectors.shape, np.nan)
        found[regular] = np.linalg.solve(matrices[regular], vectors[regular])
        return found


def inverse_factor(matrix: np.ndarray) -> np.ndarray | None:
    """U⁻¹, where UᵀU is the matrix. None unless that is positive definite."""
    try:
        factor = np.linalg.cholesky(matrix, upper=True)
    except np.linalg.LinAlgError:
        return None
    if not np.isfinite(factor).all():
        return None
    if len(factor) <= MOST_BATCHED:
        return np.linalg.inv(factor)
    with _lapack() as lapack:
        return lapack.dtrtri(factor)[0]


@contextmanager
def _lapack() -> Iterator[Any]:
    """SciPy's routines, which are slow to load and bring a second BLAS to limit."""
    from scipy.linalg import lapack

    with single_threaded_blas():
        yield lapack


def curve_upwards(oracle: Oracle, hessians: Any, among: Any) -> np.ndarray:
    """Whether each Hessian, with its ridge, is positive definite among these coordinates."""
    coupled = among[:, None] & among[..., None]
    faces = np.nan_to_num(_without_shifts(oracle, hessians) * coupled, posinf=0, neginf=0)
    faces += np.where(among, oracle.l2, 1)[..., None] * np.eye(among.shape[1])
    if _factorises(faces):
        return np.ones(len(faces), bool)
    if among.shape[1] <= FEW // 2:  # Then eigenvalues cost less than a call for each member.
        return np.linalg.eigvalsh(faces)[:, 0] > 0
    return np.array([_factorises(face) for face in faces])


def _factorises(matrices: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True


def largest_curvature(hessians: np.ndarray) -> np.ndarray:
    return hessians.diagonal(0, 1, 2).max(axis=1)


@cache
def _alternating(count: int) -> np.ndarray:
    return (-1.0) ** np.arange(count)


@cache
def _probes(size: int) -> np.ndarray:
    """Fixed vectors, of which some has a fair part along any given direction."""
    return np.random.default_rng(0).standard_normal((size, PROBES))
