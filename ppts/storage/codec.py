"""Translates between a model's flat rows and the JSON that a study stores."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppts.actions import records
from ppts.decision import plain
from ppts.kernels.machine import Array
from ppts.model import Column
from ppts.model.rows import RowFormat

type Columns = Mapping[str, Column]

CHUNK = 50_000


def to_json(value: Any) -> str:
    """Return compact JSON."""
    return _ENCODER.encode(value)


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=plain)


def describe(columns: Columns) -> dict[str, str]:
    """Say what must stay the same about each column for stored rows to keep their meaning."""
    for column in columns.values():
        for label in column.labels or ():
            if not isinstance(label, str | int | float | None) or label != label:
                raise ValueError(
                    f"A study cannot store the label {label!r} of {column.name!r}. "
                    "Use strings or numbers as labels."
                )
    return {
        name: f"{column.role} of {'numbers' if column.labels is None else 'labels'}"
        + (f" with shape {column.shape}" if column.shape else "")
        for name, column in columns.items()
    }


class Codec:
    """Translates for one study.

    A study holds labels. Only where it was made with positions for a column whose labels are
    numbers does it keep to positions, so that its rows keep their meaning.
    """

    def __init__(self, layout: RowFormat, described: Mapping[str, str]) -> None:
        self._layout, columns = layout, layout.columns
        unlabelled = {name: replace(c, labels=None) for name, c in columns.items() if c.numbered}
        self._by_position = {
            name: columns[name]
            for name, description in describe(unlabelled).items()
            if described.get(name) == description
        }
        self.stored = {
            n: unlabelled[n] if n in self._by_position else c for n, c in columns.items()
        }

    def write_rows(self, rows: Array) -> Iterator[str]:
        """Yield each flat row by column, without the outcomes that it lacks."""
        for start in range(0, len(rows), CHUNK):
            some = rows[start : start + CHUNK]
            cells = records({name: c.decode(some) for name, c in self.stored.items()}, len(some))
            for name, column in self._layout.names["outcome"].items():
                for row in np.flatnonzero(np.isnan(some[:, column.offset])):
                    del cells[row][name]
            yield from map(to_json, cells)

    def read_rows(self, texts: Sequence[str]) -> Array:
        """Return stored rows as flat ones, or raise `RowError` if a column cannot hold them."""
        rows, cells = self._layout.blank(len(texts)), json.loads(f"[{','.join(texts)}]")
        for name, column in self.stored.items() if texts else ():
            missing = np.full(column.shape, np.nan) if column.shape else np.nan
            values = [each.get(name, missing) for each in cells]
            array = np.array(values, float if column.labels is None else object)
            rows[:, column.cells] = column.encode(array, blanks=column.role == "outcome")
        if texts:
            self._layout.flag(rows)
            self._layout.check_derived(rows)
        return rows

    def write(self, values: Mapping[str, Any]) -> str:
        """Return an action or a context as the study holds it."""
        return to_json(self._translated(values, self._positions))

    def read(self, text: str) -> dict[str, Any]:
        """Return stored values as the agent would have given them."""
        values = {k: np.array(v) if isinstance(v, list) else v for k, v in json.loads(text).items()}
        return self._translated(values, self._labels)

    def _positions(self, name: str, values: Any) -> Array:
        return self._by_position[name].encode(values).astype(int)

    def _labels(self, name: str, values: Any) -> Array:
        return self._by_position[name].labels_at(self.stored[name].encode(values))

    def _translated(
        self, values: Mapping[str, Any], translate: Callable[[str, Any], Array]
    ) -> dict[str, Any]:
        values = dict(values)
        for name in values.keys() & self._by_position.keys():
            cells = translate(name, [values[name]]).reshape(self.stored[name].shape)
            values[name] = cells if cells.ndim else cells.item()
        return values
