"""A record in an SQL database, which several processes can share."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from itertools import batched, repeat
from time import time
from typing import Any, Protocol

import numpy as np

from ppts.decision import Decision, Id
from ppts.kernels.machine import Array
from ppts.model.rows import RowFormat
from ppts.storage.base import Choice, Edit, Entry, Revision, Source, Update, id_after
from ppts.storage.codec import CHUNK, Codec, describe, to_json
from ppts.storage.ids import as_id
from ppts.storage.memory import MemoryStorage

MAX_ROWS = 10_000_000
_IDS_AT_ONCE = 500
_ENTRY = "id, number, action, action_index, context, propensity, asked_at, state, place, assumed"
_JOINED = "history LEFT JOIN decisions ON decision = number"


class Database(Protocol):
    """What differs between databases. Statements mark their values with ``?``."""

    def reading(self) -> AbstractContextManager[None]:
        """Begin a transaction that sees one state, unless one is under way."""

    def writing(self) -> AbstractContextManager[None]:
        """Begin the only transaction that writes, unless it is under way. It ends on the disk."""

    def run(self, statement: str, *values: Any) -> list[Any]:
        """Run a statement, and return its rows."""

    def run_each(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run a statement for each row of values, within `writing`."""

    def is_current(self) -> bool:
        """Whether it has the tables of this format."""

    def lay_out(self) -> bool:
        """Make or upgrade the tables, within `writing`, and return whether they are new."""


