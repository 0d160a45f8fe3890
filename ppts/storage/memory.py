"""A record that lasts as long as its agent."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import repeat
from time import time
from typing import Any, Self

from ppts.decision import Decision, Id
from ppts.kernels.machine import Array
from ppts.storage.base import Choice, Edit, Entry, Revision, Source, Update, id_after

_new = tuple.__new__


@dataclass(eq=False)
class MemoryStorage:
    """A `Storage` with one user. The rows' values are in that user's history, and not here too.

    Ctrl-C can stop a write at any line. So a write is first noted whole, and each of its steps can
    be taken twice: `news` finishes it.
    """

    shared = False
    revision: int = 0
    count: int = 0
    next_id: int = 0
    last_told: int = -1
    open: dict[Id, Entry] = field(default_factory=dict)
    # Most told decisions need only their place. These have more to remember.
    closed: dict[Id, Entry] = field(default_factory=dict)
    places: dict[Id, int] = field(default_factory=dict)
    keys: dict[str, list[Entry]] = field(default_factory=dict)
    origins: list[Source] = field(default_factory=list)
    replaced: dict[tuple[int, int], Revision] = field(default_factory=dict)
    _last: Any = None

    def reading(self) -> nullcontext[None]:
        return nullcontext()

    writing = reading

    def news(self, revision: int, places: int) -> tuple[int, Edit] | None:
        if revision == self.revision:
            return None
        write, first, given, added, *rest = self._last
        write(self, first, given)
        return self.revision, Edit(added[places - first :], *rest)

    def clock(self) -> int:
        return self.count

    def claim_stream(self) -> None:
        return None

    def add_decisions(self, choices: Sequence[Choice], key: str | None) -> None:
        now = datetime.now(UTC)
        for made, row in choices:
            id, number = self.next_id, self.count
            made.id, made.asked_at, self.next_id, self.count = id, now, id + 1, number + 1
            # Entry(...) would take three times as long.
            self.open[id] = _new(Entry, (
                id, number, made.action, made.index, made.context, made.propensity, now, row,
                "open", None, (),
            ))  # fmt: skip
        if key is not None:
            # A retry must not see what the first caller has since done to its decisions.
            for made, _ in choices:
                own: dict[str, Any] = {"action": dict(made.action), "context": dict(made.context)}
                self.open[made.id] = self.open[made.id]._replace(**own)
            self.keys[key] = [self.open[made.id] for made, _ in choices]

    def adopt(self, decision: Decision, row: Array) -> None:
        id, number = decision.id, self.count
        self.next_id, self.count = id_after(self.next_id, [id]), number + 1
        asked = decision.action, decision.index, decision.context, decision.propensity
        self.open[id] = Entry(id, number, *asked, decision.asked_at, row)

    def add_rows(self, edit: Edit, ids: Sequence[Id | None], propensities: Sequence[Any]) -> int:
        count, now = len(edit.added), time()
        sources: list[Any] = [(None, None, None, now)] * count
        if ids or propensities:
            given = ids or repeat(None), propensities or repeat(None)
            sources = list(zip(*given, repeat(None), repeat(now), strict=False))
        return self._write(MemoryStorage._import, sources, edit)

    def update(self, edit: Edit, updates: Sequence[Update]) -> int:
        return self._write(MemoryStorage._update, updates, edit)

    def settle(self, entry: Entry, rows: Array) -> int:
        """Do what `update` would for an untold decision that gets all its outcomes."""
        first = len(self.origins)
        self._last, self.revision = (MemoryStorage._settle, first, entry, rows), self.revision + 1
        self._settle(first, entry)
        return self.revision

    def find(self, ids: Sequence[Id]) -> list[Entry | None]:
        return [self.open.get(id) or self._closed(id) for id in ids]

    def keyed(self, key: str) -> list[Entry]:
        return self.keys.get(key, [])

    def pending(self, until: datetime | None = None) -> list[Entry]:
        return [entry for entry in self.open.values() if until is None or entry.asked_at <= until]

    def waiting(self) -> tuple[list[int], int, int]:
        untold = [entry.number for entry in self.open.values() if entry.place is None]
        return untold, self.last_told, len(self.open)

    def sources(self, places: int) -> list[Source]:
        return self.origins[:places]

    def revisions(self) -> list[Revision]:
        return [self.replaced[at] for at in sorted(self.replaced)]

    def copy(self) -> Self:
        return type(self)(**{name: copy.copy(value) for name, value in vars(self).items()})

    def _closed(self, id: Id) -> Entry | None:
        if id in self.closed or id not in self.places:
            return self.closed.get(id)
        return Entry(id, state="told", place=self.places[id])

    def _write(self, write: Callable[..., None], given: Any, edit: tuple[Any, ...]) -> int:
        first = len(self.origins)
        self._last, self.revision = (write, first, given, *edit), self.revision + 1
        write(self, first, given)
        return self.revision

    def _settle(self, first: int, entry: Entry) -> None:
        if first == len(self.origins):
            self.origins.append((entry.id, entry.propensity, entry.asked_at, time()))
        self.places[entry.id] = first
        if entry.number > self.last_told:
            self.last_told = entry.number
        self.open.pop(entry.id, None)

    def _import(self, first: int, sources: list[Source]) -> None:
        self.origins[first:] = sources
        places = {id: place for place, (id, _, _, _) in enumerate(sources, first) if id is not None}
        self.places.update(places)
        self.next_id = id_after(self.next_id, places)

    def _update(self, first: int, updates: Sequence[Update]) -> None:
        now, origins = time(), self.origins
        for entry, state, place, assumed, obeyed, old in updates:
            id = entry.id
            if place is not None:
                self.places[id] = place
                if place == len(origins):
                    origins.append((id, entry.propensity if obeyed else None, entry.asked_at, now))
                else:
                    _, propensity, asked_at, _ = origins[place]
                    origins[place] = id, propensity if obeyed else None, asked_at, now
                self.last_told = max(self.last_told, entry.number)
                if old is not None:
                    self.replaced[self.revision, place] = id, now, old
            if state == "open":
                self.open[id] = entry._replace(place=place, assumed=assumed)
                continue
            if state != "told" or assumed or not obeyed or entry.place is not None:
                self.closed[id] = entry._replace(state=state, place=place, assumed=assumed)
            self.open.pop(id, None)
