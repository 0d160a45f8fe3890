"""Calibration along adaptive histories, for the example models and for priors in many styles."""

import runpy
from pathlib import Path

import pytest

import ppts
from tests.chance import calibrated
from tests.zoo import ZOO, agent_for

MODELS = Path(__file__).parents[2] / "models"
BASIC = ["bernoulli", "linear", "logistic", "poisson", "hierarchical", "student_t", "pricing"]


def example(name):
    return runpy.run_path(str(MODELS / f"{name}.py"))["agent"]


@pytest.mark.parametrize("name", BASIC)
def test_example_models(name):
    verdict = ppts.calibrate(example(name), rounds=12, runs=50, seed=0)
    assert calibrated(verdict), verdict.tests.head()


@pytest.mark.slow
@pytest.mark.parametrize("name", BASIC)
def test_example_models_at_length(name):
    verdict = ppts.calibrate(example(name).clone(sampler="mcmc"), rounds=200, runs=200, seed=0)
    assert calibrated(verdict), verdict.tests.head()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "column"), [("recommender", "user"), ("shops", "shop")])
def test_multilevel_example_models(name, column):
    def contexts(rng, _):
        return {column: int(rng.integers(20))}

    agent = example(name)
    assert "multilevel" in repr(agent)
    verdict = ppts.calibrate(agent, rounds=20, runs=30, contexts=contexts, seed=0)
    assert calibrated(verdict), verdict.tests.head()


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO)
def test_priors_in_many_styles(name):
    verdict = ppts.calibrate(agent_for(name), rounds=30, runs=100, seed=0)
    assert calibrated(verdict), verdict.tests.head()
