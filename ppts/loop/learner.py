"""Keeps a sampler's belief in step with the history, forgetting old rows if asked to."""

import copy
import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ppts.kernels.machine import Array
from ppts.loop.history import History
from ppts.loop.panel import Panel
from ppts.loop.refusal import conflict
from ppts.loop.witness import check_each, first_conflict, first_impossible, joint_start
from ppts.model import CompiledModel
from ppts.samplers import Belief, Sampler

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
        self._least = _UNDERFLOW if sampler.closed_form else _NEGLIGIBLE
        self._belief: Belief | None = None
        self._view: Belief | None = None
        self._panel: Panel | None = None
        # A point that could give every row that counts, once proven, and where to search from.
        self._witness, self._raw = model.valid_point, model.space.start
        self._proven = not history.size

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
            if self.sampler.costly_draws and not self._forgets:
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

    def check(self, rows: Array, numbered: bool, position: int | None = None) -> None:
        """Refuse rows that `add` would, or that `amend` would at a position."""
        copy.copy(self)._admit(rows, numbered, position)
        if not (self.model.space.continuous or self._forgets):
            self.belief.check(rows)

    def add(self, rows: Array, numbered: bool = True) -> None:
        """Append rows to the history, unless they are impossible."""
        self._admit(rows, numbered, None)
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
                if len(old := self.history.rows[leaving]):
                    belief.remove(old)
            rows = self._weighted(rows)
        belief.update(rows)
        self._belief = belief

    def amend(self, position: int, rows: Array) -> None:
        """Replace a row of the history with one that holds more of its outcomes."""
        self._admit(rows, False, position)
        age, place = self.history.size - 1 - position, self.history.rows[position : position + 1]
        belief, self._belief, self._view = self._belief, None, None
        if belief is not None and len(old := self._weighted(place, age)):
            belief.update(self._weighted(rows, age))
            belief.remove(old)
        if self._panel:
            self._panel.update(rows)
            self._panel.remove(place)
        place[:] = rows
        self._belief = belief

    def _admit(self, rows: Array, numbered: bool, position: int | None) -> None:
        """Move the witness to where it could give new rows too, or refuse them."""
        model, address = self.model, self.model.row_log_likelihood.address
        if self._proven and first_impossible(address, self._witness, rows, 0) < 0:
            return
        point = check_each(model, self._witness, rows, numbered)
        if not model.space.continuous:
            self._witness, self._proven = point, True
            return
        held = self.history.rows
        if position is None:
            old, new = self.memory.weighted(held, len(rows)), self.memory.weighted(rows)
        else:
            age = len(held) - 1 - position
            before, after = held[:position], held[position + 1 :]
            old = np.vstack([self.memory.weighted(before, age + 1), self.memory.weighted(after)])
            new = self.memory.weighted(rows, age)
        if first_impossible(address, point, every := np.vstack([old, new]), 0) >= 0:
            if (raw := joint_start(model, self._raw, every)) is None:
                if not self._proven and joint_start(model, self._raw, old) is None:
                    return  # No new row is at fault, as in a clone with a longer memory.
                at = len(rows) - len(new) + first_conflict(model, self._raw, old, new)
                raise conflict(model, rows[at], at if numbered else None)
            self._raw, point = raw, model.space.inspect(raw)[1]
        if self._forgets and first_impossible(address, point, held, 0) >= 0:
            # A belief lets go of old rows late, and until then they rule values out.
            self._belief = None
        self._witness, self._proven = point, True

    def _start(self, rng: np.random.Generator) -> Belief:
        belief = self.sampler.start(self.model, rng)
        if self.history.size:
            belief.update(self._weighted(self.history.rows))
        return belief

    def _weighted(self, rows: Array, age: int = 0) -> Array:
        return self.memory.weighted(rows, age, self._least)
