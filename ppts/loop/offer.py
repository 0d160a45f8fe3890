"""An action set laid out for a compiled model: every action's reward, and the best action."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppts.actions import MAX_ACTIONS, ActionSet
from ppts.kernels.machine import Array, stream_of
from ppts.kernels.maximise import best_point, best_row, best_rows
from ppts.kernels.table import Table
from ppts.loop.extremes import Forbidden, logarithm, overflowed, ranks, undefined
from ppts.model import CompiledModel, RowError

type Best = tuple[dict[str, Any], int | None, Array, float]


class Offer:
    """The candidate rows of an action set, checked against the model's columns.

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
        self.table = Table(model.rows.widths, len(candidates))
        self.table.append(candidates)
        self._values = np.empty(len(candidates))
        self._context = list(model.rows.names["context"].values())
        if not self._context:
            model.rows.check_derived(self.table)

    def situate(self, context: Array) -> None:
        """Give every candidate the context of a flat row."""
        for column in self._context:
            self.table.block(column.offset)[:] = self._rows[:, column.cells] = context[column.cells]
        if self._context:
            self.model.rows.check_derived(self.table)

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
        points: Array,
        wanted: int = 1,
        ranked: bool = False,
    ) -> tuple[Array, int]:
        """Average a statistic of `checked_rewards`, a few million at a time; count their points."""
        pieces = min(len(points), 1 + len(points) * self.table.size // 2**22)
        total: Any = 0.0
        count = 0
        for part in np.array_split(points, pieces):
            if len(rewards := self.checked_rewards(part, wanted, ranked)):
                total = total + statistic(rewards) * (len(rewards) / len(points))
                count += len(rewards)
        if not count:
            raise Forbidden.of(self.model, wanted)
        return total * (len(points) / count), count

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
        """This offer if it is finite, else one of evenly spread actions."""
        return self._grid if self.actions.continuous else self

    def row(self, index: int) -> Array:
        """Return the flat row of one action of a finite set."""
        return self._rows[index].copy()

    def best(self, point: Array, rng: np.random.Generator) -> Best:
        """Return the best action at a point, its index, its flat row and its reward.

        Raises `Forbidden` if the point allows none.
        """
        reward, data, stream = self.model.reward.address, self.table.data, stream_of(rng)
        if not self.actions.continuous:
            index = best_row(reward, point, data, self._values, stream)
            if index < 0:
                index = self._best_of_extremes(point, rng)
            return self.actions.action(index), index, self.row(index), self._values[index]
        search = point, data, self._rows, self._slots, self._region, stream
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

    def _best_of_extremes(self, point: Array, rng: np.random.Generator) -> int:
        if not len(rewards := self.checked_rewards(point[None], ranked=True)):
            raise Forbidden.of(self.model)
        return int(rng.choice(np.flatnonzero(rewards == rewards.max())))

    def best_each(
        self,
        points: Array,
        situations: Array,
        rng: np.random.Generator,
        redraw: Callable[[], Array],
    ) -> tuple[Sequence[dict[str, Any]], Sequence[int | None], Sequence[Array]]:
        """Return the best actions, their indices and flat rows, for points each in a context.

        A point that allows no action is replaced, in place, by what ``redraw`` gives.
        """

        def alone(position: int) -> Best:
            self.situate(situations[position])
            try:
                return self.best(points[position], rng)
            except Forbidden:
                pass
            points[position] = redraw()
            return self.best(points[position], rng)

        if self.actions.continuous or self.model.rows.has_derived or len(points) == 1:
            return tuple(zip(*(alone(i)[:3] for i in range(len(points))), strict=True))  # type: ignore[return-value]
        spans = np.array([(c.cells.start, c.cells.stop) for c in self._context], int).reshape(-1, 2)
        indices, address = np.empty(len(points), int), self.model.reward.address
        table, stream = (self.table.data, self._values), stream_of(rng)
        chunk = 1 + 2**24 // self.table.data.size
        for start in range(0, len(points), chunk):
            some = slice(start, start + chunk)
            best_rows(address, points[some], situations[some], spans, *table, indices[some], stream)
        for position in np.flatnonzero(indices < 0).tolist():
            indices[position] = alone(position)[1]
        rows = self._rows[indices]
        for column in self._context:
            rows[:, column.cells] = situations[:, column.cells]
        return self.actions.actions(indices), indices.tolist(), rows  # type: ignore[return-value]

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
