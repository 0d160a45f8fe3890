"""Carries states up and down a funnel, where one coordinate sets the width of the others.

No one step size suits both the neck and the mouth. So the others are given a Laplace approximation
at each rung of a ladder of scales, and a move to another rung keeps their standardised values. That
is the non-centred step of interweaving (Yu and Meng, 2011), found from the density alone, so it
serves for the noise of a regression with few rows as for the spread of a hierarchy.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ppts.kernels.machine import Array
from ppts.samplers.states import Layout, Target

# The most coordinates that get a ladder: each rung costs a Hessian.
_MAX_SIZE = 256
# The strength at which a funnel is noted: with 64 states, chance gives correlations of about 0.13.
_SHOWS = 0.6
# HMC alone crosses a funnel whose log width varies by less than this.
_SHALLOW = 0.4
# The share of states that a ladder must move for it to stand in for HMC in the neck.
_WORKS = 0.2
_MAX_RUNGS = 16
# Rungs go on until their log mass is this far below the greatest.
_NEGLIGIBLE = 6.0
_NEWTON_STEPS = 8
# The least chance of proposing a rung, times their number.
_FLOOR = 0.1


class Funnel(NamedTuple):
    """A coordinate, and how closely the steepness of each other one follows it."""

    scale: int
    correlations: Array

    @property
    def strength(self) -> float:
        """The largest of the correlations."""
        return float(np.abs(self.correlations).max())


def likeliest_funnel(layout: Layout, states: Array) -> Funnel:
    """Return the coordinate whose value best predicts the size of others' gradients."""
    steepness = np.log(np.abs(layout.gradients(states)) + 1e-300)
    places, steepness = _standardised(states[:, : layout.moving]), _standardised(steepness)
    correlations = places.T @ steepness
    np.fill_diagonal(correlations, 0)
    # High powers let one close follower outweigh the noise of many others.
    scale = int((np.square(np.square(np.square(correlations)))).sum(axis=1).argmax())
    return Funnel(scale, correlations[scale])


def _standardised(values: Array) -> Array:
    values = values - values.mean(axis=0)
    return values / np.fmax(np.sqrt(np.einsum("ij,ij->j", values, values)), 1e-100)


