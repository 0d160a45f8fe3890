"""MCMC that is right in every round: a weighted population, tempered through surprises.

A single warm chain is wrong just after an observation that moves the posterior far, and its next
draw leans on its last. Here new rows reweight a population of states. When too few states carry
the weight, the rows enter by degrees, with resampling and moves between. A decision then picks a
state by weight, which is already a posterior draw, and moves a copy of it.
"""

from dataclasses import dataclass

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.table import MergedTable, merge_rows
from ppts.model import CompiledModel
from ppts.samplers import hmc
from ppts.samplers.base import Belief, Sampler, Stats
from ppts.samplers.explorer import Explorer
from ppts.samplers.particles import Particles
from ppts.samplers.trouble import explain

# Rows times gradients above which a fresh move would cost more than the rest of a round.
_POOL_ABOVE = 1500
_POOL_MIN_ROWS = 200


@dataclass(frozen=True)
class MCMC(Sampler):
    """Hamiltonian Monte Carlo on a weighted population, compiled once and kept warm.

    Parameters
    ----------
    particles : int
        States in the population. More of them hold on to rarer modes, at a cost in proportion.
    pool : bool
        Once a pass over the rows is dear, let a decision that follows new rows use a state as it
        is. That keeps the cost of a round flat. If False, every decision moves its state.
    """

    name = "mcmc"
    particles: int = 64
    pool: bool = True

    def __post_init__(self) -> None:
        if not 16 <= self.particles <= 100_000:
            raise ValueError(f"particles must be from 16 to 100,000, not {self.particles}.")

    def describe(self, model: CompiledModel) -> str:
        if not model.differentiable:
            raise ValueError("The model's density has no gradient: use sampler='pymc'.")
        how = f"{self.particles} particles moved by HMC"
        how += " and Metropolis" if len(model.space.supports) else ""
        return how if model.closed_form else f"no closed form is proven; {how}"

    def start(self, model: CompiledModel, rng: np.random.Generator) -> Belief:
        return Population(model, rng, self)


