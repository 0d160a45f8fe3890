"""Funnels are sampled rightly where one scale makes them, and named with a mend where not."""

import warnings
from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppts
from ppts.samplers import SamplerWarning
from tests.chance import ERRORS, agrees
from tests.samplers.oracles import columns, quadrature_cdf

pytestmark = pytest.mark.filterwarnings("error::ppts.samplers.SamplerWarning")
WIDE = 100


@cache
def regression(size):
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty((0, size))), pm.Data("y", np.empty(0))
        beta = pm.Normal("beta", 0, WIDE, shape=size)
        pm.Normal("response", x @ beta, pm.HalfNormal("noise", 10), observed=y)
    return ppts.Agent(model, {"x": np.eye(size)})


def scores(values, log_density):
    """Return the centre and the spread of draws, which are 0 and 1 under the density."""
    z = stats.norm.ppf(quadrature_cdf(log_density, -15, 6, 4001)(values).clip(1e-12, 1 - 1e-12))
    return [z.mean(), (z**2).mean()]


@pytest.mark.parametrize(
    ("size", "runs"),
    [(3, 25), *(pytest.param(size, 150, marks=pytest.mark.slow) for size in (3, 8))],
)
def test_the_first_rows_of_a_regression_with_wide_priors_and_unknown_noise(size, runs):
    found = np.empty((runs, size + 2, 3))
    for run in range(runs):
        agent, rng = regression(size).clone(seed=run), np.random.default_rng(run)
        features = rng.normal(size=(size + 2, size))
        outcomes = features @ rng.normal(0, 5, size) + rng.normal(size=size + 2)
        for count in range(1, size + 3):
            x, y = features[:count], outcomes[:count]
            agent.observe({"x": x[-1:], "y": y[-1:]})
            draws = [agent.ask().draw for _ in range(8)]
            axes, lengths, _ = np.linalg.svd(WIDE * x)

            def log_density(log_noise, parts=axes.T @ y, lengths=lengths):
                signal = np.pad(lengths**2, (0, len(parts) - len(lengths)))
                variances = signal + np.exp(2 * log_noise)[:, None]
                evidence = -(np.log(variances) + parts**2 / variances).sum(axis=1) / 2
                return stats.halfnorm(0, 10).logpdf(np.exp(log_noise)) + log_noise + evidence

            distances = []
            for draw in draws:
                precision = x.T @ x / draw["noise"] ** 2 + np.eye(size) / WIDE**2
                gap = draw["beta"] - np.linalg.solve(precision, x.T @ y / draw["noise"] ** 2)
                distances.append(gap @ precision @ gap / size)
            log_noises = np.log([draw["noise"] for draw in draws])
            found[run, count - 1] = *scores(log_noises, log_density), np.mean(distances)
    assert agrees(found.mean(axis=1), [0, 1, 1]), found.mean(axis=0)


def test_a_centred_hierarchy_with_few_rows_matches_quadrature():
    with pm.Model() as model:
        arm, y = columns()
        theta = pm.Normal("theta", 0, pm.math.exp(pm.Normal("log_scale", 0, 2)), shape=8)
        pm.Normal("response", theta[arm], 10, observed=y)
    base, y, found = ppts.Agent(model, {"arm": range(8)}), np.linspace(-15, 15, 8), []

    def log_density(log_scale):
        spread = np.sqrt(100 + np.exp(2 * log_scale))[:, None]
        return stats.norm(0, 2).logpdf(log_scale) + stats.norm(0, spread).logpdf(y).sum(axis=1)

    for seed in range(16):
        agent = base.clone(seed=seed)
        agent.observe({"arm": range(8), "y": y})
        found.append(scores([d.draw["log_scale"] for d in agent.ask_batch(300)], log_density))
    assert agrees(found, [0, 1]), np.mean(found, axis=0)
    # Each agent's draws are worth at least 50 independent ones.
    assert np.abs(found)[:, 0].max() < ERRORS / np.sqrt(50)


def nested(centred):
    """Several funnels at once, which no one ladder crosses."""
    with pm.Model() as model:
        arm, y = columns()
        spread = pm.LogNormal("spread", 0, 2.5, shape=(3, 1))
        if centred:
            effect = pm.Normal("effect", 0, spread, shape=(3, 5))
        else:
            effect = spread * pm.Normal("effect", shape=(3, 5))
        level = pm.math.tanh(effect).ravel()[arm] + pm.Normal("bystander")
        pm.Normal("response", level, 10, observed=y)
    return ppts.Agent(model, {"arm": range(15)}, seed=0)


def warnings_of(agent):
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SamplerWarning)
        for _ in range(300):
            agent.tell(agent.ask(), rng.normal(0, 10))
    return [str(each.message) for each in caught if each.category is SamplerWarning]


def test_a_warning_names_the_variables_at_fault_once_and_its_mend_works():
    [message] = warnings_of(nested(centred=True))
    assert "Write 'effect' non-centred" in message
    assert "'spread'" in message and "bystander" not in message
    assert warnings_of(nested(centred=False)) == []
