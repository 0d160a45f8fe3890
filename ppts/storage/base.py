"""The protocol that every storage follows.

Decisions are numbered in the order that they were made. Rows are numbered in the order that their
first outcome arrived, and keep that number, their *place*, when earlier rows are withdrawn.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from ppts.decision import Decision, Id
from ppts.kernels.machine import Array

if TYPE_CHECKING:
    from ppts.storage.memory import MemoryStorage

type State = Literal["open", "told", "withdrawn"]
type Choice = tuple[Decision, Array]
"""A decision, and its flat row with no outcome."""
type Source = tuple[Id | None, float | None, datetime | None, float]
"""A row's id and propensity, and when it was asked, and when last told in seconds since 1970."""
type Revision = tuple[Id | None, float, dict[str, Any]]
"""A row's id, when it was changed, and the values that it had until then."""

# New ids go on after foreign ones, but not after any so long that JavaScript would round them.
_FOLLOWED = 10**15


class Entry(NamedTuple):
    """What is stored under an id: a decision without its draw, or an imported row.

    Attributes
    ----------
    number : int
        How many decisions came before it.
    action, context : dict or None
        None where its row says the same.
    row : array or None
        Its flat row with no outcome, where the storage has that at hand.
    place : int or None
        Its row in the history, once an outcome has come.
    assumed : tuple of str
        The columns that `expire` filled in.
    """

    id: Id
    number: int = -1
    action: Any = None
    position: int | None = None
    context: Any = None
    propensity: float | None = None
    asked_at: Any = None
    row: Array | None = None
    state: State = "open"
    place: int | None = None
    assumed: tuple[str, ...] = ()

    def decision(self) -> Decision:
        """Return the decision, with values that the caller may change."""
        action, context = dict(self.action), dict(self.context)
        return Decision(self.id, action, self.position, context, {}, self.propensity, self.asked_at)


class Update(NamedTuple):
    """What one call makes of an entry.

    Attributes
    ----------
    obeyed : bool
        False if another action was taken, of which the propensity says nothing.
    old : dict or None
        The values of its row that are to be kept as a revision.
    """

    entry: Entry
    state: State
    place: int | None
    assumed: tuple[str, ...] = ()
    obeyed: bool = True
    old: dict[str, Any] | None = None


class Edit(NamedTuple):
    """A change to the rows: flat ones added at the end, and others by place."""

    added: Array
    replaced: Mapping[int, Array] = MappingProxyType({})
    withdrawn: Sequence[int] = ()


class Storage(Protocol):
    """Ids, the clock, open decisions, rows and their revisions.

    It checks nothing: `ppts.loop.record.Record` does, and calls it from one thread at a time.
    Each write is whole or absent, and returns the new revision.

    Attributes
    ----------
    shared : bool
        Whether others may write too. Only then are `reading` and `writing` needed.
    """

    shared: bool

    def reading(self) -> AbstractContextManager[Any]:
        """Keep other writers' changes out of sight."""

    def writing(self) -> AbstractContextManager[Any]:
        """Keep other writers waiting."""

    def news(self, revision: int, places: int) -> tuple[int, Edit] | None:
        """Return the revision now and the edit since, for a reader that knows so many places."""

    def clock(self) -> int:
        """Return the number of decisions so far."""

    def claim_stream(self) -> int | None:
        """Return a number that no other user has had, or None if there can be no other."""

    def add_decisions(self, choices: Sequence[Choice], key: str | None) -> None:
        """Store new decisions, and give each its id and time."""

    def adopt(self, decision: Decision, row: Array) -> None:
        """Store a decision that has its id and time."""

    def add_rows(self, edit: Edit, ids: Sequence[Id | None], propensities: Sequence[Any]) -> int:
        """Store rows that came from no decision here. Either sequence may be empty."""

    def update(self, edit: Edit, updates: Sequence[Update]) -> int:
        """Store an edit, and the updates that made it in the order of its added rows."""

    def find(self, ids: Sequence[Id]) -> list[Entry | None]:
        """Return the entry under each id."""

    def keyed(self, key: str) -> list[Entry]:
        """Return the decisions that were made under a key."""

    def pending(self, until: datetime | None = None) -> list[Entry]:
        """Return the open decisions in their order: all, or those asked until a time."""

    def waiting(self) -> tuple[list[int], int, int]:
        """Return the untold decisions' numbers, the highest told or -1, and how many are open."""

    def sources(self, places: int) -> list[Source]:
        """Return where each of the first rows came from, withdrawn ones too."""

    def revisions(self) -> list[Revision]:
        """Return the values that were replaced or withdrawn, oldest first."""

    def copy(self) -> "MemoryStorage":
        """Return the same record, at the same revision, to go on apart in memory."""


def id_after(next_id: int, ids: Iterable[Id | None]) -> int:
    """Return the next id that is free once these have come from elsewhere."""
    return max([next_id, *(id + 1 for id in ids if isinstance(id, int) and id < _FOLLOWED)])
