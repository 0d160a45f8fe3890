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
from ppts.kernels.weights import locate
from ppts.samplers.smc import tuning
from ppts.samplers.smc.state import States
from ppts.samplers.smc.target import Density


class Funnel(NamedTuple):
    """A coordinate, and how closely the steepness of each other one follows it."""

    scale: int
    correlations: Array

    @property
    def strength(self) -> float:
        """The largest of the correlations."""
        return float(np.abs(self.correlations).max())


def likeliest_funnel(states: States) -> Funnel:
    """Return the coordinate whose value best predicts the size of others' gradients."""
    steepness = np.log(np.abs(states.gradient) + 1e-300)
    places, steepness = _standardised(states.continuous_position), _standardised(steepness)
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

    def __init__(self, density: Density, states: States, scale: int, widths: Array) -> None:
        self._density, self._scale = density, scale
        self._others, scales = (
            np.delete(np.arange(density.continuous), scale),
            states.position[:, scale],
        )
        low, high, middle = np.quantile(scales, [*tuning.ONE_SIGMA, 0.5])
        self._gap = gap = 2 ** np.round(np.log2(max(high - low, 1e-6) / tuning.RUNGS_IN_BULK))
        centre = round(middle / gap)
        raw = states.position[np.abs(scales - middle).argmin()].copy()
        raw[scale] = centre * gap
        rungs = {centre: self._laplace(raw, np.diag(widths[self._others]))}
        for way in (1, -1):
            # Each rung starts from its neighbour, so that its axes carry on from those.
            for rung in range(centre + way, centre + way * tuning.MAX_RUNGS, way):
                raw[self._others], factor, mass = rungs[rung - way]
                if not mass > max(each[2] for each in rungs.values()) - tuning.RUNG_DEPTH:
                    break
                raw[scale] = rung * gap
                rungs[rung] = self._laplace(raw, factor)
        self._first, ordered = min(rungs), map(rungs.__getitem__, sorted(rungs))
        self._means, self._factors, masses = map(np.array, zip(*ordered, strict=True))
        self._inverses = np.linalg.inv(self._factors)
        self._log_volumes = np.linalg.slogdet(self._factors)[1]
        chances = softmax(np.fmax(masses, -1e300))
        stretches = np.linalg.svd(
            self._inverses[chances.argmax()] @ self._factors, compute_uv=False
        )
        self.depth = float(np.sqrt(chances @ np.square(np.log(stretches)).max(axis=1)))
        chances += tuning.LEAST_CHANCE / len(chances)
        self._log_chances, self._totals = np.log(chances), chances.cumsum()

    def move(self, states: States, rng: np.random.Generator) -> float:
        """Propose a rung to each state by its mass, in place; return the share that moved."""
        count, trials = len(states), states.copy()
        places = states.position[:, self._scale] / self._gap
        new = locate(self._totals, rng.random(count))
        rungs = np.rint(places) - self._first
        old = rungs.clip(0, len(self._totals) - 1).astype(int)
        # A small step within the rung, wrapped around so that it is symmetric.
        offsets = (places + 0.5 + tuning.RUNG_JITTER * rng.standard_normal(count)) % 1 - 0.5
        trials.position[:, self._scale] = (self._first + new + offsets) * self._gap
        centred = (states.position[:, self._others] - self._means[old])[..., None]
        moved = self._factors[new] @ (self._inverses[old] @ centred)
        trials.position[:, self._others] = self._means[new] + moved[..., 0]
        self._density.refresh(trials)
        gain = trials.log_density - states.log_density
        gain += self._log_volumes[new] - self._log_volumes[old]
        gain += self._log_chances[old] - self._log_chances[new]
        accepted = (rungs == old) & (np.log(rng.random(count)) < gain)
        states[accepted] = trials[accepted]
        return float((accepted & (new != old)).mean())

    def _laplace(self, raw: Array, factor: Array) -> tuple[Array, Array, float]:
        """Return a rung's mean, factor and log mass.

        It climbs by Newton's method, with Hessians from differences along the factor's axes.
        """
        density, others, mean = self._density, self._others, raw[self._others]
        height, (flattest, sharpest) = -np.inf, tuning.NEWTON_BENDS
        for _ in range(tuning.NEWTON_STEPS):
            positions = raw[None].repeat(len(others) + 1, axis=0)
            positions[:, others] = mean
            positions[1:, others] += tuning.HESSIAN_STEP * factor.T
            around = density.at(positions)
            slopes = around.gradient[:, others] @ factor
            bends = (slopes[0] - slopes[1:]) / tuning.HESSIAN_STEP
            if not (np.isfinite(around.log_density).all() and np.isfinite(bends).all()):
                break
            values, vectors = np.linalg.eigh((bends + bends.T) / 2)
            root = vectors / np.sqrt(np.abs(values).clip(flattest, sharpest)) @ vectors.T
            factor, step = factor @ root, root @ slopes[0]
            tries = raw[None].repeat(len(tuning.NEWTON_LENGTHS), axis=0)
            tries[:, others] = mean + np.outer(tuning.NEWTON_LENGTHS, factor @ step)
            heights = density.at(tries).log_density
            mean, height = tries[heights.argmax(), others], heights.max()
            if step @ step < 1 and values.min() > flattest and values.max() < sharpest:
                break
        return mean, factor, height + np.linalg.slogdet(factor)[1]


class Interweaving:
    """Keeps a ladder from when states show a funnel until it is shallow, or the ladder fails.

    Attributes
    ----------
    ladder : Ladder or None
    """

    def __init__(self, density: Density, walled: bool) -> None:
        self._density = density
        self._possible = 1 < density.continuous <= tuning.MAX_LADDER_SIZE and not walled
        self.ladder: Ladder | None = None
        self._scale: int | None = None
        self._acceptance, self._looks, self._next_look = 0.0, 0, 0

    @property
    def works(self) -> bool:
        """Whether a ladder carries states in and out of the neck."""
        return self.ladder is not None and self._acceptance > tuning.LADDER_WORKS

    def look(self, states: States, excluded: Array) -> None:
        """Note a funnel that the states show; they stop showing it once they have lost its neck."""
        self._looks += 1
        if self._possible and self._scale is None and self._looks >= self._next_look:
            found = likeliest_funnel(states)
            if found.strength > tuning.FUNNEL_STRENGTH and not excluded[found.scale]:
                self._scale, self._acceptance = found.scale, tuning.LADDER_CREDIT

    def fit(self, states: States, widths: Array) -> None:
        """Build a ladder for the funnel that was noted, if any."""
        self.ladder = None
        if self._scale is None:
            return
        if self._acceptance < tuning.LADDER_FAILS:
            # A curved ridge looks like a funnel, but no ladder fits it. Try again much later.
            self._scale = None
            self._next_look = int(self._looks * tuning.LOOK_BACKOFF) + tuning.LOOK_PAUSE
            return
        self.ladder = Ladder(self._density, states, self._scale, widths)
        if self.ladder.depth < tuning.SHALLOW_FUNNEL:
            self.ladder = self._scale = None

    def move(self, states: States, rng: np.random.Generator) -> None:
        """Move states along the ladder, in place."""
        assert self.ladder is not None
        for _ in range(tuning.LADDER_MOVES):
            change = self.ladder.move(states, rng) - self._acceptance
            self._acceptance += change * len(states) / (len(states) + tuning.LADDER_MEMORY)
