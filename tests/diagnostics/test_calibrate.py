import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ppts
from ppts.diagnostics.ranks import rank
from tests.chance import EACH_COMPARISON, alarms, calibrated
from tests.diagnostics import planted
from tests.diagnostics.models import gaussian_arms, poisson_arms

RUNS = 220


@pytest.mark.parametrize("sampler", ["exact", pytest.param("mcmc", marks=pytest.mark.slow)])
def test_a_right_sampler_passes(sampler):
    verdict = ppts.calibrate(poisson_arms().clone(sampler=sampler), rounds=15, runs=RUNS, seed=0)
    assert calibrated(verdict), verdict


@pytest.mark.parametrize(
    ("agent", "fault", "check"),
    [
        (gaussian_arms, planted.Stale(), "spread"),
        (gaussian_arms, planted.Sticky(), "independence"),
        (gaussian_arms, planted.HalvedVariance(), "spread"),
        pytest.param(poisson_arms, planted.DroppedJacobian(), "location", marks=pytest.mark.slow),
    ],
)
def test_a_planted_fault_fails(agent, fault, check):
    verdict = ppts.calibrate(agent().clone(sampler=fault), rounds=15, runs=RUNS, seed=0)
    assert check in alarms(verdict), verdict
    assert not verdict.ok
    assert check in {finding.check for finding in verdict.findings}, verdict


def test_arviz_draws_the_ranks_and_the_agent_is_unchanged():
    agent, twin = gaussian_arms().clone(seed=1), gaussian_arms().clone(seed=1)
    first, again = (ppts.calibrate(agent, rounds=9, runs=30, seed=0) for _ in range(2))
    xr.testing.assert_equal(first.ranks, again.ranks)
    assert [agent.ask().index for _ in range(9)] == [twin.ask().index for _ in range(9)]
    assert first.ranks["by_round"]["round"].values.tolist() == [0, 1, 2, 3, 5, 9]
    assert first.ranks["prior_sbc"]["mean"].sizes == {"chain": 1, "draw": 30, "option": 5}
    figure = az.plot_ecdf_pit(first.ranks, backend="matplotlib").viz["figure"].item()
    assert sum(bool(ax.get_title()) for ax in figure.axes) == 6
    plt.close(figure)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"runs": 5}, "runs is 5"),
        ({}, {"rounds": 0}, "rounds is 0"),
        ({"rule": "greedy"}, {}, "rule='thompson'"),
        ({"window": 5}, {}, "window=None"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(changes, options, message):
    with pytest.raises(ValueError, match=message):
        ppts.calibrate(gaussian_arms().clone(**changes), **{"rounds": 3, "runs": 20} | options)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(1, 12), st.floats(0, 1))
def test_ranks_are_uniform_however_many_ties(draws, chance):
    rng = np.random.default_rng(0)
    values = rng.binomial(2, chance, (draws + 1, 8000))
    assert stats.kstest(rank(values[0], values[1:], rng), "uniform").pvalue > EACH_COMPARISON
