import io
import warnings
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

import ppts
from ppts import experiments as ex
from ppts.theory import Gaussian
from tests.experiments.toys import Always, RandomArms, bernoulli_arms, noiseless, without_time

Stats = namedtuple("Stats", "divergences acceptance pool_size")


class Diverging(Always):
    @property
    def stats(self):
        return Stats(self.asked % 2, self.asked, np.nan)


class Fragile(RandomArms):
    def outcome(self, rng, action, context, round):
        if round == 3 and self.draw["means"][0] < 0.05:
            raise ArithmeticError("too low")
        return super().outcome(rng, action, context, round)


def test_regret_is_the_best_expected_reward_less_the_chosen_one():
    result = ppts.simulate(Always(arm=0), bernoulli_arms(0.25, 0.75), rounds=6, runs=2, seed=0)
    regret = result["regret"]
    assert regret["cumulative"].dims == ("policy", "run", "round")
    assert regret["round"].values.tolist() == [1, 2, 3, 4, 5, 6]
    assert (regret["cumulative"] == 0.5 * regret["round"]).all()
    assert (regret["instant"] == 0.5).all() and (regret["simple"] == 0.5).all()
    assert (result["stats"]["time"] > 0).all()


def test_simple_regret_measures_the_recommendation():
    explorer = ex.EpsilonGreedy(epsilon=1)
    environment = ex.Function(lambda arm: arm, noiseless, actions={"arm": range(4)})
    result = ppts.simulate(explorer, environment, rounds=100, runs=10, seed=0)
    assert (result["regret"]["simple"] == 0).all()
    assert result["regret"]["instant"].isel(round=-1).max() > 0


def test_every_policy_meets_the_same_truths_contexts_and_noise():
    policies = {"a": ex.UCB1(), "random": ex.Uniform(), "b": ex.UCB1()}
    result = ppts.simulate(policies, RandomArms(3), rounds=40, runs=5, seed=1)
    regret, means = result["regret"]["instant"], result["truth"]["means"].values
    assert (regret.sel(policy="a") == regret.sel(policy="b")).all()
    assert len(np.unique(means)) == 15
    for policy in policies:
        played = np.take_along_axis(means, result["actions"]["arm"].sel(policy=policy).values, 1)
        np.testing.assert_allclose(regret.sel(policy=policy), means.max(1)[:, None] - played)

    first, second = Always(arm=0), Always(arm=1)
    environment = ex.Function(
        lambda arm, x: x,
        lambda rng, mean: rng.random(1 + (mean > 1)).sum(),
        actions={"arm": [0, 1]},
    )
    contexts = pd.DataFrame({"x": [1, 2, 3], "weight": [0.1, 0.2, 0.3]})
    ppts.simulate({"a": first, "b": second}, environment, rounds=30, runs=2, contexts=contexts)
    seen = [[event[2] for event in each.events if event[0] == "ask"] for each in (first, second)]
    assert seen[0] == seen[1] and seen[0][:30] != seen[0][30:]
    assert {(row["x"], row["weight"]) for row in seen[0]} == {(1, 0.1), (2, 0.2), (3, 0.3)}


def test_the_recorded_seed_repeats_an_experiment_and_policies_are_unchanged():
    policy = ex.GridThompson()
    first = ppts.simulate(policy, RandomArms(3), rounds=20, runs=3)
    again = ppts.simulate(policy, RandomArms(3), rounds=20, runs=3, seed=first.attrs["seed"])
    other = ppts.simulate(policy, RandomArms(3), rounds=20, runs=3)
    xr.testing.assert_identical(without_time(first), without_time(again))
    assert not first["regret"].equals(other["regret"])
    assert policy.asked == 0 and first.attrs["numpy_version"] == np.__version__


def test_candidates_replace_the_actions_and_set_the_best():
    environment = ex.Function(lambda x: x, noiseless)
    result = ppts.simulate(
        Always(x=0), environment, rounds=4, runs=1, candidates=lambda rng, t: {"x": [0, t]}
    )
    assert result["regret"]["instant"].values.ravel().tolist() == [0, 1, 2, 3]


def test_the_best_reward_is_found_once_for_each_context():
    calls = []
    environment = ex.Function(
        lambda arm, x: calls.append(arm) or arm * x, noiseless, actions={"arm": [0, 1]}
    )
    result = ppts.simulate(
        Always(arm=0), environment, rounds=50, runs=1, contexts=lambda rng, t: {"x": 1 + t % 2}
    )
    assert calls.count(1) == 2
    assert result["regret"]["cumulative"][0, 0, -1] == 75


def test_an_action_better_than_the_best_on_offer_is_flagged():
    environment = ex.Function(lambda arm: arm, noiseless, actions={"arm": [0, 1]})
    with pytest.warns(RuntimeWarning, match="beat the best action") as caught:
        result = ppts.simulate(Always(arm=2), environment, rounds=3, runs=4)
    assert len(caught) == 1 and (result["regret"]["cumulative"] == 0).all()


@given(rounds=st.integers(1, 40), thin=st.integers(1, 50))
@settings(derandomize=True, max_examples=25, deadline=None)
def test_thinning_keeps_regret_exact_and_loses_no_divergence(rounds, thin):
    arguments = (Diverging(arm=0), RandomArms(3))
    full = ppts.simulate(*arguments, rounds=rounds, runs=2, seed=0)
    thinned = ppts.simulate(*arguments, rounds=rounds, runs=2, seed=0, thin=thin)
    kept = sorted({*range(thin, rounds, thin), rounds})
    for group in ("regret", "actions", "outcomes"):
        xr.testing.assert_identical(
            thinned[group].to_dataset(), full[group].dataset.sel(round=kept)
        )
    stats = thinned["stats"].isel(policy=0, run=0)
    assert stats["divergences"].sum() == (rounds + 1) // 2
    assert stats["acceptance"][0] == (1 + kept[0]) / 2
    assert stats["pool_size"].isnull().all()


