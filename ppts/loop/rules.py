"""Ways to choose among finitely many actions from many posterior draws of their rewards.

Each rule takes rewards by draw and action, and the number of the decision, and returns the chance
of choosing each action. A reward of minus infinity forbids an action under that draw. No reward is
NaN, and some draw allows some action.
"""

from collections.abc import Callable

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


def greedy(rewards: Array, number: int) -> Array:
    """Choose the best posterior mean."""
    return chances_of_best(best_means(*merits(rewards))[None])


def bayes_ucb(rewards: Array, number: int) -> Array:
    """Choose the best posterior quantile of order 1 - 1/t, from t = 2."""
    order = 1 - 1 / (number + 1)
    # Nothing can be interpolated towards an infinity.
    method = "linear" if np.abs(rewards).max() < 1e300 else "higher"
    bounds = np.quantile(rewards, order, axis=0, keepdims=True, method=method)  # type: ignore[call-overload]
    return chances_of_best(bounds) if bounds.max() > -np.inf else greedy(rewards, number)


def top_two(rewards: Array, number: int) -> Array:
    """Choose Thompson sampling's action half of the time, and else a draw's that differs."""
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


RULES: dict[str, Callable[[Array, int], Array]] = {
    rule.__name__: rule for rule in (greedy, bayes_ucb, top_two)
}
