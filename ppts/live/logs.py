"""Read logs and tables of contexts for a model, and write batches to fill in."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
import pandas as pd

from ppts.live.cells import (
    CellError,
    as_cell,
    as_copied_cell,
    blank,
    check_decimal,
    decimal_mark,
    read_labels,
    read_numbers,
)
from ppts.live.sheets import Sheet, read_sheet, spread
from ppts.loop.headers import loose, parts

if TYPE_CHECKING:
    from ppts.agent import Agent

ID, PROPENSITY = "id", "propensity"
_TOTALS = {"total", "totals", "grand total", "sum"}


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
    """

    finished: pd.DataFrame
    pending: pd.DataFrame
    header: list[str]
    separator: str | None
    decimal: str | None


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
        _refuse_totals(sheet, columns)
        table, decimal = _read_columns(sheet, columns, decimal, extra=PROPENSITY)
        finished = np.zeros(len(table), dtype=bool)
        for name in _headers(columns, "outcome"):
            finished |= table[name].notna().to_numpy()
        _require(table, _headers(columns, "action", "context"))
        _require(table[finished], _headers(columns, "exposure"))
        if ID not in columns and (ids := sheet.column(ID)) is not None:
            table.insert(0, ID, distinct_ids(ids))
        known = {sheet.position(name): name for name in table}
    header = [known.get(at, name.strip()) for at, name in enumerate(sheet.header)]
    table = _gather(table, columns)
    return Log(table[finished], table[~finished], header, sheet.separator, decimal)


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
        _refuse_totals(sheet, columns)
        table, _ = _read_columns(sheet, columns, decimal)
        _require(table, _headers(columns))
        known = {sheet.position(name) for name in [*_headers(every), PROPENSITY]}
    copied = {
        name.strip(): sheet.cells[at]
        for at, name in enumerate(sheet.header)
        if at not in known and name.strip()
    }
    return pd.DataFrame(copied, table.index).join(_gather(table, columns))


def write_csv(
    table: pd.DataFrame,
    file: TextIO,
    *,
    copied: Sequence[str] = (),
    header: Sequence[str] | None = None,
    separator: str = ",",
    decimal: str = ".",
) -> None:
    """Write a table as CSV in which text stays text when a spreadsheet opens it.

    Parameters
    ----------
    table : DataFrame
        A column of vectors ``x`` is written as ``x[0]``, ``x[1]``, and so on.
    file : text file
        Where to write.
    copied : sequence of str
        Columns that came from another file, whose numbers and dates are left as they were typed.
    header : sequence of str, optional
        The columns to write, in order. Those that the table lacks are left empty.
    separator, decimal : str
        The separator of cells and the decimal mark.
    """
    columns = {}
    for name, cells in table.items():
        guard = as_copied_cell if name in copied else as_cell
        for part, values in spread(cells):
            columns[part] = values if pd.api.types.is_numeric_dtype(values) else values.map(guard)
    names = list(columns if header is None else header)
    pd.DataFrame(columns).reindex(columns=names).to_csv(
        file,
        header=[as_copied_cell(name) for name in names],
        index=False,
        sep=separator,
        decimal=decimal,
        lineterminator="\n",
    )


def distinct_ids(cells: pd.Series) -> pd.Series:
    """Ids as text, missing where blank. An id that appears twice is refused."""
    ids = cells.astype(str).str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    ids = ids.mask(blank(cells))
    again = (ids.duplicated() & ids.notna()).to_numpy()
    if again.any():
        repeat = ids.iloc[again.argmax()]
        first = ids.index[ids.eq(repeat).to_numpy(bool).argmax()]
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


def _read_columns(
    sheet: Sheet, columns: Mapping[str, Any], decimal: str | None, extra: str | None = None
) -> tuple[pd.DataFrame, str | None]:
    """The columns that the sheet has, and its decimal mark where that is known."""
    check_decimal(decimal)
    labels = {
        part: column.labels and list(column.positions)
        for name, column in columns.items()
        for part in parts(name, column.shape)
    }
    if extra is not None:
        labels.setdefault(extra, None)
    found = {name: cells for name in labels if (cells := sheet.column(name)) is not None}
    decimal = decimal or decimal_mark(
        [cells for name, cells in found.items() if labels[name] is None],
        presumed="." if sheet.separator == "," and not _has_commas(found, labels) else None,
    )
    hint = ""
    if sheet.encoding and "utf" not in sheet.encoding.lower():
        hint = f" The file was read as {sheet.encoding}; --encoding names another."
    values = {
        name: read_numbers(cells, decimal)
        if labels[name] is None
        else read_labels(cells, list(labels[name]), hint)
        for name, cells in found.items()
    }
    return pd.DataFrame(values, sheet.cells.index).infer_objects(), decimal


def _has_commas(found: Mapping[str, pd.Series], labels: Mapping[str, Any]) -> bool:
    numbers = (cells for name, cells in found.items() if labels[name] is None)
    return any(cells.str.contains(",", regex=False).any() for cells in numbers)


def _require(table: pd.DataFrame, names: Sequence[str]) -> None:
    for name in names:
        if name in table and (empty := table[name].isna()).any():
            raise CellError(empty.idxmax(), name, "no value. Fill it in, or delete the row.")


def _refuse_totals(sheet: Sheet, columns: Mapping[str, Any]) -> None:
    labelled = {sheet.position(name) for name in columns if columns[name].labels is not None}
    for row, cells in sheet.cells.tail(1).iterrows():
        for at, cell in enumerate(cells):
            if at not in labelled and loose(cell).rstrip(":") in _TOTALS:
                raise CellError(row, sheet.header[at], "this is a row of totals. Delete it.")


def _gather(table: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Join ``x[0]``, ``x[1]``, ... into one column of arrays."""
    for name, column in columns.items():
        entries = parts(name, column.shape)
        if column.shape and entries[0] in table:
            arrays = table[entries].to_numpy().reshape(len(table), *column.shape)
            table = table.drop(columns=entries)
            table[name] = pd.Series(list(arrays), table.index, dtype=object)
    return table
