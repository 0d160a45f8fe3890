"""Agents that the tests share, since each new graph takes seconds to compile."""

from functools import cache

import numpy as np
import pymc as pm

import ppts


@cache
def gaussian_arms():
    with pm.Model(coords={"option": list("ABCDE")}) as model:
        arm = pm.Data("arm", np.empty(0, dtype=int))
        mean = pm.Normal("mean", 0, 1, dims="option")
        pm.Normal("y", mean[arm], 1, observed=pm.Data("seen", np.empty(0)))
    return ppts.Agent(model, {"arm": list("ABCDE")}, seed=0)


@cache
def poisson_arms():
    with pm.Model() as model:
        arm = pm.Data("arm", np.empty(0, dtype=int))
        rate = pm.Gamma("rate", 3, 1, shape=3)
        pm.Poisson("y", rate[arm], observed=pm.Data("seen", np.empty(0, dtype=int)))
    return ppts.Agent(model, {"arm": [0, 1, 2]}, seed=0)


@cache
def correlated():
    """Two features that nearly always agree, so that only their sum is learned quickly."""
    with pm.Model() as model:
        x = pm.Data("x", np.empty((0, 2)))
        pm.Normal("y", x @ pm.Normal("beta", shape=2), 0.3, observed=pm.Data("seen", np.empty(0)))
    return ppts.Agent(model, {"x": [[1.0, 0.9], [0.9, 1.0], [-1.0, -0.9], [-0.9, -1.0]]}, seed=0)


@cache
def funnel():
    """Centred hierarchies whose noisy outcomes say little about their several scales."""
    with pm.Model() as model:
        arm = pm.Data("arm", np.empty(0, dtype=int))
        mean = pm.Normal("mean", 0, pm.LogNormal("scale", 0, 3, shape=(3, 1)), shape=(3, 2))
        level = pm.math.tanh(mean).ravel()[arm]
        pm.Normal("y", level, 10, observed=pm.Data("seen", np.empty(0)))
    return ppts.Agent(model, {"arm": range(6)}, seed=0)


@cache
def two_outcomes():
    """A click, and a spend that arrives later, in a context."""
    with pm.Model() as model:
        arm, mood = pm.Data("arm", np.empty(0, dtype=int)), pm.Data("mood", np.empty(0))
        clicked, spent = pm.Data("clicked", np.empty(0, dtype=int)), pm.Data("spent", np.empty(0))
        rate = pm.Beta("rate", 2, 2, shape=2)
        pm.Bernoulli("click", rate[arm], observed=clicked)
        pm.Normal("spend", mood * pm.Normal("slope"), 1, observed=spent)
    return ppts.Agent(model, {"arm": [0, 1]}, context=["mood"], reward="click", seed=0)


def played(agent, outcome, rounds, **changes):
    """Return a clone that has played, and been told ``outcome(rng, action)`` each round."""
    agent, rng = agent.clone(seed=0, **changes), np.random.default_rng(0)
    for _ in range(rounds):
        decision = agent.ask()
        agent.tell(decision, outcome(rng, decision.action))
    return agent


def gaussian_noise(rng, action):
    return rng.normal()
