"""Writes what is told of a decision into its flat row."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppts.actions import records
from ppts.decision import AlreadyTold
from ppts.kernels.machine import Array
from ppts.loop.headers import match
from ppts.loop.intake import Intake
from ppts.model import RowError
from ppts.storage.base import Entry

_NUMBERS = (int, float, np.number, np.bool_)


class Filled(NamedTuple):
    """A decision's new row, with the fields of its `ppts.storage.base.Update`."""

    row: Array
    assumed: tuple[str, ...] = ()
    obeyed: bool = True
    old: dict[str, Any] | None = None


class Outcomes:
    """The rules for one model. ``held`` is always the row that an entry has now, if any."""

    def __init__(self, intake: Intake) -> None:
        self._intake, self._layout = intake, intake.model.rows
        self._outcomes = self._layout.names["outcome"]
        self._columns = self._outcomes | self._layout.names["exposure"]
        self._first = next(iter(self._outcomes.values()))

    def named(self, outcome: Any) -> Mapping[str, Any]:
        """Return a value, or some outcome and exposure columns, as a mapping."""
        if not (
            isinstance(outcome, Mapping)
            or (isinstance(outcome, pd.Series) and not self._first.shape)
        ):
            if len(self._outcomes) == 1:
                return {self._first.name: outcome}
            raise ValueError(
                f"Say which outcome {outcome!r} is: give a mapping of {list(self._outcomes)}."
            )
        for name in (values := dict(outcome)):
            if name not in self._columns:
                known = list(self._columns)
                raise RowError(f"{name!r} is no outcome or exposure; those are {known}.", name)
        return values

    def listed(self, outcomes: Any) -> list[Any]:
        """Return one outcome a decision, from a sequence of them or a table of columns."""
        if not isinstance(outcomes, Mapping | pd.DataFrame):
            return as_list("outcomes", outcomes)
        header = list(outcomes)
        names = {header[at]: name for name, at in match(header, self._columns).items()}
        columns = {names.get(h, h): as_list(f"outcomes[{h!r}]", outcomes[h]) for h in header}
        if len({len(values) for values in columns.values()}) > 1:
            lengths = {name: len(values) for name, values in columns.items()}
            raise ValueError(f"Each column needs one value a decision; got lengths {lengths}.")
        # Of several outcomes, an empty cell is one that has not come yet.
        optional = self._outcomes if len(self._outcomes) > 1 else ()
        return [
            {
                name: value
                for name, value in zip(columns, cells, strict=True)
                if not (name in optional and np.all(pd.isna(value)))
            }
            for cells in zip(*columns.values(), strict=True)
        ]

    def whole(self, asked: Array | None, outcome: Any) -> Array | None:
        """Return a decision's row as a stack of one, if the outcome completes it; else None."""
        if asked is None or self._layout.has_derived:  # A clone of a study has no row at hand.
            return None
        row = asked.copy()
        if isinstance(outcome, _NUMBERS) and len(self._outcomes) == 1:
            self._first.write(row, outcome)
        elif self._outcomes.keys() <= (values := self.named(outcome)).keys():
            self._written(row, values)
        else:
            return None
        return row[None]

    def told(self, entry: Entry, held: Array | None, outcome: Any, action: Any = None) -> Filled:
        """Add outcomes that the row lacks, or that `expired` only assumed."""
        values = self.named(outcome)
        if self._outcomes.keys().isdisjoint(values):
            raise ValueError(f"Give at least one outcome of {list(self._outcomes)}; got {values}.")
        if held is None:
            row = self._written(self._asked(entry), values)
            return Filled(row, (), action is None or self._act(row, action))
        real = [name for name in self._known(held) if name not in entry.assumed]
        for name in set(real).intersection(values):
            raise AlreadyTold(
                f"Decision {entry.id!r} was already told its outcome {name!r}, and each counts "
                "once. To correct it, use revise."
            )
        row = held.copy()
        for name in self._layout.names["exposure"].keys() & set(entry.assumed):
            row[self._columns[name].cells] = self._intake.base[self._columns[name].cells]
        obeyed = action is None or self._act(row, action)
        if real and not obeyed:
            raise ValueError("The action cannot change once one of its outcomes is told.")
        row, cells = self._written(row, values), slice(self._layout.flags.start)
        # A decision's outcomes may arrive apart, and that revises nothing.
        grew = entry.state == "open" and (np.isnan(held) | (held == row))[cells].all()
        assumed = tuple(n for n in entry.assumed if n in self._outcomes and n not in values)
        return Filled(row, assumed, obeyed, None if grew else self.values(held))

    def revised(self, entry: Entry, held: Array | None, outcome: Any) -> Filled:
        """Replace outcomes or exposures."""
        if held is None:
            raise ValueError(f"Decision {entry.id!r} has no outcome to revise yet. Use tell.")
        if not (values := self.named(outcome)):
            raise ValueError(f"Give at least one column to revise, of {list(self._columns)}.")
        assumed = tuple(name for name in entry.assumed if name not in values)
        return Filled(self._written(held.copy(), values), assumed, True, self.values(held))

    def expired(self, entry: Entry, held: Array | None, values: Mapping[str, Any]) -> Filled:
        """Assume the outcomes that the row lacks."""
        if held is None:
            return self.told(entry, None, values)._replace(assumed=tuple(values))
        values = {name: values[name] for name in self.lacking(held) if name in values}
        return Filled(self._written(held.copy(), values), (*entry.assumed, *values))

    def lacking(self, row: Array) -> list[str]:
        """Name the outcomes that a row does not have."""
        return [name for name, c in self._outcomes.items() if row[c.offset] != row[c.offset]]

    def values(self, row: Array) -> dict[str, Any]:
        """Return what a row has, by column."""
        columns, lacking = self._layout.columns, self.lacking(row)
        held = {name: c.decode(row[None]) for name, c in columns.items() if name not in lacking}
        return records(held, 1)[0]

    def _known(self, row: Array) -> set[str]:
        return self._outcomes.keys() - self.lacking(row)

    def _asked(self, entry: Entry) -> Array:
        if entry.row is None:
            return self._intake.action_row(entry.action, entry.context)
        return entry.row.copy()

    def _written(self, row: Array, values: Mapping[str, Any]) -> Array:
        for name, value in values.items():
            self._columns[name].write(row, value)
        return row

    def _act(self, row: Array, action: Any) -> bool:
        """Write what was really done, and return whether the row already said so."""
        names, before = self._layout.names["action"], row.copy()
        if not isinstance(action, Mapping | pd.Series) and len(names) == 1:
            action = dict.fromkeys(names, action)
        self._intake.write(row, action, "action")
        return np.array_equal(before, row, equal_nan=True)


def as_list(name: str, values: Any) -> list[Any]:
    """Return the items of a sequence, and refuse anything else."""
    ordered = not isinstance(values, str | bytes | set | frozenset | Mapping | pd.DataFrame)
    if not (ordered and np.iterable(values)):
        raise ValueError(f"{name} must be a list with one item a decision, not {values!r:.200}.")
    return list(values)
