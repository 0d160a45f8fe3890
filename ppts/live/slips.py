"""Refuse slips of the hand that leave a table readable, and wrong."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ppts.live.cells import CellError, is_number, spellings, texts
from ppts.live.sheets import Sheet
from ppts.loop.headers import loose

type Labels = Mapping[int, Sequence[Any] | None]  # By position; None for a column of numbers.

_TOTALS = {"total", "totals", "grand total", "sum"}
_BREAK = r"[\r\n]+"


def refuse_totals(sheet: Sheet, labels: Labels) -> None:
    """Refuse a last row that sums the others."""
    for row, cells in sheet.cells.tail(1).iterrows():
        for at, cell in enumerate(cells):
            if not labels.get(at) and loose(cell).rstrip(":") in _TOTALS:
                raise CellError(row, sheet.header[at], "this is a row of totals. Delete it.")


def refuse_swallowed_rows(sheet: Sheet, labels: Labels, filled: Sequence[int]) -> None:
    """Refuse a quoted cell whose lines are rows: two stray quotes make valid CSV of them.

    `filled` are the positions at which every row has a value.
    """
    if (separator := sheet.separator) is None or len(sheet.header) == 1:
        return
    known = {at: set(map(loose, spellings(given))) for at, given in labels.items() if given}

    def is_row(line: str) -> bool:
        cells = dict(enumerate(map(loose, line.split("\0"))))
        fit = {
            at: cell in known[at] if at in known else is_number(cell)
            for at, cell in cells.items()
            if at in labels
        }
        whole = len(cells) >= len(sheet.header) or (bool(fit) and all(fit.values()))
        return whole and all(cells.get(at) and fit[at] for at in filled)

    broken = pd.Series(False, sheet.cells.index)
    for _, cells in sheet.cells.items():
        broken |= cells.str.contains("\n", regex=False) | cells.str.contains("\r", regex=False)
    rows: list[Any] = [(sheet.top, *sheet.header), *sheet.cells[broken].itertuples()]
    for row, *cells in rows:
        long = [
            at for at, cell in enumerate(cells) if separator in cell and re.search(_BREAK, cell)
        ]
        long = [at for at in long if loose(cells[at]) not in known.get(at, ())]
        for at in long:
            cells[at] = cells[at].replace(separator, "\0")
        lines = re.split(_BREAK, "\0".join(cells)) if long else []
        if sum(map(is_row, lines)) > (row != sheet.top or not labels):
            raise CellError(
                row,
                re.split(_BREAK, sheet.header[long[0]])[0],
                "a quote opens here, and takes in the rows below it, as far as "
                f"{lines[-1].replace(chr(0), separator)[:80]!r}. Delete the stray quote, "
                "or put a note on one line.",
            )


def refuse_impossible_chances(chances: pd.Series, cells: pd.Series) -> None:
    """Refuse a propensity that is none, as when ``1,250`` spills out of the cell before it."""
    wrong = (chances < 0) | (chances > 1)
    # A small chance may be rounded to 0, but never to 000.
    ends = texts(cells[chances.isin([0, 1])]).str.fullmatch(r"0\d+\s*")
    wrong[ends.index[ends]] = True
    if wrong.any():
        raise CellError(
            wrong.idxmax(),
            str(chances.name),
            f"{cells[wrong].iloc[0]} is not a chance from 0 to 1. If it is the end "
            "of a number in the cell before, put quotes around that number. Rename a column "
            "that holds something else.",
        )
