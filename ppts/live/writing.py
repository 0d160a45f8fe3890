"""Write a table as CSV that a spreadsheet, and `read_log`, take for what it was."""

import csv
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from typing import Any, TextIO

import numpy as np
import pandas as pd

from ppts.live.cells import EITHER_WAY, as_cell, as_copied_cell
from ppts.live.sheets import spread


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
    cells = as_cells(table, copied, header, separator, decimal)
    file.write(as_text(cells, separator))


def as_text(cells: pd.DataFrame, separator: str, newline: str = "\n", header: bool = True) -> str:
    """Return cells as CSV."""
    texts = [*cells.columns, *cells.select_dtypes(exclude="number").to_numpy().flat]
    # Before Python 3.13, a break in a cell is quoted only if it is part of the rows' own line end.
    bare = any(
        isinstance(text, str) and {"\r", "\n"}.difference(newline).intersection(text)
        for text in texts
    )
    quoting: Any = csv.QUOTE_ALL if bare else csv.QUOTE_MINIMAL
    return cells.to_csv(
        header=header, index=False, sep=separator, lineterminator=newline, quoting=quoting
    )


def as_cells(
    table: pd.DataFrame,
    copied: Sequence[str],
    header: Sequence[str] | None,
    separator: str,
    decimal: str,
) -> pd.DataFrame:
    """The cells that `write_csv` writes, under their header."""
    plain = (separator, decimal) == (",", ".")
    columns = {}
    for name, cells in table.items():
        spell = partial(_copied, decimal) if name in copied else partial(_own, decimal, plain)
        for part, values in spread(cells):
            if values.dtype.kind in ("iubMmf" if plain else "iubMm"):
                columns[part] = values
            else:  # Series.map would turn integers with gaps into floats.
                columns[part] = pd.Series(list(map(spell, values.array)), values.index, object)
    names = list(columns if header is None else header)
    cells = pd.DataFrame(columns, table.index).reindex(columns=names)
    return cells.set_axis([as_copied_cell(name) for name in names], axis=1)


def _is_fraction(cell: Any) -> bool:
    return isinstance(cell, float | np.floating | Decimal) and cell == cell


def _copied(decimal: str, cell: Any) -> Any:
    return str(cell).replace(".", decimal) if _is_fraction(cell) else as_copied_cell(cell)


def _own(decimal: str, plain: bool, cell: Any) -> Any:
    if not _is_fraction(cell):
        return as_cell(cell)
    text = str(cell).replace(".", decimal)
    # A fourth decimal keeps 1.125 from reading as a thousand and more.
    return text + "0" if not plain and EITHER_WAY.fullmatch(text) else text
