"""Verdicts at the level that users get: about one healthy case in a hundred may fail."""

import runpy
from pathlib import Path

import pytest

import ppts
from tests.chance import EACH_VERDICT, most
from tests.diagnostics.models import gaussian_arms

pytestmark = pytest.mark.filterwarnings("ignore::ppts.samplers.SamplerWarning")
MODELS = Path(__file__).parents[2] / "models"


def assert_few_fail(verdicts):
    failed = [verdict for verdict in verdicts if not verdict.ok]
    assert len(failed) <= most(len(verdicts), 0.01, EACH_VERDICT), failed


@pytest.mark.parametrize("count", [6, pytest.param(400, marks=pytest.mark.slow)])
def test_calibrations_of_a_right_sampler_seldom_fail(count):
    agent = gaussian_arms()
    assert_few_fail([ppts.calibrate(agent, rounds=10, runs=30, seed=s) for s in range(count)])


@pytest.mark.parametrize(
    ("name", "sampler", "runs", "count"),
    [
        ("bernoulli", "auto", 1, 6),
        pytest.param("bernoulli", "auto", 20, 20, marks=pytest.mark.slow),
        pytest.param("logistic", "mcmc", 20, 20, marks=pytest.mark.slow),
        pytest.param("hierarchical", "mcmc", 20, 20, marks=pytest.mark.slow),
        pytest.param("linear", "laplace", 20, 20, marks=pytest.mark.slow),
    ],
)
def test_healthy_experiments_seldom_fail(name, sampler, runs, count):
    agent = runpy.run_path(str(MODELS / f"{name}.py"))["agent"].clone(sampler=sampler)
    results = (ppts.simulate(agent, rounds=200, runs=runs, seed=s) for s in range(count))
    assert_few_fail([ppts.diagnose(result) for result in results])
