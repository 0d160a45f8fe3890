"""Ordinary models work in every way that an agent is used, and give the right posterior."""

import arviz as az
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppts
from ppts.model.truncation import drawing
from ppts.truth import draw_truths
from tests.samplers.oracles import ERRORS, columns

MODELS = {}
ARMS = {"actions": {"arm": [0, 1, 2]}}


def ordinary(function):
    MODELS[function.__name__] = function
    return function


def agent_for(build, precision="float64", **settings):
    with pytensor.config.change_flags(floatX=precision), pm.Model() as model:
        arguments = build()
    return ppts.Agent(model, **arguments, seed=0, **settings)


@ordinary
def truncated_prior():
    arm, y = columns(integer_outcome=True)
    shape = pm.Truncated("shape", pm.StudentT.dist(4, mu=2, sigma=1), lower=1)
    rate = pm.Truncated("rate", pm.Gamma.dist(shape, 1), upper=5, shape=3)
    pm.Poisson("orders", rate[arm], observed=y)
    return ARMS


@ordinary
def truncated_likelihood():
    arm, y = columns(integer_outcome=True)
    rate = pm.Deterministic("reward", pm.LogNormal("rate", -3, 3, shape=3)[arm])
    pm.Truncated("orders", pm.Poisson.dist(rate), lower=1, observed=y)
    return ARMS


@ordinary
def censored_likelihood():
    arm, y = columns()
    level = pm.Deterministic("reward", pm.Normal("level", shape=3)[arm])
    pm.Censored("spend", pm.LogNormal.dist(level, pm.HalfNormal("noise")), None, 2.1, observed=y)
    return ARMS


@ordinary
def neighbours():
    arm, y = columns()
    adjacent = np.array([[0.0, 1, 0], [1, 0, 1], [0, 1, 0]])
    level = pm.CAR("level", np.zeros(3), adjacent, pm.Beta("alpha", 2, 2), pm.Gamma("tau", 4, 4))
    pm.Normal("response", level[arm], 1, observed=y)
    return ARMS


@ordinary
def revenue():
    arm, buyers = columns(integer_outcome=True)
    chance, rate = pm.Beta("chance", 2, 60, shape=3), pm.Gamma("rate", 5, 100, shape=3)
    pm.Binomial("bought", pm.Data("visitors", np.empty(0, int)), chance[arm], observed=buyers)
    pm.Gamma("paid", buyers, rate[arm], observed=pm.Data("revenue", np.empty(0)))
    pm.Deterministic("reward", (chance / rate)[arm])
    return ARMS | {"exposure": {"visitors": 20}}


def demand(law):
    price, sold = pm.Data("price", np.empty(0)), pm.Data("sold", np.empty(0))
    law(pm.Normal("level", 3, 3) - pm.Normal("slope", 1, 0.5) * price, sold)
    return {"actions": {"price": [1.0, 2.0, 3.0]}}


@ordinary
def linear_rate():
    return demand(lambda mean, sold: pm.Poisson("sales", mean, observed=sold))


@ordinary
def linear_mean():
    return demand(lambda mean, sold: pm.Weibull("sales", 3, mean, observed=sold))


@ordinary
def log_of_a_line():
    return demand(lambda mean, sold: pm.LogNormal("sales", pt.log(mean), 0.3, observed=sold))


@ordinary
def scale_that_may_be_negative():
    arm, y = columns()
    level = pm.Normal("level", 0, pm.Normal("scale", 1, 1), shape=3)
    pm.Normal("response", level[arm], 1, observed=y)
    return ARMS


@ordinary
def placebo():
    dose, y = pm.Data("dose", np.empty(0)), pm.Data("y", np.empty(0))
    effect = pm.Normal("top", 1, 1) / (1 + (pm.LogNormal("half") / dose) ** pm.LogNormal("steep"))
    pm.Normal("response", effect - dose, 1, observed=y)
    return {"actions": {"dose": [0.0, 1.0, 3.0]}}


@ordinary
def shifting_index():
    arm, y = columns()
    level = pm.Normal("level", shape=4)[arm + (arm > pm.Uniform("threshold", 0, 2))]
    pm.Normal("response", level, 1, observed=y)
    return ARMS


