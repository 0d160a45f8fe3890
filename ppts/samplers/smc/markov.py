"""The Markov kernel of a population: every move in turn, with proposals fitted to the particles.

A proposal that depends on the very state that it moves is not reversible, and drains modes and
tails. So each half of the population moves by what was fitted to the other half, as in emcee
(Foreman-Mackey, Hogg, Lang and Goodman, 2013).
"""

from dataclasses import dataclass

import numpy as np

from ppts.kernels.machine import Array, stream_of
from ppts.kernels.weights import effective_size
from ppts.samplers.smc import hmc, tuning
from ppts.samplers.smc.adaptation import Adaptation
from ppts.samplers.smc.exchange import PriorExchange
from ppts.samplers.smc.griddy import GriddyGibbs, Site
from ppts.samplers.smc.interweaving import Interweaving
from ppts.samplers.smc.metropolis import differential_evolution, discrete_steps
from ppts.samplers.smc.preconditioner import Preconditioner
from ppts.samplers.smc.state import States
from ppts.samplers.smc.target import Target


@dataclass
class Proposals:
    """What moves one half, all of it fitted to the other."""

    preconditioner: Preconditioner
    guides: Array | None = None
    gibbs: GriddyGibbs | None = None
    prior_gibbs: GriddyGibbs | None = None