class Ladder:
    """Gaussians for the other coordinates, at evenly spaced values of ``scale``.

    The rungs lie on a coarse lattice and each Gaussian sits at a mode, so that they hardly depend
    on any one of the states, which only say where to start.

    Attributes
    ----------
    depth : float
        How much the log width of the funnel's steepest side varies over the posterior.
    """

    def __init__(
        self, target: Target, layout: Layout, states: Array, scale: int, widths: Array
    ) -> None:
        self._layout, self._scale = layout, scale
        self._others = np.delete(np.arange(layout.moving), scale)
        low, middle, high = np.quantile(states[:, scale], [0.16, 0.5, 0.84])
        self._gap = gap = 2 ** np.round(np.log2(max(high - low, 1e-6) / 2.5))
        centre = round(middle / gap)
        raw = states[np.abs(states[:, scale] - middle).argmin(), : layout.size].copy()
        raw[scale] = centre * gap
        rungs = {centre: self._laplace(target, raw, np.diag(widths[self._others]))}
        for way in (1, -1):
            # Each rung starts from its neighbour, so that its axes carry on from those.
            for rung in range(centre + way, centre + way * _MAX_RUNGS, way):
                raw[self._others], factor, mass = rungs[rung - way]
                if not mass > max(each[2] for each in rungs.values()) - _NEGLIGIBLE:
                    break
                raw[scale] = rung * gap
                rungs[rung] = self._laplace(target, raw, factor)
        self._first, ordered = min(rungs), map(rungs.__getitem__, sorted(rungs))
        self._means, self._factors, masses = map(np.array, zip(*ordered, strict=True))
        self._inverses = np.linalg.inv(self._factors)
        self._log_volumes = np.linalg.slogdet(self._factors)[1]
        chances = softmax(np.fmax(masses, -1e300))
        stretches = np.linalg.svd(
            self._inverses[chances.argmax()] @ self._factors, compute_uv=False
        )
        self.depth = float(np.sqrt(chances @ np.square(np.log(stretches)).max(axis=1)))
        chances += _FLOOR / len(chances)
        self._log_chances, self._totals = np.log(chances), chances.cumsum() / chances.sum()

    def move(self, target: Target, states: Array, rng: np.random.Generator) -> float:
        """Propose a rung to each state by its mass, in place; return the share that moved."""
        count, trials, places = len(states), states.copy(), states[:, self._scale] / self._gap
        new = self._totals.searchsorted(rng.random(count)).clip(max=len(self._totals) - 1)
        rungs = np.rint(places) - self._first
        old = rungs.clip(0, len(self._totals) - 1).astype(int)
        # A small step within the rung, wrapped around so that it is symmetric.
        offsets = (places + 0.5 + 0.1 * rng.standard_normal(count)) % 1 - 0.5
        trials[:, self._scale] = (self._first + new + offsets) * self._gap
        centred = (states[:, self._others] - self._means[old])[..., None]
        moved = self._factors[new] @ (self._inverses[old] @ centred)
        trials[:, self._others] = self._means[new] + moved[..., 0]
        trials = self._layout.at(target, trials)
        gain = self._layout.logps(trials) - self._layout.logps(states)
        gain += self._log_volumes[new] - self._log_volumes[old]
        gain += self._log_chances[old] - self._log_chances[new]
        accepted = (rungs == old) & (np.log(rng.random(count)) < gain)
        states[accepted] = trials[accepted]
        return float((accepted & (new != old)).mean())

    def _laplace(self, target: Target, raw: Array, factor: Array) -> tuple[Array, Array, float]:
        """Return a rung's mean, factor and log mass.

        It climbs by Newton's method, with Hessians from differences along the factor's axes.
        """
        layout, others, mean = self._layout, self._others, raw[self._others]
        height = -np.inf
        for _ in range(_NEWTON_STEPS):
            around = raw[None].repeat(len(others) + 1, axis=0)
            around[:, others] = mean
            around[1:, others] += 0.1 * factor.T
            around = layout.at(target, around)
            slopes = layout.gradients(around)[:, others] @ factor
            bends = (slopes[0] - slopes[1:]) / 0.1
            if not (np.isfinite(layout.logps(around)).all() and np.isfinite(bends).all()):
                break
            values, vectors = np.linalg.eigh((bends + bends.T) / 2)
            root = vectors / np.sqrt(np.abs(values).clip(1e-2, 1e6)) @ vectors.T
            factor, step = factor @ root, root @ slopes[0]
            tries = raw[None].repeat(5, axis=0)
            tries[:, others] = mean + np.outer([1, 0.5, 0.2, 0.05, 0], factor @ step)
            heights = layout.logps(layout.at(target, tries))
            mean, height = tries[heights.argmax(), others], heights.max()
            if step @ step < 1 and values.min() > 1e-2 and values.max() < 1e6:
                break
        return mean, factor, height + np.linalg.slogdet(factor)[1]


class Crossing:
    """Keeps a ladder from when states show a funnel until it is shallow, or the ladder fails.

    Attributes
    ----------
    ladder : Ladder or None
    """

    def __init__(self, layout: Layout, walled: bool) -> None:
        self._layout, self._possible = layout, 1 < layout.moving <= _MAX_SIZE and not walled
        self.ladder: Ladder | None = None
        self._scale: int | None = None
        self._acceptance, self._looks, self._next_look = 0.0, 0, 0

    @property
    def works(self) -> bool:
        """Whether a ladder carries states in and out of the neck."""
        return self.ladder is not None and self._acceptance > _WORKS

    def look(self, states: Array, excluded: Array) -> None:
        """Note a funnel that the states show; they stop showing it once they have lost its neck."""
        self._looks += 1
        if self._possible and self._scale is None and self._looks >= self._next_look:
            found = likeliest_funnel(self._layout, states)
            if found.strength > _SHOWS and not excluded[found.scale]:
                self._scale, self._acceptance = found.scale, 1.5 * _WORKS

    def fit(self, target: Target, states: Array, widths: Array) -> None:
        """Build a ladder for the funnel that was noted, if any."""
        self.ladder = None
        if self._scale is None:
            return
        if self._acceptance < _WORKS / 2:
            # A curved ridge looks like a funnel, but no ladder fits it. Try again much later.
            self._scale, self._next_look = None, self._looks * 3 // 2 + 4
            return
        self.ladder = Ladder(target, self._layout, states, self._scale, widths)
        if self.ladder.depth < _SHALLOW:
            self.ladder = self._scale = None

    def move(self, target: Target, states: Array, rng: np.random.Generator) -> None:
        """Move states along the ladder, in place."""
        assert self.ladder is not None
        for _ in range(2):
            change = self.ladder.move(target, states, rng) - self._acceptance
            self._acceptance += change * len(states) / (len(states) + 100)
