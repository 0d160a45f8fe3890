"""Keeps a sampler's belief in step with the history. Deciding and learning reach it only here."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ppts.kernels.machine import Array
from ppts.loop.draws import Pieces, Redrawn
from ppts.loop.forgetting import NEGLIGIBLE, Memory
from ppts.loop.history import MAX_ROWS, History, check_size
from ppts.loop.offer import Offer
from ppts.loop.panel import Panel
from ppts.loop.refusal import conflict
from ppts.loop.witness import check_each, first_conflict, first_impossible, joint_start
from ppts.model import CompiledModel
from ppts.samplers import Belief, Exact, Sampler, Stats
from ppts.samplers.base import MAX_HELD, PIECE
from ppts.storage.base import Edit

# A closed form keeps no rows, so it can drop none as they age; and an outlier may count at any
# weight above this.
_UNDERFLOW = 1e-300

type Drawn = tuple[Any, Any, int]
"""A point or some to decide by, a source that gives each whole when read, and the first's index."""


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
        self._forgets = memory != Memory()
        self._least = _UNDERFLOW if sampler.closed_form else NEGLIGIBLE
        # A point that could give every row that counts, once proven, and where to search from.
        self._witness, self._raw = model.valid_point, model.space.start
        self._proven = not history.size
        self.reseed(seeds)

    def reseed(self, seeds: Array) -> None:
        """Take other random numbers. A belief may hold draws made ahead, so it starts again."""
        self._belief: Belief | None = None
        self._view: Belief | None = None
        self._panel: Panel | None = None
        self.rng, self.view_rng = map(np.random.default_rng, seeds)

    @property
    def rows(self) -> Array:
        """The rows that count, with their weights."""
        return self.memory.weighted(self.history.rows)

    @property
    def belief(self) -> Belief:
        """The belief that decisions draw from."""
        if self._belief is None or self._belief.interrupted:
            self._belief = self._start(self.rng)
        return self._belief

    @property
    def stats(self) -> Stats:
        """What the last decision's draw cost and showed."""
        return self.belief.stats

    @property
    def trouble(self) -> str | None:
        """Why the decisions' draws may be wrong."""
        return self._belief and self._belief.trouble  # type: ignore[return-value]

    def draw(self, offer: Offer, situation: Array) -> Drawn:
        """Draw the point of a decision on an offer, in a flat row of context."""
        if not (belief := self.belief).serial:
            return (point := belief.draw()), (point,), 0
        point, source = belief.draw_for(offer.at(situation).table)
        return point, source, 0

    def draw_many(self, count: int) -> Iterator[Drawn]:
        """Draw the points of many decisions, a chunk at a time.

        Past the first chunk, they come from copies of the belief, so that they can be drawn again
        and need not be kept.
        """
        chunk = max(PIECE // self.model.space.size, 1)
        points = self.belief.draws(min(chunk, count))
        yield points, points, 0
        if count > chunk:
            seed, frozen = int(self.rng.integers(2**63)), self.fork(np.random.default_rng(0))
            again = partial(_draw_again, frozen, seed, chunk, count)
            source = Redrawn(again, chunk)
            for first in range(chunk, count, chunk):
                yield again(first), source, first

    def cloud(self, count: int) -> Array:
        """Draw points for a rule to average over, at a cost that is flat in the rows."""
        return self.belief.cloud(count)

    def look(self, count: int, rough: bool = False) -> Array | Pieces:
        """Draw points and change no decision; ``rough`` ones cost what a `cloud` does."""
        size, view = self.model.space.size, self._viewed()
        if count * size <= MAX_HELD:
            return view.cloud(count) if rough else view.draws(count)
        view.draws(1)  # It catches up with the rows once, and not in every pass.
        frozen = copy.deepcopy(view, {id(view.rng): self.view_rng.spawn(1)[0]})

        def start() -> Callable[[int], Array]:
            return copy.deepcopy(frozen).cloud if rough else copy.deepcopy(frozen).draws

        return Pieces(start, count, max(PIECE // size, 1))

    def chains(
        self, draws: int, chains: int, keep: Callable[[Array], Array] | None = None
    ) -> tuple[Array, dict[str, Array]]:
        """Return points by chain and draw, or a function of them, with their statistics."""
        view = self._viewed()
        return view.kept_chains(draws, chains, keep) if keep else view.chains(draws, chains)

    def trials(self, count: int) -> Array:
        """Draw points and change nothing, not even later looks."""
        return self.fork(np.random.default_rng(0)).draws(count)

    def panel(self, count: int) -> Array | Pieces:
        """Return draws for propensities, always as many; asking for them changes no decision."""
        if self._panel and (kept := self._panel.draws()) is not None:
            return kept
        points = self.look(count)
        if self.sampler.costly_draws and not self._forgets and not isinstance(points, Pieces):
            self._panel = Panel(self.model, points)
        return points

    def fork(self, rng: np.random.Generator) -> Belief:
        """Return the belief as the next decision will find it, with other randomness."""
        if self._belief is None or self._belief.interrupted:
            return self._start(rng)
        return copy.deepcopy(self._belief, {id(self.rng): rng})

    def check(self, edit: Edit) -> bool:
        """Refuse an edit that nothing could have given; return what `apply` needs to know.

        An error numbers the added rows first, and then the replaced ones.
        """
        check_size(self.history.size + len(edit.added))
        if self._prove(edit):
            return True
        rows, every, owners = self._after(edit)
        old, new = every[owners < 0], every[owners >= 0]
        # No new row is at fault in a clone with a longer memory, or under a narrower prior.
        if not self._proven and self._search(old) is None:
            return False
        if not len(new):
            raise ValueError(
                "Without this row, older ones would count again that contradict the rest. Revise "
                "it instead, or withdraw those first."
            )
        at = int(owners[owners >= 0][first_conflict(self.model, self._raw, old, new)])
        raise conflict(self.model, rows[at], at)

    def follow(self, edit: Edit) -> None:
        """Take in what is already stored. Even a contradiction is, so that it can be mended."""
        if len(edit.added) or edit.replaced or edit.withdrawn:
            self.apply(edit, self._prove(edit))

    def fits(self, rows: Array) -> bool:
        """Whether new rows are known to be possible, without any search."""
        return (
            self._proven
            and first_impossible(self.model.row_log_likelihood.address, self._witness, rows, 0) < 0
            and self.history.size + len(rows) <= MAX_ROWS
        )

    def apply(self, edit: Edit, proven: bool) -> None:
        """Edit the history, and the belief with it."""
        # If interrupted, the belief is built again from the history.
        belief, panel = (self._belief, self._panel) if proven else (None, None)
        self._belief, self._view, self._panel, self._proven = None, None, None, False
        if edit.replaced or edit.withdrawn:
            belief, panel = self._correct(belief, panel, edit)
        self.history.apply(edit)
        self._learn(belief, panel, edit.added)
        self._proven = proven

    def add(self, rows: Array) -> None:
        """Do what `apply` would for new rows that it `fits`."""
        belief, panel = self._belief, self._panel
        self._belief = self._view = self._panel = None
        self.history.append(rows)
        self._learn(belief, panel, rows)

    def _learn(self, belief: Belief | None, panel: Panel | None, rows: Array) -> None:
        """Tell a belief and a panel of the history's newest rows, and take them up again."""
        if belief is None or belief.interrupted:
            return
        if len(rows):
            belief.update(self._age(belief, rows) if self._forgets else rows)
            if panel:
                panel.update(rows)
        self._belief, self._panel = belief, panel

    def _correct(
        self, belief: Belief | None, panel: Panel | None, edit: Edit
    ) -> tuple[Belief | None, Panel | None]:
        """Take old rows out and their replacements in; return what need not start again."""
        history = self.history
        # Without a row, the older ones grow younger.
        if belief is None or belief.interrupted or (edit.withdrawn and self._forgets):
            return None, None
        gone = set(edit.withdrawn).difference(history.gaps)
        for place in [*edit.replaced, *(place for place in gone if place < history.places)]:
            position = history.position(place)
            age, old = history.size - 1 - position, history.rows[position : position + 1]
            new = edit.replaced[place][None] if place in edit.replaced else old[:0]
            if len(counted := self._weighted(old, age)):
                if len(new):
                    belief.update(self._weighted(new, age))
                belief.remove(counted)
            # Reweighing cannot bring back the values that an old outcome ruled out.
            cells = slice(self.model.rows.flags.start)
            if panel and len(new) and (np.isnan(old) | (old == new))[0, cells].all():
                panel.update(new)
                panel.remove(old)
            else:
                panel = None
        return belief, panel

    def _age(self, belief: Belief, rows: Array) -> Array:
        """Let a belief forget as the history has grown by some rows, and weigh those."""
        if self.memory.discount:
            belief.discount(self.memory.discount ** len(rows))
        elif window := self.memory.window:
            before = self.history.size - len(rows)
            span = slice(max(before - window, 0), max(before + min(len(rows) - window, 0), 0))
            if len(leaving := self.history.rows[span]):
                belief.remove(leaving)
        return self._weighted(rows)

    def _prove(self, edit: Edit) -> bool:
        """Move the witness to where it could give the edited history, if there is such a point.

        Raises `RowError` for a row that is impossible alone.
        """
        address, rows = self.model.row_log_likelihood.address, edit.added
        if edit.replaced:
            rows = np.vstack([rows, *edit.replaced.values()])
        if self.fits(rows) and not (edit.withdrawn and self._forgets):
            return True
        point: Any = check_each(self.model, self._witness, rows, True)
        every = self._after(edit)[1]
        if first_impossible(address, point, every, 0) >= 0:
            point = self._search(every)
        if point is None:
            return False
        if first_impossible(address, point, self.history.rows, 0) >= 0:
            # A belief lets go of old rows late, and until then they rule values out.
            self._belief = None
        # It is proven of the history once the edit is applied.
        self._witness, self._proven = point, False
        return True

    def _after(self, edit: Edit) -> tuple[Array, Array, Array]:
        """Return an edit's rows, all that count after it, and where each is among the edit's."""
        history, added = self.history.copy(), len(edit.added)
        history.apply(edit)
        owners = np.concatenate([np.full(history.size - added, -1), np.arange(added)])
        for at, place in enumerate(edit.replaced, added):
            owners[history.position(place)] = at
        every = self._weighted(history.rows)
        rows = np.vstack([edit.added, *edit.replaced.values()])
        return rows, every, owners[history.size - len(every) :]

    def _search(self, rows: Array) -> Array | None:
        """Find a point that could give all the rows: for sure, among finitely many states."""
        model = self.model
        if model.space.continuous or not model.closed_form:
            if (raw := joint_start(model, self._raw, rows)) is None:
                return None
            self._raw = raw
            return model.space.inspect(raw)[1]
        states = Exact().start(model, np.random.default_rng(0))
        try:
            states.update(rows)
            return states.draw()
        except ValueError:
            return None

    def _viewed(self) -> Belief:
        if self._view is None or self._view.interrupted:
            self._view = self.fork(self.view_rng)
        return self._view

    def _start(self, rng: np.random.Generator) -> Belief:
        belief = self.sampler.start(self.model, rng)
        if self.history.size:
            belief.update(self._weighted(self.history.rows))
        return belief

    def _weighted(self, rows: Array, age: int = 0) -> Array:
        return self.memory.weighted(rows, age, self._least)


def _draw_again(frozen: Belief, seed: int, chunk: int, count: int, first: int) -> Array:
    rng = np.random.default_rng([seed, first])
    belief = copy.deepcopy(frozen, {id(frozen.rng): rng})
    belief.detach()
    return belief.draws(min(chunk, count - first))
