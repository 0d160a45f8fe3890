"""Serves positions from a population, which catches up with the rows only when asked to."""

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.table import net_rows
from ppts.samplers.smc import hmc, tuning
from ppts.samplers.smc.landmarks import Landmarks
from ppts.samplers.smc.population import Population
from ppts.samplers.smc.posterior import Posterior
from ppts.samplers.smc.search import ModeSearch
from ppts.samplers.smc.tempering import Tempering
from ppts.samplers.smc.trouble import explain


class Tracker:
    """Follows one posterior as its rows come, go and fade. Draw only after `catch_up`.

    Attributes
    ----------
    population : Population
    """

    population: Population
    _tempering: Tempering
    _search: ModeSearch

    def __init__(
        self, posterior: Posterior, rng: np.random.Generator, particles: int, pool: bool
    ) -> None:
        self._posterior, self._rng, self._count, self._pool = posterior, rng, particles, pool
        # What has happened since it last caught up.
        self._added: list[Array] = []
        self._removed: list[Array] = []
        self._fading = 1.0
        self._started = self._learned = False
        self._judged = 0

    @property
    def rows(self) -> int:
        """How many distinct rows the particles have taken in."""
        return self._posterior.table.size

    @property
    def is_pool(self) -> bool:
        """Whether a move is so dear that decisions use the states as they are."""
        rows, cost = self.rows, self.population.kernel.adaptation.cost
        return self._pool and rows >= tuning.POOL_ROWS and rows * cost >= tuning.POOL_WORK

    def add(self, rows: Array) -> None:
        """Note new rows."""
        self._added.append(rows.copy())

    def remove(self, rows: Array) -> None:
        """Note that earlier rows no longer count."""
        self._removed.append(rows.copy())

    def discount(self, factor: float) -> None:
        """Note that every row so far weighs less."""
        self._fading *= factor
        for rows in self._added + self._removed:
            rows[:, -1] *= factor

    def catch_up(self) -> None:
        """Bring the particles up to date with the rows. If interrupted, they are lost."""
        added, removed, fading = self._added, self._removed, self._fading
        if self._started and not added and not removed and fading == 1:
            return
        self._added, self._removed, self._fading = [], [], 1.0
        if self._started and fading != 1 and not self._fade(fading):
            added.append(self._reset())
        usual = self._started and not removed and len(added) == 1 and len(added[0]) == 1
        if usual and added[0].item(-1) > 0 and self._tempering.add_at_once(added[0]):
            self._search.note_added(added[0])
            self._search.explore()
        else:
            rows, leaving = net_rows([np.empty((0, self._posterior.table.width)), *added], removed)
            order = self._rng.permutation(len(rows))
            self._absorb(rows[order[~leaving[order]]], rows[order[leaving[order]]])
        self._learned = True

    def draw(self) -> Array:
        """Return the position for one decision, as a stack of one."""
        if not self._learned:
            return self.draws(1)
        self._learned = False
        if not self._use():
            return self.swept()
        index = self.population.weights.pick_one(self._rng)
        return self.population.states.position[index : index + 1]

    def draws(self, count: int) -> Array:
        """Return independent positions."""
        population, self._learned = self.population, False
        batches = [population.states.position[:0]]
        while count > 0:
            if population.uses >= self._count:
                population.resample_move()
            indices = population.weights.pick(min(count, self._count - population.uses), self._rng)
            batches.append(population.moved(indices).position)
            population.uses += len(indices)
            count -= len(indices)
        return np.concatenate(batches)

    def cloud(self, count: int) -> Array:
        """Return positions to average over, which may repeat."""
        self._use()
        return self.population.states.position[self.population.weights.pick(count, self._rng)]

    def swept(self) -> Array:
        """Return where one sweep takes a copy of a state picked by weight, as a stack of one."""
        population = self.population
        index = population.weights.pick_one(self._rng)
        state = population.states[index : index + 1].copy()
        population.kernel.sweep(state, index >= self._count // 2, self._rng)
        return state.position

    def renew_if_worn(self, rows: int) -> bool:
        """Move the states if picks have used them up, in a model of so many rows in all."""
        if worn := self.population.uses >= self._life(rows if self.is_pool else 0):
            self.population.renew()
        return worn

    def chains(self, draws: int, chains: int) -> tuple[Array, Array, Array]:
        """Return positions, log densities and the `hmc.INFO` of each sweep, by chain and draw."""
        population, rng = self.population, self._rng
        for _ in range(tuning.RENEWALS_BEFORE_CHAINS):
            population.resample_move()
        # Chains share the proposals of one half, so that one call moves them all.
        states = population.states[np.resize(rng.permutation(self._count // 2), chains)]
        positions = np.empty((chains, draws, population.density.size))
        heights = np.empty((chains, draws))
        info = np.empty((chains, draws, population.kernel.adaptation.sweeps), hmc.INFO)
        for draw in range(draws):
            for sweep in range(info.shape[2]):
                info[:, draw, sweep] = population.kernel.sweep(states, 0, rng)
            positions[:, draw], heights[:, draw] = states.position, states.log_density
        return positions, heights, info

    def new_trouble(self) -> str | None:
        """Return a warning, if the renewals since the last call give cause for one."""
        population = self.population
        if self._judged == population.renewals:
            return None
        self._judged = population.renewals
        return explain(population, self._posterior.variables) or population.trouble

    def _life(self, pooled_rows: int) -> int:
        # States that never moved would hide an action whose chance is below one in their number.
        return max(self._count, pooled_rows // tuning.ROWS_PER_USE)

    def _use(self) -> bool:
        """Count a decision against the states' life, and say whether they serve as a pool."""
        population, pooling = self.population, self.is_pool
        population.uses += 1
        if population.uses > self._life(self.rows if pooling else 0):
            population.resample_move()
        return pooling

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
                self._absorb(self._rng.permutation(self._reset()), removed[:0])
        self._search.explore()

    def _split(self, rows: Array) -> tuple[Array, Array]:
        # Doubling the rows at each step leaves most of the tempering to small tables.
        count = max(tuning.FIRST_PART, self._posterior.table.size)
        return rows[:count], rows[count:]

    def _reset(self) -> Array:
        """Go back to the prior, and return the rows that the table held."""
        rows = self._posterior.table.rows()
        self._posterior, self._started = self._posterior.emptied(), False
        return rows

    def _start(self) -> None:
        """Start a population on the rows that the table holds."""
        posterior = self._posterior
        self.population = population = Population(posterior, self._count, self._rng)
        landmarks = Landmarks(population)
        self._tempering = Tempering(posterior, population, landmarks)
        self._search = ModeSearch(posterior, population, landmarks)
        self._started, self._judged = True, 0
