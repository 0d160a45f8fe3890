"""An agent whose decisions and outcomes are kept in a file."""

import itertools
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ppts.actions import ActionSet
from ppts.agent import Agent, Context
from ppts.decision import Decision
from ppts.live.cells import read_numbers
from ppts.live.limits import MAX_ARMS, MAX_BATCH, MAX_ROWS, check_limit
from ppts.live.logs import ID, PROPENSITY, distinct_ids, rows_named
from ppts.live.records import Codec, describe
from ppts.live.store import Record, Store
from ppts.model import RowError


class Study:
    """An agent that survives a crash, and that threads and processes can share.

    Whatever a call has returned is on the disk. The file holds the data and the agent holds the
    prior, so a study can be reopened with a revised prior or with more arms.

    Parameters
    ----------
    agent : Agent
        It is left unchanged, and its open decisions stay its own. Its rows start a new study; to
        reopen one, it must hold no rows or the study's first ones.
    path : path
        An SQLite file on a local disk, made if it does not exist.

    Examples
    --------
    >>> with Study(agent, "study.db") as study:  # doctest: +SKIP
    ...     decision = study.ask()
    ...     study.tell(decision.id, 1)
    """

    def __init__(self, agent: Agent, path: str | os.PathLike[str]) -> None:
        self._agent = agent.clone()
        self._columns, self._intake = agent.model.columns, agent.intake
        self._entropy = int(self._agent.learner.rng.integers(2**63))
        self._drawing_process: int | None = None
        self._revision = 0
        self._codec = Codec(self._columns, {})
        self._store = Store(path)
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def ask(
        self, context: Context = None, *, actions: Any = None, propensity: bool = True
    ) -> Decision:
        """Make and store a decision, as `Agent.ask` does.

        One from a finite set always has its propensity, whatever `propensity` says.
        """
        return self._decide(lambda agent, **how: [agent.ask(context, **how)], actions)[0]

    def ask_batch(
        self, contexts: Any, *, actions: Any = None, propensity: bool = True
    ) -> list[Decision]:
        """Make and store many decisions, as `Agent.ask_batch` does: all of them, or none."""
        count = contexts if isinstance(contexts, Integral) else _length(contexts)
        check_limit(int(count), MAX_BATCH, "decisions in a batch", "Ask for several batches.")
        return self._decide(lambda agent, **how: agent.ask_batch(contexts, **how), actions)

    def ask_top(self, k: int, context: Context = None, *, actions: Any = None) -> list[Decision]:
        """Choose and store the ``k`` best actions under one draw, as `Agent.ask_top` does."""
        return self._decide(lambda agent, **how: agent.ask_top(k, context, **how), actions)

    def tell(self, decision: Decision | int, outcome: Any, *, action: Any = None) -> None:
        """Store an outcome, as `Agent.tell` takes it. Any process may tell any decision, once."""
        with self._store.lock:
            self._catch_up()
            with self._store.writing():
                self._catch_up(writing=True)  # Another process may just have written.
                record = self._find(decision)
                asked, fresh = record.decision, record.row is None
                if fresh:
                    self._check_room(1)
                    row = self._intake.action_row(asked.action, asked.context)
                else:
                    [row] = self._intake.table_rows(self._codec.to_columns([[record.cells]]))
                rows = self._intake.completed(row, outcome, action, fresh)
                self._agent.learner.check(rows, False, record.row)
                [cells] = self._codec.to_cells(rows)
                # The propensity is the chosen action's, and says nothing of another.
                chosen = self._codec.to_file(asked).action
                obeyed = all(np.array_equal(cells[name], value) for name, value in chosen.items())
                still_open = len(cells) < len(self._columns)
                self._store.tell(asked.id, cells, asked.propensity if obeyed else None, still_open)

    def observe(self, rows: pd.DataFrame | Mapping[str, Any]) -> None:
        """Store rows that the study did not choose, as `Agent.observe` takes them.

        Columns called ``id`` and ``propensity`` are kept too. An id that the study already has is
        refused, so a log with ids cannot count twice.
        """
        check_limit(_length(rows), MAX_ROWS, "rows", "Aggregate them.")
        with rows_named(rows):
            checked = self._intake.table_rows(rows)
        ids, chances = (self._beside(rows, name, len(checked)) for name in (ID, PROPENSITY))
        ids, chances = distinct_ids(ids), read_numbers(chances, ".")
        with self._store.lock:
            self._catch_up()
        with self._store.lock, self._store.writing():
            # Once stored, rows that contradict the history could never be read back.
            self._catch_up(writing=True)
            if len(checked):
                with rows_named(rows):
                    self._agent.learner.check(checked, True)
            self._check_room(len(checked))
            if (known := self._store.first_known_id(ids.dropna().tolist())) is not None:
                raise ValueError(
                    f"The study already has the id {known}, so no row was added. Leave out the "
                    "rows that it has, use tell for its own decisions, or drop the id column if "
                    "these are other decisions."
                )
            given = ids.to_numpy(object, na_value=None), chances.tolist()
            self._store.add_rows(zip(self._codec.to_cells(checked), *given, strict=True))

    @property
    def history(self) -> pd.DataFrame:
        """The rows so far, in the order that their first outcome arrived."""
        return self._look(lambda agent: agent.history)

    @property
    def pending(self) -> list[Decision]:
        """The decisions that still lack an outcome, oldest first, without their draws."""
        with self._store.reading():
            return list(map(self._codec.from_file, self._store.pending()))

    @property
    def log(self) -> pd.DataFrame:
        """The history with each row's ``id``, ``propensity``, ``asked_at`` and ``told_at``."""
        history = self.history
        with self._store.reading():
            stored = self._store.provenance(len(history))
        extra = pd.DataFrame(stored, columns=[ID, PROPENSITY, "asked_at", "told_at"], dtype=float)
        extra[ID] = extra[ID].astype("Int64")
        for name in ("asked_at", "told_at"):
            extra[name] = pd.to_datetime(extra[name], unit="s", utc=True)
        return history.join(extra.rename(columns={name: f"{name}_of_decision" for name in history}))

    @property
    def agent(self) -> Agent:
        """A copy of the agent with the rows so far, to diagnose or simulate. It stores nothing."""
        return self._look(Agent.clone)

    @property
    def path(self) -> Path:
        """The study's file."""
        return self._store.path

    def posterior(self, *args: Any, **options: Any) -> xr.DataTree:
        """`Agent.posterior`, given every row stored so far."""
        return self._look(Agent.posterior, *args, **options)

    def predict(self, *args: Any, **options: Any) -> xr.DataArray:
        """`Agent.predict`, given every row stored so far."""
        return self._look(Agent.predict, *args, **options)

    def probability_best(self, context: Context = None, *, actions: Any = None) -> pd.Series:
        """`Agent.probability_best`, given every row stored so far."""
        return self._look(Agent.probability_best, context, actions=actions)

    def expected_loss(self, context: Context = None, *, actions: Any = None) -> pd.Series:
        """`Agent.expected_loss`, given every row stored so far."""
        return self._look(Agent.expected_loss, context, actions=actions)

    def recommend(self, context: Context = None, *, actions: Any = None) -> dict[str, Any]:
        """`Agent.recommend`, given every row stored so far."""
        return self._look(Agent.recommend, context, actions=actions)

    def close(self) -> None:
        """Let go of the file, so that it can be copied or moved. A later call opens it again."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        # A copy, even in this process, must not repeat the original's draws.
        return vars(self) | {"_drawing_process": None}

    def __repr__(self) -> str:
        with self._store.reading():
            rows, pending = self._store.state()[0], self._store.count_pending()
        return f"Study({str(self.path.name)!r}, {rows:,} rows, {pending:,} decisions pending)"

    def _open(self) -> None:
        held, columns = self._agent.learner.history.rows, describe(self._columns)
        with self._store.reading():
            new = self._store.is_new()
        if new:
            with self._store.writing():
                if self._store.is_new():  # Unless another process has just made it.
                    self._store.create({"columns": columns})
                    self._check_room(len(held))
                    self._store.add_rows((row, None, None) for row in self._codec.to_cells(held))
        with self._store.reading():
            stored = self._store.setting("columns")
            self._codec = Codec(self._columns, stored)
            if stored != describe(self._codec.stored):
                raise ValueError(
                    f"{self.path} has the columns {stored}, and this agent has {columns}. "
                    "Keep the study's columns, or start a new study."
                )
            if len(held) and not self._starts_with(held):
                raise ValueError(
                    f"The agent's {len(held):,} rows are not the first rows of {self.path}. Open "
                    "it with an agent that holds no rows, and add new ones with study.observe."
                )
        self._catch_up()

    def _starts_with(self, held: np.ndarray) -> bool:
        if self._store.state()[0] < len(held):
            return False
        stored = self._intake.table_rows(self._codec.to_columns(self._store.rows(0, len(held))))
        self._revision = self._store.state()[1]
        return np.array_equal(stored, held, equal_nan=True)

    def _catch_up(self, writing: bool = False) -> None:
        """Teach the agent what has been stored since it last looked: it learns no other way."""
        learner = self._agent.learner
        known = learner.history.size
        with nullcontext() if writing else self._store.reading():
            count, revision = self._store.state()
            if revision == self._revision and count == known:
                return
            revised = self._store.revised(known, self._revision) if known else []
            new = count > known and self._codec.to_columns(self._store.rows(known, count))
        try:
            for row, cells in revised:
                learner.amend(row, self._intake.table_rows(self._codec.to_columns([[cells]])))
            if new:
                self._agent.observe(new)
        except RowError as error:
            raise ValueError(
                f"{self.path} holds a row that this agent's model cannot take. Open it with a "
                f"model that keeps every arm and value used so far. {error.args[0]}"
            ) from error
        self._revision = revision

    def _look[T](self, look: Callable[..., T], *args: Any, **options: Any) -> T:
        with self._store.lock:
            self._catch_up()
            return look(self._agent, *args, **options)

    def _decide(self, ask: Callable[..., list[Decision]], actions: Any) -> list[Decision]:
        choices = None if actions is None else ActionSet(actions)
        size = (choices or self._agent.actions).size
        check_limit(size or 0, MAX_ARMS, "arms", "Offer a shortlist with actions=.")
        with self._store.lock:
            if self._drawing_process != os.getpid():
                # Each opening and each fork draws its own numbers, though all share one seed.
                with self._store.writing():
                    stream = self._store.claim_stream()
                self._agent = self._agent.clone(seed=[self._entropy, stream])
                self._drawing_process = os.getpid()
            self._catch_up()
            made = ask(self._agent, actions=choices, propensity=size is not None)
            for decision in made:
                self._agent.withdraw(decision)  # The file keeps the open decisions.
            with self._store.writing():
                ids = self._store.add_decisions(list(map(self._codec.to_file, made)))
        return [replace(decision, id=id) for decision, id in zip(made, ids, strict=True)]

    def _find(self, given: Decision | int) -> Record:
        id = given.id if isinstance(given, Decision) else given
        if not isinstance(id, Integral):
            raise ValueError(f"Give tell a Decision or its id, a whole number, not {id!r}.")
        record = self._store.record(int(id)) if 0 <= int(id) < 2**63 else None
        if record is not None:
            record = record._replace(decision=self._codec.from_file(record.decision))
        if record is None or (isinstance(given, Decision) and not _same(given, record.decision)):
            raise ValueError(
                f"Decision {id} is not this study's. Use observe for rows made elsewhere."
            )
        if not record.open:
            raise ValueError(f"Decision {id} was already told; each outcome counts once.")
        return record

    def _check_room(self, count: int) -> None:
        mend = "Aggregate the rows into a new study."
        check_limit(self._store.state()[0] + count, MAX_ROWS, "rows in a study", mend)

    def _beside(self, rows: Any, name: str, count: int) -> pd.Series:
        """A column that the study keeps beside the model's, empty if the rows lack it."""
        values = rows[name] if name in rows and name not in self._columns else np.nan
        index = rows.index if isinstance(rows, pd.DataFrame) else pd.RangeIndex(count)
        return pd.Series(values, index, name=name)


def _length(table: Any) -> int:
    column = next(iter(table.values()), ()) if isinstance(table, Mapping) else table
    return len(column) if hasattr(column, "__len__") else 0


def _same(given: Decision, stored: Decision) -> bool:
    values = given.action | given.context
    pairs = itertools.chain(stored.action.items(), stored.context.items())
    return all(np.array_equal(values.get(name), value) for name, value in pairs)  # type: ignore[arg-type]
