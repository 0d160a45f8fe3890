"""A closed form is used where the graph proves it, and nowhere else."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppts
from tests.chance import ERRORS
from tests.samplers.oracles import follows

COVARIANCE = np.array([[2.0, 1.2], [1.2, 1.0]])


def agent_for(likelihood, integer=False):
    with pm.Model() as model:
        x, arm = pm.Data("x", np.empty((0, 2))), pm.Data("arm", np.empty(0, dtype=int))
        likelihood(x, arm, pm.Data("y", np.empty(0, dtype=int if integer else float)))
    return ppts.Agent(model, {"x": np.eye(2), "arm": [0, 1]}, seed=0)


def gaussian(mean, sigma=lambda x: 1):
    return lambda x, arm, y: pm.Normal("r", mean(x, arm), sigma(x), observed=y)


def beta(name="b", *parameters):
    return pm.Normal(name, *parameters, shape=2)


def scaled_by_precision(x, arm, y):
    tau = pm.Gamma("tau", 2, 2)
    pm.Normal("r", x @ pm.Normal("b", tau=0.1 * tau, shape=2), tau=tau, observed=y)


def with_potential(x, arm):
    pm.Potential("tilt", (b := beta()).sum())
    return x @ b


LINEAR = {
    "matmul": gaussian(lambda x, arm: x @ beta()),
    "dot": gaussian(lambda x, arm: pm.math.dot(x, beta()) + 3),
    "index": gaussian(lambda x, arm: beta()[arm]),
    "terms": gaussian(
        lambda x, arm: pm.Normal("a") - beta()[arm] / 2 + pm.Normal("c") * x[:, 0] ** 2
    ),
    "per arm": gaussian(lambda x, arm: (pm.Normal("b", shape=(2, 2))[arm] * x).sum(axis=1)),
    "named": gaussian(lambda x, arm: pm.Deterministic("mean", x @ beta())),
    "correlated": gaussian(lambda x, arm: x @ pm.MvNormal("b", [0, 1], COVARIANCE)),
    "shared level": gaussian(lambda x, arm: beta("b", pm.Normal("level"))[arm]),
    "known noise": gaussian(lambda x, arm: x @ beta(), lambda x: 1 + x[:, 0] ** 2),
    "precision": scaled_by_precision,
}
NOT_LINEAR = {
    "product": gaussian(lambda x, arm: pm.Normal("a") * beta()[arm]),
    "linear nearly everywhere": gaussian(lambda x, arm: pt.minimum(x @ beta(), 1e6)),
    "switch": gaussian(lambda x, arm: pt.switch((m := x @ beta()) > 50, 0, m)),
    "rounded": gaussian(lambda x, arm: (x @ beta()).astype("int64")),
    "unscaled prior": gaussian(
        lambda x, a: x @ beta(), lambda x: pm.InverseGamma("v", 3, 2) ** 0.5
    ),
    "learned scale": gaussian(lambda x, arm: x @ beta("b", 0, pm.HalfNormal("s"))),
    "potential": gaussian(with_potential),
    "heavy tails": gaussian(lambda x, arm: x @ pm.StudentT("b", 50, shape=2)),
    "ordered": gaussian(
        lambda x, arm: (
            x
            @ pm.Normal("b", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
        )
    ),
}


@pytest.mark.parametrize("name", LINEAR)
def test_linear_models_are_recognised(name):
    assert agent_for(LINEAR[name]).sampler.name == "exact"


@pytest.mark.parametrize("name", NOT_LINEAR)
def test_other_models_are_not(name):
    agent = agent_for(NOT_LINEAR[name])
    assert agent.sampler.name == "mcmc"
    with pytest.raises(ValueError, match="sampler='mcmc'"):
        agent.clone(sampler="exact")


def rates():
    return pm.Beta("p", 1, 2, shape=2)


@pytest.mark.parametrize(
    ("likelihood", "sampler"),
    [
        (lambda x, arm, y: pm.Binomial("r", 5, rates()[arm], observed=y), "exact"),
        (lambda x, arm, y: pm.Bernoulli("r", 0.9 * rates()[arm], observed=y), "mcmc"),
        (lambda x, arm, y: pm.Bernoulli("r", 1 - rates()[arm], observed=y), "mcmc"),
        (lambda x, arm, y: pm.Poisson("r", pm.Gamma("g", 2, 1) * x[:, 0], observed=y), "exact"),
        (lambda x, arm, y: pm.Poisson("r", pm.Gamma("g", 2, 1) + x[:, 0], observed=y), "mcmc"),
        (
            lambda x, arm, y: pm.Poisson("r", pm.Categorical("k", [0.5] * 2) + arm, observed=y),
            "exact",
        ),
    ],
)
def test_count_models(likelihood, sampler):
    assert agent_for(likelihood, integer=True).sampler.name == sampler


def test_a_correlated_hierarchical_prior_with_known_noise_has_its_closed_form():
    def mean(x, arm):
        return 3 + x @ pm.MvNormal("b", pm.Normal("level", 1, 2) * np.array([1, -1]), COVARIANCE)

    agent = agent_for(gaussian(mean, lambda x: 1 + x[:, 0] ** 2))
    x, y = np.array([[1.0, 2.0], [0.5, -1.0], [0.0, 1.0]]), np.array([4.0, 9.0, 0.0])
    agent.observe({"x": x, "arm": [0] * 3, "y": y})
    prior = np.linalg.inv(COVARIANCE + 4 * np.array([[1, -1], [-1, 1]]))
    weighted = x.T / (1 + x[:, 0] ** 2) ** 2
    precision = prior + weighted @ x
    centre = np.linalg.solve(precision, prior @ [1, -1] + weighted @ (y - 3))
    draws = np.array([decision.draw["b"] for decision in agent.ask_batch(20_000)])
    assert follows((draws - centre) @ np.linalg.cholesky(precision), stats.norm.cdf)


# Each mean is b[1] * slope(x) where x is positive, and b[0] elsewhere.
SHIELDED = {
    "log": (lambda x, b: pt.switch(x > 0, pt.stack([0 * x, pt.log(x)], 1) @ b, b[0]), np.log),
    "ratio": (lambda x, b: pt.where(x <= 0, b[0], b[1] / x), np.reciprocal),
    "root": (
        lambda x, b: pt.switch(x > 0, pt.sqrt(x - 0.25) * b[1], b[0]),
        lambda x: (x - 0.25) ** 0.5,
    ),
    "index": (
        lambda x, b: pt.stack([b[0] + 0 * x, b[1] * pt.log(x)])[
            (x > 0).astype(int), pt.arange(x.size)
        ],
        np.log,
    ),
}


@pytest.mark.parametrize(
    ("name", "noise"),
    [
        ("log", "known"),
        ("ratio", "unknown"),
        pytest.param("root", "known", marks=pytest.mark.slow),
        pytest.param("index", "unknown", marks=pytest.mark.slow),
    ],
)
def test_a_branch_that_a_row_does_not_take_may_be_undefined(name, noise):
    mean, slope = SHIELDED[name]
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        sd = 1 if noise == "known" else pt.sqrt(pm.InverseGamma("v", 3, 2))
        pm.Normal("r", 1e9 + mean(x, pm.Normal("b", 0, sd, shape=2)), sd, observed=y)
    agent = ppts.Agent(model, {"x": [0.0, 2.0]}, seed=0, sampler="exact", window=4)
    agent.ask()
    x, y = np.array([0.0, 2.0, 0.0, 0.0, 3.0]), np.array([7.0, 1.0, 0.5, 2.0, -1.0])
    agent.observe({"x": x[:3], "y": y[:3] + 1e9})
    agent.observe({"x": x[3:], "y": y[3:] + 1e9})
    features, y = np.array([[0, slope(2.0)], [1, 0], [1, 0], [0, slope(3.0)]]), y[1:]
    precision = 1 + (features**2).sum(axis=0)
    centre = y @ features / precision
    law = stats.norm(centre, precision**-0.5)
    if noise == "unknown":
        scale = 2 + (y @ y - precision @ centre**2) / 2
        law = stats.t(10, centre, np.sqrt(scale / 5 / precision))
    assert follows(np.array([decision.draw["b"] for decision in agent.ask_batch(5000)]), law.cdf)


@pytest.mark.parametrize("family", ["normal", "gamma", "states"])
def test_arms_and_states_pass_over_an_undefined_branch_too(family):
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        priors = {
            "normal": (pm.Normal, 0, 1),
            "gamma": (pm.Gamma, 2, 1),
            "states": (pm.Bernoulli, 0.5),
        }
        prior, *parameters = priors[family]
        b = prior("b", *parameters, shape=2)
        mean = pt.switch(x > 0, b[1] * pt.log(x), b[0])
        (pm.Poisson if family == "gamma" else pm.Normal)("r", mean, observed=y)
    agent = ppts.Agent(model, {"x": [0.0, 2.0]}, seed=0, sampler="exact")
    agent.observe({"x": [0.0, np.e], "y": [1, 3]})
    draws = np.array([decision.draw["b"] for decision in agent.ask_batch(5000)])
    law = {
        "normal": stats.norm([0.5, 1.5], 0.5**0.5),
        "gamma": stats.gamma([3, 5], scale=0.5),
        "states": stats.bernoulli(1 / (1 + np.exp([-0.5, -2.5]))),
    }[family]
    assert (np.abs(draws.mean(axis=0) - law.mean()) < ERRORS * law.std() / 5000**0.5).all()
