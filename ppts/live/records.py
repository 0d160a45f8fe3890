"""Translate between a model's flat rows and the plain values that a study stores."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppts.actions import records
from ppts.decision import Decision
from ppts.live.store import CHUNK, encode
from ppts.model import Column

type Columns = Mapping[str, Column]


def describe(columns: Columns) -> dict[str, str]:
    """What must stay the same about each column for stored rows to keep their meaning."""
    for column in columns.values():
        for label in column.labels or ():
            if not _storable(label):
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
    """Translates for one file.

    A file holds labels. Only where it was made with positions for a column whose labels are
    numbers does it keep to positions, so that its rows keep their meaning.
    """

    def __init__(self, columns: Columns, described: Mapping[str, str]) -> None:
        unlabelled = {name: replace(c, labels=None) for name, c in columns.items() if c.numbered}
        self._by_position = {
            name: columns[name]
            for name, description in describe(unlabelled).items()
            if described.get(name) == description
        }
        self.stored = {
            n: unlabelled[n] if n in self._by_position else c for n, c in columns.items()
        }

    def to_cells(self, rows: np.ndarray) -> Iterator[dict[str, Any]]:
        """Each flat row by column, without the outcomes that it lacks."""
        for start in range(0, len(rows), CHUNK):
            some = rows[start : start + CHUNK]
            cells = records({name: c.decode(some) for name, c in self.stored.items()}, len(some))
            for name, column in self.stored.items():
                for row in np.flatnonzero(np.isnan(some[:, column.offset])):
                    del cells[row][name]
            yield from cells

    def to_columns(self, chunks: Iterable[list[dict[str, Any]]]) -> dict[str, np.ndarray]:
        """Stored rows as `Agent.observe` takes them; there must be at least one."""
        pieces: dict[str, list[np.ndarray]] = {name: [] for name in self.stored}
        for chunk in chunks:
            for name, column in self.stored.items():
                missing = np.full(column.shape, np.nan) if column.shape else np.nan
                values = [cells.get(name, missing) for cells in chunk]
                pieces[name].append(np.array(values, float if column.labels is None else object))
        return {name: self._labels(name, np.concatenate(pieces.pop(name))) for name in self.stored}

    def to_file(self, decision: Decision) -> Decision:
        """A decision as the file holds it."""
        return self._each(decision, self._positions)

    def from_file(self, decision: Decision) -> Decision:
        """A stored decision as the agent would have made it."""
        return self._each(decision, self._labels)

    def _positions(self, name: str, values: Any) -> np.ndarray:
        return self._by_position[name].encode(values).astype(int)

    def _labels(self, name: str, values: Any) -> np.ndarray:
        if name not in self._by_position:
            return values
        positions = self.stored[name].encode(values).reshape(np.shape(values))
        return self._by_position[name].labels_at(positions)

    def _each(self, decision: Decision, translate: Callable[[str, Any], np.ndarray]) -> Decision:
        if not self._by_position:
            return decision
        action, context = dict(decision.action), dict(decision.context)
        for values in (action, context):
            for name in values.keys() & self._by_position.keys():
                cells = translate(name, [values[name]]).reshape(self.stored[name].shape)
                values[name] = cells if cells.ndim else cells.item()
        return replace(decision, action=action, context=context)


def _storable(label: Any) -> bool:
    try:
        return bool(json.loads(encode(label)) == label)
    except TypeError:
        return False
