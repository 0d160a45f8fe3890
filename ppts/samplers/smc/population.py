"""Weighted particles on one target, and the resample-move step that renews them."""

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.weights import Weights
from ppts.samplers.smc import tuning
from ppts.samplers.smc.markov import MarkovKernel
from ppts.samplers.smc.state import States
from ppts.samplers.smc.target import Target


class Population:
    """Particles that follow a target, after a warm-up unless its starts are exact draws.

    Attributes
    ----------
    starts : Starts
    states : States
    weights : Weights
    kernel : MarkovKernel
    uses : int
        Picks since the states last moved.
    renewals : int
        How often the states have been resampled.
    ladder_is_fresh : bool
        Whether the density is as it was when the kernel's ladder was fitted.
    trouble : str or None
        What went wrong in the warm-up.
    """

    def __init__(self, target: Target, count: int, rng: np.random.Generator) -> None:
        self.density, self._angles, self.count, self.rng = target.density, target.angles, count, rng
        self.starts = target.starts(count, rng)
        self.states = self.density.at(self.starts.positions)
        self.weights = Weights(np.zeros(count))
        self.kernel = MarkovKernel(target, self.states)
        self.uses = self.renewals = self._moves = 0
        self.ladder_is_fresh = False
        self.trouble: str | None = None
        if self.starts.exact:
            self.resample_move()
        else:
            self._warm_up()

    def moved(self, indices: Array) -> States:
        """Return copies of some states, each moved far by the proposals of its own half."""
        states, sweeps = self.states[indices], self.kernel.adaptation.sweeps
        for half in (0, 1):
            if (own := (indices >= self.count // 2) == half).any():
                some = states[own]
                for _ in range(sweeps):
                    self.kernel.sweep(some, half, self.rng)
                states[own] = some
        return states

    def reweight(self, change: Array) -> None:
        """Add to each state's log likelihood and its gradient, and so to its log weight."""
        self.states.likelihood[:] += change
        self.weights, self.ladder_is_fresh = Weights(self.weights.log + change[:, 0]), False

    def resample_move(self, interim: bool = False) -> None:
        """Resample the states by weight, and move them until the copies have parted.

        ``interim`` says that the density is only a step of tempering.
        """
        kernel, interweaving = self.kernel, self.kernel.interweaving
        if interim:
            interweaving.look(self.states, kernel.in_site)
            interweaving.ladder = None
        elif not (interweaving.ladder and self.ladder_is_fresh):
            self.fit_ladder()
        for cells in self._angles:
            # Left alone, angles drift whole turns apart, and no one preconditioner fits them.
            turns = np.exp(1j * self.states.position[:, cells])
            centre = turns.mean(axis=0)
            self.states.position[:, cells] = np.angle(centre) + np.angle(turns / centre)
        # Systematic resampling keeps the order, so only one state has copies in both halves.
        ancestors = self.weights.systematic(self.rng.random())
        kernel.fit(self.states, np.exp(self.weights.log), ancestors[self.count // 2], self.rng)
        self.states, self.weights = self.states[ancestors], Weights(np.zeros(self.count))
        kernel.rejuvenate(self.states, self.rng, interim)
        self.uses, self._moves, self.renewals = 0, 0, self.renewals + 1

    def renew(self) -> None:
        """Make the states new: mostly by moves alone, which keep weighted states right too."""
        self._moves += 1
        # An exchange is exact only while its draws from the prior keep changing.
        if self._moves >= tuning.MOVES_PER_FIT or self.kernel.exchange:
            self.resample_move()
        else:
            self.states, self.uses = self.moved(np.arange(self.count)), 0

    def fit_ladder(self) -> None:
        """Look for a funnel in the states that have weight, and fit a ladder to it."""
        self.kernel.fit_ladder(self.states[self.weights.log > -np.inf])
        self.ladder_is_fresh = True

    def catch_up(self) -> None:
        """Move on from the states that survive a change of density which no weight allows for."""
        states = self.density.at(self.states.position)
        if len(valid := states[states.log_density > -np.inf]):
            self.states = valid[np.arange(self.count) % len(valid)]
            self.resample_move()

    def _warm_up(self) -> None:
        """Resample and move until the density has stopped rising."""
        best, calm, size = -np.inf, 0, self.density.size
        for turn in range(tuning.MAX_WARM_UP):
            heights = self.states.log_density
            middle, top = np.median(heights), np.quantile(heights, tuning.LOST_QUANTILE)
            lost = heights < top - tuning.LOST_DEPTH - tuning.LOST_DEPTH_EACH * size
            self.weights = Weights(np.where(lost, -np.inf, 0.0))
            self.resample_move()
            rising = middle > best + tuning.WARM_UP_RISE * np.sqrt(size)
            calm, best = 0 if rising or lost.any() else calm + 1, max(best, middle)
            hopeless = turn > tuning.BLIND_WARM_UP and self.states.lack_digits()
            if calm >= tuning.CALM_TURNS or hopeless:
                return
        self.trouble = (
            "The sampler's warm-up did not settle, so the posterior may be improper. Give every "
            "variable a proper prior."
        )
