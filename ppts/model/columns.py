"""One column of a model's rows: what it may hold, and its labels."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from ppts.kernels.machine import Array

type Role = Literal["action", "context", "exposure", "outcome"]

_PLAIN_NUMBERS = (int, float, np.integer)
_PYTHON_TYPES: dict[type, type] = {np.int64: int, np.float64: float}


class RowError(ValueError):
    """A value that its column cannot hold.

    Attributes
    ----------
    column : str
        The column's name.
    row : int or None
        The position of the row among those given, where several were.
    """

    def __init__(self, message: str, column: str = "", row: int | None = None) -> None:
        super().__init__(message)
        self.column, self.row = column, row

    def __str__(self) -> str:
        return ("" if self.row is None else f"Row {self.row}: ") + self.args[0]


@dataclass(frozen=True)
class Column:
    """A `pm.Data` with one row per observation.

    Attributes
    ----------
    name, role
        The name that users give it, and when its value becomes known.
    shape : tuple of int
        The shape of one cell.
    offset : int
        Where the cell starts in a flat row.
    integer : bool
        Whether it holds whole numbers only.
    low, high : float
        The range that the model can read, both ends included.
    labels : tuple or None
        The labels whose positions the model sees.
    numbered : bool
        Whether the labels are the numbers of a coord that the column indexes.
    takes_positions : bool
        Whether a position may be given for its label, which it cannot be mistaken for.
    """

    name: str
    role: Role
    shape: tuple[int, ...]
    offset: int
    integer: bool
    low: float = -math.inf
    high: float = math.inf
    labels: tuple[Any, ...] | None = None
    numbered: bool = False
    takes_positions: bool = False

    @cached_property
    def cells(self) -> slice:
        """The column's part of a flat row."""
        return slice(self.offset, self.offset + math.prod(self.shape))

    @cached_property
    def positions(self) -> dict[Any, int]:
        """The position of everything that may be given for a label."""
        labels = self.labels or ()
        own = {label: position for position, label in enumerate(labels)}
        return own | {at: at for at in range(len(labels)) if self.takes_positions and at not in own}

    @cached_property
    def _labels(self) -> Array:
        alike = {type(label) for label in self.labels or ()} in ({int}, {float})
        return np.array(self.labels, dtype=None if alike else object)

    @cached_property
    def _unlimited(self) -> bool:
        return not self.integer and self.low == -math.inf and self.high == math.inf

    def write(self, row: Array, value: Any) -> None:
        """Check one value and put it in a flat row."""
        if plain := _PYTHON_TYPES.get(type(value)):
            value = plain(value)  # Python's own numbers compare ten times faster.
        if (
            isinstance(value, _PLAIN_NUMBERS)
            and not self.shape
            and self.labels is None
            and self.low <= value <= self.high
            and abs(value) < 1e308  # type: ignore[operator]
            and not (self.integer and value % 1)
        ):
            row[self.offset] = value
        elif isinstance(value, str | int | float) and value in self.positions and not self.shape:
            row[self.offset] = self.positions[value]
        elif (
            type(value) is np.ndarray
            and value.dtype == float
            and (value.ndim, value.shape) == (1, self.shape)
            and self._unlimited
            and math.isfinite(sum(value.tolist()))
        ):
            row[self.cells] = value
        else:
            try:
                row[self.cells] = self.encode([value])[0]
            except RowError as error:
                error.row = None
                raise

    def encode(self, values: Any, blanks: bool = False) -> Array:
        """Check many values and return their cells, one row each; ``blanks`` lets NaN through."""
        numbers = self._numbers(values) if self.labels is None else self._look_up(values)
        if numbers.shape[1:] != self.shape or numbers.ndim == 0:
            if numbers.shape == (0,):
                return np.empty((0, math.prod(self.shape)))
            wanted = f"an array of shape {self.shape}" if self.shape else "one number"
            self._refuse(f"values of shape {numbers.shape[1:]}", f"Each row needs {wanted}.", None)
        cells = numbers.reshape(len(numbers), self.cells.stop - self.offset)
        if self._unlimited and np.isfinite(cells).all():
            return cells
        blank = np.isnan(cells).all(axis=1, keepdims=True) & blanks
        whole = "Give a whole number, or declare the pm.Data as floats if the model allows them."
        span = f"The model reads it from {self.low:g} to {self.high:g} only."
        for wrong, mend in (
            (~np.isfinite(cells), "Give a finite number."),
            ((cells != np.round(cells)) & self.integer, whole),
            ((cells < self.low) | (cells > self.high), span),
        ):
            if (wrong := wrong & ~blank).any():
                row, cell = np.argwhere(wrong)[0]
                self._refuse(f"{cells[row, cell]:.15g}", mend, int(row))
        return cells

    def decode(self, rows: Array) -> Array:
        """Return this column of flat rows as users see it."""
        values = rows[:, self.cells].reshape(len(rows), *self.shape)
        if self.labels is not None:
            return self.labels_at(values)
        return values.astype(int) if self.integer and not np.isnan(values).any() else values.copy()

    def labels_at(self, positions: Any) -> Array:
        """Return the label at each position."""
        return self._labels[np.asarray(positions, dtype=int)]

    def _numbers(self, values: Any) -> Array:
        if type(values) is np.ndarray and values.dtype == float:
            return values
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        elif isinstance(values, list) and values and isinstance(values[0], np.ma.MaskedArray):
            values = [np.ma.filled(np.ma.asarray(value, float), np.nan) for value in values]
        with suppress(ValueError):  # Ragged rows, of which the loop below names the first.
            array = np.asarray(values)
            if array.dtype.kind in "fiub":
                return array.astype(float, copy=False)
        cells = []
        for row, value in enumerate(values):
            cell = np.asarray(np.nan if value is None or value is pd.NA else value)
            if cell.dtype.kind not in "fiubO" or any(isinstance(v, str) for v in cell.flat):
                mend = "It holds numbers. To use labels, list them in actions= or context=."
                self._refuse(repr(value), mend, row)
            try:
                blank = cell.ndim == 0 and pd.isna(cell.item())
                cells.append(np.full(self.shape, np.nan) if blank else cell.astype(float))
            except (TypeError, ValueError, OverflowError):
                self._refuse(repr(value), "Give a finite number.", row)
            if cells[-1].shape != self.shape:
                self._refuse(repr(value), f"Each row needs shape {self.shape}.", row)
        return np.array(cells)

    def _look_up(self, values: Any) -> Array:
        given = np.asarray(list(values) if self.shape else values, dtype=object)
        cells = given.ravel() if self.shape else given
        positions = np.empty(len(cells))
        for at, label in enumerate(cells):
            try:
                positions[at] = self.positions[label]
            except (KeyError, TypeError):
                known = self.labels or ()
                listed = ", ".join(map(repr, known[:30])) + (", ..." if len(known) > 30 else "")
                row = at * len(given) // len(cells)
                self._refuse(repr(label), f"The known labels are {listed}.", row)
        return positions.reshape(given.shape) if self.shape else positions

    def _refuse(self, value: str, mend: str, row: int | None) -> None:
        message = f"{self.role.capitalize()} column {self.name!r} cannot take {value}. {mend}"
        raise RowError(message, self.name, row)
