import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ppts
from ppts import experiments as ex
from ppts import theory
from tests.chance import EACH_COMPARISON
from tests.experiments.toys import Always, RandomArms, assert_mean, bernoulli_arms, noiseless


def regret_of_first_arm(environment, rounds):
    result = ppts.simulate(Always(arm=0), environment, rounds=rounds, runs=1, seed=0)
    return result["regret"]["cumulative"].values.ravel()


def asks_before_each_tell(environment, rounds):
    policy = Always(arm=0)
    ppts.simulate(policy, environment, rounds=rounds, runs=1, seed=0)
    asked = np.cumsum([event[0] == "ask" for event in policy.events])
    told = [(e[1], n) for e, n in zip(policy.events, asked, strict=True) if e[0] == "tell"]
    assert len(dict(told)) == len(told)
    return dict(told)


@pytest.mark.parametrize(
    "environment",
    [
        ex.Switch([bernoulli_arms(0.9, 0.1), bernoulli_arms(0.1, 0.9)], at=50),
        ex.Function(
            lambda arm, round: 0.9 if arm == (round >= 50) else 0.1,
            theory.Bernoulli(),
            actions={"arm": [0, 1]},
        ),
    ],
)
def test_regret_never_falls_when_the_best_arm_switches(environment):
    regret = regret_of_first_arm(environment, 100)
    assert regret[49] == 0 and regret[-1] == pytest.approx(40, abs=1e-12)
    assert (np.diff(regret) >= 0).all()


def test_drift_moves_means_and_outcomes_in_a_line():
    drift = ex.Drift(bernoulli_arms(0.9, 0.1), bernoulli_arms(0.1, 0.9), rounds=10)
    gaps = np.clip(0.16 * np.arange(14) - 0.8, 0, 0.8)
    np.testing.assert_allclose(regret_of_first_arm(drift, 14), gaps.cumsum(), atol=1e-12)
    rng = np.random.default_rng(0)
    world = drift.start(rng)
    assert_mean([world.outcome(rng, {"arm": 0}, None, 3) for _ in range(6000)], 0.66)


def test_each_part_of_a_switch_draws_its_own_truth():
    environment = ex.Switch([RandomArms(3)] * 2, at=[2])
    result = ppts.simulate(Always(arm=0), environment, rounds=4, runs=6, seed=0)
    old, new = result["truth"]["means_0"].values, result["truth"]["means_1"].values
    assert not np.isin(old, new).any()
    np.testing.assert_allclose(result["regret"]["instant"][0, :, 2], new.max(1) - new[:, 0])


@given(delay=st.integers(0, 6), size=st.integers(1, 6))
@settings(derandomize=True, max_examples=20, deadline=None)
def test_outcomes_arrive_after_their_delay_at_the_end_of_a_batch(delay, size):
    environment = ex.Batched(ex.Delayed(RandomArms(2), delay), size)
    arrivals = {i: -(-(i + 1 + delay) // size) * size for i in range(20)}
    assert asks_before_each_tell(environment, 20) == {i: n for i, n in arrivals.items() if n <= 20}


def test_outcomes_can_arrive_out_of_order():
    environment = ex.Delayed(RandomArms(2), lambda rng, round: 3 * (round == 0))
    assert list(asks_before_each_tell(environment, 5)) == [1, 2, 0, 3, 4]


def test_heavy_tails_change_outcomes_and_not_regret():
    environment = ex.Noisy(bernoulli_arms(0.25, 0.75), theory.StudentT(2, 3))
    result = ppts.simulate(Always(arm=0), environment, rounds=8000, runs=1, seed=0)
    outcomes = result["outcomes"]["outcome"].values.ravel()
    assert stats.kstest(outcomes, stats.t(2, 0.25, 3).cdf).pvalue > EACH_COMPARISON
    assert stats.kstest(outcomes, stats.norm(0.25, 3).cdf).pvalue < EACH_COMPARISON
    assert result["regret"]["cumulative"][0, 0, -1] == 4000


def test_a_function_is_maximised_over_the_first_policys_interval():
    environment = ex.Function(lambda x: 1 - (x - 1 / np.pi) ** 2, noiseless)
    policies = {"grid": ex.GridUCB({"x": ppts.Interval(0, 1)}, points=3), "fixed": Always(x=0.0)}
    regret = ppts.simulate(policies, environment, rounds=5, runs=1)["regret"]
    np.testing.assert_allclose(regret["instant"].sel(policy="fixed"), 1 / np.pi**2, rtol=1e-9)
    assert regret["simple"].sel(policy="grid").item() == pytest.approx((0.5 - 1 / np.pi) ** 2)


def test_a_hard_instance_is_an_environment():
    instance = theory.hard_instance(theory.Smooth(C=1, M=0, L=1), theory.Bernoulli(), 1000)
    policy = ex.GridThompson({"x": [0.0]})
    result = ppts.simulate(policy, instance, rounds=10, runs=2, seed=0)
    np.testing.assert_allclose(result["regret"]["instant"], instance.gap)


@pytest.mark.parametrize("as_frame", [False, True])
def test_a_data_set_shows_each_row_once_a_pass_and_counts_wrong_guesses(as_frame):
    features = pd.DataFrame({"x": np.arange(6.0)}) if as_frame else np.arange(6.0)[:, None]
    environment = ex.Classification(features, ["cat", "dog", "dog", "dog", "cat", "eel"])
    policy = Always(arm="dog")
    result = ppts.simulate(policy, environment, rounds=24, runs=1, seed=0)
    rows = np.ravel([event[2]["x"] for event in policy.events if event[0] == "ask"])
    passes = rows.reshape(4, 6)
    assert (np.sort(passes) == np.arange(6)).all()
    assert (passes != passes[0]).any()
    assert (result["outcomes"]["outcome"][0, 0] == np.isin(rows, [1, 2, 3])).all()
    assert result["regret"]["cumulative"][0, 0, -1] == 12


def play(environment, **options):
    return ppts.simulate(Always(arm=0), environment, rounds=2, runs=1, **options)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ex.Function(0.5, noiseless), "mean is 0.5"),
        (lambda: ex.Function(lambda x: x, 0.1), "noise is 0.1"),
        (lambda: ex.Function(lambda x: x, theory.Bernoulli), "noise is"),
        (lambda: play(ex.Function(lambda x: x, noiseless, actions={"arm": [0]})), "takes 'x'"),
        (lambda: ex.Classification([[1], [2]], [0]), "one label for each of the 2 rows"),
        (lambda: ex.Classification([[1], [np.nan]], [0, 1]), "'x' has no value in row 1"),
        (lambda: play(ex.Classification([[1]], ["cat"])), "one of the labels"),
        (lambda: play(ex.Classification([[1]], [0]), contexts=lambda *_: {}), "its own contexts"),
        (lambda: ex.Delayed(RandomArms(2), -1), "delay is -1"),
        (lambda: play(ex.Delayed(RandomArms(2), lambda *_: 0.5)), "delay is 0.5"),
        (lambda: ex.Batched(RandomArms(2), 0), "size is 0"),
        (lambda: ex.Switch([RandomArms(2)] * 3, at=[5, 5]), "increasing"),
        (lambda: ex.Drift(RandomArms(2), None, 5), "environment is None"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
