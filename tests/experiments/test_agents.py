import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import integrate, stats

import ppts
from ppts import experiments as ex
from ppts.samplers import Exact, SamplerWarning
from tests.chance import EACH_COMPARISON, ERRORS, suite_level
from tests.experiments.toys import (
    Always,
    assert_mean,
    assert_thompson_regret,
    bernoulli_arms,
    without_time,
)

LABELS = ["A", "B", "C"]


def beta_arms(alpha=1.0, actions=LABELS):
    with pm.Model() as model:
        arm = pm.Data("arm", np.empty(0, dtype=int))
        clicked = pm.Data("clicked", np.empty(0, dtype=int))
        pm.Bernoulli("click", pm.Beta("rate", alpha, 1, shape=3)[arm], observed=clicked)
    return ppts.Agent(model, {"arm": actions})


@pytest.fixture(scope="module")
def arms():
    return beta_arms()


@pytest.fixture(scope="module")
def linear():
    with pm.Model() as model:
        x, mood = pm.Data("x", np.empty((0, 2))), pm.Data("mood", np.empty(0))
        mean = mood * (x @ pm.Normal("weights", 0, 1, shape=2))
        pm.Normal("y", mean, 0.5, observed=pm.Data("seen", np.empty(0)))
    return ppts.Agent(model, {"x": np.eye(2)}, context=["mood"])


def test_truths_come_from_the_prior_and_the_agent_is_unchanged(arms):
    agent, twin = arms.clone(seed=1), arms.clone(seed=1)
    policies = {"random": ex.Uniform(), "thompson": agent}
    result = ppts.simulate(policies, rounds=20, runs=120, seed=0)
    assert stats.kstest(result["truth"]["rate"].values.ravel(), "uniform").pvalue > EACH_COMPARISON
    # The best of three uniform rates averages 3/4, and one picked at random 1/2.
    assert_mean(result["regret"]["cumulative"].sel(policy="random", round=20), 20 / 4)
    assert ppts.summary(result).loc["thompson", "difference_high"] < 0
    assert set(result["actions"]["arm"].values.ravel()) == set(LABELS)
    assert agent.history.empty
    assert [agent.ask().index for _ in range(20)] == [twin.ask().index for _ in range(20)]


def test_a_misspecified_agent_plays_the_truths_of_another_model(arms):
    environment = ex.Batched(ex.Belief(beta_arms(alpha=5.0)), 5)
    result = ppts.simulate(arms, environment, rounds=5, runs=280, seed=0)
    assert (
        stats.kstest(result["truth"]["rate"].values.ravel(), stats.beta(5, 1).cdf).pvalue
        > EACH_COMPARISON
    )
    # With nothing told before the last round, play is uniform.
    best = 1 - integrate.quad(lambda rate: rate**15, 0, 1)[0]
    assert_mean(result["regret"]["cumulative"].sel(round=5), 5 * (best - 5 / 6))


def test_new_candidates_each_round_under_the_agents_belief(linear):
    offered = []

    def candidates(rng, round):
        offered.append(rng.normal(size=(4, 2)))
        return {"x": offered[-1]}

    contexts = pd.DataFrame({"mood": [-2.0]})
    result = ppts.simulate(linear, rounds=9, runs=1, contexts=contexts, candidates=candidates)
    weights = -2 * result["truth"]["weights"].values[0]
    regret = (offered @ weights).max(axis=1) - result["actions"]["x"].values[0, 0] @ weights
    np.testing.assert_allclose(result["regret"]["instant"][0, 0], regret, atol=1e-12)


def test_contexts_default_to_the_history(linear):
    with pytest.raises(ValueError, match=r"no rows to draw the context \['mood'\]"):
        ppts.simulate(linear, rounds=2, runs=1)
    agent, spy = linear.clone(), Always(x=np.ones(2))
    agent.observe({"x": np.eye(2), "mood": [3.0, 4.0], "seen": [0.0, 1.0]})
    environment = ex.Function(lambda x, mood: mood * x[0], ppts.theory.Gaussian(1))
    ppts.simulate({"agent": agent, "spy": spy}, environment, rounds=30, runs=1, seed=0)
    assert {event[2]["mood"] for event in spy.events if event[0] == "ask"} == {3, 4}


