"""Exchange moves with the prior, for modes that differ in several coordinates at once.

A state trades one group of coordinates with a draw from the prior, which is an auxiliary variable
of the move. The ratio holds both densities, so any group is valid; where the prior makes the group
independent of the rest, it is the ratio of the likelihoods.
"""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array, copy, kernel, uniform
from ppts.samplers.smc import tuning
from ppts.samplers.smc.metropolis import consider
from ppts.samplers.smc.posterior import Posterior
from ppts.samplers.smc.state import States, log_density_of, refresh


class PriorExchange:
    """Groups of coordinates, and draws from the prior to trade them with."""

    def __init__(self, posterior: Posterior, groups: list[Array]) -> None:
        self._posterior, self._prior = posterior, posterior.density.prior()
        self._cells, self._ends = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
        self._donors = States.blank(0, self._prior.size, self._prior.continuous)

    def restock(self, rng: np.random.Generator) -> None:
        """Replace the oldest draws."""
        fresh = self._prior.at(self._posterior.draw_prior(tuning.FRESH_DONORS, rng))
        self._donors = States.join([fresh, self._donors])[: tuning.DONORS]

    def move(self, states: States, stream: Any) -> None:
        """Propose a trade of each group in turn, in place."""
        if len(self._donors):
            trades = self._prior.packed, self._donors.data, self._cells, self._ends
            _trade(self._posterior.density.packed, trades, states.data, states.continuous, stream)


@kernel
def _trade(density: Any, trades: Any, states: Array, continuous: int, stream: Any) -> None:
    prior, donors, cells, ends = trades
    trial, traded = np.empty(states.shape[1]), np.empty(states.shape[1])
    for state in states:
        for group in range(len(ends) - 1):
            donor = donors[int(uniform(stream) * len(donors))]
            copy(state, trial)
            copy(donor, traded)
            for j in cells[ends[group] : ends[group + 1]]:
                trial[j], traded[j] = donor[j], state[j]
            log_ratio = refresh(prior, traded, continuous) - log_density_of(donor, continuous)
            if np.isfinite(log_ratio):
                consider(density, state, trial, continuous, log_ratio, stream)
