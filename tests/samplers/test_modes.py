"""Decisions under posteriors with several modes or heavy tails, against exact answers."""

import itertools
import warnings
from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import ppts
from tests.chance import ERRORS, most
from tests.samplers.oracles import columns, decision_draws, follows, quadrature_cdf

pytestmark = pytest.mark.filterwarnings("error::ppts.samplers.SamplerWarning")
either_way = pytest.mark.parametrize("singly", [False, True])
ARMS = 6


def rare_winners(x):
    return np.logaddexp(
        np.log(0.9) + stats.norm.logpdf(x, 0, 0.05), np.log(0.1) + stats.norm.logpdf(x, 3, 0.5)
    )


def mixture():
    pm.NormalMixture("theta", w=[0.9, 0.1], mu=[0, 3], sigma=[0.05, 0.5], shape=ARMS)
    return rare_winners


def centred_indicators():
    winner = pm.Bernoulli("winner", 0.1, shape=ARMS)
    pm.Normal("theta", 3 * winner, 0.05 + 0.45 * winner)
    return rare_winners


def two_scales():
    pm.NormalMixture("theta", w=[0.8, 0.2], mu=0, sigma=[0.003, 2], shape=ARMS)
    return lambda x: logsumexp(stats.norm.logpdf(x[:, None], 0, [0.003, 2]), 1, [0.8, 0.2])


def cauchy():
    pm.Cauchy("theta", 0, 0.05, shape=ARMS)
    return stats.cauchy(0, 0.05).logpdf


@cache
def arms(prior):
    with pm.Model() as model:
        arm, y = columns()
        log_prior = prior()
        pm.Normal("response", model["theta"][arm], 1, observed=y)
    return ppts.Agent(model, {"arm": range(ARMS)}), log_prior


def tell(agent, rows, singly):
    count = len(rows["y"])
    for start in range(0, count, step := 1 if singly else count):
        agent.observe({name: values[start : start + step] for name, values in rows.items()})
        agent.ask()


def assert_chances(shares, exact):
    """Each agent's shares must be as good as those of 100 independent draws, and so their mean."""
    errors = np.sqrt((exact * (1 - exact) + 0.01) / 100)
    assert (np.abs(shares - exact) < ERRORS * errors).all(), (shares, exact)
    means = shares.mean(axis=0)
    assert (np.abs(means - exact) < ERRORS * errors / np.sqrt(len(shares))).all(), (means, exact)


@either_way
@pytest.mark.parametrize("prior", [mixture, centred_indicators, two_scales, cauchy])
def test_arms_keep_their_modes_and_tails(prior, singly):
    base, log_prior = arms(prior)
    # A clear winner, two arms in doubt, and three that keep their prior.
    counts, means = np.array([50, 8, 2, 0, 0, 0]), np.array([3.0, 1.4, 2.0, 0, 0, 0])
    rows = {"arm": np.arange(ARMS).repeat(counts), "y": means.repeat(counts)}
    densities = [
        lambda x, n=n, mean=mean: log_prior(x) - n * (x - mean) ** 2 / 2
        for n, mean in zip(counts, means, strict=True)
    ]
    # What lies past the ends of the grid is under 0.001.
    exact = np.array([1 - quadrature_cdf(density, -60, 60)(0.5) for density in densities])
    shares = []
    for seed in range(8):
        agent = base.clone(seed=seed)
        tell(agent, rows, singly)
        shares.append((decision_draws(agent, 400) > 0.5).mean(axis=0))
    assert_chances(np.array(shares), exact)


@pytest.mark.parametrize("prior", [mixture, centred_indicators, cauchy])
def test_an_unplayed_arm_keeps_its_tail_through_thousands_of_decisions(prior):
    (base, log_prior), rng = arms(prior), np.random.default_rng(0)
    agent, late = base.clone(seed=0), []
    for round in range(4000):
        decision = agent.ask(actions={"arm": [0]})
        agent.tell(decision, rng.normal(3))
        late += [decision.draw["theta"][1:]] if round >= 2000 and round % 20 == 0 else []
    cdf = stats.cauchy(0, 0.05).cdf if prior is cauchy else quadrature_cdf(log_prior, -1, 7)
    assert follows(np.ravel(late), cdf)
    draws = np.array([decision.draw["theta"][1:] for decision in agent.ask_batch(3000)])
    chance = 1 - cdf(0.5)
    assert (draws > 0.5).mean() == pytest.approx(chance, abs=ERRORS * np.sqrt(chance / draws.size))


FEATURES = 6


@cache
def sparse(form):
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty((0, FEATURES))), pm.Data("y", np.empty(0))
        if form == "mixture":
            beta = pm.NormalMixture("size", [0.9, 0.1], 0, sigma=[1e-4, 1], shape=FEATURES)
        elif form == "centred":
            beta = pm.Normal("size", 0, 1e-4 + pm.Bernoulli("active", 0.1, shape=FEATURES))
        else:
            beta = pm.Bernoulli("active", 0.1, shape=FEATURES) * pm.Normal("size", shape=FEATURES)
        pm.Normal("response", x @ beta, 1, observed=y)
    return ppts.Agent(model, {"x": np.eye(FEATURES)})


