"""The bookkeeping that every baseline shares, and the baseline that needs nothing else."""

import copy
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np

from ppts import _checks as check
from ppts.actions import ActionSet
from ppts.decision import Decision, Id
from ppts.experiments.protocols import Columns

type Reward = Callable[[Columns, Any], float]


class Baseline:
    """A policy that chooses in `choose` and learns in `learn`."""

    shown: tuple[str, ...] = ()
    """The settings that the repr lists."""

    def __init__(
        self, actions: Any = None, *, reward: Reward | None = None, seed: int | None = None
    ) -> None:
        expected = "a function of (action, outcome)"
        check.require(reward is None or callable(reward), "reward", reward, expected)
        self.actions = None if actions is None else ActionSet(actions)
        self.reward = reward
        self.rng = np.random.default_rng(seed)
        self.asked = 0
        self.open: set[Id] = set()

    def choose(self, context: Any, actions: ActionSet) -> tuple[dict[str, Any], int | None]:
        """Return an action, and its position where the set is finite."""
        raise NotImplementedError

    def learn(self, decision: Decision, reward: float) -> None:
        raise NotImplementedError

    def clone(self, *, seed: Any = None) -> Self:
        """Return a copy that knows the same, with its own random numbers."""
        twin = copy.deepcopy(self, {id(self.actions): self.actions})
        twin.rng = np.random.default_rng(seed)
        return twin

    def ask(self, context: Any = None, *, actions: Any = None) -> Decision:
        """Choose an action, from `actions` where it is given."""
        action, index = self.choose(context, self.on_offer(actions))
        decision = Decision(self.asked, action, index, dict(context or {}))
        self.open.add(decision.id)
        self.asked += 1
        return decision

    def tell(self, decision: Decision, outcome: Any) -> None:
        """Learn the outcome of a decision, once."""
        is_open = isinstance(decision, Decision) and decision.id in self.open
        check.require(is_open, "decision", decision, "one of this policy's, not yet told")
        self.learn(decision, self.reward_of(decision.action, outcome))
        self.open.remove(decision.id)

    def reward_of(self, action: Columns, outcome: Any) -> float:
        if isinstance(outcome, Mapping) and len(outcome) == 1:
            (outcome,) = outcome.values()
        reward = outcome if self.reward is None else self.reward(action, outcome)
        holds = isinstance(reward, float | int | np.bool_ | Real) and math.isfinite(reward)
        expected = "one finite number. reward=, a function of (action, outcome), can compute it"
        check.require(holds, "the reward", reward, expected)
        return float(reward)

    def on_offer(self, actions: Any) -> ActionSet:
        actions = self.actions if actions is None else actions
        check.require(actions is not None, "actions", None, "given to the policy or to ask")
        return actions if isinstance(actions, ActionSet) else ActionSet(actions)

    def highest(self, scores: np.ndarray) -> int:
        """Return the position of the highest score, breaking ties at random."""
        (ties,) = (scores == scores.max()).nonzero()
        return int(ties[0] if len(ties) == 1 else ties[self.rng.integers(len(ties))])

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.shown)
        return f"{type(self).__name__}({settings})"


class Uniform(Baseline):
    """Random play, on any action set. It learns nothing.

    Parameters
    ----------
    actions : optional
        As for an `Agent`. Without them a baseline plays the actions of the experiment.
    seed : int, optional
    """

    def choose(self, context: Any, actions: ActionSet) -> tuple[dict[str, Any], int | None]:
        if actions.size is None:
            return actions.sample(self.rng), None
        index = int(self.rng.integers(actions.size))
        return actions.action(index), index

    def reward_of(self, action: Columns, outcome: Any) -> float:
        return 0.0

    def learn(self, decision: Decision, reward: float) -> None:
        pass


def key_of(action: Columns) -> tuple[Any, ...]:
    """Identify an action by its values, so that it is known in any set that offers it."""
    return tuple(
        value.tobytes() if isinstance(value, np.ndarray) else value
        for _, value in sorted(action.items())
    )


def listed(actions: ActionSet, policy: Baseline) -> list[dict[str, Any]]:
    """Return every action of a finite set."""
    if actions.size is None:
        raise ValueError(
            f"{type(policy).__name__} needs a finite action set, not {actions}. "
            "List the actions, or use GridUCB, GridThompson or Zooming"
        )
    return [actions.action(index) for index in range(actions.size)]
