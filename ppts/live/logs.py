"""Read logs and tables of contexts for a model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppts.live import slips
from ppts.live.cells import (
    CellError,
    check_decimal,
    marks_shown,
    read_ids,
    read_labels,
    read_numbers,
    texts,
)
from ppts.live.sheets import Sheet, read_sheet
from ppts.loop.headers import lacking, match, parts

if TYPE_CHECKING:
    from ppts.agent import Agent

ID, PROPENSITY = "id", "propensity"
_PRESUMED = "Windows-1252"


@dataclass
class Log:
    """The rows of a file, in the model's terms.

    Attributes
    ----------
    finished : DataFrame
        The rows with an outcome, ready for ``observe``. The index is the row's number in the file.
        Beside the model's columns are ``id`` and ``propensity``, where the file has them.
    pending : DataFrame
        The rows whose outcomes are all empty.
    header : list of str
        The file's columns in order, spelled as the model spells those that it knows.
    separator, decimal : str or None
        What separates the cells of a text file, and the decimal mark where the file shows it.
    encoding : str or None
        The encoding of a text file.
    """

    finished: pd.DataFrame
    pending: pd.DataFrame
    header: list[str]
    separator: str | None
    decimal: str | None
    encoding: str | None


def read_log(
    path: str | os.PathLike[str],
    agent: Agent,
    *,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Log:
    """Read a CSV, TSV, Excel or Parquet log of the agent's columns.

    Parameters
    ----------
    path : path
        The file. Columns are matched by name, and others are ignored.
    agent : Agent
        Says which columns and labels to expect. It is not changed.
    decimal : {".", ","}, optional
        The decimal mark, for a file whose numbers do not show it.
    encoding : str, optional
        For text that is not UTF-8, UTF-16 with a byte-order mark, or Windows-1252.

    Returns
    -------
    Log
    """
    columns = agent.model.columns
    with naming(path):
        sheet = read_sheet(
            Path(path), _headers(columns, "action", "context", "outcome"), encoding=encoding
        )
        places = _places(sheet, columns)
        table, decimal = _read_columns(sheet, columns, places, decimal)
        finished = np.zeros(len(table), dtype=bool)
        for name in _headers(columns, "outcome"):
            finished |= table[name].notna().to_numpy()
        _require(table, _headers(columns, "action", "context"))
        _require(table[finished], _headers(columns, "exposure"))
        if PROPENSITY in places and PROPENSITY not in columns:
            slips.refuse_impossible_chances(table[PROPENSITY], sheet.cells[places[PROPENSITY]])
        if ID in places and ID not in columns:
            table.insert(0, ID, distinct_ids(sheet.cells[places[ID]]))
    known = {at: name for name, at in places.items()}
    header = [known.get(at, name.strip()) for at, name in enumerate(sheet.header)]
    table = _gather(table, columns)
    return Log(table[finished], table[~finished], header, sheet.separator, decimal, sheet.encoding)


def read_contexts(
    path: str | os.PathLike[str],
    agent: Agent,
    *,
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a table with one context a row; takes the same arguments as `read_log`.

    Returns
    -------
    DataFrame
        The context columns, after the columns that the model does not know, which are copied.
    """
    every = agent.model.columns
    columns = {name: column for name, column in every.items() if column.role == "context"}
    with naming(path):
        sheet = read_sheet(Path(path), _headers(columns), encoding=encoding)
        places = _places(sheet, every)
        read = {name: places[name] for name in _headers(columns) if name in places}
        table, _ = _read_columns(sheet, columns, read, decimal)
        _require(table, _headers(columns))
        own = {at for name, at in places.items() if name != ID or ID in every}
        others = ["" if at in own else name.strip() for at, name in enumerate(sheet.header)]
        kept = match(others, dict.fromkeys(filter(None, others)))
    copied = pd.DataFrame({name: sheet.cells[at] for name, at in kept.items()}, table.index)
    if encoding is None and sheet.encoding == _PRESUMED:
        _warn_of_letters(path, copied)
    return copied.join(_gather(table, columns))


def distinct_ids(cells: pd.Series) -> pd.Series:
    """Ids as text, missing where blank. An id that appears twice is refused."""
    ids = read_ids(cells.rename(ID))
    again = (ids.duplicated() & ids.notna()).to_numpy()
    if again.any():
        repeat = ids.iloc[again.argmax()]
        first = ids.index[ids.isin([repeat]).argmax()]
        raise CellError(
            ids.index[again.argmax()],
            ID,
            f"the id {repeat} is also on row {first}, and would count twice. Delete the copy, "
            "or rename the column if it does not identify decisions.",
        )
    return ids


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put the file's name before the message of an error."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


@contextmanager
def rows_named(table: Any) -> Iterator[None]:
    """Report a row that the model refuses by its index, which for a file is its number there."""
    from ppts.model import RowError

    try:
        yield
    except RowError as error:
        if error.row is None or not isinstance(table, pd.DataFrame):
            raise
        raise CellError(table.index[error.row], error.column, error.args[0]) from error