class SqlStorage:
    """A `Storage` in the tables of `ppts.storage.schema`.

    Parameters
    ----------
    database : Database
    layout : RowFormat
    rows, ids, propensities
        What a new study starts with, as in `add_rows`.
    """

    shared = True

    def __init__(
        self,
        database: Database,
        layout: RowFormat,
        rows: Array,
        ids: Sequence[Id | None],
        propensities: Sequence[Any],
    ) -> None:
        self._database, self._layout = database, layout
        columns = describe(layout.columns)
        with database.reading() if (current := database.is_current()) else database.writing():
            if new := not current and database.lay_out():
                database.run("INSERT INTO study VALUES (?, 0, 0, 0, 0, 0)", to_json(columns))
            stored = json.loads(self._one("SELECT columns FROM study"))
            self._codec = Codec(layout, stored)
            if stored != describe(self._codec.stored):
                raise ValueError(
                    f"{database} has the columns {stored}, and this agent has {columns}. "
                    "Keep the study's columns, or start a new study."
                )
            if new:
                self.add_rows(Edit(rows), ids, propensities)

    def reading(self) -> AbstractContextManager[None]:
        return self._database.reading()

    def writing(self) -> AbstractContextManager[None]:
        return self._database.writing()

    def news(self, revision: int, places: int) -> tuple[int, Edit] | None:
        [(latest, count)] = self._database.run("SELECT revision, places FROM study")
        if latest == revision:
            return None
        if latest < revision:
            raise ValueError(
                f"{self._database} was replaced by an earlier copy. Open it again with ppts.Study."
            )
        # The sum keeps the query on the index of revisions.
        query = "SELECT place, cells FROM history WHERE revision > ? AND place + 0 < ?"
        changed = self._database.run(query, revision, places) if places else []
        withdrawn = [place for place, cells in changed if cells is None]
        kept = {place: cells for place, cells in changed if cells is not None}
        replaced = dict(zip(kept, self._codec.read_rows(list(kept.values())), strict=True))
        added = [self._layout.blank(0)]
        for page in self._pages("SELECT place, cells FROM history", places, count):
            withdrawn += [place for place, cells in page if cells is None]
            added.append(self._codec.read_rows([cells for _, cells in page if cells is not None]))
        return latest, Edit(np.concatenate(added), replaced, withdrawn)

    def clock(self) -> int:
        return self._one("SELECT clock FROM study")

    def claim_stream(self) -> int:
        with self.writing():
            self._database.run("UPDATE study SET streams = streams + 1")
            return self._one("SELECT streams FROM study")

    def add_decisions(self, choices: Sequence[Choice], key: str | None) -> None:
        now = datetime.now(UTC)
        for id, (made, _) in enumerate(choices, first := self._one("SELECT next_id FROM study")):
            made.id, made.asked_at = id, now
        self._insert([made for made, _ in choices], key, first + len(choices))

    def adopt(self, decision: Decision, row: Array) -> None:
        next_id = id_after(self._one("SELECT next_id FROM study"), [decision.id])
        self._insert([decision], None, next_id)

    def add_rows(self, edit: Edit, ids: Sequence[Id | None], propensities: Sequence[Any]) -> int:
        revision, first = self._advance(len(edit.added))
        texts = [None if id is None else str(id) for id in ids]
        self._database.run_each(
            "INSERT INTO history VALUES (?, ?, ?, ?, NULL, ?, ?)",
            zip(
                range(first, first + len(edit.added)),
                repeat(revision),
                repeat(time()),
                self._codec.write_rows(edit.added),
                texts or repeat(None),
                propensities or repeat(None),
                strict=False,
            ),
        )
        next_id = id_after(self._one("SELECT next_id FROM study"), ids)
        self._database.run("UPDATE study SET next_id = ?", next_id)
        return revision

    def update(self, edit: Edit, updates: Sequence[Update]) -> int:
        (revision, first), run = self._advance(len(edit.added)), self._database.run
        now, rows = time(), np.vstack([edit.added, *edit.replaced.values()])
        places = [*range(first, first + len(edit.added)), *edit.replaced]
        cells: dict[Any, str] = dict(zip(places, self._codec.write_rows(rows), strict=True))
        for entry, state, place, assumed, obeyed, old in updates:
            if old is not None:
                kept = "SELECT place, ?, ?, cells FROM history WHERE place = ?"
                run(f"INSERT INTO revisions {kept}", revision, now, place)
            if entry.place is not None:
                changed = "UPDATE history SET revision = ?, told_at = ?, cells = ? WHERE place = ?"
                run(changed, revision, now, cells.get(place), place)
            elif place is not None:
                told = place, revision, now, cells[place], entry.number, entry.propensity
                run("INSERT INTO history VALUES (?, ?, ?, ?, ?, NULL, ?)", *told)
            if not obeyed:
                run("UPDATE history SET propensity = NULL WHERE place = ?", place)
            run(
                "UPDATE decisions SET state = ?, place = ?, assumed = ? WHERE number = ?",
                *(state, place, to_json(assumed) if assumed else None, entry.number),
            )
        return revision

    def find(self, ids: Sequence[Id]) -> list[Entry | None]:
        found: dict[Id, Entry] = {}
        for some in batched(map(str, ids), _IDS_AT_ONCE):
            among = f"IN ({', '.join('?' * len(some))})"
            own = self._entries(f"id {among}", *some)
            if len(own) < len(some):
                query = "SELECT imported_id, place, cells IS NULL FROM history WHERE imported_id"
                for text, place, gone in self._database.run(f"{query} {among}", *some):
                    id = as_id(text)
                    found[id] = Entry(id, state="withdrawn" if gone else "told", place=place)
            found |= {entry.id: entry for entry in own}
        return list(map(found.get, ids))

    def keyed(self, key: str) -> list[Entry]:
        return self._entries("request_key = ?", to_json(key))

    def pending(self, until: datetime | None = None) -> list[Entry]:
        if until is None:
            return self._entries("state = 'open'")
        return self._entries("state = 'open' AND asked_at <= ?", until.timestamp())

    def waiting(self) -> tuple[list[int], int, int]:
        found = self._database.run("SELECT number, place FROM decisions WHERE state = 'open'")
        last = self._database.run(
            "SELECT number FROM decisions WHERE place IS NOT NULL ORDER BY number DESC LIMIT 1"
        )
        untold = [number for number, place in found if place is None]
        return untold, last[0][0] if last else -1, len(found)

    def sources(self, places: int) -> list[Source]:
        query = "SELECT coalesce(id, imported_id), history.propensity, asked_at, told_at"
        return [
            (id and as_id(id), propensity, None if asked is None else _time(asked), told)
            for page in self._pages(f"{query} FROM {_JOINED}", 0, places)
            for id, propensity, asked, told in page
        ]

    def revisions(self) -> list[Revision]:
        found = self._database.run(
            f"SELECT coalesce(id, imported_id), revised_at, revisions.cells FROM {_JOINED} "
            "JOIN revisions ON revisions.place = history.place "
            "ORDER BY revisions.revision, revisions.place"
        )
        return [(id and as_id(id), when, self._codec.read(old)) for id, when, old in found]

    def originals(self, count: int) -> Array:
        """Return the first rows as they were before any revision."""
        earliest = "SELECT cells FROM revisions WHERE place = history.place ORDER BY revision"
        pages = self._pages(f"SELECT coalesce(({earliest} LIMIT 1), cells) FROM history", 0, count)
        rows = [self._codec.read_rows([cells for (cells,) in page]) for page in pages]
        return np.concatenate([self._layout.blank(0), *rows])

    def copy(self) -> MemoryStorage:
        run = self._database.run
        [(revision, places, *counts)] = run("SELECT revision, places, clock, next_id FROM study")
        twin = MemoryStorage(revision, counts[0], counts[1], self.waiting()[1])
        twin.origins = self.sources(places)
        twin.places = {id: place for place, (id, *_) in enumerate(twin.origins) if id is not None}
        twin.replaced = {(-1, order): each for order, each in enumerate(self.revisions())}
        gone = run("SELECT imported_id FROM history WHERE cells IS NULL AND decision IS NULL")
        twin.closed = {e.id: e for e in self.find([as_id(id) for (id,) in gone]) if e}
        for entry in self._entries("number >= 0"):
            (twin.open if entry.state == "open" else twin.closed)[entry.id] = entry
        keyed = "SELECT request_key, id FROM decisions WHERE request_key IS NOT NULL"
        for key, text in run(f"{keyed} ORDER BY number"):
            entry = twin.open.get(id := as_id(text)) or twin.closed[id]
            twin.keys.setdefault(json.loads(key), []).append(entry)
        return twin

    def _one(self, statement: str) -> Any:
        return self._database.run(statement)[0][0]

    def _pages(self, query: str, start: int, stop: int) -> Iterator[list[Any]]:
        """Read the history in pieces, between which other processes can write."""
        query += " WHERE history.place >= ? AND history.place < ? ORDER BY history.place"
        for first in range(start, stop, CHUNK):
            yield self._database.run(query, first, min(first + CHUNK, stop))

    def _advance(self, added: int) -> tuple[int, int]:
        """Begin a revision that adds some rows; return it, and the place of the first."""
        [(revision, first)] = self._database.run("SELECT revision + 1, places FROM study")
        if first + added > MAX_ROWS:
            raise ValueError(
                f"{first + added:,} rows in a study is past the limit of {MAX_ROWS:,}. "
                "Aggregate the rows into a new study."
            )
        self._database.run("UPDATE study SET revision = ?, places = ?", revision, first + added)
        return revision, first

    def _insert(self, decisions: Sequence[Any], key: str | None, next_id: int) -> None:
        write, text = self._codec.write, None if key is None else to_json(key)
        self._database.run_each(
            "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'open', NULL, NULL)",
            (
                (number, str(made.id), write(made.action), made.index, write(made.context),
                 made.propensity, made.asked_at.timestamp(), text)
                for number, made in enumerate(decisions, self.clock())
            ),
        )  # fmt: skip
        self._database.run(
            "UPDATE study SET clock = clock + ?, next_id = ?", len(decisions), next_id
        )

    def _entries(self, condition: str, *values: Any) -> list[Entry]:
        query = f"SELECT {_ENTRY} FROM decisions WHERE {condition} ORDER BY number"
        read = self._codec.read
        return [
            Entry(as_id(id), number, read(action), position, read(context), propensity,
                  _time(asked), None, state, place, tuple(json.loads(assumed)) if assumed else ())
            for id, number, action, position, context, propensity, asked, state, place, assumed
            in self._database.run(query, *values)
        ]  # fmt: skip


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
