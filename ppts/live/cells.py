"""Turn the cells of a table into numbers and labels, and labels into cells."""

import calendar
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ppts.loop.headers import loose

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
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


def marks_shown(cells: pd.Series) -> set[str]:
    """The decimal marks that a column of numbers proves, which ``1.200`` does not."""
    text = texts(cells).str.strip()
    text = text[~text.str.fullmatch(EITHER_WAY.pattern)]
    return {mark for mark in ".," if text.str.fullmatch(rf"[^{mark}]*\{mark}[^.,]+").any()}


def is_number(text: str) -> bool:
    """Whether a column of numbers could hold this cell."""
    return bool(_readings(text))


def read_numbers(cells: pd.Series, decimal: str | None) -> np.ndarray:
    """The cells as floats, NaN where empty. `decimal` settles cells such as ``1.200``."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(float, na_value=np.nan)
    if isinstance(cells.dtype, pd.StringDtype) and (text := _pointed(cells, decimal)) is not None:
        with suppress(ValueError):  # A clean column needs no Python loop.
            numbers = text.str.strip().replace("", None).astype("float64[pyarrow]")
            numbers = numbers.to_numpy(float, na_value=np.nan)
            if not np.isinf(numbers).any():
                return numbers
    return _read_each(cells, lambda cell: _number(cell, decimal)).astype(float)


def read_labels(cells: pd.Series, labels: Sequence[Any], hint: str = "") -> np.ndarray:
    """The label that each cell spells: exactly, or else up to case and spaces."""
    exact = spellings(labels)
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
        if not found and numeric and loose(text) not in _TRUTH:
            found = [numeric[number] for number in _readings(cell) if number in numeric]
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(f"{cell!r} could be any of {found}. Spell it exactly.")
        if not loose(text):
            raise ValueError("the cell is empty. Fill it in, or delete the row.")
        known = ", ".join(map(repr, labels[:20])) + (", ..." if len(labels) > 20 else "")
        raise ValueError(f"{cell!r} is not a known label. The labels are {known}.{hint}")

    return _read_each(cells, read)


def spellings(labels: Sequence[Any]) -> dict[str, Any]:
    """The label for each way that one is written."""
    return {str(label): label for label in labels} | {str(as_cell(x)): x for x in labels}


def read_ids(cells: pd.Series) -> pd.Series:
    """Ids as text, missing where blank. One that was rounded as a number is refused."""
    if cells.dtype.kind in "iu":
        return cells.astype("string[pyarrow]").astype(str).mask(cells.isna())
    ids = cells.astype(str).str.strip().str.removeprefix("'").mask(blank(cells))
    # Spreadsheets keep 15 digits of a number, and save those of 12 or more as 1.23457E+11.
    found = ids.str.fullmatch(r"-?\d+\.0|-?\d([.,]\d+)?[eE]\+\d+", na=False).to_numpy(bool)
    if not found.any():
        return ids
    numbers = ids[found]
    sizes = numbers.str.replace(",", ".").astype(float)
    exact = 2**24 if str(cells.dtype).lower() == "float32" else 1e15
    shortened = numbers.str.contains("+", regex=False) & (sizes.abs() >= 1e11)
    rounded = (shortened | (sizes.abs() >= exact)).to_numpy(bool)
    if rounded.any():
        raise CellError(
            numbers.index[rounded.argmax()],
            str(cells.name),
            f"the id {numbers.iloc[rounded.argmax()]} was stored as a rounded number, and may have "
            "lost digits. Store the ids as text, and copy them again from their source.",
        )
    ids[found] = [f"{size:.0f}" if size.is_integer() else str(size) for size in sizes]
    return ids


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


def texts(cells: pd.Series) -> pd.Series:
    """The cells that are text. Typed numbers, which may be among them, have no decimal mark."""
    if cells.dtype == object or isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells[np.array([isinstance(cell, str) for cell in cells], bool)]
    elif not isinstance(cells.dtype, pd.StringDtype):
        cells = cells.iloc[:0]
    return cells.dropna().astype(str)


def _pointed(text: pd.Series, decimal: str | None) -> pd.Series | None:
    """The text with points for decimal commas; None if a mark may stand for thousands."""
    if decimal == ".":
        return text
    doubtful = EITHER_WAY.pattern.replace(",]", "]") if decimal else EITHER_WAY.pattern
    return None if text.str.strip().str.fullmatch(doubtful).any() else text.str.replace(",", ".")


def _readings(cell: Any) -> set[float]:
    """The numbers that a cell may mean, under either decimal mark."""
    try:
        return {_number(cell, mark) for mark in ".,"}
    except ValueError:
        return set()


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
    if isinstance(cell, int | float | Decimal):
        return float(cell)
    text = loose(cell).replace("\u2212", "-")
    if text in _MISSING:
        return np.nan
    if text in _TRUTH:
        return _TRUTH[text]
    if decimal is None and EITHER_WAY.fullmatch(text):
        raise ValueError(
            f"{cell!r} could have a decimal mark or a thousands separator. "
            "Name the decimal mark: --decimal . or --decimal , (decimal= in Python)."
        )
    for mark in ",." if decimal == "," else ".,":
        if _NUMBER[mark].fullmatch(text):
            return float(re.sub(rf"[^-+\de{mark}]", "", text).replace(",", "."))
    if text.startswith(("#", "err:")):
        raise ValueError(f"{cell!r} is not a number, but a spreadsheet's error. Mend the formula.")
    raise ValueError(f"{cell!r} is not a number. Leave only the number in the cell.")