def test_labels_vectors_and_awkward_names_survive_netcdf(tmp_path):
    actions = {"run": ["=1+1", "żółć", "007"], "km/h": [[1.0, 2.0], [3.0, 4.0]]}
    environment = ex.Function(
        lambda **columns: columns["km/h"].sum(), lambda rng, mean: {"sold": True, "paid": mean}
    )
    policies = {
        "a/b": ex.Uniform(actions),
        "steady": Diverging(**{"run": "007", "km/h": np.ones(2)}),
    }
    result = ppts.simulate(policies, environment, rounds=40, runs=2, seed=0)
    result.to_netcdf(tmp_path / "result.nc")
    with xr.open_datatree(tmp_path / "result.nc") as loaded:
        xr.testing.assert_identical(loaded, result)
        assert set(loaded["actions"]["run_"].values.ravel()) == set(actions["run"])
        assert loaded["actions"]["km_h"].shape == (2, 2, 40, 2)
        assert loaded["stats"]["divergences"].sel(policy="a/b").isnull().all()
        pd.testing.assert_frame_equal(ppts.summary(loaded), ppts.summary(result))


def test_a_failed_run_is_reported_with_its_seed_wherever_it_is_left_out():
    # Some run must fail, but not all of the first five, which would stop the experiment.
    sound = ppts.simulate(ex.UCB1(), RandomArms(2), rounds=6, runs=300, seed=0)
    doomed = sound["truth"]["means"].values[:, 0] < 0.05
    seed = str(sound["runs"]["seed"].values[doomed][0])
    with pytest.warns(ex.FailedRunWarning, match=f"{seed}.*after 3 rounds: too low"):
        result = ppts.simulate(ex.UCB1(), Fragile(2), rounds=6, runs=300, seed=0)
    assert ((result["runs"]["error"][0] != "") == doomed).all()
    with pytest.warns(ex.FailedRunWarning, match=seed):
        row = ppts.summary(result).iloc[0]
    assert (row["failed"], row["runs"]) == (doomed.sum(), 300 - doomed.sum())
    assert row["regret"] == pytest.approx(sound["regret"]["cumulative"][0, ~doomed, -1].mean())
    legend = ppts.plot_regret(result).get_legend()
    assert f"{doomed.sum()} failed" in legend.get_texts()[0].get_text()


def test_a_policy_that_cannot_play_stops_the_experiment_early():
    policy = Always(arm=7)
    with pytest.raises(ex.RunError, match="IndexError") as caught:
        ppts.simulate(policy, bernoulli_arms(0.5, 0.5), rounds=10, runs=1000)
    assert len(policy.events) == 5 and "Traceback" in caught.value.__notes__[0]


def test_warnings_of_many_runs_arrive_once():
    def noisy(rng, mean):
        warnings.warn(f"odd value {rng.random()}", stacklevel=1)
        return mean

    environment = ex.Function(lambda arm: arm, noisy, actions={"arm": [0, 1]})
    with pytest.warns(RuntimeWarning, match=r"in 6 run\(s\) of 'ucb1'.*odd value") as caught:
        ppts.simulate(ex.UCB1(), environment, rounds=5, runs=6)
    assert len(caught) == 1


def test_a_terminal_shows_progress(monkeypatch):
    screen = io.StringIO()
    terminal = Console(file=screen, force_terminal=True, _environ={})
    monkeypatch.setattr(ex.simulation, "Console", lambda stderr: terminal)
    ppts.simulate(ex.UCB1(), RandomArms(2), rounds=5, runs=2, progress=False)
    assert screen.getvalue() == ""
    ppts.simulate(ex.UCB1(), RandomArms(2), rounds=5, runs=2)
    assert "100%" in screen.getvalue()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rounds": 0}, "rounds is 0"),
        ({"runs": 2.5}, "runs is 2.5"),
        ({"rounds": 10**9}, "to 10,000,000"),
        ({"rounds": 10**5, "runs": 1000}, "thin is 1, but must be at least 3"),
        ({"seed": -1}, "seed is -1"),
        ({"jobs": 0}, "jobs is 0"),
        ({"agents": {}}, "agents is {}"),
        ({"agents": [ex.UCB1()]}, "mapping of names"),
        ({"agents": ex.UCB1}, "clone, ask, tell"),
        ({"environment": None}, "need an environment"),
        ({"environment": np.sin}, "Function"),
        ({"environment": ex.Function(lambda arm: 0, Gaussian(1))}, "there are no actions"),
        ({"environment": bernoulli_arms(0.5, np.nan), "agents": Always(arm=0)}, "finite numbers"),
        ({"contexts": [1, 2]}, "DataFrame or a function"),
        ({"contexts": pd.DataFrame({"x": []})}, "no rows"),
        ({"contexts": lambda rng, round: np.ones(2)}, "a mapping of columns"),
        ({"candidates": {"arm": [0]}}, "candidates is"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = {"agents": ex.UCB1(), "environment": RandomArms(2), "rounds": 3, "runs": 2}
    with pytest.raises(ValueError, match=message):
        ppts.simulate(**arguments | changes)
