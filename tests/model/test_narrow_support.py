"""A support that the free variables decide: rows are refused just when nothing could give them."""

import numpy as np
import pymc as pm
import pytest

import ppts
from ppts.model.space import Space


@pytest.fixture(scope="module")
def blank():
    with pm.Model() as model:
        arm, y = pm.Data("arm", np.empty(0, int)), pm.Data("y", np.empty(0))
        mu = pm.Normal("mu", 0, 1000, shape=2)
        pm.Uniform("reading", mu[arm] - 0.5, mu[arm] + 0.5, observed=y)
    return ppts.Agent(model, {"arm": [0, 1]}, seed=0)


def rows(*ys):
    return {"arm": [0] * len(ys), "y": list(ys)}


def test_rows_typical_of_the_prior_are_taken(blank):
    rng = np.random.default_rng(0)
    for truth in rng.normal(0, 1000, (10, 2)):
        agent, arms = blank.clone(), rng.integers(2, size=100)
        agent.observe({"arm": arms, "y": (y := truth[arms] + rng.uniform(-0.5, 0.5, 100))})
    assert agent.ask().draw["mu"][arms] == pytest.approx(y, abs=0.5)


def test_a_row_that_contradicts_the_others_is_not_stored(blank):
    agent = blank.clone()
    agent.observe(rows(0.0))
    with pytest.raises(ValueError, match=r"Row 1: Outcome y=3.0 given arm=0 contradicts"):
        agent.observe(rows(0.2, 3.0, 0.1))
    decision = agent.ask(actions={"arm": [0]})
    with pytest.raises(ValueError, match=r"^Outcome y=-1.1 given arm=0 contradicts"):
        agent.clone().tell(decision, -1.1)
    agent.tell(decision, 0.9)
    assert agent.history["y"].tolist() == [0, 0.9]
    assert 0.4 <= agent.ask().draw["mu"][0] <= 0.5


def test_starting_rows_that_contradict_each_other_are_refused_at_once():
    with pm.Model() as model:
        arm, y = pm.Data("arm", [0, 1, 0, 1]), pm.Data("y", [0.0, 3.0, 3.0, 3.2])
        mu = pm.Normal("mu", 0, 1000, shape=2)
        pm.Uniform("reading", mu[arm] - 0.5, mu[arm] + 0.5, observed=y)
    with pytest.raises(ValueError, match=r"Row 2: Outcome y=3.0 given arm=0 contradicts"):
        ppts.Agent(model, {"arm": [0, 1]})
    assert len(ppts.Agent(model, {"arm": [0, 1]}, window=3).history) == 4


def test_a_refusal_interprets_the_prior_for_few_of_its_trials(blank, monkeypatch):
    agent, calls = blank.clone(), []
    agent.observe(rows(0.0))
    monkeypatch.setattr(Space, "inspect", lambda *a, f=Space.inspect: calls.append(0) or f(*a))
    with pytest.raises(ValueError, match="contradicts"):
        agent.observe(rows(3.0))
    assert 0 < len(calls) < 2000  # Of 20,000 trials.


@pytest.mark.parametrize("memory", [{"window": 1}, {"discount": 1e-10}])
def test_a_forgotten_row_contradicts_nothing(blank, memory):
    agent = blank.clone(**memory)
    for y in 0.0, 30.0:
        agent.observe(rows(y))
        assert agent.ask().draw["mu"][0] == pytest.approx(y, abs=0.5)


def test_a_study_does_not_store_a_contradiction(blank, tmp_path):
    with ppts.Study(blank, tmp_path / "study.db") as study:
        study.observe(rows(700.0))
        with pytest.raises(ValueError, match=r"y=3.0 given arm=0 contradicts"):
            study.observe(rows(3.0))
        decision = study.ask(actions={"arm": [0]})
        with pytest.raises(ValueError, match=r"y=3.0 given arm=0 contradicts"):
            study.tell(decision, 3.0)
        study.tell(decision, 700.5)
        assert study.history["y"].tolist() == [700, 700.5]