def _headers(columns: Mapping[str, Any], *roles: str) -> list[str]:
    return [
        part
        for name, column in columns.items()
        if not roles or column.role in roles
        for part in parts(name, column.shape)
    ]


def _places(sheet: Sheet, columns: Mapping[str, Any]) -> dict[str, int]:
    """The position of each of the model's headers, and then of the id and the propensity."""
    places = match(sheet.header, dict.fromkeys(_headers(columns)))
    taken = set(places.values())
    others = ["" if at in taken else name for at, name in enumerate(sheet.header)]
    return places | match(others, [name for name in (ID, PROPENSITY) if name not in columns])


def _read_columns(
    sheet: Sheet, columns: Mapping[str, Any], places: Mapping[str, int], decimal: str | None
) -> tuple[pd.DataFrame, str | None]:
    """The columns at these places but the id, and the decimal mark where that is known."""
    check_decimal(decimal)
    if absent := lacking(columns, places):
        raise ValueError(f"No column is called {absent[0]!r}. Add or rename the column.")
    owner = {part: column for name, column in columns.items() for part in parts(name, column.shape)}
    labels = {name: each.labels and list(each.positions) for name, each in owner.items()}
    found = {n: sheet.cells[at].rename(n) for n, at in places.items() if n != ID or ID in owner}
    by_place = {places[name]: labels[name] for name in owner if name in places}
    given = _headers(columns, "action", "context")
    slips.refuse_swallowed_rows(sheet, by_place, [places[name] for name in given])
    slips.refuse_totals(sheet, by_place)

    numbers = {name: cells for name, cells in found.items() if labels.get(name) is None}
    marks = dict.fromkeys(numbers, decimal)
    if decimal is None:
        roles = {name: owner[name].role if name in owner else None for name in numbers}
        marks, decimal = _decimal_marks(numbers, roles, sheet.separator)
    hint = ""
    if sheet.encoding and not sheet.encoding.lower().startswith(("utf", "ascii")):
        hint = f" The file was read as {sheet.encoding}; --encoding names another."
    values = {
        name: read_numbers(cells, marks[name])
        if name in numbers
        else read_labels(cells, labels[name], hint)
        for name, cells in found.items()
    }
    return pd.DataFrame(values, sheet.cells.index).infer_objects(), decimal


def _decimal_marks(
    numbers: Mapping[str, pd.Series], roles: Mapping[str, str | None], separator: str | None
) -> tuple[dict[str, str | None], str | None]:
    """The mark that settles ``1.250`` in each column, and the mark for rows that are added."""
    if separator == "," and not any(
        texts(cells).str.contains(",", regex=False).any() for cells in numbers.values()
    ):
        return dict.fromkeys(numbers, "."), "."
    shown = {name: marks_shown(cells) for name, cells in numbers.items()}
    every = set().union(*shown.values())
    if len(every) != 1:  # Of two marks, the comma is the user's: see below.
        return dict.fromkeys(numbers), "," if every else None
    [mark] = every
    if mark == "," or separator == ",":
        return dict.fromkeys(numbers, mark), mark
    # A batch is written with points unless ppts is told otherwise, so its points say nothing of
    # the cells that people fill in. Semicolons suggest that those people write commas.
    trust = {None: 0} | ({"action": 1, "context": 1} if separator == ";" else {})
    rank = {name: trust.get(role, 2) for name, role in roles.items()}
    proven = max(rank[name] for name in numbers if shown[name])
    return {name: mark if rank[name] <= proven else None for name in numbers}, mark


def _warn_of_letters(path: str | os.PathLike[str], copied: pd.DataFrame) -> None:
    """Labels check the encoding that was presumed, but nothing checks copied text."""
    cells = (cell for name, column in copied.items() for cell in (name, *column))
    if odd := next((cell for cell in cells if not cell.isascii()), None):
        warnings.warn(
            f"{path} is not UTF-8, and was read as {_PRESUMED}, which gives {odd!r}. Name its "
            "encoding with --encoding (encoding= in Python), or save it as CSV UTF-8.",
            stacklevel=3,
        )


def _require(table: pd.DataFrame, names: Sequence[str]) -> None:
    for name in names:
        if name in table and (empty := table[name].isna()).any():
            raise CellError(empty.idxmax(), name, "no value. Fill it in, or delete the row.")


def _gather(table: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Join ``x[0]``, ``x[1]``, ... into one column of arrays."""
    for name, column in columns.items():
        entries = parts(name, column.shape)
        if column.shape and entries[0] in table:
            arrays = table[entries].to_numpy().reshape(len(table), *column.shape)
            table = table.drop(columns=entries)
            table[name] = pd.Series(list(arrays), table.index, dtype=object)
    return table
