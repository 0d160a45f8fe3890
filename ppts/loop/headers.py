"""Which column of a table is which of the model's: one rule for files and for Python tables."""

import os
import unicodedata
import warnings
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from ppts.model.columns import Column

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def loose(cell: Any) -> str:
    """The text of a cell without letter case, stray spaces or Unicode variants."""
    return " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split())


def key(name: Any) -> str:
    """What the spellings of one name share, as ``units_sold`` and ``Units Sold`` do."""
    return "".join(letter for letter in loose(name) if letter not in " _-\ufeff").removeprefix("'")


def parts(name: str, shape: Sequence[int]) -> list[str]:
    """The headers of a column: its name, or ``x[0]``, ``x[1]``, ... where it holds vectors."""
    if not shape:
        return [name]
    return [f"{name}[{','.join(map(str, at))}]" for at in np.ndindex(*shape)]


def match(header: Iterable[Any], names: Collection[str]) -> dict[str, int]:
    """The position of each name that the header has: spelled exactly, or else by its `key`."""
    spelled: dict[str, list[int]] = {}
    for at, cell in enumerate(header):
        spelled.setdefault(cell if cell in names else str(cell).strip(), []).append(at)
    places = {name: spelled.pop(name) for name in names if name in spelled}
    if spelled and len(places) < len(names):
        wanted: dict[str, list[str]] = {}
        for name in names:
            if name not in places:
                wanted.setdefault(key(name), []).append(name)
        for cell, positions in spelled.items():
            if len(alike := wanted.get(key(cell), [])) > 1:
                raise ValueError(f"The column {cell!r} could be any of {alike}. Spell it exactly.")
            for name in alike:
                places.setdefault(name, []).extend(positions)
    for name, positions in places.items():
        if len(positions) > 1:
            numbers = " and ".join(str(at + 1) for at in sorted(positions))
            raise ValueError(f"Columns {numbers} are each called {name!r}. Rename all but one.")
    return {name: places[name][0] for name in names if name in places}


def lacking(columns: Mapping[str, "Column"], found: Container[str]) -> list[str]:
    """The headers that a table must add to those `found`.

    It needs every action and context, one outcome, and the whole of a vector that it has begun.
    """
    needed, outcomes, told = [], [], False
    for name, column in columns.items():
        entries = parts(name, column.shape)
        absent = [] if name in found else [entry for entry in entries if entry not in found]
        if column.role in ("action", "context") or len(absent) < len(entries):
            needed += absent
            told |= column.role == "outcome"
        elif column.role == "outcome":
            outcomes += absent
    return needed if told else needed + outcomes


def select(table: Any, names: Collection[str]) -> dict[str, Any]:
    """The values of each name that a DataFrame or a mapping of columns has."""
    if not isinstance(table, Mapping | pd.DataFrame):
        raise ValueError(
            f"Give rows as a DataFrame or a mapping of columns, not {type(table).__name__}."
        )
    header = list(table)
    return {name: table[header[at]] for name, at in match(header, names).items()}


def warn_of_absent(column: "Column") -> None:
    """Say what rows hold in place of an exposure or an outcome that their table lacks."""
    effect = "every row takes the agent's default" if column.role == "exposure" else "none tells it"
    warnings.warn(
        f"The rows have no column {column.name!r}, so {effect}. Add or rename the column.",
        skip_file_prefixes=(_PACKAGE,),
        stacklevel=2,
    )
