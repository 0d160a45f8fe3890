"""Find the table in a CSV, TSV, Excel or Parquet file."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import chardet
import numpy as np
import pandas as pd

from ppts.live.cells import blank
from ppts.live.limits import MAX_FILE_BYTES, MAX_ROWS, MAX_WORKBOOK_BYTES, check_limit
from ppts.loop.headers import key, parts

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq"}
_SEPARATORS = "\t;,|"  # A lone column takes the first, since its cells may hold decimal commas.
# A short log has too few letters to tell one legacy code page from another.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252"]
_HEADER_WITHIN = 50
_SPLIT = "Split the file, or leave out the oldest rows."


@dataclass
class Sheet:
    """A table's header, and its cells by column position and by row as a spreadsheet counts.

    `top` is the header's row. Only a text file has a `separator` and an `encoding`.
    """

    header: list[str]
    cells: pd.DataFrame
    top: int = 0
    separator: str | None = None
    encoding: str | None = None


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


def _find_headers(tables: Mapping[str, Sequence[Any]], names: Sequence[str]) -> dict[str, int]:
    """The first row with all of `names`, in each of the tables that has one."""
    wanted = {key(name): name for name in names}
    missing = {
        (title, at): [name for spelled, name in wanted.items() if spelled not in keys]
        for title, rows in tables.items()
        for at, row in enumerate(rows[:_HEADER_WITHIN])
        if any(keys := set(map(key, row)))
    }
    if not missing:
        raise ValueError(f"The file is empty. It needs a header with the columns {list(names)}.")
    ranked = sorted(missing, key=lambda at: (len(missing[at]), at[1], -len(tables[at[0]][at[1]])))
    if absent := missing[ranked[0]]:
        found = [str(cell)[:40] for cell in tables[ranked[0][0]][ranked[0][1]][:30]]
        raise ValueError(
            f"No column is called {' or '.join(map(repr, absent))}. The closest header has {found}."
            f" Add or rename the column, within the first {_HEADER_WITHIN} rows"
            + (", and close every quote." if "\n" in "".join(found) else ".")
        )
    headers: dict[str, int] = {}
    for title, at in ranked:
        if not missing[title, at]:
            headers.setdefault(title, at)
    return headers


def _read_text(path: Path, names: Sequence[str], encoding: str | None) -> Sheet:
    data = path.read_bytes()
    check_limit(data.count(b"\n") - _HEADER_WITHIN, MAX_ROWS, "rows", _SPLIT)
    encoding = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    if encoding is None:
        raise ValueError("This is not a text file. Save it as CSV, or name it .xlsx or .parquet.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding, newline="")
        separator, top = _seek_header(text, names)
        cells = pd.read_csv(
            text,
            sep=separator,
            header=None,  # The header then sets the width, and a longer row is an error.
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{error}. Name the file's encoding with --encoding.") from None
    except pd.errors.ParserError as error:
        raise ValueError(_misfit(str(error), top)) from None
    cells.index += top + 1
    return Sheet(cells.iloc[0].tolist(), cells.iloc[1:], top + 1, separator, encoding)


def _seek_header(text: TextIO, names: Sequence[str]) -> tuple[str, int]:
    """Move to the row that holds `names`, and return what separates them and the rows above."""

    def first_rows(separator: str, count: int) -> Iterator[list[str]]:
        text.seek(0)
        with suppress(csv.Error):  # Under another separator, a quote may never close.
            yield from islice(csv.reader(text, delimiter=separator, skipinitialspace=True), count)

    heads = {separator: list(first_rows(separator, _HEADER_WITHIN)) for separator in _SEPARATORS}
    separator, top = next(iter(_find_headers(heads, names).items()))
    list(first_rows(separator, top))  # Passes over the titles.
    return separator, top


def _misfit(error: str, top: int) -> str:
    """The parser's complaint, with the row as a spreadsheet numbers it."""
    if found := re.search(r"string starting at row (\d+)", error):
        return f"Row {top + int(found[1]) + 1}: a quote opens and never closes. Delete it."
    error = re.sub(r"(?<=line )\d+", lambda line: str(top + int(line[0])), error)
    return (
        f"The rows do not fit the header: {error.split('error: ')[-1].strip()}. "
        "Put quotes around a cell that holds the separator, and close every quote."
    )


def _read_workbook(path: Path, names: Sequence[str]) -> Sheet:
    import python_calamine as calamine

    try:
        with calamine.load_workbook(path) as book:
            pages = {
                page.name: book.get_sheet_by_name(page.name, load_merged_cells=False).to_python(
                    skip_empty_area=False, preserve_errors=True
                )
                for page in book.sheets_metadata
                if page.typ == calamine.SheetTypeEnum.WorkSheet
            }
    except calamine.CalamineError as error:
        raise ValueError(f"This is not a readable workbook ({error}). Save it again.") from None

    def shown(cell: Any) -> Any:
        if isinstance(cell, float):  # A spreadsheet keeps 15 digits.
            return int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
        return cell.value if isinstance(cell, calamine.CellError) else cell

    headers = _find_headers(pages, names)
    if len(headers) > 1:
        raise ValueError(f"The sheets {list(headers)} each have these columns. Keep only one.")
    [(title, top)] = headers.items()
    cells = pd.DataFrame([list(map(shown, row)) for row in pages[title]], dtype=object)
    cells.index += 1
    return Sheet([str(cell) for cell in cells.iloc[top]], cells.iloc[top + 1 :], top + 1)


def _read_parquet(path: Path, names: Sequence[str]) -> Sheet:
    import pyarrow.parquet

    check_limit(pyarrow.parquet.read_metadata(path).num_rows, MAX_ROWS, "rows", _SPLIT)
    # By default, one gap turns a column of integers to floats, which rounds large ids.
    table = pd.read_parquet(path, dtype_backend="numpy_nullable")
    if any(table.index.names):
        table = table.reset_index()
    columns = dict(part for _, cells in table.items() for part in spread(cells))
    _find_headers({"": [list(columns)]}, names)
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
        cells = sheet.cells[position]
        empty = empty[blank(cells.loc[empty])]
        if pd.api.types.is_numeric_dtype(cells):
            repeated = repeated[:0]
        text = cells.loc[repeated].astype(str)
        if key(name)[:1].isalpha():  # Numbers are passed over without a Python loop.
            text = text[~text.str.match(r"-?\d")]
        repeated = text.index[text.isin([cell for cell in text.unique() if key(cell) == key(name)])]
    return empty.union(repeated)
