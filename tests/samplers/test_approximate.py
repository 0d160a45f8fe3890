import tracemalloc
import warnings
from functools import cache

import cloudpickle
import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import ppts
from ppts.samplers import ADVI, FullRankADVI, Laplace, SamplerWarning
from tests.chance import EACH_COMPARISON, ERRORS

pytestmark = pytest.mark.filterwarnings("error::ppts.samplers.SamplerWarning")

CLASSES = {"advi": ADVI, "fullrank_advi": FullRankADVI, "laplace": Laplace}
every_sampler = pytest.mark.parametrize("name", CLASSES)
PRIOR_SD, NOISE = 3.0, 0.5


@cache
def regression(family, size=3):
    with pm.Model() as model:
        x = pm.Data("x", np.empty((0, size)))
        predictor = x @ pm.Normal("w", 0, PRIOR_SD, shape=size)
        if family == "normal":
            pm.Normal("response", predictor, NOISE, observed=pm.Data("y", np.empty(0)))
        else:
            pm.Poisson("count", pm.math.exp(predictor), observed=pm.Data("y", np.empty(0, int)))
    return ppts.Agent(model, {"x": np.eye(3, size)}, sampler="advi")


def unchecked(family, name, size=3, fold=True, **changes):
    sampler = CLASSES[name](fold=fold, check=False)
    return regression(family, size).clone(sampler=sampler, seed=0, **changes)


def correlated_rows(count, size=3, spread=0.1, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 1)) + spread * rng.normal(size=(count, size))
    return x, x @ np.linspace(-1, 2, size) + NOISE * rng.normal(size=count)


def feed_singly(agent, x, y):
    for features, outcome in zip(x, y, strict=True):
        agent.tell(agent.ask(), outcome, action={"x": features})


def gaussian_optimum(name, x, y, weights=1.0):
    weighted = x.T * weights / NOISE**2
    precision = weighted @ x + np.eye(x.shape[1]) / PRIOR_SD**2
    mean = np.linalg.solve(precision, weighted @ y)
    return mean, np.diag(1 / precision.diagonal()) if name == "advi" else np.linalg.inv(precision)


def poisson_optimum(name, x, y):
    """Maximise the ELBO, or the density, which a log link gives in closed form."""
    size = x.shape[1]
    cells = np.diag_indices(size) if name == "advi" else np.tril_indices(size)

    def unpack(vector):
        factor = np.zeros((size, size))
        factor[cells] = vector[size:]
        return vector[:size], factor

    def loss(vector):
        mean, factor = unpack(vector)
        entropy = np.log(np.abs(factor.diagonal())).sum()
        if name == "laplace":
            factor, entropy = 0 * factor, 0
        rates = np.exp(x @ mean + ((x @ factor) ** 2).sum(axis=1) / 2)
        prior = (mean @ mean + (factor**2).sum()) / PRIOR_SD**2 / 2
        return rates.sum() - y @ x @ mean + prior - entropy

    start = np.append(np.zeros(size), 0.1 * np.eye(size)[cells])
    mean, factor = unpack(optimize.minimize(loss, start, jac="3-point").x)
    if name == "laplace":
        return mean, np.linalg.inv(x.T * np.exp(x @ mean) @ x + np.eye(size) / PRIOR_SD**2)
    return mean, factor @ factor.T


def errors(agent, mean, covariance):
    """Return the worst errors of the fit's mean and spread, in standard deviations."""
    agent.ask()
    fitted = agent._learner.belief.gaussian.dense()
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    spreads = np.linalg.svd(whiten @ fitted.factor, compute_uv=False)
    return np.abs(whiten @ (fitted.mean - mean)).max(), np.abs(np.log(spreads)).max()


@every_sampler
@pytest.mark.parametrize("count", [0, 1, 2, 70, 10_000])
def test_a_gaussian_posterior_gives_the_known_optimum(name, count):
    agent, (x, y) = unchecked("normal", name), correlated_rows(count)
    agent.observe({"x": x, "y": y})
    assert max(errors(agent, *gaussian_optimum(name, x, y))) < 0.02