@ordinary
def named_dimensions():
    pm.modelcontext(None).add_coords({"arms": [0, 1, 2], "obs": []})
    arm, y = pmd.Data("arm", np.empty(0, int), dims="obs"), pmd.Data("y", np.empty(0), dims="obs")
    level = pmd.Normal("level", 0, 1, dims="arms") * pmd.Bernoulli("on", 0.8)
    pmd.Normal("response", level.isel(arms=arm), pmd.HalfNormal("noise", 1), observed=y)
    return ARMS


NAMES = "half", "double", "f", "lambda", "None", "np", "chain", "2 é.x"


@ordinary
def special_names():
    long, kind, draw = (pm.Data(name, np.empty(0)) for name in ("long", "class", "draw"))
    level = sum(pm.LogNormal(name, -2, 0.3) for name in NAMES) * long + kind * draw
    mean = pm.Deterministic("float", level + pm.Data("single", 1.0))
    pm.Normal("object", mean, 1, observed=pm.Data("values", np.empty(0)))
    return {"actions": {"long": [0.0, 1.0], "class": [0.0, 1.0], "draw": [1.0]}}


def bounded_curve():
    x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
    f = ppts.priors.spline("f", domain=(0.1, 0.7), smoothness=1, lipschitz=60, bounds=(0, 1))
    pm.Normal("reward", f(x), pm.LogNormal("noise", -2, 0.3), observed=y)
    return {"actions": {"x": ppts.Interval(0.1, 0.7)}}


def use_in_every_way(agent, path):
    fresh = ppts.simulate(agent, rounds=12, runs=4, seed=0)
    [truth] = draw_truths(agent, 1, rng := np.random.default_rng(0))
    with ppts.Study(agent, path) as study:
        for index in 0, 0, 1, 2:
            action = agent.actions.grid(3).action(index)
            study.tell(study.ask(), truth.outcome(rng, action, None), action=action)
    with ppts.Study(agent, path) as study:
        assert study.ask().id == len(study.history) == 4
        told = study.agent
    tree = told.posterior(100, 2, groups="all")
    assert all(np.isfinite(draws).all() for draws in tree["posterior"].values())
    assert not np.isnan(told.predict(draws=10)).any()
    for result in fresh, ppts.simulate(told, rounds=3, runs=2, seed=0, diagnostics=False):
        assert (result["runs"]["error"] == "").all()
        assert all(np.isfinite(regret).all() for regret in result["regret"].values())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppts.samplers.SamplerWarning")
@pytest.mark.parametrize("name", MODELS)
def test_an_ordinary_model_works_in_every_way(name, tmp_path):
    use_in_every_way(agent_for(MODELS[name]), tmp_path / "study.db")


@pytest.mark.slow
@pytest.mark.parametrize("build", [truncated_prior, bounded_curve])
def test_single_precision_works_in_every_way(build, tmp_path):
    with pytensor.config.change_flags(floatX="float32"):
        use_in_every_way(agent_for(build, "float32"), tmp_path / "study.db")


def beta_arms():
    arm, y = columns(integer_outcome=True)
    pm.Bernoulli("click", pm.Beta("rate", 1, 1, shape=3)[arm], observed=y)
    return ARMS


def gamma_arms():
    arm, y = columns(integer_outcome=True)
    pm.Poisson("orders", 0.3 * pm.Gamma("rate", 2, 1, shape=3)[arm], observed=y)
    return ARMS


def regression():
    arm, y = columns()
    noise = pt.sqrt(pm.InverseGamma("variance", 3, 2))
    terms = pt.stack([pm.Normal("level", 0, noise), pm.Normal("slope", 0.1, noise)])
    pm.Normal("response", (pt.stack([arm**0, arm], axis=1) * terms).sum(axis=1), noise, observed=y)
    return ARMS


@pytest.mark.parametrize(
    "build",
    [beta_arms, *(pytest.param(each, marks=pytest.mark.slow) for each in (gamma_arms, regression))],
)
def test_single_precision_keeps_a_closed_form(build):
    def draws(precision):
        with pytensor.config.change_flags(floatX=precision):
            agent = agent_for(build, precision)
            agent.observe({"arm": [0, 1, 1], "y": [0, 1, 1]})
            assert agent.sampler.name == "exact"
            return agent.predict(draws=5)

    np.testing.assert_allclose(draws("float32"), draws("float64"), rtol=1e-4)


