"""The Gaussian that Hamiltonian moves are split around, fitted from points and gradients."""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array


class Frame:
    """Coordinates ``z`` in which ``point = mean + factor @ z`` is nearly standard Normal.

    Each fit makes the covariances of the points and of their gradients agree, which minimises the
    Fisher divergence. For a Gaussian, cut by walls or not, that is exact wherever the points lie.
    It needs neither a Hessian nor a mode, which hierarchical posteriors lack.

    Parameters
    ----------
    points, gradients : array
        One row a point; they set the first, diagonal fit.
    walls : (A, b)
        The constraints ``A @ point <= b``.
    """

    def __init__(self, points: Array, gradients: Array, walls: tuple[Array, Array]) -> None:
        self._walls = walls
        spread, steepness = _spread(points), _spread(gradients)
        with np.errstate(all="ignore"):
            scale = np.sqrt(spread / steepness)
        # A flat direction, as between the walls of a uniform prior, has only its spread.
        scale = np.where((scale > 0) & (scale < 1e3 * spread), scale, spread)
        scale[scale == 0] = 1.0
        self.mean = np.median(points, axis=0)
        self.factor, self.inverse = np.diag(scale), np.diag(1 / scale)
        self._publish()

    @property
    def widths(self) -> Array:
        """The standard deviation of each coordinate."""
        return np.sqrt(np.einsum("ij,ij->i", self.factor, self.factor))

    def whiten(self, points: Array) -> Array:
        """Return points in the frame's coordinates."""
        return (points - self.mean) @ self.inverse.T

    def fit(self, points: Array, gradients: Array, weights: Array) -> None:
        """Correct the frame in the directions that the points and gradients span."""
        count, size = points.shape
        places, slopes = self.whiten(points), gradients @ self.factor
        # One point far out in a tail, or on a cliff, must not set the frame for all.
        extent = np.einsum("ij,ij->i", places, places) + np.einsum("ij,ij->i", slopes, slopes)
        weights = weights * np.minimum(1, 4 * np.sort(extent)[count // 2] / np.fmax(extent, 1e-300))
        if not 0 < weights.sum() < np.inf:
            return
        weights /= weights.sum()
        centre, drift = weights @ places, weights @ slopes
        root = np.sqrt(weights)[:, None]
        places, slopes = root * (places - centre), root * (slopes - drift)
        # With many coordinates, only the span of the points and gradients can be corrected.
        basis = np.linalg.qr(np.vstack([places, slopes]).T)[0] if size > 2 * count else None
        if basis is not None:
            places, slopes = places @ basis, slopes @ basis
        identity = np.eye(places.shape[1])
        # Directions that few points cover lean on the frame as it was.
        ridge = min(0.3, 0.25 * size / count) * identity
        try:
            lower = np.linalg.cholesky(slopes.T @ slopes + ridge)
            values, vectors = np.linalg.eigh(lower.T @ (places.T @ places + ridge) @ lower)
        except np.linalg.LinAlgError:
            return
        # The new covariance S solves S @ cov(slopes) @ S = cov(places); root @ root.T is S.
        fourth = np.clip(values, 1e-12, None) ** 0.25
        root, unroot = np.linalg.solve(lower.T, vectors * fourth), (lower @ vectors / fourth).T
        if basis is None:
            factor, inverse = self.factor @ root, unroot @ self.inverse
        else:
            factor = self.factor + (self.factor @ basis) @ (root - identity) @ basis.T
            inverse = self.inverse + basis @ (unroot - identity) @ (basis.T @ self.inverse)
        mean = self.mean + self.factor @ centre + factor @ (factor.T @ (weights @ gradients))
        if np.isfinite(mean).all() and np.isfinite(inverse).all():
            self.mean, self.factor, self.inverse = mean, factor, inverse
            self._publish()

    def _publish(self) -> None:
        self.arrays: Any = (
            self.mean,
            self.factor,
            np.ascontiguousarray(self.factor.T),
            self.inverse,
            *whitened_walls(self._walls, self.mean, self.factor),
        )


def whitened_walls(walls: tuple[Array, Array], mean: Array, factor: Array) -> tuple[Array, ...]:
    """Express walls on ``mean + factor @ z`` in ``z``, as `ppts.samplers.hmc.rotate` takes them."""
    matrix, bounds = walls
    normals = matrix @ factor
    lengths = np.sqrt(np.einsum("ij,ij->i", normals, normals)).clip(1e-300)
    normals /= lengths[:, None]
    return normals, (bounds - matrix @ mean) / lengths, normals @ normals.T


def _spread(values: Array) -> Array:
    """A standard deviation that heavy tails do not inflate."""
    low, high = np.quantile(values, [0.16, 0.84], axis=0)
    return np.where(high > low, (high - low) / 2, values.std(axis=0))
