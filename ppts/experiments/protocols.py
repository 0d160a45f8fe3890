"""What `simulate` needs from a policy and from an environment."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

import numpy as np

from ppts.decision import Decision

if TYPE_CHECKING:
    from ppts.agent import Agent

type Columns = Mapping[str, Any]


def is_agent(policy: object) -> "TypeGuard[Agent]":
    """Whether a policy is an `Agent`, without making other experiments wait for PyMC's import."""
    return isinstance(policy, getattr(sys.modules.get("ppts.agent"), "Agent", ()))


class Policy(Protocol):
    """Anything that chooses actions and learns from outcomes. An `Agent` is one.

    It may also have:

    ``actions``
        Its own action set. Without one it is given ``actions=`` in every round.
    ``stats``
        A named tuple of numbers about the last `ask`, recorded in every round.
    ``recommend(context, *, actions)``
        Its best guess at the best action, which simple regret measures.
    """

    def clone(self, *, seed: int) -> "Policy":
        """Return an independent copy whose randomness comes from `seed` alone."""

    def ask(self, context: Any = None, *, actions: Any = None) -> Decision:
        """Choose an action, from the ActionSet `actions` where it is given."""

    def tell(self, decision: Decision, outcome: Any) -> Any:
        """Learn the outcome of a decision, however late."""


class World(Protocol):
    """One truth. Rounds count from 0, and `context` is None where there is none.

    It may also have:

    ``best(context, actions, round)``
        The largest expected reward in an ActionSet, where it knows better than a search.
    ``offer(rng, round)``
        This round's ``(context, actions)``; either may be None.
    ``delay(rng, round)``
        How many more decisions are made before this round's outcome is told.
    ``stationary``
        True if an expected reward depends on the action and the context alone, so that the best
        one is found only once.
    ``draw``
        A mapping of the true parameters, which the result keeps.
    """

    def expected(self, action: Columns, context: Any, round: int) -> float:
        """Return the expected reward of an action."""

    def outcome(self, rng: np.random.Generator, action: Columns, context: Any, round: int) -> Any:
        """Draw what the policy is told: a value, or a mapping of columns."""


class Environment(Protocol):
    """A source of worlds.

    It may also have:

    ``actions``
        The actions that regret is measured against. The default is the first policy's.
    ``per_run(runs, rng)``
        A list of one environment for each run, where truths are cheaper drawn together.
    """

    def start(self, rng: np.random.Generator) -> World:
        """Draw the world of one run, using no randomness but `rng`."""
