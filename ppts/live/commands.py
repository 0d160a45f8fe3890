"""What ``ppts suggest`` and ``ppts status`` do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ppts.agent import Agent
from ppts.live.appending import Appender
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
)
from ppts.live.report import report
from ppts.live.study import Study
from ppts.live.writing import as_cells, as_text
from ppts.loop.headers import match, parts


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
        # A command only reads, so a log must not be stored in a study.
        return cls(found[0].agent if isinstance(found[0], Study) else found[0], *settings)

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
        self, count: int | None, contexts: Path | None, seed: int | None, separator: str | None
    ) -> str:
        """The next batch as CSV with a header, in the columns of the log."""
        separator = "," if separator is None else separator
        if len(separator) != 1:
            raise ValueError(f"--separator is {separator!r}. Give one character, such as ';'.")
        table, copied = self._batch(count, contexts, seed)
        decimal = self.decimal
        if log := self.log:
            if log.separator == separator:
                decimal = log.decimal
            elif log.separator:
                self.say(f"For the log's form, add --append, or --separator {log.separator!r}.")
            if added := [name for name in copied if name not in log.header]:
                self.say(f"Before appending, add the columns {added} at the end of the log.")
        cells = as_cells(table, copied, self._header(table, copied), separator, decimal or ".")
        return as_text(cells, separator)

    def continuation(
        self,
        appender: Appender,
        count: int | None,
        contexts: Path | None,
        seed: int | None,
        separator: str | None,
    ) -> tuple[bytes, int]:
        """The next batch as the bytes that continue the log, and its number of rows."""
        log, name = self.log, appender.path.name
        if log is None or log.separator is None:
            raise ValueError(
                f"Rows can be added only to a text log, and {name} is none. Print the batch and "
                "paste it in, or save the log as CSV."
            )
        if separator not in (None, log.separator):
            raise ValueError(f"{name} is separated by {log.separator!r}. Leave out --separator.")
        table, copied = self._batch(count, contexts, seed)
        if added := [column for column in copied if column not in log.header]:
            raise ValueError(
                f"{name} lacks the columns {added} of {contexts}. Add them at the end of its "
                "header, or take them out of the contexts."
            )
        # Spreadsheets save with semicolons where the decimal mark is a comma.
        decimal = log.decimal or ("," if log.separator == ";" else ".")
        if log.decimal is None and decimal == ",":
            self.say(f"{name} shows no decimal mark, so ',' is used. --decimal . gives points.")
        cells = as_cells(table, copied, log.header, log.separator, decimal)
        with naming(contexts or "The batch"):
            return appender.encode(cells, log), len(cells)

    def status(self, contexts: Path | None) -> str:
        """The agent's beliefs and diagnostics."""
        names = self._names("context")
        if not names:
            return report(self.agent, [{}], self.log)
        if contexts is None:
            self.say(f"Add --contexts TABLE, with {names}, to see how each action stands.")
            return report(self.agent, [], self.log)
        return report(self.agent, self._contexts(contexts)[names].to_dict("records"), self.log)

    def _batch(
        self, count: int | None, contexts: Path | None, seed: int | None
    ) -> tuple[pd.DataFrame, list[str]]:
        """One decision a row, and the names of the columns that were copied from the contexts."""
        if count is not None and contexts is not None:
            raise ValueError("Give -n or --contexts, not both: each context gets one decision.")
        table = self._contexts(contexts)
        count = len(table) if contexts else count or 1
        check_limit(count, MAX_BATCH, "decisions in a batch", "Ask for several batches.")
        table = table if contexts else pd.DataFrame(index=range(1, count + 1))
        size = self.agent.actions.size
        check_limit(size or 0, MAX_ARMS, "arms", "Use fewer, or an Interval.")

        logged = pd.concat([self.log.finished, self.log.pending]) if self.log else pd.DataFrame()
        if seed is None:
            seed = int(self.agent.clone()._learner.rng.integers(2**63))
        # The same log gives the same batch, and a longer one gives fresh random numbers.
        agent = self.agent.clone(seed=[seed, len(logged)])
        with naming(contexts or "The batch"), rows_named(table):
            decisions = agent.ask_batch(table[self._names("context")], propensity=size is not None)

        columns = agent.model.columns
        table = table.rename(columns=self._as_logged([n for n in table if n not in columns]))
        copied = [name for name in table if name not in columns]
        for name in self._names("context"):
            table[name] = _whole(table[name])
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
        return table, copied

    def _names(self, role: str) -> list[str]:
        return list(self.agent.model.rows.names[role])  # type: ignore[index]

    def _contexts(self, path: Path | None) -> pd.DataFrame:
        if path is not None:
            return read_contexts(path, self.agent, decimal=self.decimal, encoding=self.encoding)
        if names := self._names("context"):
            raise ValueError(f"The agent decides from {names}. Give them with --contexts TABLE.")
        return pd.DataFrame()

    def _as_logged(self, copied: list[str]) -> dict[str, str]:
        """The log's spelling of each copied column that it has."""
        own = {p for n, column in self.agent.model.columns.items() for p in parts(n, column.shape)}
        header = [name for name in self.log.header if name not in own] if self.log else []
        return {name: header[at] for name, at in match(header, copied).items()}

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


def _whole(values: pd.Series) -> pd.Series:
    """Whole numbers as integers, so that an age of 31 does not come back as 31.0."""
    if values.dtype == float and ((values % 1 == 0) & (values.abs() < 1e15)).all():
        return values.astype("int64")
    return values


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
