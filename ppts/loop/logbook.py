"""The record as tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppts.loop.foreign import ID, PROPENSITY
from ppts.loop.history import frame
from ppts.loop.record import Record
from ppts.storage.base import Source

_TIME = "datetime64[us, UTC]"


def sources(record: Record) -> list[Source]:
    """Return where each row of the history came from."""
    history = record.learner.history
    gaps = set(history.gaps)
    return [
        each for at, each in enumerate(record.storage.sources(history.places)) if at not in gaps
    ]


def log(record: Record) -> pd.DataFrame:
    """Return the history with each row's id, propensity and times."""
    ids, chances, asked, told = zip(*found, strict=True) if (found := sources(record)) else [()] * 4
    beside = {ID: _ids(ids), PROPENSITY: pd.Series(chances, dtype=float)}
    beside |= {"asked_at": pd.Series(asked, dtype=_TIME), "told_at": _times(told)}
    return _joined(frame(record.learner.model.rows, record.learner.history.rows), beside)


def revisions(record: Record) -> pd.DataFrame:
    """Return the rows as they were before each change, with their ids and the change's time."""
    found = record.storage.revisions()
    ids, times, values = zip(*found, strict=True) if found else [()] * 3
    old = pd.DataFrame(list(values), columns=list(record.learner.model.columns))
    return _joined(old, {ID: _ids(ids), "revised_at": _times(times)})


def _ids(ids: Sequence[Any]) -> pd.Series:
    return pd.Series(ids, dtype=object if any(isinstance(id, str) for id in ids) else "Int64")


def _times(seconds: Sequence[float]) -> pd.Series:
    return pd.Series(np.round(np.array(seconds, float) * 1e6).astype("int64")).astype(_TIME)


def _joined(rows: pd.DataFrame, beside: dict[str, pd.Series]) -> pd.DataFrame:
    for name, values in beside.items():
        while name in rows:
            name += "_of_decision"
        rows[name] = values
    return rows
