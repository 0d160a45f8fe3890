"""The usual alternatives to Thompson sampling."""

from dataclasses import dataclass

import numpy as np

from ppts.kernels.machine import Array
from ppts.loop.standings import best_means, chances_of_best, merits
from ppts.rules.base import Rule
from ppts.rules.turn import Turn


@dataclass(frozen=True)
class Greedy(Rule):
    """Choose the best posterior mean."""

    def chances(self, turn: Turn) -> Array:
        return chances_of_best(best_means(*merits(turn.rewards()))[None])


@dataclass(frozen=True)
class BayesUCB(Rule):
    """Choose the best posterior quantile of order 1 - 1/t, where the first decision has t = 2."""

    def chances(self, turn: Turn) -> Array:
        rewards, order = turn.rewards(), 1 - 1 / (turn.number + 2)
        # Nothing can be interpolated towards an infinity.
        method = "linear" if np.abs(rewards).max() < 1e300 else "higher"
        bounds = np.quantile(rewards, order, axis=0, keepdims=True, method=method)  # type: ignore[call-overload]
        return chances_of_best(bounds) if bounds.max() > -np.inf else Greedy().chances(turn)


@dataclass(frozen=True)
class TopTwo(Rule):
    """Choose Thompson sampling's action half of the time, and else a draw's that differs."""

    def chances(self, turn: Turn) -> Array:
        rewards = turn.rewards()
        shares = chances_of_best(rewards)
        if shares.max() < 1 - 1e-9:
            odds = shares / (1 - shares)
            return shares * (1 + odds.sum() - odds) / 2
        # No draw has another winner: the challenger is the allowed action fewest deviations behind.
        leader = shares.argmax()
        rivals = np.isfinite(rewards).all(axis=0) & (np.arange(len(shares)) != leader)
        if not rivals.any():
            return shares
        gaps = rewards[:, rivals] / 2 - rewards[:, [leader]] / 2
        unit = max(np.abs(gaps).max(), 1e-300)  # So that their squares cannot overflow.
        closeness = np.full(len(shares), -np.inf)
        closeness[rivals] = (gaps / unit).mean(axis=0) / ((gaps / unit).std(axis=0) + 1e-100)
        return (shares + chances_of_best(closeness[None])) / 2
