"""Every distribution that PyMC exports, as a likelihood."""

import numpy as np
import pymc as pm
import pytensor
import pytest

import ppts
from tests.model.distributions import ARGUMENTS, PRIORS_ONLY, REFUSED_LIKELIHOODS, make

pytestmark = pytest.mark.filterwarnings("ignore")
DOSES = np.array([0.5, 1.0, 1.5])


def build(family, outcomes):
    with pm.Model() as model:
        mean = pm.LogNormal("gain", 0, 0.3) * pm.Data("dose", DOSES[: len(outcomes)])
        make(family, pm.Deterministic("reward", mean), observed=pm.Data("y", outcomes))
    return model


def outcomes_of(family):
    """Draw an outcome at each dose, by PyMC alone."""
    with pm.Model(), pytensor.config.change_flags(cxx=""):
        return pm.draw(make(family, DOSES), random_seed=0, mode="FAST_COMPILE")


@pytest.mark.slow
@pytest.mark.parametrize("family", sorted(ARGUMENTS.keys() - PRIORS_ONLY - {*REFUSED_LIKELIHOODS}))
def test_a_likelihood_has_pymcs_density_and_gives_a_decision(family):
    outcomes = outcomes_of(family)
    agent = ppts.Agent(build(family, outcomes[:0]), {"dose": DOSES}, sampler="mcmc", seed=0)
    agent.observe({"dose": DOSES, "y": outcomes})
    assert agent.ask().action == {"dose": 1.5}
    model, ours = build(family, outcomes), agent.model
    with pytensor.config.change_flags(cxx=""):
        theirs = model.compile_logp(model.observed_RVs, mode="FAST_COMPILE")
    [[logp, slope]] = ours.log_likelihood(
        np.full((1, 1), 0.1), 2, ours.rows.table(agent._learner.rows)
    )
    below, at, above = (theirs({"gain_log__": np.array(0.1 + step)}) for step in (-1e-6, 0, 1e-6))
    assert logp == pytest.approx(at)
    assert slope == pytest.approx((above - below) / 2e-6, rel=1e-4, abs=1e-6)
    ours.check_can_simulate()


@pytest.mark.parametrize("family", REFUSED_LIKELIHOODS)
def test_a_likelihood_that_cannot_work_says_why(family):
    with pytest.raises((ValueError, RuntimeError), match=REFUSED_LIKELIHOODS[family]):
        agent = ppts.Agent(build(family, np.ones(3)), {"dose": DOSES}, seed=0)
        agent.ask()
