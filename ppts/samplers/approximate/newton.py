"""Fits a dense Gaussian by Newton steps: to the mode, or to the highest evidence lower bound.

Both want a zero slope and a precision equal to the curvature. Laplace reads them at the mean, and
variational inference averages them over the Gaussian, where the step is the natural gradient's.
"""

import numpy as np

from ppts.kernels.machine import Array
from ppts.samplers.approximate.anchor import Anchor, FitError, expand
from ppts.samplers.approximate.density import LogPosterior, usable
from ppts.samplers.approximate.design import Design
from ppts.samplers.gaussian import GaussianFit

_MAX_STEPS = 150
# One step may change a precision by no more than these factors.
_WIDEST, _NARROWEST = 0.02, 1e6
_SHORTEST = 1e-12
# Kinks stop the climb short of a tight tolerance; this near, in standard deviations, will do.
NEAR_ENOUGH = 0.1


def first_results(
    density: LogPosterior, design: Design, start: GaussianFit
) -> tuple[GaussianFit, Array, Array]:
    """Narrow a Gaussian until the density can be evaluated at all its points."""
    for _ in range(20):
        results, likelihood = density(start.points(design.places))
        if usable(results).all():
            return start, results, likelihood
        start = GaussianFit(start.mean, start.factor / 4)
    raise FitError


def fit(density: LogPosterior, design: Design, start: GaussianFit, tolerance: float) -> Anchor:
    """Climb from a Gaussian until the next step is below the tolerance, in standard deviations."""
    frame, results, likelihood = first_results(density, design, start)
    length, blocked = 1.0, 0
    for remaining in range(_MAX_STEPS, -1, -1):
        slope, precision = expand(design, results, frame.factor)
        bends, axes = np.linalg.eigh(precision)
        rises = slope @ axes
        step = rises / np.maximum(np.abs(bends), _WIDEST)
        stretches = -0.5 * np.log(bends.clip(_WIDEST, _NARROWEST))
        # A mode does not depend on the frame, which need only be near the right size.
        error = max(np.abs(axes @ step).max(), np.abs(stretches).max() * (not design.local))
        if np.abs(stretches).max() > 0.25:
            error = np.inf
        if error < tolerance or not remaining:
            break
        curved, length, hit = np.maximum(bends, 0), min(2 * length, 1.0), False
        while length > _SHORTEST:
            scales = np.exp(stretches * (1 if design.local and not hit else length))
            move, reshape = axes @ (length * step), (axes * scales) @ axes.T
            trial = GaussianFit(frame.points(move), frame.factor @ reshape)
            tried = density(trial.points(design.places))
            promised = length * rises @ step - length**2 / 2 * curved @ step**2
            gained = design.reader[0] @ (tried[0][:, 0] - results[:, 0])
            if not design.local:
                promised += length * stretches.sum() - curved @ (scales**2 - 1) / 2
                gained += length * stretches.sum()
            if not usable(tried[0]).all():
                hit = True
            elif gained >= 0.25 * promised - 1e-13 * (1 + abs(results[0, 0])):
                frame, (results, likelihood) = trial, tried
                break
            length /= 3
        blocked = blocked + 1 if hit else 0
        if length <= _SHORTEST or blocked > 10:
            break
    # The last step is taken unseen, which makes the fit of a Gaussian exact.
    base = np.vstack([slope, precision]) if error < tolerance else None
    anchor = Anchor(frame, design, likelihood, base)
    anchor.converged, anchor.blocked = bool(error < NEAR_ENOUGH), blocked > 0
    return anchor
