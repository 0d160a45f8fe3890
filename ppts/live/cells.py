"""Turn the cells of a table into numbers and labels, and labels into cells."""

import calendar
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ppts.loop.headers import loose

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(?=[.,]?\d)(\d*|[1-9]\d{{0,2}}([{group} '\u2019]\d{{3}})+)"
        rf"(\{decimal}\d*)?(e[+-]?\d+)?"
    )
    for decimal, group in ((".", ","), (",", "."))
}
_MONTHS = "|".join(filter(None, [*calendar.month_abbr, *calendar.month_name, "sept"]))
_CONVERTED = re.compile(rf"true|false|({_MONTHS})[-\s./]*\d[-\d\s.,/]*", re.IGNORECASE)


class CellError(ValueError):
    """A cell of a table that cannot be used, with its `row` and `column`."""

    def __init__(self, row: Any, column: str, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = row, column, problem

    def __str__(self) -> str:
        return f"Row {self.row}, column {self.column!r}: {self.problem}"


def blank(cells: pd.Series) -> np.ndarray:
    """Which cells hold nothing but spaces."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.isna().to_numpy()
    return (cells.isna() | cells.astype(str).str.strip().eq("")).to_numpy(bool)


def check_decimal(decimal: str | None) -> None:
    """Refuse a decimal mark that no table uses."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"The decimal mark is {decimal!r}. Give '.' or ','.")


def decimal_mark(columns: Iterable[pd.Series], presumed: str | None) -> str | None:
    """The decimal mark that these columns prove, else `presumed`; None if they prove both."""
    marks = set()
    for cells in columns:
        if pd.api.types.is_numeric_dtype(cells):
            continue
        text = _texts(cells).str.strip()
        text = text[~text.str.fullmatch(_EITHER_WAY.pattern)]
        marks |= {mark for mark in ".," if text.str.fullmatch(rf"[^{mark}]*\{mark}[^.,]+").any()}
    return presumed if not marks else marks.pop() if len(marks) == 1 else None


def read_numbers(cells: pd.Series, decimal: str | None) -> np.ndarray:
    """The cells as floats, NaN where empty. `decimal` settles cells such as ``1.200``."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(float, na_value=np.nan)
    if decimal == "." and cells.dtype != object:
        with suppress(ValueError):  # A clean column needs no Python loop.
            numbers = cells.replace("", None).astype(float).to_numpy()
            if not np.isinf(numbers).any():
                return numbers
    return _read_each(cells, lambda cell: _number(cell, decimal)).astype(float)


def read_labels(cells: pd.Series, labels: Sequence[Any], hint: str = "") -> np.ndarray:
    """The label that each cell spells: exactly, or else up to case and spaces."""
    exact = {str(label): label for label in labels} | {str(as_cell(x)): x for x in labels}
    near: dict[Any, dict[Any, None]] = {}
    for spelling, label in exact.items():
        near.setdefault(loose(spelling), {})[label] = None
    numeric = {label: label for label in labels if not isinstance(label, str)}

    def read(cell: Any) -> Any:
        whole = isinstance(cell, float) and cell.is_integer()
        text = str(int(cell) if whole else cell)
        if text in exact:
            return exact[text]
        found = list(near.get(loose(text), ()))
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(f"{cell!r} could be any of {found}. Spell it exactly.")
        if not loose(text):
            raise ValueError("the cell is empty. Fill it in, or delete the row.")
        if numeric and _NUMBER["."].fullmatch(text) and _number(text, ".") in numeric:
            return numeric[_number(text, ".")]
        known = ", ".join(map(repr, labels[:20])) + (", ..." if len(labels) > 20 else "")
        raise ValueError(f"{cell!r} is not a known label. The labels are {known}.{hint}")

    return _read_each(cells, read)


def as_cell(label: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run, or turn into a number or date."""
    if not isinstance(label, str) or (label[:1].isalpha() and not _CONVERTED.fullmatch(label)):
        return label
    return "'" + label


def as_copied_cell(cell: Any) -> Any:
    """Keep a cell copied from another table as it is, unless a spreadsheet would run it."""
    if isinstance(cell, str) and loose(cell).startswith(("=", "+", "-", "@")):
        return cell if any(form.fullmatch(cell) for form in _NUMBER.values()) else "'" + cell
    return cell


def _texts(cells: pd.Series) -> pd.Series:
    # A workbook mixes true numbers with text, and only the text has a decimal mark.
    if cells.dtype == object:
        cells = cells[[isinstance(cell, str) for cell in cells]]
    return cells.dropna().astype(str)


def _read_each(cells: pd.Series, read: Callable[[Any], Any]) -> np.ndarray:
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    values = np.empty(len(distinct), dtype=object)
    for code, cell in enumerate(distinct.tolist()):
        try:
            values[code] = read("" if pd.isna(cell) else cell)
        except ValueError as error:
            row = cells.index[np.argmax(codes == code)]
            raise CellError(row, str(cells.name), str(error)) from None
    return values[codes]


def _number(cell: Any, decimal: str | None) -> float:
    if isinstance(cell, int | float):
        return float(cell)
    text = loose(cell).replace("\u2212", "-")
    if text in _MISSING:
        return np.nan
    if text in _TRUTH:
        return _TRUTH[text]
    if decimal is None and _EITHER_WAY.fullmatch(text):
        raise ValueError(
            f"{cell!r} could have a decimal mark or a thousands separator. "
            "Name the decimal mark: --decimal . or --decimal , (decimal= in Python)."
        )
    for mark in ",." if decimal == "," else ".,":
        if _NUMBER[mark].fullmatch(text):
            return float(re.sub(rf"[^-+\de{mark}]", "", text).replace(",", "."))
    raise ValueError(f"{cell!r} is not a number. Leave only the number in the cell.")
