"""One Markov chain over a multilevel model, in which a row moves what it touches.

A row moves its own levels at once. The shared variables move when the rows have shifted their
posterior by a small part of its width, and a decision moves the levels that it chooses among.
"""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.table import Table, merge_rows
from ppts.model import CompiledModel
from ppts.model.predictor import Predictor
from ppts.samplers.base import Belief, Stats
from ppts.samplers.multilevel.coupling import Coupling
from ppts.samplers.multilevel.groups import FORGOTTEN, Groups
from ppts.samplers.multilevel.levels import PREDICTOR, leverage
from ppts.samplers.multilevel.pilot import Pilot
from ppts.samplers.multilevel.points import Points, PriorDraw
from ppts.samplers.multilevel.probes import no_news, squared_shift
from ppts.samplers.multilevel.state import State
from ppts.samplers.multilevel.sweeps import Sweeper, redraw

# Squared shifts of a posterior, in its own deviations. Below the first a draw may stay as it is:
# that is the error of a pool of 50 exact draws. The second outdates a Gaussian, the third a chain.
_STALE, _OUTDATED, _LOST = 0.02, 1.0, 9.0
# The same for each offset of a level, before its rows are anchored again.
_UNANCHORED = 0.25
# Decisions that share the shared variables' draw: one, and one more for so many rows.
_ROWS_PER_USE = 50
_SWAMPING = 1e10
_BURN_IN, _DETACHING = 16, 3
_CLOUD, _CLOUD_SWEEPS = 256, 32
# Moving one level on its own costs as much as a pass over this many rows.
_ROWS_PER_CALL = 400


