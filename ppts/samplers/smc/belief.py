"""Serves draws from a population, which catches up with the rows only when one is wanted."""

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.table import net_rows
from ppts.model import CompiledModel
from ppts.samplers.base import Belief, Stats
from ppts.samplers.smc import hmc, tuning
from ppts.samplers.smc.landmarks import Landmarks
from ppts.samplers.smc.population import Population
from ppts.samplers.smc.posterior import Posterior
from ppts.samplers.smc.search import ModeSearch
from ppts.samplers.smc.tempering import Tempering
from ppts.samplers.smc.trouble import explain


class ParticleBelief(Belief):
    """The belief of `ppts.samplers.MCMC`, whose settings it takes."""

    _population: Population
    _tempering: Tempering
    _search: ModeSearch

    def __init__(
        self, model: CompiledModel, rng: np.random.Generator, particles: int, pool: bool
    ) -> None:
        super().__init__(model, rng)
        self._count, self._pool, self._posterior = particles, pool, Posterior(model)
        # What has happened since the last draw.
        self._added: list[Array] = []
        self._removed: list[Array] = []
        self._fading = 1.0
        self._started = self._learned = False
        self._judged = 0

    def update(self, rows: Array) -> None:
        self._added.append(rows.copy())

    def remove(self, rows: Array) -> None:
        self._removed.append(rows.copy())

    def discount(self, factor: float) -> None:
        self._fading *= factor
        for rows in self._added + self._removed:
            rows[:, -1] *= factor

    def draw(self) -> Array:
        population = self._catch_up()
        if not self._learned:
            return self.draws(1)[0]
        self._learned = False
        pooling = self._use()
        index = population.weights.pick_one(self.rng)
        state = population.states[index : index + 1]
        if not pooling:
            state = state.copy()
            population.kernel.sweep(state, index >= self._count // 2, self.rng)
        return self._answer(state.position)[0]

    def draws(self, count: int) -> Array:
        population, self._learned = self._catch_up(), False
        batches = [population.states.position[:0]]
        while count > 0:
            if population.uses >= self._count:
                population.resample_move()
            indices = population.weights.pick(min(count, self._count - population.uses), self.rng)
            batches.append(population.moved(indices).position)
            population.uses += len(indices)
            count -= len(indices)
        return self._answer(np.concatenate(batches))

    def cloud(self, count: int) -> Array:
        population = self._catch_up()
        self._use()
        return self._answer(population.states.position[population.weights.pick(count, self.rng)])

    def chains(self, draws: int, chains: int) -> tuple[Array, dict[str, Array]]:
        population = self._catch_up()
        for _ in range(tuning.RENEWALS_BEFORE_CHAINS):
            population.resample_move()
        # Chains share the proposals of one half, so that one call moves them all.
        states = population.states[np.resize(self.rng.permutation(self._count // 2), chains)]
        kernel, adaptation = population.kernel, population.kernel.adaptation
        positions = np.empty((chains, draws, population.density.size))
        heights = np.empty((chains, draws))
        info = np.empty((chains, draws, adaptation.sweeps), hmc.INFO)
        for draw in range(draws):
            for sweep in range(info.shape[2]):
                info[:, draw, sweep] = kernel.sweep(states, 0, self.rng)
            positions[:, draw], heights[:, draw] = states.position, states.log_density
        points = self._answer(positions.reshape(chains * draws, -1)).reshape(chains, draws, -1)
        step_size = np.full((chains, draws), adaptation.step_size)
        return points, {"lp": heights, **hmc.sample_stats(info), "step_size": step_size}

    def _use(self) -> bool:
        """Count a decision against the states' life, and say whether they serve as a pool."""
        population, rows = self._population, self._posterior.table.size
        work = rows * population.kernel.adaptation.cost
        pooling = self._pool and rows >= tuning.POOL_ROWS and work >= tuning.POOL_WORK
        population.uses += 1
        # States that never moved would hide an action whose chance is below one in their number.
        if population.uses > max(self._count, rows // tuning.ROWS_PER_USE if pooling else 0):
            population.resample_move()
        return pooling

    def _answer(self, positions: Array) -> Array:
        """Report on the moves since the last answer, and return the points of some positions."""
        population = self._population
        if self._judged != population.renewals and not self.trouble:
            self._judged = population.renewals
            self.trouble = explain(population, self._posterior.variables) or population.trouble
        self.stats = Stats(*population.kernel.tally.take(), population.weights.effective)
        return self._posterior.constrain(positions)

    def _catch_up(self) -> Population:
        """Bring the particles up to date with the rows."""
        added, removed, fading = self._added, self._removed, self._fading
        if self._started and not added and not removed and fading == 1:
            return self._population
        self.interrupted, self._added, self._removed, self._fading = True, [], [], 1.0
        if self._started and fading != 1 and not self._fade(fading):
            added.append(self._reset())
        usual = self._started and not removed and len(added) == 1 and len(added[0]) == 1
        if usual and added[0][0, -1] > 0 and self._tempering.add_at_once(added[0]):
            self._search.note_added(added[0])
            self._search.explore()
        else:
            rows, leaving = net_rows([self.model.rows.blank(0), *added], removed)
            order = self.rng.permutation(len(rows))
            self._absorb(rows[order[~leaving[order]]], rows[order[leaving[order]]])
        self.interrupted, self._learned = False, True
        return self._population

    def _fade(self, factor: float) -> bool:
        """Discount the table, and return whether the particles have followed."""
        if factor <= tuning.RESTART_DISCOUNT:
            self._posterior.table.weights[:] *= factor
            return False
        if followed := self._tempering.discount(factor):
            self._search.discount(factor)
        return followed

    def _absorb(self, added: Array, removed: Array) -> None:
        """Temper shuffled rows in and out, starting again wherever the particles cannot follow."""
        if not self._started:
            if self._posterior.improper:
                # A flat prior has no draws to temper from.
                self._posterior.table.merge(added)
                added = added[:0]
            self._start()
        while len(added):
            part, added = self._split(added)
            if self._tempering.add(part):
                self._search.note_added(part, self._tempering.stages)
            else:
                self._start()
            if len(added):
                self._search.explore()
        while len(removed):
            part, removed = self._split(removed)
            if self._tempering.remove(part):
                self._search.note_removed(part, self._tempering.stages)
            else:
                self._absorb(self.rng.permutation(self._reset()), removed[:0])
        self._search.explore()

    def _split(self, rows: Array) -> tuple[Array, Array]:
        # Doubling the rows at each step leaves most of the tempering to small tables.
        count = max(tuning.FIRST_PART, self._posterior.table.size)
        return rows[:count], rows[count:]

    def _reset(self) -> Array:
        """Go back to the prior, and return the rows that the table held."""
        rows = self._posterior.table.rows()
        self._posterior, self._started = Posterior(self.model), False
        return rows

    def _start(self) -> None:
        """Start a population on the rows that the table holds."""
        posterior = self._posterior
        self._population = population = Population(posterior, self._count, self.rng)
        landmarks = Landmarks(population)
        self._tempering = Tempering(posterior, population, landmarks)
        self._search = ModeSearch(posterior, population, landmarks)
        self._started, self._judged = True, 0
