"""Posteriors that are not a plain Gaussian: cut, skewed, discrete, or with no mode."""

import warnings
from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppts
from ppts.priors import spline
from ppts.samplers import SamplerWarning
from tests.chance import EACH_COMPARISON

pytestmark = pytest.mark.filterwarnings("error::ppts.samplers.SamplerWarning")
every_sampler = pytest.mark.parametrize("name", ["advi", "fullrank_advi", "laplace"])
GRID = np.linspace(0, 1, 9)


@cache
def arms(prior):
    with pm.Model() as model:
        arm, y = pm.Data("arm", np.empty(0, int)), pm.Data("y", np.empty(0))
        if prior == "funnel":
            means = pm.Normal("mean", 0, pm.HalfNormal("spread", 5), shape=8)
        elif prior == "flat":
            means = pm.Flat("mean", shape=2)
        elif prior == "discrete":
            means = pm.Bernoulli("mean", 0.5, shape=2)
        elif prior == "outliers":
            pm.StudentT("robust", nu=3, mu=pm.Normal("mean", shape=2)[arm], sigma=1e-3, observed=y)
            return ppts.Agent(model, {"arm": [0, 1]}, sampler="pymc")
        else:
            means = pm.Normal("mean", shape=2)
            pm.Potential("positive", pm.math.switch(means[0] > 0, 0, -np.inf))
        pm.Normal("response", means[arm], 1, observed=y)
    return ppts.Agent(model, {"arm": [0, 1]}, sampler="pymc")


@cache
def curve(roughness):
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        shape = {"bounds": (0, 1), "monotone": "increasing", "knots": 5}
        f = spline("f", domain=(0, 1), roughness=roughness, **shape)
        pm.Normal("response", f(x), 0.3, observed=y)
    return ppts.Agent(model, {"x": GRID}, sampler="laplace")


@cache
def line():
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        mean = pm.Normal("intercept", 0, 100) + pm.Normal("slope", 0, 100) * x
        pm.Normal("response", mean, pm.HalfNormal("noise", 100), observed=y)
    return ppts.Agent(model, {"x": [1.0, 7.0]}, sampler="laplace")


def decided(agent, variable, count):
    return np.array([agent.ask().draw[variable] for _ in range(count)])


@every_sampler
@pytest.mark.parametrize(("count", "outcome"), [(0, 0.0), (3, 4.0), (3, -0.5), (30, -2.0)])
def test_a_potential_cuts_the_draws_to_the_truncated_normal(name, count, outcome):
    agent = arms("positive").clone(sampler=name, seed=0)
    for _ in range(count):
        agent.tell(agent.ask(), outcome, action={"arm": 0})
    centre, spread = count * outcome / (count + 1), (count + 1) ** -0.5
    draws = decided(agent, "mean", 1000)
    assert draws[:, 0].min() > 0
    cut = stats.truncnorm(-centre / spread, np.inf, centre, spread)
    assert stats.kstest(draws[:, 0], cut.cdf).pvalue > EACH_COMPARISON
    assert stats.kstest(draws[:, 1], "norm").pvalue > EACH_COMPARISON


@pytest.mark.parametrize("name", ["fullrank_advi", "laplace"])
def test_a_spline_of_fixed_roughness_matches_rejection_sampling(name):
    agent, rng = curve(0.5).clone(sampler=name, seed=0), np.random.default_rng(0)
    x = rng.choice(GRID, 10)
    y = x + 0.3 * rng.normal(size=10)
    for place, outcome in zip(x, y, strict=True):
        agent.tell(agent.ask(), outcome, action={"x": place})

    # The raw variable is standard Normal before the cut, and the curve is linear in it.
    size, offer = agent.model.space.size, agent._offer({"x": x})
    level = offer.rewards(np.zeros((1, size)))[0]
    loadings = (offer.rewards(np.eye(size)) - level) / 0.3
    covariance = np.linalg.inv(np.eye(size) + loadings @ loadings.T)
    uncut = rng.multivariate_normal(covariance @ loadings @ (y - level) / 0.3, covariance, 10**6)
    normals, offsets = agent.model.space.walls
    exact = uncut[(uncut @ normals.T <= offsets).all(axis=1)]
    assert 1000 < len(exact) < len(uncut) / 2

    draws = decided(agent, "f_raw", 1600)
    assert stats.ks_2samp(draws, exact).pvalue.min() > EACH_COMPARISON / size