@every_sampler
def test_decisions_draw_independently_from_the_fit(name):
    agent, (x, y) = unchecked("normal", name), correlated_rows(20)
    agent.observe({"x": x, "y": y})
    mean, covariance = gaussian_optimum(name, x, y)
    draws = np.array([agent.ask().draw["w"] for _ in range(4000)])
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert stats.kstest(white.ravel(), "norm").pvalue > EACH_COMPARISON
    lagged = np.corrcoef(np.vstack([white[:, 1:], white[:, :-1]]))
    assert np.abs(lagged - np.eye(6)).max() < ERRORS / np.sqrt(4000)


@pytest.mark.parametrize("name", ["fullrank_advi", "laplace"])
@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=8),
    st.sampled_from([{}, {"window": 7}, {"discount": 0.9}]),
    st.sampled_from([1e-2, 1.0, 1e3]),
)
def test_any_batching_and_memory_gives_the_closed_form(name, batches, memory, unit):
    agent, (x, y) = unchecked("normal", name, **memory), correlated_rows(sum(batches), spread=0.01)
    x, stop = unit * x, 0
    for batch in batches:
        start, stop = stop, stop + batch
        agent.observe({"x": x[start:stop], "y": y[start:stop]})
        ages = np.arange(stop)[::-1]
        weights = memory.get("discount", 1.0) ** ages * (ages < memory.get("window", np.inf))
        assert max(errors(agent, *gaussian_optimum(name, x[:stop], y[:stop], weights))) < 1e-3


@pytest.mark.parametrize("memory", [{}, {"window": 30}, {"discount": 0.97}])
def test_mean_field_follows_its_optimum_row_by_row(memory):
    agent, (x, y) = unchecked("normal", "advi", **memory), correlated_rows(200, spread=3.0)
    found = []
    for stop in range(1, len(y) + 1):
        feed_singly(agent, x[stop - 1 : stop], y[stop - 1 : stop])
        ages = np.arange(stop)[::-1]
        weights = memory.get("discount", 1.0) ** ages * (ages < memory.get("window", np.inf))
        found.append(errors(agent, *gaussian_optimum("advi", x[:stop], y[:stop], weights)))
    shifts, spreads = np.transpose(found)
    assert np.sqrt(np.mean(shifts**2)) < 0.15
    assert spreads.max() < 0.05


def test_without_folding_mean_field_is_at_its_optimum_in_every_round():
    agent, (x, y) = unchecked("normal", "advi", fold=False), correlated_rows(100)
    feed_singly(agent, x, y)
    assert max(errors(agent, *gaussian_optimum("advi", x, y))) < 0.02


@pytest.mark.slow
def test_mean_field_is_exact_with_more_parameters_than_design_points():
    agent, (x, y) = unchecked("normal", "advi", 2500), correlated_rows(40, 2500, spread=1.0)
    x[:, :200] /= 50
    x[:, 200:] = 0
    y /= 100
    agent.ask()
    tracemalloc.start()
    agent.observe({"x": x, "y": y})
    agent.ask()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2500**2 * 8 / 2, "a dense matrix was made"
    scales = agent._learner.belief.gaussian.factor
    assert scales == pytest.approx((1 / PRIOR_SD**2 + (x**2).sum(axis=0) / NOISE**2) ** -0.5, 0.01)


@every_sampler
def test_a_skewed_posterior_gives_the_optimum_of_each_method(name):
    x = np.array([[1.0, 0, 0], [1, 1, 0], [1, 0, 1], [1, -1, -1], [1, 0.5, -0.5]])
    y = np.array([2, 5, 0, 1, 3])
    agent = unchecked("poisson", name)
    agent.observe({"x": x, "y": y})
    assert max(errors(agent, *poisson_optimum(name, x, y))) < (1e-3 if name == "laplace" else 0.06)
    # The three optima differ by more than that here, so none can pass for another.
    for other in CLASSES.keys() - {name}:
        assert max(errors(agent, *poisson_optimum(other, x, y))) > 0.2


@every_sampler
def test_folded_rows_stay_near_the_optimum_at_a_flat_cost(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 3)) / 2
    y = rng.poisson(np.exp(x @ [1.0, -0.5, 0.2]))
    agent, work = unchecked("poisson", name), []
    for stop in range(1, len(y) + 1):
        decision = agent.ask()
        work.append(agent.stats.gradients * stop)
        agent.tell(decision, y[stop - 1], action={"x": x[stop - 1]})
        if stop in (10, 30, 100, 300, 1000, 2000):
            assert max(errors(agent, *poisson_optimum(name, x[:stop], y[:stop]))) < 0.25
    # One pass over the rows in each round would be 1,250 rows, for each point of the design.
    assert np.mean(work[500:]) < 50 * len(agent._learner.belief._design.places)


