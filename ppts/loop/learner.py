"""Keeps a sampler's belief in step with the history, forgetting old rows if asked to."""

import copy
import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ppts.kernels.machine import Array
from ppts.loop.history import History
from ppts.loop.panel import Panel
from ppts.model import CompiledModel
from ppts.samplers import MCMC, Belief, Exact, Sampler

# Weights below which rows are dropped. A closed form keeps no rows, so it can drop none as they
# age; and an outlier may count at any weight.
_NEGLIGIBLE, _UNDERFLOW = 1e-9, 1e-300


@dataclass(frozen=True)
class Memory:
    """How much a row counts: fully within ``window``, or ``discount`` to the power of its age."""

    window: int | None = None
    discount: float | None = None

    def __post_init__(self) -> None:
        if self.window is not None and self.discount is not None:
            raise ValueError("Give window or discount, not both.")
        if self.window is not None and not (isinstance(self.window, Integral) and self.window > 0):
            raise ValueError(f"window must be a positive number of rows, not {self.window!r}.")
        if self.discount is not None and not 0 < self.discount <= 1:
            raise ValueError(f"discount must be above 0 and at most 1, not {self.discount!r}.")

    def weighted(self, rows: Array, age: int = 0, least: float = _NEGLIGIBLE) -> Array:
        """Return those that still count of consecutive rows, the last of which has this age."""
        discount, reach = self.discount or 1.0, self.window or age + len(rows)
        if discount < 1:
            reach = math.ceil(math.log(least) / math.log(discount))
        kept = rows[max(len(rows) + age - reach, 0) :].copy()
        kept[:, -1] = discount ** np.arange(age + len(kept) - 1, age - 1, -1)
        return kept


class Learner:
    """A history, and the belief that it gives."""

    def __init__(
        self,
        model: CompiledModel,
        sampler: Sampler,
        memory: Memory,
        history: History,
        seeds: Array,
    ) -> None:
        self.model, self.sampler, self.memory, self.history = model, sampler, memory, history
        self.rng, self._view_rng = map(np.random.default_rng, seeds)
        self._forgets = memory != Memory()
        self._least = _UNDERFLOW if isinstance(sampler, Exact) else _NEGLIGIBLE
        self._belief: Belief | None = None
        self._view: Belief | None = None
        self._panel: Panel | None = None

    @property
    def belief(self) -> Belief:
        """The belief that decisions draw from."""
        if self._belief is None or self._belief.interrupted:
            self._belief = self._start(self.rng)
        return self._belief

    @property
    def view(self) -> Belief:
        """A copy of the belief with its own randomness: drawing from it changes no decision."""
        if self._view is None or self._view.interrupted:
            self._view = self.fork(self._view_rng)
        return self._view

    def panel(self, count: int) -> Array:
        """Return draws for propensities, always as many; asking for them changes no decision."""
        points = self._panel.draws() if self._panel else None
        if points is None:
            points = self.view.draws(count)
            if isinstance(self.sampler, MCMC) and not self._forgets:
                self._panel = Panel(self.model, points)
        return points

    def fork(self, rng: np.random.Generator) -> Belief:
        """Return the belief as the next decision will find it, with other randomness."""
        if self._belief is None or self._belief.interrupted:
            return self._start(rng)
        return copy.deepcopy(self._belief, {id(self.rng): rng})

    @property
    def rows(self) -> Array:
        """The rows that count, with their weights."""
        return self.memory.weighted(self.history.rows)

    def add(self, rows: Array) -> None:
        """Append rows to the history."""
        # Only among finitely many states can a contradiction be known for sure.
        if not (self.model.space.continuous or self._forgets):
            self.belief.check(rows)
        before = self.history.size
        self.history.append(rows)
        if self._panel:
            self._panel.update(rows)
        # If interrupted, the belief is built again from the history.
        belief, self._belief, self._view = self._belief, None, None
        if belief is None or belief.interrupted:
            return
        if self._forgets:
            if self.memory.discount:
                belief.discount(self.memory.discount ** len(rows))
            elif window := self.memory.window:
                leaving = slice(
                    max(before - window, 0), max(before + min(len(rows) - window, 0), 0)
                )
                _take_out(belief, self.history.rows[leaving])
            rows = self._weighted(rows)
        belief.update(rows)
        self._belief = belief

    def amend(self, position: int, rows: Array) -> None:
        """Replace a row of the history with one that holds more of its outcomes."""
        age, place = self.history.size - 1 - position, self.history.rows[position : position + 1]
        belief, self._belief, self._view = self._belief, None, None
        if belief is not None and len(old := self._weighted(place, age)):
            belief.update(self._weighted(rows, age))
            _take_out(belief, old)
        if self._panel:
            self._panel.update(rows)
            _take_out(self._panel, place)
        place[:] = rows
        self._belief = belief

    def _start(self, rng: np.random.Generator) -> Belief:
        belief = self.sampler.start(self.model, rng)
        if self.history.size:
            belief.update(self._weighted(self.history.rows))
        return belief

    def _weighted(self, rows: Array, age: int = 0) -> Array:
        return self.memory.weighted(rows, age, self._least)


def _take_out(belief: Belief | Panel, rows: Array) -> None:
    if len(rows):
        belief.update(np.column_stack([rows[:, :-1], -rows[:, -1]]))