class MarkovKernel:
    """Moves states, and leaves the target as it is.

    Attributes
    ----------
    halves : pair of Proposals
    sites : list of Site
        Where to take griddy Gibbs steps, from the next `fit` on.
    in_site : array
        Whether each continuous coordinate is in a site.
    exchange : PriorExchange or None
        For the models that need it.
    modes : array
        Positions at separate modes, by whose gaps states are shifted.
    interweaving : Interweaving
    adaptation : Adaptation
    tally : Tally
    """

    def __init__(self, target: Target, states: States) -> None:
        density = target.density
        self._density, self._supports = density, target.supports
        middle = (len(states) + 1) // 2
        self.halves = [
            Proposals(Preconditioner.diagonal(others, target.walls))
            for others in (states[middle:], states[:middle])
        ]
        self.sites: list[Site] = []
        # With a spare entry, which a divergence names where no coordinate is continuous.
        self.in_site = np.zeros(density.continuous + 1, bool)
        self.exchange: PriorExchange | None = None
        self.modes = np.empty((0, density.size))
        self.interweaving = Interweaving(density, walled=len(target.walls[1]) > 0)
        self.adaptation, self.tally = Adaptation(density.size, density.continuous), hmc.Tally()
        self._resting = 0

    def fit(self, states: States, weights: Array, cut: int, rng: np.random.Generator) -> None:
        """Fit the proposals to weighted states.

        Those before index ``cut`` are the first half or its ancestors, and those after it the
        second's. The one at the cut may have copies in both, and so serves neither.
        """
        density, sides = self._density, (slice(cut + 1, None), slice(cut))
        if self.exchange:
            self.exchange.restock(rng)
        self.in_site[:] = False
        self.in_site[[j for site in self.sites for j in site.block]] = True
        self.adaptation.divergences[self.in_site] = 0
        # While the posterior stands nearly still, the preconditioners take turns.
        still = effective_size(weights) > tuning.STILL_SHARE * len(weights)
        still &= self.adaptation.step_size > tuning.STILL_STEP
        self._resting = 1 - self._resting
        for half, (proposals, side) in enumerate(zip(self.halves, sides, strict=True)):
            others, shares = states[side][weights[side] > 0], weights[side][weights[side] > 0]
            proposals.gibbs = proposals.prior_gibbs = None
            if len(others) < 2:
                continue
            if not (still and half == self._resting):
                # Light states still show the curvature, so they count for more than their weight.
                self._precondition(proposals, others, np.sqrt(shares))
            if self.sites:
                reference = others[rng.choice(len(others), p=shares / shares.sum())]
                proposals.gibbs = GriddyGibbs(density, self.sites, reference)
                # Where the rows tie coordinates together, one state's conditionals suit no other.
                if density.table.size and (lone := [s for s in self.sites if s.switch < 0]):
                    proposals.prior_gibbs = GriddyGibbs(density.prior(), lone, reference)

    def fit_ladder(self, states: States) -> None:
        """Look for a funnel, and fit the interweaving move to it."""
        self.interweaving.look(states, self.in_site)
        self.interweaving.fit(states, self.halves[0].preconditioner.widths)

    def sweep(self, states: States, half: int, rng: np.random.Generator) -> Array:
        """Move some states of one half once, in place, and return the `hmc.INFO` of each."""
        density, proposals, count = self._density, self.halves[half], len(states)
        stream, info = stream_of(rng), np.empty(count, hmc.INFO)
        trajectory, chunk = self.adaptation.trajectory, self._chunk() if count > 1 else 1
        for start in range(0, count, chunk):
            some = states if chunk >= count else states[start : start + chunk]
            if proposals.guides is not None:
                differential_evolution(density, proposals.guides, some, stream)
            if len(self.modes) > 1:
                differential_evolution(density, self.modes, some, stream)
            if len(self._supports):
                discrete_steps(density, self._supports, some, stream)
            if self.exchange:
                self.exchange.move(some, stream)
            if proposals.prior_gibbs:
                proposals.prior_gibbs.move(density, some, stream)
            if proposals.gibbs:
                proposals.gibbs.move(density, some, stream)
            if self.interweaving.ladder:
                self.interweaving.move(some, rng)
            hmc.split_hmc(density, proposals.preconditioner, trajectory, some, info[start:], stream)
        # Where another move does the mixing, a trajectory that blows up is only a bad proposal.
        if self.interweaving.works:
            info["diverging"] = False
        elif self.sites:
            info["diverging"][self.in_site[info["steepest"]]] = False
        self.tally.add(info)
        return info

    def rejuvenate(self, states: States, rng: np.random.Generator, interim: bool = False) -> None:
        """Sweep, adapting on the way, until the states have forgotten where they were.

        An ``interim`` density is only a step of tempering, so its divergences do not count.
        """
        adaptation, middle, remembered = self.adaptation, len(states) // 2, 1.0
        halves, info = (states[:middle], states[middle:]), np.empty(len(states), hmc.INFO)
        after = np.column_stack([states.position, states.log_density])
        # Where rounding decides the moves, more sweeps and smaller steps cannot help.
        blind = states.lack_digits()
        for _ in range(1 if blind else tuning.MAX_SWEEPS):
            if blind:
                adaptation.step_size = max(adaptation.step_size, tuning.BLIND_STEP)
            slow = adaptation.autocorrelation > tuning.GUIDED_AUTOCORRELATION
            for half, own in enumerate((info[:middle], info[middle:])):
                self.halves[half].guides = halves[1 - half].position.copy() if slow else None
                own[:] = self.sweep(halves[half], half, rng)
            other_work = len(self._supports) * tuning.DISCRETE_COST + len(self.sites)
            if not adaptation.tune(info, other_work, interim):
                self.tally.divergences -= np.count_nonzero(info["diverging"])
            before, after = after, np.column_stack([states.position, states.log_density])
            adaptation.measure(before, after, bool(self.in_site.any()))
            smoothness = info["smoothness"].sum() / len(info)
            kept = min(adaptation.autocorrelation, tuning.MAX_AUTOCORRELATION)
            remembered *= max(kept, 1 - smoothness)
            if remembered <= tuning.FORGOTTEN:
                return
            if smoothness < tuning.REFIT_SMOOTHNESS:
                for proposals, others in zip(self.halves, halves[::-1], strict=True):
                    self._precondition(proposals, others, np.ones(len(others)))

    def _precondition(self, proposals: Proposals, states: States, weights: Array) -> None:
        """Fit a preconditioner, and the duration that its widest direction needs."""
        if states.continuous:
            points, weights = states.continuous_position, weights / weights.sum()
            proposals.preconditioner = proposals.preconditioner.refitted(states, weights)
            spreads = np.sqrt(weights @ (points - weights @ points) ** 2)
            self.adaptation.stretch((spreads / proposals.preconditioner.widths).max())

    def _chunk(self) -> int:
        """Return how many states may be swept between two chances for Ctrl-C."""
        work = self._density.table.size + self._density.size**2 / tuning.PRODUCTS_PER_ROW
        return 1 + int(tuning.UNBROKEN_WORK / work / self.adaptation.cost)
