"""Small models whose posteriors are known without ppts, and tests in Monte Carlo error."""

from functools import cache

import numpy as np
import pymc as pm
from scipy import stats

import ppts
from tests.chance import ERRORS


def columns(integer_outcome=False):
    arm = pm.Data("arm", np.empty(0, dtype=int))
    return arm, pm.Data("y", np.empty(0, dtype=int if integer_outcome else float))


@cache
def normal_arms():
    """Ten Normal(0, 10) arms with noise 0.1: one row shrinks an arm a hundredfold."""
    with pm.Model() as model:
        arm, y = columns()
        pm.Normal("response", pm.Normal("theta", 0, 10, shape=10)[arm], 0.1, observed=y)
    return ppts.Agent(model, {"arm": range(10)})


@cache
def beta_arms(count=3):
    with pm.Model() as model:
        arm, y = columns(integer_outcome=True)
        pm.Bernoulli("click", pm.Beta("theta", 1, 1, shape=count)[arm], observed=y)
    return ppts.Agent(model, {"arm": range(count)})


@cache
def gamma_arms():
    with pm.Model() as model:
        arm, y = columns(integer_outcome=True)
        days = pm.Data("days", np.empty(0))
        pm.Poisson("count", days * pm.Gamma("theta", 0.7, 0.5, shape=2)[arm], observed=y)
    return ppts.Agent(model, {"arm": range(2)}, exposure={"days": 1})


@cache
def regression():
    """Three coefficients with prior N(0.5, 4 v), and v ~ InverseGamma(3, 2)."""
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty((0, 3))), pm.Data("y", np.empty(0))
        noise = pm.math.sqrt(pm.InverseGamma("variance", 3, 2))
        pm.Normal("response", x @ pm.Normal("theta", 0.5, 2 * noise, shape=3), noise, observed=y)
    return ppts.Agent(model, {"x": np.eye(3)})


def regression_posterior(x, y):
    """Return the laws of the variance and of the coefficients, and the latter's precision."""
    precision = np.eye(3) / 4 + x.T @ x
    mean = np.linalg.solve(precision, 0.5 / 4 + x.T @ y)
    shape = 3 + len(y) / 2
    scale = 2 + (np.sum((y - x @ mean) ** 2) + np.sum((mean - 0.5) ** 2) / 4) / 2
    spread = np.sqrt(np.diag(np.linalg.inv(precision)) * scale / shape)
    return stats.invgamma(shape, scale=scale), stats.t(2 * shape, mean, spread), precision


def decision_draws(agent, count, name="theta"):
    return np.array([agent.ask().draw[name] for _ in range(count)])


def follows(draws, cdf):
    """Whether draws have the centre and the spread of a law, as independent draws would."""
    z = stats.norm.ppf(np.clip(cdf(draws), 1e-15, 1 - 1e-15))
    centre = z.mean(axis=0) * np.sqrt(len(z))
    spread = stats.norm.isf(stats.chi2(len(z)).sf((z**2).sum(axis=0)))
    return bool(np.abs([centre, spread]).max() < ERRORS)


def quadrature_cdf(log_density, low, high, points=200_001):
    grid = np.linspace(low, high, points)
    heights = log_density(grid)
    totals = np.exp(heights - heights.max()).cumsum()
    return lambda values: np.interp(values, grid, totals / totals[-1])
