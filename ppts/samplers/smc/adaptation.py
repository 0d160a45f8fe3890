"""Tunes the trajectories and the number of sweeps from how the last moves went."""

import numpy as np

from ppts.kernels.machine import Array
from ppts.samplers.smc import tuning
from ppts.samplers.smc.hmc import MoveSettings


class Adaptation:
    """The tuning that both halves of a population share.

    Attributes
    ----------
    step_size : float
    autocorrelation : float
        How much of a state's position one sweep leaves, in the slowest coordinate.
    cost : float
        Density evaluations in one sweep of one state.
    acceptance : float
        A running mean of the acceptance rate.
    divergences : array
        Recent divergences that no other move makes up for, by their steepest coordinate.
    """

    def __init__(self, size: int, continuous: int) -> None:
        self.step_size, self.acceptance = tuning.FIRST_STEP, tuning.TARGET_ACCEPTANCE
        self.autocorrelation, self.cost = 0.0, 1.0
        self.divergences, self._careful_moves = np.zeros(continuous + 1), 0.0
        self._quarter_turns, self._most_steps = 1.0, float(tuning.MAX_STEPS)
        self._careful_share = tuning.FIRST_CAREFUL_SHARE
        self._correlations = np.zeros(size + 1)

    @property
    def trajectory(self) -> MoveSettings:
        """The settings of the next Hamiltonian move."""
        turns, step_size = self._quarter_turns, self.step_size
        duration = min(tuning.QUARTER_TURN * turns, self._most_steps * step_size)
        jitter = tuning.JITTER if turns < tuning.LONG_TURNS else tuning.LONG_JITTER
        return MoveSettings(step_size, duration, jitter, self._careful_share)

    @property
    def sweeps(self) -> int:
        """How many sweeps make a state forget where it was."""
        kept = min(max(self.autocorrelation, 0.01), tuning.MAX_AUTOCORRELATION)
        return int(np.ceil(np.log(tuning.FORGOTTEN) / np.log(kept)))

    @property
    def divergence_rate(self) -> float:
        """The share of recent careful moves that diverged, shrunk to zero while they are few."""
        return self.divergences.sum() / (self._careful_moves + tuning.PRIOR_CAREFUL_MOVES)

    def stretch(self, ratio: float) -> None:
        """Suit the duration to states that are up to so many times wider than a preconditioner."""
        wanted = min(max(tuning.WIDTH_SHRINKAGE * ratio, 1.0), tuning.MAX_TURNS)
        self._quarter_turns *= (wanted / self._quarter_turns) ** tuning.TURNS_GAIN

    def tune(self, info: Array, other_work: float, interim: bool) -> bool:
        """Learn from the `hmc.INFO` of one sweep, and return whether its divergences count.

        ``other_work`` is the density evaluations that each state spent on other moves.
        """
        bold = info["smoothness"][~info["careful"]]
        rate = bold.mean() if len(bold) else tuning.TARGET_ACCEPTANCE
        if rate < tuning.COLLAPSED_ACCEPTANCE:
            self.step_size *= tuning.STEP_CUT
        else:
            self.step_size *= np.exp(tuning.STEP_GAIN * (rate - tuning.TARGET_ACCEPTANCE))
        self.step_size = min(max(self.step_size, tuning.MIN_STEP), tuning.MAX_STEP)
        share = tuning.CAREFUL_GAIN * (tuning.CAREFREE_ACCEPTANCE - rate)
        self._careful_share = min(max(share, tuning.MIN_CAREFUL_SHARE), tuning.MAX_CAREFUL_SHARE)
        self.cost = float(info["n_steps"].sum() / len(info) + other_work)
        acceptance = info["acceptance_rate"].sum() / len(info)
        self.acceptance += tuning.ACCEPTANCE_GAIN * (acceptance - self.acceptance)
        # As in PyMC, what diverges before the step size has settled does not count.
        if interim or not rate > tuning.SETTLED_ACCEPTANCE:
            return False
        self._careful_moves = tuning.DIVERGENCE_DECAY * self._careful_moves + len(info) - len(bold)
        self.divergences *= tuning.DIVERGENCE_DECAY
        if len(culprits := info["steepest"][info["diverging"]]):
            np.add.at(self.divergences, culprits, 1.0)
        return True

    def measure(self, before: Array, after: Array, has_sites: bool) -> None:
        """Learn the autocorrelation from each state's position and log density around a sweep."""
        before, after = before - before.mean(axis=0), after - after.mean(axis=0)
        scale = np.sqrt(np.einsum("ij,ij->j", before, before) * np.einsum("ij,ij->j", after, after))
        correlations = np.einsum("ij,ij->j", before, after) / np.where(
            scale > 1e-200, scale, np.inf
        )
        # After an absurd row the squares overflow, and say nothing.
        correlations[np.isnan(correlations)] = 0
        self._correlations += tuning.AUTOCORRELATION_GAIN * (correlations - self._correlations)
        self.autocorrelation = float(self._correlations.max())
        # Where Gibbs steps do the mixing, long trajectories of small steps would add nothing.
        spared = has_sites and self.autocorrelation < tuning.FORGOTTEN
        steps = self._most_steps * (tuning.FEWER_STEPS if spared else tuning.MORE_STEPS)
        self._most_steps = min(max(steps, tuning.SPARED_STEPS), tuning.MAX_STEPS)
