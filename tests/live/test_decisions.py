"""Batches, propensities, floors and forgetting, against closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppts
from tests.chance import EACH_COMPARISON, ERRORS, most, shares_agree

AHEAD = stats.norm.cdf(1 / np.sqrt(2))  # The chance that N(1, 1) beats N(0, 1): 0.760.


@pytest.fixture(scope="module")
def _compiled_pair():
    with pm.Model() as model:
        arm = pm.Data("arm", np.empty(0, dtype=int))
        shift = pm.Data("shift", np.empty(0))
        y = pm.Data("y", np.empty(0))
        pm.Normal("gain", pm.Normal("mean", [0, 1], 1)[arm] + shift * arm, 1, observed=y)
    return ppts.Agent(model, {"arm": [0, 1]}, context=["shift"])


@pytest.fixture(params=["exact", "mcmc"])
def pair(request, _compiled_pair):
    """Beliefs N(0, 1) and N(1, 1), with a context that is added to the second arm."""
    return _compiled_pair.clone(seed=0, sampler=request.param)


def assert_share(share, chance, count):
    assert shares_agree(share, chance, count), (share, chance)


def shifted(shift, count=1):
    return [{"shift": shift}] * count


def test_each_decision_of_a_batch_has_its_own_draw(pair):
    batch = pair.ask_batch(shifted(-1, 1500))
    assert_share(np.mean([decision.index for decision in batch]), 0.5, 1500)
    means = np.array([decision.draw["mean"][0] for decision in batch])
    assert len(set(means)) > 1425
    assert abs(np.corrcoef(means[1:], means[:-1])[0, 1]) < ERRORS / np.sqrt(1500)


def test_a_batch_is_as_long_as_asked_and_follows_each_context(pair):
    batch = pair.ask_batch({"shift": [-50, 50] * 5})
    assert [decision.index for decision in batch] == [0, 1] * 5
    assert len({decision.id for decision in batch}) == len(pair.pending) == 10


def test_propensities_are_the_chances_of_being_chosen(pair, tmp_path):
    for decision in ppts.Study(pair, tmp_path / "study.db").ask_batch(shifted(0, 50)):
        assert_share(decision.propensity, [1 - AHEAD, AHEAD][decision.index], 2000)
    assert pair.ask({"shift": 0}).propensity is None


def test_propensities_follow_the_posterior_round_after_round(pair):
    rng, precision, total = np.random.default_rng(0), np.ones(2), np.array([0.0, 1.0])
    for round in range(120):
        decision = pair.ask({"shift": 0}, propensity=True)
        ahead = stats.norm.cdf(np.diff(total / precision)[0] / np.sqrt(sum(1 / precision)))
        # Reweighted draws are worth 1,000 at worst, and resampling them adds a little noise.
        assert_share(decision.propensity, [1 - ahead, ahead][decision.index], 700)
        arm, outcome = round % 2, rng.normal(0.5, 0.5)
        pair.tell(decision, outcome, action={"arm": arm})
        precision[arm] += 1
        total[arm] += outcome


def test_an_unlikely_choice_never_has_a_propensity_of_zero(_compiled_pair):
    chance = stats.norm.sf(5.2 / np.sqrt(2))
    count = int(-np.log(EACH_COMPARISON) / chance)  # Enough for the choice to be made.
    batch = _compiled_pair.clone(seed=0).ask_batch(shifted(4.2, count), propensity=True)
    assert 0 < min(decision.propensity for decision in batch) <= (most(2000, chance) + 1) / 2000


def test_a_floor_is_mixed_in_and_logged(banners, tmp_path):
    study = ppts.Study(banners.clone(floor=0.1), tmp_path / "study.db")
    study.observe({"banner": list("ABC") * 200, "clicked": [1, 0, 0] * 200})
    batch = study.ask_batch(3000)
    for index, chance in enumerate([0.8, 0.1, 0.1]):
        logged = [decision.propensity for decision in batch if decision.index == index]
        assert_share(len(logged) / 3000, chance, 3000)
        np.testing.assert_allclose(logged, chance)
    np.testing.assert_allclose(study.agent.propensities(), [[0.8, 0.1, 0.1]])


def test_when_to_stop(pair):
    spread = np.sqrt(2)
    behind = spread * stats.norm.pdf(1 / spread) - (1 - AHEAD)  # E max(N(-1, 2), 0).
    assert_share(pair.probability_best({"shift": 0}).iloc[1], AHEAD, 4000)
    loss = pair.expected_loss({"shift": 0})
    np.testing.assert_allclose(loss, [1 + behind, behind], atol=ERRORS * spread / np.sqrt(4000))
    assert pair.recommend({"shift": 0}) == {"arm": 1}
    assert pair.recommend({"shift": -2}) == {"arm": 0}


def test_the_top_arms_come_from_one_draw(banners):
    best, second = banners.ask_top(2, propensity=True)
    assert np.argsort(-best.draw["rate"])[:2].tolist() == [best.index, second.index]
    assert_share(second.propensity, 2 / 3, 2000)


def test_arms_come_and_go(banners):
    banners.observe({"banner": list("ABC") * 100, "clicked": [1, 0, 1] * 100})
    batch = banners.ask_batch(20, actions={"banner": ["C", "B"]})
    assert {(decision.action["banner"], decision.index) for decision in batch} == {("C", 0)}


def test_a_withdrawn_decision_is_closed(banners):
    banners.withdraw(banners.ask())
    assert banners.pending == []


@pytest.mark.parametrize("memory", [{"window": 8}, {"discount": 0.85}], ids=str)
def test_forgetting_matches_the_weighted_closed_form(pair, memory, tmp_path):
    rng, agent = np.random.default_rng(0), pair.clone(seed=1, **memory)
    study = ppts.Study(agent, tmp_path / "study.db")
    arms = rng.integers(2, size=40)
    outcomes = np.where(np.arange(40) < 28, 3.0, -2.0) + rng.normal(size=40)
    for arm, outcome in zip(arms, outcomes, strict=True):
        study.tell(study.ask({"shift": 0}, actions={"arm": [arm]}), outcome)
    ages = np.arange(40)[::-1]
    weights = (ages < 8) * 1.0 if "window" in memory else 0.85**ages
    precision = 1 + np.bincount(arms, weights)
    mean = (np.array([0, 1]) + np.bincount(arms, weights * outcomes)) / precision
    for view in study, ppts.Study(agent, study.path):
        draws = np.array([decision.draw["mean"] for decision in view.ask_batch(shifted(0, 3000))])
        standard = (draws - mean) * np.sqrt(precision)
        assert (abs(standard.mean(axis=0)) < ERRORS / np.sqrt(3000)).all()
        assert (abs(standard.var(axis=0) - 1) < ERRORS * np.sqrt(2 / 3000)).all()
