import re
from html.parser import HTMLParser

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from typer.testing import CliRunner

import ppts
from ppts import experiments as ex
from ppts.cli import app
from ppts.samplers import Exact
from ppts.theory import Gaussian, StudentT
from tests.chance import EACH_COMPARISON, ERRORS, calibrated, shares_agree
from tests.diagnostics import planted
from tests.diagnostics.models import (
    correlated,
    funnel,
    gaussian_arms,
    poisson_arms,
    two_outcomes,
)

pytestmark = [
    pytest.mark.filterwarnings("ignore::ppts.samplers.SamplerWarning"),
    pytest.mark.usefixtures("at_suite_level"),
]

HOSTILE = "<script>alert(1)</script> a/b $x^$ &amp;"


@pytest.fixture(scope="module")
def result():
    agent = gaussian_arms()
    policies = {
        "mcmc": agent.clone(sampler="mcmc"),
        HOSTILE: agent.clone(sampler=planted.Stale()),
        "random": ex.Uniform(),
    }
    return ppts.simulate(policies, rounds=100, runs=3, seed=0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def flat(noise):
    return ex.Function(lambda arm: 0.0, noise)


def test_only_the_stale_sampler_is_blamed(result):
    verdict = ppts.diagnose(result)
    assert {(each.policy, each.blame) for each in verdict.findings} == {(HOSTILE, "sampler")}
    [stale] = [each for each in verdict.findings if each.check == "stickiness"]
    assert stale.stretches == ((1, 100),)


def test_diagnostics_change_nothing_else(result):
    agent = gaussian_arms().clone(sampler="mcmc")
    bare = ppts.simulate({"mcmc": agent}, rounds=100, runs=3, seed=0, diagnostics=False)
    for group in ("regret", "actions", "outcomes"):
        xr.testing.assert_equal(
            bare[group].to_dataset(), result[group].dataset.sel(policy=["mcmc"])
        )
    assert not ppts.diagnose(bare).ok and "Not assessed" in str(ppts.diagnose(bare))


def test_a_kept_posterior_is_the_runs_own_and_arviz_takes_it(result):
    tree, run = result["posteriors"]["mcmc run 0"], {"policy": "mcmc", "run": 0}
    arms, seen = result["actions"]["arm"].sel(run), result["outcomes"]["outcome"].sel(run)
    summary = az.summary(tree, round_to="none")
    for arm in "ABCDE":
        exact = seen[arms == arm].sum().item() / (1 + (arms == arm).sum().item())
        row = summary.loc[f"mean[{arm}]"]
        assert abs(row["mean"] - exact) < ERRORS * row["mcse_mean"]
    last = result["checkpoints"].dataset.sel(run).isel(checkpoint=-1)
    assert last["bfmi"] == pytest.approx(az.bfmi(tree)["energy"].min().item())
    assert last["r_hat"] == pytest.approx(summary["r_hat"].max(), abs=0.01)
    az.plot_trace(tree, backend="matplotlib")
    az.plot_energy(tree, backend="matplotlib")


def test_pit_is_the_predictive_distribution_before_each_outcome():
    result = ppts.simulate(gaussian_arms(), flat(Gaussian(3)), rounds=300, runs=1, seed=0)
    arms, seen = (
        result[g][n].values.ravel() for g, n in [("actions", "arm"), ("outcomes", "outcome")]
    )
    by_arm = pd.Series(seen).groupby(arms)
    count = by_arm.cumcount() + 1
    exact = stats.norm.cdf(seen, (by_arm.cumsum() - seen) / count, np.sqrt(1 + 1 / count))
    # A value is a randomised rank among 39 predictions.
    below = np.floor(40 * result["pit"]["seen"].values.ravel())
    law = stats.binom(39, exact)
    assert np.minimum(law.cdf(below), law.sf(below - 1)).min() > EACH_COMPARISON / 2 / 300


def test_pit_of_counts_is_uniform():
    pit = ppts.simulate(poisson_arms(), rounds=1000, runs=1, seed=0)["pit"]["seen"]
    assert stats.kstest(pit.values.ravel(), "uniform").pvalue > EACH_COMPARISON


def test_heavy_tails_are_marked_where_they_start():
    environment = ex.Switch([flat(Gaussian(1)), flat(StudentT(2, 2))], at=800)
    result = ppts.simulate(gaussian_arms(), environment, rounds=1600, runs=1, seed=0, thin=7)
    [finding] = ppts.diagnose(result).findings
    assert (finding.blame, finding.stretches) == ("model", ((801, 1600),))
    top, *middle, bottom = ppts.plot_diagnostics(result).axes
    for ax in top, bottom:
        [mark] = [patch for patch in ax.patches if patch.get_gid() == "failed"]
        assert (mark.get_x(), mark.get_width()) == (800, 800)
    assert not any(ax.patches for ax in middle)


def test_mean_field_is_flagged_on_correlated_features():
    agent = correlated()
    policies = {name: agent.clone(sampler=name) for name in ("advi", "fullrank_advi")}
    result = ppts.simulate(policies, rounds=100, runs=2, seed=0)
    assert {each.policy for each in ppts.diagnose(result).findings} == {"advi"}
    assert result["checkpoints"]["pareto_k"].notnull().all()
    assert result["checkpoints"]["r_hat"].isnull().all()


def test_a_centred_funnel_is_flagged():
    result = ppts.simulate(funnel(), rounds=1, runs=10, seed=0)
    assert result["stats"]["divergences"].sum() > 0
    assert any("non-centred" in each.mend for each in ppts.diagnose(result).findings)


def test_outcomes_that_never_arrive_and_a_single_round(tmp_path):
    environment = ex.Delayed(flat(Gaussian(1)), 5)
    result = ppts.simulate(gaussian_arms(), environment, rounds=1, runs=1, seed=0)
    assert ppts.diagnose(result).ok and "no outcome yet" in str(ppts.diagnose(result))
    assert "no outcome yet" in ppts.write_report(result, tmp_path / "page.html").read_text()


def test_a_check_that_cannot_be_made_loses_no_run_and_is_not_healthy(tmp_path):
    class Unwilling(Exact):
        def start(self, model, rng):
            def chains(draws, chains):
                raise ValueError("No chains today.")

            belief = super().start(model, rng)
            belief.chains = chains
            return belief

    result = ppts.simulate(gaussian_arms().clone(sampler=Unwilling()), rounds=30, runs=1, seed=0)
    verdict = ppts.diagnose(result)
    assert result["regret"]["cumulative"].notnull().all()
    assert not verdict.ok and not verdict.findings and "No chains today." in str(verdict)
    assert "No verdict." in ppts.write_report(result, tmp_path / "page.html").read_text()


def test_shares_of_play_and_chances_of_being_best_are_drawn():
    environment = ex.Function(lambda arm: 3.0 * (arm == "D"), Gaussian(1))
    result = ppts.simulate(gaussian_arms(), environment, rounds=100, runs=1, seed=0)
    chances = result["posteriors"]["agent run 0"]["best"]["probability"]
    assert shares_agree(chances[0].values, 0.2, 300)
    for ax in ppts.plot_actions(result), ppts.plot_probability_best(result):
        labels = [text.get_text() for text in ax.get_legend().get_texts()][::-1]
        late = [layer.get_paths()[0].contains_point((97, 0.5)) for layer in ax.collections]
        assert late == [label == "D" for label in labels] and any(late)
    with pytest.raises(ValueError, match=r"runs \[0\], not in 3"):
        ppts.plot_probability_best(result, run=3)
    with pytest.raises(ValueError, match="policy is 'other'"):
        ppts.plot_diagnostics(result, policy="other")


def test_continuous_actions_are_drawn_as_a_density():
    environment = ex.Function(lambda dose: dose, Gaussian(1), actions={"dose": ppts.Interval(2, 3)})
    ax = ppts.plot_actions(ppts.simulate(ex.Uniform(), environment, rounds=100, runs=2, seed=0))
    np.testing.assert_allclose(ax.collections[0].get_array().sum(axis=0), 1)
    assert ax.get_ylim() == pytest.approx((2, 3), abs=0.05)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], []
        self.handle_data = self.text.append
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))


