"""Small policies and environments whose regret can be worked out by hand."""

from functools import cache

import numpy as np
from scipy import fft

from ppts import Decision
from ppts.experiments import Function
from ppts.theory import Bernoulli
from tests.chance import EACH_COMPARISON, agrees


def bernoulli_arms(*means):
    return Function(lambda arm: means[arm], Bernoulli(), actions={"arm": range(len(means))})


def noiseless(rng, mean):
    return mean


def without_time(result):
    result = result.copy()
    del result["stats"]["time"]
    return result


class Always:
    """Plays one action. Its clones write what they are asked and told to one shared list."""

    def __init__(self, events=None, **action):
        self.action, self.events, self.asked = action, [] if events is None else events, 0

    def clone(self, *, seed):
        return type(self)(self.events, **self.action)

    def ask(self, context=None, *, actions=None):
        self.events.append(("ask", self.asked, context, actions))
        self.asked += 1
        return Decision(self.asked - 1, self.action)

    def tell(self, decision, outcome):
        self.events.append(("tell", decision.id, outcome))


class RandomArms:
    """Bernoulli arms whose means are drawn uniformly for each run."""

    def __init__(self, count, means=None):
        self.actions, self.count, self.draw = {"arm": range(count)}, count, {"means": means}
        self.stationary = True

    def start(self, rng):
        return type(self)(self.count, rng.random(self.count))

    def expected(self, action, context, round):
        return self.draw["means"][action["arm"]]

    def outcome(self, rng, action, context, round):
        return int(rng.random() < self.expected(action, context, round))


def assert_mean(values, expected):
    assert agrees(np.ravel(values), expected), (np.mean(values), expected)


@cache
def thompson_regrets(arms, runs=8000):
    """Regrets of 1,000 rounds in plain NumPy; ``arms`` is the rates, or how many to draw."""
    rng, each = np.random.default_rng(1), np.arange(runs)
    rates = rng.random((runs, arms)) if isinstance(arms, int) else np.tile(arms, (runs, 1))
    counts = np.ones((2, *rates.shape))
    for _ in range(1000):
        arm = rng.beta(*counts).argmax(axis=1)
        counts[(rng.random(runs) >= rates[each, arm]).astype(int), each, arm] += 1
    return ((counts.sum(axis=0) - 2) * (rates.max(axis=1, keepdims=True) - rates)).sum(axis=1)


def assert_thompson_regret(regrets, arms):
    """Regret is too skewed for standard errors, so place its total among all resampled totals."""
    ours, exact = (np.rint(10 * np.ravel(r)).astype(int) for r in (regrets, thompson_regrets(arms)))
    pooled = np.append(ours, exact)
    size = fft.next_fast_len(len(ours) * pooled.max() + 1)
    law = fft.irfft(fft.rfft(np.bincount(pooled) / len(pooled), size) ** len(ours), size)
    tail = min(law[: ours.sum() + 1].sum(), law[ours.sum() :].sum())
    assert tail > EACH_COMPARISON / 2, (ours.mean() / 10, exact.mean() / 10)
