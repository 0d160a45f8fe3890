"""Turns what users give into checked flat rows."""

from collections.abc import Callable, Mapping, Set
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ppts.actions import records
from ppts.kernels.machine import Array
from ppts.loop.headers import lacking, parts, select, warn_of_absent
from ppts.loop.history import check_size
from ppts.loop.witness import check_each
from ppts.model import CompiledModel, RowError
from ppts.model.columns import Column, Role

MAX_BATCH = 1_000_000


class Intake:
    """The checks of one model. Nothing here changes an agent.

    Attributes
    ----------
    base : array
        A flat row with the default exposures and no outcome.
    last_offer : Offer or None
        The latest action set given for one call, which a simulated truth need not lay out again.
    """

    def __init__(self, model: CompiledModel, exposure: Mapping[str, Any]) -> None:
        self.model, self._names = model, model.rows.names
        self.base = model.rows.blank(1)[0]
        self.write(self.base, exposure, "exposure")
        self._only_outcome = next(iter(self._names["outcome"].values()))
        self._point = model.valid_point
        self.last_offer: Any = None

    def write(self, row: Array, values: Any, role: Role) -> dict[str, Any]:
        """Put a value for every column of a role in a row, and return those values."""
        columns = self._names[role]
        if values is None:
            values = {}
        elif not isinstance(values, dict | Mapping | pd.Series):
            raise ValueError(
                f"The {role} must map each of the columns {list(columns)} to a value; "
                f"got {type(values).__name__}."
            )
        if len(values) != len(columns) or not all(name in values for name in columns):
            missing = [name for name in columns if name not in values]
            unknown = [name for name in values.keys() if name not in columns]  # noqa: SIM118
            fault = f"lacks {missing[0]!r}" if missing else f"has no column {unknown[0]!r}"
            raise RowError(
                f"The {role} {fault}. Give exactly the {role} columns, {list(columns)}.",
                [*missing, *unknown][0],
            )
        given = {}
        for name, column in columns.items():
            column.write(row, values[name])
            # A copy, since users refill one array round after round.
            given[name] = np.array(values[name]) if column.shape else values[name]
            if column.takes_positions:
                [given[name]] = records({name: column.decode(row[None])}, 1)[0].values()
        return given

    def situation(self, context: Any) -> tuple[Array, dict[str, Any]]:
        """Return a flat row with this context, and the context as a plain dict."""
        if context is None and not self._names["context"]:
            return self.base, {}
        row = self.base.copy()
        return row, self.write(row, context, "context")

    def action_row(self, action: Any, context: Any) -> Array:
        """Return the flat row of an action in a context."""
        row = self.situation(context)[0].copy()
        self.write(row, action, "action")
        self.model.rows.check_derived(row[None])
        return row

    def completed(self, row: Array, outcome: Any, action: Any, fresh: bool) -> Array:
        """Return a decision's row, as a stack of one, with what `Agent.tell` was told.

        Whether the likelihood can give it is for the learner to check.
        """
        rows = row[None].copy()
        row, outcomes = rows[0], self._names["outcome"]
        if isinstance(outcome, dict | Mapping) or (
            isinstance(outcome, pd.Series) and not self._only_outcome.shape
        ):
            self._write_outcomes(row, outcome, fresh)
        elif len(outcomes) == 1:
            self._only_outcome.write(row, outcome)
        else:
            raise ValueError(
                f"Say which outcome {outcome!r} is: give a mapping of {list(outcomes)}."
            )
        if action is not None:
            if not isinstance(action, Mapping | pd.Series) and len(self._names["action"]) == 1:
                action = dict.fromkeys(self._names["action"], action)
            before = row.copy()
            self.write(row, action, "action")
            if not (fresh or np.array_equal(before, row, equal_nan=True)):
                raise ValueError("The action cannot change once one of its outcomes is told.")
        self._flag(rows)
        return rows

    def table_rows(self, data: Any) -> Array:
        """Return the flat rows of a DataFrame or a mapping of columns."""
        given = _columns_of(data, self.model.columns)
        rows = self.checked(self._encode(given))
        for name, column in self.model.columns.items():
            if name not in given and len(rows):
                warn_of_absent(column)
        return rows

    def situations(self, contexts: Any) -> Array:
        """Return flat rows for a number of decisions, or for a table or a list of contexts."""
        if isinstance(contexts, Integral):
            _check_batch(int(contexts))
            return self.situation(None)[0][None].repeat(int(contexts), axis=0)
        if not isinstance(contexts, list | tuple | Mapping | pd.DataFrame):
            raise ValueError(f"Give a whole number of decisions, or contexts; not {contexts!r}.")
        if isinstance(contexts, list | tuple):
            _check_batch(len(contexts))
            rows = [self.situation(context)[0] for context in contexts]
            return np.array(rows).reshape(len(contexts), len(self.base))
        if isinstance(contexts, pd.DataFrame) and not self._names["context"]:
            return self.situations(len(contexts))
        return self._encode(_columns_of(contexts, self._names["context"]), _check_batch)

    def _encode(self, data: dict[str, Any], check: Callable[[int], None] = check_size) -> Array:
        lengths = {name: len(cells) if _is_listed(cells) else None for name, cells in data.items()}
        count, *others = set(lengths.values()) or [None]
        if others or count is None:
            raise ValueError(
                f"Each column needs a list with one value a row; got lengths {lengths}."
            )
        check(count)
        rows = self.base[None].repeat(count, axis=0)
        several = len(self._names["outcome"]) > 1
        for column in map(self.model.columns.__getitem__, data):
            blanks = several and column.role == "outcome"
            rows[:, column.cells] = column.encode(data[column.name], blanks)
        return rows

    def starting_rows(self) -> Array:
        """Return the rows that the model's own columns held, in which labels are positions."""
        held = self.model.graph.held
        count = len(next(iter(held.values())))
        if count == 0:
            return self.model.rows.blank(0)
        labelled = {}
        for name, column in self.model.columns.items():
            if column.labels is not None:
                known = np.isin(held[name], range(len(column.labels)))
                for row, *cell in np.argwhere(~known):
                    raise RowError(
                        f"The model's pm.Data {name!r} holds {held[name][row, *cell]}, but must "
                        f"hold positions, from 0 to {len(column.labels) - 1}, as pm.sample needs. "
                        "Give rows with labels to agent.observe.",
                        name,
                        int(row),
                    )
                labelled[name] = column.labels_at(held[name])
        return self.table_rows(held | labelled)

    def checked(self, rows: Array) -> Array:
        """Refuse rows with no outcome, or that the likelihood cannot give."""
        offsets = [column.offset for column in self._names["outcome"].values()]
        for row in np.flatnonzero(np.isnan(rows[:, offsets]).all(axis=1)):
            name = self._only_outcome.name
            raise RowError("It has no outcome. Leave the row out until it does.", name, int(row))
        self._flag(rows)
        self._point = check_each(self.model, self._point, rows, numbered=True)
        return rows

    def _write_outcomes(self, row: Array, values: Any, fresh: bool) -> None:
        outcomes, exposures = self._names["outcome"], self._names["exposure"]
        if not any(name in values for name in outcomes):
            raise ValueError(f"Give at least one outcome of {list(outcomes)}; got {dict(values)}.")
        for name, value in values.items():
            column = outcomes.get(name) or exposures.get(name)
            if column is None:
                known = [*outcomes, *exposures]
                raise RowError(f"{name!r} is no outcome or exposure; those are {known}.", name)
            if name in outcomes and not np.isnan(row[column.offset]):
                raise RowError(f"Outcome {name!r} of this decision was already told.", name)
            column.write(row, value)

    def _flag(self, rows: Array) -> None:
        layout = self.model.rows
        layout.flag(rows)
        layout.check_derived(rows)


