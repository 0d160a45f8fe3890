"""What ``ppts suggest`` and ``ppts status`` do."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ppts.agent import Agent
from ppts.live.cells import CellError, check_decimal
from ppts.live.limits import MAX_ARMS, MAX_BATCH, check_limit
from ppts.live.logs import (
    ID,
    PROPENSITY,
    Log,
    distinct_ids,
    naming,
    read_contexts,
    read_log,
    rows_named,
    write_csv,
)
from ppts.live.report import report
from ppts.live.study import Study
from ppts.loop.headers import parts


@dataclass
class Trial:
    """An agent with what it has read, and a way to speak to the user beside the result."""

    agent: Agent
    say: Callable[[str], None]
    decimal: str | None = None
    encoding: str | None = None
    log: Log | None = field(default=None, init=False)

    @classmethod
    def of(cls, agents: Mapping[str, Any], *settings: Any) -> Self:
        """Start from what a model file sets as `agent`, which must hold one `Agent`."""
        found = [agent for agent in agents.values() if isinstance(agent, Agent)]
        if len(found) != 1:
            raise ValueError(f"`agent` holds {len(found)} agents. Set it to one ppts.Agent.")
        return cls(found[0], *settings)

    def __post_init__(self) -> None:
        check_decimal(self.decimal)

    def read_history(self, path: Path) -> None:
        """Learn from the finished rows of a log."""
        self.log = log = read_log(path, self.agent, decimal=self.decimal, encoding=self.encoding)
        with naming(path), rows_named(log.finished):
            self.agent.observe(log.finished)
        self.say(
            f"{path}: {len(log.finished):,} rows with an outcome, {len(log.pending):,} pending."
        )

    def read_study(self, path: Path) -> None:
        """Learn from a stored study."""
        if not path.stat().st_size:
            raise ValueError(f"{path} is empty. Give a file that ppts.Study made.")
        with Study(self.agent, path) as study:
            self.agent = study.agent
            self.say(repr(study))

    def suggest(
        self, count: int | None, contexts: Path | None, seed: int | None, separator: str
    ) -> str:
        """The next batch as CSV, in the columns of the log."""
        if count is not None and contexts is not None:
            raise ValueError("Give -n or --contexts, not both: each context gets one decision.")
        if len(separator) != 1:
            raise ValueError(f"--separator is {separator!r}. Give one character, such as ';'.")
        table = self._contexts(contexts)
        count = len(table) if contexts else count or 1
        check_limit(count, MAX_BATCH, "decisions in a batch", "Ask for several batches.")
        table = table if contexts else pd.DataFrame(index=range(count))
        size = self.agent.actions.size
        check_limit(size or 0, MAX_ARMS, "arms", "Use fewer, or an Interval.")

        logged = pd.concat([self.log.finished, self.log.pending]) if self.log else pd.DataFrame()
        if seed is None:
            seed = int(self.agent.clone().learner.rng.integers(2**63))
        # The same log gives the same batch, and a longer one gives fresh random numbers.
        agent = self.agent.clone(seed=[seed, len(logged)])
        with naming(contexts or "The batch"), rows_named(table):
            decisions = agent.ask_batch(table, propensity=size is not None)

        columns = agent.model.columns
        copied = [name for name in table if name not in columns]
        for name in self._names("action"):
            table[name] = pd.Series([made.action[name] for made in decisions], table.index)
        if size is not None and PROPENSITY not in columns:
            table[PROPENSITY] = [float(f"{made.propensity:.6g}") for made in decisions]
        if ID in copied:  # The contexts bring their own ids, which the log must be able to take.
            earlier = logged[ID].dropna().tolist() if ID in logged else []
            with naming(contexts or ""):
                _refuse_logged(distinct_ids(table[ID]), earlier)
        elif ID not in columns:
            table.insert(0, ID, _next_id(logged) + np.arange(count))
        return self._as_csv(table, copied, separator)

    def status(self, contexts: Path | None) -> str:
        """The agent's beliefs and diagnostics."""
        names = self._names("context")
        if not names:
            return report(self.agent, [{}])
        if contexts is None:
            self.say(f"Add --contexts TABLE, with {names}, to see how each action stands.")
            return report(self.agent, [])
        return report(self.agent, self._contexts(contexts)[names].to_dict("records"))

    def _names(self, role: str) -> list[str]:
        return list(self.agent.model.rows.names[role])  # type: ignore[index]

    def _contexts(self, path: Path | None) -> pd.DataFrame:
        if path is not None:
            return read_contexts(path, self.agent, decimal=self.decimal, encoding=self.encoding)
        if names := self._names("context"):
            raise ValueError(f"The agent decides from {names}. Give them with --contexts TABLE.")
        return pd.DataFrame()

    def _as_csv(self, table: pd.DataFrame, copied: list[str], separator: str) -> str:
        file, decimal = io.StringIO(), self.decimal
        if self.log:
            if self.log.separator == separator:
                decimal = self.log.decimal
            elif self.log.separator:
                self.say(f"To append to this log as text, add --separator {self.log.separator!r}.")
            if added := [name for name in copied if name not in self.log.header]:
                self.say(f"Before appending, add the columns {added} at the end of the log.")
        write_csv(
            table,
            file,
            copied=copied,
            header=self._header(table, copied),
            separator=separator,
            decimal=decimal or ".",
        )
        return file.getvalue()

    def _header(self, table: pd.DataFrame, copied: list[str]) -> list[str]:
        """The log's own columns, so that the batch can go under it; else a new log's."""
        columns = self.agent.model.columns
        if self.log is None:
            roles = ("context", "action", "exposure", "outcome")
            own = [p for r in roles for n in self._names(r) for p in parts(n, columns[n].shape)]
            beside = [name for name in table if name not in columns]
            first = [name for name in beside if name != PROPENSITY]
            return [*first, *own, *beside[len(first) :]]
        header = list(self.log.header)
        while not header[-1]:
            header.pop()
        return header + [name for name in copied if name not in header]


def _refuse_logged(ids: pd.Series, earlier: list[str]) -> None:
    if (again := ids.isin(earlier)).any():
        raise CellError(
            again.idxmax(),
            ID,
            "the log already has this id. Rename the column if it does not identify decisions.",
        )


def _next_id(logged: pd.DataFrame) -> int:
    ids = logged[ID].dropna().astype(str) if ID in logged else pd.Series(dtype=str)
    numbers = ids[ids.str.fullmatch(r"[0-9]{1,18}")].astype("int64")
    return max(len(logged), int(numbers.max()) + 1 if len(numbers) else 0)
