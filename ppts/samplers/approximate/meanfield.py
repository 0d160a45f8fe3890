"""Fits independent Normals to the highest evidence lower bound, by L-BFGS and with no matrix."""

import contextlib

import numpy as np
import scipy
from scipy.linalg import hadamard

from ppts.kernels.machine import Array
from ppts.samplers.approximate.anchor import Anchor
from ppts.samplers.approximate.density import LogPosterior, usable
from ppts.samplers.approximate.design import PAIRS, Design
from ppts.samplers.approximate.newton import NEAR_ENOUGH, first_results
from ppts.samplers.gaussian import GaussianFit

_RESTARTS = 60
_FEW_ROWS = 32
_MAX_FLIPS = 32
# Logarithms of scales are stretched by this, so that the bound's curvature is one in them too.
_ROOT_TWO = np.sqrt(2.0)


class _Blocked(Exception):
    """A trial reached a point with no finite density."""


class _Climb:
    """The negative bound in the coordinates of one Gaussian, and the best trial so far."""

    def __init__(
        self,
        density: LogPosterior,
        design: Design,
        start: GaussianFit,
        results: Array,
        likelihood: Array,
    ) -> None:
        self._density, self._places, self._start = density, design.places, start
        self._first, self._level = (results, likelihood), results[:, 0].mean()
        self._lowest = np.inf
        self(np.zeros(2 * len(start.mean)))

    def __call__(self, steps: Array) -> tuple[float, Array]:
        move, stretches = steps.reshape(2, -1)
        growth = np.exp(stretches / _ROOT_TWO)
        trial = GaussianFit(self._start.points(move), self._start.factor * growth)
        tried = self._density(trial.points(self._places)) if steps.any() else self._first
        results = tried[0]
        if not usable(results.ravel()):
            raise _Blocked
        loss = self._level - results[:, 0].mean() - stretches.sum() / _ROOT_TWO
        slope = results[:, 1:].mean(axis=0) * self._start.factor
        widening = (1 - _bends(self._places, results, trial.factor)) / _ROOT_TWO
        if loss <= self._lowest:
            self._lowest, self.best, self.steps = loss, (trial, *tried), steps.copy()
            self.error = max(np.abs(slope * growth).max(), np.abs(widening).max())
        return loss, -np.concatenate([slope, widening])


def fit(density: LogPosterior, design: Design, start: GaussianFit, tolerance: float) -> Anchor:
    """Climb from a Gaussian until the whitened gradient of the bound is below the tolerance."""
    # Along a correlated direction, a small gradient can hide a long way still to go.
    tolerance = min(tolerance, 1e-4 if density.table.size <= _FEW_ROWS else 0.01)
    best = first_results(density, design, start)
    radius, blocked = 3.0, 0
    for _ in range(_RESTARTS):
        # Each restart whitens again, and stays in a box that grows while it holds the climb back.
        climb = _Climb(density, design, *best)
        if climb.error < tolerance:
            break
        box = np.repeat([radius, min(radius, 3.0)], len(start.mean))
        options = {"gtol": min(tolerance, radius / 10), "ftol": 0, "maxfun": 200, "maxcor": 20}
        blocked += 1
        with contextlib.suppress(_Blocked):
            bounds = scipy.optimize.Bounds(-box, box)
            scipy.optimize.minimize(
                climb, 0 * box, jac=True, method="L-BFGS-B", bounds=bounds, options=options
            )
            blocked = 0
        best = climb.best
        stalled = not blocked and not climb.steps.any()
        if climb.error < tolerance or stalled or radius < 1e-3:
            break
        held = np.abs(climb.steps).max() >= radius
        radius *= 0.25 if blocked else 4 if held else 1
    frame, _, likelihood = best
    if len(start.mean) > PAIRS and climb.error < NEAR_ENOUGH:
        frame, _, likelihood = first_results(density, design, _rescale(density, design, frame))
    anchor = Anchor(frame, design, likelihood)
    anchor.converged, anchor.blocked = bool(climb.error < NEAR_ENOUGH), radius < 0.1
    return anchor


def _bends(places: Array, results: Array, scale: Array) -> Array:
    """Return the whitened mean curvature in each coordinate, by Stein's identity."""
    return -np.einsum("kj,kj->j", places, results[:, 1:]) * scale / len(places)


def _rescale(density: LogPosterior, design: Design, frame: GaussianFit) -> GaussianFit:
    """Correct the scales with copies of the design, flipped so that its groups are orthogonal."""
    groups = np.arange(len(frame.mean)) // PAIRS
    flips = hadamard(min(1 << int(groups[-1]).bit_length(), _MAX_FLIPS))
    bends = np.zeros(len(groups))
    for signs in flips:
        places = design.places * signs[groups % len(flips)]
        bends += _bends(places, density(frame.points(places))[0], frame.factor) / len(flips)
    bends = np.where(np.isfinite(bends) & (bends > 0), bends, 1.0)
    return GaussianFit(frame.mean, frame.factor / np.sqrt(bends))
