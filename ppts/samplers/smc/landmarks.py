"""Follows a state at each known mode from row to row: no weight speaks for an empty mode."""

import numpy as np

from ppts.kernels.machine import Array, evaluate, kernel
from ppts.samplers.smc import tuning
from ppts.samplers.smc.modes import Modes
from ppts.samplers.smc.population import Population
from ppts.samplers.smc.state import States, add_likelihood


class Landmarks:
    """The modes that an optimiser found, and those in a population's griddy Gibbs tables.

    Attributes
    ----------
    modes : Modes
        The optimiser's.
    """

    def __init__(self, population: Population) -> None:
        self.modes = Modes(population.density, population.starts.positions)
        self._proposals = population.kernel.halves[0]
        # A bound on the change in log odds between modes since they were last compared.
        self._drift = 0.0

    def stacks(self) -> list[States]:
        """Return the stacks of states that mark modes."""
        gibbs = self._proposals.gibbs
        stacks = [self.modes.states, *([gibbs.modes] if gibbs else [])]
        return [states for states in stacks if len(states)]

    def add(self, likelihood: int, data: Array, count: int, power: float) -> None:
        """Multiply by a power of the likelihood of a full table, given as its data and its size."""
        for states in self.stacks():
            self._drift += _add(likelihood, data, count, power, states.data, states.continuous)

    def discount(self, factor: float) -> None:
        """Multiply the weight of every row so far."""
        for states in self.stacks():
            states.likelihood[:] *= factor
            self._drift = np.inf

    def have_risen(self) -> bool:
        """Whether rows have raised a mode that the population is likely to lack."""
        if self._drift < tuning.MODE_DRIFT:
            return False
        gibbs, self._drift = self._proposals.gibbs, 0.0
        return self.modes.have_risen() or bool(gibbs and gibbs.has_risen())


@kernel
def _add(
    likelihood: int, data: Array, count: int, power: float, states: Array, continuous: int
) -> float:
    """Update the states, and return the most that the log odds of any two have changed."""
    change, least, most = np.empty(continuous + 1), np.inf, -np.inf
    for i in range(len(states)):
        evaluate(likelihood, states[i], data, count, 0, count, change)
        add_likelihood(states[i], change, power)
        least, most = min(least, change[0]), max(most, change[0])
    return abs(power) * (most - least)