def test_single_precision_rounds_data_but_not_parameters():
    model = agent_for(censored_likelihood, "float32").model
    row, logp = np.array([[0, 2.1, 1]]), model.graph.terms[0].logp
    first, second = (model.interpret(logp, np.array([at, 0, 0, 1]), row) for at in (1, 1 + 1e-9))
    assert first == pytest.approx(stats.norm.logsf(np.log(2.1) - 1), rel=1e-6)
    assert second > first


def test_a_variable_named_as_a_dim_of_arviz_stays_in_the_posterior():
    with pm.Model() as model:
        arm, y = columns(integer_outcome=True)
        pm.Bernoulli("click", pm.Beta("chain", 1, 1, shape=3)[arm], observed=y)
    tree = ppts.Agent(model, **ARMS).posterior(10, 2)
    assert tree["posterior"]["chain_"].shape == (2, 10, 3)


def test_no_buyers_bring_no_revenue_for_certain():
    agent = agent_for(revenue, sampler="pymc")
    agent.observe({"arm": [0, 1], "y": [0, 2], "revenue": [0, 30]})
    point, rows = agent.model.valid_point, agent._learner.rows
    paid = agent.model.interpret(agent.model.graph.terms[1].logp, point, rows)
    np.testing.assert_allclose(paid, [0, stats.gamma.logpdf(30, 2, scale=1 / point[4])])
    with pytest.raises(ValueError, match=r"revenue=5.0 is outside the support of 'paid' given"):
        agent.observe({"arm": [0], "y": [0], "revenue": [5]})


def test_truths_follow_the_prior_where_every_action_has_an_outcome():
    rng = np.random.default_rng(0)
    truths = draw_truths(agent_for(linear_rate, sampler="pymc"), 500, rng)
    level, slope = rng.normal([[3], [1]], [[3], [0.5]], (2, 100_000))
    expected = level[(level > 3 * slope) & (level > slope)]
    drawn = np.array([truth.draw["level"] for truth in truths])
    assert abs(drawn.mean() - expected.mean()) < ERRORS * expected.std() / np.sqrt(500)


@pytest.mark.parametrize(
    ("base", "law", "lower", "upper"),
    [
        (lambda: pm.Gamma.dist(2, 1), stats.gamma(2), 1, 5),
        (lambda: pm.Gamma.dist(2, 1), stats.gamma(2), None, 1e-4),
        (lambda: pm.Exponential.dist(1), stats.expon(), 50, None),
        (lambda: pm.Poisson.dist(2), stats.poisson(2), 12, None),
        (lambda: pm.Poisson.dist(30), stats.poisson(30), 2, 8),
    ],
)
def test_truncated_draws_follow_their_law_far_into_a_tail(base, law, lower, upper):
    rv = pm.Truncated.dist(base(), lower, upper, shape=4000)
    [drawn] = drawing([], [rv])(rng=np.random.default_rng(0))
    if hasattr(law, "pmf"):
        weights = law.pmf(values := np.arange(lower, (upper or 60) + 1))
    else:
        weights = law.pdf(values := np.linspace(lower or 0, upper or 90, 100_001))
    mean = np.average(values, weights=weights)
    assert abs(drawn.mean() - mean) < ERRORS * drawn.std() / np.sqrt(len(drawn))
    assert drawn.min() >= (lower or 0) and drawn.max() <= (upper or np.inf)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["mcmc", "pymc"])
def test_placebo_rows_leave_the_posterior_right(sampler):
    rows = {"dose": np.array([0, 0, 1, 3.0]), "y": np.array([0.4, -1, 1.5, 0.2])}
    agent = agent_for(placebo, sampler=sampler)
    agent.observe(rows)
    posterior = agent.posterior()["posterior"]
    top, half, steep = np.random.default_rng(0).normal(size=(3, 1_000_000, 1))
    with np.errstate(divide="ignore", over="ignore"):
        effect = (1 + top) / (1 + (np.exp(half) / rows["dose"]) ** np.exp(steep))
    weights = stats.norm.pdf(rows["y"], effect - rows["dose"]).prod(axis=1)
    # On the log scale, since the mean of skewed draws is off by many standard errors too often.
    for draws, values in (posterior["top"], 1 + top), (np.log(posterior["half"]), half):
        error = float(draws.mean()) - np.average(values[:, 0], weights=weights)
        assert abs(error) < ERRORS * float(az.mcse(draws.values))
