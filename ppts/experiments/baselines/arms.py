"""Baselines that treat each action as an unrelated arm, and ignore the context."""

import math
from typing import Any

import numpy as np

from ppts import _checks as check
from ppts.actions import ActionSet
from ppts.decision import Decision
from ppts.experiments.baselines.base import Baseline, key_of, listed

MAX_ARMS = 100_000


class ArmBaseline(Baseline):
    """Keeps each arm's count and total reward, and plays the highest of `scores`."""

    points: int | None = None
    """The size of the grid that stands for continuous columns."""

    def __init__(self, actions: Any = None, **options: Any) -> None:
        super().__init__(actions, **options)
        self.slot_of: dict[tuple[Any, ...], int] = {}
        self.counts, self.totals = np.zeros(0), np.zeros(0)
        self.told = 0
        self._placed: ActionSet | None = None

    def scores(self, counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def choose(self, context: Any, actions: ActionSet) -> tuple[dict[str, Any], int | None]:
        index = self.highest(self.scores(*self._tallies(actions)))
        return self.arms.action(index), None if actions.size is None else index

    def learn(self, decision: Decision, reward: float) -> None:
        slot = self.slot_of[key_of(decision.action)]
        self.counts[slot] += 1
        self.totals[slot] += reward
        self.told += 1

    def recommend(self, context: Any = None, *, actions: Any = None) -> dict[str, Any]:
        """Return the arm with the highest mean reward so far."""
        index = self.highest(_means(*self._tallies(self.on_offer(actions)), unseen=-np.inf))
        return self.arms.action(index)

    def _tallies(self, actions: ActionSet) -> tuple[np.ndarray, np.ndarray]:
        if actions is not self._placed:
            arms = actions if self.points is None else actions.grid(self.points)
            if len(self.slot_of) > MAX_ARMS:
                raise ValueError(
                    f"{type(self).__name__} has met over {MAX_ARMS:,} distinct actions, and learns "
                    "only from those that recur. Use LinUCB for new candidates each round"
                )
            keys = map(key_of, listed(arms, self))
            self.slots = np.array([self.slot_of.setdefault(k, len(self.slot_of)) for k in keys])
            new = np.zeros(len(self.slot_of) - len(self.counts))
            self.counts, self.totals = np.append(self.counts, new), np.append(self.totals, new)
            self.arms, self._placed = arms, actions
        return self.counts[self.slots], self.totals[self.slots]


def _means(counts: np.ndarray, totals: np.ndarray, unseen: float = np.inf) -> np.ndarray:
    return np.where(counts > 0, totals / np.maximum(counts, 1), unseen)


class EpsilonGreedy(ArmBaseline):
    """Play each arm once, then the best so far, or with chance `epsilon` any at random.

    Parameters
    ----------
    actions : optional
        A finite set, as for an `Agent`. Without one it plays the actions of the experiment.
    epsilon : float
    reward : callable, optional
        A function of ``(action, outcome)``, where the reward is not the outcome itself.
    seed : int, optional
    """

    shown = ("epsilon",)

    def __init__(self, actions: Any = None, *, epsilon: float = 0.1, **options: Any) -> None:
        super().__init__(actions, **options)
        self.epsilon = check.fraction("epsilon", epsilon)

    def scores(self, counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
        explore = self.rng.random() < self.epsilon
        return np.zeros(len(counts)) if explore else _means(counts, totals)


class UCB1(ArmBaseline):
    """Play the highest ``mean + scale * sqrt(2 * log(t) / count)``, after t outcomes.

    Parameters
    ----------
    actions, reward, seed : optional
        As in `EpsilonGreedy`.
    scale : float
        The width of the rewards' range, or twice the standard deviation of Gaussian noise.
    """

    shown: tuple[str, ...] = ("scale",)

    def __init__(self, actions: Any = None, *, scale: float = 1.0, **options: Any) -> None:
        super().__init__(actions, **options)
        self.scale = check.positive("scale", scale)

    def scores(self, counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
        width = self.scale * math.sqrt(2 * math.log(max(self.told, 1)))
        return _means(counts, totals) + width / np.sqrt(np.maximum(counts, 1))


class GridUCB(UCB1):
    """`UCB1` with the continuous columns at `points` evenly spread places."""

    shown = ("points", "scale")

    def __init__(self, actions: Any = None, *, points: int = 20, **options: Any) -> None:
        super().__init__(actions, **options)
        self.points = check.whole("points", points, 2, MAX_ARMS)


class GridThompson(ArmBaseline):
    """Thompson sampling on unrelated arms, with the continuous columns on a grid.

    Parameters
    ----------
    actions, reward, seed : optional
        As in `EpsilonGreedy`, but the set may be continuous.
    points : int
        The size of the grid.
    sigma : float, optional
        The standard deviation of Gaussian rewards, whose means get flat priors. Without it the
        priors are Beta(1, 1), and a reward within [0, 1] is the chance of a success.
    """

    shown = ("points", "sigma")

    def __init__(
        self, actions: Any = None, *, points: int = 20, sigma: float | None = None, **options: Any
    ) -> None:
        super().__init__(actions, **options)
        self.points = check.whole("points", points, 2, MAX_ARMS)
        self.sigma = None if sigma is None else check.positive("sigma", sigma)

    def scores(self, counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
        if self.sigma is None:
            return self.rng.beta(1 + totals, 1 + counts - totals)
        spread = self.sigma / np.sqrt(np.maximum(counts, 1))
        return _means(counts, totals) + spread * self.rng.standard_normal(len(counts))

    def learn(self, decision: Decision, reward: float) -> None:
        if self.sigma is None:
            check.require(0 <= reward <= 1, "the reward", reward, "within [0, 1], or give sigma=")
            reward = float(self.rng.random() < reward)
        super().learn(decision, reward)
