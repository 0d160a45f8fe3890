"""The rows that an agent has been told, in order."""

from bisect import bisect_left
from typing import Self

import numpy as np
import pandas as pd

from ppts.kernels.machine import Array
from ppts.model.rows import RowFormat
from ppts.storage.base import Edit

MAX_ROWS = 50_000_000


class History:
    """Flat rows that grow at the end. Withdrawn ones are gone, but for their places in ``gaps``."""

    def __init__(self, layout: RowFormat) -> None:
        self._layout = layout
        self._rows = layout.blank(16)
        self.size = 0
        self.gaps: list[int] = []

    @property
    def rows(self) -> Array:
        """A writable view of the rows so far."""
        return self._rows[: self.size]

    @property
    def places(self) -> int:
        """How many rows there have been."""
        return self.size + len(self.gaps)

    def position(self, place: int) -> int:
        """Return where the row with a place is now."""
        return place - bisect_left(self.gaps, place)

    def apply(self, edit: Edit) -> None:
        """Make an edit, of which any part but the added rows may have been made before."""
        added, replaced, withdrawn = edit
        for place, row in replaced.items():
            self._rows[self.position(place)] = row
        if gone := withdrawn and set(withdrawn).difference(self.gaps):
            held = [self.position(place) for place in gone if place < self.places]
            rows = np.concatenate([np.delete(self.rows, held, axis=0), added])
            self._rows, self.size, self.gaps = rows, len(rows), sorted([*self.gaps, *gone])
        else:
            self.append(added)

    def append(self, rows: Array) -> None:
        """Add rows at the end."""
        stop = self.size + len(rows)
        if stop > len(self._rows):
            grown = np.empty((max(stop, min(self.size * 3 // 2, MAX_ROWS)), self._layout.width))
            grown[: self.size] = self.rows
            self._rows = grown
        self._rows[self.size : stop] = rows
        self.size = stop

    def copy(self) -> Self:
        """Return a history that grows apart from this one."""
        twin = type(self)(self._layout)
        twin.append(self.rows)
        twin.gaps = self.gaps
        return twin


def frame(layout: RowFormat, rows: Array) -> pd.DataFrame:
    """Return flat rows with their labels; a column of vectors holds one array in each cell."""
    columns = {}
    for name, column in layout.columns.items():
        values = column.decode(rows)
        columns[name] = pd.Series(list(values), dtype=object) if column.shape else values
    return pd.DataFrame(columns)


def check_size(rows: int) -> None:
    """Refuse a history past the limit."""
    if rows > MAX_ROWS:
        raise ValueError(
            f"{rows:,} rows are past the limit of {MAX_ROWS:,}. Aggregate them, with a Binomial "
            "or Poisson likelihood and an exposure column."
        )
