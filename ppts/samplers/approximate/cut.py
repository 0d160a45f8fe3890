"""Fits a Gaussian that walls or a Potential cut, by matching gradients over its own draws.

The uncut Gaussian may lie almost wholly where the density is zero, so fixed points around its mean
are of no use. The fit is exact where the posterior is itself a cut Gaussian.
"""

import numpy as np
import scipy

from ppts.kernels.machine import Array
from ppts.samplers.approximate.allowed import draw
from ppts.samplers.approximate.anchor import Anchor, FitError, expand
from ppts.samplers.approximate.density import LogPosterior, usable
from ppts.samplers.approximate.design import Design, averaging, stencil
from ppts.samplers.gaussian import GaussianFit

MAX_DENSE = 2000
_MAX_STEPS = 200
_SETTLED = 0.01
# Transforms round to the ends of their range beyond this, which only looks like a cut.
_SATURATED = 30.0
# The least precision, relative to the draws' spread: between close walls there may be none.
_FLATTEST = 0.01
# Once the bound has stopped rising, this many noisy fits are averaged.
_AVERAGED = 3


class _Cloud:
    """Draws of a cut Gaussian, with its quadratic and the posterior's in their whitened frame."""

    def __init__(
        self, density: LogPosterior, gaussian: GaussianFit, points: Array, local: bool
    ) -> None:
        results, likelihood = density(points)
        kept = usable(results)
        if kept.sum() < 2 * density.size + 8:
            raise FitError
        points, results, self.likelihood = points[kept], results[kept], likelihood[kept]
        centre = points.mean(axis=0)
        upper = np.linalg.qr((points - centre) / np.sqrt(len(points)), "r")
        if not np.abs(upper.diagonal()).min() > 0:
            raise FitError
        self.frame, self.inside = GaussianFit(centre, upper.T), points[results[:, 0].argmax()]
        # A Gaussian with the same spread stands in for the entropy of the cut one.
        self.bound = results[:, 0].mean() + np.log(np.abs(upper.diagonal())).sum()
        self.noise = 0.5 + 3 * np.sqrt(density.size / len(points))
        self.design: Design = averaging(self.frame.places(points))
        if local:
            near = density(self.frame.points(stencil(density.size).places))
            if usable(near[0]).all():
                self.design, (results, self.likelihood) = stencil(density.size), near
        slope, precision = expand(self.design, results, self.frame.factor)
        bends, axes = np.linalg.eigh(precision)
        self.wanted = np.vstack([slope, (axes * bends.clip(_FLATTEST, 1e12)) @ axes.T])
        ratio = np.linalg.solve(gaussian.factor, self.frame.factor)
        self.held = np.vstack([-gaussian.places(centre) @ ratio, ratio.T @ ratio])

    def anchor(self, share: float) -> Anchor:
        """Go a share of the way from the Gaussian's quadratic to the posterior's."""
        base = self.held + share * (self.wanted - self.held)
        return Anchor(self.frame, self.design, self.likelihood, base)


def is_met(density: LogPosterior, anchor: Anchor, rng: np.random.Generator) -> bool:
    """Tell whether a fit that did not converge was stopped by a region of zero density."""
    if not anchor.blocked:
        return False
    space, near = density.model.space, anchor.frame.points(rng.normal(0, 3, (64, density.size)))
    for free in space.free:
        if free.transform is not None:
            near = near[np.abs(near[:, space.raw_slices[free.name]]).max(axis=1) < _SATURATED]
    return bool(np.isneginf(density(near)[0][:, 0]).any())


def fit(
    density: LogPosterior,
    local: bool,
    start: GaussianFit,
    inside: Array,
    rng: np.random.Generator,
) -> tuple[Anchor, Array]:
    """Return the fit, and a point of high density.

    A ``local`` fit reads slope and curvature at the mean of the draws, and any other averages
    them over the draws.
    """
    if density.size > MAX_DENSE:
        raise ValueError(
            f"Walls or a Potential cut the posterior of {density.size:,} parameters, and an "
            f"approximation can then take {MAX_DENSE:,}. Write the constraint as a transform."
        )
    count = 100 + 4 * density.size

    def look(gaussian: GaussianFit) -> _Cloud:
        points = draw(density.model, gaussian, inside, count + 8, rng, turns=1)
        return _Cloud(density, gaussian, points[8:], local)

    cloud, share, calm = look(start.dense()), 1.0, 0
    for _ in range(_MAX_STEPS):
        inside = cloud.inside
        if np.abs(cloud.wanted - cloud.held).max() < _SETTLED:
            return cloud.anchor(1.0), inside
        anchor = cloud.anchor(min(share, 1 / (1 + calm)))
        if calm >= _AVERAGED - 1:
            return anchor, inside
        try:
            trial = look(anchor.solve()[0])
            gained = (trial.bound - cloud.bound) / cloud.noise
        except FitError:
            gained = -np.inf
        if gained > -1:
            cloud, share, calm = trial, min(2 * share, 1.0), calm + 1 if gained < 1 else 0
        else:
            share /= 3
    anchor = cloud.anchor(0.0)
    anchor.converged = False
    return anchor, inside


def decorrelate(gaussian: GaussianFit, walls: tuple[Array, Array]) -> GaussianFit:
    """Keep the diagonal of the precision, and the mode between the walls with its slope."""
    normals, offsets, _ = gaussian.whiten_walls(walls)
    nearest = np.zeros(len(gaussian.mean))
    if len(offsets) and offsets.min() < 0:
        # Lawson and Hanson's least-distance programme, scaled to keep its last residual large.
        unit = -offsets.min()
        system, goal = -np.vstack([normals.T, offsets / unit]), np.append(nearest, 1.0)
        residual = system @ scipy.optimize.nnls(system, goal, maxiter=50 * len(offsets))[0] - goal
        nearest = -unit * residual[:-1] / residual[-1]
    inverse = np.linalg.inv(gaussian.factor)
    precisions = (inverse**2).sum(axis=0)
    return GaussianFit(gaussian.points(nearest) - nearest @ inverse / precisions, precisions**-0.5)
