"""Find the table in a CSV, TSV, Excel or Parquet file."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd

from ppts.live.cells import blank
from ppts.live.limits import MAX_FILE_BYTES, MAX_ROWS, MAX_WORKBOOK_BYTES, check_limit
from ppts.loop.headers import key, loose, match, parts

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq"}
_SEPARATORS = "\t;,|"  # Rarest in a column's name first.
# A short log has too few letters to tell one legacy code page from another.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_HEADER_WITHIN = 50
_SPLIT = "Split the file, or leave out the oldest rows."


@dataclass
class Sheet:
    """A table's header, and its cells by column position and by row as a spreadsheet counts."""

    header: list[str]
    cells: pd.DataFrame
    separator: str | None = None
    encoding: str | None = None

    def position(self, name: str) -> int | None:
        """Where the column of this name is, if anywhere."""
        return match(self.header, [name]).get(name)

    def column(self, name: str) -> pd.Series | None:
        """The cells of the column of this name, if there is one."""
        position = self.position(name)
        return None if position is None else self.cells[position].rename(name)


def read_sheet(path: Path, names: Sequence[str], encoding: str | None = None) -> Sheet:
    """Read the table whose header has all of `names`, without its empty rows."""
    suffix = path.suffix.lower()
    limit = MAX_WORKBOOK_BYTES if suffix in _WORKBOOKS else MAX_FILE_BYTES
    check_limit(path.stat().st_size, limit, "bytes in one file", _SPLIT)
    if suffix in _WORKBOOKS:
        sheet = _read_workbook(path, names)
    elif suffix in _PARQUET:
        sheet = _read_parquet(path, names)
    else:
        sheet = _read_text(path, names, encoding)
    sheet.cells = sheet.cells.drop(_filler_rows(sheet))
    return sheet


def _find_header(rows: Sequence[Sequence[Any]], names: Sequence[str]) -> int:
    filled = [at for at, row in enumerate(rows) if any(loose(cell) for cell in row)]
    if not filled:
        raise ValueError(f"The file is empty. It needs a header with the columns {list(names)}.")
    keys = {at: set(map(key, rows[at])) for at in filled}
    missing = {at: [name for name in names if key(name) not in keys[at]] for at in filled}
    best = min(filled, key=lambda at: len(missing[at]))
    if missing[best]:
        found = [str(cell)[:40] for cell in rows[best][:30]]
        raise ValueError(
            f"No column is called {' or '.join(map(repr, missing[best]))}. The closest header has "
            f"{found}. Add or rename the column, within the first {_HEADER_WITHIN} rows."
        )
    return best


def _read_text(path: Path, names: Sequence[str], encoding: str | None) -> Sheet:
    data = path.read_bytes()
    check_limit(data.count(b"\n") - _HEADER_WITHIN, MAX_ROWS, "rows", _SPLIT)
    if encoding is None:
        found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
        encoding = found["encoding"]
    if encoding is None:
        raise ValueError("This is not a text file. Save it as CSV, or name it .xlsx or .parquet.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding=encoding)
        lines = list(itertools.islice(text, _HEADER_WITHIN))
        separators = [_separator(line) for line in lines]
        rows = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            for line, separator in zip(lines, separators, strict=True)
        ]
        top = _find_header(rows, names)
        text.seek(0)
        cells = pd.read_csv(
            text,
            sep=separators[top],
            header=None,  # The header then sets the width, and a longer row is an error.
            skiprows=top,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{error}. Name the file's encoding with --encoding.") from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(
            f"The rows do not fit the header: {str(error).split('error: ')[-1].strip()}. "
            "Put quotes around a cell that holds the separator, and close every quote."
        ) from None
    cells.index += top + 1
    return Sheet(cells.iloc[0].tolist(), cells.iloc[1:], separators[top], encoding)


def _separator(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(line[:2000], _SEPARATORS).delimiter
    except csv.Error:
        return "\t"  # One column, whose cells may hold decimal commas.


def _read_workbook(path: Path, names: Sequence[str]) -> Sheet:
    from python_calamine import CalamineError

    try:
        pages = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError(f"This is not a readable workbook ({error}). Save it again.") from None
    sheets, errors = {}, []
    for title, cells in pages.items():
        try:
            top = _find_header(cells.head(_HEADER_WITHIN).to_numpy().tolist(), names)
        except ValueError as error:
            errors.append(error)
            continue
        cells.index += 1
        sheets[title] = Sheet([str(cell) for cell in cells.iloc[top]], cells.iloc[top + 1 :])
    if not sheets:
        raise errors[0]
    if len(sheets) > 1:
        raise ValueError(f"The sheets {list(sheets)} each have these columns. Keep only one.")
    return sheets.popitem()[1]


def _read_parquet(path: Path, names: Sequence[str]) -> Sheet:
    import pyarrow.parquet

    check_limit(pyarrow.parquet.read_metadata(path).num_rows, MAX_ROWS, "rows", _SPLIT)
    table = pd.read_parquet(path)
    if any(table.index.names):
        table = table.reset_index()
    columns = dict(part for _, cells in table.items() for part in spread(cells))
    _find_header([list(columns)], names)
    cells = pd.DataFrame(dict(enumerate(columns.values())))
    return Sheet(list(columns), cells.set_axis(pd.RangeIndex(1, len(cells) + 1)))


def spread(cells: pd.Series) -> Iterator[tuple[str, pd.Series]]:
    """A column as one column for each entry, where its cells are arrays of one shape."""
    name = str(cells.name)
    shapes = {getattr(cell, "shape", ()) for cell in cells} if cells.dtype == object else set()
    shape = shapes.pop() if len(shapes) == 1 else ()
    if not shape:
        yield name, cells
        return
    entries = np.stack(cells.tolist()).reshape(len(cells), -1)
    for part, values in zip(parts(name, shape), entries.T, strict=True):
        yield part, pd.Series(values, cells.index)


def _filler_rows(sheet: Sheet) -> pd.Index:
    """Empty rows, and copies of the header that came with an appended batch."""
    empty = repeated = sheet.cells.index
    for position, name in enumerate(sheet.header):
        if empty.empty and repeated.empty:
            break
        cells = sheet.cells[position]
        empty = empty[blank(cells.loc[empty])]
        text = cells.loc[repeated].astype(str).str.strip(" \ufeff").str.lower()
        repeated = repeated[text.eq(name.strip().lower()).to_numpy(bool)]
    return empty.union(repeated)
