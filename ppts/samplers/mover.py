"""Moves a population of states, and tunes the moves from how they went.

A proposal that depends on the very state that it moves is not reversible, and drains modes and
tails. So each half of the population moves by what was fitted to the other half, as in emcee
(Foreman-Mackey, Hogg, Lang and Goodman, 2013).
"""

from dataclasses import dataclass

import numpy as np

from ppts.kernels.machine import Array, stream_of
from ppts.model.space import Space
from ppts.samplers import hmc, metropolis
from ppts.samplers.frame import Frame
from ppts.samplers.funnel import Crossing
from ppts.samplers.sites import Jumps, Site
from ppts.samplers.states import Layout, Target, prior_of
from ppts.samplers.swaps import Swaps

_QUARTER_TURN = np.pi / 2
_LONGEST_STEP = 1.25 * _QUARTER_TURN
_ACCEPTANCE = 0.8
# The correlation with the start that a renewed state may keep.
_MEMORY = 0.3
# A sweep counts as at least this much mixing, which caps the work on separate modes.
_SLOWEST = 0.85
# The share of states in effect above which the rows have changed little.
_STILL = 0.6
# Rows times states between two chances for Ctrl-C.
_WORK = 200_000


@dataclass
class Proposals:
    """What moves one half, all of it fitted to the other."""

    frame: Frame
    guides: Array | None = None
    jumps: Jumps | None = None
    prior_jumps: Jumps | None = None


