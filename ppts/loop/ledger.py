"""The decisions that still wait for outcomes."""

import copy
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any, Self

import numpy as np

from ppts.decision import Decision
from ppts.kernels.machine import Array
from ppts.loop.intake import Intake
from ppts.loop.learner import Learner


class Ledger:
    """Each open decision with its flat row and, after a first outcome, its place in the history."""

    def __init__(self, intake: Intake) -> None:
        self._intake, self._draw = intake, intake.model.draw
        self._outcomes = [column.offset for column in intake.model.rows.names["outcome"].values()]
        self._open: dict[Any, tuple[Decision, Array, int | None]] = {}
        self.next_id = 0

    @property
    def pending(self) -> list[Decision]:
        """The open decisions, oldest first."""
        return [decision for decision, _, _ in self._open.values()]

    def copy(self) -> Self:
        """Return a ledger that goes on apart from this one."""
        twin = copy.copy(self)
        twin._open = dict(self._open)
        return twin

    def open(
        self,
        action: dict[str, Any],
        index: int | None,
        row: Array,
        point: Array,
        context: dict[str, Any],
    ) -> Decision:
        """Record a new decision."""
        decision = Decision(self.next_id, action, index, context, self._draw(point))
        self._open[self.next_id] = decision, row, None
        self.next_id += 1
        return decision

    def open_each(
        self, choices: Iterable[Sequence[Any]], contexts: list[dict[str, Any]]
    ) -> list[Decision]:
        """Record many decisions, given a sequence for each field of a `Choice`."""
        actions, indices, rows, points, propensities = choices
        ids = range(self.next_id, self.next_id + len(contexts))
        draws = ({} for _ in ids) if points[0] is None else map(self._draw, points)
        decisions = list(map(Decision, ids, actions, indices, contexts, draws, propensities))
        self._open.update(zip(ids, zip(decisions, rows, repeat(None)), strict=True))
        self.next_id = ids.stop
        return decisions

    def adopt(self, decision: Decision) -> None:
        """Record a decision that was made elsewhere."""
        if decision.id in self._open:
            raise ValueError(f"Decision {decision.id} is already open.")
        row = self._intake.action_row(decision.action, decision.context)
        self._open[decision.id] = decision, row, None
        if isinstance(decision.id, int):
            self.next_id = max(self.next_id, decision.id + 1)

    def withdraw(self, given: Any) -> None:
        """Forget an open decision."""
        del self._open[self._find(given)[0].id]

    def settle(self, given: Any, outcome: Any, action: Any, learner: Learner) -> None:
        """Check what is told of a decision, and pass it to the learner."""
        decision, row, position = self._find(given)
        rows = self._intake.completed(row, outcome, action, position is None)
        if position is None:
            position = learner.history.size
            learner.add(rows, numbered=False)
        else:
            learner.amend(position, rows)
        if len(self._outcomes) > 1 and np.isnan(rows[0, self._outcomes]).any():
            self._open[decision.id] = decision, rows[0], position
        else:
            del self._open[decision.id]

    def _find(self, given: Any) -> tuple[Decision, Array, int | None]:
        key = given.id if isinstance(given, Decision) else given
        if not isinstance(key, int | np.integer | str):
            raise ValueError(f"Give tell a Decision or its id, not {given!r}.")
        entry = self._open.get(key)
        if entry is None:
            told = not isinstance(key, str) and 0 <= key < self.next_id
            raise ValueError(
                f"Decision {key} was already told; each outcome counts once."
                if told
                else f"Decision {key!r} is not this agent's. Use observe for rows made elsewhere."
            )
        if isinstance(given, Decision) and given is not entry[0]:
            ours, theirs = (self._intake.action_row(d.action, d.context) for d in (entry[0], given))
            if not np.array_equal(ours, theirs, equal_nan=True):
                raise ValueError(
                    f"Decision {key} is another agent's: this one chose {entry[0].action}. Use "
                    "observe for rows made elsewhere."
                )
        return entry
