"""Checks the ids, propensities and decisions that come from elsewhere."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from numbers import Integral
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from ppts import _checks as check
from ppts.decision import Decision, Id
from ppts.loop.headers import select
from ppts.loop.intake import Intake
from ppts.model import RowError
from ppts.storage.base import Choice
from ppts.storage.ids import as_id

ID, PROPENSITY = "id", "propensity"


def id_of(given: Any) -> Id:
    """Return the id of a decision, or an id itself in its one form."""
    id = given.id if isinstance(given, Decision) else given
    if type(id) is not int:
        whole = isinstance(id, Integral) or (isinstance(id, float) and id.is_integer())
        holds = (whole and not isinstance(id, bool)) or (isinstance(id, str) and id.strip())
        holds = holds or isinstance(id, UUID)
        check.require(holds, "the decision", id, "a Decision or its id: a whole number, or text")
    return as_id(id)


def ids_of(table: Any, count: int, taken: Collection[str]) -> list[Id | None]:
    """Return a table's ids, None where blank; or no list, unless the column is there and free."""
    ids: list[Id | None] = []
    first: dict[Id, int] = {}
    for row, cell in enumerate(_beside(table, ID, count, taken)):
        try:
            ids.append(id := None if _is_blank(cell) else as_id(cell))
        except ValueError as error:
            raise RowError(f"{error}.", ID, row) from None
        if id is not None and first.setdefault(id, row) != row:
            raise RowError(
                f"The id {id} is on an earlier row too, and would count twice. Delete the copy, "
                "or rename the column if it does not identify decisions.",
                ID,
                row,
            )
    return ids


def propensities_of(table: Any, count: int, taken: Collection[str]) -> list[float | None]:
    """Return a table's propensities, as `ids_of` does its ids."""
    chances: list[float | None] = []
    for row, cell in enumerate(_beside(table, PROPENSITY, count, taken)):
        try:
            chances.append(None if _is_blank(cell) else float(cell))
        except (TypeError, ValueError):
            message = f"The propensity {cell!r} is no number. Correct it, or rename the column."
            raise RowError(message, PROPENSITY, row) from None
    return chances


def adopted(given: Any, intake: Intake) -> Choice:
    """Return a checked copy of a decision, or of what its `to_dict` gave, with its flat row."""
    names = {"id", "action", "index", "context", "propensity", "asked_at"}
    if isinstance(given, Mapping) and {"id", "action"} <= given.keys() <= names:
        given = Decision(**given)
    check.require(isinstance(given, Decision), "decision", given, "a Decision, or its to_dict()")
    row, context = intake.situation(given.context)
    action = intake.write(row := row.copy(), given.action, "action")
    intake.model.rows.check_derived(row[None])
    index, chance, when = given.index, given.propensity, given.asked_at
    if isinstance(when, str):
        when = datetime.fromisoformat(when)
    aware = isinstance(when, datetime) and when.tzinfo is not None and 1700 < when.year < 2200
    check.require(when is None or aware, "asked_at", when, "a datetime with a time zone")
    made = Decision(id_of(given), action, context=context)
    made.index = None if index is None else check.whole("index", index, 0, 2**31 - 1)
    made.propensity = None if chance is None else check.fraction("propensity", chance)
    made.asked_at = datetime.fromtimestamp(when.timestamp(), UTC) if when else datetime.now(UTC)
    return made, row


def _beside(table: Any, name: str, count: int, taken: Collection[str]) -> list[Any]:
    if name in taken or (cells := select(table, [*taken, name]).get(name)) is None:
        return []
    if np.ndim(cells) != 1 or len(cells) != count:
        raise ValueError(
            f"The column {name!r} needs a list with one value for each of {count} rows."
        )
    # Single precision must be seen as such, since it holds fewer ids.
    return list(np.asarray(cells)) if getattr(cells, "dtype", None) == np.float32 else list(cells)


def _is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True