class Mover:
    """The Markov kernel of a population, with its proposals and tuning.

    Attributes
    ----------
    halves : pair of Proposals
    sites : list of Site
        Where to jump, from the next `fit` on.
    swaps : Swaps or None
        Trades with the prior, for the models that need them.
    has_jumps : array
        Whether each continuous coordinate is in a site.
    peaks : array
        Raw points at separate modes, by whose gaps states are shifted.
    crossing : Crossing
        The way across a funnel, if there is one.
    memory : float
        How much of a state's position one sweep leaves, in the slowest coordinate.
    cost : float
        Density evaluations in one sweep of one state.
    totals : array
        Sums of the statistics of `ppts.samplers.hmc`, since its owner last cleared them.
    divergences : array
        Recent divergences that no other move makes up for, by their culprit.
    """

    def __init__(self, space: Space, states: Array) -> None:
        self.layout = layout = Layout(space.raw_size, space.continuous)
        self._supports = space.supports
        self.halves = [
            Proposals(Frame(other[:, : layout.moving], layout.gradients(other), space.walls))
            for other in np.array_split(states, 2)[::-1]
        ]
        self.sites: list[Site] = []
        self.swaps: Swaps | None = None
        self.peaks = np.empty((0, layout.size))
        self.crossing = Crossing(layout, walled=len(space.walls[1]) > 0)
        self.has_jumps = np.zeros(layout.moving + 1, bool)
        self.step, self._stretch, self._careful = 1.0, 1.0, 0.1
        self._patience, self._resting = float(hmc.MAX_STEPS), 0
        self._correlations = np.zeros(layout.size + 1)
        self.memory, self.cost, self.acceptance = 0.0, 1.0, _ACCEPTANCE
        self.totals, self.moves = np.zeros(hmc.STATISTICS), 0
        self._careful_moves, self.divergences = 0.0, np.zeros(layout.moving + 1)

    @property
    def sweeps(self) -> int:
        """How many sweeps make a state forget where it was."""
        return int(np.ceil(np.log(_MEMORY) / np.log(min(max(self.memory, 0.01), _SLOWEST))))

    @property
    def divergence_rate(self) -> float:
        """The share of recent careful moves that diverged, shrunk to zero while they are few."""
        return self.divergences.sum() / (self._careful_moves + 250)

    def fit(
        self, target: Target, states: Array, weights: Array, cut: int, rng: np.random.Generator
    ) -> None:
        """Fit the proposals to weighted states.

        Those before position ``cut`` are the first half or its ancestors, and those after it the
        second's. The one at the cut may have copies in both, and so serves neither.
        """
        if self.swaps:
            self.swaps.restock(target, rng)
        sides = slice(cut + 1, None), slice(cut)
        self.has_jumps[:] = False
        self.has_jumps[[j for site in self.sites for j in site.block]] = True
        self.divergences[self.has_jumps] = 0
        # While the posterior stands nearly still, the frames take turns.
        still = weights.sum() ** 2 > _STILL * len(weights) * (weights @ weights)
        self._resting = 1 - self._resting
        for half, (proposals, side) in enumerate(zip(self.halves, sides, strict=True)):
            others, shares = states[side][weights[side] > 0], weights[side][weights[side] > 0]
            proposals.jumps = proposals.prior_jumps = None
            if len(others) < 2:
                continue
            if not (still and self.step > 0.5 and half == self._resting):
                # Light states still show the curvature, so they count for more than their weight.
                self._fit_frame(proposals.frame, others, np.sqrt(shares))
            if self.sites:
                reference = rng.choice(others, p=shares / shares.sum())
                proposals.jumps = Jumps(target, self.layout, self.sites, reference)
                # Where the rows tie coordinates together, one state's conditionals suit no other.
                if target[-1] and (lone := [site for site in self.sites if site.switch < 0]):
                    proposals.prior_jumps = Jumps(prior_of(target), self.layout, lone, reference)

    def sweep(self, target: Target, states: Array, half: int, rng: np.random.Generator) -> Array:
        """Move some states of one half once, in place, and return the statistics of each move."""
        stream, statistics = stream_of(rng), np.empty((len(states), hmc.STATISTICS))
        proposals, (size, moving) = self.halves[half], self.layout
        jitter = 0.2 if self._stretch < 1.2 else 0.6
        duration = min(_QUARTER_TURN * self._stretch, self._patience * self.step)
        tuning = self.step, duration, jitter, self._careful
        chunk = 1 + int(_WORK / (target[-1] + size**2 / 100) / self.cost * 20)
        for start in range(0, len(states), chunk):
            some = states[start : start + chunk]
            if proposals.guides is not None:
                metropolis.differential_evolution(target, proposals.guides, some, moving, stream)
            if len(self.peaks) > 1:
                metropolis.differential_evolution(target, self.peaks, some, moving, stream)
            if len(self._supports):
                metropolis.discrete_steps(target, self._supports, some, moving, stream)
            if self.swaps:
                self.swaps.move(target, some, stream)
            if proposals.prior_jumps:
                proposals.prior_jumps.move(target, some, stream)
            if proposals.jumps:
                proposals.jumps.move(target, some, stream)
            if self.crossing.ladder:
                self.crossing.move(target, some, rng)
            hmc.split_hmc(target, proposals.frame.arrays, tuning, some, statistics[start:], stream)
        # Where another move does the mixing, a trajectory that blows up is only a bad proposal.
        if self.crossing.works:
            statistics[:, hmc.DIVERGED] = 0
        elif self.sites:
            statistics[self.has_jumps[statistics[:, hmc.CULPRIT].astype(int)], hmc.DIVERGED] = 0
        self.totals += statistics.sum(axis=0) if len(states) != 1 else statistics[0]
        self.moves += len(states)
        return statistics

    def renew(
        self, target: Target, states: Array, rng: np.random.Generator, interim: bool = False
    ) -> None:
        """Sweep, tuning on the way, until the states have forgotten where they were.

        An ``interim`` target is only a step towards the posterior, so its divergences do not count.
        """
        layout, remembered = self.layout, 1.0
        middle = len(states) // 2
        halves = states[:middle], states[middle:]
        after = np.column_stack([states[:, : layout.size], layout.logps(states)])
        # Where rounding decides the moves, more sweeps and smaller steps cannot help.
        blind = layout.lacks_digits(states)
        for _ in range(1 if blind else 30):
            self.step = max(self.step, 0.1) if blind else self.step
            moves = []
            for half, proposals in enumerate(self.halves):
                guides = halves[1 - half][:, : layout.size]
                proposals.guides = guides.copy() if self.memory > 0.6 else None
                moves.append(self.sweep(target, halves[half], half, rng))
            smoothness = self._tune(np.concatenate(moves), interim)
            before, after = after, np.column_stack([states[:, : layout.size], layout.logps(states)])
            self._measure(before, after)
            remembered *= max(min(self.memory, _SLOWEST), 1 - smoothness)
            if remembered <= _MEMORY:
                return
            if smoothness < 0.5:
                for proposals, others in zip(self.halves, halves[::-1], strict=True):
                    self._fit_frame(proposals.frame, others, np.ones(len(others)))

    def _fit_frame(self, frame: Frame, states: Array, weights: Array) -> None:
        """Fit a frame, and the duration that its widest direction needs."""
        if self.layout.moving:
            points, weights = states[:, : self.layout.moving], weights / weights.sum()
            frame.fit(points, self.layout.gradients(states), weights)
            widest = np.sqrt(weights @ (points - weights @ points) ** 2) / frame.widths
            # The largest of many noisy ratios is about a third too large.
            wanted = min(max(0.7 * widest.max(), 1.0), 6.0)
            self._stretch *= (wanted / self._stretch) ** 0.3

    def _tune(self, statistics: Array, interim: bool) -> float:
        totals = statistics.sum(axis=0)
        bold = statistics[statistics[:, hmc.CAREFUL] == 0, hmc.SMOOTHNESS]
        rate = bold.mean() if len(bold) else _ACCEPTANCE
        self.step *= 0.4 if rate < 0.3 else np.exp(1.2 * (rate - _ACCEPTANCE))
        self.step = min(max(self.step, 1e-8), _LONGEST_STEP)
        self._careful = min(max(2 * (0.92 - rate), 0.01), 0.25)
        self.cost = totals[hmc.GRADIENTS] / len(statistics) + len(self._supports) / 2
        self.cost += len(self.sites)
        self.acceptance += 0.1 * (totals[hmc.ACCEPTANCE] / len(statistics) - self.acceptance)
        # As in PyMC, what diverges before the step size has settled does not count.
        if rate > 0.6 and not interim:
            self._careful_moves = 0.99 * self._careful_moves + totals[hmc.CAREFUL]
            self.divergences *= 0.99
            if totals[hmc.DIVERGED]:
                culprits = statistics[:, hmc.CULPRIT].astype(int)
                np.add.at(self.divergences, culprits, statistics[:, hmc.DIVERGED])
        else:
            self.totals[hmc.DIVERGED] -= totals[hmc.DIVERGED]
        return totals[hmc.SMOOTHNESS] / len(statistics)

    def _measure(self, before: Array, after: Array) -> None:
        before, after = before - before.mean(axis=0), after - after.mean(axis=0)
        scale = np.sqrt(np.einsum("ij,ij->j", before, before) * np.einsum("ij,ij->j", after, after))
        correlations = np.einsum("ij,ij->j", before, after) / np.where(
            scale > 1e-200, scale, np.inf
        )
        self._correlations += 0.25 * (correlations - self._correlations)
        self.memory = float(self._correlations.max())
        # Where jumps do the mixing, long trajectories of small steps would add nothing.
        spared = self.has_jumps.any() and self.memory < _MEMORY
        self._patience = min(max(self._patience * (0.5 if spared else 1.5), 4), hmc.MAX_STEPS)
