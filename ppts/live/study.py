"""An agent whose record is kept in a file."""

import os
from pathlib import Path
from typing import Any, Self

import numpy as np

from ppts import _checks as check
from ppts.agent import Agent
from ppts.live.limits import MAX_ARMS, MAX_BATCH, check_limit
from ppts.loop import logbook
from ppts.loop.history import History
from ppts.loop.offer import Offer
from ppts.storage.sql import SqlStorage
from ppts.storage.sqlite import SqliteFile


class Study(Agent):
    """An `Agent` that survives a crash, and that processes can share.

    Whatever a call has returned is in the file. The file holds the data and the agent holds the
    prior, so a study can be reopened with a revised prior or with more arms. A decision among
    finitely many actions always has its propensity.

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

    _MAX_BATCH = MAX_BATCH

    def __init__(self, agent: Agent, path: str | os.PathLike[str]) -> None:
        check.require(isinstance(agent, Agent), "agent", agent, "a ppts.Agent")
        check.require(isinstance(path, str | os.PathLike), "path", path, "the path of a file")
        start = agent.clone()
        vars(self).update(vars(start))
        self._file, layout, rows = SqliteFile(path), self.model.rows, start._learner.history.rows
        sources = logbook.sources(start._record)
        ids, propensities = [each[0] for each in sources], [each[1] for each in sources]
        try:
            storage = SqlStorage(self._file, layout, rows, ids, propensities)
            self._attach(storage, 0, History(layout), start._learner.memory)
            self._guard.copied = True  # Each opening draws its own numbers.
            self._record.catch_up()
            first = self._learner.history.rows[: len(rows)]
            if not (_equal(rows, first) or _equal(rows, storage.originals(len(rows)))):
                raise ValueError(
                    f"The agent's {len(rows):,} rows are not the first rows of {self.path}. Open "
                    "it with an agent that holds no rows, and add new ones with study.observe."
                )
        except BaseException:
            self.close()
            raise

    @property
    def agent(self) -> Agent:
        """A `clone`, which has the record so far and stores nothing."""
        return self.clone()

    @property
    def path(self) -> Path:
        """The study's file."""
        return self._file.path

    def close(self) -> None:
        """Let go of the file. A later call opens it again."""
        with self._guard.lock:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        with self._current():
            rows, pending = self._learner.history.size, self._record.storage.waiting()[2]
        return f"Study({self.path.name!r}, {rows:,} rows, {pending:,} decisions pending)"

    def _blank(self) -> Any:
        twin = object.__new__(Agent)
        vars(twin).update({name: value for name, value in vars(self).items() if name != "_file"})
        return twin

    def _logs_propensity(self, offer: Offer, asked: bool) -> bool:
        check_limit(offer.actions.size or 0, MAX_ARMS, "arms", "Offer a shortlist with actions=.")
        return offer.actions.size is not None


def _equal(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return np.array_equal(ours, theirs, equal_nan=True)
