"""One population on all of a model's variables, as a belief."""

import numpy as np

from ppts.kernels.machine import Array
from ppts.model import CompiledModel
from ppts.samplers.base import Belief, Stats
from ppts.samplers.smc import hmc
from ppts.samplers.smc.posterior import Posterior
from ppts.samplers.smc.tracker import Tracker


class ParticleBelief(Belief):
    """The belief of `ppts.samplers.MCMC`, whose settings it takes."""

    def __init__(
        self, model: CompiledModel, rng: np.random.Generator, particles: int, pool: bool
    ) -> None:
        super().__init__(model, rng)
        self._tracker = Tracker(Posterior(model), rng, particles, pool)

    def update(self, rows: Array) -> None:
        self._tracker.add(rows)

    def remove(self, rows: Array) -> None:
        self._tracker.remove(rows)

    def discount(self, factor: float) -> None:
        self._tracker.discount(factor)

    def draw(self) -> Array:
        return self._answer(self._caught_up().draw())[0]

    def draws(self, count: int) -> Array:
        return self._answer(self._caught_up().draws(count))

    def cloud(self, count: int) -> Array:
        return self._answer(self._caught_up().cloud(count))

    def chains(self, draws: int, chains: int) -> tuple[Array, dict[str, Array]]:
        positions, heights, info = self._caught_up().chains(draws, chains)
        points = self._answer(positions.reshape(chains * draws, -1)).reshape(chains, draws, -1)
        step_size = np.full((chains, draws), self._tracker.population.kernel.adaptation.step_size)
        return points, {"lp": heights, **hmc.sample_stats(info), "step_size": step_size}

    def _caught_up(self) -> Tracker:
        self.interrupted = True
        self._tracker.catch_up()
        self.interrupted = False
        return self._tracker

    def _answer(self, positions: Array) -> Array:
        """Report on the moves since the last answer, and return the points of some positions."""
        population = self._tracker.population
        self.trouble = self.trouble or self._tracker.new_trouble()
        self.stats = Stats(*population.kernel.tally.take(), population.weights.effective)
        return self.model.space.constrain(np.ascontiguousarray(positions))