def _columns_of(data: Any, columns: Mapping[str, Column]) -> dict[str, Any]:
    """The values of those of `columns` that a table has, with ``x[0]``, ``x[1]``, ... joined."""
    given = select(data, columns)
    if len(given) == len(columns):
        return given
    split = {name: parts(name, columns[name].shape) for name in columns if name not in given}
    found = select(data, {*given, *(entry for entries in split.values() for entry in entries)})
    for name in lacking(columns, found):
        whole = next(whole for whole, entries in split.items() if name in entries)
        name = name if any(entry in found for entry in split[whole]) else whole
        raise RowError(f"The rows lack the column {name!r}; they have {list(data)}.", whole)
    for name, entries in split.items():
        if entries[0] in found:
            values = pd.DataFrame({entry: np.asarray(found[entry], object) for entry in entries})
            given[name] = values.infer_objects().to_numpy().reshape(-1, *columns[name].shape)
    return given


def _check_batch(count: int) -> None:
    if not 0 <= count <= MAX_BATCH:
        raise ValueError(f"A batch holds from 0 to {MAX_BATCH:,} decisions, not {count:,}.")


def _is_listed(values: Any) -> bool:
    # Iterating over a mapping, as DataFrame.to_dict() makes, would give its keys.
    sized = hasattr(values, "__len__") and not isinstance(values, str | Mapping | Set)
    return sized and getattr(values, "ndim", 1) > 0