def test_workers_give_the_same_result_for_a_model_that_no_module_holds(arms):
    policies = {"exact": arms, "mcmc": arms.clone(sampler="mcmc")}
    options = {"rounds": 30, "runs": 4, "seed": 0, "diagnostics": True}
    here, there = (ppts.simulate(policies, jobs=jobs, **options) for jobs in (1, 2))
    xr.testing.assert_identical(without_time(here), without_time(there))
    assert (here["stats"]["gradients"].sel(policy="mcmc").sum("round") > 0).all()
    with suite_level():
        assert ppts.diagnose(here).ok


def test_a_folder_takes_the_same_model_again_and_refuses_another(arms, tmp_path):
    options = {"rounds": 5, "runs": 2, "out": tmp_path}
    first = ppts.simulate(arms, **options)
    xr.testing.assert_identical(ppts.simulate(beta_arms(), **options), first)
    informed = arms.clone()
    informed.observe({"arm": ["A"], "clicked": [1]})
    others = [arms.clone(sampler="mcmc"), arms.clone(rule="greedy"), informed, beta_arms(2.0)]
    for other in others:
        with pytest.raises(ex.SettingsChanged, match="'agent' changed"):
            ppts.simulate(other, **options)


def test_a_failing_sampler_warns_once_for_all_runs_and_again_on_resuming(arms, tmp_path):
    class Troubled(Exact):
        def start(self, model, rng):
            belief = super().start(model, rng)
            belief.trouble = f"trouble number {rng.random()}"
            return belief

    for _ in range(2):
        with pytest.warns(SamplerWarning, match=r"in 5 run\(s\).*trouble number") as caught:
            ppts.simulate(arms.clone(sampler=Troubled()), rounds=3, runs=5, out=tmp_path)
        assert len(caught) == 1


@pytest.mark.slow
def test_an_agent_has_the_known_regret():
    agent, environment = beta_arms(actions=[0, 1, 2]), bernoulli_arms(0.7, 0.8, 0.9)
    result = ppts.simulate(agent, environment, rounds=1000, runs=900, seed=0, thin=1000)
    assert_thompson_regret(result["regret"]["cumulative"], (0.7, 0.8, 0.9))


@pytest.mark.parametrize(
    ("likelihood", "law"),
    [
        (lambda m, **k: pm.Bernoulli("y", m / 4, **k), lambda m: stats.bernoulli(m / 4)),
        (lambda m, **k: pm.Binomial("y", 7, m / 4, **k), lambda m: stats.binom(7, m / 4)),
        (lambda m, **k: pm.Gamma("y", 3, m, **k), lambda m: stats.gamma(3, scale=1 / m)),
        (lambda m, **k: pm.Weibull("y", 2, m, **k), lambda m: stats.weibull_min(2, scale=m)),
    ],
)
def test_outcomes_follow_the_likelihood(likelihood, law):
    with pm.Model() as model:
        mean = pm.Uniform("level", 1, 1.5) * pm.Data("x", np.empty(0))
        likelihood(mean, observed=pm.Data("seen", np.empty(0)))
    environment = ex.Belief(ppts.Agent(model, {"x": [2.0]}))
    result = ppts.simulate(Always(x=2.0), environment, rounds=3000, runs=1, seed=0)
    outcomes, truth = result["outcomes"]["outcome"].values, law(2 * result["truth"]["level"].item())
    for power in 1, 2:
        error = np.sqrt((truth.moment(2 * power) - truth.moment(power) ** 2) / outcomes.size)
        assert np.mean(outcomes**power) == pytest.approx(truth.moment(power), abs=ERRORS * error)
