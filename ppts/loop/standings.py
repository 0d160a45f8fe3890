"""How finitely many actions stand, given many posterior draws of their rewards.

Rewards are by draw and action. Minus infinity forbids an action under that draw. No reward is NaN,
and some draw allows some action.
"""

import numpy as np

from ppts.kernels.machine import Array, kernel


def chances_of_best(rewards: Array, floor: float = 0.0) -> Array:
    """Return how often each action is best, ties shared, over the draws that allow any.

    With a ``floor``, each draw first gives that chance to every action that it allows.
    """
    chances = _share_wins(rewards, float(floor))
    if np.isnan(chances[0]):
        raise ValueError(
            "The model's reward is NaN for some action. Keep the actions in its range."
            if np.isnan(rewards).any()
            else "The model's reward is -inf for every action under every draw, so none is best."
        )
    return chances


@kernel
def _share_wins(rewards: Array, floor: float) -> Array:
    wins, counted = np.zeros(rewards.shape[1]), 0.0
    for draw in rewards:
        best, ties, allowed = -np.inf, 0, 0
        for reward in draw:
            best = max(best, reward)
            if np.isnan(reward):
                wins[0] = np.nan
        for reward in draw:
            ties += reward == best
            allowed += reward > -np.inf
        if allowed:
            counted += 1
            prize = (1 - floor * allowed) / ties
            for action in range(len(draw)):
                wins[action] += (draw[action] == best) * prize + (draw[action] > -np.inf) * floor
    for action in range(len(wins)):
        wins[action] /= counted
    return wins


def chances_of_top(rewards: Array, k: int) -> Array:
    """Return how often each action is among the ``k`` best, ties shared."""
    last = np.partition(rewards, -k, axis=1)[:, [-k]]
    above, tied = rewards > last, rewards == last
    places = (k - above.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)
    return (above + tied * places).mean(axis=0)


def losses(rewards: Array) -> Array:
    """Return each action's mean shortfall from the best: inf if it may be forbidden."""
    return (rewards.max(axis=1, keepdims=True) / len(rewards) - rewards / len(rewards)).sum(axis=0)


def merits(rewards: Array) -> Array:
    """Return how often each action is allowed, and its mean reward with nothing where it is not."""
    allowed = rewards > -np.inf
    # Divided first, so that the sum cannot overflow.
    return np.array([allowed.mean(axis=0), (rewards / len(rewards)).sum(axis=0, where=allowed)])


def best_means(allowed: Array, means: Array) -> Array:
    """Score actions by their `merits`, as a penalty for forbidden ones does when it grows."""
    return np.where(allowed >= allowed.max() * (1 - 1e-9), means, -np.inf)