class Population(Belief):
    """Serves draws from particles, which catch up with the rows only when one is wanted."""

    _particles: Particles
    _explorer: Explorer

    def __init__(self, model: CompiledModel, rng: np.random.Generator, settings: MCMC) -> None:
        super().__init__(model, rng)
        self._settings = settings
        self._table = MergedTable(model.rows.widths)
        self._waiting: list[Array] = []
        self._fading = 1.0
        self._started = self._learned = False
        self._judged = 0

    def update(self, rows: Array) -> None:
        self._waiting.append(rows.copy())

    def discount(self, factor: float) -> None:
        self._fading *= factor
        for rows in self._waiting:
            rows[:, -1] *= factor

    def draw(self) -> Array:
        particles = self._catch_up()
        if not self._learned:
            return self.draws(1)[0]
        self._learned = False
        pooling = self._use()
        position = particles.pick_one()
        state = particles.states[position : position + 1]
        if not pooling:
            state, half = state.copy(), position >= particles.count // 2
            particles.mover.sweep(particles.target(), state, half, self.rng)
        return self._answer(state)[0]

    def draws(self, count: int) -> Array:
        particles, self._learned = self._catch_up(), False
        batches = [particles.states[:0]]
        while count > 0:
            if particles.uses >= particles.count:
                particles.renew()
            positions = particles.pick(min(count, particles.count - particles.uses))
            states = particles.states[positions]
            particles.move(states, positions, particles.mover.sweeps)
            batches.append(states)
            particles.uses += len(states)
            count -= len(states)
        return self._answer(np.concatenate(batches))

    def cloud(self, count: int) -> Array:
        particles = self._catch_up()
        self._use()
        return self._answer(particles.states[particles.pick(count)])

    def chains(self, draws: int, chains: int) -> tuple[Array, dict[str, Array]]:
        particles = self._catch_up()
        for _ in range(3):
            particles.renew()
        # Chains share the proposals of one half, so that one call moves them all.
        positions = np.resize(self.rng.permutation(particles.count // 2), chains)
        states, target, mover = particles.states[positions], particles.target(), particles.mover
        kept = np.empty((chains, draws, states.shape[1]))
        statistics = np.zeros((chains, draws, mover.sweeps, hmc.STATISTICS))
        for draw in range(draws):
            for sweep in range(statistics.shape[2]):
                statistics[:, draw, sweep] = mover.sweep(target, states, 0, self.rng)
            kept[:, draw] = states
        flat = kept.reshape(chains * draws, -1)
        return self._answer(flat).reshape(chains, draws, -1), {
            "lp": particles.layout.logps(kept),
            "diverging": statistics[..., hmc.DIVERGED].any(axis=2),
            "energy": statistics[:, :, -1, hmc.ENERGY],
            "acceptance_rate": statistics[..., hmc.ACCEPTANCE].mean(axis=2),
            "n_steps": statistics[..., hmc.GRADIENTS].sum(axis=2).astype(int),
            "step_size": np.full((chains, draws), mover.step),
        }

    def _use(self) -> bool:
        """Count a decision against the states' life, and say whether they serve as a pool."""
        particles, rows = self._particles, self._table.size
        dear = rows >= _POOL_MIN_ROWS and rows * particles.mover.cost >= _POOL_ABOVE
        pooling = dear and self._settings.pool
        particles.uses += 1
        # States that never moved would hide an action whose chance is below one in their number.
        if particles.uses > max(particles.count, rows // 8 if pooling else 0):
            particles.renew()
        return pooling

    def _answer(self, states: Array) -> Array:
        particles, space = self._particles, self.model.space
        mover = particles.mover
        if self._judged != particles.renewals and not self.trouble:
            self._judged = particles.renewals
            self.trouble = explain(space, mover, particles.states) or particles.trouble
        totals = mover.totals.tolist()
        acceptance = totals[hmc.ACCEPTANCE] / mover.moves if mover.moves else np.nan
        self.stats = Stats(
            totals[hmc.DIVERGED], acceptance, totals[hmc.GRADIENTS], particles.effective
        )
        if mover.moves:
            mover.totals[:], mover.moves = 0, 0
        return space.constrain(np.ascontiguousarray(states[:, : space.raw_size]))

    def _catch_up(self) -> Particles:
        """Bring the particles up to date with the rows."""
        waiting, fading = self._waiting, self._fading
        if self._started and not waiting and fading == 1:
            return self._particles
        self.interrupted, self._waiting, self._fading = True, [], 1.0
        if self._started and fading != 1:
            self._forget(fading, waiting)
        usual = self._started and len(waiting) == 1 and len(waiting[0]) == 1
        if usual and waiting[0][0, -1] > 0 and self._particles.reweigh(waiting[0][0]):
            self._table.merge(waiting[0])
            self._explorer.note(waiting[0])
            self._explorer.explore()
        else:
            self._absorb(merge_rows(np.concatenate([self.model.rows.blank(0), *waiting])))
        self.interrupted, self._learned = False, True
        return self._particles

    def _forget(self, factor: float, waiting: list[Array]) -> None:
        if factor <= 1e-3:
            # With next to nothing left of the old rows, the prior is the nearer start.
            self._table.weights[:] *= factor
        elif self._particles.fade(factor):
            self._explorer.discount(factor)
            return
        waiting.append(self._reset())

    def _reset(self) -> Array:
        """Go back to the prior, and return the rows that the table held."""
        rows = self._table.rows()
        self._table, self._started = MergedTable(self.model.rows.widths), False
        return rows

    def _absorb(self, rows: Array) -> None:
        # Additions come first, so that no row's weight is negative on the way.
        rows = self.rng.permutation(rows)
        rows = rows[np.argsort(rows[:, -1] < 0, kind="stable")]
        if not self._started and self.model.space.flat:
            # A flat prior has no draws to temper from.
            self._table.merge(rows)
            rows = rows[:0]
        if not self._started:
            self._start()
        while len(rows):
            # Doubling the rows at each step leaves most of the tempering to small tables.
            count = min(max(256, self._table.size), (rows[:, -1] > 0).sum() or len(rows))
            part, rows = rows[:count], rows[count:]
            if self._particles.temper(part):
                self._explorer.note(part, self._particles.stages)
            elif part[0, -1] < 0:
                self._absorb(self._reset())
            else:
                self._start()
            if len(rows) and rows[0, -1] > 0:
                self._explorer.explore()
        self._explorer.explore()

    def _start(self) -> None:
        self._particles = Particles(self.model, self._table, self._settings.particles, self.rng)
        self._explorer, self._started, self._judged = Explorer(self._particles), True, 0
