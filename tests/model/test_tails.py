"""Truncated, censored and hurdle densities stay right far into a tail."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import ppts
from ppts.model.native import GraphFunction
from ppts.model.rebuild import rebuild
from ppts.model.tails import mend_tails
from ppts.model.truncation import drawing
from tests.samplers.oracles import columns

# From a parameter to PyMC's distribution and SciPy's; two bounds; values of the parameter.
FAMILIES = {
    "poisson": (pm.Poisson.dist, stats.poisson, (3, 6), [1e-120, 1e-18, 2, 60, 900, 1e5]),
    "large poisson": (pm.Poisson.dist, stats.poisson, (10_000, 10_050), [6500, 1e4, 14_500]),
    "binomial": (
        lambda m: pm.Binomial.dist(5000, m),
        lambda m: stats.binom(5000, m),
        (1000, 1010),
        [1e-20, 0.04, 0.15, 0.2, 0.5],
    ),
    "negative binomial": (
        lambda m: pm.NegativeBinomial.dist(m, 2.5),
        lambda m: stats.nbinom(2.5, 2.5 / (2.5 + m)),
        (100, 104),
        [1e-3, 1, 100, 1e200],
    ),
    "geometric": (pm.Geometric.dist, stats.geom, (400, 403), [1e-20, 0.01, 0.9]),
    "gamma": (
        lambda m: pm.Gamma.dist(3.5, m),
        lambda m: stats.gamma(3.5, scale=1 / m),
        (1, 1.1),
        [1e-100, 3, 50, 900],
    ),
    "inverse gamma": (
        lambda m: pm.InverseGamma.dist(3.5, m),
        lambda m: stats.invgamma(3.5, scale=m),
        (1, 1.1),
        [1e-100, 1e-7, 3, 900],
    ),
    "beta": (lambda m: pm.Beta.dist(3, m), lambda m: stats.beta(3, m), (0.5, 0.6), [2, 90, 2000]),
    "exponential": (pm.Exponential.dist, lambda m: stats.expon(0, 1 / m), (1, 1.1), [1, 50, 900]),
    "weibull": (
        lambda m: pm.Weibull.dist(2, m),
        lambda m: stats.weibull_min(2, scale=m),
        (1, 1.1),
        [0.03, 1, 1e170],
    ),
    "half normal": (pm.HalfNormal.dist, lambda m: stats.halfnorm(0, m), (1, 1.1), [0.02, 0.1, 1]),
    "log normal": (
        pm.LogNormal.dist,
        lambda m: stats.lognorm(1, scale=np.exp(m)),
        (1, 1.1),
        [-50, 0, 50],
    ),
    "student": (
        lambda m: pm.StudentT.dist(30, mu=m),
        lambda m: stats.t(30, m),
        (1, 2),
        [-100, 0, 100],
    ),
    "logistic": (pm.Logistic.dist, stats.logistic, (1, 2), [-900, -50, 0, 700]),
    "laplace": (
        lambda m: pm.Laplace.dist(m, 1),
        lambda m: stats.laplace_asymmetric(1, m),
        (1, 2),
        [-900, 0, 900],
    ),
    "gumbel": (lambda m: pm.Gumbel.dist(m, 1), stats.gumbel_r, (1, 2), [-900, -50, 0, 4]),
    "moyal": (pm.Moyal.dist, stats.moyal, (1, 2), [-100, 0, 4]),
}


def log_density(law, x):
    return law.logpmf(x) if hasattr(law, "pmf") else law.logpdf(x)


def log_mass(law, low, high):
    """Add up the density from one bound to the other, without a distribution function."""
    low, high = np.clip([low, high], *law.support())
    if hasattr(law, "pmf"):
        return special.logsumexp(law.logpmf(np.arange(low, min(high, low + 20_000) + 1)))
    # Steps that grow from each finite end find the mass on any scale.
    ends = [(end, sign) for end, sign in ((low, 1), (high, -1)) if np.isfinite(end)]
    reach = np.log(min((high - low) / 2, 1e20))
    nodes, weights = np.polynomial.legendre.leggauss(20)
    edges, half = np.linspace(-36, reach, 400, retstep=True)
    steps = edges[:-1, None] + half * (nodes + 1) / 2
    terms = [law.logpdf(end + sign * np.exp(steps)) + steps for end, sign in ends]
    return special.logsumexp(terms, b=weights * half / 2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_tail_keeps_its_digits(family):
    base, make_law, (low, high), parameters = FAMILIES[family]
    m = pt.dscalar()
    densities = [
        pm.logp(pm.Truncated.dist(base(m), low, high), low),
        pm.logp(pm.Truncated.dist(base(m), low, None), low),
        pm.logp(pm.Truncated.dist(base(m), None, high), low),
        pm.logp(pm.Censored.dist(base(m), None, low), low),
        pm.logp(pm.Censored.dist(base(m), high, None), high),
    ]
    function = GraphFunction([m], [mend_tails(density) for density in densities])
    for parameter in parameters:
        law = make_law(parameter)
        between, above, below = (
            log_mass(law, *ends) for ends in ((low, high), (low, np.inf), (-np.inf, high))
        )
        # One tail is the small one, and the other follows from it.
        if above < below:
            below = np.logaddexp(between, np.log1p(-np.exp(above)))
        else:
            above = np.logaddexp(between, np.log1p(-np.exp(below)))
        at = log_density(law, low)
        expected = [at - between, at - above, at - below, above, below]
        found = function(np.array(float(parameter)))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6, err_msg=str(parameter))


@pytest.mark.parametrize(
    ("base", "ratio"), [(pm.Poisson.dist, 1 / 2), (lambda m: pm.NegativeBinomial.dist(m, 2), 3 / 4)]
)
def test_a_count_of_at_least_one_is_one_when_its_mean_vanishes(base, ratio):
    x = pt.dscalar()
    rv = pm.Truncated.dist(base(pt.exp(x)), lower=1)
    function = GraphFunction([x], [mend_tails(pm.logp(rv, np.array([1, 2])))])
    for at in -30.0, -36.5, -40.0, -700.0:
        np.testing.assert_allclose(function(np.array(at))[0], [0, at + np.log(ratio)], atol=1e-9)


def test_a_count_of_at_least_one_can_be_drawn_when_its_mean_vanishes():
    assert drawing([], [pm.Truncated.dist(pm.Poisson.dist(1e-30), lower=1)])()[0] == 1


@pytest.mark.parametrize(
    "rv",
    [
        lambda m: pm.Truncated.dist(pm.Poisson.dist(m), upper=5),
        lambda m: pm.Truncated.dist(pm.Cauchy.dist(-m, 1), lower=0),
        lambda m: pm.TruncatedNormal.dist(m, 1, upper=5),
        lambda m: pm.TruncatedNormal.dist(4, 1e-30 * m, lower=5, upper=6),
    ],
)
def test_a_normaliser_without_digits_gives_no_density(rv):
    m = pt.dscalar()
    assert GraphFunction([m], [mend_tails(pm.logp(rv(m), 5))])(np.array(1e20))[0] == -np.inf


@pytest.mark.slow
def test_both_kinds_of_sampler_get_the_mended_prior_and_likelihood():
    with pm.Model() as model:
        arm, y = columns(integer_outcome=True)
        rate = pt.exp(pm.Normal("level", 0, 10))
        pm.Truncated("size", pm.Poisson.dist(rate), lower=1, initval=1)
        pm.HurdlePoisson("orders", 0.5, pm.Deterministic("reward", rate * (1 + arm)), observed=y)
    agent = ppts.Agent(model, {"arm": [0, 1]}, sampler="pymc")
    agent.observe({"arm": [0], "y": [2]})
    ours, rows, raw = agent.model, agent._learner.rows, np.array([[-40.0, 1]])
    expected = [stats.norm.logpdf(-40, 0, 10) - 40 + np.log(1 / 4), 40 / 100 + 1]
    [both] = ours.log_prior(raw, 2) + ours.log_likelihood(raw, 2, ours.rows.table(rows))
    np.testing.assert_allclose(both, expected)
    theirs = rebuild(ours, rows)
    level, size = theirs.value_vars
    logp = theirs.logp()
    function = pm.compile([level, size], [logp, pytensor.grad(logp, level)])
    np.testing.assert_allclose(function(-40.0, 1), expected)
