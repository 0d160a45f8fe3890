"""Where a round's context comes from, when the environment offers none."""

from typing import Any

import numpy as np
import pandas as pd

from ppts import _checks as check
from ppts.experiments.protocols import is_agent
from ppts.experiments.run import Draw


class Resample:
    """Draw the rows of a table, with replacement."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.columns = {name: table[name].to_numpy() for name in table}
        self.rows = len(table)

    def __call__(self, rng: np.random.Generator, round: int) -> dict[str, Any]:
        if not self.rows:
            raise ValueError(
                f"there are no rows to draw the context {list(self.columns)} from. Give simulate "
                "contexts=, as a DataFrame with rows or a function of (rng, round)"
            )
        row = rng.integers(self.rows)
        return {name: values[row] for name, values in self.columns.items()}


def given_contexts(contexts: pd.DataFrame | Draw | None) -> Draw | None:
    if isinstance(contexts, pd.DataFrame):
        return Resample(contexts)
    expected = "a DataFrame or a function of (rng, round)"
    check.require(contexts is None or callable(contexts), "contexts", contexts, expected)
    return contexts


def past_contexts(*policies: Any) -> Draw | None:
    """Resample the history of the first agent that has context columns."""
    for policy in policies:
        if is_agent(policy) and (names := list(policy.model.rows.names["context"])):
            return Resample(policy.history[names])
    return None
