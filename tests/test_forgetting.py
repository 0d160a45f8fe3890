"""An outlier that is forgotten, or amended, leaves no trace."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ppts
from ppts.samplers import Exact
from ppts.storage.base import Edit
from tests.chance import shares_agree
from tests.samplers.oracles import follows

LEVELS = np.array([0.0, 0.2, 0.4])


def regression(x, y):
    pm.Normal("o", x @ pm.Normal("b", 0, 10, shape=3), 1, observed=y)


def unknown_variance(x, y):
    sd = pt.sqrt(pm.InverseGamma("s2", 2, 2))
    pm.Normal("o", x @ pm.Normal("b", 0, 10 * sd, shape=3), sd, observed=y)


def normal_arm(x, y):
    pm.Normal("o", pm.Normal("b", 0, 10) * x[:, 0], 1, observed=y)


def gamma_arm(x, y):
    pm.Poisson("o", pm.Gamma("b", 0.3, 0.7) * x[:, 0], observed=y)


def states(x, y):
    pm.Normal("o", pt.constant(LEVELS)[pm.Categorical("b", [1 / 3] * 3)] * x[:, 0], 1, observed=y)


def counts(x, y):
    pm.Poisson("o", pt.exp(x @ pm.Normal("b", shape=3)), observed=y)


def trials(x, y):
    pm.Binomial("o", pt.ceil(x[:, 0]), pm.Beta("b", 0.3, 0.7), observed=y)


@cache
def blank(likelihood, sampler="exact"):
    with pm.Model() as model:
        likelihood(pm.Data("x", np.empty((0, 3))), pm.Data("y", np.empty(0)))
    return ppts.Agent(model, {"x": np.ones((1, 3))}, sampler=sampler)


def ordinary(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(0.1, 1, (count, 3)), rng.integers(2, size=count).astype(float)


def stream(agent, x, y, step=1, draw=True):
    agent.withdraw(agent.ask())
    for start in range(0, len(y), step):
        agent.observe({"x": x[start : start + step], "y": y[start : start + step]})
        if draw:
            agent.withdraw(agent.ask())
    return agent


def fixed_draws(agent):
    return agent._learner.fork(np.random.default_rng(0)).draws(200)


CLOSED = [regression, unknown_variance, normal_arm, gamma_arm, trials, states]
outliers = st.tuples(st.integers(0, 29), st.lists(st.integers(0, 15), min_size=4, max_size=4))


@pytest.mark.parametrize("likelihood", CLOSED)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(outliers, min_size=1, max_size=4), st.integers(1, 20), st.integers(1, 7))
def test_a_closed_form_is_as_if_it_had_seen_only_its_window(likelihood, spoilt, window, step):
    x, y = ordinary(50)
    for row, powers in spoilt:
        x[row] *= 10.0 ** np.array(powers[:3])
        y[row] = np.floor(x[row, 0] / 3) if likelihood is trials else 10.0 ** powers[3]
    agent = stream(blank(likelihood).clone(window=window), x, y, step)
    fresh = stream(blank(likelihood).clone(), x[-window:], y[-window:], window)
    np.testing.assert_allclose(fixed_draws(agent), fixed_draws(fresh), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("likelihood", [regression, unknown_variance, normal_arm, gamma_arm])
def test_rows_that_shrink_by_degrees_leave_too(likelihood):
    x, y = ordinary(100)
    scale = np.maximum(2.0 ** np.arange(50, -50, -1), 1)
    x[:, :2], y = x[:, :2] * scale[:, None], y * scale
    agent = stream(blank(likelihood).clone(window=10), x, y)
    fresh = stream(blank(likelihood).clone(), x[-10:], y[-10:])
    np.testing.assert_allclose(fixed_draws(agent), fixed_draws(fresh), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("likelihood", CLOSED)
def test_an_outlier_costs_one_pass_over_the_window_and_other_rows_none(likelihood, monkeypatch):
    starts, start = [], Exact.start
    monkeypatch.setattr(Exact, "start", lambda *given: starts.append(1) or start(*given))
    x, y = ordinary(400)
    x[100, 0] = y[100] = 1e9
    stream(blank(likelihood).clone(window=30), x, y)
    assert len(starts) == 2


@pytest.mark.parametrize("step", [1, 90])
def test_a_discounted_outlier_has_its_true_weight_however_it_came(step):
    x, y = ordinary(90)
    y[5] = 1e15
    agent = stream(blank(normal_arm).clone(discount=0.7, seed=0), x, y, step)
    weights = 0.7 ** np.arange(89, -1, -1)
    precision = 0.01 + weights @ x[:, 0] ** 2
    law = stats.norm(weights @ (x[:, 0] * y) / precision, precision**-0.5)
    for each in agent, agent.clone():
        assert follows(np.array([d.draw["b"] for d in each.ask_batch(2000)]), law.cdf)


@pytest.mark.parametrize("memory", [{}, {"window": 20}, {"discount": 0.9}], ids=str)
@pytest.mark.parametrize("likelihood", CLOSED)
def test_an_amended_outlier_leaves(likelihood, memory):
    x, y = ordinary(30)
    right = stream(blank(likelihood).clone(**memory), x, y)
    x[20, 0], y[20] = 1e12, 3e11
    agent = stream(blank(likelihood).clone(**memory), x, y)
    rows = right._learner.history.rows
    agent._learner.follow(Edit(rows[:0], {20: rows[20]}))
    np.testing.assert_allclose(fixed_draws(agent), fixed_draws(right), rtol=1e-6, atol=1e-6)


def test_what_an_outlier_costs_every_state_swamps_nothing():
    x, y = ordinary(40)
    x[10, 0], y[10] = 0, 1e12
    agent = stream(blank(states).clone(seed=0), x, y)
    logps = stats.norm.logpdf(np.delete(y, 10), np.outer(LEVELS, np.delete(x[:, 0], 10))).sum(1)
    chances = np.exp(logps) / np.exp(logps).sum()
    shares = np.bincount([d.draw["b"] for d in agent.ask_batch(4000)], minlength=3) / 4000
    assert shares_agree(shares, chances, 4000)


def bounded(x, y):
    pm.Uniform("o", 0, x[:, 0] + pm.Categorical("b", [1 / 3] * 3), observed=y)


def test_a_state_that_was_ruled_out_comes_back_when_the_last_such_row_leaves():
    agent, seen = stream(blank(bounded).clone(window=3, seed=0), *ordinary(0)), []
    for y in (2.5, 2.5, 1.5, 0.5, 0.5, 0.5):
        agent.observe({"x": np.ones((1, 3)), "y": [y]})
        seen.append(min(decision.draw["b"] for decision in agent.ask_batch(300)))
    assert seen == [2, 2, 2, 2, 1, 0]


@pytest.mark.filterwarnings("ignore::ppts.samplers.SamplerWarning")
@pytest.mark.parametrize("draw", [pytest.param(True, marks=pytest.mark.slow), False])
@pytest.mark.parametrize("memory", [{"window": 30}, {"discount": 0.5}], ids=str)
@pytest.mark.parametrize("sampler", ["laplace", "advi"])
@pytest.mark.parametrize(
    ("likelihood", "feature", "outcome"),
    [(regression, 1e9, 1), (regression, 1, 1e15), (counts, 1, 1e9), (counts, 1e4, 0)],
)
def test_an_approximation_forgets_an_outlier(likelihood, feature, outcome, sampler, memory, draw):
    x, y = ordinary(125)
    x[40, 0], y[40] = feature, outcome
    agent = blank(likelihood, sampler).clone(seed=0, **memory)
    stream(agent, x[:35], y[:35], 35)
    stream(agent, x[35:], y[35:], draw=draw)
    agent.ask()
    fresh = agent.clone(seed=0)
    fresh.ask()
    got, expected = (each._learner.belief.gaussian.dense() for each in (agent, fresh))
    # Folding may leave a fit a tenth of a standard deviation from the next; this allows three.
    assert np.abs(expected.places(got.mean)).max() < 0.3
    spreads = [np.linalg.norm(each.factor, axis=1) for each in (got, expected)]
    np.testing.assert_allclose(*spreads, rtol=0.3)
