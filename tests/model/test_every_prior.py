"""Every distribution that PyMC exports, as a prior."""

import numpy as np
import pymc as pm
import pytensor
import pytest

import ppts
from tests.model.distributions import ARGUMENTS, NOT_DISTRIBUTIONS, REFUSED_PRIORS, make

pytestmark = pytest.mark.filterwarnings("ignore")


def test_the_table_has_every_distribution_that_pymc_exports():
    assert {*ARGUMENTS, *NOT_DISTRIBUTIONS} == set(pm.distributions.__all__)


def decide(family):
    with pm.Model() as model:
        dose, y = pm.Data("dose", [1.0]), pm.Data("y", [2.0])
        x = make(family, 1.5)
        pm.Normal("response", dose * x.ravel()[-1], 1, observed=y)
    agent = ppts.Agent(model, {"dose": [-1.0, 1.0]}, sampler="mcmc", seed=0)
    return model, agent.model, agent.ask()


@pytest.mark.slow
@pytest.mark.parametrize("family", [name for name in ARGUMENTS if name not in REFUSED_PRIORS])
def test_a_prior_has_pymcs_density_and_gives_a_decision(family):
    model, ours, decision = decide(family)
    assert np.isfinite(decision.draw.point).all()
    space, rng = ours.space, np.random.default_rng(0)
    with pytensor.config.change_flags(cxx=""):
        theirs = model.compile_logp(model.free_RVs, mode="FAST_COMPILE")
    values = [model.rvs_to_values[model[free.name]] for free in space.free]
    raws = np.array([raw for raw, _ in zip(space.candidates(rng), range(5), strict=False)])
    for raw, (logp, *_) in zip(raws, ours.log_prior(raws, 1 + space.continuous), strict=True):
        parts = zip(values, space.split_raw(raw), strict=True)
        assert logp == pytest.approx(theirs({v.name: part.astype(v.dtype) for v, part in parts}))
        assert np.isfinite(logp)
        discrete = raw[space.continuous :]
        assert np.array_equal(discrete, discrete.clip(*space.supports.T))


@pytest.mark.parametrize("family", REFUSED_PRIORS)
def test_a_prior_that_cannot_work_says_why(family):
    with pytest.raises((ValueError, RuntimeError), match=REFUSED_PRIORS[family]):
        decide(family)