@every_sampler
@pytest.mark.parametrize("roughness", [0.5, pytest.param(None, marks=pytest.mark.slow)])
def test_spline_draws_stay_inside_the_walls_when_the_truth_does_not(name, roughness):
    warnings.simplefilter("ignore", SamplerWarning)
    agent, rng = curve(roughness).clone(sampler=name, seed=0), np.random.default_rng(0)
    draws = []
    for x in rng.choice(GRID, 20):
        decision = agent.ask()
        draws.append(decision.draw["f_raw"])
        agent.tell(decision, 2 * x + 0.3 * rng.normal(), action={"x": x})
    x = rng.choice(GRID, 500)
    agent.observe({"x": x, "y": 2 * x + 0.3 * rng.normal(size=500)})
    curves = agent._offer().rewards(np.vstack([draws, decided(agent, "f_raw", 100)]))
    assert curves.min() >= -1e-9
    assert curves.max() <= 1 + 1e-9
    assert np.diff(curves).min() >= -1e-9
    assert curves[20:].mean(axis=0) == pytest.approx(np.minimum(2 * GRID, 1), abs=0.15)


@every_sampler
def test_a_line_far_from_its_prior_is_right_or_flagged(name):
    x = np.arange(1.0, 8)
    y = 85 - 9 * x + np.random.default_rng(0).normal(0, 3, 7)
    agent = line().clone(sampler=name, seed=0)
    agent.observe({"x": x, "y": y})
    if name == "fullrank_advi":
        # It is near enough to be held to the answer, whether or not it warns.
        warnings.simplefilter("ignore", SamplerWarning)
    else:
        with pytest.warns(SamplerWarning, match="too narrow"):
            agent.ask()
    # Priors this wide leave the slope a Student-t with four degrees of freedom.
    fitted = stats.linregress(x, y)
    low, middle, high = stats.t(4, fitted.slope, fitted.stderr * np.sqrt(5 / 4)).ppf(
        [0.25, 0.5, 0.75]
    )
    quartiles = np.quantile(decided(agent, "slope", 4000), [0.25, 0.5, 0.75])
    assert quartiles[1] == pytest.approx(middle, abs=0.1 * (high - low))
    if name == "fullrank_advi":
        assert quartiles == pytest.approx([low, middle, high], abs=0.1 * (high - low))


@every_sampler
@pytest.mark.parametrize("singly", [True, False])
def test_a_mode_that_later_rows_rule_out_is_left(name, singly):
    warnings.simplefilter("ignore", SamplerWarning)
    agent = arms("outliers").clone(sampler=name, seed=0)
    agent.tell(agent.ask(), 2.0, action={"arm": 0})
    assert agent.ask().draw["mean"][0] == pytest.approx(2, abs=0.01)
    for rows in np.array_split(np.linspace(-1e-3, 1e-3, 20), 20 if singly else 1):
        agent.observe({"arm": [0] * len(rows), "y": rows})
        draw = agent.ask().draw["mean"][0]
    assert draw == pytest.approx(0, abs=0.01)


def test_laplace_says_that_a_centred_funnel_has_no_mode():
    agent = arms("funnel").clone(sampler="laplace", seed=0)
    agent.observe({"arm": np.arange(8), "y": np.linspace(-1, 1, 8)})
    with pytest.warns(SamplerWarning, match="no smooth mode.*non-centred"):
        spreads = decided(agent, "spread", 200)
    assert 0.2 < np.median(spreads) < 2


@pytest.mark.parametrize("name", ["advi", "fullrank_advi"])
def test_variational_fits_of_a_centred_funnel_are_flagged(name):
    agent = arms("funnel").clone(sampler=name, seed=0)
    agent.observe({"arm": np.arange(8), "y": np.linspace(-1, 1, 8)})
    with pytest.warns(SamplerWarning, match="'spread'"):
        agent.ask()


def test_laplace_returns_to_the_mode_once_there_is_one():
    warnings.simplefilter("ignore", SamplerWarning)
    agent, rng = line().clone(sampler="laplace", seed=0), np.random.default_rng(0)
    troubles = []
    for x in np.arange(120) % 7.0:
        agent.tell(agent.ask(), rng.normal(85 - 9 * x, 3), action={"x": x})
        troubles.append(agent._learner.belief.trouble)
    # Two rows fit a line with no noise at all.
    assert "no smooth mode" in troubles[2]
    assert troubles[-1] is None


@every_sampler
def test_a_flat_prior_is_refused_until_rows_pin_it_down(name):
    agent = arms("flat").clone(sampler=name, seed=0)
    with pytest.raises(ValueError, match="'mean' has a flat prior"):
        agent.ask()
    agent.observe({"arm": [0, 1], "y": [3.0, -3.0]})
    assert (
        stats.kstest((decided(agent, "mean", 600) - [3, -3]).ravel(), "norm").pvalue
        > EACH_COMPARISON
    )


@every_sampler
def test_discrete_variables_are_refused(name):
    with pytest.raises(ValueError, match=r"discrete variable 'mean'.*mcmc"):
        arms("discrete").clone(sampler=name)