def inclusion_chances(x, y):
    """Enumerate the models, with the coefficients integrated out."""
    models, logs = np.array(list(itertools.product([False, True], repeat=FEATURES))), []
    for on in models:
        precision, pull = x[:, on].T @ x[:, on] + np.eye(on.sum()), x[:, on].T @ y
        evidence = pull @ np.linalg.solve(precision, pull) - np.linalg.slogdet(precision)[1]
        logs.append(evidence / 2 + on.sum() * np.log(1 / 9))
    return softmax(logs) @ models


@pytest.mark.parametrize("form", ["product", "centred", "mixture"])
@pytest.mark.parametrize(
    ("count", "singly", "correlation"),
    [
        (2000, False, 0.0),
        pytest.param(20_000, False, 0.0, marks=pytest.mark.slow),
        pytest.param(2000, False, 0.7, marks=pytest.mark.slow),
        pytest.param(300, True, 0.0, marks=pytest.mark.slow),
    ],
)
def test_spike_and_slab_matches_enumeration(form, count, singly, correlation):
    rng, shares = np.random.default_rng(0), []
    x = rng.multivariate_normal(
        np.zeros(FEATURES), correlation + (1 - correlation) * np.eye(FEATURES), count
    )
    noise = rng.normal(size=count)
    noise -= x @ np.linalg.lstsq(x, noise)[0]
    # One sure feature, one likely and one in doubt.
    y = x @ ([count**0.5, 0, 4.2, 3.5, 0, 0] / np.sqrt(count * (1 - correlation))) + noise
    for seed in range(4):
        agent = sparse(form).clone(seed=seed)
        tell(agent, {"x": x, "y": y}, singly)
        draws = [decision.draw for decision in agent.ask_batch(400)]
        on = [d["active"] if "active" in d else np.abs(d["size"]) > 5e-4 for d in draws]
        shares.append(np.mean(on, axis=0))
    assert_chances(np.array(shares), inclusion_chances(x, y))


@cache
def robust(prior_width):
    with pm.Model() as model:
        arm, y = columns()
        theta = pm.Normal("theta", 0, prior_width, shape=3)
        pm.StudentT("response", nu=3, mu=theta[arm], sigma=1, observed=y)
    return ppts.Agent(model, {"arm": range(3)})


@pytest.mark.parametrize("memory", [{}, {"window": 60}, {"discount": 0.98}])
@pytest.mark.parametrize(("prior_width", "before", "after"), [(10, 10, -10), (300, 20, 35)])
def test_draws_leave_a_mode_that_has_lost(prior_width, before, after, memory):
    grid, wrong = np.linspace(-20, 45, 1301), 0
    for seed in range(3):
        agent, rng = robust(prior_width).clone(seed=seed, **memory), np.random.default_rng(seed)
        terms, side = np.empty((0, len(grid))), grid > (before + after) / 2
        for round in range(260):
            ages = np.arange(round)[::-1]
            weights = memory.get("discount", 1) ** ages * (ages < memory.get("window", np.inf))
            exact = softmax(weights @ terms - grid**2 / (2 * prior_width**2))
            decision = agent.ask(actions={"arm": [0]})
            wrong += exact[side == (decision.draw["theta"][0] > (before + after) / 2)].sum() < 1e-4
            agent.tell(decision, y := (before if round < 100 else after) + rng.standard_t(3))
            terms = np.vstack([terms, -2 * np.log1p((y - grid) ** 2 / 3)])
    assert wrong <= most(3 * 260, 1e-4)


def test_draws_follow_a_change_in_every_coefficient_at_once():
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty((0, 5))), pm.Data("y", np.empty(0))
        pm.StudentT("response", 3, mu=x @ pm.Normal("theta", 0, 10, shape=5), sigma=0.3, observed=y)
    base = ppts.Agent(model, {"x": np.eye(5)})
    for seed in range(3):
        agent, rng = base.clone(seed=seed), np.random.default_rng(seed)
        truths, x = rng.normal(0, 5, (2, 5)), rng.normal(size=(400, 5))
        y = (x * truths.repeat([150, 250], axis=0)).sum(axis=1) + 0.3 * rng.standard_t(3, 400)
        gaps = np.diff(stats.t(3, 0, 0.3).logpdf(y - truths @ x.T), axis=0)[0].cumsum()
        for row, gap in enumerate(gaps):
            agent.observe({"x": x[[row]], "y": y[[row]]})
            nearest = np.linalg.norm(truths - agent.ask().draw["theta"], axis=1).argmin()
            assert abs(gap) < 40 or nearest == (gap > 0), (seed, row)