class Chain(Belief):
    """Serves draws of a model with proven plates, and catches up with rows when one is wanted."""

    serial = True
    _pilot: Pilot
    _coupling: Coupling
    _state: State

    def __init__(
        self, model: CompiledModel, predictor: Predictor, rng: np.random.Generator, pool: bool
    ) -> None:
        super().__init__(model, rng)
        self._predictor, self._pool = predictor, pool
        self._sweeper = Sweeper(len(predictor.plates), len(predictor.shared.start))
        self._points = Points(predictor.assembly)
        self._groups: Groups | None = None
        self._waiting: list[Array] = []
        self._fading, self._learned = 1.0, False
        self._news, self._since_fit = no_news(), no_news()
        self._rows = self._uses = 0.0

    def update(self, rows: Array) -> None:
        self._waiting.append(rows.copy())

    def discount(self, factor: float) -> None:
        self._fading *= factor
        for rows in self._waiting:
            rows[:, -1] *= factor

    def draw(self) -> Array:
        if not self._catch_up():
            return self.draws(1)[0]
        self._advance(None)
        return self._answer(self._points.whole(self._state, self.rng))

    def draw_for(self, candidates: Table) -> tuple[Array, Any]:
        if not self._catch_up():
            source = PriorDraw(self.model.space, int(self.rng.bit_generator.random_raw()))
            return source[0], source
        predictor, table = self._predictor, candidates
        most = predictor.chosen[-1] and 4 * table.size >= predictor.plates[-1].size
        if most or not predictor.assembly.part:
            return super().draw_for(candidates)
        self._advance(levels := predictor.levels(self._state.shared, table))
        point, rest = self._points.part(self._state, table, levels[-1], self.rng)
        return self._answer(point), rest

    def draws(self, count: int) -> Array:
        points, started = np.empty((count, self.model.space.size)), self._catch_up()
        self._learned, self.interrupted = False, True
        for point in points:
            if started:
                self._renew()
            point[:] = (
                self._points.whole(self._state, self.rng)
                if started
                else self.model.space.forward(self.rng)[0]
            )
        self._uses = 1
        return self._answer(points)

    def detach(self) -> None:
        if self._groups:
            self._renew(_DETACHING)

    def cloud(self, count: int) -> Array:
        if not self._catch_up():
            return np.resize(self.draws(min(count, _CLOUD)), (count, self.model.space.size))
        self.interrupted = True
        points = np.empty((min(count, _CLOUD), self.model.space.size))
        for turn, point in enumerate(points):
            if turn % (_CLOUD // _CLOUD_SWEEPS):
                for at in range(len(self._state.offsets)):
                    self._sweeper.move_levels(self._state, at, self.rng)
            else:
                self._renew()
            point[:] = self._points.whole(self._state, self.rng)
        return self._answer(np.resize(points, (count, points.shape[1])))

    def chains(self, draws: int, chains: int) -> tuple[Array, dict[str, Array]]:
        if self._catch_up() and self._pilot.size:
            return self.kept_chains(draws, chains, lambda points: points)
        return super().chains(draws, chains)

    def kept_chains(
        self, draws: int, chains: int, keep: Callable[[Array], Array]
    ) -> tuple[Array, dict[str, Array]]:
        if not (self._catch_up() and self._pilot.size):
            return super().kept_chains(draws, chains, keep)
        points = np.empty((chains, draws, *keep(self.draws(1)[None]).shape[2:]))
        figures = np.empty((chains, draws, 4))
        for chain in range(chains):
            twin = copy.deepcopy(self, {id(self.rng): self.rng})
            twin._burn_in()
            for draw in range(draws):
                points[chain, draw] = keep(twin.draws(1)[None])[0, 0]
                stats, step = twin.stats, twin._sweeper.step
                figures[chain, draw] = stats.divergences, stats.acceptance, stats.gradients, step
            self.trouble = self.trouble or twin.trouble
        divergences, acceptance, gradients, steps = np.moveaxis(figures, 2, 0)
        return points, {
            "diverging": divergences > 0,
            "acceptance_rate": acceptance,
            "n_steps": gradients.astype(int),
            "step_size": steps,
        }

    def _answer(self, points: Array) -> Array:
        sweeper, self.interrupted = self._sweeper, False
        acceptance = sweeper.acceptance if len(self._predictor.shared.start) else np.nan
        self.stats = Stats(sweeper.divergences, acceptance, sweeper.gradients)
        sweeper.divergences = sweeper.gradients = 0
        return points

    def _advance(self, levels: Array | None) -> None:
        """Move what a decision reads: the levels given by plate and candidate, or else all."""
        state, coupling = self._state, self._coupling
        # With no uses, everything has moved since the last decision.
        coupled = self._uses and (coupling.sticky or coupling.lag > _STALE)
        pooling = self._learned and self._pool and not coupled
        self._learned, self.interrupted, self._uses = False, True, self._uses + 1
        if not pooling or (self._uses > 1 + self._rows / _ROWS_PER_USE and self._pilot.size):
            self._renew()
            self._uses = 1
            return
        for at, tracked in enumerate(state.groups.levels):
            slots = set() if levels is None else set(tracked.slots_of(levels[at]).tolist()) - {-1}
            if levels is None or (len(slots) - 1) * _ROWS_PER_CALL > state.groups.table.size:
                self._sweeper.move_levels(state, at, self.rng)
            else:
                for slot in slots:
                    self._sweeper.move_level(state, at, slot, 1, self.rng)

    def _renew(self, times: int = 1) -> None:
        for _ in range(times * self._sweeper.sweeps):
            self._sweeper.sweep(self._state, self._pilot, self.rng)
        self._news, self._uses = no_news(), 0
        self._coupling.clear()
        self.trouble = self.trouble or self._sweeper.trouble(self._predictor)

    def _catch_up(self) -> bool:
        """Bring the chain up to date with the rows; False if there are none."""
        waiting, fading, groups = self._waiting, self._fading, self._groups
        if not waiting and fading == 1:
            return groups is not None
        self.interrupted, self._waiting, self._fading = True, [], 1.0
        rows = np.concatenate(waiting) if waiting else self.model.rows.blank(0)
        if groups and fading != 1:
            groups.table.weights[:] *= fading
        table = groups.table if groups else None
        room = min(table.capacity - table.size, 4 + table.size // 10) if table else -1
        if len(rows) <= room and fading > 0.5:
            self._follow(rows, fading)
        else:
            self._start(np.vstack([table.rows(), rows]) if table else rows)
        self.interrupted, self._learned = False, True
        return self._groups is not None

    @np.errstate(all="ignore")
    def _follow(self, rows: Array, fading: float) -> None:
        news = no_news()
        if fading != 1:
            for state in self._pilot.state, self._state:
                state.refresh(state.groups.every)
            news[-1] = -2 * math.log(fading)
            self._rows *= fading
        for row in rows:
            news += self._take(row)
        self._news += news
        self._since_fit += news
        if not (shift := squared_shift(self._news)) < _LOST:
            return self._start(self._state.groups.table.rows())
        if outdated := squared_shift(self._since_fit) > _OUTDATED:
            self._fit()
            self._state.move_to(self._state.shared, self._state.tracked)
            self._sweeper.review()
        if outdated or shift > _STALE:
            self._renew(3 if shift > _OUTDATED / 4 else 1)

    def _take(self, row: Array) -> Array:
        """Add one row, or take it out, move the levels that it shifts, and give its news."""
        state, pilot, groups = self._state, self._pilot, self._state.groups
        place, fresh = groups.merge(row)
        if fresh:
            self._enter(row, place)
        leaving, (_, slope, curvature) = row[-1] < 0, pilot.state.own_terms(row, place)
        for each in pilot.state, state:
            each.refresh(groups.one(place))
        self._rows += row[-1]
        news = pilot.probes.news(row, place) if leaving else None
        # Subtracting a row that outweighs the prior by so much leaves only rounding errors.
        if leaving and -curvature * max(d[place] @ d[place] for d in state.designs) > _SWAMPING:
            return no_news() + np.inf
        for at in range(len(state.offsets) - 1, -1, -1):
            if not self._follow_level(at, place, slope * slope + abs(curvature)):
                return no_news() + np.inf
        news = pilot.probes.news(row, place) if news is None else news
        self._coupling.note(place, slope, curvature, news[-1])
        return news

    def _enter(self, row: Array, place: int) -> None:
        state, pilot, groups = self._state, self._pilot.state, self._state.groups
        [intercept], designs, levels = self._predictor.parts(state.shared, row)
        for at, [level] in enumerate(levels.tolist()):
            if groups.levels[at].enter(place, int(level)):
                self.rng.standard_normal(out=state.offsets[at][slot := groups.levels[at].count - 1])
                state.note(at, slot, 1)
        state.enter(place, intercept, designs)
        [intercept], designs, _ = self._predictor.parts(pilot.shared, row)
        pilot.enter(place, intercept, designs)
        groups.anchors[place] = pilot.terms[PREDICTOR, place]

    def _follow_level(self, at: int, place: int, news: float) -> bool:
        """Move a row's level if it lags, and say whether every row still has a density."""
        state, pilot, groups = self._state, self._pilot.state, self._state.groups
        slot, width = groups.levels[at].slots[place], self._predictor.widths[at]
        lags, lag = self._lags[at][slot], news * leverage(pilot.plates[at], place)
        lags[0], lags[1] = since_anchored, since_moved = lags[0] + lag, lags[1] + lag
        if not since_anchored < _UNANCHORED * width:
            self._pilot.climb(at, rows := groups.levels[at].rows_of(slot), slot, 1)
            pilot.refresh(rows)
            state.refresh(rows)
            redraw(state, at, rows, slot, 1, self.rng)
            self._sweeper.move_level(state, at, slot, 4, self.rng)
            lags[:] = 0
            return state.is_possible and pilot.is_possible
        # A level that is still near its prior has few rows, and costs little to move.
        if since_moved > _STALE * min(pilot.precisions[at][slot, 0, 0], 1):
            self._sweeper.move_level(state, at, slot, 1, self.rng)
            lags[1] = 0
        return True

    def _start(self, rows: Array) -> None:
        """Lay the rows out afresh, and burn in."""
        earlier = self._pilot if self._groups else None
        rows = merge_rows(rows)
        if not len(rows := rows[rows[:, -1] > FORGOTTEN]):
            self._groups = None
            return
        self._groups = groups = Groups(self._predictor, self.model.rows.widths, rows)
        self._rows = rows[:, -1].sum()
        self._pilot = Pilot(self._predictor, groups, earlier)
        if not (settled := self._fit()) and earlier:
            self._pilot = Pilot(self._predictor, groups, None)
            settled = self._fit()
        if not settled:
            self.trouble = self.trouble or (
                "The search for the posterior's mode did not settle, so the draws may be wrong. "
                "Look for a mistyped row, or rescale the columns."
            )
        self._state = State(self._predictor, groups, self._pilot.state.shared)
        self._coupling = Coupling(self._pilot.state)
        self._burn_in()

    def _fit(self) -> bool:
        self._since_fit = no_news()
        self._lags = [np.zeros((levels.capacity, 2)) for levels in self._pilot.state.groups.levels]
        return self._pilot.fit(self.rng)

    def _burn_in(self) -> None:
        self._sweeper.restart(self._state, self._pilot, self.rng)
        for _ in range(_BURN_IN if self._pilot.size else 2):
            self._sweeper.sweep(self._state, self._pilot, self.rng)
        self._renew()
