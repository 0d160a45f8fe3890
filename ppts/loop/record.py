"""Checks each change to an agent's record, stores it, and keeps the learner in step."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np

from ppts.decision import AlreadyTold, Decision, DecisionWithdrawn, Id, UnknownDecision, plain
from ppts.kernels.machine import Array
from ppts.loop import foreign
from ppts.loop.intake import Intake
from ppts.loop.learner import Learner
from ppts.loop.outcomes import Filled, Outcomes, as_list
from ppts.model import RowError
from ppts.storage.base import Choice, Edit, Entry, Storage, Update
from ppts.storage.memory import MemoryStorage

type Planned = tuple[Edit, list[Update], bool]
"""An edit, the updates behind it, and what `Learner.check` said of it."""


class Record:
    """A storage, and a learner that has seen it up to a revision."""

    def __init__(self, storage: Storage, learner: Learner, intake: Intake, revision: int) -> None:
        self.storage, self.learner, self.revision = storage, learner, revision
        self._intake, self._outcomes, self._layout = intake, Outcomes(intake), intake.model.rows
        self._memory = storage if isinstance(storage, MemoryStorage) else None

    def catch_up(self) -> bool:
        """Teach the learner what was stored behind its back, and return whether there was any."""
        if self._memory and self._memory.revision == self.revision:
            return False
        try:
            if news := self.storage.news(self.revision, self.learner.history.places):
                self.learner.follow(news[1])
                self.revision = news[0]
        except RowError as error:
            raise ValueError(
                "The study holds a row that this agent's model cannot take. Open it with a model "
                f"that keeps every arm and value used so far. {error.args[0]}"
            ) from error
        return news is not None

    def open(self, choices: list[Choice], key: str | None) -> list[Choice]:
        """Store new decisions, unless another process has just done so under their key."""
        if not self.storage.shared:
            self.storage.add_decisions(choices, key)
            return choices
        with self.storage.writing():
            if key is not None and (earlier := self.again(key, [d.context for d, _ in choices])):
                return earlier
            self.storage.add_decisions(choices, key)
        return choices

    def again(self, key: str, contexts: Sequence[dict[str, Any]]) -> list[Any]:
        """Return the choices that were made under a key, one for each context, or none."""
        entries = self.storage.keyed(key)
        pairs = zip(entries, contexts, strict=False)
        if entries and not (
            len(entries) == len(contexts) and all(_agree(e.context, c) for e, c in pairs)
        ):
            raise ValueError(
                f"The key {key!r} was used for decision {entries[0].id}, in a request with another "
                "context or size. Give each request its own key."
            )
        return [(entry.decision(), entry.row) for entry in entries]

    def adopt(self, given: Any) -> None:
        """Store an open decision that was made elsewhere."""
        decision, row = foreign.adopted(given, self._intake)
        with self.storage.writing():
            self.catch_up()
            self._refuse_known([decision.id], "so the decision was not adopted.")
            self.storage.adopt(decision, row)

    def observe(self, table: Any) -> None:
        """Store the rows of a table, with their ids and propensities."""
        rows, taken = self._intake.table_rows(table), self._layout.columns
        ids = foreign.ids_of(table, len(rows), taken)
        self.add_rows(rows, ids, foreign.propensities_of(table, len(rows), taken))

    def add_rows(self, rows: Array, ids: Sequence[Id | None] = (), chances: Any = ()) -> None:
        """Store flat rows that no decision here led to."""
        if not len(rows):
            return
        self.catch_up()
        proven = self.learner.check(edit := Edit(rows))
        with self.storage.writing():
            if self.catch_up():
                proven = self.learner.check(edit)
            self._refuse_known(
                [id for id in ids if id is not None],
                "so no row was added. Leave out the rows that it has, use tell or revise for "
                "them, or drop the id column if these are other decisions.",
            )
            revision = self.storage.add_rows(edit, ids, chances)
        self.learner.apply(edit, proven)
        self.revision = revision

    def tell(self, given: Any, outcome: Any, action: Any) -> None:
        """Store an outcome."""
        memory = self._memory
        if action is not None or memory is None or not self._tell_at_once(memory, given, outcome):
            self._fill_one(given, self._outcomes.told, outcome, action)

    def revise(self, given: Any, outcome: Any) -> None:
        """Replace outcomes or exposures."""
        self._fill_one(given, self._outcomes.revised, outcome)

    def tell_batch(self, decisions: Any, outcomes: Any) -> None:
        """Store an outcome for each of some decisions."""
        decisions, outcomes = as_list("decisions", decisions), self._outcomes.listed(outcomes)
        if len(decisions) != len(outcomes):
            raise ValueError(
                f"There are {len(decisions):,} decisions and {len(outcomes):,} outcomes. Give one "
                "outcome for each."
            )
        seen = set()
        for id in map(foreign.id_of, decisions):
            if id in seen:
                raise AlreadyTold(f"Decision {id!r} is in the batch twice; each counts once.")
            seen.add(id)
        plan = partial(self._plan, fill=self._outcomes.told, outcomes=outcomes)
        self._change(partial(self._find, decisions), plan)

    def expire(self, older_than: timedelta, outcome: Any) -> int:
        """Assume an outcome for the old open decisions that lack it, and count them."""
        values, now = self._outcomes.named(outcome), datetime.now(UTC)
        if self._layout.names["outcome"].keys().isdisjoint(values):
            raise ValueError(f"Give at least one outcome to assume; got {values}.")
        until = now - min(older_than, now - datetime(1700, 1, 1, tzinfo=UTC))

        def lacks(entry: Entry) -> bool:
            held = self._held(entry)
            return held is None or not values.keys().isdisjoint(self._outcomes.lacking(held))

        def plan(entries: list[Entry]) -> Planned:
            try:
                return self._plan(entries, self._outcomes.expired, [values] * len(entries))
            except RowError as error:
                id = entries[error.row or 0].id
                raise RowError(f"Decision {id!r}: {error.args[0]}", error.column) from None

        return self._change(lambda: list(filter(lacks, self.storage.pending(until))), plan)

    def withdraw(self, given: Any) -> None:
        """Close a decision, and take its row out if it has one."""

        def plan(entries: list[Entry]) -> Planned:
            [entry] = entries
            held, edit, old = self._held(entry), Edit(self._layout.blank(0)), None
            if held is not None:
                edit, old = edit._replace(withdrawn=[entry.place]), self._outcomes.values(held)  # type: ignore[list-item]
            update = Update(entry, "withdrawn", entry.place, old=old)
            return edit, [update], self.learner.check(edit)

        self._change(partial(self._find, [given]), plan)

    def _tell_at_once(self, memory: MemoryStorage, given: Any, outcome: Any) -> bool:
        """Take the short way for the usual tell, of which planning would be most of the cost."""
        if type(given) is Decision:
            entry = memory.open.get(given.id)
            if entry is None or entry.action is not given.action:
                return False
        elif type(given) is not int or (entry := memory.open.get(given)) is None:
            return False
        if entry.place is not None or memory.revision != self.revision:
            return False
        rows = self._outcomes.whole(entry.row, outcome)
        if rows is None or not self.learner.fits(rows):
            return False
        revision = memory.settle(entry, rows)
        self.learner.add(rows)
        self.revision = revision
        return True

    def _fill_one(self, given: Any, fill: Callable[..., Filled], outcome: Any, *more: Any) -> None:
        try:
            self._change(
                lambda: self._find([given]), lambda found: self._plan(found, fill, [outcome], *more)
            )
        except RowError as error:
            error.row = None
            raise

    def _change(
        self, find: Callable[[], list[Entry]], plan: Callable[[list[Entry]], Planned]
    ) -> int:
        """Find entries, plan their change, store it and learn it; return how many there were."""
        storage = self.storage
        if not storage.shared:
            self.catch_up()
            edit, updates, proven = plan(find())
            revision = storage.update(edit, updates)
        else:
            with storage.reading():
                self.catch_up()
                entries = find()
            # A check can take seconds, so it comes before the lock, and again only after a race.
            edit, updates, proven = plan(entries)
            with storage.writing():
                if self.catch_up():
                    edit, updates, proven = plan(find())
                revision = storage.update(edit, updates)
        self.learner.apply(edit, proven)
        self.revision = revision
        return len(updates)

    def _plan(
        self, entries: list[Entry], fill: Callable[..., Filled], outcomes: list[Any], *more: Any
    ) -> Planned:
        """Fill in each entry's row. An error numbers the rows as the entries are."""
        rows, updates = np.empty((len(entries), self._layout.width)), []
        fresh = self.learner.history.places
        for at, entry in enumerate(entries):
            try:
                row, assumed, obeyed, old = fill(entry, self._held(entry), outcomes[at], *more)
            except RowError as error:
                error.row = at
                raise
            rows[at], place = row, entry.place
            if place is None:
                place, fresh = fresh, fresh + 1
            state: Any = "open" if entry.state == "open" and self._outcomes.lacking(row) else "told"
            updates.append(Update(entry, state, place, assumed, obeyed, old))
        if entries:
            self._layout.flag(rows)
            self._layout.check_derived(rows)
        if fresh - self.learner.history.places == len(entries):
            return (edit := Edit(rows)), updates, self.learner.check(edit)
        new = [at for at, entry in enumerate(entries) if entry.place is None]
        again = {entry.place: at for at, entry in enumerate(entries) if entry.place is not None}
        edit = Edit(rows[new], {place: rows[at] for place, at in again.items()})
        try:
            return edit, updates, self.learner.check(edit)
        except RowError as error:
            error.row = [*new, *again.values()][error.row or 0]
            raise

    def _held(self, entry: Entry) -> Array | None:
        history = self.learner.history
        return None if entry.place is None else history.rows[history.position(entry.place)]

    def _find(self, decisions: list[Any]) -> list[Entry]:
        ids = [foreign.id_of(given) for given in decisions]
        entries: Any = self.storage.find(ids)
        for at, entry in enumerate(entries):
            if entry is None:
                raise UnknownDecision(
                    f"Decision {ids[at]!r} is not this {self._owner}'s. Use observe for rows made "
                    "elsewhere."
                )
            if entry.state == "withdrawn":
                raise DecisionWithdrawn(
                    f"Decision {entry.id!r} was withdrawn. If it should count after all, give its "
                    "row to observe without that id."
                )
            given = decisions[at]
            if isinstance(given, Decision) and given.action is not entry.action:
                self._check_same(given, entry)
        return entries

    def _check_same(self, given: Decision, entry: Entry) -> None:
        held = self._held(entry)
        if entry.action is None and held is not None:
            names = [*self._layout.names["action"], *self._layout.names["context"]]
            ours = {name: self._outcomes.values(held)[name] for name in names}
        else:
            ours = entry.action | entry.context
        if not _agree(ours, {**given.action, **(given.context or {})}):
            raise UnknownDecision(
                f"Decision {entry.id!r} is another agent's, and not this {self._owner}'s, which "
                f"has {ours} under that id. Use observe for rows made elsewhere."
            )

    def _refuse_known(self, ids: list[Id], mend: str) -> None:
        for entry in filter(None, self.storage.find(ids)):
            raise AlreadyTold(f"The {self._owner} already has the id {entry.id}, {mend}")

    @property
    def _owner(self) -> str:
        return "study" if self.storage.shared else "agent"


def _agree(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Compare values as a study stores them: a Decimal comes back as a float."""
    return all(plain(theirs.get(name)) == plain(value) for name, value in ours.items())