@every_sampler
@pytest.mark.parametrize("singly", [True, False])
def test_counts_far_from_the_prior_are_reached(name, singly):
    x, y = np.eye(3)[[0] * 20], np.random.default_rng(0).poisson(500, 20)
    agent = unchecked("poisson", name)
    agent.ask()
    feed_singly(agent, x, y) if singly else agent.observe({"x": x, "y": y})
    rates = np.exp([agent.ask().draw["w"][0] for _ in range(800)])
    assert rates.mean() == pytest.approx(y.mean(), abs=ERRORS * 5 / np.sqrt(800))
    assert rates.std() == pytest.approx(5, rel=ERRORS / np.sqrt(2 * 800))


@every_sampler
def test_the_round_after_a_surprise_is_at_the_new_optimum(name):
    x, y = np.eye(3)[np.arange(301) % 3], np.append(np.arange(300) % 4, 1_000_000)
    agent = unchecked("poisson", name)
    feed_singly(agent, x, y)
    total = y[::3].sum()
    draws = np.array([agent.ask().draw["w"][0] for _ in range(800)])
    standard = (draws - np.log(total / 101)) * np.sqrt(total)
    assert stats.kstest(standard, "norm").pvalue > EACH_COMPARISON


@every_sampler
def test_the_posterior_has_the_weights_that_diagnostics_need(name):
    agent, (x, y) = unchecked("normal", name), correlated_rows(40, spread=1.0)
    feed_singly(agent, x, y)
    tree = agent.posterior(draws=50, chains=2)
    draws = tree["posterior"]["w"].values
    exact = stats.multivariate_normal(*gaussian_optimum("laplace", x, y)).logpdf(draws)
    fitted = stats.multivariate_normal(*gaussian_optimum(name, x, y)).logpdf(draws)
    assert agent.sampler.approximate
    assert np.ptp(tree["sample_stats"]["lp"].values - exact) < 1e-8
    assert np.ptp(tree["sample_stats"]["log_weight"].values - (exact - fitted)) < 0.01


@every_sampler
def test_checks_looks_and_pickling_change_no_decision(name):
    warnings.simplefilter("ignore", SamplerWarning)

    def run(check):
        agent = regression("poisson").clone(sampler=CLASSES[name](check=check), seed=1)
        draws = []
        for number, features in enumerate(correlated_rows(30)[0]):
            decision = agent.ask()
            draws.append([*decision.draw["w"], agent.stats.gradients])
            agent.tell(decision, number % 3, action={"x": features})
            if check and number % 10 == 9:
                agent.posterior(draws=10)
                agent = cloudpickle.loads(cloudpickle.dumps(agent))
        return draws

    assert run(True) == run(False)


@pytest.mark.parametrize("singly", [True, False])
def test_mean_field_on_correlated_features_warns_once(singly):
    agent, (x, y) = regression("normal").clone(sampler="advi", seed=0), correlated_rows(120)
    with pytest.warns(SamplerWarning, match=r"correlated.*Pareto k.*fullrank_advi") as caught:
        feed_singly(agent, x, y) if singly else agent.observe({"x": x, "y": y})
        agent.ask()
        agent.ask()
    assert len(caught) == 1


@every_sampler
@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_healthy_fits_raise_no_alarm(name, family):
    for seed in range(10):
        agent, rng = regression(family).clone(sampler=name, seed=seed), np.random.default_rng(seed)
        means = rng.uniform(1, 2, 3)
        for arm in np.arange(100) % 3:
            mean = means[arm]
            outcome = rng.normal(mean, NOISE) if family == "normal" else rng.poisson(np.exp(mean))
            feed_singly(agent, np.eye(3)[[arm]], [outcome])
            assert agent._learner.belief.trouble is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fullrank_advi", "laplace"])
def test_a_dense_fit_refuses_too_many_parameters(name):
    with pytest.raises(ValueError, match=r"2,500\. Use sampler='advi'"):
        regression("normal", 2500).clone(sampler=name)
