"""Multilevel models, and their posteriors by quadrature or in closed form."""

from functools import cache

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import log_expit, logsumexp

import ppts


@cache
def logit_arms(count=100, centred=False):
    """Binomial arms whose logits are Normal, under a Normal(-1, 1) mean and a HalfNormal spread."""
    with pm.Model() as model:
        arm, trials, y = (pm.Data(name, np.empty(0, int)) for name in ("arm", "trials", "y"))
        mean, spread = pm.Normal("mean", -1), pm.HalfNormal("spread")
        if centred:
            logit = pm.Normal("logit", mean, spread, shape=count)
        else:
            logit = mean + spread * pm.Normal("z", shape=count)
        pm.Binomial("clicks", trials, logit_p=logit[arm], observed=y)
    return ppts.Agent(model, {"arm": range(count)}, exposure={"trials": 1})


def logits(draw):
    return draw["logit"] if "logit" in draw else draw["mean"] + draw["spread"] * draw["z"]


class LogitPosterior:
    """The posterior of `logit_arms`, on a grid that closes in on its mass."""

    def __init__(self, rows):
        self._trials, self._clicks = (np.bincount(rows["arm"], rows[n]) for n in ("trials", "y"))
        pairs, counts = np.unique(np.c_[self._trials, self._clicks], axis=0, return_counts=True)
        ends = np.array([[-7.0, 5], [-9, 2]])
        for size in 25, 25, 61:
            self._axes = [np.linspace(*end, size) for end in ends]
            self._mean, log_spread = np.meshgrid(*self._axes, indexing="ij")
            self._spread = np.exp(log_spread)
            logp = log_spread - ((self._mean + 1) ** 2 + self._spread**2) / 2
            for pair, count in zip(pairs, counts, strict=True):
                logp += count * logsumexp(self._nodes(*pair)[1], axis=-1)
            self._weights = np.exp(logp - logsumexp(logp))
            for at, axis in enumerate(self._axes):
                [held] = np.nonzero(logp.max(axis=1 - at) > logp.max() - 12)
                ends[at] = axis[held[0]] - np.ptp(axis) / size, axis[held[-1]] + np.ptp(axis) / size

    def _nodes(self, trials, clicks):
        """Return logits and their log weights, for each point of the grid."""
        mean, spread = self._mean[..., None], self._spread[..., None]
        rate = (clicks + 0.5) / (trials + 1)
        # Nodes where the rows put the logit; with few rows, where the prior does.
        pull = trials * rate * (1 - rate) * (min(clicks, trials - clicks) >= 5)
        width = (pull + spread**-2) ** -0.5
        centre = (pull * np.log(rate / (1 - rate)) + mean / spread**2) * width**2
        nodes = centre + width * np.linspace(-7, 7, 71)
        logp = clicks * log_expit(nodes) + (trials - clicks) * log_expit(-nodes)
        return nodes, logp - ((nodes - mean) / spread) ** 2 / 2 + np.log(width / spread)

    def cdf(self, name):
        at = ["mean", "spread"].index(name)
        values = np.exp(self._axes[1]) if at else self._axes[0]
        return cdf_of(values, self._weights.sum(axis=1 - at))

    def arm_cdf(self, arm):
        seen = arm < len(self._trials)
        nodes, logp = self._nodes(*((self._trials[arm], self._clicks[arm]) if seen else (0, 0)))
        weights = np.exp(logp - logsumexp(logp, axis=-1, keepdims=True)) * self._weights[..., None]
        order = nodes.argsort(axis=None)
        return cdf_of(nodes.ravel()[order], weights.ravel()[order])


def cdf_of(values, weights):
    totals = (weights.cumsum() - weights / 2) / weights.sum()
    return lambda draws: np.interp(draws, values, totals)


@cache
def gaussian_crossed(users=60, items=8):
    """Users crossed with items, each with a HalfNormal spread, under noise of 0.5."""
    with pm.Model() as model:
        user, item = pm.Data("user", np.empty(0, int)), pm.Data("item", np.empty(0, int))
        by_user = pm.HalfNormal("user_spread") * pm.Normal("z", shape=users)
        by_item = pm.Normal("by_item", pm.Normal("mean"), pm.HalfNormal("item_spread"), shape=items)
        pm.Normal("rating", by_user[user] + by_item[item], 0.5, observed=pm.Data("y", np.empty(0)))
    return ppts.Agent(model, {"item": range(items)}, context=["user"])


def crossed_cdfs(rows, users=60, items=8):
    """Return the laws of both spreads, the mean and the first item's effect."""
    design = np.c_[
        np.ones(len(rows["y"])), np.eye(items)[rows["item"]], np.eye(users)[rows["user"]]
    ]
    gram, moment = design.T @ design * 4, design.T @ rows["y"] * 4
    axis = np.linspace(0.004, 2, 100) ** 2
    readers = np.zeros((len(gram), 2))
    readers[0], readers[1, 1] = 1, 1
    logp, means, variances = np.empty((100, 100)), np.empty((100, 100, 2)), np.empty((100, 100, 2))
    rest, counts = slice(items + 1), gram.diagonal()[items + 1 :]
    for i, user_spread in enumerate(axis):
        # The users' block is diagonal, so they are summed out first.
        shrunk = user_spread**2 / (1 + user_spread**2 * counts)
        loads = gram[rest, items + 1 :] * shrunk
        left = gram[rest, rest] - loads @ gram[items + 1 :, rest]
        pulled = moment[rest] - loads @ moment[items + 1 :]
        own = shrunk @ moment[items + 1 :] ** 2 - np.log1p(user_spread**2 * counts).sum()
        for j, item_spread in enumerate(axis):
            scales = np.r_[1, [item_spread] * items]
            precision = np.eye(items + 1) + scales * left * scales[:, None]
            vectors = np.c_[pulled, readers[rest]] * scales[:, None]
            products = vectors.T @ np.linalg.solve(precision, vectors)
            logp[i, j] = (own + products[0, 0] - np.linalg.slogdet(precision)[1]) / 2
            means[i, j], variances[i, j] = products[0, 1:], products.diagonal()[1:]
    prior = np.log(axis) / 2 - axis**2 / 2
    weights = np.exp((logp := logp + prior + prior[:, None]) - logsumexp(logp))

    def mixture(at):
        held = weights > 1e-8
        law = stats.norm(means[held, at], np.sqrt(variances[held, at]))
        return lambda draws: law.cdf(np.asarray(draws)[:, None]) @ weights[held]

    spreads = [cdf_of(axis, weights.sum(axis=at)) for at in (1, 0)]
    return [*spreads, mixture(0), mixture(1)]