def test_an_outlier_leaves_the_window():
    with pm.Model() as model:
        arm, y = columns()
        pm.Normal("response", pm.Normal("theta", 0, 10, shape=2)[arm], 1, observed=y)
    base = ppts.Agent(model, {"arm": [0, 1]}, sampler="mcmc", window=20)
    for outlier in 1e3, 1e9:
        agent, y = base.clone(seed=0), np.random.default_rng(0).normal(size=26)
        y[5] = outlier
        # While 1e9 is in the window, densities have no digits left, and the sampler says so.
        with warnings.catch_warnings(action="ignore" if outlier > 1e6 else "error"):
            tell(agent, {"arm": np.zeros(26, int), "y": y}, singly=True)
        law = stats.norm([y[6:].sum() / 20.01, 0], [20.01**-0.5, 10])
        assert follows(decision_draws(agent, 600), law.cdf)


def test_an_outlier_fades_under_a_discount():
    with pm.Model() as model:
        arm, y = columns()
        pm.Normal("response", pm.Normal("theta", 0, 10, shape=2)[arm], 1, observed=y)
    agent = ppts.Agent(model, {"arm": [0, 1]}, sampler="mcmc", discount=0.5, seed=0)
    with pytest.warns(ppts.samplers.SamplerWarning, match="mistyped row"):
        tell(agent, {"arm": [0] * 90, "y": [1e12] + [1.0] * 89}, singly=True)
    law = stats.norm([2 / 2.01, 0], [2.01**-0.5, 10])
    assert follows(decision_draws(agent, 600), law.cdf)


@pytest.mark.parametrize("highest", [9.0, 0.55])
def test_values_that_a_forgotten_row_ruled_out_come_back(highest):
    with pm.Model() as model:
        arm, y = columns()
        pm.Uniform("bid", 0, pm.LogNormal("theta", shape=2)[arm], observed=y)
    agent = ppts.Agent(model, {"arm": [0, 1]}, window=3, seed=0)
    tell(agent, {"arm": [0] * 4, "y": [highest, 0.5, 0.4, 0.3]}, singly=True)
    law = stats.truncnorm(np.log(0.5) + 3, np.inf, -3)
    assert follows(np.log(decision_draws(agent, 600)[:, 0]), law.cdf)


def test_rows_that_each_need_another_far_tail_are_absorbed():
    with pm.Model() as model:
        arm, y = columns()
        pm.Uniform("bid", 0, pm.HalfNormal("theta", shape=12)[arm], observed=y)
    agent = ppts.Agent(model, {"arm": range(12)}, seed=0)
    agent.observe({"arm": range(12), "y": [6.0] * 12})
    cdf = quadrature_cdf(lambda top: -(top**2) / 2 - np.log(top), 6, 9)
    assert follows(decision_draws(agent, 400)[::4].ravel(), cdf)


def group_indicator():
    pm.Normal("group", 0, 0.05 + pm.Bernoulli("theta", 0.3), shape=12)
    return 0.3, lambda theta: theta


def mixture_of_vectors():
    parts = [pm.MvNormal.dist(np.full(3, centre), 0.01 * np.eye(3)) for centre in (0, 3)]
    pm.Mixture("theta", [0.9, 0.1], parts, shape=(2, 3))
    return 0.1, lambda theta: theta[1, 0] > 1.5


def one_hot():
    pm.Multinomial("theta", 1, [0.6, 0.3, 0.1])
    return 0.1, lambda theta: theta[2]


def far_counts():
    pm.Mixture("theta", [0.8, 0.2], [pm.Poisson.dist(5), pm.Poisson.dist(2000)])
    return 0.2, lambda theta: theta > 500


@pytest.mark.parametrize(
    "prior",
    [
        group_indicator,
        *(
            pytest.param(p, marks=pytest.mark.slow)
            for p in (mixture_of_vectors, one_hot, far_counts)
        ),
    ],
)
def test_rows_about_other_variables_leave_a_joint_mode_its_share(prior):
    with pm.Model() as model:
        (arm, y), (chance, inside) = columns(), prior()
        pm.Normal("response", pm.Normal("mean", 0, 10, shape=3)[arm], 1, observed=y)
    base, rng, shares = ppts.Agent(model, {"arm": range(3)}), np.random.default_rng(0), []
    for seed in range(6):
        agent = base.clone(seed=seed)
        agent.observe({"arm": rng.integers(3, size=1000), "y": rng.normal(size=1000)})
        shares.append([np.mean([inside(theta) for theta in decision_draws(agent, 1000)])])
    assert_chances(np.array(shares), np.array([chance]))


def test_a_discrete_variable_of_many_values_leaves_a_mode_that_has_lost():
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        bump = pm.math.exp(-(((x - pm.DiscreteUniform("theta", 0, 600)) / 3) ** 2))
        pm.Normal("response", pm.Normal("height", 4, 0.1) * bump, 1, observed=y)
    base = ppts.Agent(model, {"x": [30.0, 570.0]})
    for seed in range(4):
        agent = base.clone(seed=seed)
        # Each row is worth 8 in log odds.
        tell(agent, {"x": [30.0] * 20 + [570.0] * 23, "y": [4.0] * 43}, singly=True)
        assert (decision_draws(agent, 20) > 300).all()
