"""Rows of numbers, stored the way compiled functions read them."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import Self

import numpy as np

from ppts.kernels.machine import Array, kernel


class Table:
    """A growing table in one flat array, with each column's block contiguous.

    A block of width ``w`` that starts ``o`` cells into a row fills ``data[o * capacity:]``, row
    after row. A single flat row is therefore a table of capacity one.

    Parameters
    ----------
    widths : sequence of int
        Cells in each column. In a table of observations the last column is the weight.
    capacity : int
        Rows to make room for.
    """

    def __init__(self, widths: Sequence[int], capacity: int = 16) -> None:
        self._widths, self.width = tuple(widths), sum(widths)
        self._blocks = _blocks(self._widths)
        self.size = 0
        self._allocate(max(capacity, 1))

    @classmethod
    def of(cls, widths: Sequence[int], rows: Array) -> Self:
        """Make a table that holds just these flat rows."""
        table = cls(widths, len(rows))
        table.append(rows)
        return table

    def copy(self) -> "Table":
        """Return a table of the same rows."""
        twin = object.__new__(Table)
        twin.__dict__.update(self.__dict__, data=self.data.copy())
        return twin

    def block(self, offset: int) -> Array:
        """Return a writable ``(rows, width)`` view of the column at this offset."""
        start, width = offset * self.capacity, self._blocks[offset]
        return self.data[start : start + self.size * width].reshape(self.size, width)

    @property
    def weights(self) -> Array:
        """A writable view of the last column."""
        start = (self.width - 1) * self.capacity
        return self.data[start : start + self.size]

    def row(self, index: int) -> Array:
        """Return a flat copy of one row."""
        return self.data[self._first + index * self._stride]

    def rows(self) -> Array:
        """Return a ``(rows, cells)`` copy."""
        return np.hstack([self.block(offset) for offset in self._blocks])

    def append(self, rows: Array) -> None:
        """Add flat rows at the end."""
        start, stop = self.size, self.size + len(rows)
        if stop > self.capacity:
            held = self.rows()
            self._allocate(max(stop, self.capacity * 3 // 2))
            self.size = 0
            self.append(held)
        self.size = stop
        _scatter(np.ascontiguousarray(rows), self.data, self._first, self._stride, start)

    def _allocate(self, capacity: int) -> None:
        self.capacity = capacity
        self.data = np.empty(capacity * self.width)
        self._first, self._stride = _cells(self._widths, capacity)


@kernel
def _scatter(rows: Array, data: Array, first: Array, stride: Array, start: int) -> None:
    for i in range(len(rows)):
        for j in range(len(first)):
            data[first[j] + (start + i) * stride[j]] = rows[i, j]


@kernel
def _add_if_equal(
    rows: Array, position: int, data: Array, first: Array, stride: Array, place: int
) -> float:
    """Add a row's weight to a held one and return the sum; NaN if their other cells differ."""
    for j in range(len(first) - 1):
        held, given = data[first[j] + place * stride[j]], rows[position, j]
        if held != given and (held == held or given == given):
            return np.nan
    data[first[-1] + place] += rows[position, -1]
    return data[first[-1] + place]


@cache
def _blocks(widths: tuple[int, ...]) -> dict[int, int]:
    return dict(zip(accumulate(widths, initial=0), widths, strict=False))


@lru_cache
def _cells(widths: tuple[int, ...], capacity: int) -> tuple[Array, Array]:
    """Return where each cell of the first row lies, and how far on it lies in the next."""
    offsets = np.repeat(list(_blocks(widths)), widths)
    return offsets * (capacity - 1) + np.arange(sum(widths)), np.repeat(widths, widths)


class MergedTable(Table):
    """Observations in which a repeated row adds to the weight of its first copy.

    Finite arms with discrete outcomes then cost the same at any horizon.
    """

    # A weight this small is what rounding or discounting left of a forgotten row.
    _FORGOTTEN = 1e-9

    def __init__(self, widths: Sequence[int], capacity: int = 16) -> None:
        super().__init__(widths, capacity)
        self._places: dict[int, int] = {}
        self._tidy_at = 64

    def merge(self, rows: Array) -> None:
        """Add weighted rows; a negative weight takes a row away."""
        fresh: list[int] = []
        emptied = []
        for position in range(len(rows)):
            key = hash(rows[position, :-1].tobytes())
            place = self._places.get(key, self.size)
            weight = np.nan
            if place < self.size:
                weight = _add_if_equal(rows, position, self.data, self._first, self._stride, place)
            if not math.isnan(weight):
                if abs(weight) <= self._FORGOTTEN * abs(rows.item(position, -1)):
                    emptied.append(place)
            else:
                self._places[key] = self.size + len(fresh)
                fresh.append(position)
        if fresh:
            self.append(rows if len(fresh) == len(rows) else rows[fresh])
        # Even with no weight, a row would still rule out the values at which it is impossible.
        for place in sorted(emptied, reverse=True) if emptied else ():
            self._remove(place)
        if self.size >= self._tidy_at:
            self._drop_forgotten()

    def remove(self, rows: Array) -> None:
        """Take the weight of distinct rows away again."""
        self.merge(negated(rows))

    def _remove(self, place: int) -> None:
        """Overwrite a row with the last one."""
        last = self.row(self.size - 1)
        self._places[hash(last[:-1].tobytes())] = place
        self._places.pop(hash(self.row(place)[:-1].tobytes()), None)
        self.data[self._first + place * self._stride] = last
        self.size -= 1

    def _drop_forgotten(self) -> None:
        if (np.abs(self.weights) < self._FORGOTTEN).any():
            rows = merge_rows(self.rows())
            self.size, self._places, self._tidy_at = 0, {}, self.size + 1
            self.merge(rows[np.abs(rows[:, -1]) >= self._FORGOTTEN])
        self._tidy_at = 64 + self.size * 3 // 2

    def __deepcopy__(self, memo: dict) -> Self:
        # deepcopy would visit every entry of the index.
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, data=self.data.copy(), _places=self._places.copy())
        return twin


def negated(rows: Array) -> Array:
    """Return rows that cancel these in any weighted sum."""
    return np.column_stack([rows[:, :-1], -rows[:, -1]])


def merge_rows(rows: Array) -> Array:
    """Collapse equal rows into one, adding their weights and dropping those that cancel."""
    cells = np.ascontiguousarray(rows[:, :-1])
    keys = cells.view(np.dtype((np.void, cells.shape[1] * cells.itemsize))).ravel()
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    merged = rows[first]
    merged[:, -1] = np.bincount(group, rows[:, -1], len(first))
    return merged[merged[:, -1] != 0]


def net_rows(added: Sequence[Array], removed: Sequence[Array]) -> tuple[Array, Array]:
    """Cancel rows that were removed against equal ones that were added.

    Returns the distinct rows that are left, with positive weights, and whether each is a removal.
    """
    rows = merge_rows(np.concatenate([*added, *map(negated, removed)]))
    leaving = rows[:, -1] < 0
    rows[leaving, -1] *= -1
    return rows, leaving
