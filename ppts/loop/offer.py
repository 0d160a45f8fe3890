"""An action set laid out for a compiled model: every action's reward, and the best action."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from ppts.actions import MAX_ACTIONS, ActionSet
from ppts.kernels.machine import Array, kernel, stream_of
from ppts.kernels.maximise import best_point, best_row, best_rows
from ppts.kernels.table import Table
from ppts.loop.draws import Pieces
from ppts.loop.extremes import Forbidden, logarithm, overflowed, ranks, undefined, unlikely
from ppts.loop.standings import best_means, merits
from ppts.model import CompiledModel, RowError

type Best = tuple[dict[str, Any], int | None, Array, float]


class Offer:
    """The candidate rows of an action set, checked against the model's columns. It never changes.

    Parameters
    ----------
    model : CompiledModel
    actions : ActionSet
    base : array
        A flat row that holds the default exposures.
    """

    # Whether it is the grid of continuous actions.
    _searched = False

    def __init__(self, model: CompiledModel, actions: ActionSet, base: Array) -> None:
        self.model, self.actions, self._base = model, actions, base
        if set(actions.columns) != model.rows.names["action"].keys():
            raise ValueError(
                f"actions must give the columns {list(model.rows.names['action'])}, "
                f"not {list(actions.columns)}."
            )
        self._rows = base[None].repeat(actions.combinations, axis=0)
        for name, values in actions.values.items():
            column = model.columns[name]
            try:
                self._rows[:, column.cells] = column.encode(values)
            except RowError as error:
                error.row = None
                raise
        candidates = self._with_starts() if actions.continuous else self._rows
        self.table = Table.of(model.rows.widths, candidates)
        self._context = list(model.rows.names["context"].values())
        self._spans = _spans(*[(c.cells.start, c.cells.stop) for c in self._context])
        # Whether compiled code can put a context in place, with nothing to check.
        self._quick = not (actions.continuous or (self._context and model.rows.has_derived))
        if not self._context:
            model.rows.check_derived(self.table)

    def at(self, situation: Array) -> "Offer":
        """Return these candidates in the context of a flat row."""
        if not self._context:
            return self
        twin = object.__new__(Offer)
        twin.__dict__.update(self.__dict__, table=(table := self.table.copy()), _base=situation)
        for column in self._context:
            table.block(column.offset)[:] = situation[column.cells]
        self.model.rows.check_derived(table)
        return twin

    def rewards(self, points: Array) -> Array:
        """Return the expected reward of each action of a finite set, at each point."""
        return self.model.reward(points, self.table.size, self.table)

    def checked_rewards(self, points: Array, wanted: int = 1, ranked: bool = False) -> Array:
        """Return `rewards` that can be compared, at the points that allow ``wanted`` actions.

        With ``ranked`` only their order under each point is kept, which an overflow survives.
        """
        rewards = self.rewards(points)
        if np.isfinite(rewards).all():
            return rewards
        for point in points[np.isnan(rewards).all(axis=1)][:1]:
            self.model.explain(self.model.reward_name, point, self.table.rows())
        if self._searched:  # The search passes over NaN, and so does its grid.
            rewards = np.fmax(rewards, -np.inf)
        if np.isnan(rewards).any():
            raise undefined(self.actions.action(int(np.isnan(rewards).any(axis=0).argmax())))
        for draw in np.flatnonzero((rewards == np.inf).sum(axis=1) > ranked):
            over = np.flatnonzero(rewards[draw] == np.inf)
            if ranked:
                [logs] = logarithm(self.model)(points[[draw]], self.table.size, self.table)
            if not ranked or (~np.isfinite(logs[over])).sum() > 1:
                raise overflowed(self.model, [self.actions.action(i) for i in over[:2].tolist()])
            rewards[draw] = ranks(rewards[draw], logs)
        return rewards[(rewards > -np.inf).sum(axis=1) >= wanted]

    def average(
        self,
        statistic: Callable[[Array], Array],
        points: Array | Pieces,
        wanted: int = 1,
        ranked: bool = False,
    ) -> tuple[Array, int]:
        """Average a statistic of `checked_rewards`, a few million at a time; count their points."""
        pieces = min(len(points), 1 + len(points) * self.table.size // 2**22)
        total: Any = 0.0
        count = 0
        for part in points if isinstance(points, Pieces) else np.array_split(points, pieces):
            if len(rewards := self.checked_rewards(part, wanted, ranked)):
                total = total + statistic(rewards) * (len(rewards) / len(points))
                count += len(rewards)
        if not count:
            raise Forbidden.of(self.model, wanted)
        return total * (len(points) / count), count

    def best_on_average(self, points: Array | Pieces) -> dict[str, Any]:
        """Return the action with the best mean reward, of those that are least often forbidden."""
        (allowed, means), count = self.average(merits, points)
        best = int(best_means(allowed, means).argmax())
        if (chance := allowed[best] * count / len(points)) <= 0.5:
            raise unlikely(self.model, self.actions.action(best), chance)
        return self.actions.action(best)

    def allows(self, point: Array, wanted: int = 1) -> bool:
        """Whether a point leaves at least ``wanted`` of the candidates unforbidden."""
        rewards = self.rewards(point[None])
        searched = self.actions.continuous or self._searched
        return bool((rewards > -np.inf if searched else rewards != -np.inf).sum() >= wanted)

    @cached_property
    def _grid(self) -> "Offer":
        grid = Offer(self.model, self.actions.grid(len(self.actions.region.starts)), self._base)
        grid._searched = True
        return grid

    @property
    def grid(self) -> "Offer":
        """This offer if it is finite, else one of evenly spread actions. Take it before `at`."""
        return self._grid if self.actions.continuous else self

    def row(self, index: int) -> Array:
        """Return the flat row of one action of a finite set."""
        return self._situated(self._rows[index].copy())

    def _situated(self, rows: Array) -> Array:
        for column in self._context:
            rows[..., column.cells] = self._base[column.cells]
        return rows

    def best(self, point: Array, rng: np.random.Generator) -> Best:
        """Return the best action at a point, its index, its flat row and its reward.

        Raises `Forbidden` if the point allows none.
        """
        reward, data, stream = self.model.reward.address, self.table.data, stream_of(rng)
        if not self.actions.continuous:
            index = best_row(reward, point, data, values := np.empty(self.table.size), stream)
            if index < 0:
                index = self._best_of_extremes(point, rng)
            return self.actions.action(index), index, self.row(index), values[index]
        search = point, data, self._situated(self._rows.copy()), self._slots, self._region, stream
        index, place, value = best_point(reward, *search)
        if index < 0:
            self.model.explain(self.model.reward_name, point, self.table.rows())
            raise undefined("every action")
        if value == -np.inf:
            raise Forbidden.of(self.model)
        if value == np.inf:
            found = self.actions.action(index, place)
            index, place, log = best_point(logarithm(self.model).address, *search)
            if not np.isfinite(log):
                raise overflowed(self.model, [found])
        row = self.row(index)
        row[self._slots] = place
        return self.actions.action(index, place), None, row, value

    def best_in(
        self, situation: Array, point: Array, rng: np.random.Generator
    ) -> tuple[dict[str, Any], int | None, Array]:
        """Return what ``at(situation).best`` would, less the reward, in one compiled call."""
        if self._quick:
            row, reward, data = situation.copy(), self.model.reward.address, self.table.data
            index = _best_in(reward, point, row, self._spans, data, self._rows, *stream_of(rng))
            if index >= 0:
                return self.actions.action(index), index, row
        return self.at(situation).best(point, rng)[:3]

    def _best_of_extremes(self, point: Array, rng: np.random.Generator) -> int:
        if not len(rewards := self.checked_rewards(point[None], ranked=True)):
            raise Forbidden.of(self.model)
        return int(rng.choice(np.flatnonzero(rewards == rewards.max())))

    def top(self, point: Array, k: int, rng: np.random.Generator) -> list[Best]:
        """Return the ``k`` best of finitely many actions at a point, or raise `Forbidden`."""
        if not len(rewards := self.checked_rewards(point[None], k, ranked=True)):
            raise Forbidden.of(self.model, k)
        ranked = np.lexsort((rng.random(self.table.size), -rewards[0]))[:k].tolist()
        return [(self.actions.action(i), i, self.row(i), rewards[0, i]) for i in ranked]

    def best_each(
        self, points: Array, situations: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the index and the flat row of the best action for each point, in its context.

        This is the quick way, in compiled code. The index is -1 where it takes `best`.
        """
        indices = np.full(len(points), -1)
        if self._quick:
            spans, address = self._spans, self.model.reward.address
            work, stream = (self.table.data.copy(), np.empty(self.table.size)), stream_of(rng)
            chunk = 1 + 2**24 // self.table.data.size
            for start in range(0, len(points), chunk):
                at = slice(start, start + chunk)
                best_rows(address, points[at], situations[at], spans, *work, indices[at], stream)
        rows = self._rows[indices]
        for column in self._context:
            rows[:, column.cells] = situations[:, column.cells]
        return indices, rows

    def _with_starts(self) -> Array:
        """Repeat the listed combinations at every start of the search."""
        region = self.actions.region
        columns = [self.model.columns[name] for name in self.actions.continuous]
        for column, low, high in zip(columns, region.low, region.high, strict=True):
            if column.integer or column.shape or column.labels:
                raise ValueError(
                    f"Action column {column.name!r} ranges over all numbers, so its pm.Data must "
                    "hold one float a row, as in np.empty(0). List whole choices instead."
                )
            column.write(self._rows[0], float(low))
            column.write(self._rows[0], float(high))
        if len(self._rows) * len(region.starts) > 10 * MAX_ACTIONS:
            raise ValueError(
                f"{len(self._rows):,} listed choices are too many to search an interval for each."
            )
        self._slots, self._region = np.array([c.offset for c in columns]), tuple(region)
        candidates = self._rows.repeat(len(region.starts), axis=0)
        candidates[:, self._slots] = np.tile(region.starts, (len(self._rows), 1))
        return candidates


@cache
def _spans(*spans: tuple[int, int]) -> Array:
    return np.array(spans, int).reshape(-1, 2)


@kernel
def _best_in(
    reward: int,
    point: Array,
    row: Array,
    spans: Array,
    data: Array,
    rows: Array,
    next_double: int,
    state: int,
) -> int:
    """Find `best_row` with the table given some spans of a flat row, and complete that row."""
    count, own = len(rows), data.copy() if len(spans) else data
    for span in spans:
        width = span[1] - span[0]
        for i in range(count):
            for j in range(width):
                own[span[0] * count + i * width + j] = row[span[0] + j]
    index = best_row(reward, point, own, np.empty(count), (next_double, state))
    for j in range(len(row) if index >= 0 else 0):
        in_context = False
        for span in spans:
            in_context |= span[0] <= j < span[1]
        if not in_context:
            row[j] = rows[index, j]
    return index
