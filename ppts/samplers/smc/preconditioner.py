"""The Gaussian that Hamiltonian moves are split around, fitted from points and gradients.

Each fit makes the covariances of the points and of their gradients agree, which minimises the
Fisher divergence, as nutpie's mass matrix does. For a Gaussian, cut by walls or not, that is exact
wherever the points lie. It needs neither a Hessian nor a mode, which hierarchical posteriors lack.
"""

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.walls import Walls
from ppts.samplers.gaussian import GaussianFit
from ppts.samplers.smc import tuning
from ppts.samplers.smc.state import States


class Preconditioner:
    """Coordinates in which a target is nearly standard Normal. It never changes.

    Parameters
    ----------
    gaussian : GaussianFit
        With a matrix for its factor.
    inverse : array
        The inverse of that matrix.
    walls : (A, b)

    Attributes
    ----------
    packed : tuple
        The mean, the factor, its transpose, its inverse and the whitened walls, for kernels.
    """

    def __init__(self, gaussian: GaussianFit, inverse: Array, walls: Walls) -> None:
        self.gaussian, self._inverse, self._walls = gaussian, inverse, walls
        transpose = np.ascontiguousarray(gaussian.factor.T)
        self.packed = *gaussian, transpose, inverse, *gaussian.whiten_walls(walls)

    def __deepcopy__(self, memo: dict) -> "Preconditioner":
        return self

    @staticmethod
    def diagonal(states: States, walls: Walls) -> "Preconditioner":
        """Fit each coordinate on its own."""
        spread, steepness = _spread(states.continuous_position), _spread(states.gradient)
        with np.errstate(all="ignore"):
            scale = np.sqrt(spread / steepness)
        # A flat direction, as between the walls of a uniform prior, has only its spread.
        scale = np.where((scale > 0) & (scale < tuning.FLAT_RATIO * spread), scale, spread)
        scale[scale == 0] = 1.0
        gaussian = GaussianFit(np.median(states.continuous_position, axis=0), np.diag(scale))
        return Preconditioner(gaussian, np.diag(1 / scale), walls)

    @property
    def widths(self) -> Array:
        """The standard deviation of each coordinate."""
        return np.sqrt(np.einsum("ij,ij->i", self.gaussian.factor, self.gaussian.factor))

    def places(self, points: Array) -> Array:
        """Return what ``gaussian.places`` would, without solving a system."""
        return (points - self.gaussian.mean) @ self._inverse.T

    def refitted(self, states: States, weights: Array) -> "Preconditioner":
        """Correct the fit in the directions that some states and their gradients span."""
        old, count, size, gradients = self.gaussian, len(states), states.continuous, states.gradient
        places, slopes = self.places(states.continuous_position), old.slopes(gradients)
        # One point far out in a tail, or on a cliff, must not set the fit for all.
        extent = np.einsum("ij,ij->i", places, places) + np.einsum("ij,ij->i", slopes, slopes)
        usual = tuning.OUTLYING * np.sort(extent)[count // 2]
        weights = weights * np.minimum(1, usual / np.fmax(extent, 1e-300))
        if not 0 < weights.sum() < np.inf:
            return self
        weights /= weights.sum()
        centre, drift = weights @ places, weights @ slopes
        root = np.sqrt(weights)[:, None]
        places, slopes = root * (places - centre), root * (slopes - drift)
        # With many coordinates, only the span of the points and gradients can be corrected.
        basis = np.linalg.qr(np.vstack([places, slopes]).T)[0] if size > 2 * count else None
        if basis is not None:
            places, slopes = places @ basis, slopes @ basis
        identity = np.eye(places.shape[1])
        # Directions that few points cover lean on the fit as it was.
        ridge = min(tuning.MAX_RIDGE, tuning.RIDGE * size / count) * identity
        try:
            lower = np.linalg.cholesky(slopes.T @ slopes + ridge)
            values, vectors = np.linalg.eigh(lower.T @ (places.T @ places + ridge) @ lower)
        except np.linalg.LinAlgError:
            return self
        # The new covariance S solves S @ cov(slopes) @ S = cov(places); root @ root.T is S.
        fourth = np.clip(values, 1e-12, None) ** 0.25
        root, unroot = np.linalg.solve(lower.T, vectors * fourth), (lower @ vectors / fourth).T
        if basis is None:
            factor, inverse = old.factor @ root, unroot @ self._inverse
        else:
            factor = old.factor + (old.factor @ basis) @ (root - identity) @ basis.T
            inverse = self._inverse + basis @ (unroot - identity) @ (basis.T @ self._inverse)
        mean = old.points(centre) + factor @ (factor.T @ (weights @ gradients))
        if not (np.isfinite(mean).all() and np.isfinite(inverse).all()):
            return self
        return Preconditioner(GaussianFit(mean, factor), inverse, self._walls)


def _spread(values: Array) -> Array:
    """A standard deviation that heavy tails do not inflate."""
    low, high = np.quantile(values, tuning.ONE_SIGMA, axis=0)
    return np.where(high > low, (high - low) / 2, values.std(axis=0))