def test_the_report_is_made_again_from_the_file_and_labels_stay_text(result, tmp_path):
    result.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    outcome = CliRunner().invoke(app, ["report", str(tmp_path / "result.nc")])
    assert outcome.exit_code == 0 and str(ppts.diagnose(result)) in outcome.output
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    page = Page(text)
    assert HOSTILE in page.text and "Problems found with the sampler." in page.text
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 8 and all(source.startswith("data:image/png") for source in sources)
    assert not re.search(r"https?://", text)


def test_report_refuses_what_is_no_result(tmp_path):
    (tmp_path / "notes.txt").write_text("no")
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    for name in ("notes.txt", "other.nc", ""):
        outcome = CliRunner().invoke(app, ["report", str(tmp_path / name)])
        assert outcome.exit_code == 1 and "is not a result" in outcome.output


@pytest.mark.slow
def test_each_of_several_outcomes_is_checked_apart():
    contexts = pd.DataFrame({"mood": [-1.0, 2.0]})
    assert calibrated(
        ppts.calibrate(two_outcomes(), rounds=20, runs=100, contexts=contexts, seed=0)
    )
    agent, rng = two_outcomes().clone(), np.random.default_rng(0)
    spent = np.where(np.arange(300) % 3, rng.normal(0, 3, 300), np.nan)
    agent.observe({"arm": [0] * 300, "mood": [1] * 300, "clicked": [0, 1] * 150, "spent": spent})
    [finding] = agent.diagnose().findings
    assert "'spent'" in finding.problem
    tree = agent.posterior(50, groups="all")
    slope, rate = tree["posterior"]["slope"].values, tree["posterior"]["rate"].values
    expected = stats.norm.logpdf(spent[~np.isnan(spent)], slope[..., None])
    np.testing.assert_allclose(tree["log_likelihood"]["spend"], expected)
    np.testing.assert_allclose(tree["log_likelihood"]["click"][..., 1], np.log(rate[..., 0]))
    np.testing.assert_allclose(tree["log_prior"]["rate"], stats.beta(2, 2).logpdf(rate))
    assert tree["posterior_predictive"]["spend"].shape == expected.shape
