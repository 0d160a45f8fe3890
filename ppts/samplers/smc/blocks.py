"""A population for each separate block of a model: a row touches one, and a draw joins them all.

Independent draws of independent blocks make a joint draw. So 64 particles a block stand for every
combination of the blocks' modes, and each block has its own preconditioner and its own funnel.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ppts.kernels.machine import Array, kernel, stream_of, uniform
from ppts.model import CompiledModel
from ppts.model.blocks import Blocks
from ppts.samplers.base import Belief, Stats
from ppts.samplers.smc import hmc
from ppts.samplers.smc.posterior import BlockPosterior, prior_sample
from ppts.samplers.smc.tracker import Tracker


class BlockBelief(Belief):
    """The belief of `ppts.samplers.MCMC` in separate blocks. One with no rows has no particles."""

    def __init__(
        self,
        model: CompiledModel,
        blocks: Blocks,
        rng: np.random.Generator,
        particles: int,
        pool: bool,
    ) -> None:
        super().__init__(model, rng)
        self._blocks, self._count, self._pool = blocks, particles, pool
        self._trackers: dict[int, Tracker] = {}
        self._tally, self._effective = hmc.Tally(), np.full(len(blocks), float(particles))
        # A copy of every block's states and running weights, so that one call picks from them all.
        self._positions = np.empty((len(blocks), particles, blocks.cells.shape[1]))
        self._cumulative = np.zeros((len(blocks), particles))
        self._outdated: set[int] = set()
        # Decisions from that copy, and how many of them each block's ``uses`` has been told of.
        self._counted: dict[int, int] = {}
        self._decisions = 0
        self._learned = False

    def update(self, rows: Array) -> None:
        for tracker, own in self._share_out(rows):
            tracker.add(own)

    def remove(self, rows: Array) -> None:
        for tracker, own in self._share_out(rows):
            tracker.remove(own)

    def discount(self, factor: float) -> None:
        for tracker in self._trackers.values():
            tracker.discount(factor)
        self._outdated.update(self._trackers)

    def draw(self) -> Array:
        if not (self._learned and self._pool):
            return self.draws(1)[0]
        self.interrupted, self._learned = True, False
        news, cells, raw = self._refresh(), self._blocks.cells, self._from_prior(1)
        _pick(self._positions, self._cumulative, cells, stream_of(self.rng), raw[0])
        # The arm just played won by a high particle, which a mere pick could give it again.
        for level in news:
            if not (tracker := self._trackers[level]).is_pool:
                raw[0, cells[level]] = tracker.swept()[0, :-1]
                self._tally.drain(tracker.population.kernel.tally)
        self._decisions += 1
        return self._answer(raw)[0]

    def draws(self, count: int) -> Array:
        self._learned = False
        return self._join(self._from_prior(count), lambda tracker: tracker.draws(count))

    def cloud(self, count: int) -> Array:
        if len(self._trackers) < len(self._blocks):
            sample = prior_sample(self.model.space)
            raws = sample[self.rng.integers(len(sample), size=count)]
        else:
            raws = np.empty((count, self.model.space.raw_size))
        return self._join(raws, lambda tracker: tracker.cloud(count))

    def chains(self, draws: int, chains: int) -> tuple[Array, dict[str, Array]]:
        raws, parts = self._from_prior(chains * draws), []

        def run(tracker: Tracker) -> Array:
            positions, heights, info = tracker.chains(draws, chains)
            step_size = np.full(heights.shape, tracker.population.kernel.adaptation.step_size)
            parts.append({"lp": heights, **hmc.sample_stats(info), "step_size": step_size})
            return positions.reshape(chains * draws, -1)

        points = self._join(raws, run).reshape(chains, draws, -1)
        if not parts:
            return points, {}
        statistics = {name: _JOINED[name]([part[name] for part in parts], 0) for name in parts[0]}
        for level in set(range(len(self._blocks))).difference(self._trackers):
            unseen = BlockPosterior(self.model, self._blocks, level)
            statistics["lp"] += unseen.density.at(unseen.part(raws)).log_density.reshape(chains, -1)
        return points, statistics

    def _share_out(self, rows: Array) -> Iterator[tuple[Tracker, Array]]:
        """Yield the tracker of each block that some rows read, with those rows."""
        if not len(rows):
            return
        levels, self._learned = self._blocks.of_rows(rows), True
        if len(rows) == 1:
            yield self._touch(int(levels[0])), rows
            return
        order = levels.argsort(kind="stable")
        distinct, firsts = np.unique(levels[order], return_index=True)
        for level, own in zip(distinct.tolist(), np.split(rows[order], firsts[1:]), strict=True):
            yield self._touch(level), own

    def _touch(self, level: int) -> Tracker:
        if level not in self._trackers:
            posterior = BlockPosterior(self.model, self._blocks, level)
            self._trackers[level] = Tracker(posterior, self.rng, self._count, self._pool)
        self._outdated.add(level)
        return self._trackers[level]

    def _refresh(self) -> list[int]:
        """Copy the states of the blocks that have news or have been used up; return the former."""
        news, self._outdated = sorted(self._outdated), set()
        for level in news:
            self._count_uses(level).catch_up()
            self._copy(level)
        if not self._decisions % self._count:
            rows = sum(tracker.rows for tracker in self._trackers.values())
            for level in self._trackers:
                if self._count_uses(level).renew_if_worn(rows):
                    self._copy(level)
        return news

    def _count_uses(self, level: int) -> Tracker:
        tracker = self._trackers[level]
        if level in self._counted:
            tracker.population.uses += self._decisions - self._counted[level]
        self._counted[level] = self._decisions
        return tracker

    def _copy(self, level: int) -> None:
        """Take over a block's states, and what their moves have shown."""
        population = self._trackers[level].population
        self._positions[level] = population.states.position[:, :-1]
        self._cumulative[level] = population.weights.cumulative
        self._tally.drain(population.kernel.tally)
        self._effective[level] = population.weights.effective
        self.trouble = self.trouble or self._trackers[level].new_trouble()

    def _from_prior(self, count: int) -> Array:
        """Return raw points that hold exact draws of the blocks with no rows."""
        raws = np.empty((count, self.model.space.raw_size))
        for raw in raws if len(self._trackers) < len(self._blocks) else ():
            raw[:] = self.model.space.forward(self.rng)[1]
        return raws

    def _join(self, raws: Array, draw: Callable[[Tracker], Array]) -> Array:
        """Fill in the positions that each block with rows draws, and return the points."""
        self.interrupted = True
        for level, tracker in self._trackers.items():
            tracker.catch_up()
            raws[:, self._blocks.cells[level]] = draw(tracker)[:, :-1]
            self._copy(level)
        return self._answer(raws)

    def _answer(self, raws: Array) -> Array:
        self.stats = Stats(*self._tally.take(), float(self._effective.min()))
        self.interrupted = False
        return self.model.space.constrain(raws)


@kernel
def _pick(positions: Array, cumulative: Array, cells: Array, stream: Any, raw: Array) -> None:
    """Fill in a raw point with a state of each block that has any, picked by weight."""
    for level in range(len(cells)):
        totals = cumulative[level]
        if totals[-1] > 0:
            luck, index = totals[-1] * uniform(stream), 0
            while index < len(totals) - 1 and totals[index] <= luck:
                index += 1
            for j in range(cells.shape[1]):
                raw[cells[level, j]] = positions[level, index, j]


# How the blocks' sample statistics make those of a joint draw.
_JOINED: dict[str, Callable[..., Array]] = {
    "lp": np.sum,
    "energy": np.sum,
    "n_steps": np.sum,
    "diverging": np.any,
    "acceptance_rate": np.mean,
    "step_size": np.min,
}
