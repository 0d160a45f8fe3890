"""The range of a discrete prior is known, and a continuous one may have no point mass."""

import numpy as np
import pymc as pm
import pytest

import ppts

PRIORS = {
    "per entry": (lambda: pm.Binomial("x", [2, 5], 0.5), [[0, 2], [0, 5]]),
    "hypergeometric": (lambda: pm.HyperGeometric("x", 10, 5, 8), [[3, 5]]),
    "truncated": (lambda: pm.Truncated("x", pm.Poisson.dist(3), upper=6), [[0, 6]]),
    "censored": (lambda: pm.Censored("x", pm.Geometric.dist(0.3), None, 4), [[1, 4]]),
    "inflated": (lambda: pm.ZeroInflatedBinomial("x", 0.5, 7, 0.5), [[0, 7]]),
    "multinomial": (lambda: pm.Multinomial("x", 3, [0.5, 0.5]), [[0, 3], [0, 3]]),
    "nested": (
        lambda: pm.Binomial("x", pm.DiscreteUniform("n", 2, 4) + 1, 0.5),
        [[2, 4], [0, 5]],
    ),
    "unbounded": (lambda: pm.Binomial("x", pm.Poisson("n", 2), 0.5), [[0, np.inf], [0, np.inf]]),
}


def agent_with(prior):
    with pm.Model() as model:
        dose, y = pm.Data("dose", np.empty(0)), pm.Data("y", np.empty(0))
        pm.Normal("response", dose * prior().sum(), 1, observed=y)
    return ppts.Agent(model, {"dose": [0.0, 1.0]}, sampler="pymc")


@pytest.mark.parametrize("name", PRIORS)
def test_a_discrete_prior_has_its_range(name):
    prior, expected = PRIORS[name]
    assert agent_with(prior).model.space.supports.tolist() == expected


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: pm.Censored("x", pm.Normal.dist(), 0, None), "point mass.*clip"),
        (
            lambda: pm.Mixture("x", [0.5, 0.5], [pm.DiracDelta.dist(0.0), pm.Normal.dist()]),
            "point mass.*indicator",
        ),
        (lambda: pm.Normal("x", 0, -1), "no finite density.*sigma > 0"),
        (lambda: pm.Normal("x") + pm.Normal.dist(), "random value"),
    ],
)
@pytest.mark.filterwarnings("ignore:Random variables detected")
def test_a_prior_that_cannot_be_sampled_says_why(prior, message):
    with pytest.raises(ValueError, match=message):
        agent_with(prior)
