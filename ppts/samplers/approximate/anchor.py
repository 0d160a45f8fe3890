"""A finished fit, into which later rows are folded without another pass over the old ones.

The fit keeps its points. A new row adds its gradient at each of them, and one Newton step from the
sums gives the new Gaussian. That is exact for a Gaussian likelihood, and undone by a negative
weight.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from ppts.kernels.machine import Array, kernel
from ppts.samplers.approximate.density import LogPosterior
from ppts.samplers.approximate.design import Design
from ppts.samplers.gaussian import GaussianFit

# A gradient of more standard deviations than this leaves a rounding error that shows.
_STEEPEST = 1e12


class FitError(ValueError):
    """No Gaussian can be fitted from this start."""


class Anchor:
    """The points of a fit, and what has changed at them since.

    Parameters
    ----------
    frame : GaussianFit
        It whitens the posterior, and turns the design's places into the points.
    design : Design
    likelihood : array
        The log likelihood and its gradient at the points.
    base : array, optional
        The whitened slope above the whitened precision; by default those of ``frame``.

    Attributes
    ----------
    change : array
        What rows and discounts have added to ``likelihood``.
    converged : bool
    blocked : bool
        Whether the fit ended against a region of zero density.
    """

    converged, blocked = True, False

    def __init__(
        self, frame: GaussianFit, design: Design, likelihood: Array, base: Array | None = None
    ) -> None:
        self.frame, self.design, self.points = frame, design, frame.points(design.places)
        self._likelihood, self.change = likelihood, np.zeros_like(likelihood)
        size = len(frame.mean)
        # Turns a squared gradient into a bound on its square in standard deviations.
        self._spread = float(np.vdot(frame.factor, frame.factor))
        if frame.factor.ndim == 2:
            self._base = np.eye(size + 1, size, -1) if base is None else base

    def evidence(self, density: LogPosterior) -> float:
        """Return the evidence lower bound, or Laplace's estimate, up to a constant."""
        factor = self.frame.factor
        entropy = np.log(factor).sum() if factor.ndim == 1 else np.linalg.slogdet(factor)[1]
        return float(self.design.reader[0] @ density(self.points)[0][:, 0] + entropy)

    def fold(self, change: Array) -> bool:
        """Add what rows give at the points, unless its rounding error would outlast them."""
        if not np.vdot(change, change) * self._spread < _STEEPEST**2:
            return False
        self.change += change
        return True

    def discount(self, factor: float) -> None:
        """Multiply the weight of every row so far."""
        self.change += (factor - 1) * (self._likelihood + self.change)

    def solve(self) -> tuple[GaussianFit, float]:
        """Return the Gaussian with the changes, and the strain that they put on the fit.

        The strain is about the share by which ordinary rows would have had to grow to move the
        fit as far. It is not finite if the changes give no Gaussian.
        """
        mean, factor = self.frame
        if factor.ndim == 1:
            moved = np.empty((2, len(mean)))
            strain = _solve_diagonal(self.design.places, self.change, mean, factor, moved)
            return GaussianFit(moved[0], moved[1]), strain
        total = self._base.copy()
        strain = _add_change(self.design.reader.dot(self.change)[:, 1:].dot(factor), total)
        lower, failed = dpotrf(total[1:], 1)
        if failed:
            return self.frame, np.inf
        inverse = dtrtri(lower, 1)[0]
        factor = factor.dot(inverse.T)
        return GaussianFit(mean + factor.dot(inverse.dot(total[0])), factor), strain


def expand(design: Design, results: Array, factor: Array) -> tuple[Array, Array]:
    """Return the whitened slope and precision that the results at a design's points show."""
    read = design.reader @ results[:, 1:] @ factor
    return read[0], -(read[1:] + read[1:].T) / 2


def distance(first: GaussianFit, second: GaussianFit) -> float:
    """Return how far apart two Gaussians are, in standard deviations of a typical coordinate."""
    ratios = (
        first.factor / second.factor
        if first.factor.ndim == 1
        else np.linalg.norm(np.linalg.solve(second.factor, first.factor), axis=1)
    )
    return float(np.sqrt(np.mean(second.places(first.mean) ** 2 + np.log(ratios) ** 2)))


@kernel
def _add_change(read: Array, total: Array) -> float:
    """Add a slope and a Hessian to a slope and a precision, and return the strain."""
    size = read.shape[1]
    worst = moved = turned = 0.0
    for i in range(size):
        total[0, i] += read[0, i]
        moved += read[0, i] ** 2
        worst = max(worst, read[0, i] ** 2 / 9, abs(read[1 + i, i]))
        for j in range(size):
            bend = (read[1 + i, j] + read[1 + j, i]) / 2
            total[1 + i, j] -= bend
            turned += bend**2 if i != j else 0.0
    return max(worst, moved / size, turned / 2) if np.isfinite(moved + turned) else np.inf


@kernel
def _solve_diagonal(places: Array, change: Array, mean: Array, scale: Array, out: Array) -> float:
    """Write the new means and scales to ``out``, and return the strain."""
    count, size = places.shape
    slopes, bends = np.zeros(size), np.zeros(size)
    for k in range(count):
        for j in range(size):
            slopes[j] += change[k, 1 + j]
            bends[j] += change[k, 1 + j] * places[k, j]
    worst = moved = 0.0
    for j in range(size):
        slope, bend = slopes[j] * scale[j] / count, bends[j] * scale[j] / count
        out[0, j], out[1, j] = mean[j] + scale[j] * slope / (1 - bend), scale[j] / np.sqrt(1 - bend)
        moved += slope**2
        worst = max(worst, slope**2 / 9, abs(bend))
    return max(worst, moved / size) if np.isfinite(moved) else np.inf
