"""The draws that decisions use, against closed forms and quadrature."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import log_expit

import ppts
from tests.chance import EACH_COMPARISON, ERRORS, agrees
from tests.diagnostics import planted
from tests.experiments.toys import assert_thompson_regret
from tests.samplers.oracles import (
    beta_arms,
    columns,
    decision_draws,
    follows,
    gamma_arms,
    normal_arms,
    quadrature_cdf,
    regression,
    regression_posterior,
)

pytestmark = pytest.mark.filterwarnings("error::ppts.samplers.SamplerWarning")
samplers = pytest.mark.parametrize("sampler", ["exact", "mcmc"])
SIZES = [0, 1, 2, 10, 70, 100, 10_000]
DRAWS = 800


def growing(agent, rows):
    """Feed rows to the agent, stopping at each size."""
    for start, stop in zip([0, *SIZES], SIZES, strict=False):
        agent.observe({name: values[start:stop] for name, values in rows.items()})
        yield [values[:stop] for values in rows.values()]


@samplers
def test_beta_arms_at_each_size(sampler):
    rng, agent = np.random.default_rng(0), beta_arms().clone(sampler=sampler, seed=0)
    arms = rng.choice(3, SIZES[-1], p=[0.9, 0.099, 0.001])
    for arm, y in growing(agent, {"arm": arms, "y": rng.binomial(1, 0.1, len(arms))}):
        law = stats.beta(1 + np.bincount(arm, y, 3), 1 + np.bincount(arm, 1 - y, 3))
        assert follows(decision_draws(agent, DRAWS), law.cdf), len(y)


@samplers
def test_gamma_arms_with_exposure_at_each_size(sampler):
    rng, agent = np.random.default_rng(0), gamma_arms().clone(sampler=sampler, seed=0)
    arms, exposure = rng.integers(2, size=SIZES[-1]), rng.integers(1, 4, SIZES[-1])
    rows = {"arm": arms, "days": exposure, "y": rng.poisson(exposure * (0.05 + 6 * arms))}
    for arm, days, y in growing(agent, rows):
        law = stats.gamma(0.7 + np.bincount(arm, y, 2), scale=1 / (0.5 + np.bincount(arm, days, 2)))
        assert follows(decision_draws(agent, DRAWS), law.cdf), len(y)


@samplers
def test_regression_with_unknown_variance_at_each_size(sampler):
    rng, agent = np.random.default_rng(0), regression().clone(sampler=sampler, seed=0)
    features = rng.normal(size=(SIZES[-1], 3)) + 1
    outcomes = features @ [1, -2, 0.5] + 0.7 * rng.normal(size=len(features))
    for x, y in growing(agent, {"x": features, "y": outcomes}):
        variance, theta, _ = regression_posterior(x, y)
        draws = [decision.draw for decision in agent.ask_batch(DRAWS)]
        assert follows(np.array([draw["theta"] for draw in draws]), theta.cdf), len(y)
        assert follows(np.array([draw["variance"] for draw in draws]), variance.cdf), len(y)


@samplers
@pytest.mark.parametrize(("outcome", "mean"), [(1, 101 / 102), (0, 1 / 102)])
def test_degenerate_data(sampler, outcome, mean):
    agent = beta_arms().clone(sampler=sampler, seed=0)
    agent.observe({"arm": [0] * 100, "y": [outcome] * 100})
    error = stats.beta(101, 1).std() / np.sqrt(DRAWS)
    assert decision_draws(agent, DRAWS)[:, 0].mean() == pytest.approx(mean, abs=ERRORS * error)


@samplers
@pytest.mark.parametrize("singly", [True, False])
def test_near_collinear_features_keep_their_correlation(sampler, singly):
    rng, agent = np.random.default_rng(0), regression().clone(sampler=sampler, seed=0)
    x = rng.normal(size=(20, 1)) * 30 + 1e-3 * rng.normal(size=(20, 3))
    y = x @ [1, 0, 0] + rng.normal(size=20)
    for rows in np.split(np.arange(20), 20 if singly else 1):
        agent.ask()
        agent.observe({"x": x[rows], "y": y[rows]})
    _, theta, precision = regression_posterior(x, y)
    draws = [decision.draw for decision in agent.ask_batch(DRAWS)]
    scaled = [(draw["theta"] - theta.mean()) / np.sqrt(draw["variance"]) for draw in draws]
    assert follows(scaled @ np.linalg.cholesky(precision), stats.norm.cdf)


def closed_loop_scores(agent, runs, rounds):
    """Standardise each draw by the exact posterior: all arms, and the arm just played."""
    rng, everything, just_played = np.random.default_rng(0), [], []
    for run in range(runs):
        player, truth = agent.clone(seed=run), rng.normal(0, 10, 10) / (1 + 99 * (run % 2))
        precision, total, last = np.full(10, 0.01), np.zeros(10), None
        for _ in range(rounds):
            decision = player.ask()
            everything.append((decision.draw["theta"] - total / precision) * np.sqrt(precision))
            just_played += [] if last is None else [everything[-1][last]]
            last, y = decision.index, rng.normal(truth[decision.index], 0.1)
            player.tell(decision, y)
            precision[last], total[last] = precision[last] + 100, total[last] + 100 * y
    return np.array(everything), np.array(just_played)


@samplers
def test_ten_arms_where_a_warm_chain_fails(sampler):
    scores, just_played = closed_loop_scores(normal_arms().clone(sampler=sampler), 40, 40)
    assert np.abs(scores).max() < stats.norm.isf(EACH_COMPARISON / 2 / scores.size)
    assert follows(scores, stats.norm.cdf)
    assert follows(just_played, stats.norm.cdf)


@pytest.mark.parametrize("fault", [planted.Stale, planted.Sticky, planted.HalvedVariance])
def test_the_closed_loop_check_catches_a_planted_fault(fault):
    _, just_played = closed_loop_scores(normal_arms().clone(sampler=fault()), 40, 40)
    assert not follows(just_played, stats.norm.cdf)


def test_the_oracle_check_catches_a_dropped_jacobian():
    agent = beta_arms().clone(sampler=planted.DroppedJacobian(), seed=0)
    agent.observe({"arm": [0, 1, 2] * 4, "y": [1] * 9 + [0] * 3})
    assert not follows(decision_draws(agent, DRAWS), stats.beta(4, 2).cdf)


@pytest.mark.parametrize("pool", [True, False])
def test_the_pool_leaves_draws_as_fresh_ones_would(pool):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3400, 3))
    y = x @ [1, -2, 0.5] + rng.normal(size=len(x))
    scores, moved = [], []
    for seed in range(25):
        agent = regression().clone(sampler=ppts.samplers.MCMC(pool=pool), seed=seed)
        agent.observe({"x": x[:3000], "y": y[:3000]})
        for stop in range(3001, 3400):
            agent.observe({"x": x[stop - 1 : stop], "y": y[stop - 1 : stop]})
            draw = agent.ask().draw["theta"]
            moved.append(agent.stats.gradients > 0)
            if stop % 20 == 0:
                scores.append(regression_posterior(x[:stop], y[:stop])[1].cdf(draw))
    assert (np.mean(moved) < 0.1) == pool
    assert follows(np.array(scores), lambda chances: chances)


def test_skewed_logistic_matches_quadrature():
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0, dtype=int))
        pm.Bernoulli("click", logit_p=x * pm.StudentT("theta", 3, sigma=5), observed=y)
    agent, rng = ppts.Agent(model, {"x": [-1.0, 1.0]}, seed=0), np.random.default_rng(0)
    features = rng.choice([-2.0, -0.5, 1.0], SIZES[-1])
    clicks = (rng.logistic(size=len(features)) < 3 * features).astype(int)
    for x, y in growing(agent, {"x": features, "y": clicks}):
        signed, times = np.unique(x * (2 * y - 1), return_counts=True)

        def log_density(theta, signed=signed, times=times):
            return stats.t(3, 0, 5).logpdf(theta) + log_expit(theta[:, None] * signed) @ times

        cdf = quadrature_cdf(log_density, -300, 300)
        assert follows(decision_draws(agent, DRAWS), cdf), len(y)


def test_a_fit_far_from_the_prior_reaches_its_mode():
    with pm.Model() as model:
        arm, y = columns(integer_outcome=True)
        pm.Poisson("count", pm.math.exp(pm.Normal("theta", shape=2)[arm]), observed=y)
    agent = ppts.Agent(model, {"arm": [0, 1]}, seed=0)
    agent.ask()
    agent.observe({"arm": [0] * 20, "y": [500] * 20})
    cdf = quadrature_cdf(lambda theta: -(theta**2) / 2 + 20 * (500 * theta - np.exp(theta)), 6, 7)
    draws = decision_draws(agent, DRAWS)
    assert follows(draws[:, 0], cdf)
    assert follows(draws[:, 1], stats.norm.cdf)


def test_first_draws_respect_a_transform_and_a_potential():
    with pm.Model() as model:
        arm, y = columns()
        ordered = pm.distributions.transforms.ordered
        theta = pm.Normal("theta", shape=4, transform=ordered, initval=np.arange(4.0))
        lift = pm.Normal("lift")
        pm.Potential("no negatives", pm.math.switch(lift < 0, -np.inf, 0))
        pm.Normal("response", theta[arm] + lift, 1, observed=y)
    agent = ppts.Agent(model, {"arm": range(4)})
    draws = [agent.clone(seed=seed).ask().draw for seed in range(150)]
    theta, lift = (np.array([draw[name] for draw in draws]) for name in ("theta", "lift"))
    assert (np.diff(theta) > 0).all()
    assert lift.min() >= 0
    order = np.arange(1, 5)
    assert follows(theta, lambda values: stats.beta(order, 5 - order).cdf(stats.norm.cdf(values)))
    assert follows(lift, stats.halfnorm.cdf)


@pytest.fixture(scope="module")
def two_modes():
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        theta = pm.NormalMixture("theta", w=[0.5, 0.5], mu=[-3, 3], sigma=0.1)
        pm.Normal("response", x * theta, 3, observed=y)
    return ppts.Agent(model, {"x": [-1.0, 1.0]})


@pytest.mark.parametrize("singly", [True, False])
def test_a_mode_that_was_ruled_out_comes_back(two_modes, singly):
    for seed in range(5):
        agent = two_modes.clone(seed=seed)
        for y, count, sign in [(-3.0, 30, -1), (3.0, 40, 1)]:
            for rows in [1] * count if singly else [count]:
                agent.observe({"x": [1.0] * rows, "y": [y] * rows})
                agent.ask()
            assert (np.sign(decision_draws(agent, 50)) == sign).all()


def test_separate_modes_keep_their_weights(two_modes):
    shares = []
    for seed in range(30):
        agent = two_modes.clone(seed=seed)
        agent.observe({"x": [1.0], "y": [1.5]})
        shares.append(np.mean(decision_draws(agent, 300) > 0))
    odds = np.exp((4.5**2 - 1.5**2) / (2 * 9.01))
    assert agrees(shares, odds / (1 + odds))
    assert np.std(shares) < 0.08


def test_a_discrete_latent_matches_its_closed_form():
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        effect = pm.Bernoulli("active", 0.3) * pm.Normal("size")
        pm.Normal("response", x * effect, 1, observed=y)
    agent = ppts.Agent(model, {"x": [-1.0, 1.0]}, seed=0)
    agent.observe({"x": [1.0] * 4, "y": [1.0] * 4})
    on, off = 0.3 * stats.norm.pdf(1, 0, np.sqrt(1.25)), 0.7 * stats.norm.pdf(1, 0, 0.5)
    chance, active = on / (on + off), decision_draws(agent, 2000, "active")
    assert set(active) == {0, 1}
    assert active.mean() == pytest.approx(chance, abs=ERRORS * np.sqrt(0.25 / len(active)))


def test_an_outcome_beyond_every_state_is_absorbed():
    with pm.Model() as model:
        arm, y = columns()
        pm.Uniform("bid", 0, pm.LogNormal("theta", shape=2)[arm], observed=y)
    agent = ppts.Agent(model, {"arm": [0, 1]}, seed=0)
    agent.tell(agent.ask(), 60.0, action={"arm": 0})
    law = stats.truncnorm(np.log(60) + 1, np.inf, -1)
    assert follows(np.log(decision_draws(agent, DRAWS)[:, 0]), law.cdf)


def test_the_reference_sampler_agrees():
    agent = beta_arms().clone(sampler="pymc", seed=0)
    agent.observe({"arm": [0] * 9, "y": [1] * 7 + [0] * 2})
    assert follows(decision_draws(agent, 300), stats.beta([8, 1, 1], [3, 1, 1]).cdf)


@pytest.mark.parametrize(
    ("sampler", "runs"),
    [("exact", 100), ("mcmc", 30), pytest.param("mcmc", 400, marks=pytest.mark.slow)],
)
def test_regret_on_the_tutorial_arms(sampler, runs):
    rates, rng, regrets = np.array([0.7, 0.8, 0.9]), np.random.default_rng(0), []
    for run in range(runs):
        agent = beta_arms().clone(sampler=sampler, seed=run)
        for luck in rng.random(1000):
            decision = agent.ask()
            agent.tell(decision, int(luck < rates[decision.index]))
        regrets.append((0.9 - rates[agent.history["arm"]]).sum())
    assert_thompson_regret(regrets, (0.7, 0.8, 0.9))
