"""What a rule is given: one call of an agent, and one decision within it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ppts import _checks as check
from ppts.decision import Decision
from ppts.kernels.machine import Array
from ppts.loop import traces
from ppts.loop.extremes import Forbidden
from ppts.loop.history import frame
from ppts.loop.learner import Learner
from ppts.loop.offer import Offer
from ppts.storage.base import Choice, Storage

DRAWS = 256
NO_ID = -1  # Until the storage gives one.


@dataclass(slots=True)
class Request:
    """One call that decides, or that only looks at what would be decided.

    Attributes
    ----------
    situations, contexts
        The flat row of each decision's context, and that context as a dict.
    wanted : int
        How many different actions each draw must allow.
    """

    learner: Learner
    storage: Storage
    offer: Offer
    situations: Any
    contexts: Sequence[dict[str, Any]]
    floor: float
    propensity: bool = False
    wanted: int = 1
    looking: bool = False
    _known: Any = None

    def once(self, name: Any, make: Callable[[], Any], at: int | None = None) -> Any:
        """Make something once in this call, or once for each run of decisions in one context."""
        context = None if at is None else self.situations[at].tobytes()
        self._known = {} if self._known is None else self._known
        if name not in self._known or self._known[name][0] != context:
            self._known[name] = context, make()
        return self._known[name][1]

    def candidates(self, at: int) -> Offer:
        """Return finitely many candidates in a decision's context: of continuous ones, a grid."""
        return self.once("candidates", lambda: self.offer.grid.at(self.situations[at]), at)

    def choice(self, at: int, index: int, propensity: float | None = None) -> Choice:
        """Return the decision for one of the `candidates`."""
        offer, position = self.candidates(at), None if self.offer.actions.continuous else index
        action, context = offer.actions.action(index), dict(self.contexts[at])
        return Decision(NO_ID, action, position, context, {}, propensity), offer.row(index)


class Turn:
    """One decision, as a rule sees it. Nothing is computed until it is read.

    The candidates are the actions on offer, with a grid for continuous columns, less those that
    `Agent.ask_top` has already taken.
    """

    def __init__(
        self, request: Request, at: int, earlier: Sequence[Choice] = (), among: Any = slice(None)
    ) -> None:
        self._request, self._at, self._earlier, self._among = request, at, earlier, among

    @property
    def number(self) -> int:
        """How many decisions came before this one, in every opening of a study."""
        return self._request.once("clock", self._request.storage.clock) + len(self._earlier)

    @property
    def context(self) -> dict[str, Any]:
        """Column to value."""
        return dict(self._request.contexts[self._at])

    @property
    def actions(self) -> pd.DataFrame:
        """The candidates, one a row."""
        values = self._request.candidates(self._at).actions.values
        return pd.DataFrame({name: list(cells[self._among]) for name, cells in values.items()})

    @property
    def history(self) -> pd.DataFrame:
        """The rows so far, as in `Agent.history`."""
        learner = self._request.learner
        return frame(learner.model.rows, learner.history.rows)

    @property
    def pending(self) -> list[Decision]:
        """The open decisions, and then the earlier ones of this call, which have no ids yet."""
        storage = self._request.storage
        stored = self._request.once("pending", lambda: [e.decision() for e in storage.pending()])
        return [*stored, *(decision for decision, _ in self._earlier)]

    def rewards(self, draws: int = DRAWS) -> Array:
        """Return the expected rewards by posterior draw and candidate; ``-inf`` forbids one.

        Draws that forbid too many candidates to decide are left out.
        """
        return self._counted(draws)[1][:, self._among].copy()

    def allowed(self) -> Array:
        """Return the share of the draws of `rewards` that allow each candidate."""
        rewards = self._counted(DRAWS)[1][:, self._among]
        every = rewards.min() > -np.inf
        return np.ones(rewards.shape[1]) if every else (rewards > -np.inf).mean(axis=0)

    def predict(self, var: str, draws: int = DRAWS) -> Array:
        """Return another per-row variable, under the same draws as `rewards`."""
        offer = self._request.candidates(self._at)
        traces.check_per_row(offer.model, var)
        points = self._counted(draws)[0]
        return traces.evaluate(offer.model, var, points[None], offer.table)[0][:, self._among]

    def _counted(self, draws: int) -> tuple[Array, Array]:
        request, draws = self._request, check.whole("draws", draws, 1)

        def compute() -> tuple[Array, Array]:
            offer, learner = request.candidates(self._at), request.learner
            traces.check_draws(draws, 1, offer.table.size)
            source = learner.look if request.looking else learner.cloud
            points = request.once(("points", draws), lambda: source(draws))
            rewards = offer.checked_rewards(points, wanted=0)
            if rewards.min() > -np.inf:
                return points, rewards
            if not (kept := (rewards > -np.inf).sum(axis=1) >= request.wanted).any():
                raise Forbidden.of(offer.model, request.wanted)
            return points[kept], rewards[kept]

        return request.once(("rewards", draws), compute, self._at)
