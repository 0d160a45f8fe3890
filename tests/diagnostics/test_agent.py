import subprocess
import sys

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

from tests.chance import EACH_COMPARISON
from tests.diagnostics import planted
from tests.diagnostics.models import correlated, funnel, gaussian_arms, gaussian_noise, played

pytestmark = [
    pytest.mark.filterwarnings("ignore::ppts.samplers.SamplerWarning"),
    pytest.mark.usefixtures("at_suite_level"),
]


def checks(verdict):
    return {finding.check for finding in verdict.findings}


@pytest.fixture(scope="module")
def agent():
    return played(gaussian_arms(), gaussian_noise, 60)


@pytest.mark.parametrize("sampler", ["exact", "mcmc"])
@pytest.mark.parametrize("rounds", [0, 60])
def test_a_healthy_agent_passes_and_decides_as_if_unwatched(sampler, rounds):
    agent, twin = (played(gaussian_arms(), gaussian_noise, rounds, sampler=sampler) for _ in "ab")
    verdict = agent.diagnose()
    assert verdict.ok, verdict
    assert ("no outcome yet" in str(verdict)) == (rounds == 0)
    assert agent.ask().draw["mean"].tolist() == twin.ask().draw["mean"].tolist()


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (planted.Stale(), "stickiness"),
        (planted.Stale(every=10**9), "stickiness"),
        (planted.Sticky(correlation=0.99), "r_hat"),
        (planted.Deaf(), "shift"),
    ],
)
def test_a_planted_fault_blames_the_sampler(fault, check):
    agent = played(gaussian_arms(), lambda rng, _: rng.normal(1.5), 60, sampler=fault)
    verdict = agent.diagnose(draws=200)
    assert not verdict.ok and check in checks(verdict), verdict
    assert all(finding.mend for finding in verdict.findings)


def test_heavy_tails_blame_the_model_alone():
    verdict = played(gaussian_arms(), lambda rng, _: rng.standard_t(2), 1500).diagnose()
    [finding] = verdict.findings
    assert finding.blame == "model" and "StudentT" in finding.mend


def test_mean_field_is_flagged_on_correlated_features_and_full_rank_is_not():
    def outcome(rng, action):
        return rng.normal(sum(action["x"]), 0.3)

    narrow, right = (
        played(correlated(), outcome, 100, sampler=name).diagnose()
        for name in ("advi", "fullrank_advi")
    )
    assert {"warning", "misscale"} <= checks(narrow), narrow
    assert right.ok and right.figures["pareto_k"] < 0.7, right
    assert str(right).count("Not assessed") == 1 and "r_hat" not in right.figures


def test_a_centred_funnel_is_flagged():
    verdict = funnel().clone(seed=0).diagnose(draws=1000)
    assert "divergent" in checks(verdict), verdict


def test_one_chain_is_not_assessed_and_so_not_healthy(agent):
    verdict = agent.diagnose(chains=1)
    assert not verdict.ok and not verdict.findings
    assert str(verdict).count("Not assessed") == 1


def test_bad_requests_are_refused(agent):
    with pytest.raises(ValueError, match="draws=10 are too few"):
        agent.diagnose(draws=10)
    with pytest.raises(ValueError, match="groups holds 'priors'"):
        agent.posterior(groups=["priors"])


def test_the_extra_groups_match_scipy(agent):
    tree, history = agent.posterior(500, groups="all"), agent.history
    means = tree["posterior"]["mean"]
    at_rows = means.sel(option=history["arm"].to_numpy(object)).values
    np.testing.assert_array_equal(tree["observed_data"]["y"], history["seen"])
    np.testing.assert_allclose(
        tree["log_likelihood"]["y"], stats.norm.logpdf(history["seen"], at_rows)
    )
    np.testing.assert_allclose(tree["log_prior"]["mean"], stats.norm.logpdf(means))
    prior = tree["prior"]["mean"]
    for standard in (
        prior.values,
        tree["posterior_predictive"]["y"].values - at_rows,
        tree["prior_predictive"]["y"].values - prior.sel(option=history["arm"].to_numpy(object)),
    ):
        assert stats.kstest(np.ravel(standard), "norm").pvalue > EACH_COMPARISON


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_checks_the_model_with_the_extra_groups(agent):
    tree, history = agent.posterior(groups="all"), agent.history
    # Leaving a row out of a conjugate Normal arm has a closed form.
    arms = history.groupby("arm")["seen"]
    count, total = arms.transform("size"), arms.transform("sum") - history["seen"]
    exact = stats.norm.logpdf(history["seen"], total / count, np.sqrt(1 + 1 / count)).sum()
    assert az.loo(tree).elpd == pytest.approx(exact, abs=0.3)
    again = agent.posterior(groups="log_likelihood")
    assert len(az.compare({"one": tree, "other": again})) == 2
    assert len(az.psense_summary(tree)) == 5
    plt.close(az.plot_ppc_dist(tree, backend="matplotlib").viz["figure"].item())


@pytest.mark.slow
def test_an_agent_does_not_wait_for_plotting_libraries():
    code = "import ppts.agent, sys; print({'arviz_plots', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
