"""Turns what users give into checked flat rows."""

from collections.abc import Callable, Mapping, Set
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ppts.actions import records
from ppts.kernels.machine import Array
from ppts.loop.headers import lacking, parts, select, warn_of_absent
from ppts.loop.history import check_size
from ppts.model import CompiledModel, RowError
from ppts.model.columns import Column, Role


class Intake:
    """The checks of one model. Nothing here changes an agent.

    Attributes
    ----------
    base : array
        A flat row with the default exposures and no outcome.
    """

    def __init__(self, model: CompiledModel, exposure: Mapping[str, Any]) -> None:
        self.model, self._names = model, model.rows.names
        self.base = model.rows.blank(1)[0]
        self.write(self.base, exposure, "exposure")

    def write(self, row: Array, values: Any, role: Role) -> dict[str, Any]:
        """Put a value for every column of a role in a row, and return those values."""
        columns = self._names[role]
        if values is None:
            values = {}
        elif type(values) is not dict and not isinstance(values, Mapping | pd.Series):
            raise ValueError(
                f"The {role} must map each of the columns {list(columns)} to a value; "
                f"got {type(values).__name__}."
            )
        if columns.keys() != (values.keys() if type(values) is dict else set(values.keys())):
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

    def table_rows(self, data: Any) -> Array:
        """Return the flat rows of a DataFrame or a mapping of columns."""
        given = _columns_of(data, self.model.columns)
        rows = self.checked(self._encode(given))
        for name, column in self.model.columns.items():
            if name not in given and len(rows):
                warn_of_absent(column)
        return rows

    def situations(self, contexts: Any, most: int) -> Array:
        """Return flat rows for a number of decisions, or for a table or a list of contexts."""
        check = partial(_check_batch, most=most)
        if isinstance(contexts, Integral) and not isinstance(contexts, bool):
            check(int(contexts))
            return self.situation(None)[0][None].repeat(int(contexts), axis=0)
        if not isinstance(contexts, list | tuple | Mapping | pd.DataFrame):
            raise ValueError(f"Give a whole number of decisions, or contexts; not {contexts!r}.")
        if isinstance(contexts, list | tuple):
            check(len(contexts))
            rows = [self.situation(context)[0] for context in contexts]
            return np.array(rows).reshape(len(contexts), len(self.base))
        if isinstance(contexts, pd.DataFrame) and not self._names["context"]:
            return self.situations(len(contexts), most)
        return self._encode(_columns_of(contexts, self._names["context"]), check)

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
        """Refuse rows with no outcome. Whether the likelihood can give them is for the learner."""
        offsets = [column.offset for column in self._names["outcome"].values()]
        for row in np.flatnonzero(np.isnan(rows[:, offsets]).all(axis=1)):
            name = next(iter(self._names["outcome"]))
            raise RowError("It has no outcome. Leave the row out until it does.", name, int(row))
        self.model.rows.flag(rows)
        self.model.rows.check_derived(rows)
        return rows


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


def _check_batch(count: int, most: int) -> None:
    if not 0 <= count <= most:
        raise ValueError(f"A batch holds from 0 decisions to a limit of {most:,}, not {count:,}.")


def _is_listed(values: Any) -> bool:
    # Iterating over a mapping, as DataFrame.to_dict() makes, would give its keys.
    sized = hasattr(values, "__len__") and not isinstance(values, str | Mapping | Set)
    return sized and getattr(values, "ndim", 1) > 0
